//! One version of a mock's rules and description, and a request's way through them.
//!
//! A reload builds a new [`Snapshot`] and swaps it in. Only the [`State`] carries over.

use std::sync::Arc;

use bytes::Bytes;
use http::request::Parts;
use http::{Method, Request, Response, StatusCode, header};
use http_body::Body;

use crate::api::{Api, Store};
use crate::body::{BoxError, MockBody};
use crate::builder::Options;
use crate::escape::excerpt;
use crate::journal::{Journal, PendingCall};
use crate::mask::Masker;
use crate::problem::Problem;
use crate::rules::{Outcome, RequestView, Rules};
use crate::{MockCall, MockMismatch, control, cors};

pub(crate) struct Snapshot {
    pub(crate) rules: Rules,
    pub(crate) api: Option<Api>,
    pub(crate) options: Options,
    pub(crate) state: Arc<State>,
}

/// What a mock has learned from its requests.
#[derive(Default)]
pub(crate) struct State {
    journal: Journal,
    store: Store,
}

pub(crate) enum Dispatch<B, R> {
    Answered(Response<MockBody<R>>),
    /// No rule and no operation is for this request.
    Unmatched(Request<MockBody<B>>),
}

impl Snapshot {
    pub(crate) fn routes(&self) -> Vec<String> {
        self.rules.routes().chain(self.api.iter().flat_map(Api::routes)).collect()
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        match &self.api {
            Some(api) => api.warnings.clone(),
            None if self.rules.routes().next().is_some() => self.rules.warnings.clone(),
            None => vec!["there is no `[[mock]]` rule, so nothing is answered".to_owned()],
        }
    }

    pub(crate) fn calls(&self) -> Vec<MockCall> {
        self.state.journal.calls(self.api.as_ref().map_or(Masker(&[]), Api::masker))
    }

    pub(crate) fn reset(&self) {
        self.state.journal.clear();
        self.state.store.clear();
        self.rules.restart_sequences();
    }

    pub(crate) async fn dispatch<B, R>(&self, request: Request<B>) -> Dispatch<B, R>
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
    {
        let (head, body) = request.into_parts();
        let mut body = MockBody::wrap(body);
        let response = match cors::preflighted_request(&head).filter(|_| self.options.cors) {
            Some(asked) => self.preflight(&head, &asked),
            None => self.respond(&head, &mut body).await,
        };
        match response {
            Some(response) => Dispatch::Answered(response),
            None => Dispatch::Unmatched(Request::from_parts(head, body)),
        }
    }

    fn preflight<R>(&self, head: &Parts, asked: &Parts) -> Option<Response<MockBody<R>>> {
        let is_mocked = self.rules.may_answer(asked)
            || self.api.as_ref().is_some_and(|api| api.approves(asked));
        is_mocked.then(|| self.finish(head, cors::preflight_response(&head.headers)))
    }

    async fn respond<B, R>(
        &self,
        head: &Parts,
        body: &mut MockBody<B>,
    ) -> Option<Response<MockBody<R>>>
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
    {
        if self.options.control_paths
            && let Some(response) = control::respond(self, head)
        {
            return Some(self.finish(head, response));
        }
        let mut call = self.begin_call(head);
        let matches = self.api.as_ref().map(|api| api.matches(head)).unwrap_or_default();
        let needs_body = !matches.is_empty() || self.rules.needs_body(head);
        let buffered = if needs_body { body.buffer().await } else { Ok(Bytes::new()) };
        call.body = buffered.as_ref().cloned().unwrap_or_default();
        let outcome = self.rules.apply(&RequestView::new(head, &call.body), body).await;
        let response = match (outcome, &self.api, &*matches) {
            (Some(Outcome::Drop), ..) => return Some(dropped_connection()),
            (Some(Outcome::Answer(response)), ..) => buffered.map(|_| response),
            (None, Some(api), [first, others @ ..]) => buffered.and_then(|body| {
                let store = self.options.stateful.then_some(&self.state.store);
                api.answer(first, others, head, &body, self.options, store)
            }),
            (None, ..) => {
                call.journal = None;
                return None;
            }
        };
        Some(self.finish_call(call, head, response.unwrap_or_else(Problem::into_response)))
    }

    /// The response to a request that matched nothing, which says what came nearest.
    pub(crate) async fn explain_miss<B>(&self, request: Request<MockBody<B>>) -> Response<MockBody>
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
    {
        let (head, mut body) = request.into_parts();
        // A page can read the explanation only if its preflight passes.
        if cors::preflighted_request(&head).is_some() {
            return self.finish(&head, cors::preflight_response(&head.headers));
        }
        let mut call = self.begin_call(&head);
        let buffered = body.buffer().await;
        call.body = buffered.as_ref().cloned().unwrap_or_default();
        let wrong_method = self.api.as_ref().and_then(|api| api.wrong_method(&head));
        let problem =
            wrong_method.or(buffered.err()).unwrap_or_else(|| self.not_found(&head, &call.body));
        self.finish_call(call, &head, problem.into_response())
    }

    fn not_found(&self, head: &Parts, body: &[u8]) -> Problem {
        let nearest_rule = self.rules.nearest(&RequestView::new(head, body));
        let nearest_operation = self.api.as_ref().and_then(|api| api.nearest(head));
        let nearest =
            nearest_rule.into_iter().chain(nearest_operation).min_by(|a, b| a.0.total_cmp(&b.0));
        let hint =
            nearest.map_or_else(String::new, |(_, nearest)| format!("; the nearest is {nearest}"));
        let path = excerpt(head.uri.path());
        Problem::new(
            StatusCode::NOT_FOUND,
            format!("nothing is mocked for {} {path}{hint}", head.method),
        )
    }

    fn begin_call<'a>(&'a self, head: &'a Parts) -> PendingCall<'a> {
        PendingCall::new(self.options.records.then_some(&self.state.journal), head)
    }

    fn finish_call<R>(
        &self,
        mut call: PendingCall<'_>,
        head: &Parts,
        response: Response<Bytes>,
    ) -> Response<MockBody<R>> {
        call.status = Some(response.status());
        call.mismatch = response.extensions().get().cloned();
        tracing::debug!(
            method = %head.method,
            path = head.uri.path(),
            status = response.status().as_u16(),
            mismatch = call.mismatch.as_ref().map(|mismatch| mismatch.as_str()),
            "the mock answered"
        );
        self.finish(head, response)
    }

    fn finish<R>(&self, request: &Parts, mut response: Response<Bytes>) -> Response<MockBody<R>> {
        if self.options.cors {
            cors::allow(&request.headers, response.headers_mut());
        }
        if request.method == Method::HEAD && !response.body().is_empty() {
            let length = std::mem::take(response.body_mut()).len();
            response.headers_mut().insert(header::CONTENT_LENGTH, length.into());
        }
        response.map(MockBody::full)
    }
}

/// A response whose body fails, which makes the server close the connection. The status shows only
/// where the server sends the head before it polls the body.
fn dropped_connection<R>() -> Response<MockBody<R>> {
    let mut response = Response::new(MockBody::dropped());
    *response.status_mut() = StatusCode::BAD_GATEWAY;
    response.extensions_mut().insert(MockMismatch::new("a rule dropped the connection"));
    response
}
