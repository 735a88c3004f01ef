//! The rate limit's decision on a request.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use http::request::Parts;
use tower_weir_core::callers::Operable;
use tower_weir_core::key::{Key, KeyId};
use tower_weir_core::{
    Admission, Gauges, Guard, Nanos, Priority, Reason, Refusal, Reporter, RequestHead, nanos,
};

use super::backend::Backend;
use super::ban::Strikes;
use super::plan::Plans;
use super::{Plan, RateLimitPermit};
use crate::Limits;
use crate::algorithm::Attempt;
use crate::limiter::{Acquire, Limiter, Receipt};

pub(super) type CostFn = Box<dyn Fn(&Parts) -> u64 + Send + Sync>;
pub(super) type LimitsFn = Box<dyn Fn(&Parts) -> Option<Limits> + Send + Sync>;
pub(super) type PlanFn =
    Box<dyn for<'p> Fn(&Parts, &'p Plans) -> Option<&'p Arc<Plan>> + Send + Sync>;

/// The decision inside a [`RateLimitLayer`](crate::RateLimitLayer).
pub struct RateLimitGuard {
    pub(super) plans: Plans,
    pub(super) key: Option<Key>,
    pub(super) cost: Option<CostFn>,
    pub(super) limit_from: Option<LimitsFn>,
    pub(super) choose_plan: Option<PlanFn>,
    pub(super) max_wait: MaxWait,
    pub(super) strikes: Option<Arc<Strikes>>,
    /// Whether permits have anything to do after admission.
    pub(super) follows_response: bool,
    pub(super) reporter: Arc<Reporter>,
}

/// An optional duration that a handle can change while requests read it.
pub(super) struct MaxWait(AtomicU64);

impl MaxWait {
    const UNSET: Nanos = Nanos::MAX;

    pub(super) fn new(wait: Option<Duration>) -> Self {
        Self(wait.map_or(Self::UNSET, Self::encode).into())
    }

    pub(super) fn set(&self, wait: Duration) {
        self.0.store(Self::encode(wait), Relaxed);
    }

    #[inline]
    pub(super) fn get(&self) -> Option<Nanos> {
        Some(self.0.load(Relaxed)).filter(|&wait| wait != Self::UNSET)
    }

    fn encode(wait: Duration) -> Nanos {
        nanos(wait).min(Self::UNSET - 1)
    }
}

