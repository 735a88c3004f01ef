//! Mocks: answers made from an OpenAPI description, from rules, or from rules over a description.
//!
//! A [`Mock`] is a tower service. From a description it checks each request, and answers with an
//! example or a generated body. Rules add fixed answers, delays and faults. The project's
//! `docs/mocks.md` has the reference for both.
//!
//! # Standing in for a server
//!
//! With [`stateful`](MockBuilder::stateful), what is created can be read, listed, changed and
//! deleted. [`Mock::calls`] tells a test what was sent, and [`Mock::reset`] starts afresh.
//!
//! ```
//! use axum::{body::Body, http::Request};
//! use tower::ServiceExt;
//! use tower_weir::Mock;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let petstore = folder.path().join("petstore.yaml");
//! # std::fs::write(&petstore, "{ openapi: 3.0.3, paths: {
//! #     /pets: { post: { responses: { 201: {} } } },
//! #     '/pets/{id}': { get: { responses: { 200: {} } } } } }")?;
//! let mock = Mock::builder().description(petstore).stateful(true).build()?;
//! let app: axum::Router = axum::Router::new().fallback_service(mock.clone());
//!
//! let create = Request::post("/pets").body(Body::from(r#"{"name": "Rex"}"#))?;
//! assert_eq!(app.clone().oneshot(create).await?.headers()["location"], "/pets/1");
//! let read = Request::get("/pets/1").body(Body::empty())?;
//! assert_eq!(app.oneshot(read).await?.status(), 200);
//!
//! assert!(mock.calls()[0].body.contains("Rex"));
//! # Ok(())
//! # }
//! ```
//!
//! # In front of a real service
//!
//! A [`MockLayer`] answers the calls that its mock matches, and passes the rest through. It goes
//! around a client or a server. A rule without `respond` adds its delay and faults to real calls.
//!
//! ```
//! use tower_weir::{Mock, MockLayer};
//!
//! let mock = Mock::from_rules(r#"
//!     [[mock]]                 # not written yet
//!     path = "/invoices/{id}"
//!     respond.body = '{"id": {{path.id}}, "paid": false}'
//!
//!     [[mock]]                 # one search in twenty fails
//!     prefix = "/search"
//!     error_share = "5%"
//! "#)?;
//! let app: axum::Router = axum::Router::new().layer(MockLayer::new(mock));
//! # Ok::<(), tower_weir::mock::MockError>(())
//! ```

pub use tower_weir_mock::{
    Mock, MockBody, MockBuilder, MockCall, MockError, MockLayer, MockMismatch, MockService,
};
