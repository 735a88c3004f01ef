//! The public [`Monitor`], and the thread that samples its layers.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{fmt, thread};

use parking_lot::Mutex;
use tokio::runtime;
use tokio::time::{Instant, MissedTickBehavior};
use tower_weir_core::{AnyHandle, BuildError, EventKind};

use crate::alert::Subscriber;
use crate::metrics::{self, Facade, Scope};
use crate::operate::{self, PolicyVersion};
use crate::registry::{GroupId, IN_CODE, Registry};
use crate::{Alert, Changes, Meter, TrafficLayer, Webhook, page};

const TICK: Duration = Duration::from_secs(1);

/// Watches layers: exports their metrics, raises alerts and serves the admin page.
///
/// Clones share everything. The work happens on a thread of its own, so it goes on while the
/// app's runtime is overloaded, and a monitor can be made before there is a runtime.
///
/// ```
/// # use tower_weir_monitor::Monitor;
/// let monitor = Monitor::new();
/// monitor.on_alert(|alert| eprintln!("{alert}"));
/// let app: axum::Router = axum::Router::new().nest_service("/weir", monitor.router());
/// ```
#[derive(Clone)]
pub struct Monitor {
    registry: Arc<Mutex<Registry>>,
    runtime: runtime::Handle,
}

impl Monitor {
    /// Starts a monitor that watches nothing yet.
    ///
    /// # Panics
    ///
    /// If the system cannot give it a thread, as `std::thread::spawn` does.
    pub fn new() -> Self {
        let registry = Arc::new(Mutex::new(Registry::default()));
        let runtime = runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .expect("the system should have the descriptors for the monitor's runtime");
        let monitor = Self { registry, runtime: runtime.handle().clone() };
        let registry = Arc::downgrade(&monitor.registry);
        thread::Builder::new()
            .name("weir-monitor".into())
            .spawn(move || runtime.block_on(tick_while_held(registry)))
            .expect("the system should have a thread for the monitor");
        monitor
    }

    /// Watches a layer, given as `&layer` or by its handle, until the process ends.
    ///
    /// A layer that replaces a watched one takes its place. Metrics and alerts go on if the monitor
    /// is dropped.
    pub fn watch(&self, layer: impl Into<AnyHandle>) -> &Self {
        let mut registry = self.registry.lock();
        layer.into().into_parts().for_each(|part| registry.watch(part));
        // A cycle, on purpose: alerts must not stop because a set-up function returned.
        registry.keep_alive.get_or_insert_with(|| self.clone());
        self
    }

    /// A layer that counts requests, statuses and latency for each axum route or gRPC method, and
    /// so lets the monitor see a route that is failing.
    ///
    /// Add it last, so that it is outermost and counts the other layers' refusals.
    ///
    /// ```
    /// # use axum::{Router, routing::get};
    /// # use tower_weir_monitor::Monitor;
    /// let monitor = Monitor::new();
    /// let app: Router = Router::new().route("/users/{id}", get("Hello")).layer(monitor.layer());
    /// ```
    pub fn layer(&self) -> TrafficLayer {
        let mut registry = self.registry.lock();
        registry.keep_alive.get_or_insert_with(|| self.clone());
        TrafficLayer(registry.app_routes.clone())
    }

    /// Calls `callback` when an alert fires and when it is resolved.
    ///
    /// Each callback has a thread to itself and may block. If this is called inside a tokio
    /// runtime, the callback may spawn tasks on it.
    pub fn on_alert(&self, callback: impl FnMut(&Alert) + Send + 'static) -> &Self {
        let mut registry = self.registry.lock();
        let subscriber = Subscriber::callback(callback, registry.event_log.clone());
        registry.group(IN_CODE).subscribers.push(subscriber);
        self
    }

    /// Posts alerts to `webhook`.
    pub fn alert_to(&self, webhook: Webhook) -> &Self {
        self.registry.lock().subscribe(IN_CODE, webhook, &self.runtime);
        self
    }

    /// Raises an alert when a rule refuses more than this share of its requests, from 0 to 1.
    /// The default is a half. A [`Webhook`] can have a share of its own.
    pub fn set_refused_share(&self, share: f64) -> Result<&Self, BuildError> {
        self.registry.lock().refused_share = BuildError::check_share("refused_share", share)?;
        Ok(self)
    }

    /// Lets whoever has `token` reset and block keys, force breakers and set the share that is
    /// refused at random, on the page or through the API. Without one, nothing can be changed.
    ///
    /// Fingerprints are keyed by it, so give every instance the same long, random token.
    pub fn set_admin_token(&self, token: impl AsRef<str>) -> Result<&Self, BuildError> {
        self.registry.lock().admin_token.set(token.as_ref())?;
        Ok(self)
    }

