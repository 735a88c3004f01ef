//! Rate limits: how often a caller may ask.
//!
//! A [`RateLimitLayer`] admits requests at a set [`Rate`], and answers the rest with 429 or
//! `RESOURCE_EXHAUSTED`. Give it a [key](crate::key) and each caller has an allowance of its own. A
//! [`Limit`] picks the algorithm; a bare rate is a token bucket.
//!
//! ```
//! use axum::{Router, routing::get};
//! use tower_weir::{Rate, RateLimitLayer, key};
//!
//! let limit = RateLimitLayer::builder(Rate::per_minute(600)).key(key::client_ip()).build()?;
//! let handle = limit.handle();
//! let app: Router = Router::new().route("/", get("Hello")).layer(limit);
//!
//! handle.set_limit(Rate::per_minute(60))?;
//! # Ok::<(), tower_weir::BuildError>(())
//! ```
//!
//! [`RateLimiter`] and [`KeyedRateLimiter`] are the same limits without tower.

pub use tower_weir_rate::{
    Algorithm, Charge, Fields, KeyedRateLimiter, LayerLimiter, Limit, Limits, ParseRateError, Plan,
    Rate, RateLimit, RateLimitBuilder, RateLimitGuard, RateLimitHandle, RateLimitLayer,
    RateLimitPermit, RateLimiter, RateLimiterBuilder, Reservation, Standing, Usage,
};
