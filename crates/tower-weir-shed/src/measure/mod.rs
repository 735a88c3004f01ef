//! Turns admissions and endings into readings of latency and throughput. Times are seconds.

mod latency;
mod parking;
mod recent;
mod round;

pub(crate) use self::latency::Latency;
use self::parking::{Open, Parking};
use self::recent::Recent;
pub(crate) use self::round::Reading;
use self::round::Round;

/// The size of the first round, before anything is known.
const FIRST_ROUND: usize = 32;

/// How a request that held a slot ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    Answered,
    Failed,
    /// Its caller left.
    Abandoned,
    /// Something further in refused it.
    Refused,
}

/// Names a request that is being followed.
// Packed, since every request's future and body has room for one.
#[derive(Debug, Clone, Copy)]
#[repr(Rust, packed(2))]
pub(crate) struct Followed {
    number: u64,
    weight: u16,
}

#[derive(Debug)]
pub(crate) struct Meter {
    parking: Parking,
    recent: Recent,
    round: Round,
    /// The round that this one is compared with. Some of its members may still be running.
    previous: Round,
}

impl Meter {
    pub(crate) fn new() -> Self {
        Self {
            parking: Parking::new(),
            recent: Recent::default(),
            round: Round::new(FIRST_ROUND),
            previous: Round::new(0),
        }
    }

    pub(crate) fn parked(&self) -> usize {
        self.parking.parked()
    }

    /// The requests in flight that load the service.
    pub(crate) fn level(&self, in_flight: usize) -> f64 {
        in_flight.saturating_sub(self.parked()).max(1) as f64
    }

    pub(crate) fn admit(
        &mut self,
        now: f64,
        in_flight: usize,
        queued: Option<f64>,
        weight: u16,
    ) -> Followed {
        let level = self.level(in_flight);
        let request = Open { since: now, queued: queued.unwrap_or(0.0), level, weight };
        let number = self.parking.admit(request);
        self.round.admit(number, now, level, queued.is_some());
        Followed { number, weight }
    }

    /// Records an ending, and tells whether it was a latency sample.
    ///
    /// An unanswered request is lost if it ran for twice the baseline, and for longer than it queued,
    /// so that our own delays do not look like a slow service. A quick error is no sample, so that
    /// it does not look like spare capacity.
    pub(crate) fn end(
        &mut self,
        now: f64,
        followed: Followed,
        ending: Ending,
        baseline: &Latency,
    ) -> bool {
        let Followed { number, weight } = followed;
        let Some(request) = self.parking.end(number, weight) else { return false };
        let latency = (now - request.since).max(0.0);
        let is_late = latency > request.queued.max(2.0 * baseline.mean);
        let (is_sample, lost) = match ending {
            Ending::Answered => (true, false),
            Ending::Failed if baseline.samples > 0.0 => (latency > baseline.mean / 2.0, is_late),
            Ending::Abandoned => (is_late, is_late),
            Ending::Failed | Ending::Refused => (false, false),
        };
        self.round.end(number, is_sample.then_some(latency), lost);
        self.previous.end(number, is_sample.then_some(latency), lost);
        if is_sample {
            self.recent.add(latency, request.level, lost);
        }
        if ending == Ending::Answered {
            self.parking.answered(number);
            if baseline.samples < 16.0
                || self.recent().is_some_and(|recent| recent.latency.ratio_to(baseline) < 2.0)
            {
                self.parking.learn(latency);
            }
        }
        is_sample
    }

    /// Parks the requests that are due. Their rounds count them at the time they held a slot.
    ///
    /// Returns how many there were.
    pub(crate) fn park(&mut self, now: f64) -> f64 {
        let before = self.parked();
        let typical =
            || self.recent.reading().map_or(f64::INFINITY, |recent| recent.latency.typical());
        while let Some((number, age)) = self.parking.park_next(now, typical) {
            self.round.end(number, Some(age), false);
            self.previous.end(number, Some(age), false);
        }
        let parked = (self.parked() - before) as f64;
        self.recent.lower_levels(parked);
        parked
    }

    /// The last few requests to have ended.
    pub(crate) fn recent(&self) -> Option<Reading> {
        self.recent.reading()
    }

    /// Keeps the next admission out of the round, unless some members are already in.
    pub(crate) fn skip_one(&mut self) {
        self.round.skip_one();
    }

    pub(crate) fn forget_recent(&mut self) {
        self.recent = Recent::default();
    }

    pub(crate) fn round(&self) -> &Round {
        &self.round
    }

    pub(crate) fn previous(&self) -> &Round {
        &self.previous
    }

    /// Starts a round whose members are the `size` admissions after the next `skip`.
    pub(crate) fn start_round(&mut self, size: usize, skip: usize) {
        std::mem::swap(&mut self.round, &mut self.previous);
        self.round.restart(size, skip);
    }
}
