//! Policies: all of a service's limits in one TOML file, reloaded when it changes.
//!
//! A [`PolicyLayer`] applies every rule that matches a request. [`PolicyLayer::watch`] follows a
//! file, and a policy can also be parsed from text or built in code.
//!
//! ```
//! use axum::{Router, routing::post};
//! use tower_weir::PolicyLayer;
//!
//! let policy: PolicyLayer = r#"
//!     [[rate_limit]]
//!     path = "/login"
//!     rate = "5/min"
//!     key = "client-ip"
//! "#.parse()?;
//! let app: Router = Router::new().route("/login", post("Welcome")).layer(policy);
//! # Ok::<(), tower_weir::policy::PolicyError>(())
//! ```

pub use tower_weir_config::{Match, PolicyError, PolicyFile};
pub use tower_weir_policy::{
    Policy, PolicyBuilder, PolicyGuard, PolicyHandle, PolicyLayer, PolicyPermit, Prepared, Rule,
};
