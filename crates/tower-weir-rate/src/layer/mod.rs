//! The rate limit as a tower layer.

mod backend;
mod ban;
mod builder;
mod exceeded;
mod fields;
mod guard;
mod handle;
mod limiter;
mod operate;
mod permit;
mod plan;
mod reservation;
#[cfg(feature = "shared")]
mod shared;

use tower_weir_core::guard_layer;

pub use self::ban::Ban;
pub use self::builder::RateLimitBuilder;
pub use self::fields::Fields;
pub use self::guard::RateLimitGuard;
pub use self::limiter::LayerLimiter;
pub use self::permit::RateLimitPermit;
pub use self::plan::Plan;
pub use self::reservation::Reservation;
use crate::Limits;

guard_layer! {
    /// Admits requests at a set rate, and answers the rest with 429 or `RESOURCE_EXHAUSTED`.
    ///
    /// ```
    /// # use tower_weir_core::key;
    /// # use tower_weir_rate::{Limit, Rate, RateLimitLayer};
    /// let for_everyone = RateLimitLayer::new(Rate::per_second(1_000));
    ///
    /// let for_each_client = RateLimitLayer::builder(Limit::sliding_window("100/min".parse()?))
    ///     .key(key::client_ip())
    ///     .build()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub struct RateLimitLayer(RateLimitGuard);

    /// A service behind a [`RateLimitLayer`].
    pub struct RateLimit<S>;

    /// Reads and changes a running [`RateLimitLayer`].
    ///
    /// A key is given as its value: text for a header, cookie, query value or route, a tuple for a
    /// combination, and `key::group_of(address)` for a client. A layer without keys ignores it.
    ///
    /// ```
    /// # use tower_weir_core::key;
    /// # use tower_weir_rate::{Rate, RateLimitLayer};
    /// let layer = RateLimitLayer::builder(Rate::per_day(10)).key(key::header("x-key")).build()?;
    /// let handle = layer.handle();
    ///
    /// handle.charge("some-key", 4);
    /// handle.set_limit(Rate::per_day(20))?;
    /// assert_eq!(handle.peek("some-key").remaining, 16);
    /// # Ok::<(), tower_weir_core::BuildError>(())
    /// ```
    pub struct RateLimitHandle;
}

impl RateLimitLayer {
    /// One limit for all requests, which refuses what is over it.
    pub fn new(limits: impl Into<Limits>) -> Self {
        let layer = Self::builder(limits).prepare_unchecked();
        layer.inspect(|layer| layer.0.activate()).expect("the default settings are valid")
    }

    /// A builder, for keys, waiting, plans and the rest.
    pub fn builder(limits: impl Into<Limits>) -> RateLimitBuilder {
        RateLimitBuilder::new(limits.into())
    }

    /// This layer's counts, for reserving and reading them in a handler or a job.
    pub fn limiter(&self) -> LayerLimiter {
        LayerLimiter::new(self.0.clone())
    }
}
