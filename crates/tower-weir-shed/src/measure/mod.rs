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
    /// It failed, or its caller left.
    Unanswered,
    /// Something further in refused it.
    Refused,
}

/// Names a request that is being followed.
#[derive(Debug, Clone, Copy)]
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
    /// An unanswered request is a sample only if it ran for longer than `late`, and for longer than
    /// it queued. So quick errors do not look like spare capacity, nor our own delays like a slow
    /// service.
    pub(crate) fn end(&mut self, now: f64, followed: Followed, ending: Ending, late: f64) -> bool {
        let Followed { number, weight } = followed;
        let Some(request) = self.parking.end(number, weight) else { return false };
        let latency = (now - request.since).max(0.0);
        let lost = ending == Ending::Unanswered && latency > late.max(request.queued);
        let is_sample = lost || ending == Ending::Answered;
        self.end_in_rounds(number, is_sample.then_some(latency), lost);
        if is_sample {
            self.recent.add(latency, request.level, lost);
        }
        if ending == Ending::Answered {
            self.parking.answered(number, latency);
        }
        is_sample
    }

    /// Parks the requests that are due. Their rounds count them at the time they held a slot.
    pub(crate) fn park(&mut self, now: f64) {
        while let Some((number, age)) = self
            .parking
            .park_next(now, || self.recent.reading().map_or(0.0, |recent| recent.latency.typical()))
        {
            self.end_in_rounds(number, Some(age), false);
        }
    }

    fn end_in_rounds(&mut self, number: u64, latency: Option<f64>, lost: bool) {
        self.round.end(number, latency, lost);
        self.previous.end(number, latency, lost);
    }

    /// The last few requests to have ended.
    pub(crate) fn recent(&self) -> Option<Reading> {
        self.recent.reading()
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
