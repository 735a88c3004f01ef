//! A refusal as an HTTP or gRPC response.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Request, Response};

use super::Whole;
use crate::{Denial, DenialParts, Reason, grpc, whole_seconds};

type Later = Pin<Box<dyn Future<Output = Response<Whole>> + Send>>;

/// A refusal on its way to becoming a response.
#[expect(missing_debug_implementations, reason = "only a sealed trait names it")]
pub enum Answer {
    Plain(Option<Denial>),
    Fallback(Later),
}

impl Answer {
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Response<Whole>> {
        match self {
            Self::Plain(denial) => {
                denial.take().map_or(Poll::Pending, |denial| refusal_response(denial).into())
            }
            Self::Fallback(response) => response.as_mut().poll(cx),
        }
    }
}

pub(super) fn answer<B: 'static>(request: Request<B>, mut denial: Denial) -> Answer {
    let asked = request.headers();
    if let Some(content_type) = grpc::flavor(asked).and(asked.get(CONTENT_TYPE)) {
        denial.headers.insert(CONTENT_TYPE, content_type.clone());
    }
    let fallback = denial.fallback.take();
    let Some(attempt) = fallback.and_then(|fallback| fallback.attempt(request, &denial.refusal))
    else {
        return Answer::Plain(Some(denial));
    };
    Answer::Fallback(Box::pin(async move {
        // A gRPC client would take any other answer for a broken one, and the other way round.
        let is_grpc = denial.headers.contains_key(CONTENT_TYPE);
        let fits = |response: &Response<_>| grpc::flavor(response.headers()).is_some() == is_grpc;
        let Some(mut response) = attempt.await.filter(fits) else {
            return refusal_response(denial);
        };
        let DenialParts { refusal, mut headers, .. } = *denial.0;
        headers.remove(CONTENT_TYPE);
        let refuses = response.status() == refusal.reason().status();
        if let Some(wait) = refusal.retry_after().filter(|_| refuses) {
            response.headers_mut().entry(RETRY_AFTER).or_insert_with(|| retry_after_value(wait));
        }
        response.headers_mut().extend(headers);
        response.extensions_mut().insert(refusal);
        response
    }))
}

/// A denial that has a content type already is for a gRPC call.
fn refusal_response(denial: Denial) -> Response<Whole> {
    let DenialParts { refusal, mut headers, .. } = *denial.0;
    let reason = refusal.reason();
    let mut response = Response::new(Whole::default());
    if headers.contains_key(CONTENT_TYPE) {
        // An empty body makes it trailers-only: one HEADERS frame that ends the stream.
        headers.insert(grpc::STATUS, HeaderValue::from_static(grpc_status(reason)));
        headers.insert(grpc::MESSAGE, HeaderValue::from_static(reason.describe()));
        // A fault in the set-up is no pushback, and should count as a failure upstream.
        if reason != Reason::NoPeerAddress {
            headers.insert(grpc::PUSHBACK, pushback(refusal.retry_after()));
        }
    } else {
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
        if let Some(wait) = refusal.retry_after() {
            headers.insert(RETRY_AFTER, retry_after_value(wait));
        }
        *response.status_mut() = reason.status();
        if let Some(layer) = &refusal.layer {
            *response.body_mut() = Whole::new(layer.problem(reason));
        }
    }
    *response.headers_mut() = headers;
    response.extensions_mut().insert(refusal);
    response
}

fn grpc_status(reason: Reason) -> &'static str {
    match reason {
        Reason::RateLimited => "8",
        Reason::NoPeerAddress => "13",
        _ => "14",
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
