//! Cutting the limit for a round, to see whether latency falls and to measure the baseline.

use super::{Backoff, Controller, Footing, Hold, Moment, Phase, Verdict};
use crate::measure::Reading;

/// The limit while a service works off requests whose callers have left.
pub(super) const TRICKLE: f64 = 2.0;
/// A latency ratio that counts as a change.
pub(super) const CHANGED: f64 = 1.2;

impl Controller {
    pub(super) fn dip(&mut self, limit: f64) {
        self.knee.stretched = None;
        self.start(Phase::Dip { is_retry: false }, limit);
    }

    pub(super) fn dip_from_crowd(&mut self, moment: Moment) {
        let failing = self.meter.recent().is_some_and(|recent| recent.is_failing());
        let quarter = self.meter.level(moment.in_flight) / 4.0;
        self.dip(if failing { TRICKLE } else { quarter.max(TRICKLE) });
    }

    /// Ends a dip as soon as its requests, by their ages alone, are as slow as the crowd's were.
    /// The service is slower but not overloaded, and every moment of the dip delays its callers.
    pub(super) fn abandon_dip_if_hopeless(&mut self, dip: &Reading, now: f64) {
        if self.verdict == Verdict::Healthy
            && let Some(crowd) = self.meter.previous().reading(now)
            && !self.is_murky()
            && dip.latency.samples >= 4.0
            && dip.latency.ratio_to(&crowd.latency) > 0.7
            && dip.latency.exceeds(1.4, &self.baseline)
        {
            (self.baseline, self.footing) = (crowd.latency, Footing::CrowdedRound);
            self.reopen(crowd.level);
        }
    }

    /// Whether the service may be busy with so much abandoned work that a dip brings no relief.
    /// That is worth one more try: callers of a slow but healthy service give up too.
    fn is_murky(&self) -> bool {
        self.meter.lost_this_round() as f64 > self.limit
            && !matches!(self.phase, Phase::Dip { is_retry: true })
    }

    pub(super) fn end_dip(&mut self, dip: Reading, moment: Moment) {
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
            if self.is_murky() {
                return self.start(Phase::Dip { is_retry: true }, self.limit);
            }
            self.baseline = dip.latency;
            return self.reopen(crowd.level);
        }
        // A dip that got much less done than the round before it left the service idle at times.
        let may_have_queued =
            self.verdict == Verdict::Healthy || dip.throughput() > 0.7 * crowd.throughput();
        let in_doubt = slower || faster || self.footing != Footing::QuietRound;
        if self.verdict == Verdict::Healthy {
            self.verdict = Verdict::Relieved { demand: moment.demand() };
        } else if slower {
            self.knee.throughput = self.knee.throughput.min(crowd.throughput());
        }
        if faster {
            self.baseline = dip.latency;
        }
        let throughput = dip.throughput().min(dip.level / self.baseline.mean);
        self.knee.throughput = self.knee.throughput.max(throughput);
        if in_doubt && relieved && may_have_queued && can_halve {
            return self.dip(self.limit / 2.0);
        }
        self.footing = Footing::QuietRound;
        self.update_baseline(&dip, slower || faster);
        if slower {
            self.verdict = Verdict::Relieved { demand: moment.demand() };
            self.cause = "the service has become slower at any concurrency, so the proof is stale";
        }
        self.knee.best_since_dip = if self.is_shedding() { self.knee.throughput } else { 0.0 };
        let proving = matches!(self.verdict, Verdict::Relieved { .. });
        self.hold_as(Hold { follows_proving_dip: proving, ..self.next_hold() });
    }

    fn update_baseline(&mut self, dip: &Reading, changed: bool) {
        if changed {
            (self.baseline, self.dips) = (dip.latency, Backoff::soon());
            return;
        }
        self.baseline.blend(&dip.latency, if self.is_shedding() { 0.25 } else { 0.5 });
        self.dips = self.dips.doubled();
    }
}
