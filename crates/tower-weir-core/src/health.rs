//! The usual paths of health checks.

use http::Method;
use http::request::Parts;

use crate::RequestHead;

/// Whether this is a health check: pass it to a builder's `skip`.
///
/// That is a `GET` or `HEAD` of `/health`, `/healthz`, `/healthcheck`, `/health-check`, `/_health`,
/// `/live`, `/livez`, `/liveness`, `/ready`, `/readyz`, `/readiness`, `/startupz`, `/health/live`,
/// `/health/ready`, `/-/healthy`, `/-/ready` or `/actuator/health` (with `/liveness` or
/// `/readiness`), or a call of `grpc.health.v1.Health`. The spelling must be exact.
///
/// ```
/// # use tower_weir_core::is_health_check;
/// let (probe, ()) = http::Request::get("/readyz").body(())?.into_parts();
/// assert!(is_health_check(&probe));
/// # Ok::<(), http::Error>(())
/// ```
#[inline]
pub fn is_health_check(request: &Parts) -> bool {
    RequestHead::from(request).is_health_check()
}

impl RequestHead<'_> {
    /// Whether this is a [health check](is_health_check).
    #[inline]
    pub fn is_health_check(&self) -> bool {
        match self.uri.path() {
            "/health"
            | "/healthz"
            | "/healthcheck"
            | "/health-check"
            | "/_health"
            | "/live"
            | "/livez"
            | "/liveness"
            | "/ready"
            | "/readyz"
            | "/readiness"
            | "/startupz"
            | "/health/live"
            | "/health/ready"
            | "/-/healthy"
            | "/-/ready"
            | "/actuator/health"
            | "/actuator/health/liveness"
            | "/actuator/health/readiness" => matches!(*self.method, Method::GET | Method::HEAD),
            "/grpc.health.v1.Health/Check"
            | "/grpc.health.v1.Health/List"
            | "/grpc.health.v1.Health/Watch" => true,
            _ => false,
        }
    }
}
