//! Concurrency limits: how many requests may be in flight.
//!
//! A request holds one of a [`ConcurrencyLayer`]'s slots until its response body ends. When all are
//! taken, further requests are refused, or wait in a queue if the layer has one.
//!
//! ```
//! use axum::{Router, routing::post};
//! use tower_weir::{ConcurrencyLayer, key};
//!
//! let per_client = ConcurrencyLayer::builder(3).key(key::client_ip()).queue(10).build()?;
//! let app: Router = Router::new().route("/export", post("…")).layer(per_client);
//! # Ok::<(), tower_weir::BuildError>(())
//! ```
//!
//! A key that has used its own slots gets 429, and a full limit with no key answers 503. A large
//! limit with no key keeps its last slots from a [tenant](ConcurrencyBuilder::tenant) that holds the
//! rest. To count a WebSocket, move the request's [`UpgradePermit`] into `on_upgrade`.
//!
//! [`ConcurrencyLimiter`] is the same limit without tower.

pub use tower_weir_concurrency::{
    Caller, Concurrency, ConcurrencyBuilder, ConcurrencyGuard, ConcurrencyHandle, ConcurrencyLayer,
    ConcurrencyLimiter, ConcurrencyPermit, UpgradePermit,
};
