//! A refusal as an HTTP or gRPC response.

use std::future::ready;
use std::pin::Pin;
use std::time::Duration;

use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Request, Response};

use super::Whole;
use crate::{Denial, Reason, grpc};

pub(super) type Answer = Pin<Box<dyn Future<Output = Response<Whole>> + Send>>;

pub(super) fn answer<B: 'static>(request: Request<B>, mut denial: Denial) -> Answer {
    let grpc_type =
        grpc::flavor(request.headers()).and(request.headers().get(CONTENT_TYPE)).cloned();
    let fallback = denial.fallback.take();
    let Some(attempt) = fallback.and_then(|fallback| fallback.attempt(request, &denial.refusal))
    else {
        return Box::pin(ready(refusal_response(denial, grpc_type)));
    };
    Box::pin(async move {
        let Some(mut response) = attempt.await else {
            return refusal_response(denial, grpc_type);
        };
        let refuses = response.status() == denial.refusal.reason().status();
        if let Some(wait) = denial.refusal.retry_after().filter(|_| refuses) {
            response.headers_mut().entry(RETRY_AFTER).or_insert_with(|| whole_seconds(wait));
        }
        response.headers_mut().extend(denial.headers);
        response.extensions_mut().insert(denial.refusal);
        response
    })
}

fn refusal_response(denial: Denial, grpc_type: Option<HeaderValue>) -> Response<Whole> {
    let Denial { refusal, mut headers, .. } = denial;
    let reason = refusal.reason();
    let mut response = Response::new(Whole::default());
    if let Some(content_type) = grpc_type {
        // An empty body makes it trailers-only: one HEADERS frame that ends the stream.
        headers.insert(CONTENT_TYPE, content_type);
        headers.insert(grpc::STATUS, HeaderValue::from_static(grpc_status(reason)));
        headers.insert(grpc::MESSAGE, HeaderValue::from_static(reason.describe()));
        // A fault in the set-up is no pushback, and should count as a failure upstream.
        if reason != Reason::NoPeerAddress {
            headers.insert(grpc::PUSHBACK, pushback(refusal.retry_after()));
        }
    } else {
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
        if let Some(wait) = refusal.retry_after() {
            headers.insert(RETRY_AFTER, whole_seconds(wait));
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
fn whole_seconds(wait: Duration) -> HeaderValue {
    match wait.as_secs().saturating_add(u64::from(wait.subsec_nanos() > 0)) {
        0 | 1 => HeaderValue::from_static("1"),
        seconds => seconds.into(),
    }
}

/// Milliseconds as a signed 32-bit number, where a negative one means "do not retry".
fn pushback(wait: Option<Duration>) -> HeaderValue {
    let millis = |wait: Duration| wait.as_nanos().div_ceil(1_000_000).max(1);
    wait.map_or(-1, |wait| i32::try_from(millis(wait)).unwrap_or(i32::MAX)).into()
}
