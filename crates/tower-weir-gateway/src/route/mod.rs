//! A request's way through a route: filters, an answer, perhaps a fallback, and filters again.

mod buffer;
mod build;
pub(crate) mod decide;
mod edits;
mod name;
mod rewrite;
mod router;

use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use http::request::Parts;
use http::{Method, Request, Response};
use http_body::Body as _;
use http_body_util::Limited;
use tower::ServiceExt;
use tower_weir::{Deadline, Mock};
use tower_weir_core::grpc;
use tower_weir_monitor::Meter;

pub(crate) use self::build::{Builder, unreachable};
use self::decide::Decider;
pub(crate) use self::edits::Edits;
pub(crate) use self::name::of as name_of;
use self::rewrite::Rewrite;
pub use self::router::Router;
pub(crate) use self::router::{Preparation, buffer_body};
use crate::ResponseBody;
use crate::body::BadUpload;
use crate::headers::is_native_grpc;
use crate::problem::Problem;
use crate::proxy::{Forwarding, Proxy, Tried};
use crate::request_body::{Reader, RequestBody};

struct Route {
    /// Its `name`, or else one made from what it matches.
    name: Arc<str>,
    /// Counts the requests that no upstream answers.
    meter: Arc<Meter>,
    share: Option<f64>,
    max_body_size: Option<usize>,
    buffer_body: Option<usize>,
    rewrite: Option<Rewrite>,
    forwarding: Forwarding,
    request_headers: Option<Edits>,
    handler: Handler,
    fallback: Option<Fallback>,
    response_headers: Option<Edits>,
}

enum Handler {
    Proxy(Proxy),
    Fixed(Response<Bytes>),
    Mock(Mock),
    Decide(Decider),
}

struct Fallback {
    handler: Handler,
    /// Empty for all.
    methods: Vec<Method>,
}

impl Route {
    /// Tells the rules that the request is not worth queueing for longer than the route's `timeout`.
    fn bound_waits(&self, request: &mut Parts) {
        if let Handler::Proxy(proxy) = &self.handler
            && let Some(own) = proxy.stated_timeout().map(Deadline::after)
        {
            let deadline = request.extensions.get_or_insert(own);
            *deadline = own.min(*deadline);
        }
    }

    /// Rejects a body whose stated length is too large, and makes any other fail at the limit.
    fn limit_body(&self, body: &mut Body) -> Result<(), Problem> {
        let Some(max) = self.max_body_size else { return Ok(()) };
        match body.size_hint().exact() {
            Some(length) if length > max as u64 => return Err(BadUpload::TooLarge.problem()),
            Some(_) => {}
            None => *body = Body::new(Limited::new(std::mem::take(body), max)),
        }
        Ok(())
    }

    /// How much to read ahead. A gRPC client may wait for a reply before it sends more.
    fn buffer_for(&self, request: &Parts, body: &Body) -> Option<usize> {
        self.buffer_body.filter(|_| !body.is_end_stream() && !is_native_grpc(request))
    }

    async fn answer(&self, request: &mut Parts, body: Body) -> Response<ResponseBody> {
        if let Some(rewrite) = &self.rewrite
            && let Err(problem) = rewrite.apply(&mut request.uri)
        {
            return problem.answer(&request.headers);
        }
        if let Handler::Proxy(_) = self.handler {
            self.forwarding.apply(request);
        }
        if let Some(edits) = &self.request_headers {
            edits.apply(&mut request.headers);
        }
        let (body, reader) = RequestBody::new(body);
        match &self.handler {
            Handler::Proxy(proxy) => {
                let tried = proxy.send(request, &body, reader).await;
                match self.fallback.as_ref().filter(|_| tried.has_failed) {
                    Some(fallback) => {
                        Box::pin(fallback.answer_instead(tried, request, &body)).await
                    }
                    None => tried.response,
                }
            }
            other => Box::pin(other.answer(request, &body, reader)).await,
        }
    }
}

impl Handler {
    async fn answer(
        &self,
        request: &mut Parts,
        body: &RequestBody,
        reader: Reader,
    ) -> Response<ResponseBody> {
        match self {
            Self::Proxy(proxy) => Box::pin(proxy.send(request, body, reader)).await.response,
            Self::Fixed(response) => response.clone().map(ResponseBody::whole),
            Self::Decide(_) => decide::admit(),
            Self::Mock(mock) => {
                let Ok(response) =
                    mock.clone().oneshot(Request::from_parts(request.clone(), reader)).await;
                response.map(ResponseBody::streamed)
            }
        }
    }
}

impl Fallback {
    async fn answer_instead(
        &self,
        mut failed: Tried,
        request: &mut Parts,
        body: &RequestBody,
    ) -> Response<ResponseBody> {
        let Some(reader) = self.reader_for(&mut failed, request, body) else {
            return failed.response;
        };
        let outcome = failed.outcome;
        let mut response = match &self.handler {
            Handler::Proxy(proxy) => proxy.send(request, body, reader).await.or(failed).response,
            other => {
                drop(failed);
                other.answer(request, body, reader).await
            }
        };
        // So that the policy's breakers and shedders judge what happened, and not what hides it.
        response.extensions_mut().insert(outcome);
        response
    }

    /// The body to give the fallback, or `None` if it must not answer this request.
    fn reader_for(
        &self,
        failed: &mut Tried,
        request: &Parts,
        body: &RequestBody,
    ) -> Option<Reader> {
        let is_listed = |method: &Method| {
            *method == request.method || (method == Method::GET && request.method == Method::HEAD)
        };
        if !self.methods.is_empty() && !self.methods.iter().any(is_listed) {
            return None;
        }
        match &self.handler {
            Handler::Proxy(_) if !failed.is_safe_to_resend(request) => None,
            // It reads no body. A gRPC client understands only a gRPC response, and no other does.
            Handler::Fixed(fixed) => {
                let is_grpc = |headers| grpc::flavor(headers).is_some();
                (is_grpc(fixed.headers()) == is_grpc(&request.headers)).then(Reader::default)
            }
            Handler::Proxy(_) | Handler::Mock(_) | Handler::Decide(_) => failed.hand_over(body),
        }
    }
}
