//! One version of everything that a mock answers from.

use std::sync::Arc;

use bytes::Bytes;
use http::request::Parts;
use http::{Method, Request, Response, StatusCode, header};
use http_body::Body;

use crate::api::{Api, Manner};
use crate::body::{BoxError, MockBody};
use crate::cors;
use crate::json::excerpt;
use crate::problem::Problem;

pub(crate) struct Script {
    pub(crate) api: Option<Arc<Api>>,
    pub(crate) manner: Manner,
}

impl Script {
    /// Answers the request, or gives it back if it is for nothing that is mocked.
    pub(crate) async fn play<B, R>(
        &self,
        request: Request<B>,
    ) -> Result<Response<MockBody<R>>, Request<MockBody<B>>>
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
    {
        let (head, body) = request.into_parts();
        let mut body = MockBody::passing(body);
        let Some(api) = &self.api else { return Err(Request::from_parts(head, body)) };
        let preflight = cors::preflight_for(&head);
        let targets = api.targets(preflight.as_ref().unwrap_or(&head.method), head.uri.path());
        if targets.is_empty() {
            drop(targets);
            return Err(Request::from_parts(head, body));
        }
        if preflight.is_some() {
            return Ok(finish(&head, cors::preflight_answer(&head.headers)));
        }
        let answer =
            body.whole().await.and_then(|body| api.answer(&targets, &head, &body, self.manner));
        Ok(finish(&head, answer.unwrap_or_else(Problem::into_response)))
    }

    /// The answer to a request that is for nothing: what it came nearest to.
    pub(crate) fn miss(&self, request: &Parts) -> Response<MockBody> {
        // A page can read the complaint only if its preflight passes.
        if cors::preflight_for(request).is_some() {
            return finish(request, cors::preflight_answer(&request.headers));
        }
        let api = self.api.as_deref();
        let problem = api.and_then(|api| api.wrong_method(request)).unwrap_or_else(|| {
            let mut detail =
                format!("nothing is mocked for {} {}", request.method, excerpt(request.uri.path()));
            if let Some((_, nearest)) = api.and_then(|api| api.nearest(request)) {
                detail = format!("{detail}; the nearest is {nearest}");
            }
            Problem::new(StatusCode::NOT_FOUND, detail)
        });
        finish(request, problem.into_response())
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
