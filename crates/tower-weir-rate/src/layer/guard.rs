//! The rate limit's decision.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use http::request::Parts;
use tower_weir_core::key::{Key, KeyId};
use tower_weir_core::{
    Admission, Gauges, Guard, Nanos, Priority, Reason, Refusal, RefusalResponse, Reporter,
    RequestHead, grpc, nanos,
};

use super::{Plan, RateLimitPermit};
use crate::Charge;
use crate::limiter::{Ask, Turn};

pub(super) type Cost = Box<dyn Fn(&Parts) -> u64 + Send + Sync>;
pub(super) type ChoosePlan = Box<dyn Fn(&Parts, &RateLimitGuard) -> Option<usize> + Send + Sync>;

/// A running rate limit, as its handle shows it. It dereferences to the layer's own [`Plan`].
pub struct RateLimitGuard {
    pub(super) own: Arc<Plan>,
    /// Sorted by name.
    pub(super) named: Box<[(Box<str>, Arc<Plan>)]>,
    pub(super) choose_plan: Option<ChoosePlan>,
    pub(super) key: Option<Key>,
    pub(super) cost: Option<Cost>,
    pub(super) wait: LongestWait,
    pub(super) follows_response: bool,
    pub(super) is_shared: bool,
    pub(super) reporter: Arc<Reporter>,
}

/// An optional duration that can change while requests read it.
pub(super) struct LongestWait(AtomicU64);

impl LongestWait {
    const UNSET: Nanos = Nanos::MAX;

    fn set(&self, wait: Duration) {
        self.0.store(nanos(wait).min(Self::UNSET - 1), Relaxed);
    }

    #[inline]
    pub(super) fn get(&self) -> Option<Nanos> {
        Some(self.0.load(Relaxed)).filter(|&wait| wait != Self::UNSET)
    }
}

impl From<Option<Duration>> for LongestWait {
    fn from(wait: Option<Duration>) -> Self {
        let longest = Self(Self::UNSET.into());
        wait.inspect(|&wait| longest.set(wait));
        longest
    }
}

impl RateLimitGuard {
    /// A plan that the builder added.
    pub fn plan(&self, name: &str) -> Option<&Plan> {
        self.plan_index(name).map(|index| &*self.named[index].1)
    }

    /// Changes how long a request may be delayed instead of refused.
    pub fn set_wait(&self, longest: Duration) {
        self.wait.set(longest);
    }

    pub(super) fn plan_index(&self, name: &str) -> Option<usize> {
        self.named.binary_search_by(|(other, _)| (**other).cmp(name)).ok()
    }

    fn plans(&self) -> impl Iterator<Item = &Arc<Plan>> {
        self.named.iter().map(|(_, plan)| plan).chain([&self.own])
    }

    /// The request's plan, whether its permit must hold that, and its cost.
    #[inline(always)]
    pub(super) fn plan_and_cost(&self, request: &RequestHead<'_>) -> (&Arc<Plan>, bool, u64) {
        let chosen = self.choose_plan.as_ref().and_then(|choose| choose(&request.parts(), self));
        let plan = chosen.map_or(&self.own, |index| &self.named[index].1);
        let cost = self.cost.as_ref().map_or(1, |cost| cost(&request.parts()));
        (plan, self.follows_response || chosen.is_some(), cost)
    }

    #[cold]
    fn admit_in_shadow(&self, plan: &Arc<Plan>, ask: Ask) -> Admission<RateLimitPermit> {
        let taken = plan.limiter.take_without_waiting(ask);
        if let Ok((_, true)) = taken {
            self.reporter.record_delayed();
        }
        let plan = Some(plan.clone());
        taken.map(|(charge, _)| RateLimitPermit { key: ask.key, charge, plan }).into()
    }

    #[inline(never)]
    fn hold_back(
        &self,
        plan: &Arc<Plan>,
        ask: Ask,
        turn: Turn,
        request: &RequestHead<'_>,
    ) -> Admission<RateLimitPermit> {
        let key = ask.key;
        let place = match plan.limiter.join_if_worth_it(ask, turn) {
            Ok(place) => place,
            Err(refusal) => return Admission::Refuse(deny(plan, key, refusal)),
        };
        let wait = place.expected_wait();
        if grpc::timeout(request.headers).is_some_and(|timeout| timeout <= wait) {
            drop(place);
            return Admission::Refuse(deny(plan, key, Refusal::new(Reason::RateLimited, wait)));
        }
        self.reporter.record_delayed();
        let plan = plan.clone();
        Admission::Wait(Box::pin(async move {
            match place.turn().await {
                Ok(charge) => Ok(RateLimitPermit { key, charge, plan: Some(plan) }),
                Err(refusal) => Err(deny(&plan, key, refusal)),
            }
        }))
    }
}

#[inline(never)]
pub(super) fn deny(plan: &Plan, key: KeyId, refusal: Refusal) -> RefusalResponse {
    let mut denial = RefusalResponse::from(refusal);
    plan.write_fields(key, &mut denial.headers);
    denial
}

impl Guard for RateLimitGuard {
    type Permit = RateLimitPermit;

    #[inline(always)]
    fn admit(&self, request: &RequestHead<'_>, _: Priority) -> Admission<RateLimitPermit> {
        if self.is_shared {
            return self.admit_shared(request);
        }
        let key = match &self.key {
            Some(key) => match key.id(request) {
                Ok(key) => key,
                Err(refusal) => return Admission::Refuse(refusal.into()),
            },
            None => KeyId::EVERYONE,
        };
        let (plan, follows, cost) = self.plan_and_cost(request);
        let ask = Ask { key, cost, longest_wait: self.wait.get() };
        if self.reporter.is_shadow() {
            return self.admit_in_shadow(plan, ask);
        }
        match plan.limiter.take_if_due(key, cost) {
            Turn::Now(at) => {
                let plan = follows.then(|| plan.clone());
                Admission::Admit(RateLimitPermit { key, charge: Charge { cost, at }, plan })
            }
            turn => self.hold_back(plan, ask, turn, request),
        }
    }

    fn revoke(&self, permit: RateLimitPermit) {
        permit.plan.as_ref().unwrap_or(&self.own).settle(permit.key, permit.charge, 0);
    }

    fn gauges(&self) -> Gauges {
        let limits = self.own.limits();
        Gauges {
            queued: Some(self.plans().map(|plan| plan.waiting()).sum()),
            limit: limits.first().map(|limit| limit.rate().as_per_second()),
            keys: self.plans().map(|plan| plan.keys()).sum(),
            store_up: self.own.shared.as_ref().map(|shared| shared.member().is_up()),
            ..Gauges::default()
        }
    }
}

impl Deref for RateLimitGuard {
    type Target = Plan;

    fn deref(&self) -> &Plan {
        &self.own
    }
}

impl fmt::Debug for RateLimitGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimitGuard").field("limits", &self.limits()).finish_non_exhaustive()
    }
}
