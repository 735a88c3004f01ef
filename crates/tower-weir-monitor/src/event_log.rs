//! The recent events that the page lists. Repeats are folded, so that they push out nothing else.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tower_weir_core::{BreakerState, EventKind};

use crate::truncated;

const MAX_ENTRIES: usize = 100;
/// An event is a repeat of one that was last seen within this time.
const FOLD_WITHIN: Duration = Duration::from_secs(15 * 60);
/// Each rule reports its store's outage. Reports this close together are of the same one.
const SAME_OUTAGE_WITHIN: Duration = Duration::from_secs(5);
const STORE: &str = "shared store";

#[derive(Clone, Copy)]
pub(crate) enum Severity {
    Error,
    Warning,
    Info,
}

impl Severity {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Warning => "warning",
            Self::Info => "info",
        }
    }
}

#[derive(Clone)]
pub(crate) struct LogEntry {
    pub(crate) first_at: SystemTime,
    pub(crate) at: SystemTime,
    pub(crate) count: u64,
    /// What a repeat has in common with it, besides the rule.
    subject: String,
    pub(crate) rule: Arc<str>,
    pub(crate) text: String,
    pub(crate) severity: Severity,
}

impl LogEntry {
    fn new(at: SystemTime, rule: &Arc<str>, text: String, severity: Severity) -> Self {
        Self {
            first_at: at,
            at,
            count: 1,
            subject: text.clone(),
            rule: rule.clone(),
            text,
            severity,
        }
    }

    fn is_about_the_same(&self, other: &Self) -> bool {
        self.rule == other.rule && self.subject == other.subject
    }

    fn time_until(&self, later: &Self) -> Duration {
        later.at.duration_since(self.at).unwrap_or_default()
    }
}

#[derive(Default)]
pub(crate) struct EventLog {
    entries: Mutex<VecDeque<LogEntry>>,
    alerts_lost: AtomicU64,
}

impl EventLog {
    pub(crate) fn event(&self, at: SystemTime, rule: &Arc<str>, event: &EventKind) {
        let severity = if event.is_trouble() { Severity::Error } else { Severity::Info };
        let mut entry = LogEntry::new(at, rule, truncated(event), severity);
        match event {
            // Probes are part of being open: each failed one is a repeat, under the first cause.
            EventKind::BreakerChanged { to: BreakerState::HalfOpen, .. } => return,
            EventKind::BreakerChanged { route, from, to, .. } => {
                entry.subject = format!("breaker {route:?} {to}");
                if (*from, *to) == (BreakerState::HalfOpen, BreakerState::Open) {
                    let entries = self.entries.lock();
                    if let Some(opening) = entries.iter().rfind(|old| old.is_about_the_same(&entry))
                    {
                        entry.text.clone_from(&opening.text);
                    }
                }
            }
            EventKind::SheddingStarted { route, .. } => entry.subject = format!("shedding {route}"),
            EventKind::StoreDown { .. } | EventKind::StoreUp => {
                entry.rule = STORE.into();
                entry.subject = severity.as_str().into();
            }
            _ => {}
        }
        self.add(entry);
    }

    pub(crate) fn note(&self, rule: &Arc<str>, text: String, severity: Severity) {
        self.add(LogEntry::new(SystemTime::now(), rule, text, severity));
    }

    /// As `note`, for a text whose repeats differ in their numbers.
    pub(crate) fn note_about(
        &self,
        subject: &str,
        rule: &Arc<str>,
        text: String,
        severity: Severity,
    ) {
        let entry = LogEntry::new(SystemTime::now(), rule, text, severity);
        self.add(LogEntry { subject: subject.into(), ..entry });
    }

    /// Logs, lists and counts alerts that will never reach `receiver`.
    pub(crate) fn lose_alerts(&self, count: u64, receiver: &str, cause: &str) {
        let text = truncated(format_args!("{count} not delivered to {receiver}: {cause}"));
        tracing::warn!(target: "tower_weir", "alerts: {text}");
        self.alerts_lost.fetch_add(count, Relaxed);
        self.note(&"alerts".into(), text, Severity::Error);
    }

    pub(crate) fn alerts_lost(&self) -> u64 {
        self.alerts_lost.load(Relaxed)
    }

    pub(crate) fn newest_first(&self) -> Vec<LogEntry> {
        self.entries.lock().iter().rev().cloned().collect()
    }

    fn add(&self, mut entry: LogEntry) {
        let mut entries = self.entries.lock();
        let repeated = entries
            .iter()
            .rposition(|old| old.is_about_the_same(&entry) && old.time_until(&entry) < FOLD_WITHIN);
        if let Some(old) = repeated.and_then(|index| entries.remove(index)) {
            let is_same_outage =
                &*entry.rule == STORE && old.time_until(&entry) < SAME_OUTAGE_WITHIN;
            entry.first_at = old.first_at;
            entry.count = old.count + u64::from(!is_same_outage);
        }
        // Rules are read one after another, so their events arrive slightly out of order.
        let index = entries.partition_point(|older| older.at <= entry.at);
        entries.insert(index, entry);
        if entries.len() > MAX_ENTRIES {
            entries.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use BreakerState::{Closed, HalfOpen, Open};

    use super::*;

    #[test]
    fn hours_of_probes_and_an_outage_of_many_rules_are_a_row_each() {
        let (log, opened) = (EventLog::default(), SystemTime::now());
        let change = |second, from, to, cause| {
            let event = EventKind::BreakerChanged { route: None, from, to, cause };
            log.event(opened + Duration::from_secs(second), &"pay".into(), &event);
        };
        change(0, Closed, Open, "calls failed");
        for probe in 1..=1_000 {
            change(probe * 10, Open, HalfOpen, "its open time is over");
            change(probe * 10, HalfOpen, Open, "its probes failed");
            let down = EventKind::StoreDown { cause: "timed out".into() };
            log.event(opened, &format!("rule-{probe}").into(), &down);
        }
        let rows = log.newest_first();
        let rows = Vec::from_iter(rows.iter().map(|it| (&*it.text, it.count, it.first_at)));
        let breaker = ("the breaker is open: calls failed", 1_001, opened);
        assert_eq!(rows, [breaker, ("the shared store is down: timed out", 1, opened)]);
    }
}
