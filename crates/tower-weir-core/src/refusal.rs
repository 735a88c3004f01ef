//! Why a request was turned away.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;

use crate::Problem;
use crate::problem::JsonString;
use crate::report::Label;

/// The cause of a [`Refusal`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// A rate limit is used up.
    RateLimited,
    /// Every slot is taken and the request cannot queue.
    AtCapacity,
    /// The queue is full, or a more important request took the place.
    QueueFull,
    /// The longest wait, or the request's own deadline, passed in the queue.
    WaitedTooLong,
    /// The service is overloaded.
    Overloaded,
    /// The circuit breaker is open.
    CircuitOpen,
    /// The request fell in the share that an operator chose to refuse.
    RandomShare,
    /// The store of a shared limit cannot be reached.
    StoreUnavailable,
    /// The key needs the client's address, and the server does not provide it.
    NoPeerAddress,
    /// The request's time was up before it was answered.
    DeadlineExceeded,
    /// A failed call was not tried again, because too many have been.
    RetryBudget,
    /// The key is banned, or an operator has blocked it.
    Blocked,
}

impl Reason {
    /// Every reason, in the order of declaration.
    pub const ALL: &[Self] = &[
        Self::RateLimited,
        Self::AtCapacity,
        Self::QueueFull,
        Self::WaitedTooLong,
        Self::Overloaded,
        Self::CircuitOpen,
        Self::RandomShare,
        Self::StoreUnavailable,
        Self::NoPeerAddress,
        Self::DeadlineExceeded,
        Self::RetryBudget,
        Self::Blocked,
    ];

    /// A name for metrics and logs, such as `rate_limited`.
    pub fn as_str(self) -> &'static str {
        self.words().0
    }

    /// A phrase for people, in ASCII with no `%` or quote, so that any format takes it as it is.
    pub fn describe(self) -> &'static str {
        self.words().1
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::RateLimited => ("rate_limited", "rate limit exceeded"),
            Self::AtCapacity => ("at_capacity", "too many requests in flight"),
            Self::QueueFull => ("queue_full", "the queue is full"),
            Self::WaitedTooLong => ("waited_too_long", "waited too long in the queue"),
            Self::Overloaded => ("overloaded", "the service is overloaded"),
            Self::CircuitOpen => ("circuit_open", "the circuit breaker is open"),
            Self::RandomShare => ("random_share", "a share of requests is being refused"),
            Self::StoreUnavailable => ("store_unavailable", "the rate limit cannot be checked"),
            Self::DeadlineExceeded => ("deadline_exceeded", "the deadline has passed"),
            Self::Blocked => ("blocked", "this caller is blocked for a time"),
            Self::RetryBudget => ("retry_budget", "the retry budget is used up"),
            Self::NoPeerAddress => (
                "no_peer_address",
                "the client address is not known: serve axum with connect info, or enable the \
                 tonic feature",
            ),
        }
    }

    /// The HTTP status that usually answers it. [`Refusal::status`] has the last word.
    pub fn status(self) -> StatusCode {
        match self {
            Self::RateLimited | Self::Blocked => StatusCode::TOO_MANY_REQUESTS,
            Self::DeadlineExceeded => StatusCode::GATEWAY_TIMEOUT,
            Self::NoPeerAddress => StatusCode::INTERNAL_SERVER_ERROR,
            Self::AtCapacity
            | Self::QueueFull
            | Self::WaitedTooLong
            | Self::Overloaded
            | Self::CircuitOpen
            | Self::RandomShare
            | Self::StoreUnavailable
            | Self::RetryBudget => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

impl Refusal {
    /// The problem+json body that answers it, with the types and the `violated-policies` member of
    /// the IETF draft "RateLimit header fields for HTTP".
    pub(crate) fn problem(&self, violated_policies: &[impl AsRef<str>]) -> Bytes {
        let status = self.status;
        let detail = self.reason.describe();
        let of_type = |name, title| {
            let uri = format!("https://iana.org/assignments/http-problem-types#{name}");
            Problem::of_type(&uri, title, status, detail)
        };
        let problem = match status {
            StatusCode::TOO_MANY_REQUESTS => of_type("quota-exceeded", "Quota exceeded"),
            StatusCode::SERVICE_UNAVAILABLE => {
                of_type("temporary-reduced-capacity", "Temporary reduced capacity")
            }
            _ => Problem::new(status, detail),
        };
        let names = violated_policies.iter().map(|name| JsonString(name.as_ref()).to_string());
        let names = Vec::from_iter(names).join(",");
        problem.with("violated-policies", format_args!("[{names}]")).into_body()
    }
}

/// A decision not to serve a request.
///
/// A layer's refusal is in the extensions of the response that reports it. A limiter returns one as
/// an error, which an axum handler can return as its response.
///
/// ```
/// # use std::time::Duration;
/// # use tower_weir_core::{Reason, Refusal};
/// let refusal = Refusal::new(Reason::RateLimited, Duration::from_secs(3));
/// assert_eq!(refusal.status(), 429);
/// assert_eq!(refusal.to_string(), "rate limit exceeded; retry in 3.0s");
/// ```
#[derive(Clone, Debug)]
pub struct Refusal {
    reason: Reason,
    retry_after: Option<Duration>,
    status: StatusCode,
    pub(crate) layer: Option<Arc<Label>>,
    /// Lets outer layers recognise this refusal inside an error. See `service::nested`.
    pub(crate) token: Option<Arc<()>>,
}

impl Refusal {
    /// A refusal that is worth retrying after the given time.
    #[inline]
    pub fn new(reason: Reason, retry_after: Duration) -> Self {
        Self { retry_after: Some(retry_after), ..Self::without_retry(reason) }
    }

    /// A refusal that no amount of waiting would change.
    #[inline]
    pub fn without_retry(reason: Reason) -> Self {
        Self { reason, retry_after: None, status: reason.status(), layer: None, token: None }
    }

    /// Marks the limit as the caller's own, which makes the status 429 whatever the reason.
    #[must_use]
    pub fn of_own_limit(self) -> Self {
        Self { status: StatusCode::TOO_MANY_REQUESTS, ..self }
    }

    /// The HTTP status that answers it.
    pub fn status(&self) -> StatusCode {
        self.status
    }

    /// Why the request was refused.
    pub fn reason(&self) -> Reason {
        self.reason
    }

    /// When to try again. `None` means that the same request will be refused again.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }

    /// Makes the retry wait at least this long. `None` means that no wait will do.
    #[doc(hidden)]
    pub fn postpone_retry(&mut self, at_least: Option<Duration>) {
        self.retry_after = self.retry_after.zip(at_least).map(|(own, other)| own.max(other));
    }

    /// The name of the layer that refused, if a layer did.
    pub fn layer(&self) -> Option<&str> {
        self.layer.as_deref().map(|label| &*label.name)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(layer) = self.layer() {
            write!(f, "{layer}: ")?;
        }
        f.write_str(self.reason.describe())?;
        self.retry_after.map_or(Ok(()), |wait| write!(f, "; retry in {wait:.1?}"))
    }
}

impl std::error::Error for Refusal {}
