//! The healthy state: a limit far enough above the traffic that it holds nobody back for long.

use super::dip::CHANGED;
use super::{Backoff, Controller, Footing, Knee, Moment, Phase, Verdict};
use crate::measure::Reading;

/// The limit before anything has been answered.
pub(super) const COLD_LIMIT: f64 = 4.0;
/// The least limit of a service that is keeping up.
const LEAST_LIMIT: f64 = 16.0;
/// The limit over the concurrency that the service has handled at its baseline latency. It is
/// also how many times slower a sudden overload can make the service before requests queue here.
pub(super) const HEADROOM: f64 = 4.0;
/// The same until the first round is over. The quickest answers overstate what has been handled.
const COLD_HEADROOM: f64 = 3.0;
/// Latency this many times the baseline calls for an experiment, if requests are queueing.
const SUSPICIOUS: f64 = 1.7;
/// How many answers make a first baseline.
const FIRST_ANSWERS: f64 = 4.0;
/// While nothing is answered, extra slots double every four baselines, or this often if sooner...
const LONGEST_DOUBLING: f64 = 0.1;
/// ...and this often before there is a baseline. These two keep a slow service from having to
/// answer once before it may be sent more.
const COLD_DOUBLING: f64 = 0.03;

impl Controller {
    /// Returns to the healthy state, with room to grow from `level`.
    pub(super) fn reopen(&mut self, level: f64) {
        (self.verdict, self.unexplained) = (Verdict::Healthy, None);
        self.meter.forget_recent();
        self.start(Phase::Open, (2.0 * level).max(LEAST_LIMIT));
    }

    /// Raises the limit as answers show what the service can take, and looks out for trouble.
    pub(super) fn follow_recent(&mut self, moment: Moment) {
        let Some(recent) = self.meter.recent() else { return };
        self.guess_baseline(&recent, moment);
        if self.footing == Footing::Nothing {
            return;
        }
        let handled = recent.level * (1.0 - recent.latency.lost) / self.slowdown(&recent);
        if self.is_slow(&recent) {
            // A limit earned in better days must not let in more than callers will wait for.
            self.limit = self
                .limit
                .min(LEAST_LIMIT + 1.5 * self.meter.level(moment.in_flight).max(recent.level));
        }
        let least = if moment.backlog == 0 { LEAST_LIMIT } else { 0.0 };
        let headroom = if self.footing < Footing::CrowdedRound { COLD_HEADROOM } else { HEADROOM };
        self.limit = self.limit.max(least).max(headroom * handled);
        if self.passive || recent.latency.samples < 2.0 * FIRST_ANSWERS {
            self.ceiling = f64::INFINITY;
            return;
        }
        self.ceiling = self.next_ceiling(&recent, moment);
        // A few who wait only for the ceiling are no reason for an experiment.
        let few = (self.limit - self.ceiling).clamp(0.0, self.ceiling / 4.0);
        let is_full = moment.backlog as f64 > few;
        if self.loses_most(&recent) || (is_full && self.is_slow(&recent)) {
            self.begin_experiments(moment);
            self.start(Phase::Crowded, self.limit.min(self.meter.level(moment.in_flight) + 1.0));
        } else if moment.backlog > self.long_backlog() && self.slots() == self.range.greatest {
            // The operator has said where capacity ends, so there is nothing to prove.
            self.begin_experiments(moment);
            self.knee.throughput = recent.throughput();
            self.verdict = Verdict::Saturated { demand: moment.demand() };
            self.hold();
        }
    }

    /// Once the service is slow, its crowd grows only within the usual headroom over what it handles
    /// now. With mixed costs, a few answers cannot tell how much that is.
    fn next_ceiling(&self, recent: &Reading, moment: Moment) -> f64 {
        let is_measurable = self.footing == Footing::QuietRound && !self.baseline.is_varied();
        if !is_measurable || !self.is_slow(recent) {
            return f64::INFINITY;
        }
        let crowd = self.meter.level(moment.in_flight) + 1.0;
        let so_far = if self.ceiling.is_finite() { self.ceiling } else { crowd.max(LEAST_LIMIT) };
        so_far.max(HEADROOM * recent.level * self.baseline.mean / recent.latency.mean)
    }

