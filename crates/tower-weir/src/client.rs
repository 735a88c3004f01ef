//! Calling other services: everything that a client needs, in one layer.
//!
//! From the outside in, a [`ClientLayer`] is a [deadline](crate::deadline), [retries](crate::retry),
//! a [throttle](crate::throttle), a [circuit breaker](crate::circuit_breaker) and a timeout for each
//! try. Each keeps its state for each [`destination`].
//!
//! ```
//! use axum::{body::Body, http::{Request, Response}};
//! use tower::{ServiceBuilder, ServiceExt, service_fn};
//! use tower_weir::ClientLayer;
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! # let hyper_client = service_fn(async |_| Ok::<_, std::io::Error>(Response::new(Body::empty())));
//! let client = ServiceBuilder::new().layer(ClientLayer::new()).service(hyper_client);
//!
//! let request = Request::get("http://stock/items/7").body(Body::empty()).unwrap();
//! assert_eq!(client.oneshot(request).await.unwrap().status(), 200);
//! # }
//! ```
//!
//! With the feature `reqwest`, the same value goes into `reqwest_middleware::ClientBuilder::with`.

pub use tower_weir_client::{ClientBody, ClientBuilder, ClientLayer, ClientService, destination};
