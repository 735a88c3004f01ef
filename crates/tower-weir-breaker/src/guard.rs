//! A layer's breakers, and finding the one for a request.

use std::hash::Hash;
use std::sync::Arc;

use tower_weir_core::key::{Key, KeyId, endpoint_of};
use tower_weir_core::table::{KeyMap, KeyTable, Retain};
use tower_weir_core::{
    Admission, BreakerState, BuildError, Gauges, Guard, Nanos, Outcome, Priority, RequestHead,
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
    pub(crate) keyed: Arc<KeyTable<KeyMap<CircuitBreaker>>>,
}

impl CircuitBreakerGuard {
    /// The breaker of a route, such as `/users/{id}`, or of a gRPC method, made if it is new.
    pub fn breaker(&self, route: &str) -> CircuitBreaker {
        match self.scope {
            Scope::Route => self.find_or_add(KeyId::of(route), Some(route)),
            _ => self.breaker_for_key(route),
        }
    }

    /// The breaker of a key's value, made if it is new.
    pub fn breaker_for_key(&self, key: &(impl Hash + ?Sized)) -> CircuitBreaker {
        match self.scope {
            Scope::Everything => self.keyless.clone(),
            _ => self.find_or_add(KeyId::of(key), None),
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
        family.announce(None, family.forced.set(state, family.census().0));
    }

    #[inline]
    pub(crate) fn family(&self) -> &Arc<Family> {
        &self.keyless.0.family
    }

    #[inline]
    fn now(&self) -> Nanos {
        self.family().reporter.clock().now()
    }

    fn find_or_add(&self, key: KeyId, route: Option<&str>) -> CircuitBreaker {
        let now = self.now();
        self.keyed.with(key, now, |shard| {
            shard.touch(key).cloned().unwrap_or_else(|| self.add(shard, key, route, now))
        })
    }

    /// The breaker that decides a request.
    #[inline]
    fn find(&self, key: KeyId, route: Option<&str>, now: Nanos) -> CircuitBreaker {
        self.keyed.with(key, now, |shard| match shard.touch(key) {
            Some(breaker) => breaker.clone(),
            // While all are forced, a new breaker would count nothing and be dropped again.
            None if self.family().forced.get().is_some() => self.keyless.clone(),
            None => self.add(shard, key, route, now),
        })
    }

    /// If the table is full of open breakers, the new one serves its call and is not kept.
    #[cold]
    fn add(
        &self,
        shard: &mut KeyMap<CircuitBreaker>,
        key: KeyId,
        route: Option<&str>,
        now: Nanos,
    ) -> CircuitBreaker {
        let route = route.map(|route| route.chars().take(LONGEST_ROUTE).collect::<String>().into());
        let breaker = CircuitBreaker::in_family(self.family().clone(), route);
        shard.insert(key, breaker.clone(), |breaker| breaker.retention(now));
        breaker
    }
}

impl Guard for CircuitBreakerGuard {
    type Permit = BreakerPermit;

    #[inline(always)]
    fn admit(&self, request: &RequestHead<'_>, _: Priority) -> Admission<BreakerPermit> {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::CircuitBreakerLayer;

    #[test]
    fn a_forced_breaker_is_counted_once_and_in_its_forced_state() {
        let handle =
            CircuitBreakerLayer::builder().consecutive_failures(1).build().unwrap().handle();
        let breaker = handle.breaker("/");
        breaker.try_acquire().unwrap().settle(Outcome::Failure);
        let census = || handle.family().census();
        breaker.force_open();
        assert_eq!(census(), (BreakerState::Open, 1));
        breaker.force_closed();
        assert_eq!(census(), (BreakerState::Closed, 0));
        breaker.unforce();
        assert_eq!(census(), (BreakerState::Open, 1));
        breaker.force_open();
        breaker.reset();
        assert_eq!(census(), (BreakerState::Open, 1));
        breaker.unforce();
        assert_eq!(census(), (BreakerState::Closed, 0));
    }

    #[test]
    fn a_forced_layer_makes_no_breakers_but_minds_those_forced_otherwise() {
        let handle = CircuitBreakerLayer::new().handle();
        handle.force_open();
        handle.breaker("/spared").force_closed();
        let admits = |route| handle.find(KeyId::of(route), Some(route), 0).try_acquire().is_ok();
        assert_eq!(["/spared", "/other"].map(admits), [true, false]);
        assert_eq!(handle.keyed.keys(), 1);
    }
}
