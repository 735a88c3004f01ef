//! The kinds of layer.

/// What kind of layer a handle belongs to.
///
/// The monitor matches on this without a wildcard, so a new kind does not compile until the monitor
/// knows how to show it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LayerKind {
    /// A `RateLimitLayer`.
    RateLimit,
    /// A `BandwidthLayer`.
    Bandwidth,
    /// A `ConcurrencyLayer`.
    Concurrency,
    /// A `LoadShedLayer`.
    LoadShed,
    /// A `CircuitBreakerLayer`.
    CircuitBreaker,
    /// A `RetryLayer`.
    Retry,
    /// A `ThrottleLayer`, which holds back a client's outgoing calls.
    Throttle,
    /// A `DeadlineLayer`.
    Deadline,
    /// A `PolicyLayer` as a whole.
    Policy,
    /// Any other layer, with a name for its kind in `snake_case`.
    Custom(&'static str),
}

impl LayerKind {
    /// The `kind` label of the layer's metrics, such as `rate_limit`. It is also its default name.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::RateLimit => "rate_limit",
            Self::Bandwidth => "bandwidth",
            Self::Concurrency => "concurrency",
            Self::LoadShed => "load_shed",
            Self::CircuitBreaker => "circuit_breaker",
            Self::Retry => "retry",
            Self::Throttle => "throttle",
            Self::Deadline => "deadline",
            Self::Policy => "policy",
            Self::Custom(name) => name,
        }
    }
}
