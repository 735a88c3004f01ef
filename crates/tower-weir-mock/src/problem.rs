//! The mock's own error responses, as `application/problem+json` (RFC 9457).

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Response, StatusCode, header};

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

pub(crate) struct Problem {
    status: StatusCode,
    detail: String,
    extension: Option<(&'static str, Json)>,
    header: Option<Box<(HeaderName, HeaderValue)>>,
}

impl Problem {
    pub(crate) fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        Self { status, detail: detail.into(), extension: None, header: None }
    }

    pub(crate) fn with_field(self, name: &'static str, value: Json) -> Self {
        Self { extension: Some((name, value)), ..self }
    }

    pub(crate) fn with_header(self, name: HeaderName, value: HeaderValue) -> Self {
        Self { header: Some(Box::new((name, value))), ..self }
    }

    pub(crate) fn into_response(self) -> Response<Bytes> {
        let mismatch = MockMismatch::new(&self.detail);
        let fields = [
            ("title", self.status.canonical_reason().unwrap_or("Error").into()),
            ("status", i64::from(self.status.as_u16()).into()),
            ("detail", self.detail.into()),
        ];
        let body = Json::object(fields.into_iter().chain(self.extension));
        let mut response = Response::new(body.to_vec().into());
        *response.status_mut() = self.status;
        response.extensions_mut().insert(mismatch);
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
        headers.extend(self.header.map(|header| *header));
        response
    }
}
