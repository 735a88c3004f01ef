//! One breaker.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tower_weir_core::table::{Retain, Retention};
use tower_weir_core::{BreakerState, Nanos, Outcome, Reason, Refusal};

use crate::bypass::Bypass;
use crate::family::{Family, Forced};
use crate::machine::{Known, Machine, Pass};
use crate::{BreakerPermit, BreakerRules, CircuitBreakerLayer};

/// One circuit breaker, shared by its clones, for use without tower.
///
/// For other rules or several breakers, build a layer and ask its handle for a
/// [`breaker`](crate::CircuitBreakerGuard::breaker).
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
pub struct CircuitBreaker(pub(crate) Arc<Circuit>);

#[derive(Debug)]
pub(crate) struct Circuit {
    pub(crate) family: Arc<Family>,
    route: Option<Arc<str>>,
    forced: Forced,
    bypass: Bypass,
    machine: Mutex<Machine>,
}

impl CircuitBreaker {
    /// A breaker with the rules of [`CircuitBreakerLayer::new`].
    pub fn new() -> Self {
        CircuitBreakerLayer::new().handle().keyless.clone()
    }

    pub(crate) fn in_family(family: Arc<Family>, route: Option<Arc<str>>) -> Self {
        let (forced, machine) = Default::default();
        Self(Arc::new(Circuit { family, route, forced, bypass: Bypass::shut(), machine }))
    }

    /// Admits a call unless the breaker is open, or half-open with every probe taken.
    pub fn try_acquire(&self) -> Result<BreakerPermit, Refusal> {
        self.clone().into_permit(self.0.family.reporter.clock().now())
    }

    #[inline(always)]
    pub(crate) fn into_permit(self, now: Nanos) -> Result<BreakerPermit, Refusal> {
        let pass = match (self.forced(), self.0.bypass.admit(now)) {
            (None, Some(era)) => Some(Pass { era, known: Known::Not }),
            (forced, _) => self.admit_by_machine(forced, now)?,
        };
        Ok(BreakerPermit::new(self, pass, now))
    }

    /// A breaker that is forced closed gives no pass, as it counts nothing.
    #[inline(never)]
    fn admit_by_machine(
        &self,
        forced: Option<BreakerState>,
        now: Nanos,
    ) -> Result<Option<Pass>, Refusal> {
        let pass = match forced {
            Some(BreakerState::Closed) => Ok(None),
            Some(_) => Err(self.0.family.rules.load().open_time(0)),
            None => self.0.with_machine(now, |machine, rules| machine.admit(rules, now)).map(Some),
        };
        pass.map_err(|wait| Refusal::new(Reason::CircuitOpen, Duration::from_nanos(wait)))
    }

    /// The state. An open breaker turns half-open at the first call after its time is up.
    pub fn state(&self) -> BreakerState {
        self.forced().unwrap_or_else(|| self.0.machine.lock().state())
    }

    /// Refuses every call until [`unforce`](Self::unforce).
    pub fn force_open(&self) {
        self.force(Some(BreakerState::Open));
    }

    /// Admits every call, and counts none, until [`unforce`](Self::unforce).
    pub fn force_closed(&self) {
        self.force(Some(BreakerState::Closed));
    }

    /// Returns to the state that its calls have earned.
    pub fn unforce(&self) {
        self.force(None);
    }

    /// Closes, and forgets what it has counted.
    pub fn reset(&self) {
        let now = self.0.family.reporter.clock().now();
        self.0.with_machine(now, |machine, _| machine.reset());
    }

    fn force(&self, state: Option<BreakerState>) {
        let Circuit { family, route, forced, machine, .. } = &*self.0;
        // Under the lock, so that each change starts from the state in which the last one ended.
        let machine = machine.lock();
        let change = forced.set(state, machine.state());
        drop(machine);
        family.changed(route.as_ref(), change);
    }

    #[inline]
    fn forced(&self) -> Option<BreakerState> {
        self.0.forced.get().or_else(|| self.0.family.forced.get())
    }
}

impl Default for CircuitBreaker {
    fn default() -> Self {
        Self::new()
    }
}

impl Circuit {
    /// `answered` is when the response head came.
    #[inline(always)]
    pub(crate) fn settle(&self, pass: Pass, outcome: Outcome, slow: bool, answered: Nanos) {
        let counted = pass.known == Known::Not
            && !slow
            && match outcome {
                Outcome::Success => self.bypass.succeed(pass.era, answered),
                Outcome::Neither => true,
                Outcome::Failure => false,
            };
        if !counted {
            self.settle_by_machine(pass, outcome, slow);
        }
    }

    #[inline(never)]
    fn settle_by_machine(&self, pass: Pass, outcome: Outcome, slow: bool) {
        let now = self.family.reporter.clock().now();
        self.with_machine(now, |machine, rules| {
            machine.settle(rules, now, pass, outcome, slow);
            if outcome == Outcome::Success && machine.is_calm(rules) {
                self.bypass.open(machine.era(), now);
            }
        });
    }

    /// Runs `act` on the machine, brought up to date, and announces its changes after the lock.
    pub(crate) fn with_machine<T>(
        &self,
        now: Nanos,
        act: impl FnOnce(&mut Machine, &BreakerRules) -> T,
    ) -> T {
        let rules = self.family.rules.load();
        let mut machine = self.machine.lock();
        let (successes, at) = self.bypass.drain();
        machine.add_successes(&rules, at.unwrap_or(now), successes);
        let era = machine.era();
        let result = act(&mut machine, &rules);
        if machine.era() != era || !machine.is_calm(&rules) {
            self.bypass.close();
        }
        let mut changes = std::mem::take(&mut machine.changes);
        // Beneath a force, a change shows only once the force is lifted.
        changes.retain(|_| self.forced.get().is_none());
        drop(machine);
        changes.into_iter().for_each(|change| self.family.changed(self.route.as_ref(), change));
        result
    }
}

impl Drop for Circuit {
    fn drop(&mut self) {
        self.family.count(self.forced.get().unwrap_or(self.machine.get_mut().state()), -1);
    }
}

impl Retain for CircuitBreaker {
    fn retention(&self, now: Nanos) -> Retention {
        if Arc::strong_count(&self.0) > 1 || self.0.forced.get().is_some() {
            return Retention::Pinned;
        }
        self.0.with_machine(now, |machine, rules| machine.retention(rules, now))
    }
}
