//! A request's way through a route: filters, an answer, perhaps a fallback, and filters again.

mod build;
mod edits;
mod name;
mod rewrite;
mod router;

use bytes::Bytes;
use http::request::Parts;
use http::{Method, Request, Response};
use tower::ServiceExt;
use tower_weir::Mock;
use tower_weir_core::grpc;

pub(crate) use self::build::{Builder, unreachable};
pub(crate) use self::edits::Edits;
use self::rewrite::Rewrite;
pub use self::router::Router;
use crate::ResponseBody;
use crate::proxy::{Forwarding, Proxy, Tried};
use crate::replay::{Reader, Replay};

struct Route {
    share: Option<f64>,
    rewrite: Option<Rewrite>,
    forwarding: Forwarding,
    request_headers: Option<Edits>,
    answerer: Answerer,
    fallback: Option<Fallback>,
    response_headers: Option<Edits>,
}

enum Answerer {
    Proxy(Proxy),
    Fixed(Response<Bytes>),
    Mock(Mock),
}

struct Fallback {
    answerer: Answerer,
    /// Empty for all.
    methods: Vec<Method>,
}

impl Route {
    async fn answer(&self, request: &mut Parts, body: axum::body::Body) -> Response<ResponseBody> {
        if let Some(Err(problem)) =
            self.rewrite.as_ref().map(|rewrite| rewrite.apply(&mut request.uri))
        {
            return problem.answer(&request.headers);
        }
        if let Answerer::Proxy(_) = self.answerer {
            self.forwarding.apply(request);
        }
        if let Some(edits) = &self.request_headers {
            edits.apply(&mut request.headers);
        }
        let (body, reader) = Replay::new(body);
        let mut response = match &self.answerer {
            Answerer::Proxy(proxy) => {
                let tried = proxy.send(request, &body, reader).await;
                match self.fallback.as_ref().filter(|_| tried.has_failed) {
                    Some(fallback) => Box::pin(fallback.stand_in(tried, request, &body)).await,
                    None => tried.response,
                }
            }
            other => Box::pin(other.answer(request, &body, reader)).await,
        };
        if let Some(edits) = &self.response_headers {
            edits.apply(response.headers_mut());
        }
        response
    }
}

impl Answerer {
    async fn answer(
        &self,
        request: &mut Parts,
        body: &Replay,
        reader: Reader,
    ) -> Response<ResponseBody> {
        match self {
            Self::Proxy(proxy) => Box::pin(proxy.send(request, body, reader)).await.response,
            Self::Fixed(response) => response.clone().map(ResponseBody::whole),
            Self::Mock(mock) => {
                let Ok(response) =
                    mock.clone().oneshot(Request::from_parts(request.clone(), reader)).await;
                response.map(ResponseBody::streamed)
            }
        }
    }
}

impl Fallback {
    async fn stand_in(
        &self,
        failed: Tried,
        request: &mut Parts,
        body: &Replay,
    ) -> Response<ResponseBody> {
        let is_grpc = grpc::flavor(&request.headers).is_some();
        let is_listed = |method: &Method| {
            *method == request.method || (method, &request.method) == (&Method::GET, &Method::HEAD)
        };
        let reader = match &self.answerer {
            _ if !self.methods.is_empty() && !self.methods.iter().any(is_listed) => None,
            Answerer::Proxy(_) if !failed.is_safe_to_resend(request) => None,
            Answerer::Fixed(fixed) => {
                (grpc::flavor(fixed.headers()).is_some() == is_grpc).then(Reader::default)
            }
            _ => body.reader(),
        };
        let Some(reader) = reader else { return failed.response };
        let outcome = failed.outcome;
        let mut response = match &self.answerer {
            Answerer::Proxy(proxy) => proxy.send(request, body, reader).await.or(failed).response,
            other => {
                drop(failed);
                other.answer(request, body, reader).await
            }
        };
        // So that the policy's breakers and shedders judge what happened, and not what hides it.
        response.extensions_mut().insert(outcome);
        response
    }
}