    /// Makes do until the first round is over.
    fn guess_baseline(&mut self, recent: &Reading, moment: Moment) {
        match self.footing {
            Footing::Nothing => {
                self.baseline = recent.latency;
                if recent.latency.samples >= FIRST_ANSWERS {
                    let are_few = moment.in_flight as f64 > LEAST_LIMIT;
                    self.footing =
                        if are_few { Footing::QuickestOfMany } else { Footing::FirstAnswers };
                }
            }
            // A queue slows all requests alike, so this is the costly ones beginning to end.
            Footing::FirstAnswers if recent.latency.is_varied() => {
                self.footing = Footing::QuickestOfMany;
            }
            Footing::QuickestOfMany => {
                let so_far = self.meter.round().reading(moment.now).map(|round| round.latency);
                self.baseline = so_far
                    .filter(|so_far| so_far.mean > self.baseline.mean)
                    .unwrap_or(self.baseline);
            }
            _ => {}
        }
    }

    /// Parks the requests that are due, and takes back the room that they seemed to have earned.
    pub(super) fn park(&mut self, now: f64) {
        let parked = self.meter.park(now);
        if parked > 0.0 && self.is_open() {
            self.limit = (self.limit - HEADROOM * parked).max(LEAST_LIMIT);
        }
    }

    /// How many times slower than the baseline the typical or the quick requests are, at least 1.
    pub(super) fn slowdown(&self, reading: &Reading) -> f64 {
        let typical = reading.latency.ratio_to(&self.baseline);
        typical.max(reading.latency.quick_ratio_to(&self.baseline)).max(1.0)
    }

    pub(super) fn is_slow(&self, reading: &Reading) -> bool {
        reading.latency.exceeds(SUSPICIOUS, &self.baseline)
    }

    fn begin_experiments(&mut self, moment: Moment) {
        self.ceiling = f64::INFINITY;
        self.footing = self.footing.max(Footing::CrowdedRound);
        self.knee = Knee::unknown();
        self.dips = Backoff::soon();
        self.backlog_at = moment.now;
    }

    pub(super) fn end_open_round(&mut self, round: Reading, moment: Moment) {
        if round.latency.lost == 0.0 && !self.has_abandoned_work(moment.now) {
            self.abandoned_until = None;
        }
        let slowdown = round.latency.ratio_to(&self.baseline);
        if self.footing < Footing::CrowdedRound && (moment.backlog == 0 || slowdown < HEADROOM) {
            (self.baseline, self.footing) = (round.latency, Footing::CrowdedRound);
            self.quiet_level = round.level;
        } else if self.footing == Footing::CrowdedRound
            && round.waited == 0.0
            && moment.backlog == 0
        {
            self.baseline.blend(&round.latency, 0.5);
            self.footing = Footing::QuietRound;
        } else if !round.latency.exceeds(1.0, &self.baseline) {
            // Only an experiment may raise the baseline far, or a creeping overload would hide.
            self.baseline.blend(&round.latency, 0.25);
            self.quiet_level = round.level;
        } else if self.passive && self.has_levelled_off(&round, moment) {
            self.baseline = round.latency;
        }
        // A ceiling that goes on holding requests back must be put to the test.
        let holds_back = round.waited > 0.0
            && self.meter.previous().reading(moment.now).is_some_and(|before| before.waited > 0.0);
        let limit = if holds_back { self.limit.min(self.ceiling) } else { self.limit };
        self.start(Phase::Open, limit);
    }

    fn has_levelled_off(&self, round: &Reading, moment: Moment) -> bool {
        let previous = self.meter.previous().reading(moment.now);
        round.latency.lost == 0.0
            && previous.is_some_and(|before| round.latency.mean <= before.latency.mean)
    }

    /// Without experiments, the best guess at whether a request would be shed.
    pub(crate) fn looks_overloaded(&self, in_flight: usize) -> bool {
        in_flight >= self.slots().saturating_add(self.long_backlog())
            && self.meter.recent().is_some_and(|recent| self.is_slow(&recent))
    }

    /// Whether the limit is free to grow: there is no sign that the service is slowing.
    pub(crate) fn is_expanding(&self) -> bool {
        let slowing = |recent: Reading| recent.latency.exceeds(CHANGED, &self.baseline);
        self.is_open() && !self.meter.recent().is_some_and(slowing)
    }

    /// Extra slots for when requests wait and nothing is answered. They may be long polls, or the
    /// service may be slow but wide.
    pub(super) fn allowance_for_silence(&self, silence: f64) -> f64 {
        COLD_LIMIT * ((silence / self.doubling_time()).exp2() - 1.0)
    }

    /// How soon silence alone can change the limit.
    pub(crate) fn doubling_time(&self) -> f64 {
        self.baseline().map_or(COLD_DOUBLING, |baseline| (4.0 * baseline).min(LONGEST_DOUBLING))
    }
}
