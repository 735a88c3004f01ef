//! Holding the limit a little above the knee, which by Little's law is throughput times baseline.

use super::dip::{CHANGED, cut};
use super::{Backoff, Controller, Moment, Phase, Verdict};
use crate::measure::Reading;

/// The limit over the knee while nothing is refused: far enough for the slowdown to be clear.
const PROVING_GAIN: f64 = 2.0;
/// The limit over the knee while shedding. At the least, a service is busy and barely thrashes.
/// One with no sharp knee, such as shards with a queue each, earns more by stretches.
const GAINS: (f64, f64) = (1.2, 3.0);
/// The limit over the knee in a dip that only refreshes the baseline.
const DIP_GAIN: f64 = 0.8;
/// How much a stretch raises the limit.
const STRETCH: f64 = 1.5;
/// The same where a crowd has cost callers their answers, unless there is a sign of room.
const WARY_STRETCH: f64 = 1.3;
/// The most that one round can raise the limit by, however quick it looked.
const GREATEST_GROWTH: f64 = 2.5;

#[derive(Debug, Clone, Copy)]
pub(super) struct Hold {
    /// Whether the limit is at the proving gain.
    pub(super) is_loose: bool,
    pub(super) follows_proving_dip: bool,
}

/// What a round got out of the service, and at what cost in latency.
#[derive(Debug, Clone, Copy)]
pub(super) struct Yield {
    throughput: f64,
    slowdown: f64,
    /// The share of its work that callers were still there for.
    useful: f64,
}

/// What is known of the service's capacity.
#[derive(Debug)]
pub(super) struct Knee {
    pub(super) throughput: f64,
    /// A round at a higher limit, to be compared with the holds around it.
    pub(super) stretched: Option<Yield>,
    pub(super) best_since_dip: f64,
    gain: f64,
    stretches: Backoff,
}

impl Knee {
    pub(super) fn unknown() -> Self {
        Self {
            throughput: 0.0,
            stretched: None,
            best_since_dip: 0.0,
            gain: GAINS.0,
            stretches: Backoff::soon(),
        }
    }

    /// Moves the gain by what a stretch added to the throughput of the holds around it.
    fn learn_from(&mut self, stretched: Yield, held: Yield) {
        let around = self.throughput.midpoint(held.throughput);
        let benefit = stretched.throughput * stretched.useful / (around * held.useful.max(0.01));
        // With no benefit the gain drifts down, and faster if callers are timing out. A stretch that
        // met no queue says only that the knee was set too low.
        let worthwhile = 1.02 + 2.0 * (1.0 - held.useful);
        let gain = self.gain * (benefit / worthwhile).powi(2).min(STRETCH);
        self.gain = gain.min(self.gain.max(stretched.slowdown)).clamp(GAINS.0, GAINS.1);
        self.stretches = if benefit > worthwhile + 0.04 {
            self.throughput = self.throughput.midpoint(stretched.throughput);
            Backoff::after(0)
        } else if benefit > 0.92 {
            Backoff::after(2)
        } else {
            self.stretches.doubled().doubled()
        };
    }
}

impl Controller {
    pub(super) fn knee(&self) -> f64 {
        self.knee.throughput * self.baseline.mean
    }

    pub(super) fn next_hold(&self) -> Hold {
        Hold { is_loose: !self.is_shedding(), follows_proving_dip: false }
    }

    pub(super) fn hold(&mut self) {
        self.hold_as(self.next_hold());
    }

    pub(super) fn hold_as(&mut self, hold: Hold) {
        self.start(Phase::Hold(hold), self.held_limit());
    }

    fn held_limit(&self) -> f64 {
        // Varied latencies blur the knee, and too low a limit costs more than too high a one.
        let margin = (3.0 * self.baseline.error() - 0.15).clamp(0.0, 0.5);
        let gain = if self.is_shedding() { self.knee.gain + margin } else { PROVING_GAIN };
        (gain * self.knee()).max(self.knee() + 1.0)
    }

    /// Whether a round is much slower than its queue alone would make it.
    pub(super) fn is_far_too_slow(&self, round: &Reading) -> bool {
        let expected = self.baseline.mean * (self.limit / self.knee()).max(1.0);
        round.latency.mean > expected * (1.25 + 3.0 * round.latency.error())
    }

