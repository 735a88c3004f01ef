//! Decides how many requests may run, and whether the rest may be refused. Times are seconds.
//!
//! High latency is no proof of overload, and neither is high concurrency: the service may just have
//! become slower, or busier. Overload is that *more concurrency makes it slower*, which only an
//! experiment can show. Requests beyond the limit queue meanwhile, and none is refused.
//!
//! 1. [`open`]: the limit stays well above what the service has handled without slowing.
//! 2. [`dip`]: when latency is high and requests queue, cut the limit. Does latency fall?
//! 3. [`hold`]: if so, raise it again. If latency rises again and the backlog keeps growing, shed,
//!    and hold the limit just above the *knee*: the concurrency at which queueing begins.
//!
//! Callers who leave before their answer change how each step is taken: see [`leavers`].

mod backoff;
mod dip;
mod hold;
mod leavers;
mod open;
mod slowdown;
#[cfg(test)]
mod tests;

use self::backoff::Backoff;
use self::hold::{Hold, Knee};
use self::slowdown::Unexplained;
use crate::measure::{Ending, Followed, Latency, Meter};

/// While shedding, an ordinary request waits this many baselines for a slot.
const PATIENCE: f64 = 3.0;
/// Everything is forgiven once nobody has queued for this many baselines.
const LULL: f64 = 12.0;
/// Shedding ends once this many admissions have found a free slot.
const CALM_ADMISSIONS: f64 = 32.0;
/// What an admission that had to queue takes off that count.
const SETBACK: f64 = 0.125;
/// The fewest requests that a verdict may rest on.
const SMALLEST_ROUND: f64 = 12.0;

/// The service's load at one moment.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Moment {
    pub(crate) now: f64,
    pub(crate) in_flight: usize,
    /// Waiters, and those who have left the queue unserved since it was last empty.
    pub(crate) backlog: usize,
}

impl Moment {
    fn demand(self) -> usize {
        self.in_flight + self.backlog
    }
}

/// What the limit is set for in the current round.
#[derive(Debug, Clone, Copy)]
enum Phase {
    Open,
    /// Kept for a few admissions, to give a dip something to compare with.
    Crowded,
    /// Cut. It counts the dips before it that failed although some requests were answered.
    Dip {
        failures: u8,
    },
    Hold(Hold),
    /// Raised, to see whether throughput follows.
    Stretch,
}

/// How far the proof of overload has come.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Verdict {
    Healthy,
    /// Less concurrency lowered latency, when the demand was this.
    Relieved {
        demand: usize,
    },
    /// More raised it again.
    Saturated {
        demand: usize,
    },
    /// And the backlog kept growing.
    Overloaded {
        calm: f64,
    },
}

/// What the baseline rests on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Footing {
    Nothing,
    FirstAnswers,
    /// The first answers of a slow or varied service, which the ages of the rest will correct.
    QuickestOfMany,
    /// A round that may have met a queue inside the service.
    CrowdedRound,
    QuietRound,
}

/// The operator's bounds on the limit.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Range {
    pub(crate) least: usize,
    pub(crate) greatest: usize,
}

#[derive(Debug)]
pub(crate) struct Controller {
    pub(crate) range: Range,
    /// Only watches, and runs no experiment.
    pub(crate) passive: bool,
    phase: Phase,
    verdict: Verdict,
    /// Why shedding last began or ended.
    cause: &'static str,
    limit: f64,
    /// Lowers the limit for as long as a service that counts as healthy is slow.
    ceiling: f64,
    /// Latency when nothing queues inside the service.
    baseline: Latency,
    footing: Footing,
    /// A concurrency that the service has handled at its baseline.
    quiet_level: f64,
    /// When the work of lost requests should be done, if any were lost since all was well.
    abandoned_until: Option<f64>,
    unexplained: Option<Unexplained>,
    knee: Knee,
    dips: Backoff,
    meter: Meter,
    /// The last time that a request was answered, or that none was waiting.
    progress_at: f64,
    backlog_at: f64,
    /// When next to look at a round that is not over.
    review_at: f64,
}

impl Controller {
    pub(crate) fn new(range: Range) -> Self {
        Self {
            range,
            passive: false,
            phase: Phase::Open,
            verdict: Verdict::Healthy,
            cause: "",
            limit: open::COLD_LIMIT,
            ceiling: f64::INFINITY,
            baseline: Latency::default(),
            footing: Footing::Nothing,
            quiet_level: open::COLD_LIMIT,
            abandoned_until: None,
            unexplained: None,
            knee: Knee::unknown(),
            dips: Backoff::soon(),
            meter: Meter::new(),
            progress_at: 0.0,
            backlog_at: 0.0,
            review_at: 0.0,
        }
    }

