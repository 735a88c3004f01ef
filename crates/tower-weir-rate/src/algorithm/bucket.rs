//! The token bucket, the leaky bucket and Guava's bursty limiter, which are one algorithm.
//!
//! Each unit pours its interval into a bucket that drains as time passes. The state is one word:
//! when the bucket will be empty. The three differ only in how full it may be when a request goes.

use std::time::Duration;

use tower_weir_core::{Nanos, nanos};

use super::{Arithmetic, TICKS_PER_NANO, Ticks, at_or_after, begins, period, ticks};
use crate::Rate;
use crate::limit::LONGEST_SPAN;

/// An interval this long is rounded down to whole ticks, so that a burst of single units adds up
/// exactly and a period refills all of its count. The rate rises by under 0.1%, at 15 million a
/// second. Shorter intervals, as of bytes, keep their fraction.
const COARSE_INTERVAL: Ticks = 1_024;
const ONE_TICK: f64 = (1u128 << 64) as f64;
/// No debt reaches further, which leaves the greatest words free for other uses.
const END_OF_TIME: Ticks = Ticks::MAX - 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Bucket {
    interval: Ticks,
    /// The rest of the interval, in 2^-64 ticks.
    fraction: u64,
    /// The most that the bucket holds, a request's own cost included.
    depth: Ticks,
    /// The level at or below which a request need not wait.
    free_level: Ticks,
    /// No bucket is empty before this, which is how Guava's starts with nothing saved.
    first_empty: Ticks,
}

/// What one request does to a bucket. That of a single unit is worked out ahead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Price {
    pub(crate) span: Ticks,
    pub(crate) level_to_go: Ticks,
}

impl Price {
    /// Pours the request in if it may go now. Gives the new state, or else how early it is.
    #[inline(always)]
    pub(crate) fn pour(self, empty_at: u64, now: Nanos) -> Result<u64, Nanos> {
        let now = ticks(now);
        let begins = empty_at.max(now);
        if begins - now > self.level_to_go {
            return Err(at_or_after(begins - now - self.level_to_go));
        }
        Ok(begins.saturating_add(self.span).min(END_OF_TIME))
    }
}

impl Bucket {
    pub(super) fn token(rate: Rate, burst: u64) -> Self {
        let bucket = Self::draining_at(rate);
        let depth = bucket.span(burst).min(ticks(nanos(LONGEST_SPAN)));
        Self { depth, free_level: depth, ..bucket }
    }

    pub(super) fn leaky(rate: Rate, burst: u64, delay: u64) -> Self {
        let bucket = Self::token(rate, burst.saturating_add(1));
        if delay >= burst { bucket } else { Self { free_level: bucket.span(delay), ..bucket } }
    }

    pub(super) fn smooth(rate: Rate, max_burst: Duration, created: Nanos) -> Self {
        let free_level = ticks(nanos(max_burst.min(LONGEST_SPAN)));
        let first_empty = ticks(created).saturating_add(free_level);
        Self { free_level, first_empty, ..Self::draining_at(rate) }
    }

    fn draining_at(rate: Rate) -> Self {
        let exact = (u128::from(ticks(period(rate))) << 64) / u128::from(rate.count());
        let interval = (exact >> 64) as Ticks;
        let fraction = if interval >= COARSE_INTERVAL { 0 } else { exact as u64 };
        Self { interval, fraction, depth: Ticks::MAX, free_level: 0, first_empty: 0 }
    }

    /// What it takes to pour `cost` in, unless that can never be done.
    pub(crate) fn price(&self, cost: u64) -> Option<Price> {
        let span = self.span(cost);
        let level_to_go = if cost == 0 { Ticks::MAX } else { self.level_to_go(span) };
        (span <= self.depth && self.depth > 0).then_some(Price { span, level_to_go })
    }

    /// The state of a key, which for a new one is not always zero.
    #[inline(always)]
    pub(crate) fn empty_at(&self, word: u64) -> u64 {
        word.max(self.first_empty)
    }

    /// Whether a request can be made to wait for its turn by this bucket alone.
    #[inline]
    pub(crate) fn queues(&self) -> bool {
        self.free_level < self.depth && !self.is_bottomless()
    }

    /// The interval, the depth and the free level, in ticks.
    pub(crate) fn measurements(&self) -> (f64, Ticks, Ticks) {
        (self.exact_interval(), self.depth, self.free_level)
    }

