//! One admitted call.

use std::sync::Arc;

use http::response::Parts;
use tower_weir_core::{Nanos, Outcome, Permit, Reply, Upload, grpc};

use crate::circuit::{Ending, Ticket, Timing, Tracking};
use crate::route::{Route, Verb};

/// A stream that ran this long before its viewer left has served them. Otherwise a route that only
/// streams would have no successes to set against its rare failures.
const SERVED_AFTER: Nanos = 10_000_000_000;

/// The gRPC status with which tonic reports that a deadline passed.
const CANCELLED: u8 = 1;

/// The right to make one call.
///
/// Dropping it unsettled says that the caller gave up. That is a failure only if the call was
/// slow, or if the service has stopped answering anyone.
///
/// ```
/// # use tower_weir_breaker::CircuitBreaker;
/// # use tower_weir_core::Outcome;
/// let permit = CircuitBreaker::new().try_acquire()?;
/// permit.settle(Outcome::Success);
/// # Ok::<(), tower_weir_core::Refusal>(())
/// ```
#[derive(Debug)]
#[must_use = "settle it with the call's outcome"]
pub struct BreakerPermit {
    route: Arc<Route>,
    /// `None` for a call that is not counted.
    ticket: Option<(Verb, Ticket)>,
    timing: Timing,
    /// How long the response head took. Untracked calls are timed only if they can be slow.
    waited: Option<Nanos>,
    head: Head,
    outcome: Option<Outcome>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Head {
    Awaited,
    Good,
    /// It says that the call ran out of time, which is no answer.
    Cancelled,
    /// A failure, a refusal or a slow answer.
    Other,
}

impl BreakerPermit {
    #[inline]
    pub(crate) fn new(route: Arc<Route>, ticket: Option<(Verb, Ticket)>, started: Nanos) -> Self {
        let timing = Timing { started, upload: None };
        Self { route, ticket, timing, waited: None, head: Head::Awaited, outcome: None }
    }

    /// Tells the breaker how the call went.
    #[inline]
    pub fn settle(mut self, outcome: Outcome) {
        self.on_outcome(outcome);
    }

    /// Tells the breaker how the call went, as far as the head of its HTTP or gRPC response shows.
    pub fn settle_response(mut self, head: &Parts) {
        let outcome = Outcome::of_head_for(head, &self);
        self.note_head(head, outcome);
        self.on_outcome(outcome);
    }

    #[inline]
    fn note_head(&mut self, head: &Parts, outcome: Outcome) {
        match outcome {
            Outcome::Success => self.answered(),
            Outcome::Neither if self.is_cancelled(head) => self.head = Head::Cancelled,
            Outcome::Neither | Outcome::Failure => self.head = Head::Other,
        }
    }

    fn is_cancelled(&self, head: &Parts) -> bool {
        grpc::status(&head.headers) == Some(CANCELLED)
            && self.classify(Reply::GrpcStatus(CANCELLED)).is_none()
    }

    /// Says that a good answer has begun, for a call that is settled only when its stream ends.
    /// The time from now on is no sign of a slow or hung service.
    #[inline]
    pub fn answered(&mut self) {
        self.head = Head::Good;
        let is_tracked = self.ticket.is_some_and(|(_, ticket)| ticket.tracking != Tracking::None);
        if is_tracked || self.route.shared.has_slow_calls() {
            self.time_answer();
        }
    }

    #[inline(never)]
    fn time_answer(&mut self) {
        let Some((verb, ticket)) = &mut self.ticket else { return };
        let now = self.route.now();
        let waited = *self.waited.insert(self.timing.waited(now));
        if self.route.shared.rules.load().is_slow(waited) {
            self.head = Head::Other;
        } else if ticket.tracking != Tracking::None {
            self.route.with_circuit(*verb, now, |circuit, _| circuit.answered(now, ticket, waited));
        }
    }

    #[inline(never)]
    fn settle_slowly(&self, verb: Verb, ticket: Ticket) {
        let now = self.route.now();
        let mut ending = Ending { outcome: self.outcome, waited: self.waited.unwrap_or(0) };
        if self.timing.upload.as_ref().is_some_and(Upload::is_broken) {
            // Whatever the service made of it, the caller broke off.
            ending = Ending { outcome: None, waited: 0 };
        } else if self.head != Head::Good {
            ending.waited = self.waited.unwrap_or_else(|| self.timing.waited(now));
            ending.outcome = self.outcome.filter(|_| self.head != Head::Cancelled);
        } else if matches!(self.outcome, None | Some(Outcome::Neither)) {
            let served = now.saturating_sub(self.timing.started) >= SERVED_AFTER;
            ending.outcome = Some(if served { Outcome::Success } else { Outcome::Neither });
        }
        self.route.settle(verb, ticket, ending, now);
    }
}

impl Permit for BreakerPermit {
    #[inline]
    fn needs_outcome(&self) -> bool {
        true
    }

    #[inline]
    fn classify(&self, reply: Reply<'_>) -> Option<Outcome> {
        self.route.shared.classify(reply)
    }

    #[inline]
    fn watches_upload(&self) -> bool {
        true
    }

    fn on_upload(&mut self, upload: &Upload) {
        self.timing.upload = Some(upload.clone());
        if let Some((verb, ticket)) = self.ticket
            && let Tracking::Watched(_) | Tracking::Probe(_) = ticket.tracking
        {
            let now = self.timing.started;
            self.route.with_circuit(verb, now, |circuit, _| circuit.retime(ticket, &self.timing));
        }
    }

    // Only a good head in good time leaves anything for the body to decide.
    #[inline]
    fn on_head(&mut self, head: &mut Parts, outcome: Outcome) -> bool {
        self.note_head(head, outcome);
        self.head == Head::Good
    }

    #[inline]
    fn on_outcome(&mut self, outcome: Outcome) {
        if self.head == Head::Awaited && outcome == Outcome::Success {
            self.answered();
        }
        self.outcome = Some(outcome);
    }
}

impl Drop for BreakerPermit {
    #[inline]
    fn drop(&mut self) {
        let Some((verb, ticket)) = self.ticket else { return };
        let succeeded = self.head == Head::Good && self.outcome == Some(Outcome::Success);
        if !(succeeded && self.route.try_succeed(verb, ticket)) {
            self.settle_slowly(verb, ticket);
        }
    }
}
