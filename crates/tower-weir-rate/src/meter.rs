//! Several limits as one piece of arithmetic.

use std::cmp::Reverse;
use std::ops::Range;

use smallvec::SmallVec;
use tower_weir_core::Nanos;

use crate::algorithm::{AnyArithmetic, Arithmetic, Attempt, Epoch, Gcra};
use crate::{Limit, Limits, Standing, Usage};

/// The arithmetic of some [`Limits`], with no clock, lock or storage: for simulations and stores.
///
/// One key's state is [`words`](Self::words) words, all zero when new: each limit's in turn.
#[derive(Debug)]
pub struct Meter {
    limits: Limits,
    parts: SmallVec<[Part; 2]>,
    capacity: u64,
    epoch: Epoch,
}

/// One limit's arithmetic, and where its words lie in a key's state.
#[derive(Debug)]
struct Part {
    arithmetic: AnyArithmetic,
    words: Range<usize>,
}

impl Meter {
    /// A meter for a limiter made at `created`, on a clock whose zero is `unix_start` in Unix time.
    pub fn new(limits: Limits, created: Nanos, unix_start: Nanos) -> Self {
        let epoch = Epoch { created, unix_start };
        let mut parts = SmallVec::new();
        let mut capacity = u64::MAX;
        let mut next_word = 0;
        for limit in limits.iter() {
            let arithmetic = AnyArithmetic::new(limit, epoch);
            let words = next_word..next_word + arithmetic.words();
            next_word = words.end;
            capacity = capacity.min(arithmetic.capacity());
            parts.push(Part { arithmetic, words });
        }
        Self { limits, parts, capacity, epoch }
    }

    /// A meter for other limits, on the same clock.
    pub fn with_limits(&self, limits: Limits) -> Self {
        Self::new(limits, self.epoch.created, self.epoch.unix_start)
    }

    /// The limits that it measures against.
    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// The greatest cost that could ever be admitted.
    pub fn capacity(&self) -> u64 {
        self.capacity
    }

    /// The length of one key's state.
    pub fn words(&self) -> usize {
        self.parts.last().map_or(0, |part| part.words.end)
    }

    /// When `cost` may be admitted, after `ahead` units that are waiting: `now`, later, or never.
    pub fn ready_at(&self, state: &[u64], now: Nanos, ahead: u64, cost: u64) -> Option<Nanos> {
        if cost.max(1) > self.capacity {
            return None;
        }
        let times = self.each(state).map(|(part, state)| part.ready_at(state, now, ahead, cost));
        Some(if cost == 0 { now } else { times.fold(now, Nanos::max) })
    }

    /// How long `cost` may wait: the least of the caller's `bound` and any leaky bucket's.
    pub fn max_wait(&self, bound: Option<Nanos>, cost: u64) -> Nanos {
        let own = self.parts.iter().filter_map(|part| part.arithmetic.max_wait(cost));
        own.chain(bound).min().unwrap_or(0)
    }

    /// Charges `cost` to every limit if all of them admit it now, after `ahead` waiting units.
    pub(crate) fn try_acquire(
        &self,
        state: &mut [u64],
        now: Nanos,
        ahead: u64,
        cost: u64,
    ) -> Attempt {
        if let ([part], 0) = (&*self.parts, ahead) {
            return part.arithmetic.try_acquire(state, now, cost);
        }
        match self.ready_at(state, now, ahead, cost) {
            Some(ready) if ready > now => {
                Attempt::early(ready - now, self.max_wait(None, cost) > 0)
            }
            Some(_) => {
                self.charge(state, now, cost);
                Attempt::Charged(now)
            }
            None => Attempt::Never,
        }
    }

    /// Counts `cost` against every limit, whether or not it fits.
    pub fn charge(&self, state: &mut [u64], now: Nanos, cost: u64) {
        if cost == 0 {
            return;
        }
        for Part { arithmetic, words } in &self.parts {
            arithmetic.charge(&mut state[words.clone()], now, cost);
        }
    }

    /// Takes back `cost` of a charge made at `charged`, from each limit in which it still counts.
    pub fn refund(&self, state: &mut [u64], now: Nanos, charged: Nanos, cost: u64) {
        for Part { arithmetic, words } in &self.parts {
            arithmetic.refund(&mut state[words.clone()], now, charged, cost);
        }
    }

