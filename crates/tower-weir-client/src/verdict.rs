//! What a response says about its request, for retries and the throttle alike.

use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{HeaderMap, Response, StatusCode};
use tower_weir_core::grpc::code::{DEADLINE_EXCEEDED, RESOURCE_EXHAUSTED, UNAVAILABLE};
use tower_weir_core::{Outcome, grpc};

use crate::fields;

/// What became of a request, as far as the head of its response tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// The server dealt with it, even if that was to say "not found".
    Served,
    /// It did not run, because the caller's quota is used up.
    OverQuota,
    /// It did not run, because the server is overloaded.
    Shed,
    /// The server is overloaded or down, and does not say whether the request ran.
    Unavailable,
    /// It failed, but another try may succeed.
    Transient,
    /// It failed, and so would another try.
    Permanent,
}

impl Verdict {
    pub(crate) fn of(status: StatusCode, headers: &HeaderMap) -> Self {
        // Only a trailers-only response has its status here. After any other head, gRPC commits
        // the call to this try (gRFC A6).
        if let Some(code) = grpc::flavor(headers).and_then(|_| grpc::status(headers)) {
            return Self::of_grpc(code, headers);
        }
        let has_wait = || headers.contains_key(RETRY_AFTER);
        match status.as_u16() {
            429 => Self::OverQuota,
            // GitHub refuses with 403.
            403 if has_wait() || exhausted_for(headers).is_some() => Self::OverQuota,
            503 if has_wait() => Self::Shed,
            // Anthropic's "overloaded".
            529 => Self::Shed,
            503 => Self::Unavailable,
            408 | 500 | 502 | 504 => Self::Transient,
            501.. => Self::Permanent,
            _ => Self::Served,
        }
    }

    fn of_grpc(code: u8, headers: &HeaderMap) -> Self {
        // Unless the server says when to retry (gRPC's "pushback"), neither code proves that nothing
        // ran: a server also answers RESOURCE_EXHAUSTED when its response is too large.
        match (code, fields::retry_after(headers)) {
            (RESOURCE_EXHAUSTED, Some(_)) => Self::OverQuota,
            (UNAVAILABLE, Some(_)) => Self::Shed,
            (RESOURCE_EXHAUSTED | UNAVAILABLE, None) => Self::Unavailable,
            (DEADLINE_EXCEEDED, _) => Self::Transient,
            _ if grpc::is_server_fault(code) => Self::Permanent,
            _ => Self::Served,
        }
    }

    /// Whether it is certain that the request had no effect.
    pub(crate) fn never_ran(self) -> bool {
        matches!(self, Self::OverQuota | Self::Shed)
    }

    /// How long the server asks for, or else how long its quota stays used up.
    pub(crate) fn wait(self, headers: &HeaderMap) -> Option<Duration> {
        fields::retry_after(headers)
            .or_else(|| exhausted_for(headers).filter(|_| self == Self::OverQuota))
    }
}

/// The time until every quota that is used up has a unit again, if any is used up.
fn exhausted_for(headers: &HeaderMap) -> Option<Duration> {
    let exhausted = fields::quotas(headers).into_iter().filter(|quota| quota.remaining < 1.0);
    let next_unit = |quota: fields::Quota<'_>| match quota.limit {
        Some(limit) if quota.refills && quota.counts_requests => {
            quota.reset.div_f64(limit.max(1.0))
        }
        _ => quota.reset,
    };
    exhausted.map(next_unit).max()
}

/// Tells the receiver of a failed response that the call has been retried already.
pub fn forbid_retry<B>(response: &mut Response<B>) {
    // gRPC forbids a retry with a pushback of -1. Outer layers would take that header for a refusal,
    // so the real outcome is recorded first.
    if grpc::flavor(response.headers()).is_some() {
        let outcome = Outcome::of_response(response);
        response.extensions_mut().insert(outcome);
    }
    fields::forbid_retry(response.headers_mut());
}
