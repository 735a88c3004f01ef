//! The state behind one [`CircuitBreaker`](crate::CircuitBreaker): a circuit for each HTTP method
//! of a route, under one lock, with a fast path around it.

use std::sync::Arc;
use std::time::Duration;

use http::Method;
use parking_lot::Mutex;
use smallvec::SmallVec;
use tower_weir_core::key::KeyId;
use tower_weir_core::table::Retention;
use tower_weir_core::{BreakerState, Nanos, Outcome, Reason, Refusal};

use crate::BreakerRules;
use crate::circuit::{AdmittedCall, Circuit, Ending, Rejection, Tracking};
use crate::fast_path::{self, FastPath};
use crate::shared::{Forced, Shared, Transition};

/// Which of a route's circuits a call belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verb {
    /// Calls that are not told apart by method. While this circuit is open, so are all.
    Any,
    Get,
    Head,
    Post,
    Put,
    Patch,
    Delete,
    /// The remaining methods share a circuit, as a caller can make up any number of them.
    Other,
}

const VERBS: usize = Verb::Other as usize + 1;

impl Verb {
    #[inline]
    pub(crate) fn of(method: &Method) -> Self {
        match *method {
            Method::GET => Self::Get,
            Method::HEAD => Self::Head,
            Method::POST => Self::Post,
            Method::PUT => Self::Put,
            Method::PATCH => Self::Patch,
            Method::DELETE => Self::Delete,
            _ => Self::Other,
        }
    }
}

/// A route's circuits. A breaker for a key, or for all requests, has only [`Verb::Any`].
#[derive(Debug)]
pub(crate) struct Route {
    pub(crate) shared: Arc<Shared>,
    pub(crate) name: Option<Arc<str>>,
    forced: Forced,
    fast_paths: [FastPath; VERBS],
    locked: Mutex<Locked>,
}

#[derive(Debug)]
struct Locked {
    /// Each is made at its first call. The first is inline: with many keys, a call costs little but
    /// its cache misses.
    circuits: SmallVec<[VerbCircuit; 1]>,
    /// The worst of their states.
    state: BreakerState,
}

#[derive(Debug)]
struct VerbCircuit {
    verb: Verb,
    circuit: Circuit,
    /// When the successes of its fast path were last collected.
    drained_at: Nanos,
}

impl Route {
    pub(crate) fn new(shared: Arc<Shared>, name: Option<Arc<str>>) -> Self {
        Self {
            shared,
            name,
            forced: Forced::default(),
            fast_paths: Default::default(),
            locked: Mutex::new(Locked { circuits: SmallVec::new(), state: BreakerState::Closed }),
        }
    }

    #[inline]
    pub(crate) fn now(&self) -> Nanos {
        self.shared.reporter.clock().now()
    }

    pub(crate) fn state(&self) -> BreakerState {
        let forced = self.forced.get().or_else(|| self.shared.forced.get());
        forced.unwrap_or_else(|| self.locked.lock().state)
    }

    /// Admits a call without the lock if it can, and gives its generation.
    #[inline]
    pub(crate) fn try_admit(&self, layer_forced: &Forced, verb: Verb, now: Nanos) -> Option<u32> {
        let is_forced = self.forced.get().or_else(|| layer_forced.get()).is_some();
        if is_forced { None } else { self.fast_paths[verb as usize].admit(now) }
    }

    /// Admits a call, and says which circuit is to hear its outcome.
    pub(crate) fn admit(
        &self,
        layer_forced: &Forced,
        verb: Verb,
        caller: KeyId,
        now: Nanos,
    ) -> Result<(Verb, AdmittedCall), Refusal> {
        let admission = match self.forced.get().or_else(|| layer_forced.get()) {
            Some(BreakerState::Closed) => Ok((verb, AdmittedCall::UNCOUNTED)),
            Some(BreakerState::Open | BreakerState::HalfOpen) => {
                let retry_after = self.shared.rules.load().open_time(0);
                Err(Rejection { retry_after, why: "it is forced open" })
            }
            None => self.update(|locked, rules| {
                let verb = locked.deciding(verb, rules);
                let admitted = self.circuit(locked, rules, verb, now).admit(rules, now, caller)?;
                Ok((verb, admitted))
            }),
        };
        admission.map_err(|Rejection { retry_after, why }| {
            let (layer, route) = self.names();
            tracing::debug!(target: "tower_weir", layer, route, ?verb, "breaker refuses: {why}");
            Refusal::new(Reason::CircuitOpen, Duration::from_nanos(retry_after))
        })
    }

    /// Counts the success of an untracked call without the lock, if it can.
    #[inline]
    pub(crate) fn try_succeed(&self, verb: Verb, admitted: AdmittedCall) -> bool {
        admitted.tracking == Tracking::FastPath
            && self.fast_paths[verb as usize].succeed(admitted.generation)
    }

    pub(crate) fn settle(&self, verb: Verb, admitted: AdmittedCall, ending: Ending, now: Nanos) {
        let isolated_one = self.with_circuit(verb, now, |circuit, rules| {
            let isolated = circuit.isolated_callers();
            circuit.settle(rules, now, admitted, ending);
            if ending.outcome == Some(Outcome::Success) && circuit.is_healthy(rules) {
                self.fast_paths[verb as usize].enable(circuit.generation(), now);
            }
            circuit.isolated_callers() > isolated
        });
        let (layer, route) = self.names();
        tracing::trace!(target: "tower_weir", layer, route, ?verb, ?ending, "call ended");
        if isolated_one {
            tracing::info!(target: "tower_weir", layer, route, ?verb, "refusing a failing caller");
        }
    }