    /// The admin page at `/`, its API under `/api`, and Prometheus text at `/metrics`. Mount it
    /// with `nest_service`.
    ///
    /// It shows rule names, routes and traffic to whoever can reach it. Changes need the
    /// [admin token](Self::set_admin_token).
    pub fn router<S: Clone + Send + Sync + 'static>(&self) -> axum::Router<S> {
        page::router(self.clone()).merge(operate::router(self.clone()))
    }

    /// Every metric as it is now, in Prometheus's text format.
    pub fn prometheus(&self) -> String {
        let mut registry = self.registry.lock();
        registry.adopt_app_routes();
        let mut metrics = registry.metrics(Scope::All);
        drop(registry);
        metrics.refresh();
        metrics::text(&metrics)
    }

    /// Adds a source of rules that change, such as a policy file. Its reload alerts carry `name`.
    pub fn source(&self, name: &str) -> RuleSource {
        RuleSource { id: self.registry.lock().add_group(name), monitor: self.clone() }
    }

    pub(crate) fn read<T>(&self, read: impl FnOnce(&Registry) -> T) -> T {
        read(&self.registry.lock())
    }
}

impl Default for Monitor {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Monitor").finish_non_exhaustive()
    }
}

async fn tick_while_held(registry: Weak<Mutex<Registry>>) {
    let mut ticks = tokio::time::interval_at(Instant::now() + TICK, TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut facade = Facade::default();
    let mut last = Instant::now();
    loop {
        ticks.tick().await;
        let Some(registry) = registry.upgrade() else { return };
        let now = Instant::now();
        let elapsed = now - std::mem::replace(&mut last, now);
        // The app's listeners and recorder run in here. Their panic, which the panic hook has
        // reported, must not end the alerts.
        let _ = catch_unwind(AssertUnwindSafe(|| {
            Registry::tick(&registry, elapsed);
            let registry = registry.lock();
            let scope = facade.next_scope(registry.generation);
            let metrics = registry.metrics(scope);
            drop(registry);
            facade.publish(&metrics, scope);
        }));
    }
}

/// Rules and webhooks that are replaced together, as a policy file's are. Dropping it takes them
/// out of its [`Monitor`].
#[derive(Debug)]
pub struct RuleSource {
    id: GroupId,
    monitor: Monitor,
}

impl RuleSource {
    /// Puts these in place of what the source had.
    ///
    /// A layer that replaces another keeps its history and alerts. A webhook with the same URL
    /// and format as before is not sent its firing alerts again.
    pub fn replace(
        &self,
        rules: impl IntoIterator<Item = AnyHandle>,
        webhooks: impl IntoIterator<Item = Webhook>,
    ) {
        // The iterators may run the app's code, so they are drained before the lock is taken.
        let rules = Vec::from_iter(rules);
        let webhooks = Vec::from_iter(webhooks);
        let mut registry = self.monitor.registry.lock();
        registry.set_rules(self.id, rules);
        let subscribers = &mut registry.group(self.id).subscribers;
        subscribers.retain(|old| webhooks.iter().any(|webhook| old.posts_to(webhook)));
        for webhook in webhooks {
            registry.subscribe(self.id, webhook, &self.monitor.runtime);
        }
    }

    /// Puts these meters, one for each route and upstream, in place of those that the source had.
    /// Its rules are then taken to be the upstreams' breakers, each named like its upstream.
    #[doc(hidden)]
    pub fn replace_routes(&self, meters: Vec<Arc<Meter>>) {
        let mut registry = self.monitor.registry.lock();
        let group = registry.group(self.id);
        group.routes.set(meters);
        group.is_upstreams = true;
    }

    /// Names the changed routes, and the settings that wait for a restart, in the next `Reloaded`.
    #[doc(hidden)]
    pub fn describe_reload(&self, routes: Changes, needs_restart: Vec<String>) {
        let mut registry = self.monitor.registry.lock();
        registry.route_changes = routes;
        registry.needs_restart = needs_restart;
    }

    /// Shows which version of the source is in effect, as a hash of its `text`. Call it after
    /// [`replace`](Self::replace), so that shared rules tell their other instances.
    pub fn set_version(&self, text: &str) {
        let mut registry = self.monitor.registry.lock();
        let group = registry.group(self.id);
        let version = PolicyVersion::of(text, group.version.take());
        for rule in &group.rules {
            rule.handle.reporter().callers().set_own_version(version.0.clone());
        }
        group.version = Some(version);
    }

    /// Shows an event on the page. `ReloadFailed` fires an alert, and `Reloaded` resolves it.
    pub fn report(&self, event: &EventKind) {
        self.monitor.registry.lock().report(self.id, event);
    }
}

impl Drop for RuleSource {
    fn drop(&mut self) {
        let mut registry = self.monitor.registry.lock();
        registry.generation += 1;
        let group = registry.groups.remove(&self.id);
        // Dropping its layers may run the app's code.
        drop(registry);
        drop(group);
    }
}
