//! Which of a plan's limits have refused lately, for the admin page.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use tower_weir_core::Nanos;

use crate::Limit;

/// One refusal is noted in each such interval, so that a flood of them takes no lock.
const SAMPLE_INTERVAL: Nanos = 250_000_000;
/// How long a refusal is shown.
const RECENT: Nanos = 6_000_000_000;

#[derive(Default)]
pub(super) struct Exceeded {
    next_sample: AtomicU64,
    /// Each limit, and when it last refused.
    limits: Mutex<Vec<(Limit, Nanos)>>,
}

impl Exceeded {
    pub(super) fn note(&self, limit: Limit, now: Nanos) {
        if now < self.next_sample.load(Relaxed) {
            return;
        }
        self.next_sample.store(now.saturating_add(SAMPLE_INTERVAL), Relaxed);
        let mut limits = self.limits.lock();
        limits.retain(|&(other, at)| other != limit && now.saturating_sub(at) < RECENT);
        limits.push((limit, now));
    }

    pub(super) fn recent(&self, now: Nanos) -> Vec<Limit> {
        let limits = self.limits.lock();
        let recent = limits.iter().filter(|&&(_, at)| now.saturating_sub(at) < RECENT);
        recent.map(|&(limit, _)| limit).collect()
    }
}
