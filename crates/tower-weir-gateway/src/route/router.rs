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
use tower_weir_core::key::{RouteName, endpoint_of};

use super::Route;
use crate::problem::Problem;
use crate::{ResponseBody, request_check};

/// The routes of a policy file: what its rules stand in front of.
#[derive(Clone)]
pub struct Router(Arc<Table>);

struct Table {
    matcher: Matcher,
    routes: Vec<Route>,
    /// One for each route, or none if no rule would read them.
    names: Vec<RouteName>,
}

/// A request extension: the index of its route, or why it has none.
#[derive(Clone, Copy)]
struct Chosen(Result<usize, Problem>);

impl Router {
    pub(super) fn new(matcher: Matcher, routes: Vec<Route>, names: Vec<RouteName>) -> Self {
        Self(Arc::new(Table { matcher, routes, names }))
    }

    /// Readies a request for the rules: its `Host` is set, and its route has a name.
    #[inline]
    pub(crate) fn prepare(&self, request: &mut Parts) {
        let chosen = match request_check::check(request) {
            Ok(()) if self.0.names.is_empty() => return,
            checked => checked.and_then(|()| self.0.draw(request)),
        };
        if let Ok(index) = chosen {
            let RouteName(route) = &self.0.names[index];
            let with_method =
                endpoint_of(&*request).map(|method| format!("{route} {method}").into());
            request.extensions.insert(RouteName(with_method.unwrap_or_else(|| route.clone())));
        }
        request.extensions.insert(Chosen(chosen));
    }
}

impl Table {
    fn find(&self, request: &Parts) -> Result<&Route, Problem> {
        let chosen =
            request.extensions.get().map_or_else(|| self.draw(request), |&Chosen(chosen)| chosen);
        Ok(&self.routes[chosen?])
    }

    #[inline]
    fn draw(&self, request: &Parts) -> Result<usize, Problem> {
        let takes_it = |route: &Route| route.share.is_none_or(|share| fastrand::f64() < share);
        let index = self.matcher.exactly(request).find(|&index| takes_it(&self.routes[index]));
        index.ok_or(Problem(StatusCode::NOT_FOUND, "no route matches the request"))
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
            Ok(match table.find(&request) {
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
