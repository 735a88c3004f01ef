//! What callers who leave before their answer mean for an experiment.
//!
//! Their slots are free again, but the service may go on with their work. Until it is done, the
//! service is more crowded than the limit says, and a dip would seem to bring no relief.

use super::dip::CHANGED;
use super::{Controller, Footing, Phase, SMALLEST_ROUND};
use crate::measure::{Reading, Sample};

/// A lost request is taken to need this many times as long again, in the crowd that it came in.
const REMAINING_WORK: f64 = 2.0;
/// A dip waits for abandoned work for no more than this many times the callers' patience.
const LONGEST_WAIT: f64 = 4.0;
/// The baselines within which most requests are answered.
const TIME_TO_ANSWER: f64 = 3.0;

impl Controller {
    /// A wait after which a request would hardly be answered before its caller leaves.
    pub(crate) fn hopeless_wait(&self) -> Option<f64> {
        let patience = self.meter.patience()?;
        Some((patience - TIME_TO_ANSWER * self.baseline.mean).max(patience / 2.0))
    }

    /// Whether most requests are lost, of those that are answered at the baseline.
    pub(super) fn loses_most(&self, reading: &Reading) -> bool {
        reading.latency.lost_beyond(&self.baseline) > 0.5
    }

    /// Whether much of the service's time goes to requests whose callers leave.
    pub(super) fn is_failing(&self, reading: &Reading) -> bool {
        let loses_costly_ones =
            reading.latency.lost > 0.1 && reading.latency.wasted_beyond(&self.baseline) > 0.4;
        self.loses_most(reading) || (loses_costly_ones && self.is_slow(reading))
    }

    /// Whether requests have been lost since the service was last healthy.
    pub(super) fn loses_callers(&self) -> bool {
        self.abandoned_until.is_some()
    }

    /// Whether lost requests may still crowd the service. Answers at a trusted baseline show that
    /// they do not.
    pub(super) fn has_abandoned_work(&self, now: f64) -> bool {
        let is_prompt = |recent: Reading| {
            self.footing == Footing::QuietRound
                && recent.latency.samples >= SMALLEST_ROUND
                && self.slowdown(&recent) < CHANGED
        };
        self.abandoned_until.is_some_and(|until| now < until)
            && !self.meter.recent().is_some_and(is_prompt)
    }

    pub(super) fn note_loss(&mut self, lost: Sample, now: f64) {
        // A dip that waited for its own losses might never begin. A scout is one beyond the limit.
        let is_dips_own = matches!(self.phase, Phase::Dip { .. }) && lost.level < self.limit + 2.0;
        let work = if is_dips_own { 0.0 } else { REMAINING_WORK * lost.latency / lost.level };
        let until = self.abandoned_until.unwrap_or(now).max(now) + work;
        self.abandoned_until = Some(until.min(now + LONGEST_WAIT * lost.latency));
    }
}
