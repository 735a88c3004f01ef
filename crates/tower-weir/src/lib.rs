//! Overload protection for axum and tonic services.
//!
//! ```
//! use tower_weir::{CircuitBreakerLayer, ConcurrencyLayer, LoadShedLayer, Rate, RateLimitLayer, key};
//!
//! # let router: axum::Router = axum::Router::new();
//! let client = key::client_ip(); // behind a load balancer, add .behind(["10.0.0.0/8"])
//! let app = router.layer((
//!     RateLimitLayer::builder(Rate::per_second(100)).key(client.clone()).build()?,
//!     ConcurrencyLayer::builder(256).key(client.clone()).build()?,
//!     LoadShedLayer::new(),
//!     CircuitBreakerLayer::builder().caller(client).build()?,
//! ));
//! let app = app.into_make_service_with_connect_info::<std::net::SocketAddr>();
//! # Ok::<(), tower_weir::BuildError>(())
//! ```
//!
//! | layer | protects against | without tower |
//! | --- | --- | --- |
//! | [`RateLimitLayer`] | callers that ask too often | [`RateLimiter`], [`KeyedRateLimiter`] |
//! | [`BandwidthLayer`] | bodies that take the whole link | |
//! | [`ConcurrencyLayer`] | too much in flight | [`ConcurrencyLimiter`] |
//! | [`LoadShedLayer`] | any overload, with no tuning | [`LoadShedder`] |
//! | [`CircuitBreakerLayer`] | a dependency that is failing | [`CircuitBreaker`] |
//! | [`DeadlineLayer`] | work that nobody waits for any more | [`Deadline`] |
//! | [`ClientLayer`] | retry storms, and overrunning another service's quota | |
//!
//! A layer and its clones are one limit. A refusal is a response (429 or 503, or a gRPC status), so
//! the inner service's error type is kept. Each layer's handle reads its [`Stats`] and changes
//! its settings while it runs. Each layer has a module, which opens with its guide; [`guard`] shows
//! how to write one of your own.
//!
//! # Features
//!
//! | feature | adds |
//! | --- | --- |
//! | `axum` (default) | axum's client addresses, routes and request bodies |
//! | `tonic` | the same for tonic |
//! | `reqwest` | [`ClientLayer`] and its parts as `reqwest-middleware` middleware |
//! | `hyper` | knows which of hyper's errors mean that a request never left; `tonic` and `reqwest` include it |
//! | `redis` | `RedisStore`, for limits shared by many instances |
//! | `policy` | `PolicyLayer`, which runs a policy file |
//! | `jwt` | keys from the claims of a verified token, in code and in a policy file |
//! | `monitor` | `Monitor`: metrics, alerts and the admin page |
//! | `mock` | `MockLayer` |
//! | `full` | all of these |

#![cfg_attr(docsrs, feature(doc_cfg))]

pub mod bandwidth;
pub mod circuit_breaker;
pub mod client;
pub mod concurrency;
pub mod deadline;
pub mod guard;
#[cfg(feature = "jwt")]
pub mod jwt;
pub mod key;
pub mod load_shed;
#[cfg(feature = "mock")]
pub mod mock;
#[cfg(feature = "monitor")]
pub mod monitor;
#[cfg(feature = "policy")]
pub mod policy;
pub mod rate_limit;
#[cfg(feature = "redis")]
pub mod redis;
pub mod retry;
pub mod throttle;

pub use tower_weir_core::{
    AnyHandle, BuildError, Clock, Error, ErrorsLayer, Event, EventKind, Fallback, Gauges,
    Latencies, Outcome, Priority, Reason, Refusal, Reply, Stats, is_health_check,
};

#[doc(no_inline)]
pub use self::bandwidth::BandwidthLayer;
#[doc(no_inline)]
pub use self::circuit_breaker::{BreakerState, CircuitBreaker, CircuitBreakerLayer};
#[doc(no_inline)]
pub use self::client::ClientLayer;
#[doc(no_inline)]
pub use self::concurrency::{Caller, ConcurrencyLayer, ConcurrencyLimiter};
#[doc(no_inline)]
pub use self::deadline::{Deadline, DeadlineLayer};
#[doc(no_inline)]
pub use self::load_shed::{LoadShedLayer, LoadShedder};
#[cfg(feature = "mock")]
#[doc(no_inline)]
pub use self::mock::{Mock, MockBody, MockLayer};
#[cfg(feature = "monitor")]
#[doc(no_inline)]
pub use self::monitor::{Alert, Monitor, Webhook, WebhookFormat};
#[cfg(feature = "policy")]
#[doc(no_inline)]
pub use self::policy::{Match, PolicyLayer};
#[doc(no_inline)]
pub use self::rate_limit::{
    Fields, KeyedRateLimiter, Limit, Limits, Rate, RateLimitLayer, RateLimiter, Reservation,
};
#[cfg(feature = "redis")]
#[doc(no_inline)]
pub use self::redis::{MemoryStore, OnOutage, RedisStore};
#[doc(no_inline)]
pub use self::retry::RetryLayer;
#[doc(no_inline)]
pub use self::throttle::ThrottleLayer;
