//! Rate and bandwidth limits for [tower-weir](https://docs.rs/tower-weir), which apps depend on.
//!
//! A [`Limit`] names an algorithm, a [`Meter`] is its arithmetic, [`RateLimiter`] and
//! [`KeyedRateLimiter`] keep the counts and the waiters, and the layers put them before a service.

mod algorithm;
mod bandwidth;
mod layer;
mod limit;
mod limiter;
mod meter;
mod rate;
pub mod shared;

pub use bandwidth::{
    Bandwidth, BandwidthBuilder, BandwidthGuard, BandwidthHandle, BandwidthLayer, BandwidthPermit,
    ByteRate,
};
pub use layer::{
    Fields, Plan, RateLimit, RateLimitBuilder, RateLimitGuard, RateLimitHandle, RateLimitLayer,
    RateLimitPermit,
};
pub use limit::{Algorithm, Limit, Limits};
pub use limiter::{Charge, KeyedRateLimiter, RateLimiter, RateLimiterBuilder};
pub use meter::{Meter, Standing};
pub use rate::{ParseRateError, Rate};
