//! A layer's breakers, and finding the one for a request.

use std::sync::Arc;

use parking_lot::Mutex;
use tower_weir_core::callers::Operable;
use tower_weir_core::key::{Key, KeyId, endpoint_of};
use tower_weir_core::table::{KeyMap, KeyTable, Retain};
use tower_weir_core::{
    Admission, BreakerState, Gauges, Guard, Nanos, Outcome, Priority, Reporter, RequestHead,
};

use crate::route::Verb;
use crate::shared::{Forced, Shared};
use crate::{BreakerPermit, BreakerRules, CircuitBreaker};

/// A gRPC method's name comes from the caller, so only this much of it goes into events.
const MAX_ROUTE_NAME: usize = 200;

/// Which requests share a breaker.
#[derive(Clone, Debug, Default)]
pub(crate) enum Scope {
    #[default]
    Route,
    Key(Key),
    Everything,
}

/// What decides the requests of a [`CircuitBreakerLayer`](crate::CircuitBreakerLayer).
#[derive(Debug)]
pub struct CircuitBreakerGuard {
    pub(crate) scope: Scope,
    pub(crate) caller: Key,
    /// The layer's forced state, for its requests. The breakers have a copy, for calls made by
    /// hand, but a reload can change that only after the swap.
    pub(crate) forced: Arc<Forced>,
    pub(crate) is_built_forced: bool,
    pub(crate) names_hosts: bool,
    pub(crate) breakers: Breakers,
    pub(crate) activation: Mutex<Option<Activation>>,
}

/// The settings that a guard gives to the breakers when it takes them over. The rules live with
/// the breakers, as a [`CircuitBreaker`] that was handed out must follow them too.
#[derive(Debug)]
pub(crate) struct Activation {
    pub(crate) rules: BreakerRules,
    pub(crate) max_keys: usize,
    pub(crate) sets_force: bool,
    /// Breakers of another scope, which will never be called again and so would never close.
    pub(crate) retired: Option<Breakers>,
}

/// A layer's state, which the layer that replaces it shares.
#[derive(Clone, Debug)]
pub(crate) struct Breakers {
    /// For every request, or for those with no route.
    pub(crate) unkeyed: CircuitBreaker,
    keyed: Arc<KeyTable<KeyMap<CircuitBreaker>>>,
}

impl Breakers {
    pub(crate) fn new(reporter: Arc<Reporter>, rules: BreakerRules, max_keys: usize) -> Self {
        let shared = Shared::new(reporter);
        shared.set_rules(rules);
        let unkeyed = CircuitBreaker::sharing(Arc::new(shared), None);
        Self { unkeyed, keyed: Arc::new(KeyTable::new(max_keys, KeyMap::new)) }
    }