    pub(crate) fn with_circuit<T>(
        &self,
        verb: Verb,
        now: Nanos,
        act: impl FnOnce(&mut Circuit, &BreakerRules) -> T,
    ) -> T {
        self.update(|locked, rules| act(self.circuit(locked, rules, verb, now), rules))
    }

    pub(crate) fn reset(&self) {
        let mut locked = self.locked.lock();
        for VerbCircuit { verb, circuit, .. } in &mut locked.circuits {
            self.fast_paths[*verb as usize].disable();
            self.fast_paths[*verb as usize].drain();
            circuit.reset();
        }
        let transition = self.enter(&mut locked, BreakerState::Closed, "it was reset");
        drop(locked);
        self.announce(transition);
    }

    pub(crate) fn force(&self, state: Option<BreakerState>, cause: Option<&'static str>) {
        // Under the lock, so that each transition starts from the state in which the last ended.
        let locked = self.locked.lock();
        let transition = self.forced.set(state, locked.state);
        drop(locked);
        self.announce(Some(Transition { cause: cause.unwrap_or(transition.cause), ..transition }));
    }

    /// What would be lost by dropping it. It runs under the table's lock, so it announces nothing.
    pub(crate) fn retention(&self, now: Nanos) -> Retention {
        if self.forced.get().is_some() {
            return Retention::Pinned;
        }
        let rules = self.shared.rules.load();
        let mut locked = self.locked.lock();
        let retentions = locked.circuits.iter_mut().map(|each| {
            self.drain(each, &rules, now);
            each.circuit.retention(&rules, now)
        });
        retentions.fold(Retention::Idle, Ord::max)
    }

    fn names(&self) -> (&str, Option<&str>) {
        (self.shared.reporter.name(), self.name.as_deref())
    }

    /// The verb's circuit, brought up to date with its fast path.
    fn circuit<'a>(
        &self,
        locked: &'a mut Locked,
        rules: &BreakerRules,
        verb: Verb,
        now: Nanos,
    ) -> &'a mut Circuit {
        let circuits = &mut locked.circuits;
        let index = circuits.iter().position(|each| each.verb == verb).unwrap_or_else(|| {
            circuits.reserve_exact(1);
            circuits.push(VerbCircuit { verb, circuit: Circuit::default(), drained_at: now });
            circuits.len() - 1
        });
        self.drain(&mut circuits[index], rules, now);
        &mut circuits[index].circuit
    }

    fn drain(&self, entry: &mut VerbCircuit, rules: &BreakerRules, now: Nanos) {
        let fast_path = &self.fast_paths[entry.verb as usize];
        let since = std::mem::replace(&mut entry.drained_at, now);
        let successes = fast_path.drain();
        if successes > 0 {
            entry.circuit.add_successes(rules, since, now, successes);
            // These successes were not timed, so only a recent drain shows that they are fresh.
            if now.saturating_sub(since) < 2 * fast_path::LIFETIME
                && entry.circuit.is_healthy(rules)
            {
                fast_path.enable(entry.circuit.generation(), now);
            }
        }
    }

    /// Runs `act` under the lock, and then announces the change of state that it made, if any.
    fn update<T>(&self, act: impl FnOnce(&mut Locked, &BreakerRules) -> T) -> T {
        use BreakerState::{Closed, HalfOpen, Open};

        let rules = self.shared.rules.load();
        let mut locked = self.locked.lock();
        let result = act(&mut locked, &rules);

        let states =
            locked.circuits.iter().map(|each| (each.circuit.state(&rules), each.circuit.cause));
        let (worst, trip_cause) = states.max_by_key(|&(state, _)| state).unwrap_or((Closed, ""));
        for VerbCircuit { verb, circuit, .. } in &locked.circuits {
            if worst != Closed || !circuit.is_healthy(&rules) {
                self.fast_paths[*verb as usize].disable();
            }
        }
        let cause = match (locked.state, worst) {
            (HalfOpen, Open) => "its probes failed",
            (Closed | Open, Open) => trip_cause,
            (_, HalfOpen) => "its open time is over",
            (HalfOpen, Closed) => "its probes succeeded",
            (Closed | Open, Closed) => "calls are being answered",
        };
        let transition = self.enter(&mut locked, worst, cause);
        drop(locked);
        self.announce(transition);
        result
    }

    fn enter(
        &self,
        locked: &mut Locked,
        to: BreakerState,
        cause: &'static str,
    ) -> Option<Transition> {
        let from = std::mem::replace(&mut locked.state, to);
        // Beneath a force, a change shows only once the force is lifted.
        (from != to && self.forced.get().is_none()).then_some(Transition { from, to, cause })
    }

    fn announce(&self, transition: Option<Transition>) {
        if let Some(transition) = transition {
            self.shared.changed(self.name.as_ref(), transition);
        }
    }
}

impl Locked {
    /// The verb whose circuit decides a call. [`Verb::Any`] stands for the whole route, so its
    /// circuit holds back every method, and its calls are held back by any method's circuit.
    fn deciding(&self, verb: Verb, rules: &BreakerRules) -> Verb {
        let holds_back = |each: &&VerbCircuit| {
            (verb == Verb::Any || each.verb == Verb::Any)
                && each.circuit.state(rules) != BreakerState::Closed
        };
        self.circuits.iter().find(holds_back).map_or(verb, |each| each.verb)
    }
}

impl Drop for Route {
    fn drop(&mut self) {
        self.shared.count(self.forced.get().unwrap_or(self.locked.get_mut().state), -1);
    }
}
