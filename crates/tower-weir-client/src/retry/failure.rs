//! What the result of a try says about trying again.

use std::any::Any;
use std::time::Duration;

use http::Response;
use tower_weir_core::Refusal;

use super::errors::Cause;
use crate::fields;
use crate::verdict::Verdict;

/// A response extension: the request was redirected, so the response does not say whether it ran.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Redirected;

/// How a try went.
pub(super) enum TryResult {
    Served,
    /// It failed, and so would another.
    Permanent,
    Failed(Failure),
}

/// A try that failed in a way that another might not.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Failure {
    /// Whether the request may be sent again even if it is not idempotent.
    pub(super) is_always_safe: bool,
    pub(super) never_left: bool,
    /// Whether the server, or one of our own layers, has ruled out a retry.
    pub(super) is_final: bool,
    pub(super) wait: Option<Duration>,
    pub(super) is_over_quota: bool,
}

impl TryResult {
    pub(super) fn of_error(error: &dyn Any, body_was_read: bool) -> Self {
        let never_left = match Cause::of(error) {
            // If the body was read, it is a redirect's target that cannot be reached.
            Cause::Unreachable => !body_was_read,
            Cause::Declined => true,
            Cause::Broken => false,
            Cause::Invalid => return Self::Permanent,
        };
        Self::Failed(Failure { is_always_safe: never_left, never_left, ..Failure::default() })
    }

    pub(super) fn of_response<R>(response: &Response<R>) -> Self {
        let headers = response.headers();
        let verdict = Verdict::of(response.status(), headers);
        if verdict == Verdict::Served && !response.status().is_client_error() {
            return Self::Served;
        }
        let advice = fields::should_retry(headers);
        match verdict {
            Verdict::Served if advice != Some(true) => return Self::Served,
            Verdict::Permanent if advice.is_none() => return Self::Permanent,
            _ => {}
        }
        let is_direct = response.extensions().get::<Redirected>().is_none();
        Self::Failed(Failure {
            is_always_safe: is_direct && (verdict.never_ran() || advice == Some(true)),
            never_left: false,
            is_final: advice == Some(false) || response.extensions().get::<Refusal>().is_some(),
            wait: verdict.wait(headers),
            is_over_quota: verdict == Verdict::OverQuota,
        })
    }
}
