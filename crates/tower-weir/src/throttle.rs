//! Calling a server no faster than it asks.
//!
//! A [`ThrottleLayer`] reads `Retry-After`, gRPC's pushback and the quota fields of real APIs, and
//! holds back all the calls to that server. It is one part of a [`ClientLayer`](crate::ClientLayer).
//!
//! ```
//! use axum::{body::Body, http::{Request, Response}};
//! use tower::{Layer, ServiceExt, service_fn};
//! use tower_weir::{Refusal, ThrottleLayer};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! let api = ThrottleLayer::new().layer(service_fn(async |_| {
//!     Response::builder().status(429).header("retry-after", "3600").body(Body::empty())
//! }));
//! api.clone().oneshot(Request::new(Body::empty())).await.unwrap();
//!
//! // An hour is too long to wait, so this call is refused without being sent.
//! let response = api.oneshot(Request::new(Body::empty())).await.unwrap();
//! assert!(response.extensions().get::<Refusal>().is_some());
//! # }
//! ```

pub use tower_weir_client::{
    Throttle, ThrottleBuilder, ThrottleGuard, ThrottleHandle, ThrottleLayer, ThrottlePermit,
};
