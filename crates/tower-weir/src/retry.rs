//! Retries that cannot become a storm.
//!
//! A [`RetryLayer`] tries a call again only where that is safe, after a pause, and while its host's
//! budget lasts. Only successes refill the budget, so a dead service gets hardly more than one
//! request for each call. It is one part of a [`ClientLayer`](crate::ClientLayer).
//!
//! ```
//! use axum::{body::Body, http::{Request, Response}};
//! use tower::{Layer, ServiceExt, service_fn};
//! use tower_weir::RetryLayer;
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! let dead = service_fn(async |_| Response::builder().status(503).body(Body::empty()));
//! let retry = RetryLayer::new();
//!
//! let response = retry.layer(dead).oneshot(Request::new(Body::empty())).await.unwrap();
//! assert_eq!(retry.handle().stats().delayed, 2);
//! assert_eq!(response.headers()["x-should-retry"], "false");
//! # }
//! ```

pub use tower_weir_client::{CallFuture, Retry, RetryBuilder, RetryHandle, RetryLayer};
