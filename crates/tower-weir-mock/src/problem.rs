//! The mock's own error responses, as `application/problem+json` (RFC 9457).

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Response, StatusCode};

use crate::json::Json;

/// A response extension that says why a mock refused a request, for a log.
#[derive(Clone, Debug)]
pub struct MockMismatch(Arc<str>);

impl MockMismatch {
    pub(crate) fn new(reason: &str) -> Self {
        Self(reason.into())
    }

    /// The reason, such as ``the query parameter `limit` must be at most 100, not 500``.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for MockMismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Core's problem body, with what the mock adds to the response.
pub(crate) struct Problem {
    body: tower_weir_core::Problem,
    mismatch: MockMismatch,
    header: Option<Box<(HeaderName, HeaderValue)>>,
}

impl Problem {
    pub(crate) fn new(status: StatusCode, detail: impl AsRef<str>) -> Self {
        let detail = detail.as_ref();
        Self {
            body: tower_weir_core::Problem::new(status, detail),
            mismatch: MockMismatch::new(detail),
            header: None,
        }
    }

    pub(crate) fn with_field(self, name: &str, value: &Json) -> Self {
        Self { body: self.body.with(name, value), ..self }
    }

    pub(crate) fn with_header(self, name: HeaderName, value: HeaderValue) -> Self {
        Self { header: Some(Box::new((name, value))), ..self }
    }

    pub(crate) fn into_response(self) -> Response<Bytes> {
        let mut response = self.body.into_response();
        response.headers_mut().extend(self.header.map(|header| *header));
        response.extensions_mut().insert(self.mismatch);
        response
    }
}
