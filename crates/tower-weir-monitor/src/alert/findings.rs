//! What is wrong at one tick.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use super::{Alert, Condition};
use crate::clipped;
use crate::registry::{Group, GroupId};
use crate::rule::{RECENT, Rule, is_enforced};

/// A share of fewer requests than this says too little to wake anyone.
const FEWEST_REQUESTS: u64 = 10;
/// A firing alert holds down to this part of its threshold, so that it does not flap around it.
const HYSTERESIS: f64 = 0.8;

/// What makes the alerts of two ticks the same alert.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Identity {
    group: GroupId,
    condition: Condition,
    /// Its kind and name, unless the trouble is the whole group's.
    rule: Option<(&'static str, Arc<str>)>,
    route: Option<Arc<str>>,
}

pub(super) struct Finding {
    pub(super) alert: Alert,
    /// The requests refused and seen, where the alert depends on a subscriber's threshold.
    refused_of: Option<(u64, u64)>,
}

impl Finding {
    pub(super) fn holds(&self, threshold: f64, is_firing: bool) -> bool {
        self.refused_of.is_none_or(|(refused, requests)| {
            let share = refused as f64 / requests as f64;
            if is_firing {
                share > threshold * HYSTERESIS
            } else {
                share > threshold && requests >= FEWEST_REQUESTS
            }
        })
    }
}

pub(crate) struct Findings {
    pub(super) at: SystemTime,
    pub(super) all: BTreeMap<Identity, Finding>,
}

impl Findings {
    pub(crate) fn gather(groups: &BTreeMap<GroupId, Group>, at: SystemTime) -> Self {
        let mut findings = Self { at, all: BTreeMap::new() };
        for (&id, group) in groups {
            findings.examine_group(id, group);
            for rule in group.rules.iter().filter(|rule| is_enforced(&rule.handle)) {
                findings.examine_rule(id, rule);
            }
        }
        findings
    }

    fn examine_group(&mut self, id: GroupId, group: &Group) {
        let whole = |condition| Identity { group: id, condition, rule: None, route: None };
        if let Some(failure) = group.reload_failure.as_ref().or(group.fresh_failure.as_ref()) {
            self.add(whole(Condition::ReloadFailed), "policy", &group.name, failure.clone());
        }

        // One outage is one alert, however many rules share the store.
        let mut cut_off = group.rules.iter().filter_map(|rule| {
            let outage = rule.troubles.lately().find(|it| it.condition == Condition::StoreDown)?;
            Some((rule, outage))
        });
        if let Some((first, outage)) = cut_off.next() {
            let others: Vec<_> = cut_off.map(|(rule, _)| &*rule.name).collect();
            let mut summary = outage.summary.clone();
            if !others.is_empty() {
                summary = clipped(format_args!("{summary} (also for {})", others.join(", ")));
            }
            self.add(whole(Condition::StoreDown), first.kind(), &first.name, summary);
        }
    }

    fn examine_rule(&mut self, group: GroupId, rule: &Rule) {
        let mut add = |condition, route, summary, refused_of| {
            let identity =
                Identity { group, condition, rule: Some((rule.kind(), rule.name.clone())), route };
            self.add(identity, rule.kind(), &rule.name, summary).refused_of = refused_of;
        };
        for trouble in rule.troubles.lately().filter(|it| it.condition != Condition::StoreDown) {
            add(trouble.condition, trouble.route.clone(), trouble.summary.clone(), None);
        }

        let recent = rule.last(RECENT);
        let (refused, requests) = (recent.unexplained, recent.requests());
        if let Some((reason, _)) = recent.reasons().first().filter(|_| refused > 0) {
            let summary = format!(
                "refused {refused} of {requests} requests ({:.0}%) within {RECENT} s: {}",
                100.0 * refused as f64 / requests as f64,
                reason.describe(),
            );
            add(Condition::Refusing, None, summary, Some((refused, requests)));
        }
    }

    fn add(
        &mut self,
        identity: Identity,
        kind: &'static str,
        rule: &str,
        summary: String,
    ) -> &mut Finding {
        let alert = Alert {
            condition: identity.condition,
            rule: rule.into(),
            kind,
            route: identity.route.as_ref().map(clipped),
            summary,
            started_at: self.at,
            resolved_at: None,
        };
        self.all.entry(identity).or_insert(Finding { alert, refused_of: None })
    }
}
