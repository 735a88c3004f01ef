//! What the page fetches each second. Its types are declared in `page/snapshot.d.ts`.

use std::cmp::Reverse;
use std::time::SystemTime;

use serde_json::{Value, json};

use super::{routes, rules};
use crate::HOST;
use crate::history::{HISTORY_SECONDS, History, Point};
use crate::registry::{Registry, ReloadFailure};

/// The part of the rules and routes that the page is asking for.
pub(super) struct View {
    /// In lower case.
    pub(super) filter: String,
    pub(super) rules_from: usize,
    pub(super) routes_from: usize,
}

impl View {
    /// `None` if the query asks for the page rather than its data.
    pub(super) fn from_query(query: &str) -> Option<Self> {
        let get = |wanted: &str| {
            let mut pairs = form_urlencoded::parse(query.as_bytes());
            pairs.find(|(name, _)| name == wanted).map(|(_, value)| value)
        };
        let offset = |name| get(name).and_then(|offset| offset.parse().ok()).unwrap_or(0);
        Some(Self {
            filter: get("data")?.trim().to_lowercase(),
            rules_from: offset("rulesFrom"),
            routes_from: offset("routesFrom"),
        })
    }

    pub(super) fn matches(&self, name: &str) -> bool {
        self.filter.is_empty() || name.to_lowercase().contains(&self.filter)
    }

    /// The exact name first, then those in the worst state, then the busiest. Counts go by their
    /// order of magnitude, so that rows stay put while their numbers move.
    pub(super) fn rank(&self, name: &str, status: Status, counts: [u64; 2]) -> impl Ord + use<> {
        let is_exact = !self.filter.is_empty() && name.to_lowercase() == self.filter;
        (!is_exact, status, Reverse(counts.map(|count| count.checked_ilog(4))))
    }
}

/// How much attention a rule or a route needs, most first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Status {
    Trouble,
    Refusing,
    /// Requests are waiting, or some are failing.
    Strained,
    WouldRefuse,
    Fine,
    Idle,
}

impl Status {
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Trouble => "trouble",
            Self::Refusing => "refusing",
            Self::Strained => "strained",
            Self::WouldRefuse => "would-refuse",
            Self::Fine => "fine",
            Self::Idle => "idle",
        }
    }
}

pub(super) fn snapshot(registry: &Registry, view: &View) -> Value {
    let reload_failures = registry.groups.values().filter_map(|group| {
        let ReloadFailure { cause, since } = group.reload_failure.as_ref()?;
        Some(json!({ "source": &*group.name, "cause": cause, "since": unix_millis(*since) }))
    });
    let events = registry.event_log.newest_first().into_iter().map(|entry| {
        json!({
            "at": unix_millis(entry.at),
            "firstAt": unix_millis(entry.first_at),
            "count": entry.count,
            "rule": &*entry.rule,
            "text": entry.text,
            "severity": entry.severity.as_str(),
        })
    });
    let mut snapshot = json!({
        "host": *HOST,
        "at": unix_millis(registry.ticked_at),
        "seconds": HISTORY_SECONDS,
        "reloadFailures": Value::from_iter(reload_failures),
        "needsRestart": registry.needs_restart,
        "events": Value::from_iter(events),
    });
    rules::describe(registry, view, &mut snapshot);
    routes::describe(registry, view, &mut snapshot);
    snapshot
}

/// The `size` items from `from` on, and where they start. Past the end, it gives the last page.
pub(super) fn page_of<T>(items: &[T], from: usize, size: usize) -> (usize, &[T]) {
    let from = from.min(items.len().saturating_sub(1) / size * size);
    (from, &items[from..items.len().min(from + size)])
}

pub(super) fn values<const N: usize>(names: [&str; N], point: &Point<N>) -> Value {
    names.into_iter().zip(point.values.map(|value| rounded(value.map(f64::from)))).collect()
}

pub(super) fn history<const N: usize>(names: [&str; N], history: &History<N>) -> Value {
    let series = |index: usize| -> Value {
        history.points().map(|point| rounded(point.values[index].map(f64::from))).collect()
    };
    let mut all: Value = names.into_iter().zip((0..N).map(series)).collect();
    all["state"] = history.points().map(|point| point.state).collect();
    all
}

/// Four digits are more than the page shows, and keep the answer short.
pub(super) fn rounded(value: Option<f64>) -> Value {
    let Some(value) = value else { return Value::Null };
    if value.fract() == 0.0 {
        return json!(value as u64);
    }
    let scale = 10f64.powi((3 - value.log10().floor() as i32).max(0));
    json!((value * scale).round() / scale)
}

pub(super) fn unix_millis(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}
