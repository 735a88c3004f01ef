//! Everything that one monitor watches, and what it does each second.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::runtime;
use tower_weir_core::{AnyHandle, EventKind, Reporter};

use crate::alert::{Candidates, Subscriber};
use crate::event_log::{EventLog, Severity};
use crate::metrics::{Metrics, RuleMetrics, Scope};
use crate::operate::{AdminToken, PolicyVersion};
use crate::rule::{Rule, Sampler};
use crate::traffic::{AppRoutes, Routes};
use crate::{Changes, Monitor, Webhook, truncated};

pub(crate) type GroupId = u64;

/// The group of the layers, callbacks and webhooks that are added one by one.
pub(crate) const IN_CODE: GroupId = 0;

/// Of the rules that have never had a request, only this many have series. Each has some forty.
const MAX_UNUSED_EXPORTED: usize = 100;

/// The rules and subscribers from one source: a policy file, or the app's own code.
#[derive(Default)]
pub(crate) struct Group {
    pub(crate) name: Arc<str>,
    pub(crate) rules: Vec<Rule>,
    pub(crate) routes: Routes,
    /// Whether its rules are the breakers of a gateway's upstreams, which no file or app lists.
    pub(crate) is_upstreams: bool,
    pub(crate) subscribers: Vec<Subscriber>,
    /// Whether it has been given rules before, so that the next ones are a change.
    is_loaded: bool,
    /// The rules that the latest reload changed, until that is reported.
    rule_changes: Changes,
    pub(crate) version: Option<PolicyVersion>,
    /// `None` unless the last reload failed.
    pub(crate) reload_failure: Option<ReloadFailure>,
    /// A failure since the last tick, which raises its alert even if it has already been fixed.
    pub(crate) fresh_failure: Option<String>,
}

pub(crate) struct ReloadFailure {
    /// Of the latest failure.
    pub(crate) cause: String,
    /// The first failure since a reload succeeded.
    pub(crate) since: SystemTime,
}

pub(crate) struct Registry {
    pub(crate) groups: BTreeMap<GroupId, Group>,
    pub(crate) event_log: Arc<EventLog>,
    pub(crate) refused_share: f64,
    pub(crate) admin_token: Arc<AdminToken>,
    pub(crate) keep_alive: Option<Monitor>,
    pub(crate) ticked_at: SystemTime,
    pub(crate) app_routes: Arc<AppRoutes>,
    /// The gateway's routes that its latest reload changed, until that is reported.
    pub(crate) route_changes: Changes,
    /// The settings that have changed, and that only a restart applies.
    pub(crate) needs_restart: Vec<String>,
    /// Grows whenever rules come or go.
    pub(crate) generation: u64,
    last_id: GroupId,
}

impl Default for Registry {
    fn default() -> Self {
        Self {
            groups: BTreeMap::new(),
            event_log: Arc::default(),
            refused_share: 0.5,
            admin_token: Arc::default(),
            keep_alive: None,
            ticked_at: SystemTime::now(),
            app_routes: Arc::default(),
            route_changes: Changes::default(),
            needs_restart: Vec::new(),
            generation: 0,
            last_id: IN_CODE,
        }
    }
}

impl Registry {
    pub(crate) fn add_group(&mut self, name: &str) -> GroupId {
        self.last_id += 1;
        self.group(self.last_id).name = name.into();
        self.last_id
    }

    pub(crate) fn group(&mut self, id: GroupId) -> &mut Group {
        self.groups.entry(id).or_default()
    }