    pub(crate) fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open)
    }

    pub(crate) fn is_shedding(&self) -> bool {
        matches!(self.verdict, Verdict::Overloaded { .. })
    }

    pub(crate) fn cause(&self) -> &'static str {
        self.cause
    }

    /// The state in one word, for statistics.
    pub(crate) fn state(&self) -> &'static str {
        match self.verdict {
            Verdict::Healthy if self.is_open() => "healthy",
            Verdict::Healthy | Verdict::Relieved { .. } => "probing",
            Verdict::Saturated { .. } => "saturated",
            Verdict::Overloaded { .. } => "shedding",
        }
    }

    pub(crate) fn baseline(&self) -> Option<f64> {
        (self.baseline.samples > 0.0).then_some(self.baseline.mean)
    }

    /// How long an ordinary request may wait, if requests are being shed.
    pub(crate) fn patience(&self) -> Option<f64> {
        self.is_shedding().then_some(PATIENCE * self.baseline.mean)
    }

    /// A backlog that a service at 90% of its capacity practically never reaches by chance.
    pub(crate) fn long_backlog(&self) -> usize {
        (64.0 * (1.0 + self.baseline.spread)) as usize
    }

    /// How many requests may hold a slot.
    pub(crate) fn slots(&self) -> usize {
        self.slots_with(0.0)
    }

    fn slots_with(&self, extra: f64) -> usize {
        let limit = self.limit.min(self.ceiling).round() + extra;
        let slots = (limit as usize).saturating_add(self.meter.parked());
        slots.max(self.range.least).min(self.range.greatest)
    }

    /// Takes the passing of time into account, and returns how many requests may hold a slot.
    pub(crate) fn review(&mut self, moment: Moment) -> usize {
        self.park(moment.now);
        if moment.backlog == 0 {
            self.progress_at = moment.now;
            if !self.is_open() && moment.now - self.backlog_at > LULL * self.baseline.mean {
                self.cause = "no request has had to queue for a while";
                self.reopen(self.knee());
            }
            return self.slots();
        }
        self.backlog_at = moment.now;
        self.shed_if_growing(moment);
        if moment.now >= self.review_at {
            self.review_at = moment.now + self.baseline.mean / 2.0;
            self.judge_round_so_far(moment);
        }
        let silence = moment.now - self.progress_at;
        if self.is_expanding() {
            self.slots_with(self.allowance_for_silence(silence))
        } else if silence > self.longest_silence() {
            self.slots().max(moment.in_flight + 1).min(self.range.greatest)
        } else {
            self.slots()
        }
    }

    /// Follows a request that has taken a slot and stands for `weight` of its kind.
    pub(crate) fn admit(&mut self, moment: Moment, queued: Option<f64>, weight: u16) -> Followed {
        // A stretch makes free slots by itself.
        if let Verdict::Overloaded { calm } = &mut self.verdict
            && !matches!(self.phase, Phase::Stretch)
        {
            *calm = (*calm + if queued.is_some() { -SETBACK } else { 1.0 }).max(0.0);
            if *calm >= CALM_ADMISSIONS {
                self.verdict = Verdict::Saturated { demand: moment.demand() };
                self.cause = "requests are finding free slots again";
                self.hold();
            }
        }
        if moment.in_flight > self.slots() && !self.is_expanding() {
            self.send_scout(moment.now);
        }
        if matches!(self.phase, Phase::Dip { .. }) && self.has_abandoned_work(moment.now) {
            self.meter.skip_one();
        }
        let followed =
            self.meter.admit(moment.now, moment.in_flight, queued, weight, &self.baseline);
        if matches!(self.phase, Phase::Crowded) && self.meter.round().is_full() {
            self.dip_from_crowd(moment);
        }
        followed
    }

    pub(crate) fn end(&mut self, moment: Moment, request: Followed, ending: Ending) {
        if ending == Ending::Answered {
            self.progress_at = moment.now;
        }
        let sample = self.meter.end(moment.now, request, ending, &self.baseline);
        if let Some(lost) = sample.filter(|sample| sample.lost) {
            self.note_loss(lost, moment.now);
        }
        self.park(moment.now);
        match sample {
            Some(_) if self.is_open() => self.follow_recent(moment),
            Some(sample) if self.verdict != Verdict::Healthy => {
                self.look_for_slowdown(sample, moment);
            }
            _ => {}
        }
        if self.meter.round().is_over() {
            self.end_round(moment);
        }
    }

    /// When nothing is answered for this long, one request goes in beyond the limit. Every slot may
    /// be held by a long poll, and only a new request can tell.
    fn longest_silence(&self) -> f64 {
        let gap = self.meter.recent().map_or(0.0, |recent| recent.latency.mean / recent.level);
        (2.0 * self.baseline.mean).max(8.0 * gap)
    }

    fn send_scout(&mut self, now: f64) {
        self.progress_at = now;
        if matches!(self.phase, Phase::Dip { .. }) {
            // If the scout is quick, those that the dip is waiting for can be parked.
            self.meter.forget_recent();
            self.meter.skip_one();
        }
    }

    /// A round can show by the ages of its requests alone that it is slow, or is doing harm.
    fn judge_round_so_far(&mut self, moment: Moment) {
        if matches!(self.phase, Phase::Open | Phase::Crowded) {
            return;
        }
        let Some(so_far) = self.meter.round().reading(moment.now) else { return };
        if matches!(self.phase, Phase::Dip { .. }) {
            return self.abandon_dip_if_hopeless(&so_far, moment.now);
        }
        if so_far.latency.samples < SMALLEST_ROUND {
            return;
        }
        if let Verdict::Relieved { demand } = self.verdict
            && so_far.latency.surely_exceeds(&self.baseline)
        {
            self.verdict = Verdict::Saturated { demand };
        } else if self.is_far_too_slow(&so_far) || self.is_failing(&so_far) {
            self.end_round(moment);
        }
    }

    fn end_round(&mut self, moment: Moment) {
        let Some(reading) = self.meter.round().reading(moment.now) else {
            return self.start(self.phase, self.limit);
        };
        match self.phase {
            Phase::Open => self.end_open_round(reading, moment),
            Phase::Crowded => self.dip_from_crowd(moment),
            Phase::Dip { failures } => self.end_dip(failures, reading, moment),
            Phase::Hold(hold) => self.end_hold(hold, reading, moment),
            Phase::Stretch => self.end_stretch(reading),
        }
    }

    /// A fixed number of clients can make a long backlog but not a growing one, and they would only
    /// come straight back if refused. Growth during a dip is our own doing.
    fn shed_if_growing(&mut self, moment: Moment) {
        let long = self.long_backlog();
        if let Verdict::Saturated { demand } = self.verdict
            && let Phase::Hold(hold) = self.phase
            && moment.backlog > long
            && moment.demand() > demand + long / 2
        {
            self.verdict = Verdict::Overloaded { calm: 0.0 };
            self.cause = if self.slots() < self.range.greatest {
                "latency rises and falls with concurrency, and the backlog keeps growing"
            } else {
                "the greatest limit is reached, and the backlog keeps growing"
            };
            // The first hold runs to its end, since it measures the knee.
            if !hold.follows_proving_dip {
                self.hold();
            }
        }
    }

    /// Starts a round with this limit.
    fn start(&mut self, phase: Phase, limit: f64) {
        let Range { least, greatest } = self.range;
        let limit = limit.max(least as f64).min(greatest as f64).max(1.0);
        // Those who fill a raised limit meet less of a crowd than all who follow them.
        let filling = match phase {
            Phase::Hold(_) | Phase::Stretch => limit.round() - self.limit.round(),
            _ => 0.0,
        };
        (self.phase, self.limit) = (phase, limit);
        self.meter.start_round(self.round_size() as usize, filling as usize);
    }

    /// More samples for more varied latencies, but no more than take a few latencies to admit.
    fn round_size(&self) -> f64 {
        let (spread, limit) = (self.baseline.spread, self.limit);
        match (self.phase, self.verdict) {
            (Phase::Open, _) => (200.0 * spread).min(self.baseline.samples).max(32.0),
            (Phase::Crowded, _) => 16.0,
            // The proof looks for large differences, and callers are waiting for it.
            (_, Verdict::Healthy | Verdict::Relieved { .. }) => {
                (16.0 * (1.0 + spread)).min(4.0 * limit).max(SMALLEST_ROUND).max(limit / 2.0)
            }
            (Phase::Dip { .. }, _) => (200.0 * spread).min(10.0 * limit).max(16.0).max(limit),
            // Requests that run together are slow together, so a hold spans several turns of slots.
            _ => {
                (300.0 * spread).min(24.0 * limit).max((8.0 * limit).clamp(32.0, 128.0)).max(limit)
            }
        }
    }
}
