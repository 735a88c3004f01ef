//! The algorithms. They read no clock and own no state: a key's state is a few words, all zero
//! when new, that the caller keeps.

mod bucket;
mod closed;
mod fixed_window;
#[cfg(test)]
mod promises;
mod sliding_window;
mod warm_up;

use std::fmt::Debug;

use tower_weir_core::{Nanos, nanos};

pub(crate) use self::bucket::{Bucket, Price};
use self::closed::Closed;
use self::fixed_window::FixedWindow;
use self::sliding_window::SlidingWindow;
use self::warm_up::WarmUp;
use crate::limit::LONGEST_SPAN;
use crate::{Algorithm, Limit, Rate};

pub(crate) trait Arithmetic: Debug + Send + Sync {
    fn words(&self) -> usize;

    /// The greatest cost that could ever be admitted.
    fn capacity(&self) -> u64;

    /// When `cost` may go, once `ahead` has gone before it: `now` or later.
    fn turn(&self, state: &[u64], now: Nanos, ahead: u64, cost: u64) -> Nanos;

    /// How long the algorithm itself lets `cost` wait, if it has a queue of its own.
    fn patience(&self, _cost: u64) -> Option<Nanos> {
        None
    }

    /// Counts `cost`, whether or not it fits.
    fn charge(&self, state: &mut [u64], now: Nanos, cost: u64);

    /// Takes back `cost` of a charge made at `charged`, unless that has run out by itself.
    fn refund(&self, state: &mut [u64], now: Nanos, charged: Nanos, cost: u64);

    /// How many single units could go at once.
    fn remaining(&self, state: &[u64], now: Nanos) -> u64;

    /// Whether the state is as good as new.
    fn is_idle(&self, state: &[u64], now: Nanos) -> bool;

    /// Lists what still counts as times and amounts, oldest first, for a change of limit.
    fn export(&self, state: &[u64], now: Nanos, each: &mut dyn FnMut(Nanos, f64));

    /// Takes in one amount from another limit's [`export`](Self::export).
    fn import(&self, state: &mut [u64], now: Nanos, charged: Nanos, amount: f64);

    fn as_bucket(&self) -> Option<Bucket> {
        None
    }
}

/// `created` is when the limiter was made, and `unix_start` the Unix time at which `now` was zero.
pub(crate) fn of(limit: &Limit, created: Nanos, unix_start: Nanos) -> Box<dyn Arithmetic> {
    let rate = limit.rate();
    if rate.count() == 0 {
        return Box::new(Closed);
    }
    match limit.algorithm() {
        Algorithm::TokenBucket { burst } => Box::new(Bucket::token(rate, burst)),
        Algorithm::LeakyBucket { burst, delay } => Box::new(Bucket::leaky(rate, burst, delay)),
        Algorithm::SmoothBursty { max_burst } => Box::new(Bucket::smooth(rate, max_burst, created)),
        Algorithm::FixedWindow { utc_offset_minutes } => {
            Box::new(FixedWindow::new(rate, unix_start, utc_offset_minutes))
        }
        Algorithm::SlidingWindow { slices } => Box::new(SlidingWindow::new(rate, slices)),
        Algorithm::SmoothWarmUp { warm_up, cold_factor } => {
            Box::new(WarmUp::new(rate, warm_up, cold_factor))
        }
    }
}

/// Sixteenths of a nanosecond, so that an interval is a whole number even at millions a second.
type Ticks = u64;
const TICKS_PER_NANO: u64 = 16;

#[inline]
fn ticks(time: Nanos) -> Ticks {
    time.min(Nanos::MAX / TICKS_PER_NANO) * TICKS_PER_NANO
}

/// The first nanosecond at or after a tick.
#[inline]
fn at_or_after(time: Ticks) -> Nanos {
    time.div_ceil(TICKS_PER_NANO)
}

/// When a charge at `now` begins, if earlier ones are paid for at `paid_at`. A turn is rounded up
/// to a nanosecond, and a long line must not lose that remainder at every step.
fn begins(paid_at: Ticks, now: Nanos) -> Ticks {
    if at_or_after(paid_at) >= now { paid_at } else { ticks(now) }
}

/// The rate's period, within the range that the builders insist on.
fn period(rate: Rate) -> Nanos {
    nanos(rate.period().min(LONGEST_SPAN)).max(1)
}
