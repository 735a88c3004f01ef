//! From one version of a policy to the next: check all of it, then change it in one step.

use std::fmt;
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tower_weir_config::{Live, Matcher, PolicyError, PolicyFile};
use tower_weir_core::{EventKind, Reporter, do_chore, postponing_chores};
use tower_weir_monitor::{Monitor, RuleSource, Webhook};

use crate::PolicyBuilder;
use crate::exempt::Exempt;
use crate::rule::AnyRule;
use crate::rule_set::RuleSet;
use crate::tables::{self, Context, Origin, Planned};

/// What the versions of one policy share.
pub(crate) struct Lineage {
    pub(crate) reporter: Arc<Reporter>,
    in_code: PolicyBuilder,
    /// The path of its file, if it has one.
    path: Option<String>,
    latest: ArcSwap<Version>,
    monitor: OnceLock<(Monitor, Mutex<RuleSource>)>,
    reloading: Mutex<()>,
}

/// A rule set, and what the next version needs to know of how it was made.
#[derive(Default)]
pub(crate) struct Version {
    pub(crate) set: Arc<RuleSet>,
    /// One for each rule of the set. `None` is a rule made in code.
    pub(crate) origins: Vec<Option<Origin>>,
    pub(crate) context: Option<Context>,
    webhooks: Vec<Webhook>,
}

/// A version that has been checked, and has changed nothing yet.
pub(crate) struct Next {
    exempt: Exempt,
    matcher: Matcher,
    planned: Vec<Planned>,
    webhooks: Vec<Webhook>,
    context: Context,
}

impl Lineage {
    pub(crate) fn new(
        in_code: PolicyBuilder,
        file: &PolicyFile,
        reporter: &Arc<Reporter>,
    ) -> Arc<Self> {
        for listener in in_code.listeners.iter().cloned() {
            for (_, rule) in &in_code.rules {
                let listener = listener.clone();
                rule.any_handle().on_event(move |event| listener(event));
            }
            reporter.on_change(move |event| listener(event));
        }
        Arc::new(Self {
            reporter: reporter.clone(),
            in_code,
            path: file.source.path().map(|path| path.display().to_string()),
            latest: ArcSwap::default(),
            monitor: OnceLock::new(),
            reloading: Mutex::default(),
        })
    }

    pub(crate) fn rules(&self) -> Arc<RuleSet> {
        self.latest.load().set.clone()
    }

    pub(crate) fn prepare(&self, file: &PolicyFile) -> Result<Next, PolicyError> {
        let old = self.latest.load_full();
        let context = Context::new(file, &self.in_code, old.context.as_ref())?;
        let mut planned: Vec<_> = self.in_code.rules.iter().map(Planned::in_code).collect();
        planned.extend(tables::plan_rules(file, &context, &old)?);
        planned.sort_by_key(|planned| planned.stage);
        Ok(Next {
            exempt: Exempt::new(&file.exempt, &self.in_code.exempt, &context.client),
            matcher: planned
                .iter_mut()
                .map(|planned| std::mem::take(&mut planned.matching))
                .collect(),
            planned,
            webhooks: tables::webhooks(file)?,
            context,
        })
    }

    /// Requests are held back during this, so all that can wait is a chore.
    pub(crate) fn apply(&self, next: Next) -> Arc<RuleSet> {
        let Next { exempt, matcher, planned, webhooks, context } = next;
        let (rules, origins) =
            planned.into_iter().map(|rule| ((rule.finish)(), rule.origin)).unzip();
        let set = Arc::new(RuleSet { exempt, matcher, rules });
        context.start();
        let version = Version { set: set.clone(), origins, context: Some(context), webhooks };
        let former = self.latest.swap(Arc::new(version));
        do_chore(move || drop(former));
        set
    }

    pub(crate) fn monitor(&self) -> Monitor {
        self.publish().0.clone()
    }

    /// A policy with no file and no alerts starts no monitor until it is asked for one.
    pub(crate) fn update_monitor(&self) {
        if self.path.is_some()
            || self.monitor.get().is_some()
            || !self.latest.load().webhooks.is_empty()
        {
            self.publish();
        }
    }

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
}

impl fmt::Debug for Lineage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lineage").field("path", &self.path).finish_non_exhaustive()
    }
}

/// What a layer shares with the thread that watches its file.
#[derive(Debug)]
pub(crate) struct Running {
    pub(crate) rules: Live<Arc<RuleSet>>,
    pub(crate) lineage: Arc<Lineage>,
}

impl Running {
    pub(crate) fn load(&self, file: &PolicyFile) -> Result<(), PolicyError> {
        let next = self.lineage.prepare(file)?;
        self.rules.replace(|| self.lineage.apply(next));
        Ok(())
    }

    pub(crate) fn reload(&self, file: Result<PolicyFile, PolicyError>) -> Result<(), PolicyError> {
        // Listeners are called after the lock is gone, and so may reload.
        postponing_chores(|| {
            let _alone = self.lineage.reloading.lock();
            let result = file.and_then(|file| self.load(&file));
            self.lineage.report(result.as_ref().err());
            result
        })
    }
}
