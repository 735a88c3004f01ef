//! Finding the route for a request.

use std::convert::Infallible;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::body::Body;
use http::request::Parts;
use http::{Request, Response, StatusCode};
use tower::Service;
use tower_weir_config::{Decide, Matcher};
use tower_weir_core::key::{RouteName, endpoint_of};
use tower_weir_monitor::Meter;

use super::{Handler, Route, buffer};
use crate::problem::Problem;
use crate::{ResponseBody, request_check};

const NO_ROUTE: Problem = Problem(StatusCode::NOT_FOUND, "no route matches the request");

/// The routes of a policy file: what its rules stand in front of.
#[derive(Clone)]
pub struct Router(Arc<RouteTable>);

struct RouteTable {
    matcher: Matcher,
    routes: Vec<Route>,
    /// Whether any rule reads the names of routes.
    names_are_read: bool,
    /// Counts the requests that match no route.
    unrouted: Arc<Meter>,
}

/// A request extension: the index of its route, and the error that answers in the route's place.
#[derive(Clone, Copy)]
struct Chosen {
    route: Option<usize>,
    rejection: Option<Problem>,
}

/// What a request's route wants done around the rules.
#[derive(Default)]
pub(crate) struct Preparation {
    /// The index of its route.
    pub(crate) route: Option<usize>,
    /// [`buffer_body`] must come first, with this limit.
    pub(crate) buffer: Option<usize>,
    /// The response must go through [`decide::finish`](super::decide::finish).
    pub(crate) decide: Option<Decide>,
}

impl Router {
    pub(super) fn new(
        matcher: Matcher,
        routes: Vec<Route>,
        unrouted: Arc<Meter>,
        names_are_read: bool,
    ) -> Self {
        Self(Arc::new(RouteTable { matcher, routes, names_are_read, unrouted }))
    }

    /// The meter of a prepared request's route.
    #[inline]
    pub(crate) fn meter(&self, preparation: &Preparation) -> &Arc<Meter> {
        preparation.route.map_or(&self.0.unrouted, |index| &self.0.routes[index].meter)
    }

    /// Readies a request for the rules: its `Host` is set, its route is named, and its body limited.
    ///
    /// A bad request still goes to the rules, so that errors are no free way to flood.
    #[inline]
    pub(crate) fn prepare(&self, request: &mut Parts, body: &mut Body) -> Preparation {
        let mut rejection = request_check::check(request).err();
        let index = self.0.choose(request);
        let mut preparation = Preparation { route: index, ..Preparation::default() };
        if let Some(route) = index.map(|index| &self.0.routes[index]) {
            if let Handler::Decide(decider) = &route.handler {
                preparation.decide = Some(decider.style);
                rejection = rejection.or(decider.restore_request(request, &route.forwarding).err());
            } else if rejection.is_none() {
                rejection = route.limit_body(body).err();
                preparation.buffer =
                    route.buffer_for(request, body).filter(|_| rejection.is_none());
                // The time of an upload is the client's, and must not be taken off the route's.
                if preparation.buffer.is_none() {
                    route.bound_waits(request);
                }
            }
            if self.0.names_are_read {
                let name = endpoint_of(&*request).map(|method| format!("{} {method}", route.name));
                request.extensions.insert(RouteName(name.map_or(route.name.clone(), Into::into)));
            }
        }
        request.extensions.insert(Chosen { route: index, rejection });
        preparation
    }
}

/// Reads ahead in the body of a prepared request. If that fails, the request is rejected.
pub(crate) async fn buffer_body(request: &mut Parts, body: Body, limit: usize) -> Body {
    buffer::read_ahead(body, limit).await.unwrap_or_else(|failure| {
        if let Some(chosen) = request.extensions.get_mut::<Chosen>() {
            chosen.rejection = Some(failure.problem());
        }
        Body::empty()
    })
}

impl RouteTable {
    #[inline]
    fn choose(&self, request: &Parts) -> Option<usize> {
        let takes_it = |route: &Route| route.share.is_none_or(|share| fastrand::f64() < share);
        self.matcher.exactly(request).find(|&index| takes_it(&self.routes[index]))
    }
}

impl Service<Request<Body>> for Router {
    type Response = Response<ResponseBody>;
    type Error = Infallible;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Infallible>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let table = self.0.clone();
        let (mut request, body) = request.into_parts();
        Box::pin(async move {
            let chosen = request.extensions.get().copied();
            let Chosen { route, rejection } =
                chosen.unwrap_or_else(|| Chosen { route: table.choose(&request), rejection: None });
            let route = route.map(|index| &table.routes[index]);
            tracing::debug!(
                method = %request.method,
                path = request.uri.path(),
                route = route.map(|route| &*route.name),
                rejection = rejection.map(|problem| problem.1),
                "routed"
            );
            let mut response = match (route, rejection) {
                (Some(route), None) => route.answer(&mut request, body).await,
                (_, rejection) => rejection.unwrap_or(NO_ROUTE).answer(&request.headers),
            };
            if let Some(edits) = route.and_then(|route| route.response_headers.as_ref()) {
                edits.apply(response.headers_mut());
            }
            Ok(response)
        })
    }
}

impl fmt::Debug for Router {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Router").field("routes", &self.0.routes.len()).finish()
    }
}
