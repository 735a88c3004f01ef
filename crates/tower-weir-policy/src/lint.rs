//! Parts of a valid file that can never have an effect.
//!
//! `weir check` refuses these. A running policy only logs them, since it can serve all the same.

use std::collections::HashSet;

use tower_weir_config::{
    Cost, Located, Match, Matcher, Network, PlanTable, PolicyError, PolicyFile, PriorityRule,
    RateRule, Secret, SourceFile,
};

pub(crate) fn warnings(file: &PolicyFile) -> Vec<PolicyError> {
    let source = &file.source;
    let mut found = Vec::new();
    for rule in &file.rate_limit {
        found.extend(shadowed_plans(rule, source));
        found.extend(shadowed_entry(rule, "cost", rule.cost.iter().map(Cost::matching), source));
        found.extend(shadowed_priority(rule, &rule.priority, source));
    }
    for rule in &file.concurrency {
        found.extend(shadowed_priority(rule, &rule.priority, source));
    }
    for rule in &file.load_shed {
        found.extend(shadowed_priority(rule, &rule.priority, source));
    }
    for rule in &file.circuit_breaker {
        found.extend(shadowed_priority(rule, &rule.priority, source));
    }
    found
}

fn shadowed_priority<T>(
    rule: &Located<T>,
    entries: &[PriorityRule],
    source: &SourceFile,
) -> Option<PolicyError> {
    shadowed_entry(rule, "priority", entries.iter().map(PriorityRule::matching), source)
}

/// The first entry of a first-match list that an earlier one keeps from ever matching.
fn shadowed_entry<T>(
    rule: &Located<T>,
    key: &str,
    entries: impl Iterator<Item = Match>,
    source: &SourceFile,
) -> Option<PolicyError> {
    let (later, earlier) = Matcher::from_iter(entries).shadowed(|_| true).next()?;
    let cause = format!(
        "entry {} of `{key}` can never match: entry {} takes all its requests; put it first",
        later + 1,
        earlier + 1
    );
    Some(source.error(rule, cause))
}

/// The plans that list a caller who gets an earlier plan, or passes uncounted.
///
/// A key may be a secret, so the messages give its position in the list.
fn shadowed_plans(rule: &RateRule, source: &SourceFile) -> Vec<PolicyError> {
    let allowed: HashSet<&Secret> = rule.allow.iter().collect();
    let plans: Vec<_> = rule.plan.iter().map(PlanConditions::of).collect();
    let warnings = plans.iter().enumerate().filter_map(|(at, conditions)| {
        let plan = conditions.plan;
        let in_allow = plan.keys.as_ref().and_then(|keys| {
            let number = keys.iter().position(|key| allowed.contains(key))? + 1;
            Some(format!(
                "key {number} of plan {:?} is in `allow` too, so it has no limit",
                plan.name
            ))
        });
        let in_earlier_plan = || {
            plans[..at].iter().find_map(|earlier| {
                Some(format!(
                    "{} of plan {:?} gets plan {:?} on line {}, as the first plan that fits wins",
                    earlier.takes_from(plan)?,
                    plan.name,
                    earlier.plan.name,
                    source.line(earlier.plan)
                ))
            })
        };
        in_allow.or_else(in_earlier_plan).map(|cause| source.error(plan, cause))
    });
    warnings.collect()
}

/// A plan's conditions, ready to be searched. `None` is a condition that is not given.
struct PlanConditions<'a> {
    plan: &'a Located<PlanTable>,
    keys: Option<HashSet<&'a Secret>>,
    networks: Option<HashSet<Network>>,
}

impl<'a> PlanConditions<'a> {
    fn of(plan: &'a Located<PlanTable>) -> Self {
        Self {
            plan,
            keys: plan.keys.as_ref().map(|keys| keys.iter().collect()),
            networks: plan.client_ip.as_ref().map(|list| list.iter().cloned().collect()),
        }
    }

    /// Which callers of `later` always get this plan instead, if any do.
    fn takes_from(&self, later: &PlanTable) -> Option<String> {
        let is_for_listed_callers = |plan: &PlanTable| {
            plan.keys.is_none() && plan.client_ip.is_none() && plan.headers.is_empty()
        };
        if is_for_listed_callers(self.plan) || !self.plan.matching().covers(&later.matching()) {
            return None;
        }
        let has_key = |key: &Secret| self.keys.as_ref().is_none_or(|ours| ours.contains(key));
        let has_network = |network: &Network| {
            let ours = self.networks.as_ref();
            ours.is_none_or(|ours| network.and_wider().any(|wider| ours.contains(&wider)))
        };
        let keys = later.keys.as_deref();
        let networks = later.client_ip.as_deref();
        let has_all_keys = keys.map_or(self.keys.is_none(), |keys| keys.iter().all(has_key));
        let has_all_networks =
            networks.map_or(self.networks.is_none(), |list| list.iter().all(has_network));
        if has_all_networks && let Some(at) = keys.unwrap_or_default().iter().position(has_key) {
            return Some(format!("key {}", at + 1));
        }
        if has_all_keys
            && let Some(network) = networks.unwrap_or_default().iter().find(|it| has_network(it))
        {
            return Some(format!("the network {}", network.as_ref()));
        }
        (has_all_keys && has_all_networks).then(|| "every caller".into())
    }
}
