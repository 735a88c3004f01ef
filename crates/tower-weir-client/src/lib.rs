//! The caller's side of [tower-weir](https://docs.rs/tower-weir), which apps depend on: retries,
//! throttling and deadlines.
//!
//! [`ClientLayer`] is a stack of ordinary layers. From the outside in:
//!
//! ```text
//! Retry        the deadline, backoff, the budget, replayed bodies and hedges
//!   Throttle   waits for as long as the server has asked
//!   RateLimit, Concurrency, CircuitBreak
//!   Attempt    one try: its timeout, and the fields that tell the server the time left
//! ```
//!
//! [`DeadlineLayer`] is the server's half, which gives outgoing calls the deadline to inherit.

mod body;
mod client;
mod deadline;
mod destination;
#[doc(hidden)]
pub mod fields;
#[cfg(feature = "reqwest")]
mod middleware;
mod priority;
mod retry;
mod throttle;
mod timeout;
mod verdict;

pub use body::DeadlineBody;
pub use client::{ClientBody, ClientBuilder, ClientLayer, ClientService};
pub use deadline::{
    DeadlineBuilder, DeadlineFuture, DeadlineHandle, DeadlineLayer, DeadlineService,
};
pub use destination::destination;
pub use retry::{CallFuture, Retry, RetryBuilder, RetryHandle, RetryLayer};
pub use throttle::{
    Throttle, ThrottleBuilder, ThrottleGuard, ThrottleHandle, ThrottleLayer, ThrottlePermit,
};
// The gateway is built on these.
#[doc(hidden)]
pub use {
    deadline::DeadlineGuard,
    priority::PRIORITY,
    retry::{Budget, FailedTry, NoRetry, Reader, Replay, RetryGuard},
    timeout::echoes_deadline,
    verdict::forbid_retry,
};

type BoxError = Box<dyn std::error::Error + Send + Sync>;
