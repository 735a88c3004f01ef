//! The generic cell rate algorithm (GCRA, from ITU-T I.371), in its virtual scheduling form.
//!
//! A key's state is one word, its *theoretical arrival time* (TAT): when its next request would be
//! due if it sent at exactly the rate. Each unit admitted moves the TAT on by the *emission
//! interval*, which is the period over the count. A request conforms if it comes no more than the
//! *tolerance* before the TAT. The *backlog* is how far the TAT is ahead of the present.
//!
//! The token bucket, nginx's leaky bucket and Guava's `SmoothBursty` are all GCRA, and differ only
//! in their tolerance.

use std::time::Duration;

use tower_weir_core::{Nanos, nanos};

use super::{Arithmetic, Attempt, Ticks, ceil_nanos, charge_start, period, ticks};
use crate::Rate;
use crate::limit::MAX_SPAN;

/// An emission interval this long is rounded down to whole ticks, so that a burst of single units
/// adds up exactly and a period refills all of its count. That raises the rate by under 0.1%, at
/// 15 million a second. Shorter intervals, such as a byte's, keep their fraction.
const COARSE_INTERVAL: Ticks = 1_024;
/// One tick, in the units of [`Gcra::interval_fraction`].
const ONE_TICK: f64 = (1u128 << 64) as f64;
/// The TAT saturates here, so that the fast path can use `u64::MAX` as a marker.
const MAX_TAT: Ticks = Ticks::MAX - 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Gcra {
    /// The emission interval, in whole ticks.
    interval: Ticks,
    /// The rest of the emission interval, in 2^-64 ticks.
    interval_fraction: u64,
    /// The greatest backlog, counting the request's own increment: the burst, as a time.
    max_backlog: Ticks,
    /// A cap on the tolerance. Requests between it and `max_backlog` wait in a leaky bucket.
    max_tolerance: Ticks,
    /// A floor on every key's TAT, which is how `SmoothBursty` starts with nothing saved.
    min_tat: Ticks,
}

/// GCRA's two parameters for a request of some cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Increment {
    /// How far the request moves the TAT: its cost times the emission interval.
    pub(crate) amount: Ticks,
    /// How long before the TAT it may come.
    pub(crate) tolerance: Ticks,
}

impl Increment {
    /// The conformance test. Returns the new TAT, or else how much too early the request is.
    #[inline]
    pub(crate) fn conform(self, tat: Ticks, now: Nanos) -> Result<Ticks, Nanos> {
        let now = ticks(now);
        let tat = tat.max(now);
        if tat - now > self.tolerance {
            return Err(ceil_nanos(tat - now - self.tolerance));
        }
        Ok(tat.saturating_add(self.amount).min(MAX_TAT))
    }
}

impl Gcra {
    #[inline]
    pub(super) fn token_bucket(rate: Rate, burst: u64) -> Self {
        let gcra = Self::with_rate(rate);
        let max_backlog = gcra.time_for(burst).min(ticks(nanos(MAX_SPAN)));
        Self { max_backlog, max_tolerance: max_backlog, ..gcra }
    }

    pub(super) fn leaky_bucket(rate: Rate, burst: u64, delay: u64) -> Self {
        let gcra = Self::token_bucket(rate, burst.saturating_add(1));
        if delay >= burst { gcra } else { Self { max_tolerance: gcra.time_for(delay), ..gcra } }
    }

    pub(super) fn smooth_bursty(rate: Rate, max_burst: Duration, created: Nanos) -> Self {
        let max_tolerance = ticks(nanos(max_burst.min(MAX_SPAN)));
        let min_tat = ticks(created).saturating_add(max_tolerance);
        Self { max_tolerance, min_tat, ..Self::with_rate(rate) }
    }

    #[inline]
    fn with_rate(rate: Rate) -> Self {
        let period = ticks(period(rate));
        let interval = period / rate.count();
        let interval_fraction = match interval {
            COARSE_INTERVAL.. => 0,
            _ => ((u128::from(period % rate.count()) << 64) / u128::from(rate.count())) as u64,
        };
        Self { interval, interval_fraction, max_backlog: Ticks::MAX, max_tolerance: 0, min_tat: 0 }
    }

    /// The parameters for a request of `cost`, or `None` if it could never conform.
    #[inline]
    pub(crate) fn increment(&self, cost: u64) -> Option<Increment> {
        let amount = self.time_for(cost);
        let tolerance = if cost == 0 { Ticks::MAX } else { self.tolerance(amount) };
        let fits = amount <= self.max_backlog && self.max_backlog > 0;
        fits.then_some(Increment { amount, tolerance })
    }

    /// Runs the conformance test on a key's state, and stores the new TAT if it passes.
    #[inline]
    pub(crate) fn apply(&self, increment: Increment, word: &mut u64, now: Nanos) -> Attempt {
        match increment.conform(self.tat(*word), now) {
            Ok(tat) => {
                *word = tat;
                Attempt::Charged(now)
            }
            Err(by) => Attempt::early(by, self.queues()),
        }
    }

    /// The TAT of a key whose state is `word`.
    #[inline]
    pub(crate) fn tat(&self, word: u64) -> Ticks {
        word.max(self.min_tat)
    }

    /// Whether this is a leaky bucket in which requests wait.
    #[inline]
    pub(crate) fn queues(&self) -> bool {
        self.max_tolerance < self.max_backlog && !self.admits_any_cost()
    }

