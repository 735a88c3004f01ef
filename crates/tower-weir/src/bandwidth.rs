//! Bandwidth limits: how fast bodies may flow.
//!
//! A [`BandwidthLayer`] slows request and response bodies down to a [`ByteRate`]. It refuses nothing.
//!
//! ```
//! use axum::{Router, routing::get};
//! use tower_weir::{BandwidthLayer, key};
//!
//! let per_client =
//!     BandwidthLayer::builder().download("2Mbit/s".parse()?).key(key::client_ip()).build()?;
//! let app: Router = Router::new().route("/video", get("…")).layer(per_client);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Bodies that share a limit take equal turns at it, and are cut into pieces without being copied.
//! Without a key, all bodies share one limit. The [handle](BandwidthHandle) changes the speed of
//! bodies that are under way. To cap the bytes in a day instead, use a rate limit with
//! [`count_bytes`](crate::rate_limit::RateLimitBuilder::count_bytes).

pub use tower_weir_rate::{
    Bandwidth, BandwidthBuilder, BandwidthGuard, BandwidthHandle, BandwidthLayer, BandwidthPermit,
    ByteRate,
};
