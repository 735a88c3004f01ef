//! Turning a refusal into an HTTP or gRPC response.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Request, Response, StatusCode};

use super::BufferedBody;
use crate::{Problem, Reason, Refusal, RefusalParts, RefusalResponse, grpc, whole_seconds};

/// A refusal on its way to the caller.
#[expect(missing_debug_implementations, reason = "it is not exported, which seals `Mode`")]
pub enum Refusing {
    /// `None` once it has been returned.
    Plain(Option<RefusalResponse>),
    Fallback(Pin<Box<dyn Future<Output = Response<BufferedBody>> + Send>>),
}

impl Refusing {
    /// Starts to answer `request`, with the fallback if there is one for it.
    pub(super) fn start<B: 'static>(request: Request<B>, mut refused: RefusalResponse) -> Self {
        let headers = request.headers();
        if let Some(content_type) = grpc::flavor(headers).and(headers.get(CONTENT_TYPE)) {
            refused.headers.insert(CONTENT_TYPE, content_type.clone());
        }
        let fallback = refused.fallback.take();
        let Some(attempt) = fallback.and_then(|it| it.attempt(request, &refused.refusal)) else {
            return Self::Plain(Some(refused));
        };
        Self::Fallback(Box::pin(async move {
            // A gRPC client cannot read a plain HTTP answer, and the other way round.
            let is_grpc = refused.headers.contains_key(CONTENT_TYPE);
            match attempt.await {
                Some(response) if grpc::flavor(response.headers()).is_some() == is_grpc => {
                    fallback_response(response, refused)
                }
                _ => {
                    let layer = refused.refusal.layer();
                    tracing::debug!(target: "tower_weir", layer, "the fallback gave no answer that fits");
                    plain_response(refused)
                }
            }
        }))
    }

    pub(super) fn poll_response(&mut self, cx: &mut Context<'_>) -> Poll<Response<BufferedBody>> {
        match self {
            Self::Plain(refused) => {
                refused.take().map_or(Poll::Pending, |it| plain_response(it).into())
            }
            Self::Fallback(response) => response.as_mut().poll(cx),
        }
    }

    /// The bare refusal, for the modes that return it as an error and so start no fallback.
    pub(super) fn take_refusal(&mut self) -> Option<Refusal> {
        match self {
            Self::Plain(refused) => Some(refused.take()?.0.refusal),
            Self::Fallback(_) => None,
        }
    }
}

impl Refusal {
    /// The default response. For a gRPC call, give the content type of its request.
    #[doc(hidden)]
    pub fn into_response_for(self, grpc_type: Option<HeaderValue>) -> Response<bytes::Bytes> {
        let mut refused = RefusalResponse::from(self);
        refused.headers.extend(grpc_type.map(|value| (CONTENT_TYPE, value)));
        plain_response(refused).map(|body| body.data)
    }
}

/// Adds the refusal and its headers to a fallback's response.
fn fallback_response(
    mut response: Response<BufferedBody>,
    refused: RefusalResponse,
) -> Response<BufferedBody> {
    let RefusalParts { refusal, mut headers, .. } = *refused.0;
    headers.remove(CONTENT_TYPE);
    if let Some(wait) = refusal.retry_after()
        && response.status() == refusal.status()
    {
        response.headers_mut().entry(RETRY_AFTER).or_insert_with(|| retry_after_value(wait));
    }
    response.headers_mut().extend(headers);
    response.extensions_mut().insert(refusal);
    response
}

/// The default response. If `refused` has a content type already, it is for a gRPC call.
fn plain_response(refused: RefusalResponse) -> Response<BufferedBody> {
    let RefusalParts { refusal, mut headers, violated_policies, .. } = *refused.0;
    let reason = refusal.reason();
    let mut response = Response::new(BufferedBody::default());
    if headers.contains_key(CONTENT_TYPE) {
        // An empty body makes it trailers-only: one HEADERS frame that ends the stream.
        headers.insert(grpc::STATUS, u16::from(grpc_status(refusal.status())).into());
        headers.insert(grpc::MESSAGE, HeaderValue::from_static(reason.describe()));
        // These get no pushback, so that callers count them as failures.
        if !matches!(reason, Reason::NoPeerAddress | Reason::DeadlineExceeded) {
            headers.insert(grpc::PUSHBACK, pushback(refusal.retry_after()));
        }
    } else {
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(Problem::CONTENT_TYPE));
        if let Some(wait) = refusal.retry_after() {
            headers.insert(RETRY_AFTER, retry_after_value(wait));
        }
        *response.status_mut() = refusal.status();
        *response.body_mut() = BufferedBody::new(match &refusal.layer {
            Some(layer) if violated_policies.is_empty() => layer.problem(&refusal),
            _ => refusal.problem(&violated_policies),
        });
    }
    *response.headers_mut() = headers;
    response.extensions_mut().insert(refusal);
    response
}

/// The same HTTP response that a layer gives.
#[cfg(feature = "axum")]
impl axum::response::IntoResponse for Refusal {
    fn into_response(self) -> axum::response::Response {
        self.into_response_for(None).map(Into::into)
    }
}

fn grpc_status(status: StatusCode) -> u8 {
    match status {
        StatusCode::TOO_MANY_REQUESTS => grpc::code::RESOURCE_EXHAUSTED,
        StatusCode::INTERNAL_SERVER_ERROR => grpc::code::INTERNAL,
        StatusCode::GATEWAY_TIMEOUT => grpc::code::DEADLINE_EXCEEDED,
        _ => grpc::code::UNAVAILABLE,
    }
}

/// Rounded up and never 0, so that a client that obeys is not refused again.
fn retry_after_value(wait: Duration) -> HeaderValue {
    match whole_seconds(wait) {
        0 | 1 => HeaderValue::from_static("1"),
        seconds => seconds.into(),
    }
}

/// Milliseconds as a signed 32-bit number, where a negative one means "do not retry".
fn pushback(wait: Option<Duration>) -> HeaderValue {
    let millis = |wait: Duration| wait.as_nanos().div_ceil(1_000_000).max(1);
    wait.map_or(-1, |wait| i32::try_from(millis(wait)).unwrap_or(i32::MAX)).into()
}