    #[inline]
    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.unkeyed.0.shared
    }

    pub(crate) fn get_or_add(&self, key: KeyId, route: Option<&str>) -> CircuitBreaker {
        let now = self.unkeyed.0.now();
        self.keyed.with(key, now, |shard| {
            shard.touch(key).cloned().unwrap_or_else(|| self.add(shard, key, route, now))
        })
    }

    pub(crate) fn reset(&self) {
        self.all().iter().for_each(CircuitBreaker::reset);
    }

    pub(crate) fn reset_routes(&self, is_chosen: impl Fn(&str) -> bool) {
        for breaker in self.all().iter().filter(|it| it.0.name.as_deref().is_some_and(&is_chosen)) {
            breaker.unforce();
            breaker.reset();
        }
    }

    /// Every breaker, to be used outside the table's locks.
    fn all(&self) -> Vec<CircuitBreaker> {
        let mut all = vec![self.unkeyed.clone()];
        self.keyed.for_each(|shard| all.extend(shard.values().map(|each| each.clone())));
        all
    }

    /// The breaker that decides a request.
    #[inline]
    fn find<'a>(
        &self,
        key: KeyId,
        name: impl FnOnce() -> Option<&'a str>,
        now: Nanos,
    ) -> CircuitBreaker {
        self.keyed.with(key, now, |shard| match shard.touch(key) {
            Some(breaker) => breaker.clone(),
            // While all are forced, a new breaker would count nothing and be dropped again.
            None if self.shared().forced.get().is_some() => self.unkeyed.clone(),
            None => self.add(shard, key, name(), now),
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
        let name = route.map(|route| route.chars().take(MAX_ROUTE_NAME).collect::<String>().into());
        let breaker = CircuitBreaker::sharing(self.shared().clone(), name);
        shard.insert(key, breaker.clone(), |breaker| breaker.retention(now));
        breaker
    }
}

impl CircuitBreakerGuard {
    pub(crate) fn force(&self, state: Option<BreakerState>) {
        self.breakers.all().iter().for_each(CircuitBreaker::unforce);
        let shared = self.breakers.shared();
        let earned = shared.summary().0;
        self.forced.set(state, earned);
        shared.announce(None, shared.forced.set(state, earned));
    }
}

impl Operable for CircuitBreakerGuard {
    fn force(&self, state: Option<BreakerState>) -> Option<()> {
        CircuitBreakerGuard::force(self, state);
        Some(())
    }
}

impl Guard for CircuitBreakerGuard {
    type Permit = BreakerPermit;

    const USES_PRIORITY: bool = false;

    #[inline]
    fn key(&self) -> Option<&Key> {
        if let Scope::Key(key) = &self.scope { Some(key) } else { None }
    }

    fn operable(&self) -> &dyn Operable {
        self
    }

    #[inline]
    fn admit(&self, request: &RequestHead<'_>, _: Priority) -> Admission<BreakerPermit> {
        let breakers = &self.breakers;
        let now = breakers.unkeyed.0.now();
        let (breaker, verb) = match &self.scope {
            Scope::Route => {
                if let Some(route) = endpoint_of(request) {
                    (breakers.find(KeyId::of(route), || Some(route), now), Verb::of(request.method))
                } else if let Some(mount) = request.mount() {
                    (breakers.find(KeyId::of(&mount), || None, now), Verb::of(request.method))
                } else {
                    (breakers.unkeyed.clone(), Verb::Any)
                }
            }
            Scope::Key(key) => match key.id_in(request) {
                Ok(key) => {
                    let name = || request.uri.host().filter(|_| self.names_hosts);
                    (breakers.find(key, name, now), Verb::Any)
                }
                Err(refusal) => return Admission::Refuse(refusal.into()),
            },
            Scope::Everything => (breakers.unkeyed.clone(), Verb::Any),
        };
        // With no peer address, as around a client, all calls are one caller's.
        let caller = self.caller.caller_id(request).unwrap_or(KeyId::EVERYONE);
        breaker.admit(&self.forced, verb, caller, now).into()
    }

    fn activate(&self) {
        let Some(Activation { rules, max_keys, sets_force, retired }) =
            self.activation.lock().take()
        else {
            return;
        };
        self.breakers.shared().set_rules(rules);
        self.breakers.keyed.set_max_keys(max_keys);
        if sets_force {
            self.force(self.forced.get());
        }
        if let Some(retired) = retired {
            retired.reset();
        }
    }

    fn revoke(&self, permit: BreakerPermit) {
        permit.settle(Outcome::Neither);
    }

    fn gauges(&self) -> Gauges {
        let shared = self.breakers.shared();
        Gauges {
            state: Some(shared.state().as_str()),
            open_breakers: Some(shared.summary().1),
            keys: Some(self.breakers.keyed.keys() as u64),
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
        let summary = || handle.breakers.shared().summary();
        breaker.force_open();
        assert_eq!(summary(), (BreakerState::Open, 1));
        breaker.force_closed();
        assert_eq!(summary(), (BreakerState::Closed, 0));
        breaker.unforce();
        assert_eq!(summary(), (BreakerState::Open, 1));
        breaker.force_open();
        breaker.reset();
        assert_eq!(summary(), (BreakerState::Open, 1));
        breaker.unforce();
        assert_eq!(summary(), (BreakerState::Closed, 0));
    }

    #[test]
    fn a_forced_layer_makes_no_breakers_but_minds_those_forced_otherwise() {
        let handle = CircuitBreakerLayer::new().handle();
        handle.force_open();
        handle.breaker("/spared").force_closed();
        let admits =
            |route| handle.breakers.find(KeyId::of(route), || Some(route), 0).try_acquire().is_ok();
        assert_eq!(["/spared", "/other"].map(admits), [true, false]);
        assert_eq!(handle.breakers.keyed.keys(), 1);
    }
}
