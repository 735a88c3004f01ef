//! The concurrency limit of [tower-weir](https://docs.rs/tower-weir). Apps depend on `tower-weir`.
//!
//! A [`ConcurrencyLayer`] is a counting `semaphore` with a wait queue, or one for each key. The
//! `queue` orders waiters by priority and tenant, for the load shedder too.

mod caller;
mod guard;
mod keyed;
mod layer;
mod limiter;
mod limits;
mod permit;
#[doc(hidden)]
pub mod queue;
mod semaphore;
#[cfg(feature = "shared")]
mod shared;

pub use caller::Caller;
pub use guard::ConcurrencyGuard;
pub use layer::{Concurrency, ConcurrencyBuilder, ConcurrencyHandle, ConcurrencyLayer};
pub use limiter::ConcurrencyLimiter;
pub use permit::{ConcurrencyPermit, UpgradePermit};
