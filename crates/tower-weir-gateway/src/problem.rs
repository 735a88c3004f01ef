//! The gateway's own error responses.

use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use tower_weir_core::grpc::{self, code};

use crate::ResponseBody;

/// A status and a phrase in ASCII with no `%` or quote, which JSON and gRPC both take as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Problem(pub(crate) StatusCode, pub(crate) &'static str);

impl Problem {
    /// As problem+json, or as a gRPC status if the request with these headers is a gRPC call.
    pub(crate) fn answer(self, request: &HeaderMap) -> Response<ResponseBody> {
        let Self(status, detail) = self;
        let mut response = Response::new(ResponseBody::default());
        let headers = response.headers_mut();
        if let Some(content_type) = grpc::flavor(request).and(request.get(CONTENT_TYPE)) {
            headers.insert(CONTENT_TYPE, content_type.clone());
            headers.insert(grpc::STATUS, u16::from(self.grpc_status()).into());
            headers.insert(grpc::MESSAGE, HeaderValue::from_static(detail));
            return response;
        }
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
        if status == StatusCode::SERVICE_UNAVAILABLE {
            headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        *response.body_mut() = ResponseBody::whole(json(status, detail));
        *response.status_mut() = status;
        response
    }

    pub(crate) fn grpc_status(self) -> u8 {
        match self.0 {
            StatusCode::NOT_FOUND | StatusCode::NOT_IMPLEMENTED => code::UNIMPLEMENTED,
            StatusCode::GATEWAY_TIMEOUT => code::DEADLINE_EXCEEDED,
            StatusCode::PAYLOAD_TOO_LARGE => code::RESOURCE_EXHAUSTED,
            status if status.is_client_error() => code::CANCELLED,
            _ => code::UNAVAILABLE,
        }
    }
}

/// An `application/problem+json` body (RFC 9457).
pub(crate) fn json(status: StatusCode, detail: &str) -> Bytes {
    tower_weir_core::Problem::new(status, detail).into_body()
}
