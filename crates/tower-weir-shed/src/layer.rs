//! The layer and its builder.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use tower_weir_concurrency::Caller;
use tower_weir_core::key::{self, Key};
use tower_weir_core::{BuildError, CommonSettings, LayerKind, common_settings, guard_layer};

use crate::limits::Limits;
use crate::shared::Shared;
use crate::{LoadShedGuard, LoadShedder};

guard_layer! {
    /// Keeps an overloaded service doing all the work it can, and refuses the rest.
    ///
    /// It needs no settings. Each route has a limit of its own, nobody is refused until callers are
    /// seen to run out of time, and [health checks](tower_weir_core::is_health_check) always pass.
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
    ///
    /// ```
    /// # use tower_weir_shed::LoadShedLayer;
    /// let handle = LoadShedLayer::new().handle();
    /// handle.set_limits(4, 500)?;
    /// for route in handle.stats().now.routes {
    ///     println!("{} is {}: {}", route.name, route.state, route.cause);
    /// }
    /// # Ok::<(), tower_weir_core::BuildError>(())
    /// ```
    pub struct LoadShedHandle;
}

impl LoadShedLayer {
    /// A shedder with the default settings.
    pub fn new() -> Self {
        Self::builder().build().expect("the default settings are valid")
    }

    /// A layer with more settings.
    pub fn builder() -> LoadShedBuilder {
        LoadShedBuilder {
            limits: Limits::default(),
            key: None,
            tenant: key::client_ip().into(),
            counts_body: false,
            health_checks: None,
            replaces: None,
            settings: CommonSettings::default(),
        }
    }

    /// The same shedder, for work that does not go through tower. That work has one window.
    pub fn shedder(&self) -> LoadShedder {
        LoadShedder(self.handle())
    }
}

impl Default for LoadShedLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl LoadShedHandle {
    /// Changes [`min_limit`](LoadShedBuilder::min_limit) and [`max_limit`](LoadShedBuilder::max_limit).
    pub fn set_limits(&self, min_limit: usize, max_limit: usize) -> Result<(), BuildError> {
        self.shared.change_limits(|limits| *limits = Limits { min_limit, max_limit, ..*limits })
    }

    /// Changes how many requests may wait. Those already waiting keep their places.
    pub fn set_queue(&self, queue: usize) -> Result<(), BuildError> {
        self.shared.change_limits(|limits| limits.queue = queue)
    }

    /// Changes the longest wait.
    pub fn set_wait(&self, wait: Duration) -> Result<(), BuildError> {
        self.shared.change_limits(|limits| limits.wait = Some(wait))
    }
}

#[derive(Clone)]
struct HealthChecks(Arc<dyn Fn(&Parts) -> bool + Send + Sync>);

impl fmt::Debug for HealthChecks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HealthChecks").finish_non_exhaustive()
    }
}

/// The settings of a [`LoadShedLayer`].
///
/// ```
/// # use std::time::Duration;
/// # use tower_weir_shed::LoadShedLayer;
/// // For a model server, which does its work while it streams the answer.
/// let layer = LoadShedLayer::builder().count_body(true).wait(Duration::from_secs(5)).build()?;
/// # Ok::<(), tower_weir_core::BuildError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct LoadShedBuilder {
    limits: Limits,
    key: Option<Key>,
    tenant: Key,
    counts_body: bool,
    health_checks: Option<HealthChecks>,
    replaces: Option<LoadShedHandle>,
    settings: CommonSettings,
}

impl LoadShedBuilder {
    common_settings!();

    /// Keeps a window for each value of this key, in place of one for each route.
    ///
    /// Use a key with few values that callers cannot invent, such as the database that a request needs.
    pub fn key(mut self, key: impl Into<Key>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Says who the caller is. Within a priority, tenants take turns and the quiet ones go first, and
    /// one tenant's timeouts get no other refused. The default is the peer's address.
    pub fn tenant(mut self, tenant: impl Into<Key>) -> Self {
        self.tenant = tenant.into();
        self
    }

    /// With `true`, a request holds its slot until its response body ends, not only until the head.
    ///
    /// Use it where the work is done while the answer streams. Leave it off for event streams and
    /// downloads, whose length is up to the caller.
    pub fn count_body(mut self, count_body: bool) -> Self {
        self.counts_body = count_body;
        self
    }

    /// Says which requests are health checks, which always pass. The default is
    /// [`is_health_check`](tower_weir_core::is_health_check).
    pub fn health_checks(
        mut self,
        is_one: impl Fn(&Parts) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.health_checks = Some(HealthChecks(Arc::new(is_one)));
        self
    }

    /// Always lets each route have this many requests in flight.
    pub fn min_limit(mut self, min_limit: usize) -> Self {
        self.limits.min_limit = min_limit;
        self
    }

    /// Never lets more than this many requests be in flight, over all routes.
    pub fn max_limit(mut self, max_limit: usize) -> Self {
        self.limits.max_limit = max_limit;
        self
    }

    /// Lets this many requests wait, over all routes. The default is 100,000.
    pub fn queue(mut self, queue: usize) -> Self {
        self.limits.queue = queue;
        self
    }

    /// Refuses a request that has waited this long, and takes that as a caller's timeout.
    ///
    /// The default is 30 seconds, or a hundred times the route's latency if that is longer.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.limits.wait = Some(wait);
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

    /// Builds the layer without affecting the one that it replaces, until it is activated.
    #[doc(hidden)]
    pub fn prepare(self) -> Result<LoadShedLayer, BuildError> {
        let Self { limits, key, tenant, counts_body, health_checks, replaces, mut settings } = self;
        match health_checks {
            Some(HealthChecks(is_one)) => settings.skip(move |request| is_one(request)),
            None => settings.skip_by_head(|request| request.is_health_check()),
        }
        limits.check()?;
        key.as_ref().map_or(Ok(()), Key::check)?;
        Caller::check_tenant(Some(&tenant))?;
        let handle = settings.prepare(LayerKind::LoadShed, |reporter| {
            let shared = match replaces {
                Some(old) => old.shared.clone(),
                None => Shared::new(reporter, limits),
            };
            Ok(LoadShedGuard { shared, limits, key, tenant, counts_body })
        })?;
        Ok(LoadShedLayer(handle))
    }
}
