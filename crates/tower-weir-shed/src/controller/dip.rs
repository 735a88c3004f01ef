//! Cutting the limit for a round, to see whether latency falls and to measure the baseline.

use super::{Backoff, Controller, Hold, Moment, Phase, Verdict};
use crate::measure::Reading;

/// The limit while a service works off requests whose callers have left.
pub(super) const TRICKLE: f64 = 2.0;
/// A latency ratio that counts as a change.
pub(super) const CHANGED: f64 = 1.2;
/// With more than this share of requests lost, the service may be busy with work that we no longer
/// count, so a dip that brings no relief shows little.
const MURKY: f64 = 0.15;

#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Dip {
    /// When next to ask whether it is worth finishing.
    review_at: f64,
    is_retry: bool,
}

impl Controller {
    pub(super) fn dip(&mut self, limit: f64) {
        self.knee.stretched = None;
        self.start(Phase::Dip(Dip::default()), limit);
    }

    pub(super) fn dip_from_crowd(&mut self, moment: Moment) {
        let failing = self.meter.recent().is_some_and(|recent| recent.is_failing());
        let quarter = self.meter.level(moment.in_flight) / 4.0;
        self.dip(if failing { TRICKLE } else { quarter.max(TRICKLE) });
    }

    /// Ends a dip as soon as its requests, by their ages alone, are as slow as the crowd's were.
    /// The service is slower but not overloaded, and every moment of the dip delays its callers.
    pub(super) fn abandon_dip_if_hopeless(&mut self, now: f64) {
        let Phase::Dip(Dip { review_at, .. }) = &mut self.phase else { return };
        if self.verdict != Verdict::Healthy || now < *review_at {
            return;
        }
        *review_at = now + self.baseline.mean / 4.0;
        if let Some(dip) = self.meter.round().reading(now)
            && let Some(crowd) = self.meter.previous().reading(now)
            && crowd.lost < MURKY
            && dip.latency.samples >= 4.0
            && dip.latency.ratio_to(&crowd.latency) > 0.7
            && dip.latency.exceeds(1.4, &self.baseline)
        {
            self.baseline = crowd.latency;
            self.reopen(crowd.level);
        }
    }

    pub(super) fn end_dip(&mut self, state: Dip, dip: Reading, moment: Moment) {
        let crowd = self.meter.previous().reading(moment.now).unwrap_or(dip);
        let slower = dip.latency.exceeds(CHANGED, &self.baseline);
        let faster = self.baseline.exceeds(1.05, &dip.latency);
        let relieved = crowd.latency.exceeds(CHANGED, &dip.latency);
        let can_halve = self.limit >= 2.0 * TRICKLE;
        if dip.is_failing() {
            return self.dip(TRICKLE);
        }
        if slower && crowd.is_failing() {
            return self.dip(self.limit);
        }
        if self.verdict == Verdict::Healthy && slower && !relieved {
            if crowd.lost > MURKY && can_halve && !state.is_retry {
                let retry = Dip { is_retry: true, ..Dip::default() };
                return self.start(Phase::Dip(retry), self.limit / 2.0);
            }
            self.baseline = dip.latency;
            return self.reopen(crowd.level);
        }
        if self.verdict == Verdict::Healthy {
            self.verdict = Verdict::Relieved { demand: moment.demand() };
        }
        self.knee.throughput = self.knee.throughput.max(dip.throughput());
        if faster {
            self.baseline = dip.latency;
        }
        if (slower || faster) && relieved && can_halve {
            // The baseline is not confirmed, and the service may still have a queue.
            return self.dip(self.limit / 2.0);
        }
        self.update_baseline(&dip, slower || faster);
        if slower {
            self.verdict = Verdict::Relieved { demand: moment.demand() };
            self.cause = "the service has become slower at any concurrency, so the proof is stale";
        }
        let proving = matches!(self.verdict, Verdict::Relieved { .. });
        self.hold_as(Hold { follows_proving_dip: proving, ..self.next_hold() });
    }

    fn update_baseline(&mut self, dip: &Reading, changed: bool) {
        if changed {
            (self.baseline, self.dips) = (dip.latency, Backoff::soon());
            return;
        }
        let by_samples = dip.latency.samples / (dip.latency.samples + self.baseline.samples);
        let least = if self.is_shedding() { 0.25 } else { 0.5 };
        self.baseline.blend(&dip.latency, by_samples.max(least));
        self.dips = self.dips.doubled();
    }
}
