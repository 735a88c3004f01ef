//! Load shedding: keeping an overloaded service at full speed, and refusing the rest.
//!
//! ```
//! use axum::{Router, routing::get};
//! use tower_weir::LoadShedLayer;
//!
//! let app: Router = Router::new().route("/", get("Hello")).layer(LoadShedLayer::new());
//! ```
//!
//! A [`LoadShedLayer`] gives each route a concurrency limit that sets itself. While all is well the
//! limit is far above the traffic, and a burst beyond it only waits. Once callers run out of time,
//! the limit shrinks until latency is near its unloaded value, and the excess gets a 503.
//!
//! # Choosing who is served
//!
//! Higher priorities go first and quiet tenants beat greedy ones, also across routes that need the
//! same database.
//!
//! ```
//! use tower_weir::{LoadShedLayer, Priority, key};
//!
//! let layer = LoadShedLayer::builder()
//!     .priority(|request| match request.uri.path() {
//!         "/checkout" => Priority::Critical,
//!         _ => Priority::Normal,
//!     })
//!     .tenant(key::header("x-tenant"))
//!     .build()?;
//! # Ok::<(), tower_weir::BuildError>(())
//! ```
//!
//! [`LoadShedHandle::stats`] says which routes are being held or shed, and why. [`LoadShedder`] is the
//! same shedder without tower.

pub use tower_weir_core::RouteStatus;
pub use tower_weir_shed::{
    LoadShed, LoadShedBuilder, LoadShedGuard, LoadShedHandle, LoadShedLayer, LoadShedPermit,
    LoadShedder,
};
