//! The circuit breaker's settings.

use std::mem::discriminant;
use std::sync::Arc;

use tower_weir_core::key::Key;
use tower_weir_core::table::{DEFAULT_MAX_KEYS, KeyMap, KeyTable, check_max_keys};
use tower_weir_core::{BuildError, CommonSettings, common_settings};

use crate::family::Family;
use crate::guard::Scope;
use crate::rules::rule_methods;
use crate::{
    BreakerRules, CircuitBreaker, CircuitBreakerGuard, CircuitBreakerHandle, CircuitBreakerLayer,
};

/// More than any app has, and few enough that made-up gRPC methods take little memory.
const DEFAULT_MAX_ROUTES: usize = 16_384;

/// Settings for a [`CircuitBreakerLayer`].
#[derive(Debug, Default)]
#[must_use]
pub struct CircuitBreakerBuilder {
    settings: CommonSettings,
    rules: BreakerRules,
    scope: Scope,
    max_keys: Option<usize>,
    replaces: Option<CircuitBreakerHandle>,
}

impl CircuitBreakerBuilder {
    common_settings!();
    rule_methods!(rules);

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

    /// Takes over the breakers, statistics, name and clock of a layer that this one replaces.
    pub fn replacing(mut self, old: &CircuitBreakerHandle) -> Self {
        self.settings.replaces = Some(old.reporter().clone());
        Self { replaces: Some(old.clone()), ..self }
    }

    /// The layer, or the setting that cannot work.
    pub fn build(self) -> Result<CircuitBreakerLayer, BuildError> {
        let Self { settings, rules, scope, max_keys, replaces } = self;
        rules.check()?;
        let default_max_keys = match &scope {
            Scope::Key(key) => key.check().map(|()| DEFAULT_MAX_KEYS)?,
            Scope::Route => DEFAULT_MAX_ROUTES,
            Scope::Everything => 1,
        };
        let max_keys = check_max_keys(max_keys.unwrap_or(default_max_keys))?;
        // Breakers of another scope would never be called again, and so never close.
        let same_scope = |old: &_| discriminant(&scope) == discriminant(old);
        let (kept, dropped) = match replaces {
            Some(old) if same_scope(&old.scope) => (Some(old), None),
            other => (None, other),
        };
        let handle = settings.build(tower_weir_core::LayerKind::CircuitBreaker, |reporter| {
            dropped.inspect(|old| old.reset());
            let (keyless, keyed) = match kept {
                Some(old) => (old.keyless.clone(), old.keyed.clone()),
                None => {
                    let family = Arc::new(Family::new(reporter.clone()));
                    (
                        CircuitBreaker::in_family(family, None),
                        KeyTable::new(max_keys, KeyMap::new).into(),
                    )
                }
            };
            keyed.set_max_keys(max_keys);
            keyless.0.family.set_rules(rules);
            Ok(CircuitBreakerGuard { scope, keyless, keyed })
        });
        handle.map(CircuitBreakerLayer)
    }
}
