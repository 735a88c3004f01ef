//! Circuit breakers for [tower-weir](https://docs.rs/tower-weir), which apps depend on.
//!
//! The state machine reads no clock. A [`CircuitBreaker`] is one machine behind a lock, with a way
//! around the lock for healthy traffic, and a [`CircuitBreakerLayer`] keeps one for each route.

mod breaker;
mod builder;
mod bypass;
mod family;
mod guard;
mod machine;
mod permit;
mod rules;

use tower_weir_core::guard_layer;

pub use self::breaker::CircuitBreaker;
pub use self::builder::CircuitBreakerBuilder;
pub use self::guard::CircuitBreakerGuard;
pub use self::permit::BreakerPermit;
pub use self::rules::BreakerRules;

guard_layer! {
    /// Stops calling a service that keeps failing, and answers with 503 or `UNAVAILABLE` until
    /// probes show that it is back. Each axum route or gRPC method has its own breaker.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tower_weir_breaker::CircuitBreakerLayer;
    /// let with_defaults = CircuitBreakerLayer::new();
    ///
    /// let tuned = CircuitBreakerLayer::builder()
    ///     .failure_ratio(0.25)
    ///     .slow_call(Duration::from_secs(2))
    ///     .open_for(Duration::from_secs(30))
    ///     .build()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub struct CircuitBreakerLayer(CircuitBreakerGuard);

    /// A service behind a [`CircuitBreakerLayer`].
    pub struct CircuitBreak<S>;

    /// The live handle of a [`CircuitBreakerLayer`]. See also [`CircuitBreakerGuard`].
    pub struct CircuitBreakerHandle;
}

impl CircuitBreakerLayer {
    /// Breakers that open when half of 20 or more calls in 10 seconds fail, or on thinner traffic
    /// when 5 fail in a row. They stay open for 10 seconds, and close when 3 probes succeed.
    pub fn new() -> Self {
        Self::builder().build().expect("the default settings are valid")
    }

    /// A builder, for other rules, keys and the rest.
    pub fn builder() -> CircuitBreakerBuilder {
        CircuitBreakerBuilder::default()
    }
}

impl Default for CircuitBreakerLayer {
    fn default() -> Self {
        Self::new()
    }
}
