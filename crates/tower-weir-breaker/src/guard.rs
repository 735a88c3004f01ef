//! A layer's breakers, and finding the one for a request.

use std::hash::Hash;
use std::sync::Arc;

use http::request::Parts;
use tower_weir_core::key::{Key, KeyId, endpoint_of};
use tower_weir_core::table::{Entries, Retain, Table};
use tower_weir_core::{
    Admission, BreakerState, BuildError, Gauges, Guard, Nanos, Outcome, Priority,
};

use crate::family::Family;
use crate::{BreakerPermit, BreakerRules, CircuitBreaker};

/// A gRPC method's name comes from the caller, so only this much of it goes into events.
const LONGEST_ROUTE: usize = 200;

/// Which requests share a breaker.
#[derive(Clone, Debug, Default)]
pub(crate) enum Scope {
    #[default]
    Route,
    Key(Key),
    Everything,
}

/// A layer's running breakers, as its handle shows them.
#[derive(Debug)]
pub struct CircuitBreakerGuard {
    pub(crate) scope: Scope,
    /// For every request, or for those with no route.
    pub(crate) keyless: CircuitBreaker,
    pub(crate) keyed: Arc<Table<Entries<CircuitBreaker>>>,
}

impl CircuitBreakerGuard {
    /// The breaker of a route, such as `/users/{id}`, or of a gRPC method, made if it is new.
    pub fn breaker(&self, route: &str) -> CircuitBreaker {
        match self.scope {
            Scope::Route => self.find(KeyId::of(route), Some(route), self.now()),
            _ => self.breaker_for_key(route),
        }
    }

    /// The breaker of a key's value, made if it is new.
    pub fn breaker_for_key(&self, key: &(impl Hash + ?Sized)) -> CircuitBreaker {
        match self.scope {
            Scope::Everything => self.keyless.clone(),
            _ => self.find(KeyId::of(key), None, self.now()),
        }
    }

    /// The worst state among the breakers.
    pub fn state(&self) -> BreakerState {
        self.family().forced.get().unwrap_or_else(|| self.family().census().0)
    }

    /// The rules in force.
    pub fn rules(&self) -> BreakerRules {
        BreakerRules::clone(&self.family().rules.load())
    }

    /// Changes the rules. Each breaker keeps its state and what it has counted.
    pub fn set_rules(&self, rules: BreakerRules) -> Result<(), BuildError> {
        rules.check().map(|()| self.family().set_rules(rules))
    }

    /// Refuses every call until [`unforce`](Self::unforce).
    pub fn force_open(&self) {
        self.force(Some(BreakerState::Open));
    }

    /// Admits every call, and counts none, until [`unforce`](Self::unforce).
    pub fn force_closed(&self) {
        self.force(Some(BreakerState::Closed));
    }

    /// Returns each breaker to the state that its calls have earned.
    pub fn unforce(&self) {
        self.force(None);
    }

    /// Closes every breaker, and forgets what they have counted.
    pub fn reset(&self) {
        self.breakers().iter().for_each(CircuitBreaker::reset);
    }

    fn breakers(&self) -> Vec<CircuitBreaker> {
        let mut breakers = vec![self.keyless.clone()];
        self.keyed.for_each(|shard| breakers.extend(shard.values().map(|each| each.clone())));
        breakers
    }

    fn force(&self, state: Option<BreakerState>) {
        self.breakers().iter().for_each(CircuitBreaker::unforce);
        let family = self.family();
        family.announce(None, family.forced.set(state, family.census().0).0);
    }

    #[inline]
    pub(crate) fn family(&self) -> &Arc<Family> {
        &self.keyless.0.family
    }

    #[inline]
    fn now(&self) -> Nanos {
        self.family().reporter.clock().now()
    }

    #[inline]
    fn find(&self, key: KeyId, route: Option<&str>, now: Nanos) -> CircuitBreaker {
        self.keyed.with(key, now, |shard| match shard.ask(key) {
            Some(breaker) => breaker.clone(),
            None => self.add(shard, key, route, now),
        })
    }

    /// If the table is full of open breakers, the new one serves its call and is not kept.
    #[cold]
    fn add(
        &self,
        shard: &mut Entries<CircuitBreaker>,
        key: KeyId,
        route: Option<&str>,
        now: Nanos,
    ) -> CircuitBreaker {
        let route = route.map(|route| route.chars().take(LONGEST_ROUTE).collect::<String>().into());
        let breaker = CircuitBreaker::in_family(self.family().clone(), route);
        shard.insert(key, breaker.clone(), |breaker| breaker.worth(now));
        breaker
    }
}

impl Guard for CircuitBreakerGuard {
    type Permit = BreakerPermit;

    #[inline(always)]
    fn admit(&self, request: &Parts, _: Priority) -> Admission<BreakerPermit> {
        let now = self.now();
        let breaker = match &self.scope {
            Scope::Route => match endpoint_of(request) {
                Some(route) => self.find(KeyId::of(route), Some(route), now),
                None => self.keyless.clone(),
            },
            Scope::Key(key) => match key.id(request) {
                Ok(key) => self.find(key, None, now),
                Err(refusal) => return Admission::Refuse(refusal.into()),
            },
            Scope::Everything => self.keyless.clone(),
        };
        breaker.into_permit(now).into()
    }

    fn revoke(&self, permit: BreakerPermit) {
        permit.settle(Outcome::Neither);
    }

    fn gauges(&self) -> Gauges {
        Gauges {
            state: Some(self.state().as_str()),
            open_breakers: Some(self.family().census().1),
            keys: Some(self.keyed.keys() as u64),
            ..Gauges::default()
        }
    }
}
