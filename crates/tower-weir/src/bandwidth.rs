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

pub use tower_weir_rate::{
    Bandwidth, BandwidthBuilder, BandwidthGuard, BandwidthHandle, BandwidthLayer, BandwidthPermit,
    ByteRate,
};
