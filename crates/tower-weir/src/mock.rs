//! Mocks: answers made from an OpenAPI description, or from rules.
//!
//! A [`Mock`] is a service. A [`MockLayer`] puts one in front of a real service, to answer for the
//! operations that are not written yet.
//!
//! ```no_run
//! use tower_weir::Mock;
//!
//! let mock = Mock::open("petstore.yaml")?;
//! let app: axum::Router = axum::Router::new().fallback_service(mock);
//! # Ok::<(), tower_weir::mock::MockError>(())
//! ```

pub use tower_weir_mock::{
    Mock, MockBody, MockBuilder, MockCall, MockError, MockLayer, MockMismatch, MockService,
};
