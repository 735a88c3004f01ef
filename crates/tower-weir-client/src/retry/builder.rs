//! A retry layer's builder.

use std::time::Duration;

use http::request::Parts;
use tower_weir_core::key::Key;
use tower_weir_core::{BuildError, Clock, CommonSettings, LayerKind, common_settings, grpc};

use super::RetryLayer;
use super::backoff::Backoff;
use super::guard::{RetryGuard, Rules};
use crate::ThrottleHandle;
use crate::destination::Destinations;
use crate::throttle::DEFAULT_MAX_WAIT;

pub(crate) const DEFAULT_MAX_BODY_SIZE: usize = 1 << 20;

/// Settings for a [`RetryLayer`].
#[derive(Debug)]
#[must_use]
pub struct RetryBuilder {
    settings: CommonSettings,
    key: Option<Key>,
    rules: Rules,
    error: Option<BuildError>,
}

impl RetryBuilder {
    pub(super) fn new() -> Self {
        let rules = Rules {
            tries: 3,
            backoff: Backoff { first: Duration::from_millis(100), max: Duration::from_secs(10) },
            budget_ratio: 0.2,
            timeout: None,
            max_wait: DEFAULT_MAX_WAIT,
            max_body_size: DEFAULT_MAX_BODY_SIZE,
            hedge_after: None,
            idempotent_if: Vec::new(),
            throttle: None,
        };
        Self { settings: CommonSettings::default(), key: None, rules, error: None }
    }

    common_settings!(without refusals);

    /// Keeps a budget for each key, in place of each [`destination`](crate::destination).
    pub fn key(self, key: impl Into<Key>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// The most tries of one call, the first and any hedges included: by default 3.
    pub fn tries(mut self, tries: u32) -> Self {
        self.rules.tries = tries;
        self
    }

    /// The pause before a retry doubles from `first` to `max`: by default 100 ms and 10 s. Up to
    /// half of it is taken off at random.
    pub fn backoff(mut self, first: Duration, max: Duration) -> Self {
        self.rules.backoff = Backoff { first, max };
        self
    }

    /// The share of a retry that each success earns, from 0 to 1: by default 0.2.
    pub fn budget(mut self, ratio: f64) -> Self {
        self.rules.budget_ratio = ratio;
        self
    }

    /// The time that a call has until its response's head, over all its tries and waits. A call
    /// that has or inherits an earlier deadline keeps that.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.rules.timeout = Some(timeout);
        self
    }

    /// The longest `Retry-After` that is waited for: by default a minute. A response that asks for
    /// more is returned.
    pub fn max_wait(mut self, max_wait: Duration) -> Self {
        self.rules.max_wait = max_wait;
        self
    }

    /// The largest request body that is sent again: by default 1 MiB. A larger one is sent once.
    pub fn max_body_size(mut self, bytes: usize) -> Self {
        self.rules.max_body_size = bytes;
        self
    }

    /// Sends a second copy of an idempotent request that has had no answer for this long, and takes
    /// whichever is served first. Choose a time that about 95% of answers beat.
    pub fn hedge_after(mut self, delay: Duration) -> Self {
        self.rules.hedge_after = Some(delay);
        self
    }

    /// Lists gRPC methods that are safe to run twice, such as `shop.Stock/Check`, or whole services,
    /// such as `shop.Stock`.
    pub fn idempotent_grpc_methods(mut self, methods: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let mut listed = Vec::new();
        for method in methods {
            let method = method.as_ref();
            let name = method.trim();
            let name = name.strip_suffix("/*").unwrap_or(name).trim_matches('/');
            let is_name = |part: &str| {
                !part.is_empty()
                    && part.chars().all(|c| c.is_ascii_alphanumeric() || "._".contains(c))
            };
            if name.split('/').count() > 2 || !name.split('/').all(is_name) {
                let problem =
                    format!("{method:?} is not like \"shop.Stock/Check\" or \"shop.Stock\"");
                self.error = Some(BuildError::new("idempotent_grpc_methods", problem));
            }
            listed.push(name.to_owned());
        }
        self.idempotent_if(move |request| {
            let method = request.uri.path().trim_start_matches('/');
            let service = method.split('/').next().unwrap_or_default();
            grpc::flavor(&request.headers).is_some()
                && listed.iter().any(|name| name == method || name == service)
        })
    }

    /// Says which other requests are safe to run twice, such as a `POST` that only searches. Each
    /// call adds a predicate.
    pub fn idempotent_if(
        mut self,
        is_safe: impl Fn(&Parts) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.rules.idempotent_if.push(Box::new(is_safe));
        self
    }

    pub(crate) fn paced_by(mut self, throttle: ThrottleHandle) -> Self {
        self.rules.throttle = Some(throttle);
        self
    }

    /// The layer, or the setting that cannot work.
    pub fn build(self) -> Result<RetryLayer, BuildError> {
        let Self { mut settings, key, rules, error } = self;
        error.map_or(Ok(()), Err)?;
        BuildError::check_share("budget", rules.budget_ratio)?;
        if rules.tries == 0 {
            return Err(BuildError::new("tries", "it counts the first try, so 1 means no retries"));
        }
        if rules.backoff.first > rules.backoff.max {
            return Err(BuildError::new("backoff", "the first pause is longer than the longest"));
        }
        if let Some(timeout) = rules.timeout {
            crate::timeout::check("timeout", timeout)?;
        }
        let accounts = Destinations::new(key)?;
        // Deadlines and pauses are on tokio's clock, so the budget is too.
        settings.clock.get_or_insert_with(Clock::tokio);
        let handle = settings.build(LayerKind::Retry, |reporter| {
            Ok(RetryGuard { rules, accounts, reporter: reporter.clone() })
        });
        handle.map(RetryLayer)
    }
}
