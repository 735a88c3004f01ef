//! The concurrency limit of [tower-weir](https://docs.rs/tower-weir). Apps depend on `tower-weir`.
//!
//! A [`gate::Gate`] is a number of slots with a queue before them. [`ConcurrencyLayer`] has one with
//! a fixed limit, or one for each key. The load shedder has one whose limit it adapts.

mod bounds;
mod caller;
pub mod gate;
mod gates;
mod guard;
mod layer;
mod limiter;
mod queue;

pub use caller::Caller;
pub use guard::{ConcurrencyGuard, ConcurrencyPermit};
pub use layer::{Concurrency, ConcurrencyBuilder, ConcurrencyHandle, ConcurrencyLayer};
pub use limiter::ConcurrencyLimiter;
