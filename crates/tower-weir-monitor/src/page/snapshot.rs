//! What the page fetches each second. Its types are declared in `page/snapshot.d.ts`.

use std::time::SystemTime;

use serde_json::{Value, json};
use tower_weir_core::Reason;

use crate::HOST;
use crate::registry::Registry;
use crate::rule::{ChartPoint, HISTORY_SECONDS, Rule, is_enforced, rate_unit};

/// The seconds that the page means by "now".
const NOW_SECONDS: usize = 5;
/// The most rules that get charts. A filter finds the others.
const MAX_CHARTED: usize = 24;
/// The most rules that the summary lists.
const MAX_SUMMARISED: usize = 8;

/// How much attention a rule needs, most first. Those in trouble or refusing are *flagged*.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Status {
    Trouble,
    Refusing,
    WouldRefuse,
    Fine,
    Idle,
}

impl Status {
    fn of(rule: &Rule) -> Self {
        let now = rule.last(NOW_SECONDS);
        if is_enforced(&rule.handle) && rule.conditions.active().next().is_some() {
            Self::Trouble
        } else if now.refused() > 0 {
            Self::Refusing
        } else if now.would_refuse > 0 {
            Self::WouldRefuse
        } else if rule.stats.admitted + rule.stats.refused > 0 {
            Self::Fine
        } else {
            Self::Idle
        }
    }

    fn as_str(self) -> &'static str {
        match self {
            Self::Trouble => "trouble",
            Self::Refusing => "refusing",
            Self::WouldRefuse => "would-refuse",
            Self::Fine => "fine",
            Self::Idle => "idle",
        }
    }
}

pub(super) fn snapshot(registry: &Registry, filter: &str) -> Value {
    // The sort is stable and its key coarse, so rows stay put while their numbers move.
    let mut rules: Vec<_> = registry.rules().map(|rule| (Status::of(rule), rule)).collect();
    rules.sort_by_key(|&(status, _)| status);
    let flagged = &rules[..rules.partition_point(|&(status, _)| status <= Status::Refusing)];
    let refused = flagged.iter().map(|(_, rule)| rule.last(NOW_SECONDS));
    let refused: f64 = refused.map(|now| now.per_second(now.refused())).sum();

    let filter = filter.trim().to_lowercase();
    let kind = filter.replace(' ', "_");
    let matches =
        |rule: &Rule| rule.name.to_lowercase().contains(&filter) || rule.kind().contains(&kind);
    let matching: Vec<_> = rules.iter().filter(|(_, rule)| matches(rule)).collect();
    let charted = matching.iter().take(MAX_CHARTED).map(|&&(status, rule)| {
        let mut charted = summary(status, rule);
        charted["history"] = history(rule);
        charted
    });
    let summarised =
        flagged.iter().take(MAX_SUMMARISED).map(|&(status, rule)| summary(status, rule));
    let reload_failures = registry.groups.values().filter_map(|group| {
        Some(json!({ "source": &*group.name, "cause": group.reload_failure.as_ref()? }))
    });
    let events = registry.event_log.newest_first().into_iter().map(|it| {
        json!({ "at": millis(it.at), "rule": &*it.rule, "text": it.text, "severity": it.severity.as_str() })
    });
    json!({
        "host": *HOST,
        "at": millis(registry.ticked_at),
        "seconds": HISTORY_SECONDS,
        "ruleCount": rules.len(),
        "flaggedCount": flagged.len(),
        "matchingCount": matching.len(),
        "refused": rounded(refused),
        "flagged": Value::from_iter(summarised),
        "rules": Value::from_iter(charted),
        "reloadFailures": Value::from_iter(reload_failures),
        "events": Value::from_iter(events),
    })
}

fn summary(status: Status, rule: &Rule) -> Value {
    let (now, gauges, reporter) = (rule.last(NOW_SECONDS), &rule.stats.now, rule.handle.reporter());
    let reasons = now.reasons().into_iter().map(|(reason, _)| match (reason, gauges.state) {
        (Reason::CircuitOpen, Some("closed")) => "the circuit breaker has just closed again",
        _ => reason.describe(),
    });
    let conditions = rule.conditions.active().map(|trouble| &*trouble.summary);
    json!({
        "name": &*rule.name,
        "kind": rule.kind(),
        "status": status.as_str(),
        "isShadow": reporter.is_shadow(),
        "isEnabled": reporter.is_enabled(),
        "state": gauges.state,
        "rateUnit": rate_unit(reporter.kind()),
        "storeUp": gauges.store_up,
        "refusedInAll": rule.stats.refused,
        "reasons": Value::from_iter(reasons),
        "troubles": Value::from_iter(conditions),
        "now": by_series(|series| rounded(ChartPoint::new(&now, gauges).values[series].into())),
    })
}

fn history(rule: &Rule) -> Value {
    let points = || rule.history.iter();
    let mut history =
        by_series(|series| points().map(|point| rounded(point.values[series].into())).collect());
    history["state"] = points().map(|point| point.state).collect();
    history
}

fn by_series(value: impl Fn(usize) -> Value) -> Value {
    ChartPoint::SERIES.iter().enumerate().map(|(series, &name)| (name, value(series))).collect()
}

/// Four digits are more than the page shows, and keep the answer short. NaN becomes null.
fn rounded(value: f64) -> Value {
    if value.fract() == 0.0 {
        return json!(value as u64);
    }
    let scale = 10f64.powi((3 - value.log10().floor() as i32).max(0));
    json!((value * scale).round() / scale)
}

fn millis(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}
