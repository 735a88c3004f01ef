//! The rate algorithms. They read no clock and own no state: a key's state is a few `u64` words,
//! all zero for a new key, that the caller stores and passes in.

mod calendar;
mod closed;
mod fixed_window;
mod gcra;
mod sliding_window;
#[cfg(test)]
mod tests;
mod warm_up;

use std::fmt::Debug;
use std::ops::Deref;

use tower_weir_core::{Nanos, nanos};

pub(crate) use self::calendar::seconds_in_month;
use self::closed::Closed;
use self::fixed_window::FixedWindow;
pub(crate) use self::gcra::{Gcra, Increment};
use self::sliding_window::SlidingWindow;
use self::warm_up::WarmUp;
use crate::limit::MAX_SPAN;
use crate::{Algorithm, Limit, Rate};

/// What every algorithm can do with one key's state.
pub(crate) trait Arithmetic: Debug + Send + Sync {
    /// The length of a key's state.
    fn words(&self) -> usize;

    /// The greatest cost that could ever be admitted.
    fn capacity(&self) -> u64;

    /// When `cost` may be admitted, if `ahead` units are admitted before it: `now` or later.
    fn ready_at(&self, state: &[u64], now: Nanos, ahead: u64, cost: u64) -> Nanos;

    /// How long `cost` may wait, if queueing is part of the algorithm, as in a leaky bucket.
    fn max_wait(&self, _cost: u64) -> Option<Nanos> {
        None
    }

    /// Counts `cost`, whether or not it fits.
    fn charge(&self, state: &mut [u64], now: Nanos, cost: u64);

    /// Takes back `cost` of a charge made at `charged`, unless that charge has already expired.
    fn refund(&self, state: &mut [u64], now: Nanos, charged: Nanos, cost: u64);

    /// How many single units could be admitted at once.
    fn remaining(&self, state: &[u64], now: Nanos) -> u64;

    /// The units that still count. Late charges can take this over the capacity.
    fn used(&self, state: &[u64], now: Nanos) -> u64;

    /// When the present window ends, for an algorithm whose windows follow the calendar.
    fn window_end(&self, _now: Nanos) -> Option<Nanos> {
        None
    }

    /// Whether the state is the same as a new key's, so that it can be dropped.
    fn is_idle(&self, state: &[u64], now: Nanos) -> bool {
        self.used(state, now) == 0
    }

    /// Lists what still counts as times and amounts, oldest first, for a change of limit.
    fn export(&self, state: &[u64], now: Nanos, each: &mut dyn FnMut(Nanos, f64));

    /// Takes in one amount from another limit's [`export`](Self::export).
    fn import(&self, state: &mut [u64], now: Nanos, charged: Nanos, amount: f64);

    /// Charges `cost` if it may be admitted now. Nothing may be waiting ahead of it.
    fn try_acquire(&self, state: &mut [u64], now: Nanos, cost: u64) -> Attempt {
        if cost.max(1) > self.capacity() {
            return Attempt::Never;
        }
        if cost > 0 {
            let ready = self.ready_at(state, now, 0, cost);
            if ready > now {
                return Attempt::early(ready - now, self.max_wait(cost) > Some(0));
            }
            self.charge(state, now, cost);
        }
        Attempt::Charged(now)
    }
}

/// The result of trying to take units without waiting.
///
/// It is returned in two registers, where a `Result` with a `Refusal` would go through memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Attempt {
    /// The units were charged, at this time.
    Charged(Nanos),
    /// The request came this much too early.
    Early(Nanos),
    /// The same, under a leaky bucket, which queues requests even if the caller set no wait.
    Queueable(Nanos),
    /// The cost is more than the limit ever admits.
    Never,
}

impl Attempt {
    #[inline]
    pub(crate) fn early(by: Nanos, queues: bool) -> Self {
        if queues { Self::Queueable(by) } else { Self::Early(by) }
    }

    /// How long until the request could be admitted, if it ever could.
    #[inline]
    pub(crate) fn wait(self) -> Option<Nanos> {
        match self {
            Self::Charged(_) => Some(0),
            Self::Early(wait) | Self::Queueable(wait) => Some(wait),
            Self::Never => None,
        }
    }
}

/// The fixed times that the algorithms measure from.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Epoch {
    /// When the limiter was made, on its own clock.
    pub(crate) created: Nanos,
    /// The Unix time at which that clock read zero.
    pub(crate) unix_start: Nanos,
}

/// One limit's [`Arithmetic`]. It is not boxed, since a request that brings its own limit makes one.
#[derive(Debug)]
pub(crate) enum AnyArithmetic {
    Gcra(Gcra),
    FixedWindow(FixedWindow),
    SlidingWindow(SlidingWindow),
    WarmUp(WarmUp),
    Closed,
}

impl AnyArithmetic {
    #[inline]
    pub(crate) fn new(limit: &Limit, epoch: Epoch) -> Self {
        let rate = limit.rate();
        if rate.count() == 0 {
            return Self::Closed;
        }
        match limit.algorithm() {
            Algorithm::TokenBucket { burst } => Self::Gcra(Gcra::token_bucket(rate, burst)),
            Algorithm::LeakyBucket { burst, delay } => {
                Self::Gcra(Gcra::leaky_bucket(rate, burst, delay))
            }
            Algorithm::SmoothBursty { max_burst } => {
                Self::Gcra(Gcra::smooth_bursty(rate, max_burst, epoch.created))
            }
            Algorithm::FixedWindow { utc_offset_minutes } => {
                Self::FixedWindow(FixedWindow::new(rate, epoch, utc_offset_minutes))
            }
            Algorithm::CalendarMonth { utc_offset_minutes } => {
                Self::FixedWindow(FixedWindow::monthly(rate, epoch, utc_offset_minutes))
            }
            Algorithm::SlidingWindow { slices } => {
                Self::SlidingWindow(SlidingWindow::new(rate, slices))
            }
            Algorithm::SmoothWarmUp { warm_up, cold_factor } => {
                Self::WarmUp(WarmUp::new(rate, warm_up, cold_factor))
            }
        }
    }
}

impl Deref for AnyArithmetic {
    type Target = dyn Arithmetic;

    #[inline]
    fn deref(&self) -> &Self::Target {
        match self {
            Self::Gcra(gcra) => gcra,
            Self::FixedWindow(window) => window,
            Self::SlidingWindow(window) => window,
            Self::WarmUp(warm_up) => warm_up,
            Self::Closed => &Closed,
        }
    }
}

/// Sixteenths of a nanosecond, so that an interval is a whole number even at millions a second.
type Ticks = u64;
pub(crate) const TICKS_PER_NANO: u64 = 16;

#[inline]
fn ticks(time: Nanos) -> Ticks {
    time.min(Nanos::MAX / TICKS_PER_NANO) * TICKS_PER_NANO
}

/// Ticks as nanoseconds, rounded up.
#[inline]
fn ceil_nanos(time: Ticks) -> Nanos {
    time.div_ceil(TICKS_PER_NANO)
}

/// When a charge made at `now` starts to count, if earlier ones are paid off at `paid_at`.
///
/// This is `max(paid_at, now)`, except within the same nanosecond. A waiter is admitted at
/// `paid_at` rounded up, and a long queue would otherwise lose that remainder at every step.
fn charge_start(paid_at: Ticks, now: Nanos) -> Ticks {
    if ceil_nanos(paid_at) >= now { paid_at } else { ticks(now) }
}

/// The rate's period, clamped to the valid range: `new` constructors do not check their limits.
#[inline]
fn period(rate: Rate) -> Nanos {
    nanos(rate.period().min(MAX_SPAN)).max(1)
}
