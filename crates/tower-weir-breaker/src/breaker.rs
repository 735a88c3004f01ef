//! One breaker, for use without tower.

use std::hash::Hash;
use std::sync::Arc;

use tower_weir_core::key::KeyId;
use tower_weir_core::table::{Retain, Retention};
use tower_weir_core::{BreakerState, Nanos, Refusal};

use crate::circuit::{AdmittedCall, Tracking};
use crate::route::{Route, Verb};
use crate::shared::{Forced, Shared};
use crate::{BreakerPermit, CircuitBreakerLayer};

/// One circuit breaker, shared by its clones, for use without tower.
///
/// For other rules or several breakers, build a layer and ask its handle for a `breaker`. The
/// breaker of a route stands for all of that route's methods.
///
/// ```
/// # use tower_weir_breaker::CircuitBreaker;
/// # use tower_weir_core::Outcome;
/// # fn query() -> Result<(), ()> { Ok(()) }
/// let database = CircuitBreaker::new();
///
/// let permit = database.try_acquire()?;
/// let result = query();
/// permit.settle(if result.is_ok() { Outcome::Success } else { Outcome::Failure });
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct CircuitBreaker(pub(crate) Arc<Route>);

impl CircuitBreaker {
    /// A breaker with the rules of [`CircuitBreakerLayer::new`].
    pub fn new() -> Self {
        CircuitBreakerLayer::builder().one_for_all().build().expect("valid").handle().breaker("")
    }

    pub(crate) fn sharing(shared: Arc<Shared>, route: Option<Arc<str>>) -> Self {
        Self(Arc::new(Route::new(shared, route)))
    }

    /// Admits a call unless the breaker is open, or half-open with every probe taken.
    ///
    /// The call counts in the layer's statistics, and in shadow mode it is always admitted.
    pub fn try_acquire(&self) -> Result<BreakerPermit, Refusal> {
        self.try_acquire_by(KeyId::EVERYONE)
    }

    /// The same, for a call made on behalf of one caller among many. A caller whose calls fail
    /// while the others' succeed is then refused alone.
    ///
    /// ```
    /// # use tower_weir_breaker::CircuitBreaker;
    /// # use tower_weir_core::Outcome;
    /// let search = CircuitBreaker::new();
    /// while let Ok(permit) = search.try_acquire_for("mallory") {
    ///     permit.settle(Outcome::Failure);
    /// }
    /// assert!(search.try_acquire_for("alice").is_ok());
    /// ```
    pub fn try_acquire_for(&self, caller: &(impl Hash + ?Sized)) -> Result<BreakerPermit, Refusal> {
        self.try_acquire_by(KeyId::of(caller))
    }

    /// For a balancer, which goes on to another server if this fails. That refuses no caller, so it
    /// is not counted as a refusal.
    #[doc(hidden)]
    pub fn try_acquire_or_pass_over(&self) -> Option<BreakerPermit> {
        let Shared { reporter, forced, .. } = &*self.0.shared;
        let permit = self.clone().admit(forced, Verb::Any, KeyId::EVERYONE, self.0.now()).ok()?;
        reporter.record_admitted();
        Some(permit)
    }

    fn try_acquire_by(&self, caller: KeyId) -> Result<BreakerPermit, Refusal> {
        let now = self.0.now();
        let Shared { reporter, forced, .. } = &*self.0.shared;
        let permit = reporter.decide(|| self.clone().admit(forced, Verb::Any, caller, now))?;
        Ok(permit.unwrap_or_else(|| {
            BreakerPermit::new(self.0.clone(), Verb::Any, AdmittedCall::UNCOUNTED, now)
        }))
    }

    #[inline]
    pub(crate) fn admit(
        self,
        layer_forced: &Forced,
        verb: Verb,
        caller: KeyId,
        now: Nanos,
    ) -> Result<BreakerPermit, Refusal> {
        let (verb, admitted) = match self.0.try_admit(layer_forced, verb, now) {
            Some(generation) => {
                (verb, AdmittedCall { caller, generation, tracking: Tracking::FastPath })
            }
            None => self.0.admit(layer_forced, verb, caller, now)?,
        };
        Ok(BreakerPermit::new(self.0, verb, admitted, now))
    }

    /// The state, or for a route the worst among its methods. An open breaker turns half-open at
    /// the first call after its time is up.
    pub fn state(&self) -> BreakerState {
        self.0.state()
    }

    /// Refuses every call until [`unforce`](Self::unforce).
    pub fn force_open(&self) {
        self.0.force(Some(BreakerState::Open), None);
    }

    /// The same, with the cause that events and alerts are to give.
    #[doc(hidden)]
    pub fn force_open_because(&self, cause: &'static str) {
        self.0.force(Some(BreakerState::Open), Some(cause));
    }

    /// Admits every call, and counts none, until [`unforce`](Self::unforce).
    pub fn force_closed(&self) {
        self.0.force(Some(BreakerState::Closed), None);
    }

    /// Returns to the state that its calls have earned.
    pub fn unforce(&self) {
        self.0.force(None, None);
    }

    /// Closes for every caller, and forgets what it has counted.
    pub fn reset(&self) {
        self.0.reset();
    }
}

impl Default for CircuitBreaker {
    fn default() -> Self {
        Self::new()
    }
}

impl Retain for CircuitBreaker {
    fn retention(&self, now: Nanos) -> Retention {
        if Arc::strong_count(&self.0) > 1 { Retention::Pinned } else { self.0.retention(now) }
    }
}
