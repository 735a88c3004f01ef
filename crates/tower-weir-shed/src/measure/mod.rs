//! Turns admissions and endings into readings of latency and throughput. Times are seconds.

mod latency;
mod parking;
mod quartile;
mod recent;
mod round;

pub(crate) use self::latency::{Latency, Samples};
use self::parking::{Open, Parking};
use self::recent::Recent;
pub(crate) use self::round::Reading;
use self::round::Round;

/// The size of the first round, before anything is known.
const FIRST_ROUND: usize = 32;
/// About how many of the callers who left their patience is taken from.
const PATIENCE_MEMORY: f64 = 8.0;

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

/// A request that says something about the service's latency.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Sample {
    pub(crate) latency: f64,
    /// The requests in flight as it was admitted.
    pub(crate) level: f64,
    /// Whether it was late and never answered.
    pub(crate) lost: bool,
}

#[derive(Debug)]
pub(crate) struct Meter {
    parking: Parking,
    recent: Recent,
    round: Round,
    /// The round that this one is compared with. Some of its members may still be running.
    previous: Round,
    patience: Option<f64>,
}

impl Meter {
    pub(crate) fn new() -> Self {
        Self {
            parking: Parking::new(),
            recent: Recent::default(),
            round: Round::new(FIRST_ROUND),
            previous: Round::new(0),
            patience: None,
        }
    }

    pub(crate) fn parked(&self) -> usize {
        self.parking.parked()
    }

    /// How long callers wait before they leave, queueing included, if any have.
    pub(crate) fn patience(&self) -> Option<f64> {
        self.patience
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
        baseline: &Latency,
    ) -> Followed {
        let level = self.level(in_flight);
        let is_usual = self.is_usual(baseline);
        let request = Open { since: now, queued: queued.unwrap_or(0.0), level, weight, is_usual };
        let number = self.parking.admit(request);
        self.round.admit(number, now, level, queued.is_some());
        Followed { number, weight }
    }

    /// Records an ending, which may be a sample.
    ///
    /// An unanswered request is lost if it ran for twice the baseline, and for longer than it queued,
    /// so that our own delays do not look like a slow service. Callers may not wait that long, so
    /// one baseline is enough if nothing younger has been answered either. A quick error is no
    /// sample, so that it does not look like spare capacity.
    pub(crate) fn end(
        &mut self,
        now: f64,
        followed: Followed,
        ending: Ending,
        baseline: &Latency,
    ) -> Option<Sample> {
        let Followed { number, weight } = followed;
        let request = self.parking.end(number, weight)?;
        let latency = (now - request.since).max(0.0);
        let is_stuck = ending == Ending::Abandoned && !self.parking.is_overtaken(number);
        let baselines = if is_stuck { 1.0 } else { 2.0 };
        let is_late = latency > request.queued.max(baselines * baseline.mean);
        let (is_sample, lost) = match ending {
            Ending::Answered => (true, false),
            Ending::Failed if baseline.samples > 0.0 => (latency > baseline.mean / 2.0, is_late),
            Ending::Abandoned => (is_late, is_late),
            Ending::Failed | Ending::Refused => (false, false),
        };
        self.round.end(number, is_sample.then_some(latency), lost);
        self.previous.end(number, is_sample.then_some(latency), lost);
        let stay = request.queued + latency;
        if ending == Ending::Answered {
            self.parking.answered(number);
            // Where costs vary, the service looks slow whenever costly requests end.
            let is_usual =
                if baseline.is_varied() { request.is_usual } else { self.is_usual(baseline) };
            if is_usual {
                self.parking.learn(latency);
            }
        } else if ending == Ending::Abandoned && stay > baseline.mean {
            let patience = self.patience.get_or_insert(stay);
            *patience += (stay - *patience) / PATIENCE_MEMORY;
        }
        let sample = is_sample.then_some(Sample { latency, level: request.level, lost });
        sample.inspect(|&sample| self.recent.add(sample))
    }

    /// Whether the service is at about its usual speed, as far as that is known.
    fn is_usual(&self, baseline: &Latency) -> bool {
        baseline.samples < 16.0
            || self.recent().is_some_and(|recent| recent.latency.ratio_to(baseline) < 2.0)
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
