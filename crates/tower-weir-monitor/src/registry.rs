//! Everything that one monitor watches, and what it does each second.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::runtime;
use tower_weir_core::{AnyHandle, EventKind, Reporter};

use crate::alert::{Candidates, Subscriber};
use crate::event_log::EventLog;
use crate::metrics::{Metrics, RuleMetrics};
use crate::rule::{Rule, Sampler};
use crate::{Monitor, Webhook, truncated};

pub(crate) type GroupId = u64;

/// The group of the layers, callbacks and webhooks that are added one by one.
pub(crate) const IN_CODE: GroupId = 0;

/// The rules and subscribers from one source: a policy file, or the app's own code.
#[derive(Default)]
pub(crate) struct Group {
    pub(crate) name: Arc<str>,
    pub(crate) rules: Vec<Rule>,
    pub(crate) subscribers: Vec<Subscriber>,
    /// Why the last reload failed, if it did.
    pub(crate) reload_failure: Option<String>,
    /// A failure since the last tick, which raises its alert even if it has already been fixed.
    pub(crate) fresh_failure: Option<String>,
}

pub(crate) struct Registry {
    pub(crate) groups: BTreeMap<GroupId, Group>,
    pub(crate) event_log: Arc<EventLog>,
    pub(crate) refused_share: f64,
    pub(crate) keep_alive: Option<Monitor>,
    pub(crate) ticked_at: SystemTime,
    last_id: GroupId,
}

impl Default for Registry {
    fn default() -> Self {
        Self {
            groups: BTreeMap::new(),
            event_log: Arc::default(),
            refused_share: 0.5,
            keep_alive: None,
            ticked_at: SystemTime::now(),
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

    pub(crate) fn watch(&mut self, layer: AnyHandle) {
        let rules = &mut self.group(IN_CODE).rules;
        match rules.iter_mut().find(|rule| identity(&rule.handle) == identity(&layer)) {
            Some(replaced) => replaced.handle = layer,
            None => {
                let layers = rules.iter().map(|rule| rule.handle.clone()).chain([layer]).collect();
                self.set_rules(IN_CODE, layers);
            }
        }
    }

    pub(crate) fn set_rules(&mut self, id: GroupId, mut layers: Vec<AnyHandle>) {
        let old = std::mem::take(&mut self.group(id).rules);
        let mut old: HashMap<_, _> =
            old.into_iter().map(|rule| (identity(&rule.handle), rule)).collect();
        let mut seen: HashSet<_> = self.rules().map(|rule| identity(&rule.handle)).collect();
        layers.retain(|layer| seen.insert(identity(layer)));
        old.retain(|identity, _| seen.contains(identity));

        let named = self.rules().chain(old.values());
        let mut names = named.map(|rule| (rule.kind(), rule.name.clone())).collect();
        let rules = layers.into_iter().map(|layer| match old.remove(&identity(&layer)) {
            Some(mut rule) => {
                rule.handle = layer;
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
        match event {
            EventKind::ReloadFailed { .. } => {
                group.reload_failure = Some(truncated(event));
                group.fresh_failure.clone_from(&group.reload_failure);
            }
            EventKind::Reloaded => group.reload_failure = None,
            _ => {}
        }
        let name = group.name.clone();
        self.event_log.event(SystemTime::now(), &name, event);
    }

    /// Reads every rule, and tells the subscribers what has changed.
    pub(crate) fn tick(registry: &Mutex<Self>, elapsed: Duration) {
        let samplers: Vec<_> = registry.lock().rules().map(Rule::sampler).collect();
        let mut samples: HashMap<_, _> = samplers.iter().map(Sampler::read).collect();
        let registry = &mut *registry.lock();
        for rule in registry.groups.values_mut().flat_map(|group| &mut group.rules) {
            if let Some(sample) = samples.remove(&rule.id()) {
                rule.tick(sample, elapsed, &registry.event_log);
            }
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

    /// The numbers as of the last tick.
    pub(crate) fn metrics(&self) -> Metrics {
        let mut reloads = BTreeMap::new();
        for (_, source) in self.groups.range(IN_CODE + 1..) {
            *reloads.entry(source.name.clone()).or_default() |= source.reload_failure.is_some();
        }
        Metrics {
            rules: self.rules().map(RuleMetrics::of).collect(),
            reloads_failed: reloads,
            alerts_lost: self.event_log.alerts_lost(),
        }
    }
}

/// A rule is known by its reporter, which a layer takes over from the one that it replaces.
fn identity(layer: &AnyHandle) -> *const Reporter {
    Arc::as_ptr(layer.reporter())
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
