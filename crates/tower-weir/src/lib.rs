//! Overload protection for axum and tonic services.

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
    is_health_check, key,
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
    ByteRate, Charge, Fields, KeyedRateLimiter, Limit, Limits, Meter, ParseRateError, Plan, Rate,
    RateLimit, RateLimitBuilder, RateLimitGuard, RateLimitHandle, RateLimitLayer, RateLimiter,
    RateLimiterBuilder, Standing,
};
#[cfg(feature = "redis")]
pub use tower_weir_redis::{OnOutage, RedisStore, RedisStoreBuilder, Sharing};
pub use tower_weir_shed::{
    LoadShed, LoadShedBuilder, LoadShedGuard, LoadShedHandle, LoadShedLayer, LoadShedPermit,
    LoadShedder,
};
