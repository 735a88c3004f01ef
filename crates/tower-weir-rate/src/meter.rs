//! Several limits as one piece of arithmetic.

use std::ops::Range;
use std::time::Duration;

use tower_weir_core::Nanos;

use crate::algorithm::{self, Arithmetic, Bucket};
use crate::{Limit, Limits};

/// The arithmetic of some [`Limits`], with no clock, lock or storage: for simulations and stores.
///
/// One key's state is [`words`](Self::words) words, all zero when new.
#[derive(Debug)]
pub struct Meter {
    limits: Limits,
    parts: Vec<Part>,
    capacity: u64,
}

#[derive(Debug)]
struct Part {
    arithmetic: Box<dyn Arithmetic>,
    words: Range<usize>,
}

/// Where a key stands against the limit that it is closest to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Standing {
    /// That limit's position among the [`Limits`].
    pub limit: usize,
    /// The units that could go right now.
    pub remaining: u64,
    /// The time until there are more: zero if there never will be.
    pub more_in: Duration,
}

impl Standing {
    const UNLIMITED: Self = Self { limit: 0, remaining: u64::MAX, more_in: Duration::ZERO };

    /// `ahead` units are waiting already.
    pub(crate) fn against(
        arithmetic: &(impl Arithmetic + ?Sized),
        state: &[u64],
        now: Nanos,
        ahead: u64,
    ) -> Self {
        let remaining = if ahead > 0 { 0 } else { arithmetic.remaining(state, now) };
        let grows = ahead > 0 || !arithmetic.is_idle(state, now);
        let next = if grows { arithmetic.turn(state, now, ahead.max(remaining), 1) } else { now };
        let more_in = Duration::from_nanos(if next == Nanos::MAX { 0 } else { next - now });
        Self { limit: 0, remaining, more_in }
    }
}

impl Meter {
    /// A meter for a limiter made at `created`, on a clock whose zero is `unix_start` in Unix time.
    pub fn new(limits: Limits, created: Nanos, unix_start: Nanos) -> Self {
        let mut next_word = 0;
        let part = |limit| {
            let arithmetic = algorithm::of(limit, created, unix_start);
            let words = next_word..next_word + arithmetic.words();
            next_word = words.end;
            Part { arithmetic, words }
        };
        let parts: Vec<_> = limits.iter().map(part).collect();
        let capacity = parts.iter().map(|part| part.arithmetic.capacity()).min();
        Self { limits, parts, capacity: capacity.unwrap_or(u64::MAX) }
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

    /// When `cost` may go, after `ahead` units that are waiting: `now` or later, or never.
    pub fn turn(&self, state: &[u64], now: Nanos, ahead: u64, cost: u64) -> Option<Nanos> {
        if cost.max(1) > self.capacity {
            return None;
        }
        let turns = self.each(state).map(|(part, state)| part.turn(state, now, ahead, cost));
        Some(if cost == 0 { now } else { turns.fold(now, Nanos::max) })
    }

    /// How long `cost` may wait, given the caller's own bound and any leaky bucket's.
    pub fn longest_wait(&self, bound: Option<Nanos>, cost: u64) -> Nanos {
        let own = self.parts.iter().filter_map(|part| part.arithmetic.patience(cost));
        own.chain(bound).min().unwrap_or(0)
    }

    /// Counts `cost` against every limit, whether or not it fits.
    pub fn charge(&self, state: &mut [u64], now: Nanos, cost: u64) {
        for Part { arithmetic, words } in self.parts.iter().filter(|_| cost > 0) {
            arithmetic.charge(&mut state[words.clone()], now, cost);
        }
    }

    /// Takes back `cost` of a charge made at `charged`, unless that has run out by itself.
    pub fn refund(&self, state: &mut [u64], now: Nanos, charged: Nanos, cost: u64) {
        for Part { arithmetic, words } in &self.parts {
            arithmetic.refund(&mut state[words.clone()], now, charged, cost);
        }
    }

    /// Where the key stands, with `ahead` units waiting.
    pub fn standing(&self, state: &[u64], now: Nanos, ahead: u64) -> Standing {
        let standings = self.each(state).enumerate().map(|(limit, (part, state))| Standing {
            limit,
            ..Standing::against(part, state, now, ahead)
        });
        let tightest =
            standings.min_by_key(|each| (each.remaining, std::cmp::Reverse(each.more_in)));
        tightest.unwrap_or(Standing::UNLIMITED)
    }

    /// Whether the state is as good as new.
    pub fn is_idle(&self, state: &[u64], now: Nanos) -> bool {
        self.each(state).all(|(part, state)| part.is_idle(state, now))
    }

    /// Fills a new `state` with what `old` has counted in `old_state`.
    pub(crate) fn inherit(&self, state: &mut [u64], old: &Self, old_state: &[u64], now: Nanos) {
        for (index, Part { arithmetic, words }) in self.parts.iter().enumerate() {
            let Some(source) = self.predecessor(index, old) else { continue };
            let (state, from) = (&mut state[words.clone()], &old.parts[source]);
            let old_state = &old_state[from.words.clone()];
            if self.limits[index] == old.limits[source] {
                state.copy_from_slice(old_state);
            } else {
                let mut import = |charged, amount| arithmetic.import(state, now, charged, amount);
                from.arithmetic.export(old_state, now, &mut import);
            }
        }
    }

    /// The old limit that this one continues: its equal, or one of its period, or the one in its place.
    fn predecessor(&self, index: usize, old: &Self) -> Option<usize> {
        let limit = &self.limits[index];
        let same_period = |other: &Limit| other.rate().period() == limit.rate().period();
        let in_place = (self.limits.len() == old.limits.len()).then_some(index);
        let equal = old.limits.iter().position(|other| other == limit);
        equal.or_else(|| old.limits.iter().position(same_period)).or(in_place)
    }

    /// The bucket, if that is all there is. It is the usual case, and has a quicker path.
    pub(crate) fn sole_bucket(&self) -> Option<Bucket> {
        if let [part] = &*self.parts { part.arithmetic.as_bucket() } else { None }
    }

    fn each<'a>(
        &'a self,
        state: &'a [u64],
    ) -> impl Iterator<Item = (&'a dyn Arithmetic, &'a [u64])> {
        self.parts.iter().map(|part| (&*part.arithmetic, &state[part.words.clone()]))
    }
}
