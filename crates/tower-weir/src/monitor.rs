//! Monitoring: metrics, alerts and an admin page.
//!
//! A [`Monitor`] reads the counts of the layers that it watches once a second, on a thread of its
//! own. It serves them as a page and as Prometheus text, feeds them to the `metrics` crate's
//! recorder, and sends an [`Alert`] to callbacks and [`Webhook`]s when a layer is in trouble.
//!
//! ```
//! use axum::{Router, routing::get};
//! use tower_weir::{LoadShedLayer, Monitor};
//!
//! let shedder = LoadShedLayer::new();
//! let monitor = Monitor::new();
//! monitor.watch(&shedder).on_alert(|alert| eprintln!("{alert}"));
//!
//! // Mounted after the layer, the page answers even while the layer refuses. It has no login.
//! let app: Router = Router::new()
//!     .route("/", get("Hello"))
//!     .layer(shedder)
//!     .layer(monitor.layer()) // Counts each route's statuses and latency.
//!     .nest_service("/weir", monitor.router());
//! ```

pub use tower_weir_core::callers::Fingerprint;
pub use tower_weir_monitor::{
    Alert, Condition, MeteredBody, Monitor, RuleSource, Traffic, TrafficFuture, TrafficLayer,
    Webhook, WebhookFormat,
};