    /// The emission interval, the greatest backlog and the cap on the tolerance, in ticks.
    #[cfg(feature = "shared")]
    pub(crate) fn params_in_ticks(&self) -> (f64, Ticks, Ticks) {
        (self.exact_interval(), self.max_backlog, self.max_tolerance)
    }

    pub(crate) fn to_words(self) -> [u64; 5] {
        [self.interval, self.interval_fraction, self.max_backlog, self.max_tolerance, self.min_tat]
    }

    #[inline]
    pub(crate) fn from_words(words: [u64; 5]) -> Self {
        let [interval, interval_fraction, max_backlog, max_tolerance, min_tat] = words;
        Self { interval, interval_fraction, max_backlog, max_tolerance, min_tat }
    }

    /// True of `SmoothBursty`, where later requests pay for a large one.
    #[inline]
    fn admits_any_cost(&self) -> bool {
        self.max_backlog == Ticks::MAX
    }

    /// `units` emission intervals, rounded up.
    #[inline]
    fn time_for(&self, units: u64) -> Ticks {
        let fractions = (u128::from(units) * u128::from(self.interval_fraction)).div_ceil(1 << 64);
        units.saturating_mul(self.interval).saturating_add(fractions as Ticks)
    }

    /// How many whole emission intervals fit in `time`.
    fn units_in(&self, time: Ticks) -> u64 {
        if self.interval_fraction == 0 {
            return time / self.interval;
        }
        let interval = u128::from(self.interval) << 64 | u128::from(self.interval_fraction);
        ((u128::from(time) << 64) / interval).try_into().unwrap_or(u64::MAX)
    }

    fn exact_interval(&self) -> f64 {
        self.interval as f64 + self.interval_fraction as f64 / ONE_TICK
    }

    /// The tolerance for a request that moves the TAT by `amount`.
    #[inline]
    fn tolerance(&self, amount: Ticks) -> Ticks {
        self.max_tolerance.min(self.max_backlog.saturating_sub(amount))
    }

    fn backlog(&self, state: &[u64], now: Nanos) -> Ticks {
        self.tat(state[0]).saturating_sub(ticks(now))
    }
}

impl Arithmetic for Gcra {
    fn words(&self) -> usize {
        1
    }

    fn capacity(&self) -> u64 {
        if self.admits_any_cost() { u64::MAX } else { self.units_in(self.max_backlog) }
    }

    fn ready_at(&self, state: &[u64], now: Nanos, ahead: u64, cost: u64) -> Nanos {
        let backlog = self.backlog(state, now).saturating_add(self.time_for(ahead));
        let excess = backlog.saturating_sub(self.tolerance(self.time_for(cost)));
        now.saturating_add(ceil_nanos(excess))
    }

    fn max_wait(&self, cost: u64) -> Option<Nanos> {
        let amount = self.time_for(cost);
        let room = self.max_backlog.saturating_sub(amount) - self.tolerance(amount);
        self.queues().then(|| ceil_nanos(room))
    }

    fn charge(&self, state: &mut [u64], now: Nanos, cost: u64) {
        let start = charge_start(self.tat(state[0]), now);
        state[0] = start.saturating_add(self.time_for(cost)).min(MAX_TAT);
    }

    // A charge expires once the whole burst has had time to refill. Otherwise a caller could hold
    // many slow requests open, and have them all refunded at once for a burst over the limit.
    fn refund(&self, state: &mut [u64], now: Nanos, charged: Nanos, cost: u64) {
        let amount = self.time_for(cost);
        let expires_after = match self.admits_any_cost() {
            true => self.max_tolerance.saturating_add(amount),
            false => self.max_backlog,
        };
        if ticks(now.saturating_sub(charged)) <= expires_after {
            state[0] = state[0].saturating_sub(amount);
        }
    }

    fn remaining(&self, state: &[u64], now: Nanos) -> u64 {
        match self.tolerance(self.time_for(1)).checked_sub(self.backlog(state, now)) {
            Some(room) if self.max_backlog > 0 => self.units_in(room).saturating_add(1),
            _ => 0,
        }
    }

    fn used(&self, state: &[u64], now: Nanos) -> u64 {
        let backlog = self.backlog(state, now);
        let whole = self.units_in(backlog);
        whole.saturating_add((self.time_for(whole) < backlog).into())
    }

    fn is_idle(&self, state: &[u64], now: Nanos) -> bool {
        state[0] <= ticks(now).max(self.min_tat)
    }

    fn export(&self, state: &[u64], now: Nanos, each: &mut dyn FnMut(Nanos, f64)) {
        each(now, self.backlog(state, now) as f64 / self.exact_interval());
    }

    // The backlog is capped, so that a lower limit leaves a key with nothing to spare, but does
    // not lock it out for what the higher limit had allowed.
    fn import(&self, state: &mut [u64], _: Nanos, charged: Nanos, amount: f64) {
        let max_backlog = match self.admits_any_cost() {
            true => self.max_tolerance.saturating_add(self.time_for(1)),
            false => self.max_backlog,
        };
        let added = (amount * self.exact_interval()) as Ticks;
        let backlog = state[0].saturating_sub(ticks(charged)).saturating_add(added);
        state[0] = ticks(charged).saturating_add(backlog.min(max_backlog)).min(MAX_TAT);
    }

    fn try_acquire(&self, state: &mut [u64], now: Nanos, cost: u64) -> Attempt {
        let Some(increment) = self.increment(cost) else { return Attempt::Never };
        self.apply(increment, &mut state[0], now)
    }
}
