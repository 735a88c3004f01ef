//! One admitted call.

use http::response::Parts;
use tower_weir_core::{Nanos, Outcome, Permit, Reply, Upload};

use crate::CircuitBreaker;
use crate::machine::{Known, Pass, Timing};

/// A stream that ran this long before its viewer left has served them. Otherwise a route that only
/// streams would have no successes to set against its rare failures.
const SERVED_AFTER: Nanos = 10_000_000_000;

/// The right to make one call. Dropping it unsettled says that the caller left, which counts only
/// if the call was already slow.
#[derive(Debug)]
#[must_use = "settle it with the call's outcome"]
pub struct BreakerPermit {
    breaker: CircuitBreaker,
    pass: Option<Pass>,
    timing: Timing,
    head: Option<Head>,
    outcome: Option<Outcome>,
}

#[derive(Clone, Copy, Debug)]
struct Head {
    at: Nanos,
    late: bool,
}

impl BreakerPermit {
    #[inline]
    pub(crate) fn new(breaker: CircuitBreaker, pass: Option<Pass>, started: Nanos) -> Self {
        Self { breaker, pass, timing: Timing { started, upload: None }, head: None, outcome: None }
    }

    /// Tells the breaker how the call went.
    #[inline]
    pub fn settle(mut self, outcome: Outcome) {
        self.on_outcome(outcome);
    }

    #[inline]
    fn head_now(&self) -> Head {
        let family = &self.breaker.0.family;
        let at = family.reporter.clock().now();
        Head { at, late: self.timing.is_late(at, family.slow_call()) }
    }

    /// Keeps the machine up to date on a call that it is watching.
    #[inline]
    fn note(&mut self, answered: bool) {
        let Self { breaker, timing, pass, .. } = self;
        if let Some(pass @ Pass { known: Known::Watched(_), .. }) = pass {
            *pass = breaker
                .0
                .with_machine(timing.started, |machine, _| machine.note(*pass, timing, answered));
        }
    }
}

impl Permit for BreakerPermit {
    #[inline]
    fn needs_outcome(&self) -> bool {
        true
    }

    #[inline]
    fn classify(&self, reply: Reply<'_>) -> Option<Outcome> {
        self.breaker.0.family.classify(reply)
    }

    #[inline]
    fn watches_upload(&self) -> bool {
        true
    }

    fn on_upload(&mut self, upload: &Upload) {
        self.timing.upload = Some(upload.clone());
        self.note(false);
    }

    // Only a good head in good time leaves anything for the body to decide.
    #[inline]
    fn on_head(&mut self, _: &mut Parts, outcome: Outcome) -> bool {
        let head = *self.head.insert(self.head_now());
        let undecided = outcome == Outcome::Success && !head.late;
        if undecided {
            self.note(true);
        }
        undecided
    }

    #[inline]
    fn on_outcome(&mut self, outcome: Outcome) {
        self.outcome = Some(outcome);
    }
}

impl Drop for BreakerPermit {
    #[inline]
    fn drop(&mut self) {
        let Some(pass) = self.pass else { return };
        let head = self.head.unwrap_or_else(|| self.head_now());
        let broken_upload = self.timing.upload.as_ref().is_some_and(Upload::is_broken);
        let (outcome, slow) = match self.outcome {
            _ if broken_upload => (Outcome::Neither, false),
            Some(Outcome::Neither)
                if self.head_now().at.saturating_sub(head.at) >= SERVED_AFTER =>
            {
                (Outcome::Success, false)
            }
            // A refusal is no sample of latency.
            Some(Outcome::Neither) => (Outcome::Neither, false),
            outcome => (outcome.unwrap_or(Outcome::Neither), head.late),
        };
        self.breaker.0.settle(pass, outcome, slow, head.at);
    }
}
