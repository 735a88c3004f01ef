//! The recent events that the page lists.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use parking_lot::Mutex;
use tower_weir_core::{BreakerState, EventKind};

use crate::clipped;

const KEPT: usize = 100;

#[derive(Clone, Copy)]
pub(crate) enum News {
    Bad,
    Mixed,
    Good,
}

impl News {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Bad => "bad",
            Self::Mixed => "mixed",
            Self::Good => "good",
        }
    }
}

#[derive(Clone)]
pub(crate) struct Entry {
    pub(crate) at: SystemTime,
    pub(crate) rule: Arc<str>,
    pub(crate) text: String,
    pub(crate) news: News,
}

#[derive(Default)]
pub(crate) struct Journal {
    entries: Mutex<VecDeque<Entry>>,
    alerts_lost: AtomicU64,
}

impl Journal {
    pub(crate) fn event(&self, at: SystemTime, rule: &Arc<str>, event: &EventKind) {
        let news = match event {
            EventKind::BreakerChanged { to: BreakerState::HalfOpen, .. } => News::Mixed,
            _ if event.is_trouble() => News::Bad,
            _ => News::Good,
        };
        self.add(Entry { at, rule: rule.clone(), text: clipped(event), news });
    }

    pub(crate) fn note(&self, rule: &Arc<str>, text: String, news: News) {
        self.add(Entry { at: SystemTime::now(), rule: rule.clone(), text, news });
    }

    /// Logs, lists and counts alerts that will never reach `receiver`.
    pub(crate) fn lose_alerts(&self, count: u64, receiver: &str, cause: &str) {
        let text = clipped(format_args!("{count} not delivered to {receiver}: {cause}"));
        tracing::warn!(target: "tower_weir", "alerts: {text}");
        self.alerts_lost.fetch_add(count, Relaxed);
        self.note(&"alerts".into(), text, News::Bad);
    }

    pub(crate) fn alerts_lost(&self) -> u64 {
        self.alerts_lost.load(Relaxed)
    }

    pub(crate) fn newest_first(&self) -> Vec<Entry> {
        self.entries.lock().iter().rev().cloned().collect()
    }

    fn add(&self, entry: Entry) {
        let mut entries = self.entries.lock();
        // Rules are read one after another, so their events arrive slightly out of order.
        let place = entries.partition_point(|older| older.at <= entry.at);
        entries.insert(place, entry);
        if entries.len() > KEPT {
            entries.pop_front();
        }
    }
}
