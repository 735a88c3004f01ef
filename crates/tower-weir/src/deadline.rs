//! Deadlines and priorities that travel along a chain of services.
//!
//! A [`DeadlineLayer`] gives each request a [`Deadline`], and answers 504 or `DEADLINE_EXCEEDED`
//! when it passes. Put it before the other layers, whose queues then honour it. The calls that a
//! handler makes through a [`ClientLayer`](crate::ClientLayer) inherit it.
//!
//! ```
//! use std::time::Duration;
//!
//! use axum::{Router, routing::get};
//! use tower_weir::{Deadline, DeadlineLayer};
//!
//! async fn search() -> &'static str {
//!     let left = Deadline::current().map_or(Duration::MAX, |deadline| deadline.remaining());
//!     if left < Duration::from_millis(100) { "quick results" } else { "the best results" }
//! }
//!
//! let app: Router = Router::new()
//!     .route("/search", get(search))
//!     .layer(DeadlineLayer::new(Duration::from_secs(2)));
//! ```

pub use tower_weir_client::{
    DeadlineBody, DeadlineBuilder, DeadlineFuture, DeadlineHandle, DeadlineLayer, DeadlineService,
};
pub use tower_weir_core::deadline::{Deadline, Scoped};
