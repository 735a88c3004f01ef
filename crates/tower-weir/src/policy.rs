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
//!
//! Each table is one layer, and its keys are the methods of that layer's builder. A request meets
//! the rules in this order:
//!
//! | table | layer |
//! | --- | --- |
//! | `[[rate_limit]]` | [`rate_limit`](crate::rate_limit) |
//! | `[[bandwidth]]` | [`bandwidth`](crate::bandwidth) |
//! | `[[concurrency]]` | [`concurrency`](crate::concurrency) |
//! | `[[load_shed]]` | [`load_shed`](crate::load_shed) |
//! | `[[circuit_breaker]]` | [`circuit_breaker`](crate::circuit_breaker) |
//!
//! # Reloading
//!
//! A reload checks the whole file, and then swaps every rule at once. No request waits for it, and
//! rules keep their counts. A file with a mistake changes nothing, and the [`PolicyError`] names its
//! line. [`PolicyHandle::reload`] does the same from text.
//!
//! ```
//! use tower_weir::PolicyLayer;
//!
//! let policy: PolicyLayer = "[[concurrency]]\nname = 'all'\nmax = 100".parse()?;
//! let error = policy.handle().reload("[[concurrency]]\nmxa = 200").unwrap_err();
//! assert_eq!(error.to_string(), "policy:2:1: unknown key `mxa`; did you mean `max`?");
//! assert!(policy.handle().concurrency("all").is_some());
//! # Ok::<(), tower_weir::policy::PolicyError>(())
//! ```
//!
//! # Rules made in code
//!
//! A file cannot name a request extension or a closure. Build such a layer in code, and give it to
//! [`PolicyBuilder::rule`] with a [`Match`]. It stays through every reload.
//!
//! ```
//! use tower_weir::policy::Match;
//! use tower_weir::{PolicyLayer, Rate, RateLimitLayer, key};
//!
//! #[derive(Clone, Hash)]
//! struct User(u64);
//!
//! let per_user = RateLimitLayer::builder(Rate::per_second(10)).key(key::extension::<User>()).build()?;
//! let policy = PolicyLayer::builder().rule(Match::any().prefix("/api")?, per_user).parse("[[load_shed]]")?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub use tower_weir_config::{Match, PolicyError, PolicyFile};
#[doc(hidden)]
pub use tower_weir_policy::RateLimitsOnly;
pub use tower_weir_policy::{
    Policy, PolicyBuilder, PolicyGuard, PolicyHandle, PolicyLayer, PolicyPermit, Prepared, Rule,
};
