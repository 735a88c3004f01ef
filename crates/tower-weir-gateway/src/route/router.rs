//! Finding the route for a request.

use std::convert::Infallible;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::request::Parts;
use http::{Request, Response, StatusCode};
use tower::Service;
use tower_weir_config::Matcher;

use super::Route;
use crate::problem::Problem;
use crate::{ResponseBody, request_check};

/// The routes of a policy file: what its rules stand in front of.
#[derive(Clone)]
pub struct Router(Arc<Table>);

struct Table {
    matcher: Matcher,
    routes: Vec<Route>,
}

impl Router {
    pub(super) fn new(matcher: Matcher, routes: Vec<Route>) -> Self {
        Self(Arc::new(Table { matcher, routes }))
    }
}

impl Table {
    fn find(&self, request: &mut Parts) -> Result<&Route, Problem> {
        request_check::check(request)?;
        let mut matching = self.matcher.exactly(request).map(|index| &self.routes[index]);
        let route = matching.find(|route| route.share.is_none_or(|share| fastrand::f64() < share));
        route.ok_or(Problem(StatusCode::NOT_FOUND, "no route matches the request"))
    }
}

impl Service<Request<axum::body::Body>> for Router {
    type Response = Response<ResponseBody>;
    type Error = Infallible;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Infallible>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<axum::body::Body>) -> Self::Future {
        let (table, (mut request, body)) = (self.0.clone(), request.into_parts());
        Box::pin(async move {
            Ok(match table.find(&mut request) {
                Ok(route) => route.answer(&mut request, body).await,
                Err(problem) => problem.answer(&request.headers),
            })
        })
    }
}

impl fmt::Debug for Router {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Router").field("routes", &self.0.routes.len()).finish()
    }
}
