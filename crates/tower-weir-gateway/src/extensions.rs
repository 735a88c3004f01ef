//! Request and response extensions, through which the server and the proxy inform each other.

use std::sync::Arc;

/// On a request: the client connected with TLS.
#[derive(Clone, Copy)]
pub(crate) struct Secure;

/// On a request: the access log is on, and wants [`AnsweredBy`].
#[derive(Clone, Copy)]
pub(crate) struct Logged;

/// On a response: the URL of the upstream that gave it, or that was tried last.
#[derive(Clone)]
pub(crate) struct AnsweredBy(pub(crate) Arc<str>);
