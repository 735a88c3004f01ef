//! One version of all that a mock answers from, and the way of a request through it.

use bytes::Bytes;
use http::request::Parts;
use http::{Method, Request, Response, StatusCode, header};
use http_body::Body;

use crate::api::{Api, Manner};
use crate::body::{BoxError, MockBody};
use crate::cors;
use crate::escape::excerpt;
use crate::problem::Problem;
use crate::rules::{Call, Outcome, Rules};

pub(crate) struct Script {
    pub(crate) rules: Rules,
    pub(crate) api: Option<Api>,
    pub(crate) manner: Manner,
}

pub(crate) enum Played<B, R> {
    Answered(Response<MockBody<R>>),
    /// It is for nothing that is mocked.
    Missed(Request<MockBody<B>>),
}

impl Script {
    pub(crate) fn routes(&self) -> Vec<String> {
        self.rules.routes().chain(self.api.iter().flat_map(Api::routes)).collect()
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        match &self.api {
            Some(api) => api.warnings.clone(),
            None if self.rules.routes().next().is_some() => Vec::new(),
            None => vec!["there is no `[[mock]]` rule, so nothing is answered".to_owned()],
        }
    }

    pub(crate) async fn play<B, R>(&self, request: Request<B>) -> Played<B, R>
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
    {
        let (head, body) = request.into_parts();
        let mut body = MockBody::passing(body);
        match self.outcome(&head, &mut body).await {
            Some(Outcome::Answer(response)) => Played::Answered(finish(&head, response)),
            Some(Outcome::Drop) => {
                // The status shows only where the head goes out before the body is asked for.
                let mut response = Response::new(MockBody::dropped());
                *response.status_mut() = StatusCode::BAD_GATEWAY;
                Played::Answered(response)
            }
            None => Played::Missed(Request::from_parts(head, body)),
        }
    }

    async fn outcome<B>(&self, head: &Parts, body: &mut MockBody<B>) -> Option<Outcome>
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
    {
        if let Some(asked) = cors::announced(head) {
            let is_ours = self.rules.may_answer(&asked)
                || self.api.as_ref().is_some_and(|api| api.approves(&asked));
            return is_ours.then(|| Outcome::Answer(cors::preflight_answer(&head.headers)));
        }
        let targets = self.api.as_ref().map(|api| api.targets(head)).unwrap_or_default();
        let is_wanted = !targets.is_empty() || self.rules.need_body(head);
        let read = if is_wanted { body.whole().await } else { Ok(Bytes::new()) };
        let call = Call::new(head, read.as_deref().unwrap_or_default());
        if let Some(outcome) = self.rules.apply(&call, body).await {
            return Some(
                read.map_or_else(|unread| Outcome::Answer(unread.into_response()), |_| outcome),
            );
        }
        let (api, (first, others)) = self.api.as_ref().zip(targets.split_first())?;
        let answer = read.and_then(|body| api.answer(first, others, head, &body, self.manner));
        Some(Outcome::Answer(answer.unwrap_or_else(Problem::into_response)))
    }

    /// The answer to a request that is for nothing: what it came nearest to.
    pub(crate) async fn miss<B>(&self, request: Request<MockBody<B>>) -> Response<MockBody>
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
    {
        let (head, mut body) = request.into_parts();
        // A page can read the complaint only if its preflight passes.
        if cors::announced(&head).is_some() {
            return finish(&head, cors::preflight_answer(&head.headers));
        }
        let api = self.api.as_ref();
        let problem = match (body.whole().await, api.and_then(|api| api.wrong_method(&head))) {
            (_, Some(problem)) | (Err(problem), _) => problem,
            (Ok(body), None) => {
                let misses = [
                    self.rules.nearest(&Call::new(&head, &body)),
                    api.and_then(|api| api.nearest(&head)),
                ];
                let nearest = misses.into_iter().flatten().min_by(|a, b| a.0.total_cmp(&b.0));
                let hint = nearest
                    .map_or_else(String::new, |(_, nearest)| format!("; the nearest is {nearest}"));
                let detail = format!(
                    "nothing is mocked for {} {}{hint}",
                    head.method,
                    excerpt(head.uri.path())
                );
                Problem::new(StatusCode::NOT_FOUND, detail)
            }
        };
        finish(&head, problem.into_response())
    }
}

fn finish<R>(request: &Parts, mut response: Response<Bytes>) -> Response<MockBody<R>> {
    cors::allow(&request.headers, response.headers_mut());
    if request.method == Method::HEAD && !response.body().is_empty() {
        let length = std::mem::take(response.body_mut()).len();
        response.headers_mut().insert(header::CONTENT_LENGTH, length.into());
    }
    response.map(MockBody::made)
}
