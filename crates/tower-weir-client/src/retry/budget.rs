//! The bound on retries, so that they cannot multiply an outage.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tower_weir_core::{Clock, Nanos, nanos};

/// A retry budget: a token bucket that retries drain and successes refill, like gRPC's retry
/// throttle (gRFC A6). A server that only fails earns nothing, so its retries soon stop.
///
/// The bucket also refills slowly with time, and is stored as GCRA stores one: as the time at
/// which it would be full.
#[derive(Debug)]
pub struct Budget {
    full_at: AtomicU64,
    /// The time in which one retry comes back by itself.
    retry_cost: Nanos,
    success_refund: Nanos,
    clock: Clock,
}

impl Budget {
    /// A full budget. Each success earns `ratio` of a retry, and each `refill_every` earns one.
    pub fn new(ratio: f64, refill_every: Duration, clock: Clock) -> Self {
        let retry_cost = nanos(refill_every);
        let success_refund = (retry_cost as f64 * ratio) as Nanos;
        Self { full_at: AtomicU64::new(0), retry_cost, success_refund, clock }
    }

    /// Counts a success.
    #[inline]
    pub fn deposit(&self) {
        // A healthy server's budget is full, and then its callers' threads only read it.
        if self.full_at.load(Relaxed) == 0 {
            return;
        }
        let now = self.clock.now();
        let _ = self.full_at.fetch_update(Relaxed, Relaxed, |full_at| {
            let full_at = full_at.saturating_sub(self.success_refund);
            Some(if full_at > now { full_at } else { 0 })
        });
    }

    /// Takes one retry, if a bucket that holds `capacity` of them has one left.
    pub fn withdraw(&self, capacity: u32) -> bool {
        let now = self.clock.now();
        let depth = self.retry_cost.saturating_mul(capacity.into());
        let take = |full_at: Nanos| {
            Some(full_at.max(now) + self.retry_cost).filter(|full_at| full_at - now <= depth)
        };
        self.full_at.fetch_update(Relaxed, Relaxed, take).is_ok()
    }

    pub(super) fn is_full(&self, now: Nanos) -> bool {
        self.full_at.load(Relaxed) <= now
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn retries_are_earned_by_successes_and_by_time_up_to_the_capacity() {
        let budget = Budget::new(0.2, Duration::from_secs(10), Clock::tokio());
        let drain = || std::iter::from_fn(|| budget.withdraw(10).then_some(())).count();
        assert_eq!(drain(), 10);
        (0..14).for_each(|_| budget.deposit());
        assert_eq!(drain(), 2);
        tokio::time::advance(Duration::from_secs(30)).await;
        assert_eq!(drain(), 3);
        (0..1_000).for_each(|_| budget.deposit());
        assert_eq!(drain(), 10);
    }
}
