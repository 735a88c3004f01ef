//! The layer, its builder and its handle.

use std::hash::Hash;
use std::mem::discriminant;
use std::sync::Arc;

use parking_lot::Mutex;
use tower_weir_core::key::{self, Key, KeyId};
use tower_weir_core::table::{DEFAULT_MAX_KEYS, check_max_keys};
use tower_weir_core::{
    BreakerState, BuildError, CommonSettings, LayerKind, common_settings, guard_layer,
};

use crate::guard::{Activation, Breakers, Scope};
use crate::rules::rule_methods;
use crate::shared::Forced;
use crate::{BreakerRules, CircuitBreaker, CircuitBreakerGuard};

/// More than any app has, and few enough that made-up gRPC methods take little memory.
const DEFAULT_MAX_ROUTES: usize = 16_384;

guard_layer! {
    /// Stops calling a service that keeps failing, and answers with 503 or `UNAVAILABLE` until
    /// probes show that it is back. Each method of each axum route, and each gRPC method, has its
    /// own breaker. One caller's failures open it for that caller alone.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tower_weir_breaker::CircuitBreakerLayer;
    /// let with_defaults = CircuitBreakerLayer::new();
    ///
    /// let tuned = CircuitBreakerLayer::builder()
    ///     .failure_ratio(0.25)
    ///     .slow_call(Duration::from_secs(2))
    ///     .open_for(Duration::from_secs(30))
    ///     .build()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub struct CircuitBreakerLayer(CircuitBreakerGuard);

    /// A service behind a [`CircuitBreakerLayer`].
    pub struct CircuitBreak<S>;

    /// Reads a [`CircuitBreakerLayer`]'s statistics, and reaches its breakers as it runs.
    ///
    /// ```
    /// # use tower_weir_breaker::CircuitBreakerLayer;
    /// # use tower_weir_core::BreakerState;
    /// let handle = CircuitBreakerLayer::new().handle();
    /// handle.breaker("/orders/{id}").force_open();
    /// assert_eq!(handle.state(), BreakerState::Open);
    /// ```
    pub struct CircuitBreakerHandle;
}

impl CircuitBreakerLayer {
    /// Breakers that open when half of 20 or more calls in 10 seconds fail, or on lower traffic
    /// when 5 fail in a row. They stay open for 10 seconds, and close when 3 probes succeed.
    pub fn new() -> Self {
        Self::builder().build().expect("the default settings are valid")
    }

    /// A builder, for other rules, keys and the rest.
    pub fn builder() -> CircuitBreakerBuilder {
        CircuitBreakerBuilder::default()
    }
}

impl Default for CircuitBreakerLayer {
    fn default() -> Self {
        Self::new()
    }
}

/// Settings for a [`CircuitBreakerLayer`].
///
/// ```
/// # use tower_weir_breaker::CircuitBreakerLayer;
/// # use tower_weir_core::key;
/// let behind_a_load_balancer = CircuitBreakerLayer::builder()
///     .caller(key::client_ip().behind(["10.0.0.0/8"]))
///     .build()?;
/// # Ok::<(), tower_weir_core::BuildError>(())
/// ```
#[derive(Debug, Default)]
#[must_use]
pub struct CircuitBreakerBuilder {
    settings: CommonSettings,
    rules: BreakerRules,
    scope: Scope,
    caller: Option<Key>,
    max_keys: Option<usize>,
    forced: Option<BreakerState>,
    names_hosts: bool,
    replaces: Option<CircuitBreakerHandle>,
}

impl CircuitBreakerBuilder {
    common_settings!();
    rule_methods!(rules);

    /// Says who a call is from: the client's address by default. A breaker opens for everyone only
    /// when its callers are failing in general, so choose a key that a client cannot make up.
    pub fn caller(self, caller: impl Into<Key>) -> Self {
        Self { caller: Some(caller.into()), ..self }
    }

    /// Keeps a breaker for each key, in place of each route.
    pub fn key(self, key: impl Into<Key>) -> Self {
        Self { scope: Scope::Key(key.into()), ..self }
    }

    /// Keeps one breaker for all requests, in place of each route.
    pub fn one_for_all(self) -> Self {
        Self { scope: Scope::Everything, ..self }
    }

    /// The most breakers to hold: by default 16,384 routes or 1,048,576 keys.
    pub fn max_keys(self, max_keys: usize) -> Self {
        Self { max_keys: Some(max_keys), ..self }
    }

