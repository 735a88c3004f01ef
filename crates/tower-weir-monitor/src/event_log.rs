//! The recent events that the page lists.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use parking_lot::Mutex;
use tower_weir_core::{BreakerState, EventKind};

use crate::truncated;

const MAX_ENTRIES: usize = 100;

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
    pub(crate) at: SystemTime,
    pub(crate) rule: Arc<str>,
    pub(crate) text: String,
    pub(crate) severity: Severity,
}

#[derive(Default)]
pub(crate) struct EventLog {
    entries: Mutex<VecDeque<LogEntry>>,
    alerts_lost: AtomicU64,
}

impl EventLog {
    pub(crate) fn event(&self, at: SystemTime, rule: &Arc<str>, event: &EventKind) {
        let severity = match event {
            EventKind::BreakerChanged { to: BreakerState::HalfOpen, .. } => Severity::Warning,
            _ if event.is_trouble() => Severity::Error,
            _ => Severity::Info,
        };
        self.add(LogEntry { at, rule: rule.clone(), text: truncated(event), severity });
    }

    pub(crate) fn note(&self, rule: &Arc<str>, text: String, severity: Severity) {
        self.add(LogEntry { at: SystemTime::now(), rule: rule.clone(), text, severity });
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

    fn add(&self, entry: LogEntry) {
        let mut entries = self.entries.lock();
        // Rules are read one after another, so their events arrive slightly out of order.
        let place = entries.partition_point(|older| older.at <= entry.at);
        entries.insert(place, entry);
        if entries.len() > MAX_ENTRIES {
            entries.pop_front();
        }
    }
}
