//! Rate and bandwidth limits for [tower-weir](https://docs.rs/tower-weir), which apps depend on.
//!
//! From the bottom up:
//!
//! | module | job |
//! | --- | --- |
//! | `rate`, `limit`, `limits` | The settings: a count in a period, its algorithm, and a list of those. |
//! | `algorithm`, `meter`, `usage` | The arithmetic on one key's state, with no clock or lock. |
//! | `limiter` | Every key's state and wait queue, in memory. |
//! | `shared` | The same in a store that instances share. |
//! | `standalone`, `layer`, `bandwidth` | The public limiters, and the two tower layers. |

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
    Ban, Fields, LayerLimiter, Plan, RateLimit, RateLimitBuilder, RateLimitGuard, RateLimitHandle,
    RateLimitLayer, RateLimitPermit, Reservation,
};
pub use limit::{Algorithm, Limit};
pub use limits::Limits;
pub use meter::Meter;
pub use rate::{ParseRateError, Rate};
pub use standalone::{Charge, KeyedRateLimiter, RateLimiter, RateLimiterBuilder};
pub use usage::{Standing, Usage};
