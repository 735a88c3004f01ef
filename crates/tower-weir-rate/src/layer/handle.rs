//! What a handle can read and change in a running rate limit.

use std::hash::Hash;
use std::time::Duration;

use tower_weir_core::BuildError;

use super::{LayerLimiter, Plan, RateLimitHandle};
use crate::{Limits, Standing};

impl RateLimitHandle {
    /// The layer's counts, for reserving and reading them in a handler or a job.
    pub fn limiter(&self) -> LayerLimiter {
        LayerLimiter::new(self.0.clone())
    }

    /// The layer's own limits.
    pub fn limits(&self) -> Limits {
        self.plans.default.limits()
    }

    /// Changes the layer's own limits, keeping what has been counted.
    pub fn set_limit(&self, limits: impl Into<Limits>) -> Result<(), BuildError> {
        self.plans.default.set_limit(limits)
    }

    /// Changes how long a request may be delayed instead of refused.
    pub fn set_wait(&self, max_wait: Duration) {
        self.max_wait.set(max_wait);
    }

    /// A plan that the builder added.
    pub fn plan(&self, name: &str) -> Option<&Plan> {
        self.plans.get(name).map(|plan| &**plan)
    }

    /// What a key has left, under the plan or the limits that it last had. A shared limit tells
    /// what this instance last heard.
    pub fn peek(&self, key: &(impl Hash + ?Sized)) -> Standing {
        self.plans.of_key(key).peek(key)
    }

    /// As [`peek`](Self::peek), but a shared limit asks its store. `None` if that does not answer.
    pub async fn fetch(&self, key: &(impl Hash + ?Sized)) -> Option<Standing> {
        self.plans.of_key(key).fetch(key).await
    }

    /// Counts `cost` against a key in the plan that it last had, even past the limit.
    pub fn charge(&self, key: &(impl Hash + ?Sized), cost: u64) {
        self.plans.of_key(key).charge(key, cost);
    }

    /// Forgets what a key has used, in every plan.
    pub fn reset(&self, key: &(impl Hash + ?Sized)) {
        for plan in self.plans.iter() {
            plan.reset(key);
        }
    }
}