    pub(crate) fn to_words(self) -> [u64; 5] {
        [self.interval, self.fraction, self.depth, self.free_level, self.first_empty]
    }

    #[inline(always)]
    pub(crate) fn from_words(
        [interval, fraction, depth, free_level, first_empty]: [u64; 5],
    ) -> Self {
        Self { interval, fraction, depth, free_level, first_empty }
    }

    #[inline]
    fn is_bottomless(&self) -> bool {
        self.depth == Ticks::MAX
    }

    #[inline(always)]
    fn span(&self, units: u64) -> Ticks {
        let fractions = (u128::from(units) * u128::from(self.fraction)).div_ceil(1 << 64);
        units.saturating_mul(self.interval).saturating_add(fractions as Ticks)
    }

    fn units_in(&self, span: Ticks) -> u64 {
        if self.fraction == 0 {
            return span / self.interval;
        }
        let interval = u128::from(self.interval) << 64 | u128::from(self.fraction);
        ((u128::from(span) << 64) / interval).try_into().unwrap_or(u64::MAX)
    }

    fn exact_interval(&self) -> f64 {
        self.interval as f64 + self.fraction as f64 / ONE_TICK
    }

    #[inline(always)]
    fn level_to_go(&self, span: Ticks) -> Ticks {
        self.free_level.min(self.depth.saturating_sub(span))
    }

    fn level(&self, state: &[u64], now: Nanos) -> Ticks {
        state[0].max(self.first_empty).saturating_sub(ticks(now))
    }
}

impl Arithmetic for Bucket {
    fn words(&self) -> usize {
        1
    }

    fn capacity(&self) -> u64 {
        if self.is_bottomless() { u64::MAX } else { self.units_in(self.depth) }
    }

    fn turn(&self, state: &[u64], now: Nanos, ahead: u64, cost: u64) -> Nanos {
        let level = self.level(state, now).saturating_add(self.span(ahead));
        now.saturating_add(at_or_after(level.saturating_sub(self.level_to_go(self.span(cost)))))
    }

    fn patience(&self, cost: u64) -> Option<Nanos> {
        let span = self.span(cost);
        let room = || self.depth.saturating_sub(span) - self.level_to_go(span);
        self.queues().then(|| room().div_ceil(TICKS_PER_NANO))
    }

    fn charge(&self, state: &mut [u64], now: Nanos, cost: u64) {
        let begins = begins(state[0].max(self.first_empty), now);
        state[0] = begins.saturating_add(self.span(cost)).min(END_OF_TIME);
    }

    // Otherwise a caller could hold many slow requests open, and cash them in as one great burst.
    fn refund(&self, state: &mut [u64], now: Nanos, charged: Nanos, cost: u64) {
        let span = self.span(cost);
        let drained_in =
            if self.is_bottomless() { self.free_level.saturating_add(span) } else { self.depth };
        if ticks(now.saturating_sub(charged)) <= drained_in {
            state[0] = state[0].saturating_sub(span);
        }
    }

    fn remaining(&self, state: &[u64], now: Nanos) -> u64 {
        let room = self.level_to_go(self.span(1)).checked_sub(self.level(state, now));
        room.filter(|_| self.depth > 0).map_or(0, |room| self.units_in(room).saturating_add(1))
    }

    fn is_idle(&self, state: &[u64], now: Nanos) -> bool {
        state[0] <= ticks(now).max(self.first_empty)
    }

    fn export(&self, state: &[u64], now: Nanos, each: &mut dyn FnMut(Nanos, f64)) {
        each(now, self.level(state, now) as f64 / self.exact_interval());
    }

    // A lower limit leaves a key with nothing to spare, but not in debt for its past.
    fn import(&self, state: &mut [u64], _: Nanos, charged: Nanos, amount: f64) {
        let full = self.level_to_go(self.span(1)).saturating_add(self.span(1));
        let most = if self.is_bottomless() { full } else { self.depth };
        let added = (amount * self.exact_interval()) as Ticks;
        let level = state[0].saturating_sub(ticks(charged)).saturating_add(added).min(most);
        state[0] = ticks(charged).saturating_add(level).min(END_OF_TIME);
    }

    fn as_bucket(&self) -> Option<Bucket> {
        Some(*self)
    }
}
