//! An endpoint's health: outlier ejection, and slow start when it returns.
//!
//! A circuit breaker ejects the endpoint after failures in a row, and later lets a probe through.
//! A failure reaches the breaker only if the endpoint is doing clearly worse than a peer. A request
//! that fails wherever it goes therefore ejects no one.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tower_weir::circuit_breaker::BreakerPermit;
use tower_weir::{BreakerState, CircuitBreaker};
use tower_weir_core::Outcome;

/// An endpoint is an outlier if it has failed more than this many times as often as its best peer.
const OUTLIER_FACTOR: u32 = 2;
/// The share of its turns that an endpoint takes when slow start begins.
const INITIAL_WEIGHT: f64 = 0.1;
/// Callers that give up count against an endpoint that has answered no one for this long. Otherwise
/// one that hangs would stay in for as long as callers are less patient than the route.
const SUSPICIOUS_SILENCE: Duration = Duration::from_secs(1);

/// What one try showed of an endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Observation {
    Success,
    /// It turned the request away in good order, as with a 429.
    Refused,
    /// A 5xx, or its like in gRPC.
    ErrorResponse,
    Broken,
    TimedOut,
    Unreachable,
    /// The try ended for a reason that was not the endpoint's.
    Inconclusive,
}

impl Observation {
    pub(crate) fn of_response(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Success => Self::Success,
            Outcome::Neither => Self::Refused,
            Outcome::Failure => Self::ErrorResponse,
        }
    }

    pub(crate) fn outcome(self) -> Outcome {
        match self {
            Self::Success => Outcome::Success,
            Self::Refused | Self::Inconclusive => Outcome::Neither,
            Self::ErrorResponse | Self::Broken | Self::TimedOut | Self::Unreachable => {
                Outcome::Failure
            }
        }
    }

    fn is_response(self) -> bool {
        matches!(self, Self::Success | Self::Refused | Self::ErrorResponse)
    }
}

pub(crate) struct Health {
    breaker: CircuitBreaker,
    slow_start: Duration,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// One bit for each of the last 32 tries, set for a failure.
    history: u32,
    last: Option<Observation>,
    /// Whether the breaker was open or half-open when last seen.
    is_ejected: bool,
    slow_start_began: Option<Instant>,
    /// When the first request began that has been given up since the last response.
    unanswered_since: Option<Instant>,
}

impl Health {
    pub(super) fn new(breaker: CircuitBreaker, slow_start: Duration) -> Self {
        Self { breaker, slow_start, state: Mutex::default() }
    }

    /// A permit for one try, unless the endpoint is ejected and no probe is due.
    pub(crate) fn try_acquire(&self) -> Option<BreakerPermit> {
        let permit = self.breaker.try_acquire_or_pass_over();
        if permit.is_none() {
            self.state.lock().is_ejected = true;
        }
        permit
    }

    pub(crate) fn is_ejected(&self) -> bool {
        self.state.lock().is_ejected
    }

    pub(crate) fn is_ejected_for_hanging(&self) -> bool {
        let state = self.state.lock();
        state.is_ejected && state.last == Some(Observation::TimedOut)
    }

    /// True, except during slow start, when the chance grows linearly with time.
    pub(crate) fn takes_its_turn(&self) -> bool {
        let mut state = self.state.lock();
        state.slow_start_began.take_if(|began| began.elapsed() >= self.slow_start);
        let Some(began) = state.slow_start_began else { return true };
        fastrand::f64() < began.elapsed().div_duration_f64(self.slow_start).max(INITIAL_WEIGHT)
    }

    /// Whether it may take another endpoint's turn. One that fails fast always looks idle.
    pub(crate) fn may_take_extra(&self) -> bool {
        let last = self.state.lock().last;
        matches!(last, None | Some(Observation::Success)) && self.takes_its_turn()
    }

    /// Notes that a response has begun, though its outcome is not known yet.
    pub(crate) fn note_response(&self) {
        self.state.lock().unanswered_since = None;
    }

    /// Notes that a caller who had waited `since` then gave up. Says whether the endpoint hangs.
    pub(crate) fn note_abandoned(&self, since: Instant) -> bool {
        let earliest = *self.state.lock().unanswered_since.get_or_insert(since);
        earliest.min(since).elapsed() >= SUSPICIOUS_SILENCE
    }

    /// Records a try. It has no `permit` if the endpoint was used in spite of being ejected.
    pub(crate) fn record<'a>(
        &self,
        observation: Observation,
        permit: Option<BreakerPermit>,
        peers: impl Iterator<Item = &'a Self>,
    ) {
        let (own_failures, was_ejected) = {
            let mut state = self.state.lock();
            state.note(observation);
            (state.history.count_ones(), state.is_ejected)
        };
        let mut outcome = observation.outcome();
        // A failure to connect cannot be the request's fault.
        if outcome == Outcome::Failure && observation != Observation::Unreachable {
            let is_outlier = match peers.filter_map(Self::failures_unless_ejected).min() {
                Some(best) => own_failures > OUTLIER_FACTOR * best,
                // Ejecting the last one puts all back in use, which is right only if it is dead.
                None => !observation.is_response(),
            };
            if !is_outlier {
                tracing::debug!(?observation, "not held against the upstream: its peers fail too");
                outcome = Outcome::Neither;
            }
        }
        match permit {
            Some(permit) => permit.settle(outcome),
            None if outcome == Outcome::Success => self.breaker.reset(),
            None => {}
        }
        if was_ejected || outcome == Outcome::Failure {
            self.follow_breaker();
        }
    }

    fn failures_unless_ejected(&self) -> Option<u32> {
        let state = self.state.lock();
        (!state.is_ejected).then(|| state.history.count_ones())
    }

    /// Ejects it until [`Self::reset`], with no probes by real requests.
    pub(super) fn eject(&self) {
        self.breaker.force_open_because("it fails its health check");
        self.follow_breaker();
    }

    pub(super) fn reset(&self) {
        self.breaker.reset();
        self.breaker.unforce();
        self.follow_breaker();
    }

    pub(super) fn begin_slow_start(&self) {
        self.state.lock().slow_start_began = Some(Instant::now());
    }

    fn follow_breaker(&self) {
        let is_ejected = self.breaker.state() != BreakerState::Closed;
        let mut state = self.state.lock();
        if state.is_ejected && !is_ejected {
            *state = State { slow_start_began: Some(Instant::now()), ..State::default() };
        }
        state.is_ejected = is_ejected;
    }
}

impl State {
    fn note(&mut self, observation: Observation) {
        match observation.outcome() {
            Outcome::Success => self.history <<= 1,
            Outcome::Failure => self.history = self.history << 1 | 1,
            Outcome::Neither => {}
        }
        if observation != Observation::Inconclusive {
            self.last = Some(observation);
        }
        if observation.is_response() {
            self.unanswered_since = None;
        }
    }
}
