//! Overload protection for axum and tonic services.
//!
//! ```
//! use tower_weir::{CircuitBreakerLayer, ConcurrencyLayer, LoadShedLayer, Rate, RateLimitLayer, key};
//!
//! # let router: axum::Router = axum::Router::new();
//! let app = router.layer((
//!     RateLimitLayer::builder(Rate::per_second(100)).key(key::client_ip()).build()?,
//!     ConcurrencyLayer::new(512),
//!     LoadShedLayer::new(),
//!     CircuitBreakerLayer::new(),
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
//!
//! A layer and its clones are one limit. A refusal is a response (429 or 503, or a gRPC status), so
//! the inner service's error type is kept. Each layer's [`Handle`] reads its [`Stats`] and changes
//! its settings while it runs.
//!
//! # Features
//!
//! | feature | adds |
//! | --- | --- |
//! | `axum` (default) | axum's client addresses, routes and request bodies |
//! | `tonic` | the same for tonic |
//! | `redis` | `RedisStore`, for limits shared by many instances |
//! | `policy` | `PolicyLayer`, which runs a policy file |
//! | `monitor` | `Monitor`: metrics, alerts and the admin page |
//! | `mock` | `MockLayer` |
//! | `full` | all of these |

pub use tower_weir_breaker::{
    BreakerPermit, BreakerRules, CircuitBreak, CircuitBreaker, CircuitBreakerBuilder,
    CircuitBreakerGuard, CircuitBreakerHandle, CircuitBreakerLayer,
};
pub use tower_weir_concurrency::{
    Caller, Concurrency, ConcurrencyBuilder, ConcurrencyGuard, ConcurrencyHandle, ConcurrencyLayer,
    ConcurrencyLimiter, ConcurrencyPermit,
};
#[cfg(feature = "policy")]
pub use tower_weir_config::{Match, PolicyError, PolicyFile};
pub use tower_weir_core::{
    AnyHandle, BreakerState, BuildError, Clock, Error, ErrorsLayer, Event, EventKind, Fallback,
    Gauges, Handle, Latencies, Outcome, Priority, Reason, Refusal, Reply, ResponseBody, Stats,
    is_health_check,
};
#[cfg(feature = "mock")]
pub use tower_weir_mock::{Mock, MockBody, MockBuilder, MockError, MockLayer, Mocked};
#[cfg(feature = "monitor")]
pub use tower_weir_monitor::{
    Alert, Condition, Monitor, Source as MonitorSource, Webhook, WebhookFormat,
};
#[cfg(feature = "policy")]
pub use tower_weir_policy::{
    Policy, PolicyBuilder, PolicyGuard, PolicyHandle, PolicyLayer, Prepared, Rule,
};
pub use tower_weir_rate::{
    Algorithm, Bandwidth, BandwidthBuilder, BandwidthGuard, BandwidthHandle, BandwidthLayer,
    ByteRate, Charge, Fields, KeyedRateLimiter, LayerLimiter, Limit, Limits, ParseRateError, Plan,
    Rate, RateLimit, RateLimitBuilder, RateLimitGuard, RateLimitHandle, RateLimitLayer,
    RateLimiter, RateLimiterBuilder, Reservation, Standing, Usage,
};
#[cfg(feature = "redis")]
pub use tower_weir_redis::{OnOutage, RedisStore, RedisStoreBuilder, Sharing};
pub use tower_weir_shed::{
    LoadShed, LoadShedBuilder, LoadShedGuard, LoadShedHandle, LoadShedLayer, LoadShedPermit,
    LoadShedder,
};

/// Keys: what tells one caller's allowance from another's.
///
/// ```
/// # use tower_weir::key;
/// // The API key, or for anonymous callers the address that the load balancer saw.
/// let caller = key::header("x-api-key").or(key::client_ip().behind(["10.0.0.0/8"]));
/// let caller_on_each_route = caller.and(key::route());
/// ```
///
/// Requests that lack the key share one allowance. So do requests that give a header, cookie or
/// query name twice with different values, as no one can say which of them the app will read.
/// Only a seeded 64-bit hash of a key is kept.
pub mod key {
    pub use tower_weir_core::key::{
        AllowList, ClientIp, Key, Otherwise, PeerAddr, RouteName, client_ip, cookie, extension,
        from_fn, group_of, grpc_method, header, peer_ip, query, route,
    };
}