    /// Names a keyed breaker in events by its first request's host, which for a client is no secret.
    #[doc(hidden)]
    pub fn name_by_host(self) -> Self {
        Self { names_hosts: true, ..self }
    }

    /// Starts in this forced state, which a layer that replaces it does not inherit.
    #[doc(hidden)]
    pub fn forced(self, state: BreakerState) -> Self {
        Self { forced: Some(state), ..self }
    }

    /// Takes over the breakers, statistics, name and clock of a layer that this one replaces.
    pub fn replacing(mut self, old: &CircuitBreakerHandle) -> Self {
        self.settings.replaces = Some(old.reporter().clone());
        Self { replaces: Some(old.clone()), ..self }
    }

    /// The layer, or the setting that cannot work.
    pub fn build(self) -> Result<CircuitBreakerLayer, BuildError> {
        self.prepare().inspect(|layer| layer.0.activate())
    }

    /// The layer, which leaves the one that it replaces alone until it is activated.
    #[doc(hidden)]
    pub fn prepare(self) -> Result<CircuitBreakerLayer, BuildError> {
        let Self { settings, rules, scope, caller, max_keys, forced, names_hosts, replaces } = self;
        rules.check()?;
        let caller = caller.unwrap_or_else(|| key::client_ip().into());
        caller.check().map_err(|error| BuildError::new("caller", error.problem()))?;
        let default_max_keys = match &scope {
            Scope::Key(key) => key.check().map(|()| DEFAULT_MAX_KEYS)?,
            Scope::Route => DEFAULT_MAX_ROUTES,
            Scope::Everything => 1,
        };
        let max_keys = check_max_keys(max_keys.unwrap_or(default_max_keys))?;
        let is_built_forced = forced.is_some();
        let sets_force =
            is_built_forced || replaces.as_ref().is_some_and(|old| old.is_built_forced);
        let mut forced = Arc::new(Forced::new(forced));
        let (kept, retired) = match replaces {
            Some(old) if discriminant(&old.scope) == discriminant(&scope) => {
                if !sets_force {
                    forced = old.forced.clone();
                }
                (Some(old.breakers.clone()), None)
            }
            Some(old) => (None, Some(old.breakers.clone())),
            None => (None, None),
        };
        let handle = settings.prepare(LayerKind::CircuitBreaker, |reporter| {
            let breakers = kept
                .unwrap_or_else(|| Breakers::new(Arc::clone(reporter), rules.clone(), max_keys));
            let activation = Mutex::new(Some(Activation { rules, max_keys, sets_force, retired }));
            Ok(CircuitBreakerGuard {
                scope,
                caller,
                forced,
                is_built_forced,
                names_hosts,
                breakers,
                activation,
            })
        });
        handle.map(CircuitBreakerLayer)
    }
}

impl CircuitBreakerHandle {
    /// The breaker of a route, such as `/users/{id}`, or of a gRPC method, made if it is new.
    pub fn breaker(&self, route: &str) -> CircuitBreaker {
        match self.scope {
            Scope::Route => self.breakers.get_or_add(KeyId::of(route), Some(route)),
            Scope::Key(_) | Scope::Everything => self.breaker_for_key(route),
        }
    }

    /// The breaker of a key's value, made if it is new.
    pub fn breaker_for_key(&self, key: &(impl Hash + ?Sized)) -> CircuitBreaker {
        match self.scope {
            Scope::Route | Scope::Key(_) => self.breakers.get_or_add(KeyId::of(key), None),
            Scope::Everything => self.breakers.unkeyed.clone(),
        }
    }

    /// The worst state among the breakers.
    pub fn state(&self) -> BreakerState {
        self.breakers.shared().state()
    }

    /// The rules in force.
    pub fn rules(&self) -> BreakerRules {
        BreakerRules::clone(&self.breakers.shared().rules.load())
    }

    /// Changes the rules. Each breaker keeps its state and what it has counted.
    pub fn set_rules(&self, rules: BreakerRules) -> Result<(), BuildError> {
        rules.check().map(|()| self.breakers.shared().set_rules(rules))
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
        self.breakers.reset();
    }

    /// Closes the breakers of the routes whose names are chosen. Use it for routes that are gone:
    /// no call will come to probe their breakers.
    pub fn reset_routes(&self, is_chosen: impl Fn(&str) -> bool) {
        self.breakers.reset_routes(is_chosen);
    }
}