    pub(super) fn end_hold(&mut self, hold: Hold, held: Reading, moment: Moment) {
        if self.is_failing(&held) {
            self.knee.throughput /= 2.0;
            return self.dip(cut(self.limit));
        }
        if self.baseline.exceeds(1.0, &held.latency) {
            (self.baseline, self.dips) = (held.latency, Backoff::soon());
        }
        // A round in which few waited measures the demand, not the service.
        let is_calm = held.waited < 0.5;
        if is_calm && moment.backlog == 0 && !self.is_shedding() {
            return self.reopen(2.0 * held.level.min(self.knee()));
        }
        let is_slow = held.latency.surely_exceeds(&self.baseline);
        if let Verdict::Relieved { demand } | Verdict::Saturated { demand } = self.verdict {
            self.verdict = if is_slow || self.slots() == self.range.greatest {
                Verdict::Saturated { demand }
            } else {
                Verdict::Relieved { demand: moment.demand() }
            };
        }
        let may_be_wide = !self.is_shedding() && held.latency.ratio_to(&self.baseline) < CHANGED;
        if may_be_wide {
            self.baseline.blend(&held.latency, 0.0);
        }
        if is_calm {
            self.knee.stretched = None;
            return self.hold();
        }
        self.update_knee(hold, &held);
        // Either capacity has shrunk or the baseline is out of date, and only a dip can tell which.
        let has_fallen =
            self.knee.throughput * (1.1 + 2.0 * held.latency.error()) < self.knee.best_since_dip;
        let meets_no_queue = held.latency.ratio_to(&self.baseline) < 1.05;
        if has_fallen || (self.is_shedding() && !meets_no_queue && self.dips.tick()) {
            self.dip(DIP_GAIN * self.knee().min(held.level));
        } else if self.is_shedding() && (self.knee.stretches.tick() || meets_no_queue) {
            let is_wary = self.loses_callers() && !meets_no_queue;
            let stretch = if is_wary { WARY_STRETCH } else { STRETCH };
            self.start(Phase::Stretch, stretch * self.held_limit());
        } else {
            let least = if may_be_wide { 2.0 * self.limit } else { 0.0 };
            let limit = self.held_limit().clamp(least, GREATEST_GROWTH * self.limit);
            self.start(Phase::Hold(self.next_hold()), limit);
        }
    }

    /// Learns from a round in which the limit was binding.
    fn update_knee(&mut self, hold: Hold, held: &Reading) {
        let this = self.yield_of(held);
        let knee = &mut self.knee;
        let change = (this.throughput / knee.throughput).ln();
        let is_surprise = change.abs() > 0.15 + 3.0 * held.latency.error();
        knee.throughput = if hold.follows_proving_dip {
            // A service that thrashes did better in the dip.
            knee.throughput.max(this.throughput)
        } else if is_surprise || (hold.is_loose && change > 0.0) {
            this.throughput
        } else {
            knee.throughput.midpoint(this.throughput)
        };
        if hold.is_loose {
            knee.stretched = Some(this);
        } else if let Some(stretched) = knee.stretched.take() {
            knee.learn_from(stretched, this);
        }
        knee.best_since_dip = knee.best_since_dip.max(knee.throughput);
    }

    pub(super) fn end_stretch(&mut self, stretch: Reading) {
        let stretched = self.yield_of(&stretch);
        if stretched.slowdown < CHANGED {
            // It met no queue, so the knee is at least here.
            self.knee.throughput = self.knee.throughput.max(stretched.throughput);
        }
        self.knee.stretched = Some(stretched);
        self.hold();
    }

    fn yield_of(&self, round: &Reading) -> Yield {
        // A round that drew more costly requests than usual has a high mean, but is not slow.
        let by_mean = round.latency.mean / self.baseline.mean;
        let slowdown = by_mean.min(round.latency.ratio_to(&self.baseline).max(1.0));
        // Callers who leave cut latency short, so losses beyond chance count against the knee.
        let loss = (round.latency.wasted_beyond(&self.baseline) - 0.1).max(0.0);
        Yield {
            throughput: round.level * (1.0 - loss) / (slowdown * self.baseline.mean),
            slowdown,
            useful: 1.0 - round.latency.wasted,
        }
    }
}
