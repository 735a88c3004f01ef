//! What all the breakers of one layer share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU8, AtomicU64, Ordering::Relaxed};

use arc_swap::ArcSwap;
use tower_weir_core::{BreakerState, EventKind, Nanos, Outcome, Reply, Reporter, nanos};

use crate::BreakerRules;
use crate::machine::Change;

#[derive(Debug)]
pub(crate) struct Family {
    pub(crate) reporter: Arc<Reporter>,
    pub(crate) rules: ArcSwap<BreakerRules>,
    pub(crate) forced: Forced,
    /// Copies of the two rules that every call reads.
    slow_call: AtomicU64,
    classifies: AtomicBool,
    /// How many breakers are in each state but closed. Changes are counted outside their locks,
    /// so a count can be below zero for a moment.
    open: AtomicI64,
    half_open: AtomicI64,
}

impl Family {
    pub(crate) fn new(reporter: Arc<Reporter>) -> Self {
        let (rules, forced, slow_call, classifies, open, half_open) = Default::default();
        Self { reporter, rules, forced, slow_call, classifies, open, half_open }
    }

    pub(crate) fn set_rules(&self, rules: BreakerRules) {
        self.slow_call.store(nanos(rules.slow_call), Relaxed);
        self.classifies.store(rules.classify.is_some(), Relaxed);
        self.rules.store(Arc::new(rules));
    }

    #[inline]
    pub(crate) fn slow_call(&self) -> Nanos {
        self.slow_call.load(Relaxed)
    }

    #[inline]
    pub(crate) fn classify(&self, reply: Reply<'_>) -> Option<Outcome> {
        self.classifies.load(Relaxed).then(|| self.rules.load().classify.as_ref()?(reply))?
    }

    /// Counts and announces one breaker's change of state.
    pub(crate) fn changed(&self, route: Option<&Arc<str>>, change: Change) {
        self.count(change.from, -1);
        self.count(change.to, 1);
        self.announce(route, change);
    }

    /// Counts a breaker into a state, or out of it.
    pub(crate) fn count(&self, state: BreakerState, step: i64) {
        let count = match state {
            BreakerState::Open => &self.open,
            BreakerState::HalfOpen => &self.half_open,
            BreakerState::Closed => return,
        };
        count.fetch_add(step, Relaxed);
    }

    pub(crate) fn announce(&self, route: Option<&Arc<str>>, Change { from, to, cause }: Change) {
        if from != to {
            self.reporter.emit(EventKind::BreakerChanged {
                route: route.cloned(),
                from,
                to,
                cause,
            });
        }
    }

    /// The worst state among the breakers, and how many are not closed.
    pub(crate) fn census(&self) -> (BreakerState, u64) {
        let [open, half_open] =
            [&self.open, &self.half_open].map(|n| n.load(Relaxed).max(0) as u64);
        let worst = match (open, half_open) {
            (0, 0) => BreakerState::Closed,
            (0, _) => BreakerState::HalfOpen,
            _ => BreakerState::Open,
        };
        (worst, open + half_open)
    }
}

/// A state that an operator has laid over the machine's own.
#[derive(Debug, Default)]
pub(crate) struct Forced(AtomicU8);

impl Forced {
    #[inline]
    pub(crate) fn get(&self) -> Option<BreakerState> {
        Self::decode(self.0.load(Relaxed))
    }

    /// Forces a state or lifts the force, and gives the change as seen over the state `beneath`.
    pub(crate) fn set(&self, state: Option<BreakerState>, beneath: BreakerState) -> Change {
        let code = state.map_or(0, |state| if state == BreakerState::Closed { 1 } else { 2 });
        let was = Self::decode(self.0.swap(code, Relaxed));
        let cause = if state.is_some() { "it was forced" } else { "it is no longer forced" };
        Change { from: was.unwrap_or(beneath), to: state.unwrap_or(beneath), cause }
    }

    #[inline]
    fn decode(code: u8) -> Option<BreakerState> {
        match code {
            0 => None,
            1 => Some(BreakerState::Closed),
            _ => Some(BreakerState::Open),
        }
    }
}
