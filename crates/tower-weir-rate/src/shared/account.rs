//! What this instance knows of each shared key.

use std::collections::HashSet;
use std::sync::Arc;

use smallvec::SmallVec;
use tower_weir_core::Nanos;
use tower_weir_core::key::KeyId;
use tower_weir_core::table::{KeyCount, KeyMap, Retention, Shard};

use super::lease::Lease;
use super::terms::Terms;
use super::{Answer, Step};
use crate::{Meter, Standing, Usage};

/// One shard's accounts.
pub(super) struct Accounts {
    pub(super) terms: Arc<Terms>,
    entries: KeyMap<Account>,
    /// The keys that hold a batch.
    pub(super) lessees: HashSet<u64>,
}

#[derive(Default)]
pub(super) struct Account {
    pub(super) view: Option<View>,
    pub(super) lease: Option<Box<Lease>>,
}

/// A key's state as the store last gave it. Others may have charged it since, so it can show that
/// a request must be refused, but never that one may go.
pub(super) struct View {
    state: SmallVec<[u64; 2]>,
    pub(super) received: Nanos,
    /// Whether it was worked out from a view under other terms.
    pub(super) is_inherited: bool,
    /// The meter's time when the store answered.
    answered: Nanos,
    line_ends: Nanos,
}

impl Accounts {
    pub(super) fn new(terms: Arc<Terms>, census: &Arc<KeyCount>) -> Self {
        Self { terms, entries: KeyMap::new(census), lessees: HashSet::new() }
    }

    /// The key's account, if it has one, noting that it asked.
    #[inline]
    pub(super) fn find(&mut self, id: KeyId) -> (&Arc<Terms>, Option<&mut Account>) {
        (&self.terms, self.entries.touch(id))
    }

    /// The key's account, which is made if it is new and there is room.
    pub(super) fn open(&mut self, id: KeyId, now: Nanos) -> (&Arc<Terms>, Option<&mut Account>) {
        let Self { terms, entries, .. } = self;
        if entries.get(id).is_some() {
            return (terms, entries.touch(id));
        }
        (
            terms,
            entries.insert(id, Account::default(), |account| account.retention(&terms.meter, now)),
        )
    }

    /// Empties the leases that have lapsed by `now` into steps that give them back.
    pub(super) fn lapse(&mut self, now: Nanos, mut give_back: impl FnMut(&Arc<Terms>, u64, Step)) {
        let Self { terms, entries, lessees } = self;
        lessees.retain(|&key| {
            let account = entries.get(KeyId::of(&key));
            let Some(lease) = account.and_then(|it| it.lease.as_mut()) else { return false };
            lease.lapse(now).into_iter().for_each(|step| give_back(terms, key, step));
            lease.is_held(now)
        });
    }

    /// Moves to new limits, of which the store has said nothing yet.
    pub(super) fn change(&mut self, terms: Arc<Terms>, now: Nanos) {
        for account in self.entries.values() {
            account.lease = None;
            account.view.iter_mut().for_each(|view| view.convert(&self.terms, &terms, now));
        }
        self.terms = terms;
    }
}

impl Shard for Accounts {
    fn empty_copy(&self) -> Self {
        Self::new(self.terms.clone(), self.entries.count())
    }

    fn sweep(&mut self, now: Nanos) -> usize {
        self.entries.sweep_by(|account| account.retention(&self.terms.meter, now))
    }
}

impl Account {
    fn retention(&self, meter: &Meter, now: Nanos) -> Retention {
        let counts = |view: &View| !meter.is_idle(&view.state, view.time(now));
        match &self.lease {
            Some(lease) if lease.is_held(now) => Retention::Pinned,
            Some(lease) if lease.is_in_demand(now) => Retention::Evictable,
            _ if self.view.as_ref().is_some_and(counts) => Retention::Evictable,
            _ => Retention::Idle,
        }
    }

    pub(super) fn standing(&self, meter: &Meter, now: Nanos) -> Option<Standing> {
        let standing = self.view.as_ref()?.standing(meter, now);
        let stock = self.lease.as_ref().map_or(0, |lease| lease.stock(now));
        Some(Standing { remaining: standing.remaining.saturating_add(stock), ..standing })
    }
}

impl View {
    /// `None` if the answer does not fit the terms.
    pub(super) fn new(terms: &Terms, answer: &Answer, now: Nanos) -> Option<Self> {
        let (answered, mut state) = (terms.meter_time(answer.now), SmallVec::new());
        for &position in &terms.positions {
            terms.shapes[position].restore(answer.counts.get(position)?, answered, &mut state);
        }
        let line_ends = answered.saturating_add(answer.line);
        let fits = state.len() == terms.meter.words();
        fits.then_some(Self { state, received: now, is_inherited: false, answered, line_ends })
    }

    fn convert(&mut self, old: &Terms, new: &Terms, now: Nanos) {
        let old_state = std::mem::replace(&mut self.state, new.unused[..].into());
        let time = self.time(now).max(self.line_ends);
        new.meter.inherit(&mut self.state, &old.meter, &old_state, time);
        self.is_inherited = true;
    }

    /// The least time that `cost` would have to wait.
    pub(super) fn wait_for(&self, meter: &Meter, now: Nanos, cost: u64) -> Nanos {
        let time = self.time(now);
        let turn = meter.ready_at(&self.state, time.max(self.line_ends), 0, cost);
        turn.map_or(Nanos::MAX, |turn| turn - time)
    }

    pub(super) fn standing(&self, meter: &Meter, now: Nanos) -> Standing {
        let time = self.time(now);
        let standing = meter.standing(&self.state, time.max(self.line_ends), 0);
        if self.line_ends <= time {
            return standing;
        }
        let more_in = std::time::Duration::from_nanos(self.wait_for(meter, now, 1));
        Standing { remaining: 0, more_in, ..standing }
    }

    pub(super) fn usage(&self, meter: &Meter, now: Nanos) -> Vec<Usage> {
        meter.usage(&self.state, self.time(now))
    }

    /// Does what the store is about to, so that this instance sees its own changes at once.
    pub(super) fn foresee(&mut self, terms: &Terms, now: Nanos, step: Step) {
        let time = self.time(now).max(self.line_ends);
        match step {
            Step::Charge { cost } => terms.meter.charge(&mut self.state, time, cost),
            Step::Refund { cost, at } | Step::Leave { cost, at } => {
                let now = self.time(now);
                terms.meter.refund(&mut self.state, now, terms.meter_time(at), cost);
            }
            Step::Reset => {
                self.state.fill(0);
                self.line_ends = 0;
            }
            Step::Take { .. } | Step::Lease { .. } | Step::Peek => {}
        }
    }

    fn time(&self, now: Nanos) -> Nanos {
        self.answered.saturating_add(now.saturating_sub(self.received))
    }
}