    pub(crate) fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.groups.values().flat_map(|group| &group.rules)
    }

    fn rules_mut(&mut self) -> impl Iterator<Item = &mut Rule> {
        self.groups.values_mut().flat_map(|group| &mut group.rules)
    }

    /// Watches the routes that the app's `TrafficLayer` has met.
    pub(crate) fn adopt_app_routes(&mut self) {
        let meters = self.app_routes.meters();
        self.group(IN_CODE).routes.set(meters);
    }

    pub(crate) fn watch(&mut self, layer: AnyHandle) {
        let rules = &mut self.group(IN_CODE).rules;
        match rules.iter_mut().find(|rule| identity(&rule.handle) == identity(&layer)) {
            Some(replaced) => replaced.follow(layer),
            None => {
                let layers = rules.iter().map(|rule| rule.handle.clone()).chain([layer]).collect();
                self.set_rules(IN_CODE, layers);
            }
        }
    }

    /// Replaces a group's rules. One that stays, or whose layer is replaced, keeps its history.
    pub(crate) fn set_rules(&mut self, id: GroupId, mut layers: Vec<AnyHandle>) {
        self.generation += 1;
        for layer in &layers {
            layer.reporter().callers().watch(self.admin_token.clone());
        }
        let old = std::mem::take(&mut self.group(id).rules);
        // A layer is watched once, even if it is listed twice or another group has it.
        let mut seen: HashSet<_> = self.rules().map(|rule| identity(&rule.handle)).collect();
        layers.retain(|layer| seen.insert(identity(layer)));

        let group = self.group(id);
        let is_reload = std::mem::replace(&mut group.is_loaded, true) && id != IN_CODE;
        if is_reload && !group.is_upstreams {
            group.rule_changes = changes_between(&old, &layers);
        }

        let kept = old.into_iter().map(|rule| (identity(&rule.handle), rule));
        let mut kept: HashMap<_, _> =
            kept.filter(|(identity, _)| seen.contains(identity)).collect();
        let named = self.rules().chain(kept.values());
        let mut names = named.map(|rule| (rule.kind(), rule.name.clone())).collect();
        let rules = layers.into_iter().map(|layer| match kept.remove(&identity(&layer)) {
            Some(mut rule) => {
                rule.follow(layer);
                rule
            }
            None => Rule::new(claim_name(&layer, &mut names), layer),
        });
        self.group(id).rules = rules.collect();
    }

    pub(crate) fn subscribe(&mut self, id: GroupId, webhook: Webhook, runtime: &runtime::Handle) {
        let event_log = self.event_log.clone();
        let subscribers = &mut self.group(id).subscribers;
        match subscribers.iter_mut().find(|subscriber| subscriber.posts_to(&webhook)) {
            Some(subscriber) => subscriber.update(webhook),
            None => subscribers.push(Subscriber::webhook(webhook, event_log, runtime)),
        }
    }

    pub(crate) fn report(&mut self, id: GroupId, event: &EventKind) {
        let group = self.group(id);
        let name = group.name.clone();
        match event {
            EventKind::ReloadFailed { .. } => {
                let cause = truncated(event);
                let since = group.reload_failure.take().map_or_else(SystemTime::now, |it| it.since);
                group.fresh_failure = Some(cause.clone());
                group.reload_failure = Some(ReloadFailure { cause, since });
            }
            EventKind::Reloaded => {
                group.reload_failure = None;
                let mut changes = std::mem::take(&mut group.rule_changes);
                changes.append(std::mem::take(&mut self.route_changes));
                let text = changes.describe(&self.needs_restart);
                let severity =
                    if self.needs_restart.is_empty() { Severity::Info } else { Severity::Warning };
                return self.event_log.note(&name, text, severity);
            }
            _ => {}
        }
        self.event_log.event(SystemTime::now(), &name, event);
    }

    /// Reads every rule, and tells the subscribers what has changed.
    pub(crate) fn tick(registry: &Mutex<Self>, elapsed: Duration) {
        let samplers: Vec<_> = registry.lock().rules_mut().filter_map(Rule::sampler).collect();
        let mut samples: HashMap<_, _> = samplers.iter().map(Sampler::read).collect();
        let registry = &mut *registry.lock();
        for rule in registry.groups.values_mut().flat_map(|group| &mut group.rules) {
            if let Some(sample) = samples.remove(&rule.id()) {
                rule.tick(sample, elapsed, &registry.event_log);
            }
        }
        registry.adopt_app_routes();
        for group in registry.groups.values_mut() {
            group.routes.tick(elapsed, &registry.event_log);
        }
        registry.ticked_at = SystemTime::now();
        registry.alert();
    }

    fn alert(&mut self) {
        let candidates = Candidates::gather(&self.groups, self.ticked_at);
        for group in self.groups.values_mut() {
            group.fresh_failure = None;
            for subscriber in &mut group.subscribers {
                subscriber.tick(&candidates, self.refused_share);
            }
        }
    }

    /// The rules' numbers as of the last tick, and the meters to read.
    pub(crate) fn metrics(&self, scope: Scope) -> Metrics {
        let mut reloads = BTreeMap::new();
        for (_, source) in self.groups.range(IN_CODE + 1..) {
            *reloads.entry(source.name.clone()).or_default() |= source.reload_failure.is_some();
        }
        let mut unused = 0;
        let is_exported = |rule: &&Rule| {
            unused += usize::from(!rule.is_used());
            (unused <= MAX_UNUSED_EXPORTED || rule.is_used())
                && (scope == Scope::All || !rule.is_dormant())
        };
        let routes = self.groups.values().flat_map(|group| group.routes.iter());
        let meters = routes.flat_map(|(_, route)| &route.meters);
        let meters = meters
            .filter(|it| it.meter.is_used() && (scope == Scope::All || !it.recent.is_empty()));
        Metrics {
            rules: self.rules().filter(is_exported).map(RuleMetrics::of).collect(),
            meters: meters.map(|watched| watched.meter.clone()).collect(),
            needs_restart: !self.needs_restart.is_empty(),
            reloads_failed: reloads,
            alerts_lost: self.event_log.alerts_lost(),
        }
    }
}

/// A rule is known by its reporter, which a layer takes over from the one that it replaces.
fn identity(layer: &AnyHandle) -> *const Reporter {
    Arc::as_ptr(layer.reporter())
}

fn changes_between(old: &[Rule], new: &[AnyHandle]) -> Changes {
    let old = old.iter().map(|rule| &rule.handle);
    let mut unmatched: HashMap<_, _> = old.clone().map(|layer| (identity(layer), layer)).collect();
    let mut changes = Changes::default();
    for layer in new {
        match unmatched.remove(&identity(layer)) {
            None => changes.added.push(layer.name().into()),
            Some(old) if !old.is_same_version(layer) => changes.changed.push(layer.name().into()),
            Some(_) => {}
        }
    }
    let removed = old.filter(|layer| unmatched.contains_key(&identity(layer)));
    changes.removed.extend(removed.map(|layer| layer.name().into()));
    changes
}

/// Layers of one kind that share a name are numbered, or their series would collide.
fn claim_name(layer: &AnyHandle, taken: &mut HashSet<(&'static str, Arc<str>)>) -> Arc<str> {
    let mut name: Arc<str> = layer.name().into();
    let mut number = 1;
    while !taken.insert((layer.reporter().kind().as_str(), name.clone())) {
        number += 1;
        name = format!("{}-{number}", layer.name()).into();
    }
    name
}
