//! Cutting the limit for a round, to see whether latency falls and to measure the baseline.

use super::open::HEADROOM;
use super::{Backoff, Controller, Footing, Hold, Moment, Phase, Verdict};
use crate::measure::{Latency, Reading};

/// The least that a limit is cut to.
const TRICKLE: f64 = 2.0;
/// A latency ratio that counts as a change.
pub(super) const CHANGED: f64 = 1.2;
/// A service that goes on answering some requests and losing the rest through this many ever
/// deeper dips is just slower than its callers would like.
const MOST_FAILURES: u8 = 3;

const STALE: &str = "the service has become slower at any concurrency, so the proof is stale";

impl Controller {
    pub(super) fn dip(&mut self, limit: f64) {
        self.knee.stretched = None;
        self.start(Phase::Dip { failures: 0 }, limit);
    }

    pub(super) fn dip_from_crowd(&mut self, moment: Moment) {
        self.dip(cut(self.meter.level(moment.in_flight)));
    }

    /// Ends a dip as soon as its requests, by their ages alone, are as slow as the crowd's were.
    /// The service is slower but not overloaded, and every moment of the dip delays its callers.
    pub(super) fn abandon_dip_if_hopeless(&mut self, dip: &Reading, now: f64) {
        if self.verdict == Verdict::Healthy
            && let Some(crowd) = self.meter.previous().reading(now)
            && !self.is_failing(&crowd)
            && (self.limit <= self.quiet_level || !self.loses_callers())
            && dip.latency.samples >= 4.0
            && dip.latency.ratio_to(&crowd.latency) > 0.7
            && brought_no_relief(dip, &crowd)
            && dip.latency.exceeds(1.4, &self.baseline)
        {
            self.accept_slowdown(crowd.latency, crowd.level);
        }
    }

    pub(super) fn accept_slowdown(&mut self, baseline: Latency, level: f64) {
        (self.baseline, self.footing) = (baseline, Footing::CrowdedRound);
        self.cause = STALE;
        self.reopen(level);
    }

    pub(super) fn end_dip(&mut self, failures: u8, dip: Reading, moment: Moment) {
        let crowd = self.meter.previous().reading(moment.now).unwrap_or(dip);
        let slower = dip.latency.exceeds(CHANGED, &self.baseline);
        let is_guess = self.footing < Footing::QuietRound;
        let faster = self.baseline.exceeds(CHANGED, &dip.latency)
            || (is_guess && dip.latency.mean < self.baseline.mean);
        let relieved = crowd.latency.exceeds(CHANGED, &dip.latency);
        if self.is_failing(&crowd) && self.knee.throughput == 0.0 {
            // Callers cut the latency short, so Little's law overstates what the service did.
            self.knee.throughput = crowd.level / crowd.latency.mean / HEADROOM;
        }
        // A service that is only slower loses some callers too, so it takes most of its time.
        let is_failing =
            self.loses_most(&dip) || (self.is_failing(&dip) && dip.latency.wasted > 0.6);
        if is_failing && failures < MOST_FAILURES {
            let failures = failures + u8::from(dip.latency.lost < 0.9 && !relieved);
            return self.start(Phase::Dip { failures }, cut(self.limit));
        }
        // Abandoned work may keep up the crowd, unless the service has handled this many before.
        let can_halve = self.limit >= 2.0 * TRICKLE;
        if slower && dip.latency.wasted > 0.1 && self.limit > self.quiet_level && can_halve {
            return self.start(Phase::Dip { failures }, self.limit / 2.0);
        }
        let is_first = self.verdict == Verdict::Healthy;
        if is_failing || (is_first && slower && !relieved && brought_no_relief(&dip, &crowd)) {
            return self.accept_slowdown(dip.latency, crowd.level);
        }
        self.learn_from_dip(&dip, &crowd, slower, faster);
        let demand = moment.demand();
        if is_first {
            self.verdict = Verdict::Relieved { demand };
        }
        // A dip that got much less done than the round before it left the service idle at times.
        let may_have_queued = (is_first && slower) || dip.throughput() > 0.7 * crowd.throughput();
        // While callers leave unrefused, the proof matters more than a better baseline.
        let is_urgent = is_first && self.loses_callers();
        let in_doubt = slower || (!is_urgent && (faster || is_guess));
        if in_doubt && may_have_queued && can_halve && crowd.latency.surely_exceeds(&dip.latency) {
            return self.dip(self.limit / 2.0);
        }
        self.update_baseline(&dip, slower || faster);
        match self.verdict {
            Verdict::Overloaded { .. } if !slower => {}
            Verdict::Saturated { .. } if !slower => self.verdict = Verdict::Saturated { demand },
            _ => (self.verdict, self.cause) = (Verdict::Relieved { demand }, STALE),
        }
        self.knee.best_since_dip = if self.is_shedding() { self.knee.throughput } else { 0.0 };
        let proving = matches!(self.verdict, Verdict::Relieved { .. });
        self.hold_as(Hold { follows_proving_dip: proving, ..self.next_hold() });
    }

    fn learn_from_dip(&mut self, dip: &Reading, crowd: &Reading, slower: bool, faster: bool) {
        if slower && self.verdict != Verdict::Healthy {
            self.knee.throughput = self.knee.throughput.min(crowd.throughput());
        }
        if faster {
            self.baseline = dip.latency;
        }
        let throughput = dip.throughput().min(dip.level / self.baseline.mean);
        self.knee.throughput = self.knee.throughput.max(throughput);
    }

    fn update_baseline(&mut self, dip: &Reading, changed: bool) {
        self.footing = Footing::QuietRound;
        if changed {
            (self.baseline, self.dips) = (dip.latency, Backoff::soon());
            return;
        }
        // Enough to follow a drift in a few dips, unless one dip is too noisy to say much.
        let error = (self.baseline.spread / dip.latency.samples).sqrt();
        self.baseline.blend(&dip.latency, (0.03 / error).min(0.4));
        self.dips = self.dips.doubled();
    }
}

/// The limit that a service should manage if it is crowded at `level`.
pub(super) fn cut(level: f64) -> f64 {
    (level / HEADROOM).max(TRICKLE)
}

/// Taking a crowded service for a slow one lets in a worse crowd, so doubt is not enough.
fn brought_no_relief(dip: &Reading, crowd: &Reading) -> bool {
    dip.latency.exceeds(0.5, &crowd.latency)
}
