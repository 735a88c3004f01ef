//! A client layer's builder.

use std::sync::Arc;
use std::time::Duration;

use tower_weir_breaker::{CircuitBreakerBuilder, CircuitBreakerLayer};
use tower_weir_concurrency::ConcurrencyLayer;
use tower_weir_core::key::Key;
use tower_weir_core::{BuildError, Clock};
use tower_weir_rate::{Limits, Rate, RateLimitLayer};

use super::ClientLayer;
use super::attempt::AttemptRules;
use super::hosts::Hosts;
use crate::destination::MAX_DESTINATIONS;
use crate::throttle::DEFAULT_MAX_WAIT;
use crate::{RetryBuilder, RetryLayer, ThrottleBuilder, ThrottleLayer, destination, timeout};

/// A breaker stops all calls to its host, so it opens only when nearly all fail. The throttle and
/// the retry budget deal with a host that still serves some.
const BREAKER_FAILURE_RATIO: f64 = 0.9;
/// The most calls that wait for a limit of the user's own.
const MAX_QUEUE: usize = 65_536;

/// Settings for a [`ClientLayer`].
#[derive(Debug)]
#[must_use]
pub struct ClientBuilder {
    name: String,
    key: Key,
    max_wait: Duration,
    retry: RetryBuilder,
    throttle: ThrottleBuilder,
    breaker: CircuitBreakerBuilder,
    rate_limit: Option<OwnRate>,
    concurrency: Option<usize>,
    try_timeout: Option<Duration>,
    propagate_to: Result<Hosts, BuildError>,
}

#[derive(Debug)]
enum OwnRate {
    Limits(Limits),
    Layer(RateLimitLayer),
}

impl ClientBuilder {
    pub(super) fn new() -> Self {
        let breaker = CircuitBreakerLayer::builder()
            .failure_ratio(BREAKER_FAILURE_RATIO)
            .max_keys(MAX_DESTINATIONS)
            .name_by_host()
            .clock(Clock::tokio());
        let builder = Self {
            name: String::new(),
            key: destination(),
            max_wait: DEFAULT_MAX_WAIT,
            retry: RetryLayer::builder(),
            throttle: ThrottleLayer::builder(),
            breaker,
            rate_limit: None,
            concurrency: None,
            try_timeout: None,
            propagate_to: Ok(Hosts::default()),
        };
        builder.name("client").key(destination())
    }

    /// Names all the parts in metrics, logs and refusals: by default `client`.
    pub fn name(self, name: impl Into<String>) -> Self {
        let name = name.into();
        let named = self
            .retry(|retry| retry.name(&name))
            .throttle(|throttle| throttle.name(&name))
            .breaker(|breaker| breaker.name(&name));
        Self { name, ..named }
    }

    /// Keeps all state for each key, in place of each [`destination`].
    pub fn key(self, key: impl Into<Key>) -> Self {
        let key = key.into();
        let keyed = self
            .retry(|retry| retry.key(key.clone()))
            .throttle(|throttle| throttle.key(key.clone()))
            .breaker(|breaker| breaker.key(key.clone()));
        Self { key, ..keyed }
    }

    /// Tells these hosts each call's time left and priority, in `x-request-timeout-ms` and
    /// `x-request-priority`. Each is a name, an address, `*.domain` or `*`.
    ///
    /// gRPC calls get `grpc-timeout` in any case. A request to a tonic `Channel` names no host, so
    /// it gets its priority only with `*`.
    pub fn propagate_to(mut self, hosts: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.propagate_to = self.propagate_to.and_then(|mut listed| {
            hosts.into_iter().try_for_each(|host| listed.add(host.as_ref()))?;
            Ok(listed)
        });
        self
    }

    /// The time that a call has until its response's head, over all its tries and waits. A call
    /// that has or inherits an earlier deadline keeps that.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.retry(|retry| retry.timeout(timeout))
    }

    /// The time that one try has until its response's head. By default it is ten minutes, and gRPC
    /// calls and uploads that may be over 1 MiB have none.
    pub fn try_timeout(self, timeout: Duration) -> Self {
        Self { try_timeout: Some(timeout), ..self }
    }

    /// The longest that a try waits for a server or for a limit: by default a minute.
    pub fn max_wait(self, max_wait: Duration) -> Self {
        Self { max_wait, ..self }
            .retry(|retry| retry.max_wait(max_wait))
            .throttle(|throttle| throttle.max_wait(max_wait))
    }

    /// Keeps the tries to each destination within a rate of your own. Those over it wait.
    pub fn rate_limit(self, limits: impl Into<Limits>) -> Self {
        Self { rate_limit: Some(OwnRate::Limits(limits.into())), ..self }
    }

    /// The same with a layer that you have built, such as one that is shared through Redis.
    pub fn rate_limit_layer(self, layer: RateLimitLayer) -> Self {
        Self { rate_limit: Some(OwnRate::Layer(layer)), ..self }
    }

    /// Keeps at most this many tries in flight to each destination, until their responses' bodies
    /// end. The rest wait.
    pub fn concurrency(self, max: usize) -> Self {
        Self { concurrency: Some(max), ..self }
    }

    /// Changes the settings of the retries.
    pub fn retry(self, change: impl FnOnce(RetryBuilder) -> RetryBuilder) -> Self {
        Self { retry: change(self.retry), ..self }
    }

    /// Changes the settings of the throttle.
    pub fn throttle(self, change: impl FnOnce(ThrottleBuilder) -> ThrottleBuilder) -> Self {
        Self { throttle: change(self.throttle), ..self }
    }

    /// Changes the settings of the breakers.
    pub fn breaker(
        self,
        change: impl FnOnce(CircuitBreakerBuilder) -> CircuitBreakerBuilder,
    ) -> Self {
        Self { breaker: change(self.breaker), ..self }
    }

    /// The layer, or the setting that cannot work.
    pub fn build(self) -> Result<ClientLayer, BuildError> {
        let Self {
            name,
            key,
            max_wait,
            retry,
            throttle,
            breaker,
            rate_limit,
            concurrency,
            try_timeout,
            propagate_to,
        } = self;
        if let Some(try_timeout) = try_timeout {
            timeout::check("try_timeout", try_timeout)?;
        }
        let throttle = throttle.build()?;
        let retry = retry.paced_by(throttle.handle()).build()?;
        let reporter = retry.0.reporter().clone();
        let attempt = AttemptRules { propagate_to: propagate_to?, try_timeout, reporter };

        // A limit that was not asked for is there but switched off, so that the stack has one type.
        let rate_limit = match rate_limit {
            None => RateLimitLayer::builder(Rate::per_second(1)).enabled(false).build()?,
            Some(OwnRate::Layer(layer)) => layer,
            Some(OwnRate::Limits(limits)) => RateLimitLayer::builder(limits)
                .name(&name)
                .key(key.clone())
                .max_keys(MAX_DESTINATIONS)
                .wait(max_wait)
                .queue(MAX_QUEUE)
                .clock(Clock::tokio())
                .build()?,
        };
        let concurrency = match concurrency {
            None => ConcurrencyLayer::builder(1).enabled(false).build()?,
            Some(max) => ConcurrencyLayer::builder(max)
                .name(&name)
                .key(key)
                .max_keys(MAX_DESTINATIONS)
                .wait(max_wait)
                .queue(MAX_QUEUE)
                .clock(Clock::tokio())
                .build()?,
        };
        let breaker = breaker.build()?;
        Ok(ClientLayer {
            retry,
            throttle,
            rate_limit,
            concurrency,
            breaker,
            attempt: Arc::new(attempt),
        })
    }
}