impl RateLimitGuard {
    /// How long this request would have to wait, or `None` if it could never be admitted. It
    /// charges nothing, and a shared limit goes by what this instance last heard.
    #[doc(hidden)]
    pub fn time_until_admitted<'a>(&self, request: impl Into<RequestHead<'a>>) -> Option<Duration> {
        let request = &request.into();
        let limits = self.own_limits(request);
        let plan = self.plan_for(request, limits.as_ref());
        let key = match &plan.backend {
            Backend::Local(_) => self.key_id(request),
            #[cfg(feature = "shared")]
            Backend::Shared(shared) => {
                shared.key_in(request, self.key.as_ref()).map(KeyId::from_bits)
            }
        };
        let acquire = self.acquire_for(request, key.ok()?, limits.as_ref());
        plan.backend.wait_for(acquire).map(Duration::from_nanos)
    }

    #[inline]
    pub(super) fn key_id(&self, request: &RequestHead<'_>) -> Result<KeyId, Refusal> {
        self.key.as_ref().map_or(Ok(KeyId::EVERYONE), |key| key.id_in(request))
    }

    /// The limits that the request brings, unless they cannot work.
    #[inline]
    fn own_limits(&self, request: &RequestHead<'_>) -> Option<Limits> {
        let limits = self.limit_from.as_ref()?(&request.parts())?;
        let Plan { backend, accounting, .. } = &*self.plans.default;
        if let Err(error) = backend.check_own_limits(&limits) {
            accounting.warn(format_args!(
                "`limit_from` gave a limit that cannot work, and was ignored: {error}"
            ));
            return None;
        }
        Some(limits)
    }

    /// A key that has its own limits is counted in the default plan.
    #[inline]
    fn plan_for(&self, request: &RequestHead<'_>, own_limits: Option<&Limits>) -> &Arc<Plan> {
        let choose = self.choose_plan.as_ref().filter(|_| own_limits.is_none());
        choose
            .and_then(|choose| choose(&request.parts(), &self.plans))
            .unwrap_or(&self.plans.default)
    }

    #[inline]
    pub(super) fn acquire_for<'a>(
        &self,
        request: &RequestHead<'_>,
        key: KeyId,
        limits: Option<&'a Limits>,
    ) -> Acquire<'a> {
        let cost = self.cost.as_ref().map_or(1, |cost| cost(&request.parts()));
        Acquire { key, cost, max_wait: self.max_wait.get(), limits }
    }

    /// The permit leaves the plan out if it can, since every thread would write to its reference
    /// count.
    #[inline]
    pub(super) fn permit(
        &self,
        plan: &Arc<Plan>,
        acquire: Acquire<'_>,
        receipt: Receipt,
    ) -> RateLimitPermit {
        let is_billed = acquire.limits.map_or_else(|| plan.is_billed(), Limits::is_billed);
        let needs_plan = self.follows_response || plan.name.is_some() || is_billed;
        RateLimitPermit::new(acquire.key, receipt, needs_plan.then(|| plan.clone()))
    }

    #[cold]
    fn admit_in_shadow(
        &self,
        plan: &Arc<Plan>,
        limiter: &Limiter,
        acquire: Acquire<'_>,
    ) -> Admission<RateLimitPermit> {
        match limiter.acquire_in_shadow(acquire) {
            Ok((receipt, would_wait)) => {
                if would_wait {
                    self.reporter.record_delayed();
                }
                Admission::Admit(self.permit(plan, acquire, receipt))
            }
            Err(refusal) => Admission::Refuse(plan.refuse(acquire.key, acquire.cost, refusal)),
        }
    }

    /// Queues or refuses a request that cannot be admitted now.
    #[inline(never)]
    fn queue_or_refuse(
        &self,
        plan: &Arc<Plan>,
        limiter: &Limiter,
        acquire: Acquire<'_>,
        attempt: Attempt,
        request: &RequestHead<'_>,
    ) -> Admission<RateLimitPermit> {
        let Acquire { key, cost, .. } = acquire;
        let waiter = match limiter.enqueue(acquire, attempt) {
            Ok(waiter) => waiter,
            Err(refusal) => return Admission::Refuse(plan.refuse(key, cost, refusal)),
        };
        let layer = self.reporter.name();
        let wait = waiter.expected_wait();
        if let Some(timeout) = request.time_left().filter(|&timeout| timeout <= wait) {
            tracing::debug!(target: "tower_weir", layer, ?wait, ?timeout, "the wait would outlast the call");
            drop(waiter);
            return Admission::Refuse(plan.refuse(
                key,
                cost,
                Refusal::new(Reason::RateLimited, wait),
            ));
        }
        tracing::debug!(target: "tower_weir", layer, cost, ?wait, "queued by the rate limit");
        self.reporter.record_delayed();
        let plan = plan.clone();
        Admission::Wait(Box::pin(async move {
            match waiter.wait().await {
                Ok(receipt) => Ok(RateLimitPermit::new(key, receipt, Some(plan))),
                Err(refusal) => Err(plan.refuse(key, cost, refusal)),
            }
        }))
    }

    /// The decision of the limits alone, which knows nothing of bans.
    // It has two callers, and the compiler would otherwise inline it into neither.
    #[inline(always)]
    pub(super) fn admit_by_limits(&self, request: &RequestHead<'_>) -> Admission<RateLimitPermit> {
        let limits = self.own_limits(request);
        let plan = self.plan_for(request, limits.as_ref());
        #[cfg_attr(not(feature = "shared"), expect(clippy::infallible_destructuring_match))]
        let limiter = match &plan.backend {
            Backend::Local(limiter) => limiter,
            #[cfg(feature = "shared")]
            Backend::Shared(shared) => {
                return self.admit_shared(plan, shared, limits.as_ref(), request);
            }
        };
        let key = match self.key_id(request) {
            Ok(key) => key,
            Err(refusal) => return Admission::Refuse(refusal.into()),
        };
        if self.plans.remembers_keys() {
            self.plans.remember(key, plan);
        }
        let acquire = self.acquire_for(request, key, limits.as_ref());
        if self.reporter.is_shadow() {
            return self.admit_in_shadow(plan, limiter, acquire);
        }
        match limiter.try_acquire(acquire) {
            Attempt::Charged(at) => {
                Admission::Admit(self.permit(plan, acquire, Receipt { cost: acquire.cost, at }))
            }
            attempt => self.queue_or_refuse(plan, limiter, acquire, attempt, request),
        }
    }
}

impl Guard for RateLimitGuard {
    type Permit = RateLimitPermit;

    const USES_PRIORITY: bool = false;

    #[inline]
    fn admit(&self, request: &RequestHead<'_>, _: Priority) -> Admission<RateLimitPermit> {
        match &self.strikes {
            None => self.admit_by_limits(request),
            Some(strikes) => self.admit_and_count_strikes(strikes, request),
        }
    }

    fn activate(&self) {
        self.plans.activate();
        self.reporter.callers().set_banning(self.strikes.is_some());
        if let Some(strikes) = &self.strikes {
            strikes.counts.activate();
        }
    }

    #[inline]
    fn key(&self) -> Option<&Key> {
        self.key.as_ref()
    }

    fn operable(&self) -> &dyn Operable {
        self
    }

    fn revoke(&self, permit: RateLimitPermit) {
        let plan = permit.plan.as_ref().unwrap_or(&self.plans.default);
        plan.backend.settle(permit.key, permit.receipt, 0);
    }

    fn gauges(&self) -> Gauges {
        let default = &self.plans.default.backend;
        let now = self.reporter.clock().now();
        let exceeded = self.plans.iter().flat_map(|plan| {
            plan.exceeded.recent(now).into_iter().map(move |limit| plan.describe(&[limit]))
        });
        let mut limits = Vec::from_iter(self.plans.iter().map(|it| it.describe(&it.limits())));
        limits.rotate_right(1); // The layer's own come first.
        Gauges {
            limits,
            exceeded: exceeded.collect(),
            #[cfg(feature = "shared")]
            on_outage: default.as_shared().map(|shared| shared.outage_mode().as_str()),
            queued: Some(self.plans.iter().map(|plan| plan.backend.waiting()).sum()),
            limit: default.limits().first().map(|limit| limit.rate().as_per_second()),
            keys: self.plans.iter().map(|plan| plan.backend.keys()).sum(),
            store_up: default.is_store_up(),
            ..Gauges::default()
        }
    }
}

impl fmt::Debug for RateLimitGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimitGuard")
            .field("default", &self.plans.default)
            .finish_non_exhaustive()
    }
}
