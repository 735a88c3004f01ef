//! Replacing the version of a policy that serves, and reporting how that went.
//!
//! A reload builds the next [`Version`], swaps it in with one atomic store, and then activates it.
//! Requests never take a lock for any of this. `ARCHITECTURE.md` has the whole design.

use std::fmt;
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use parking_lot::{Mutex, ReentrantMutex};
use tower_weir_config::{PolicyError, PolicyFile};
use tower_weir_core::{EventKind, Reporter};
use tower_weir_monitor::{Monitor, RuleSource};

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
    monitor: OnceLock<(Monitor, Mutex<RuleSource>)>,
    /// Puts reloads in order. It is reentrant because a listener that a reload calls may reload.
    reloading: ReentrantMutex<()>,
}

impl Reloader {
    pub(crate) fn new(in_code: PolicyBuilder, file: &PolicyFile, reporter: &Arc<Reporter>) -> Self {
        for listener in in_code.listeners.iter().cloned() {
            for (_, rule) in &in_code.rules {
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
            monitor: OnceLock::new(),
            reloading: ReentrantMutex::default(),
        }
    }

    pub(crate) fn rules(&self) -> Arc<RuleSet> {
        self.latest.load().set.clone()
    }

    /// Builds the next version, and logs what in the file is valid but has no effect.
    pub(crate) fn prepare(&self, file: &PolicyFile) -> Result<Version, PolicyError> {
        let version = Version::build(file, &self.in_code, &self.latest.load_full())?;
        for finding in lint::findings(file) {
            tracing::warn!(target: "tower_weir", "{finding}");
        }
        Ok(version)
    }

    /// Makes `version`, which requests already meet, the latest.
    pub(crate) fn commit(&self, version: Version) {
        let _in_order = self.reloading.lock();
        let version = Arc::new(version);
        self.latest.store(version.clone());
        version.activate();
    }

    /// Builds `file`, stores its rules in `serving`, and activates them.
    pub(crate) fn load(
        &self,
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
        &self,
        file: Result<PolicyFile, PolicyError>,
        serving: &ArcSwap<RuleSet>,
    ) -> Result<(), PolicyError> {
        let _in_order = self.reloading.lock();
        let result = file.and_then(|file| self.load(&file, serving));
        self.report(result.as_ref().err());
        result
    }

    /// Tells the monitor, the log and the listeners how a reload ended.
    pub(crate) fn report(&self, failure: Option<&PolicyError>) {
        let event = match failure {
            Some(error) => EventKind::ReloadFailed { cause: error.to_string() },
            None => EventKind::Reloaded,
        };
        self.update_monitor();
        if let Some((_, source)) = self.monitor.get() {
            source.lock().report(&event);
        }
        self.reporter.emit(event);
    }

    pub(crate) fn monitor(&self) -> Monitor {
        self.publish().0.clone()
    }

    /// A monitor has a thread, so a policy with no file and no alerts starts none until it is
    /// asked for one.
    pub(crate) fn update_monitor(&self) {
        let has_alerts = !self.latest.load().webhooks.is_empty();
        if self.path.is_some() || has_alerts || self.monitor.get().is_some() {
            self.publish();
        }
    }

    /// Gives the monitor the latest rules and webhooks.
    fn publish(&self) -> &(Monitor, Mutex<RuleSource>) {
        let watching = self.monitor.get_or_init(|| {
            let monitor = Monitor::new();
            let source = monitor.source(self.path.as_deref().unwrap_or("policy"));
            (monitor, Mutex::new(source))
        });
        // Locked first, so that a slow caller cannot put an older version over a newer one.
        let source = watching.1.lock();
        let latest = self.latest.load();
        source.replace(latest.set.rules.iter().map(AnyRule::any_handle), latest.webhooks.clone());
        watching
    }
}

impl fmt::Debug for Reloader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reloader").field("path", &self.path).finish_non_exhaustive()
    }
}
