//! Noticing between experiments that the service has become slower at any concurrency.
//!
//! Under a small limit, a round of much slower requests takes many of their latencies to end. But
//! no queue can hold a request for longer than it takes to serve all in flight one at a time.

use super::open::HEADROOM;
use super::{Controller, Moment};
use crate::measure::{Sample, Samples};

/// How many such answers in a row show it.
const CONVINCING: f64 = 4.0;

/// A run of answers that are slower than any queue would explain.
#[derive(Debug, Clone, Copy)]
pub(super) struct Unexplained {
    since: f64,
    /// Of requests admitted since. Those before may all have sat through one pause.
    answers: Samples,
}

impl Controller {
    pub(super) fn look_for_slowdown(&mut self, sample: Sample, moment: Moment) {
        let explained = sample.level.max(HEADROOM) * self.baseline.mean;
        if sample.lost || sample.latency <= explained || self.has_abandoned_work(moment.now) {
            self.unexplained = None;
            return;
        }
        let first = Unexplained { since: moment.now, answers: Samples::default() };
        let Unexplained { since, answers } = self.unexplained.get_or_insert(first);
        if moment.now - sample.latency >= *since {
            answers.add(sample.latency, false);
        }
        if let Some(latency) = answers.latency().filter(|_| answers.count() >= CONVINCING) {
            self.accept_slowdown(latency, self.meter.level(moment.in_flight));
        }
    }
}
