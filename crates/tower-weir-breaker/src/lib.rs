//! Circuit breakers for [tower-weir](https://docs.rs/tower-weir), which apps depend on.
//!
//! From the inside out: a `circuit` is the state machine, and reads no clock. A `route` holds one
//! for each HTTP method behind a lock, with a `fast_path` around the lock for healthy traffic. A
//! [`CircuitBreaker`] is a shared reference to a route, and the layer's `guard` finds the one for
//! each request.

mod breaker;
mod circuit;
mod fast_path;
mod guard;
mod layer;
mod permit;
mod route;
mod rules;
mod shared;

pub use self::breaker::CircuitBreaker;
pub use self::guard::CircuitBreakerGuard;
pub use self::layer::{
    CircuitBreak, CircuitBreakerBuilder, CircuitBreakerHandle, CircuitBreakerLayer,
};
pub use self::permit::BreakerPermit;
pub use self::rules::BreakerRules;
