//! What a key has used, and what it has left.

use std::time::Duration;

use tower_weir_core::Nanos;

use crate::algorithm::Arithmetic;
use crate::{Algorithm, Limit};

/// Where a key stands against the limit that it is closest to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Standing {
    /// That limit's position among the [`Limits`](crate::Limits).
    pub limit: usize,
    /// The units that could be admitted right now.
    pub remaining: u64,
    /// The time until there are more: zero if there never will be.
    pub more_in: Duration,
    /// Bit `n` is set if the limit at position `n` has nothing remaining.
    #[doc(hidden)]
    pub exhausted: u16,
}

impl Standing {
    pub(crate) const UNLIMITED: Self =
        Self { limit: 0, remaining: u64::MAX, more_in: Duration::ZERO, exhausted: 0 };

    pub(crate) fn is_exhausted(&self, limit: usize) -> bool {
        self.exhausted.unbounded_shr(limit as u32) & 1 == 1
    }

    /// The standing against one limit, for a key that has `ahead` units waiting.
    #[inline]
    pub(crate) fn against(
        arithmetic: &(impl Arithmetic + ?Sized),
        state: &[u64],
        now: Nanos,
        ahead: u64,
    ) -> Self {
        let remaining = if ahead > 0 { 0 } else { arithmetic.remaining(state, now) };
        let will_grow = ahead > 0 || !arithmetic.is_idle(state, now);
        let next =
            if will_grow { arithmetic.ready_at(state, now, ahead.max(remaining), 1) } else { now };
        let more_in = Duration::from_nanos(if next == Nanos::MAX { 0 } else { next - now });
        Self { limit: 0, remaining, more_in, exhausted: (remaining == 0).into() }
    }
}

/// How much of one limit a key has used.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Usage {
    /// The limit. It displays as `1000/month`.
    pub limit: Limit,
    /// The units that count against it now. Costs settled late can take this over the quota.
    pub used: u64,
    /// The most that may count at once: a window's count, or a bucket's burst.
    pub quota: u64,
    /// The units that this limit would admit right now.
    pub remaining: u64,
    /// The time until a fixed window or a month ends. For the other algorithms, which refill
    /// gradually, it is the time until `remaining` next grows, or zero if nothing is used.
    pub resets_in: Duration,
}

impl Usage {
    pub(crate) fn of(limit: Limit, arithmetic: &dyn Arithmetic, state: &[u64], now: Nanos) -> Self {
        let Standing { remaining, more_in, .. } = Standing::against(arithmetic, state, now, 0);
        let window_left = arithmetic.window_end(now).map(|end| Duration::from_nanos(end - now));
        let quota = match limit.algorithm() {
            // These admit any cost, so they have no capacity to show.
            Algorithm::SmoothBursty { .. } | Algorithm::SmoothWarmUp { .. } => limit.rate().count(),
            _ => arithmetic.capacity(),
        };
        let used = arithmetic.used(state, now);
        Self { limit, used, quota, remaining, resets_in: window_left.unwrap_or(more_in) }
    }
}
