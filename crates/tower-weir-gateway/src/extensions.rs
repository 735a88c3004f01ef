//! Request and response extensions, through which the server and the proxy inform each other.

use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use http::HeaderValue;
use tower_weir_monitor::Meter;

/// On a request: the client connected with TLS.
#[derive(Clone, Copy)]
pub(crate) struct Secure;

/// On a request: the access log is on. The gateway fills this in, and the server writes the line.
#[derive(Clone, Default)]
pub(crate) struct RoutingSlot(pub(crate) Arc<OnceLock<Routing>>);

/// What the gateway has learned of a request by the time that its rules see it.
pub(crate) struct Routing {
    /// The peer, or the client that a trusted proxy names.
    pub(crate) client: Option<IpAddr>,
    pub(crate) host: Option<HeaderValue>,
    pub(crate) route: Option<Arc<str>>,
    pub(crate) request_id: HeaderValue,
}

/// On a response: the meter of the upstream that gave it, or that was tried last.
#[derive(Clone)]
pub(crate) struct AnsweredBy(pub(crate) Arc<Meter>);
