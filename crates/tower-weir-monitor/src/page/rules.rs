//! The rules' part of a snapshot.

use std::cmp::Reverse;

use serde_json::{Value, json};

use super::snapshot::{Status, View, history, page_of, rounded, unix_millis, values};
use crate::Condition;
use crate::history::NOW_SECONDS;
use crate::registry::Registry;
use crate::rule::{Counts, Rule, is_enforced};

const RULES_PER_PAGE: usize = 24;
/// The most rules that the summary lists for refusing most, and again for being in trouble.
const MAX_SUMMARISED: usize = 8;

struct Row<'a> {
    rule: &'a Rule,
    status: Status,
    refused: u64,
    requests: u64,
    /// Whether the summary is to list it. An outage has one row there for all its rules.
    is_flagged: bool,
}

impl<'a> Row<'a> {
    fn of(rule: &'a Rule) -> Self {
        let now = rule.last(NOW_SECONDS);
        let gauges = &rule.stats.now;
        let conditions = || rule.conditions.active().filter(|_| is_enforced(&rule.handle));
        let is_holding =
            gauges.queued > Some(0) || gauges.routes.iter().any(|it| it.state == "saturated");
        let status = if conditions().next().is_some() {
            Status::Trouble
        } else if now.refused() > 0 {
            Status::Refusing
        } else if is_holding {
            Status::Strained
        } else if now.would_refuse > 0 {
            Status::WouldRefuse
        } else if rule.stats.admitted + rule.stats.refused > 0 {
            Status::Fine
        } else {
            Status::Idle
        };
        let is_flagged = now.refused() > 0
            || is_holding
            || conditions().any(|it| it.condition != Condition::StoreDown);
        Self { rule, status, refused: now.refused(), requests: now.requests(), is_flagged }
    }

    fn summary(&self) -> Value {
        let rule = self.rule;
        let now = rule.last(NOW_SECONDS);
        let gauges = &rule.stats.now;
        let reporter = rule.handle.reporter();
        let reasons = now.reasons().into_iter().map(|(reason, _)| rule.explain(reason));
        let conditions = rule.conditions.active().filter(|it| it.condition != Condition::StoreDown);
        let conditions =
            conditions.map(|it| json!({ "text": it.summary, "since": unix_millis(it.since) }));
        let held = gauges.routes.iter().filter(|route| route.state != "shedding").map(|route| {
            json!({
                "route": &*route.name,
                "limit": route.limit,
                "queued": route.queued,
                "cause": route.cause,
            })
        });
        json!({
            "name": &*rule.name,
            "kind": rule.kind(),
            "status": self.status.as_str(),
            "isShadow": reporter.is_shadow(),
            "isEnabled": reporter.is_enabled(),
            "state": gauges.state,
            "limits": gauges.limits,
            "storeUp": gauges.store_up,
            "onOutage": gauges.on_outage,
            "refusedInAll": rule.stats.refused,
            "reasons": Value::from_iter(reasons),
            "conditions": Value::from_iter(conditions),
            "held": Value::from_iter(held),
            "now": values(Counts::SERIES, &now.point(gauges)),
        })
    }
}

pub(super) fn describe(registry: &Registry, view: &View, snapshot: &mut Value) {
    // An upstream's breaker is shown with its route, and among the rules only while it is open.
    let rows = registry.groups.values().flat_map(|group| {
        let rows = group.rules.iter().map(Row::of);
        rows.filter(move |row| !group.is_upstreams || row.status == Status::Trouble)
    });
    let rows = Vec::from_iter(rows);

    let mut flagged = Vec::from_iter(rows.iter().filter(|row| row.is_flagged));
    flagged.sort_by_key(|row| (Reverse(row.refused), row.status));
    let refused = flagged.iter().map(|row| row.rule.last(NOW_SECONDS).per_second(row.refused));
    let (largest, rest) = flagged.split_at(flagged.len().min(MAX_SUMMARISED));
    let in_trouble = rest.iter().filter(|row| row.status == Status::Trouble).take(MAX_SUMMARISED);
    snapshot["ruleCount"] = rows.len().into();
    snapshot["flaggedCount"] = flagged.len().into();
    snapshot["refused"] = rounded(Some(refused.sum()));
    snapshot["flagged"] = largest.iter().chain(in_trouble).map(|row| row.summary()).collect();
    snapshot["outage"] = outage(registry).into();

    let kind = view.filter.replace(' ', "_");
    let matches = |row: &&Row<'_>| view.matches(&row.rule.name) || row.rule.kind().contains(&kind);
    let mut matching = Vec::from_iter(rows.iter().filter(matches));
    matching.sort_by_cached_key(|row| {
        view.rank(&row.rule.name, row.status, [row.refused, row.requests])
    });
    let (from, shown) = page_of(&matching, view.rules_from, RULES_PER_PAGE);
    let charted = shown.iter().map(|row| {
        let mut charted = row.summary();
        charted["history"] = history(Counts::SERIES, &row.rule.history);
        charted
    });
    snapshot["matchingCount"] = matching.len().into();
    snapshot["rulesPage"] = json!({ "from": from, "size": RULES_PER_PAGE });
    snapshot["rules"] = charted.collect();
}

fn outage(registry: &Registry) -> Option<Value> {
    let affected = registry.rules().filter_map(|rule| {
        Some((rule, rule.conditions.active().find(|it| it.condition == Condition::StoreDown)?))
    });
    let affected = Vec::from_iter(affected);
    let (_, first) = affected.iter().min_by_key(|(_, outage)| outage.since)?;
    let mut modes =
        Vec::from_iter(affected.iter().filter_map(|(rule, _)| rule.stats.now.on_outage));
    modes.sort_unstable();
    modes.dedup();
    Some(json!({
        "text": first.summary,
        "since": unix_millis(first.since),
        "ruleCount": affected.len(),
        "modes": modes,
    }))
}
