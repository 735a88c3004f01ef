//! Finding the route for a request.

use std::collections::HashMap;
use std::convert::Infallible;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::request::Parts;
use http::{Request, Response, StatusCode};
use tower::Service;
use tower_weir_config::{Matcher, PathPattern};
use tower_weir_core::key::RouteName;

use super::Route;
use crate::problem::Problem;
use crate::{ResponseBody, request_check};

/// The routes of a policy file: what its rules stand in front of.
#[derive(Clone)]
pub struct Router(Arc<Table>);

struct Table {
    matcher: Matcher,
    routes: Vec<Route>,
    names: Vec<RouteName>,
}

/// A request extension: the index of its route.
#[derive(Clone, Copy)]
struct Chosen(Option<usize>);

impl Router {
    pub(super) fn new(matcher: Matcher, routes: Vec<Route>) -> Self {
        let mut uses = HashMap::new();
        let names = matcher.rules().iter().map(|matching| {
            let path = matching.patterns().first().map_or("/", PathPattern::as_str);
            RouteName(match uses.entry(path).and_modify(|uses| *uses += 1).or_insert(1) {
                1 => path.into(),
                uses => format!("{path} #{uses}").into(),
            })
        });
        Self(Arc::new(Table { names: names.collect(), matcher, routes }))
    }

    /// Chooses the route ahead of the rules, so that a breaker is kept for each: one dead upstream
    /// must not close the other routes.
    #[inline]
    pub(crate) fn choose(&self, request: &mut Parts) {
        if self.0.routes.len() > 1 {
            let index = self.0.draw(request);
            request.extensions.insert(Chosen(index));
            index.and_then(|index| request.extensions.insert(self.0.names[index].clone()));
        }
    }
}

impl Table {
    fn find(&self, request: &mut Parts) -> Result<&Route, Problem> {
        request_check::check(request)?;
        let index =
            request.extensions.get().map_or_else(|| self.draw(request), |&Chosen(index)| index);
        let route = index.and_then(|index| self.routes.get(index));
        route.ok_or(Problem(StatusCode::NOT_FOUND, "no route matches the request"))
    }

    fn draw(&self, request: &Parts) -> Option<usize> {
        let takes_it = |route: &Route| route.share.is_none_or(|share| fastrand::f64() < share);
        self.matcher.exactly(request).find(|&index| takes_it(&self.routes[index]))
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
