//! A layer's own counts, for code that has no request to put through it.

use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use tower_weir_core::key::KeyId;
use tower_weir_core::{BuildError, Handle, Reason, Refusal};

use super::{Plan, RateLimitGuard, Reservation};
use crate::limiter::Acquire;
use crate::{Limits, Usage};

/// The counts of a [`RateLimitLayer`](crate::RateLimitLayer), local or shared, for a handler or a
/// job. The layer's `limiter` gives one, and clones are cheap.
///
/// It sees no request, so it goes by the plan or the limits that the key last had, or else by the
/// layer's own. [`with_plan`](Self::with_plan) and [`with_limits`](Self::with_limits) name others.
/// A key is given as it is to [the handle](crate::RateLimitHandle).
///
/// ```
/// # use tower_weir_core::key;
/// # use tower_weir_rate::{Limit, RateLimitLayer};
/// # tokio::runtime::Builder::new_current_thread().build()?.block_on(async {
/// let layer = RateLimitLayer::builder(Limit::calendar_month(10_000))
///     .key(key::header("x-api-key"))
///     .build()?;
/// let limiter = layer.limiter();
///
/// let reservation = limiter.reserve("some-key", 800).await?;
/// reservation.settle(312);
///
/// let usage = limiter.usage("some-key").await?;
/// assert_eq!((usage[0].used, usage[0].quota), (312, 10_000));
/// # Ok::<(), Box<dyn std::error::Error>>(()) })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct LayerLimiter {
    layer: Handle<RateLimitGuard>,
    /// With `None`, each key has the plan and the limits that it last had.
    plan: Option<Arc<Plan>>,
    limits: Option<Limits>,
}

impl LayerLimiter {
    pub(super) fn new(layer: Handle<RateLimitGuard>) -> Self {
        Self { layer, plan: None, limits: None }
    }

    /// This limiter, with every key on the named plan. `None` if the layer has no such plan.
    pub fn with_plan(&self, name: &str) -> Option<Self> {
        let plan = self.layer.plans.get(name)?.clone();
        Some(Self { layer: self.layer.clone(), plan: Some(plan), limits: None })
    }

    /// This limiter, with every key under `limits`, as if `limit_from` had given them.
    pub fn with_limits(&self, limits: impl Into<Limits>) -> Result<Self, BuildError> {
        let limits = limits.into();
        let plan = self.layer.plans.default.clone();
        if self.layer.key.is_none() {
            return Err(BuildError::new("with_limits", "the layer has no `key` to give them to"));
        }
        plan.backend.check_own_limits(&limits)?;
        Ok(Self { layer: self.layer.clone(), plan: Some(plan), limits: Some(limits) })
    }

    /// Charges an estimate, to be settled when the true cost is known.
    ///
    /// It waits, and is counted in the statistics, as a request would be. It is never refused
    /// while the layer is in shadow mode or switched off.
    pub async fn reserve(
        &self,
        key: &(impl Hash + ?Sized),
        estimate: u64,
    ) -> Result<Reservation, Refusal> {
        let reporter = self.layer.reporter();
        if !reporter.is_enabled() {
            return Ok(Reservation::default());
        }
        let plan = self.plan_of(key);
        self.layer.plans.remember(KeyId::of(key), plan);
        let key = plan.backend.key_of(key);
        let limits = match &self.limits {
            Some(limits) => Some(limits.clone()),
            None => plan.backend.own_limits(key).await,
        };
        let max_wait = self.layer.max_wait.get();
        let acquire = Acquire { key, cost: estimate, max_wait, limits: limits.as_ref() };
        let answer = plan.backend.acquire(acquire, reporter).await;
        let mut reservation = Reservation::default();
        if let Some(receipt) = reporter.decide(|| answer)? {
            reservation.add(plan.clone(), key, receipt);
        }
        Ok(reservation)
    }

    /// What a key has used of each of its limits, in their order. It changes nothing.
    ///
    /// It fails only if the limit is shared and its store does not answer.
    pub async fn usage(&self, key: &(impl Hash + ?Sized)) -> Result<Vec<Usage>, Refusal> {
        let backend = &self.plan_of(key).backend;
        let usage = backend.usage(backend.key_of(key), self.limits.as_ref()).await;
        usage.ok_or_else(store_unavailable)
    }

    /// Forgets what a key has used: in the named plan, or else in all of them.
    ///
    /// It fails only if the limit is shared and its store does not answer.
    pub async fn reset(&self, key: &(impl Hash + ?Sized)) -> Result<(), Refusal> {
        let is_named = |plan| self.plan.as_ref().is_none_or(|named| Arc::ptr_eq(named, plan));
        for plan in self.layer.plans.iter() {
            if is_named(plan) {
                plan.backend.reset_and_confirm(plan.backend.key_of(key)).await?;
            }
        }
        Ok(())
    }

    /// The name of the plan that a key is on. `None` stands for the layer's limits or the key's own.
    pub fn plan_name(&self, key: &(impl Hash + ?Sized)) -> Option<&str> {
        self.plan_of(key).name.as_deref()
    }

    fn plan_of(&self, key: &(impl Hash + ?Sized)) -> &Arc<Plan> {
        self.plan.as_ref().unwrap_or_else(|| self.layer.plans.of_key(key))
    }
}

pub(super) fn store_unavailable() -> Refusal {
    Refusal::new(Reason::StoreUnavailable, Duration::from_secs(1))
}
