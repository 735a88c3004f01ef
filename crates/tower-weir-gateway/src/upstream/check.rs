//! Active health checks: asking each endpoint at intervals whether it is well.

use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::BoxError;
use axum::body::Body;
use futures_util::future::join_all;
use http::header::{CONTENT_TYPE, TE, USER_AGENT};
use http::request::Parts;
use http::uri::PathAndQuery;
use http::{HeaderName, HeaderValue, Method, Request, Version};
use tokio::time::{MissedTickBehavior, interval, timeout};

use super::affinity::Owner;
use super::endpoint::Checkout;
use super::{Endpoint, Received, Upstream};
use crate::request_body::RequestBody;

/// A check may take as long as the interval, and at least this long.
const MIN_TIMEOUT: Duration = Duration::from_secs(1);

/// The gRPC health protocol's method, its request for the whole server, and the reply `SERVING`.
const GRPC_PATH: &str = "/grpc.health.v1.Health/Check";
const GRPC_REQUEST: &[u8] = &[0, 0, 0, 0, 0];
const GRPC_SERVING: &[u8] = &[0, 0, 0, 0, 2, 8, 1];

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct HealthCheck {
    pub(super) path: PathAndQuery,
    pub(super) every: Duration,
    /// What the route sets on its requests, such as a `Host` or credentials that the app needs.
    pub(super) headers: Vec<(HeaderName, HeaderValue)>,
}

/// What the checks of one endpoint have found so far.
#[derive(Clone, Copy, Default)]
pub(super) enum CheckState {
    #[default]
    Unchecked,
    Passing,
    /// The last check failed. One failure alone may be a blip, so the endpoint is still in use.
    Failing,
    Ejected,
    /// DNS no longer lists the endpoint. A check that was under way must not eject it, since no
    /// later one would bring it back, and its breaker is used again if the address returns.
    Retired,
}

impl HealthCheck {
    /// Runs until the upstream is dropped.
    pub(super) async fn run(self, upstream: Weak<Upstream>) {
        let mut ticks = interval(self.every);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let Some(upstream) = upstream.upgrade() else { return };
            upstream.resolve().await;
            join_all(upstream.endpoints().iter().map(|endpoint| self.check(endpoint))).await;
        }
    }

    /// Checks one endpoint, and ejects it or brings it back.
    pub(super) async fn check(&self, endpoint: &Arc<Endpoint>) {
        let result = timeout(self.every.max(MIN_TIMEOUT), self.ask(endpoint)).await;
        let result = result.unwrap_or_else(|_| Err("it did not answer in time".into()));
        if let Err(problem) = &result {
            tracing::debug!(%endpoint, %problem, "a health check failed");
        }
        let mut state = endpoint.check_state.lock();
        *state = match (*state, result) {
            (CheckState::Retired, _) => CheckState::Retired,
            (CheckState::Ejected, Ok(())) => {
                tracing::info!("{endpoint} passes its health check again");
                endpoint.health.reset();
                CheckState::Passing
            }
            (_, Ok(())) => CheckState::Passing,
            (CheckState::Passing, Err(_)) => CheckState::Failing,
            // One that has never passed gets no benefit of the doubt.
            (CheckState::Unchecked | CheckState::Failing, Err(problem)) => {
                endpoint.health.eject();
                tracing::warn!("{endpoint} fails its health check and is ejected: {problem}");
                CheckState::Ejected
            }
            (CheckState::Ejected, Err(_)) => CheckState::Ejected,
        };
    }

    async fn ask(&self, endpoint: &Arc<Endpoint>) -> Result<(), BoxError> {
        let is_grpc = self.path == GRPC_PATH;
        let (request, body) = self.request(is_grpc);
        // A new connection each time, as a server that has stopped listening may keep its old ones.
        let is_private = true;
        let mut connection =
            endpoint.open(&request, is_private).await.map_err(|it| it.to_string())?;
        if let Checkout::Http1(connection) = &mut connection {
            connection.owner = Owner::Request;
        }
        let preserve_host = Some(true);
        let mut target = endpoint.target(&request, preserve_host);
        // A health path is the server's own, and is not below the path in the upstream's URL.
        target.base = "";
        let received = endpoint.send(connection, &request, target, RequestBody::new(body).1).await;
        let Received::Response(response) = received.map_err(|it| it.to_string())? else {
            return Err("it answered 101".into());
        };
        let status = response.status();
        if !status.is_success() && !status.is_redirection() {
            return Err(format!("it answered {status}").into());
        }
        let body = axum::body::to_bytes(Body::new(response.into_body()), 64 << 10).await;
        if is_grpc && body? != GRPC_SERVING {
            return Err("it did not answer SERVING".into());
        }
        Ok(())
    }

    fn request(&self, is_grpc: bool) -> (Parts, Body) {
        let (mut request, ()) = Request::new(()).into_parts();
        request.uri = self.path.clone().into();
        request.headers.insert(USER_AGENT, HeaderValue::from_static("weir-health-check"));
        request.headers.extend(self.headers.iter().cloned());
        if !is_grpc {
            return (request, Body::empty());
        }
        request.method = Method::POST;
        request.version = Version::HTTP_2;
        request.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        request.headers.insert(TE, HeaderValue::from_static("trailers"));
        (request, GRPC_REQUEST.into())
    }
}
