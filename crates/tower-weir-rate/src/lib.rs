//! Rate and bandwidth limits for [tower-weir](https://docs.rs/tower-weir), which apps depend on.
//!
//! A [`Limit`] names an algorithm, a [`Meter`] is its arithmetic, [`RateLimiter`] and
//! [`KeyedRateLimiter`] keep the counts and the waiters, and the layers put them before a service.

mod algorithm;
mod bandwidth;
mod layer;
mod limit;
mod limiter;
mod limits;
mod meter;
mod rate;
#[cfg(feature = "shared")]
pub mod shared;
mod standalone;
mod usage;

pub use bandwidth::{
    Bandwidth, BandwidthBuilder, BandwidthGuard, BandwidthHandle, BandwidthLayer, BandwidthPermit,
    ByteRate,
};
pub use layer::{
    Fields, LayerLimiter, Plan, RateLimit, RateLimitBuilder, RateLimitGuard, RateLimitHandle,
    RateLimitLayer, RateLimitPermit, Reservation,
};
pub use limit::{Algorithm, Limit};
pub use limits::Limits;
pub use meter::Meter;
pub use rate::{ParseRateError, Rate};
pub use standalone::{Charge, KeyedRateLimiter, RateLimiter, RateLimiterBuilder};
pub use usage::{Standing, Usage};
