//! How long a request's caller will still wait.

mod scope;

use std::time::Duration;

use http::{HeaderMap, HeaderName};
use tokio::time::Instant;

pub use self::scope::{CallContext, Scoped};
use crate::{RequestHead, grpc};

/// The field in which an HTTP caller says how many milliseconds it will wait.
pub const TIMEOUT_MS: HeaderName = HeaderName::from_static("x-request-timeout-ms");

/// Longer times are read as this, so that adding one to the present cannot overflow.
const MAX_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

/// The moment after which nobody wants a request's answer.
///
/// In a request's extensions, it bounds every queue and wait that the request meets. `DeadlineLayer`
/// puts one there, and makes it the [`current`](Self::current) one while the handler runs.
///
/// ```
/// # use std::time::Duration;
/// # use tower_weir_core::Deadline;
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// let job = async { Deadline::current().map(|deadline| deadline.remaining()) };
/// let left = Deadline::after(Duration::from_secs(2)).scope(job).await;
/// assert!(left.is_some_and(|left| left <= Duration::from_secs(2)));
/// # }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Deadline(Instant);

impl Deadline {
    /// The deadline that is `timeout` from now.
    pub fn after(timeout: Duration) -> Self {
        Self(Instant::now() + timeout.min(MAX_TIMEOUT))
    }

    /// The earliest of the deadlines in a request's `grpc-timeout`, `x-request-timeout-ms` and
    /// extensions.
    pub fn of<'a>(request: impl Into<RequestHead<'a>>) -> Option<Self> {
        let request = request.into();
        least(
            timeout_in_fields(request.headers).map(Self::after),
            request.extensions.get().copied(),
        )
    }

    /// The time that is left, which is zero once the deadline has passed.
    pub fn remaining(self) -> Duration {
        self.0.saturating_duration_since(Instant::now())
    }

    /// Whether the time is up.
    pub fn has_passed(self) -> bool {
        self.0 <= Instant::now()
    }

    /// The deadline on tokio's clock, for `tokio::time::timeout_at`.
    pub fn instant(self) -> Instant {
        self.0
    }
}

impl RequestHead<'_> {
    /// How long the caller will still wait, if that is known: the least of `grpc-timeout`,
    /// `x-request-timeout-ms` and the time to a [`Deadline`] in the extensions.
    pub fn time_left(&self) -> Option<Duration> {
        let of_extension = self.extensions.get().copied().map(Deadline::remaining);
        least(timeout_in_fields(self.headers), of_extension)
    }
}

/// The lesser of two bounds, either of which may be absent.
pub fn least<T: Ord>(first: Option<T>, second: Option<T>) -> Option<T> {
    first.into_iter().chain(second).min()
}

fn timeout_in_fields(headers: &HeaderMap) -> Option<Duration> {
    least(grpc::timeout(headers), timeout_ms(headers))
}

/// A well-formed `x-request-timeout-ms`, which is only digits.
fn timeout_ms(headers: &HeaderMap) -> Option<Duration> {
    let digits = headers.get(TIMEOUT_MS)?.to_str().ok()?.trim();
    let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| digits.parse().map_or(MAX_TIMEOUT, Duration::from_millis).min(MAX_TIMEOUT))
}

/// Sets `x-request-timeout-ms`, rounded down.
pub fn set_timeout_ms(headers: &mut HeaderMap, timeout: Duration) {
    let millis = timeout.min(MAX_TIMEOUT).as_millis() as u64;
    // A map that is full goes without.
    let _ = headers.try_insert(TIMEOUT_MS, millis.into());
}

/// Changes each timeout field that a request has, so that what comes next sees the time left.
pub fn update_timeouts(headers: &mut HeaderMap, update: impl Fn(Duration) -> Duration) {
    if let Some(timeout) = grpc::timeout(headers) {
        let _ = headers.try_insert(grpc::TIMEOUT, grpc::timeout_value(update(timeout)));
    }
    if let Some(timeout) = timeout_ms(headers) {
        set_timeout_ms(headers, update(timeout));
    }
}

#[cfg(test)]
mod tests {
    use http::Request;

    use super::*;

    fn millis_left(request: http::request::Builder) -> Option<u128> {
        RequestHead::from(&request.body(()).unwrap()).time_left().map(|left| left.as_millis())
    }

    #[tokio::test(start_paused = true)]
    async fn the_time_left_is_the_least_that_the_request_states() {
        let sent = |millis| Request::builder().header(TIMEOUT_MS, millis);
        assert_eq!(millis_left(Request::builder()), None);
        assert_eq!(millis_left(sent("0")), Some(0));
        assert_eq!(millis_left(sent("250").header(grpc::TIMEOUT, "1S")), Some(250));
        assert_eq!(millis_left(sent("2500").header(grpc::TIMEOUT, "1S")), Some(1_000));
        let deadline = Deadline::after(Duration::from_millis(40));
        assert_eq!(millis_left(sent("250").extension(deadline)), Some(40));
        assert_eq!(millis_left(sent("99999999999999999999999")), Some(MAX_TIMEOUT.as_millis()));
        for malformed in ["", "-1", "+1", "1.5", "2s"] {
            assert_eq!(millis_left(sent(malformed)), None, "{malformed}");
        }
    }
}
