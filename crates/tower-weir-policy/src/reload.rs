//! Replacing the version of a policy that serves, and reporting how that went.
//!
//! A reload builds the next [`Version`], swaps it in with one atomic store, and then activates it.
//! Requests never take a lock for any of this. `ARCHITECTURE.md` has the whole design.

use std::collections::HashSet;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use parking_lot::{Mutex, ReentrantMutex};
use tower_weir_config::{PolicyError, PolicyFile, WatchList, Watcher};
use tower_weir_core::{EventKind, Reporter};
use tower_weir_monitor::{Monitor, RuleSource};

use crate::callers::CallerFiles;
use crate::rule::AnyRule;
use crate::rule_set::RuleSet;
use crate::version::Version;
use crate::{PolicyBuilder, lint};

/// What lasts through all the versions of one policy.
pub(crate) struct Reloader {
    pub(crate) reporter: Arc<Reporter>,
    in_code: PolicyBuilder,
    /// The path of its file, if it has one.
    path: Option<String>,
    latest: ArcSwap<Version>,
    monitoring: OnceLock<Monitoring>,
    /// Follows the `callers` files of the latest version.
    callers_watcher: Mutex<Option<Watcher>>,
    /// Whether the last reload of the policy itself failed.
    is_stale: AtomicBool,
    /// Puts reloads in order. It is reentrant because a listener that a reload calls may reload.
    reloading: ReentrantMutex<()>,
}

/// A policy's monitor, and the source through which that gets its rules.
struct Monitoring {
    monitor: Monitor,
    source: Mutex<RuleSource>,
}

impl Reloader {
    pub(crate) fn new(in_code: PolicyBuilder, file: &PolicyFile, reporter: &Arc<Reporter>) -> Self {
        // One layer may be given for several matches. Its events are still reported once.
        let mut seen = HashSet::new();
        let rules = in_code.rules.iter().map(|(_, rule)| rule);
        let rules: Vec<_> =
            rules.filter(|rule| seen.insert(Arc::as_ptr(rule.reporter()))).collect();
        for listener in in_code.listeners.iter().cloned() {
            for rule in &rules {
                let listener = listener.clone();
                rule.any_handle().on_event(move |event| listener(event));
            }
            reporter.on_change(move |event| listener(event));
        }
        Self {
            reporter: reporter.clone(),
            in_code,
            path: file.source.path().map(|path| path.display().to_string()),
            latest: ArcSwap::default(),
            monitoring: OnceLock::new(),
            callers_watcher: Mutex::default(),
            is_stale: false.into(),
            reloading: ReentrantMutex::default(),
        }
    }

    pub(crate) fn rules(&self) -> Arc<RuleSet> {
        self.latest.load().set.clone()
    }

    /// Builds the next version, and logs what in the file is valid but has no effect.
    pub(crate) fn prepare(&self, file: &PolicyFile) -> Result<Version, PolicyError> {
        let version = Version::build(file, &self.in_code, &self.latest.load_full())?;
        for warning in lint::warnings(file) {
            tracing::warn!(target: "tower_weir", "{warning}");
        }
        if let Some(context) = &version.context {
            context.fetch_keys();
        }
        Ok(version)
    }

    /// Makes `version`, which requests already meet, the latest.
    pub(crate) fn commit(self: &Arc<Self>, mut version: Version) {
        let _in_order = self.reloading.lock();
        let callers = version.context.as_ref().map(|context| context.callers.clone());
        let watched = std::mem::take(&mut version.watched);
        *self.callers_watcher.lock() = self.watch_callers(callers.unwrap_or_default(), watched);
        let version = Arc::new(version);
        self.latest.store(version.clone());
        version.activate();
    }

    fn watch_callers(
        self: &Arc<Self>,
        callers: CallerFiles,
        watched: WatchList,
    ) -> Option<Watcher> {
        if callers.is_empty() {
            return None;
        }
        // Weak, since the thread ends only when this drops its watcher.
        let reloader = Arc::downgrade(self);
        let watcher = watched.watch(move |watched| {
            if let Some(result) = callers.reload(watched)
                && let Some(reloader) = reloader.upgrade()
            {
                reloader.announce(result.as_ref().err());
            }
        });
        let warn = |error| tracing::error!(target: "tower_weir", "cannot watch `callers`: {error}");
        watcher.map_err(warn).ok()
    }

    /// Builds `file`, stores its rules in `serving`, and activates them.
    pub(crate) fn load(
        self: &Arc<Self>,
        file: &PolicyFile,
        serving: &ArcSwap<RuleSet>,
    ) -> Result<(), PolicyError> {
        let _in_order = self.reloading.lock();
        // If a listener is reloading from within an activation, finish that one first. Otherwise
        // the rest of it would later put older numbers over this version's.
        self.latest.load_full().activate();
        let version = self.prepare(file)?;
        serving.store(version.set.clone());
        self.commit(version);
        Ok(())
    }

    /// Loads a file that may not have parsed, and reports the result.
    pub(crate) fn reload(
        self: &Arc<Self>,
        file: Result<PolicyFile, PolicyError>,
        serving: &ArcSwap<RuleSet>,
    ) -> Result<(), PolicyError> {
        let _in_order = self.reloading.lock();
        let result = file.and_then(|file| self.load(&file, serving));
        self.report(result.as_ref().err());
        result
    }

    /// Reports how a reload of the policy itself ended.
    pub(crate) fn report(&self, failure: Option<&PolicyError>) {
        self.is_stale.store(failure.is_some(), Relaxed);
        self.announce(failure);
    }

    /// Tells the monitor, the log and the listeners how a reload of any file ended.
    fn announce(&self, failure: Option<&PolicyError>) {
        let event = match failure {
            Some(error) => EventKind::ReloadFailed { cause: error.to_string() },
            None => EventKind::Reloaded,
        };
        self.update_monitor();
        // A good `callers` file must not resolve the alert about a bad policy.
        let is_news = failure.is_some() || !self.is_stale.load(Relaxed);
        if is_news && let Some(monitoring) = self.monitoring.get() {
            monitoring.source.lock().report(&event);
        }
        self.reporter.emit(event);
    }

    pub(crate) fn monitor(&self) -> Monitor {
        self.publish().monitor.clone()
    }

    /// A monitor has a thread, so a policy with no file and no alerts starts none until it is
    /// asked for one.
    pub(crate) fn update_monitor(&self) {
        let has_alerts = !self.latest.load().webhooks.is_empty();
        if self.path.is_some() || has_alerts || self.monitoring.get().is_some() {
            self.publish();
        }
    }

    /// Gives the monitor the latest rules and webhooks.
    fn publish(&self) -> &Monitoring {
        let monitoring = self.monitoring.get_or_init(|| {
            let monitor = Monitor::new();
            let source = monitor.source(self.path.as_deref().unwrap_or("policy"));
            Monitoring { monitor, source: Mutex::new(source) }
        });
        // Locked first, so that a slow caller cannot put an older version over a newer one.
        let source = monitoring.source.lock();
        let latest = self.latest.load();
        source.replace(latest.set.rules.iter().map(AnyRule::any_handle), latest.webhooks.clone());
        if let Some(context) = &latest.context {
            source.set_version(context.source.text());
        }
        monitoring
    }
}

impl fmt::Debug for Reloader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reloader").field("path", &self.path).finish_non_exhaustive()
    }
}
