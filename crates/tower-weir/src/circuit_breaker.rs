//! Circuit breakers: failing fast while a route or a dependency is down.
//!
//! A [`CircuitBreakerLayer`] keeps a breaker for each method of each route. One that has opened
//! refuses calls for a while, and then lets a few probes find out whether the service is back.
//!
//! ```
//! use axum::{Router, routing::get};
//! use tower_weir::{BreakerState, CircuitBreakerLayer};
//!
//! let breakers = CircuitBreakerLayer::new();
//! let handle = breakers.handle();
//! let app: Router = Router::new().route("/prices", get("…")).layer(breakers);
//!
//! assert_eq!(handle.state(), BreakerState::Closed);
//! ```
//!
//! A breaker opens for everyone when its callers are failing in general, or when the service has
//! stopped answering. If one [caller](CircuitBreakerBuilder::caller) sends what fails, it opens for
//! that caller alone.
//!
//! [`CircuitBreaker`] is one breaker without tower.

pub use tower_weir_breaker::{
    BreakerPermit, BreakerRules, CircuitBreak, CircuitBreaker, CircuitBreakerBuilder,
    CircuitBreakerGuard, CircuitBreakerHandle, CircuitBreakerLayer,
};
pub use tower_weir_core::BreakerState;
