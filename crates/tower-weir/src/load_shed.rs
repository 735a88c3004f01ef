//! Load shedding: finding overload, and refusing what the service cannot do.
//!
//! A [`LoadShedLayer`] is a concurrency limit that sets itself from the service's latency.
//!
//! ```
//! use axum::{Router, routing::get};
//! use tower_weir::LoadShedLayer;
//!
//! let app: Router = Router::new().route("/", get("Hello")).layer(LoadShedLayer::new());
//! ```
//!
//! [`LoadShedder`] is the same without tower.

pub use tower_weir_shed::{
    LoadShed, LoadShedBuilder, LoadShedGuard, LoadShedHandle, LoadShedLayer, LoadShedPermit,
    LoadShedder,
};
