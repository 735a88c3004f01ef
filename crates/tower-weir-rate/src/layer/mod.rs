//! The rate limit as a tower layer.

mod backend;
mod builder;
mod fields;
mod guard;
mod handle;
mod limiter;
mod permit;
mod plan;
mod reservation;
mod shared;

use tower_weir_core::{Guarded, Handle, guard_layer};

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
}

/// A service behind a [`RateLimitLayer`].
pub type RateLimit<S> = Guarded<RateLimitGuard, S>;

/// The live handle of a [`RateLimitLayer`]. See also [`RateLimitGuard`] and [`Plan`].
pub type RateLimitHandle = Handle<RateLimitGuard>;

impl RateLimitLayer {
    /// One limit for all requests, which refuses what is over it.
    pub fn new(limits: impl Into<Limits>) -> Self {
        Self::builder(limits).build_unchecked().expect("the default settings are valid")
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
