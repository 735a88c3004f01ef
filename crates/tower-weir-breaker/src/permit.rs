//! One admitted call.

use std::sync::Arc;

use http::response::Parts;
use http::{HeaderMap, Response};
use tower_weir_core::grpc::code::CANCELLED;
use tower_weir_core::{Nanos, Outcome, Permit, Reply, Upload, grpc};

use crate::circuit::{AdmittedCall, Ending, Timing, Tracking};
use crate::route::{Route, Verb};

/// A stream that ran this long before its viewer left has served them. Otherwise a route that only
/// streams would have no successes to set against its rare failures.
const SERVED_AFTER: Nanos = 10_000_000_000;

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
    verb: Verb,
    admitted: AdmittedCall,
    timing: Timing,
    /// How long a good response head took. On the fast path it is timed only if it can be slow.
    waited: Nanos,
    head: Head,
    outcome: Option<Outcome>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Head {
    Awaited,
    Good,
    /// It says that the call ran out of time, which is no answer.
    Cancelled,
    Slow,
    /// A failure or a refusal.
    Other,
}

impl BreakerPermit {
    #[inline]
    pub(crate) fn new(
        route: Arc<Route>,
        verb: Verb,
        admitted: AdmittedCall,
        started: Nanos,
    ) -> Self {
        let timing = Timing { started, upload: None };
        Self { route, verb, admitted, timing, waited: 0, head: Head::Awaited, outcome: None }
    }

    /// Tells the breaker how the call went.
    #[inline]
    pub fn settle(mut self, outcome: Outcome) {
        self.on_outcome(outcome);
    }

    /// Tells the breaker how the call went, as far as the head of its HTTP or gRPC response shows.
    pub fn settle_response(mut self, head: &Parts) {
        let outcome = Outcome::of_head_for(head, &self);
        self.note_head(&head.headers, outcome);
        self.on_outcome(outcome);
    }

    #[inline]
    fn note_head(&mut self, headers: &HeaderMap, outcome: Outcome) {
        match outcome {
            Outcome::Success => self.answered(),
            Outcome::Neither if self.is_cancelled(headers) => self.head = Head::Cancelled,
            Outcome::Neither | Outcome::Failure => self.head = Head::Other,
        }
    }

    /// CANCELLED is the gRPC status with which tonic reports that a deadline passed.
    fn is_cancelled(&self, headers: &HeaderMap) -> bool {
        grpc::status(headers) == Some(CANCELLED)
            && self.classify(Reply::GrpcStatus(CANCELLED)).is_none()
    }

    /// Says that a good answer has begun, for a call that is settled only when its stream ends.
    /// The time from now on is no sign of a slow or hung service.
    #[inline]
    pub fn answered(&mut self) {
        self.head = Head::Good;
        if self.is_tracked() || self.route.shared.has_slow_calls() {
            self.time_answer();
        }
    }

    #[inline]
    fn is_tracked(&self) -> bool {
        !matches!(self.admitted.tracking, Tracking::Uncounted | Tracking::FastPath)
    }

    #[inline(never)]
    fn time_answer(&mut self) {
        let now = self.route.now();
        self.waited = self.timing.waited(now);
        if self.route.shared.rules.load().is_slow(self.waited) {
            self.head = Head::Slow;
        } else if self.is_tracked() {
            self.route.with_circuit(self.verb, now, |circuit, _| {
                circuit.answered(now, &mut self.admitted, self.waited);
            });
        }
    }

    #[inline(never)]
    fn settle_slowly(&self) {
        if self.admitted.tracking != Tracking::Uncounted {
            let now = self.route.now();
            self.route.settle(self.verb, self.admitted, self.ending(now), now);
        }
    }

    fn ending(&self, now: Nanos) -> Ending {
        if self.timing.upload.as_ref().is_some_and(Upload::is_broken) {
            // Whatever the service made of it, the caller broke off.
            return Ending { outcome: None, waited: 0 };
        }
        match (self.head, self.outcome) {
            (Head::Awaited | Head::Other, outcome) => {
                Ending { outcome, waited: self.timing.waited(now) }
            }
            (Head::Cancelled, _) => Ending { outcome: None, waited: self.timing.waited(now) },
            // The viewer of a stream left.
            (Head::Good, None | Some(Outcome::Neither)) => {
                let served = now.saturating_sub(self.timing.started) >= SERVED_AFTER;
                let outcome = if served { Outcome::Success } else { Outcome::Neither };
                Ending { outcome: Some(outcome), waited: self.waited }
            }
            (Head::Good | Head::Slow, outcome) => Ending { outcome, waited: self.waited },
        }
    }
}

impl Permit for BreakerPermit {
    #[inline]
    fn needs_outcome(&self) -> bool {
        true
    }

    #[inline]
    fn has_classifier(&self) -> bool {
        self.route.shared.has_classifier()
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
        if let Tracking::Watched(_) | Tracking::Probe(_) = self.admitted.tracking {
            let now = self.timing.started;
            self.route.with_circuit(self.verb, now, |circuit, _| {
                circuit.retime(self.admitted, &self.timing);
            });
        }
    }

    // Only a good head in good time leaves anything for the body to decide.
    #[inline]
    fn on_head<B>(&mut self, response: &mut Response<B>, outcome: Outcome) -> bool {
        self.note_head(response.headers(), outcome);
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
        let succeeded = self.head == Head::Good && self.outcome == Some(Outcome::Success);
        if !(succeeded && self.route.try_succeed(self.verb, self.admitted)) {
            self.settle_slowly();
        }
    }
}
