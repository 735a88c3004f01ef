//! The layer and its builder.

use std::time::Duration;

use tower_weir_concurrency::Caller;
use tower_weir_concurrency::gate::Gate;
use tower_weir_core::key::Key;
use tower_weir_core::{BuildError, CommonSettings, common_settings, guard_layer};

use crate::governor::{Bounds, Governor};
use crate::{LoadShedGuard, LoadShedder};

guard_layer! {
    /// Keeps an overloaded service doing all the work it can, and refuses the rest.
    ///
    /// It needs no settings. It refuses only after showing by experiment that latency rises and
    /// falls with concurrency, and it lets [health checks](tower_weir_core::is_health_check) pass.
    ///
    /// ```
    /// # use tower_weir_core::{Priority, key};
    /// # use tower_weir_shed::LoadShedLayer;
    /// let plain = LoadShedLayer::new();
    /// let fair = LoadShedLayer::builder()
    ///     .priority(|request| match request.uri.path() {
    ///         "/pay" => Priority::Critical,
    ///         _ => Priority::Normal,
    ///     })
    ///     .tenant(key::header("x-tenant"))
    ///     .build()?;
    /// # Ok::<(), tower_weir_core::BuildError>(())
    /// ```
    pub struct LoadShedLayer(LoadShedGuard);

    /// A service behind a [`LoadShedLayer`].
    pub struct LoadShed<S>;

    /// Reads a [`LoadShedLayer`]'s statistics and changes its settings as it runs.
    pub struct LoadShedHandle;
}

impl LoadShedLayer {
    /// A shedder with no bounds of the operator's.
    pub fn new() -> Self {
        Self::builder().build().expect("the default settings are valid")
    }

    /// A layer with more settings.
    pub fn builder() -> LoadShedBuilder {
        let mut settings = CommonSettings::default();
        settings.skip_by_head(|request| request.is_health_check());
        LoadShedBuilder { bounds: Bounds::default(), tenant: None, replaces: None, settings }
    }

    /// The same slots and queue, for work that does not go through tower.
    pub fn shedder(&self) -> LoadShedder {
        LoadShedder(self.handle())
    }
}

impl Default for LoadShedLayer {
    fn default() -> Self {
        Self::new()
    }
}

/// The settings of a [`LoadShedLayer`].
#[derive(Clone, Debug)]
#[must_use]
pub struct LoadShedBuilder {
    bounds: Bounds,
    tenant: Option<Key>,
    replaces: Option<LoadShedHandle>,
    settings: CommonSettings,
}

impl LoadShedBuilder {
    common_settings!();

    /// Within a priority, waiters with different values of this key take turns.
    pub fn tenant(mut self, tenant: impl Into<Key>) -> Self {
        self.tenant = Some(tenant.into());
        self
    }

    /// Always lets this many requests be in flight.
    pub fn min_limit(mut self, min_limit: usize) -> Self {
        self.bounds.range.least = min_limit;
        self
    }

    /// Never lets more than this many requests be in flight.
    pub fn max_limit(mut self, max_limit: usize) -> Self {
        self.bounds.range.greatest = max_limit;
        self
    }

    /// Lets this many requests wait. The default is 100,000.
    pub fn queue(mut self, queue: usize) -> Self {
        self.bounds.queue = queue;
        self
    }

    /// Refuses a request that has waited this long, overload or not. The default is 30 seconds.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.bounds.wait = wait;
        self
    }

    /// Takes over the slots, waiters, measurements, name, clock and counts of a running layer,
    /// under these settings.
    pub fn replacing(mut self, old: &LoadShedHandle) -> Self {
        self.settings.replaces = Some(old.reporter().clone());
        self.replaces = Some(old.clone());
        self
    }

    /// The layer, or an error that names the bad setting.
    pub fn build(self) -> Result<LoadShedLayer, BuildError> {
        self.prepare().inspect(|layer| layer.0.activate())
    }

    /// As `build`, but the layer being replaced is not affected until this one is activated.
    #[doc(hidden)]
    pub fn prepare(self) -> Result<LoadShedLayer, BuildError> {
        let Self { bounds, tenant, replaces, settings } = self;
        bounds.check()?;
        Caller::check_tenant(tenant.as_ref())?;
        let handle = settings.prepare(tower_weir_core::LayerKind::LoadShed, |reporter| {
            let new_gate = || Gate::new(Governor::new(bounds, reporter), reporter);
            let gate = replaces.map_or_else(new_gate, |old| old.gate.clone());
            Ok(LoadShedGuard { gate, bounds, tenant, reporter: reporter.clone() })
        })?;
        Ok(LoadShedLayer(handle))
    }
}
