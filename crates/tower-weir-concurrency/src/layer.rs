//! The layer and its builder.

use std::sync::Arc;
use std::time::Duration;

use tower_weir_core::key::Key;
use tower_weir_core::table::{DEFAULT_MAX_KEYS, check_max_keys};
use tower_weir_core::{BuildError, CommonSettings, common_settings, guard_layer};

use crate::bounds::Bounds;
use crate::gate::Gate;
use crate::gates::Gates;
use crate::guard::Scope;
use crate::{Caller, ConcurrencyGuard, ConcurrencyLimiter};

guard_layer! {
    /// Lets at most so many requests be in flight, each until its response body ends.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tower_weir_concurrency::ConcurrencyLayer;
    /// let refusing = ConcurrencyLayer::new(512);
    /// let queueing = ConcurrencyLayer::builder(64).queue(256).wait(Duration::from_secs(1)).build()?;
    /// # Ok::<(), tower_weir_core::BuildError>(())
    /// ```
    pub struct ConcurrencyLayer(ConcurrencyGuard);

    /// A service behind a [`ConcurrencyLayer`].
    pub struct Concurrency<S>;

    /// Reads a [`ConcurrencyLayer`]'s statistics and changes its settings as it runs.
    pub struct ConcurrencyHandle;
}

impl ConcurrencyLayer {
    /// One limit for all requests, with no queue. A `max` of 0 admits nothing.
    pub fn new(max: usize) -> Self {
        Self::builder(max).build().expect("the default settings are valid")
    }

    /// A layer with more settings.
    pub fn builder(max: usize) -> ConcurrencyBuilder {
        ConcurrencyBuilder {
            bounds: Bounds { max, queue: None, wait: None },
            key: None,
            max_keys: DEFAULT_MAX_KEYS,
            tenant: None,
            replaces: None,
            settings: CommonSettings::default(),
        }
    }

    /// The same slots and queue, for work that does not go through tower.
    pub fn limiter(&self) -> ConcurrencyLimiter {
        ConcurrencyLimiter::sharing(self.handle())
    }
}

/// The settings of a [`ConcurrencyLayer`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ConcurrencyBuilder {
    bounds: Bounds,
    key: Option<Key>,
    max_keys: usize,
    tenant: Option<Key>,
    replaces: Option<ConcurrencyHandle>,
    settings: CommonSettings,
}

impl ConcurrencyBuilder {
    common_settings!();

    /// Lets this many requests wait for a slot, for 10 seconds unless [`wait`](Self::wait) is set.
    pub fn queue(mut self, queue: usize) -> Self {
        self.bounds.queue = Some(queue);
        self
    }

    /// Lets requests wait this long for a slot, 1,024 of them unless [`queue`](Self::queue) is set.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.bounds.wait = Some(wait);
        self
    }

    /// Gives each key its own slots and its own queue.
    pub fn key(mut self, key: impl Into<Key>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// The most keys kept in memory. Keys that hold a slot are never dropped.
    pub fn max_keys(mut self, max_keys: usize) -> Self {
        self.max_keys = max_keys;
        self
    }

    /// Within a priority, waiters with different values of this key take turns.
    pub fn tenant(mut self, tenant: impl Into<Key>) -> Self {
        self.tenant = Some(tenant.into());
        self
    }

    /// Takes over the slots, waiters, name, clock and counts of a running layer, under these
    /// settings. Slots start afresh if only one of the two layers has a key.
    pub fn replacing(mut self, old: &ConcurrencyHandle) -> Self {
        self.settings.replaces = Some(old.reporter().clone());
        self.replaces = Some(old.clone());
        self
    }

    /// The layer, or an error that names the bad setting.
    pub fn build(self) -> Result<ConcurrencyLayer, BuildError> {
        let Self { bounds, key, max_keys, tenant, replaces, settings } = self;
        check_max_keys(max_keys)?;
        key.iter().try_for_each(Key::check)?;
        Caller::check_tenant(tenant.as_ref())?;
        let handle = settings.build(tower_weir_core::LayerKind::Concurrency, |reporter| {
            let scope = match (key, replaces.as_ref().map(|old| &old.scope)) {
                (None, Some(Scope::Overall(gate))) => Scope::Overall(gate.clone()),
                (None, _) => Scope::Overall(Gate::new(bounds, reporter)),
                (Some(key), Some(Scope::PerKey(_, gates))) => {
                    gates.table.set_max_keys(max_keys);
                    Scope::PerKey(key, gates.clone())
                }
                (Some(key), _) => Scope::PerKey(key, Arc::new(Gates::new(bounds, max_keys))),
            };
            Ok(ConcurrencyGuard { scope, tenant, reporter: reporter.clone() })
        })?;
        handle.change_bounds(|old| *old = bounds);
        Ok(ConcurrencyLayer(handle))
    }
}
