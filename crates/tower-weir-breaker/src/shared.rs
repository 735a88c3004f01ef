//! What all the breakers of one layer share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU8, Ordering::Relaxed};

use arc_swap::ArcSwap;
use tower_weir_core::{BreakerState, EventKind, Outcome, Reply, Reporter};

use crate::BreakerRules;

/// A breaker's change of state.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Transition {
    pub(crate) from: BreakerState,
    pub(crate) to: BreakerState,
    pub(crate) cause: &'static str,
}

#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) reporter: Arc<Reporter>,
    pub(crate) rules: ArcSwap<BreakerRules>,
    pub(crate) forced: Forced,
    /// Whether the rules have these two settings, which spares most calls a look at them.
    has_slow_calls: AtomicBool,
    has_classifier: AtomicBool,
    /// How many breakers are in each state but closed. Changes are counted outside their locks,
    /// so a count can be below zero for a moment.
    open: AtomicI64,
    half_open: AtomicI64,
}

impl Shared {
    pub(crate) fn new(reporter: Arc<Reporter>) -> Self {
        Self {
            reporter,
            rules: ArcSwap::default(),
            forced: Forced::default(),
            has_slow_calls: AtomicBool::new(false),
            has_classifier: AtomicBool::new(false),
            open: AtomicI64::new(0),
            half_open: AtomicI64::new(0),
        }
    }

    pub(crate) fn set_rules(&self, rules: BreakerRules) {
        self.has_slow_calls.store(rules.slow_threshold().is_some(), Relaxed);
        self.has_classifier.store(rules.classify.is_some(), Relaxed);
        self.rules.store(Arc::new(rules));
    }

    #[inline]
    pub(crate) fn has_slow_calls(&self) -> bool {
        self.has_slow_calls.load(Relaxed)
    }

    #[inline]
    pub(crate) fn has_classifier(&self) -> bool {
        self.has_classifier.load(Relaxed)
    }

    #[inline]
    pub(crate) fn classify(&self, reply: Reply<'_>) -> Option<Outcome> {
        self.has_classifier().then(|| self.rules.load().classify.as_ref()?(reply))?
    }

    /// Counts and announces one breaker's change of state.
    pub(crate) fn changed(&self, route: Option<&Arc<str>>, change: Transition) {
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

    pub(crate) fn announce(
        &self,
        route: Option<&Arc<str>>,
        Transition { from, to, cause }: Transition,
    ) {
        if from != to {
            self.reporter.emit(EventKind::BreakerChanged {
                route: route.cloned(),
                from,
                to,
                cause,
            });
        }
    }

    pub(crate) fn state(&self) -> BreakerState {
        self.forced.get().unwrap_or_else(|| self.summary().0)
    }

    /// The worst state among the breakers, and how many are not closed.
    pub(crate) fn summary(&self) -> (BreakerState, u64) {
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

/// A state that an operator has laid over the one that calls have earned.
#[derive(Debug, Default)]
pub(crate) struct Forced(AtomicU8);

impl Forced {
    pub(crate) fn new(state: Option<BreakerState>) -> Self {
        Self(Self::encode(state).into())
    }

    #[inline]
    pub(crate) fn get(&self) -> Option<BreakerState> {
        Self::decode(self.0.load(Relaxed))
    }

    /// Forces a state or lifts the force, and gives the change as seen over the state `beneath`.
    pub(crate) fn set(&self, state: Option<BreakerState>, beneath: BreakerState) -> Transition {
        let was = Self::decode(self.0.swap(Self::encode(state), Relaxed));
        let cause = if state.is_some() { "it was forced" } else { "it is no longer forced" };
        Transition { from: was.unwrap_or(beneath), to: state.unwrap_or(beneath), cause }
    }

    fn encode(state: Option<BreakerState>) -> u8 {
        state.map_or(0, |state| if state == BreakerState::Closed { 1 } else { 2 })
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
