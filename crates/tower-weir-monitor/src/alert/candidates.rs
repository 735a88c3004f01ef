//! The alerts that could fire at one tick, before any subscriber's threshold is applied.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use super::{Alert, Condition};
use crate::history::RECENT_SECONDS;
use crate::registry::{Group, GroupId};
use crate::rule::{Rule, is_enforced};
use crate::truncated;

/// The refused share of fewer requests than this is too noisy to alert on.
const MIN_REQUESTS: u64 = 10;
/// A firing alert resolves only below this fraction of its threshold, so that it does not flap.
pub(crate) const HYSTERESIS: f64 = 0.8;
/// Failing routes beyond this many share one alert, as one dead upstream can fail thousands.
const MAX_FAILING_ROUTES: usize = 16;

/// What makes the alerts of two ticks the same alert.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct AlertId {
    group: GroupId,
    condition: Condition,
    /// Its kind and name, unless the alert is for the whole group.
    rule: Option<(&'static str, Arc<str>)>,
    route: Option<Arc<str>>,
}

pub(super) struct Candidate {
    pub(super) alert: Alert,
    /// The requests refused and seen, where the alert depends on a subscriber's threshold.
    refused_and_total: Option<(u64, u64)>,
}

impl Candidate {
    pub(super) fn holds(&self, threshold: f64, is_firing: bool) -> bool {
        self.refused_and_total.is_none_or(|(refused, requests)| {
            let share = refused as f64 / requests as f64;
            if is_firing {
                share > threshold * HYSTERESIS
            } else {
                share > threshold && requests >= MIN_REQUESTS
            }
        })
    }
}

pub(crate) struct Candidates {
    pub(super) at: SystemTime,
    pub(super) all: BTreeMap<AlertId, Candidate>,
}

impl Candidates {
    pub(crate) fn gather(groups: &BTreeMap<GroupId, Group>, at: SystemTime) -> Self {
        let mut candidates = Self { at, all: BTreeMap::new() };
        for (&id, group) in groups {
            candidates.examine_group(id, group);
            candidates.examine_routes(id, group);
            for rule in &group.rules {
                if !rule.is_dormant() && is_enforced(&rule.handle) {
                    candidates.examine_rule(id, rule);
                }
            }
        }
        candidates
    }

    fn examine_group(&mut self, id: GroupId, group: &Group) {
        let whole = |condition| AlertId { group: id, condition, rule: None, route: None };
        let lasting = group.reload_failure.as_ref().map(|failure| &failure.cause);
        if let Some(cause) = lasting.or(group.fresh_failure.as_ref()) {
            self.add(whole(Condition::ReloadFailed), "policy", &group.name, cause.clone());
        }

        // One outage is one alert, however many rules share the store.
        let mut affected = group.rules.iter().filter_map(|rule| {
            let outage =
                rule.conditions.unresolved().find(|it| it.condition == Condition::StoreDown)?;
            Some((rule, outage))
        });
        if let Some((first, outage)) = affected.next() {
            let others: Vec<_> = affected.map(|(rule, _)| &*rule.name).collect();
            let mut summary = outage.summary.clone();
            if let Some(mode) = first.stats.now.on_outage {
                summary = format!("{summary}; `on_outage` is {mode:?}");
            }
            if !others.is_empty() {
                summary = truncated(format_args!("{summary} (also for {})", others.join(", ")));
            }
            self.add(whole(Condition::StoreDown), first.kind(), &first.name, summary);
        }
    }

    fn examine_routes(&mut self, id: GroupId, group: &Group) {
        let failing =
            group.routes.iter().filter_map(|(name, it)| Some((name, it.failing.as_ref()?)));
        let mut failing = Vec::from_iter(failing);
        failing.sort_by_key(|(_, failing)| failing.since);
        let alert =
            |route| AlertId { group: id, condition: Condition::RouteFailing, rule: None, route };
        for &(name, failing) in failing.iter().take(MAX_FAILING_ROUTES) {
            self.add(alert(Some(name.clone())), "route", name, failing.summary.clone());
        }
        if let more @ 1.. = failing.len().saturating_sub(MAX_FAILING_ROUTES) {
            let verb = if more == 1 { "is" } else { "are" };
            self.add(alert(None), "route", "other routes", format!("{more} more {verb} failing"));
        }
    }

    fn examine_rule(&mut self, group: GroupId, rule: &Rule) {
        let mut add = |condition, route, summary, refused_and_total| {
            let id =
                AlertId { group, condition, rule: Some((rule.kind(), rule.name.clone())), route };
            self.add(id, rule.kind(), &rule.name, summary).refused_and_total = refused_and_total;
        };
        for active in rule.conditions.unresolved().filter(|it| it.condition != Condition::StoreDown)
        {
            add(active.condition, active.route.clone(), active.summary.clone(), None);
        }

        let recent = rule.last(RECENT_SECONDS);
        let refused = recent.unexplained;
        let requests = recent.requests();
        if let Some((reason, _)) = recent.reasons().first().filter(|_| refused > 0) {
            let summary = format!(
                "refused {refused} of {requests} requests ({:.0}%) within {RECENT_SECONDS} s: {}",
                100.0 * refused as f64 / requests as f64,
                rule.explain(*reason),
            );
            let summary = summary + &crate::operate::most_refused(&rule.handle);
            add(Condition::Refusing, None, summary, Some((refused, requests)));
        }
    }

    fn add(
        &mut self,
        id: AlertId,
        kind: &'static str,
        rule: &str,
        summary: String,
    ) -> &mut Candidate {
        let alert = Alert {
            condition: id.condition,
            rule: rule.into(),
            kind,
            route: id.route.as_ref().map(truncated),
            summary,
            started_at: self.at,
            resolved_at: None,
        };
        self.all.entry(id).or_insert(Candidate { alert, refused_and_total: None })
    }
}