    /// Where the key stands against its tightest limit, with `ahead` units waiting.
    pub fn standing(&self, state: &[u64], now: Nanos, ahead: u64) -> Standing {
        if let Some(gcra) = self.sole_gcra() {
            return Standing::against(&gcra, state, now, ahead);
        }
        let mut exhausted = 0;
        let standings = self.each(state).enumerate().map(|(limit, (part, state))| {
            let standing = Standing::against(part, state, now, ahead);
            exhausted |= standing.exhausted.unbounded_shl(limit as u32);
            Standing { limit, ..standing }
        });
        let tightest = standings.min_by_key(|each| (each.remaining, Reverse(each.more_in)));
        Standing { exhausted, ..tightest.unwrap_or(Standing::UNLIMITED) }
    }

    /// What the key has used of each limit, in their order.
    pub fn usage(&self, state: &[u64], now: Nanos) -> Vec<Usage> {
        let parts = self.limits.iter().zip(self.each(state));
        parts.map(|(&limit, (part, state))| Usage::of(limit, part, state, now)).collect()
    }

    /// Whether the state is the same as a new key's, so that it can be dropped.
    pub fn is_idle(&self, state: &[u64], now: Nanos) -> bool {
        self.each(state).all(|(part, state)| part.is_idle(state, now))
    }

    /// Fills a zeroed `state` with what `old` has counted in `old_state`.
    pub fn inherit(&self, state: &mut [u64], old: &Self, old_state: &[u64], now: Nanos) {
        for (index, Part { arithmetic, words }) in self.parts.iter().enumerate() {
            let Some(source) = self.predecessor(index, old) else { continue };
            let from = &old.parts[source];
            let old_state = &old_state[from.words.clone()];
            let state = &mut state[words.clone()];
            if self.limits[index] == old.limits[source] {
                state.copy_from_slice(old_state);
            } else {
                let mut import = |charged, amount| arithmetic.import(state, now, charged, amount);
                from.arithmetic.export(old_state, now, &mut import);
            }
        }
    }

    /// Lists what the limit at `index` still counts, as times and amounts, oldest first.
    #[cfg(feature = "shared")]
    pub(crate) fn export(
        &self,
        index: usize,
        state: &[u64],
        now: Nanos,
        each: &mut dyn FnMut(Nanos, f64),
    ) {
        let Part { arithmetic, words } = &self.parts[index];
        arithmetic.export(&state[words.clone()], now, each);
    }

    /// Counts an `amount` that was used at `charged` against the limit at `index` alone.
    #[cfg(feature = "shared")]
    pub(crate) fn import(
        &self,
        index: usize,
        state: &mut [u64],
        now: Nanos,
        charged: Nanos,
        amount: f64,
    ) {
        let Part { arithmetic, words } = &self.parts[index];
        arithmetic.import(&mut state[words.clone()], now, charged, amount);
    }

    /// When the first of its fixed windows and months ends, if it has any.
    #[cfg(feature = "shared")]
    pub(crate) fn window_end(&self, now: Nanos) -> Option<Nanos> {
        self.parts.iter().filter_map(|part| part.arithmetic.window_end(now)).min()
    }

    /// The position of the old limit whose count the limit at `index` continues: an equal one, or
    /// else one of the same period, or else the one in the same place in a list of the same length.
    fn predecessor(&self, index: usize, old: &Self) -> Option<usize> {
        let limit = &self.limits[index];
        let same_period = |other: &Limit| other.rate().period() == limit.rate().period();
        let in_place = (self.limits.len() == old.limits.len()).then_some(index);
        let equal = old.limits.iter().position(|other| other == limit);
        equal.or_else(|| old.limits.iter().position(same_period)).or(in_place)
    }

    /// The one limit, if it is a GCRA and there is no other. That usual case has fast paths.
    pub(crate) fn sole_gcra(&self) -> Option<Gcra> {
        match *self.parts {
            [Part { arithmetic: AnyArithmetic::Gcra(gcra), .. }] => Some(gcra),
            _ => None,
        }
    }

    pub(crate) fn epoch(&self) -> Epoch {
        self.epoch
    }

    fn each<'a>(
        &'a self,
        state: &'a [u64],
    ) -> impl Iterator<Item = (&'a dyn Arithmetic, &'a [u64])> {
        self.parts.iter().map(|part| (&*part.arithmetic, &state[part.words.clone()]))
    }
}
