//! The bound on retries, so that they cannot multiply an overload.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use tower_weir::{Rate, RateLimiter};

/// The price of one retry.
const RETRY: u32 = 1000;
const MAX_SAVED: u32 = 100 * RETRY;

/// Each request earns a share of a retry. A small allowance besides covers thin traffic.
pub(super) struct Budget {
    earned_by_request: u32,
    saved: AtomicU32,
    allowance: RateLimiter,
}

impl Budget {
    pub(super) fn new(share: f64) -> Self {
        let allowance = Rate::per_second(if share > 0.0 { 10 } else { 0 });
        Self {
            earned_by_request: (share * f64::from(RETRY)).ceil() as u32,
            saved: AtomicU32::new(0),
            allowance: RateLimiter::new(allowance),
        }
    }

    #[inline]
    pub(super) fn earn(&self) {
        // A healthy route's budget is full, and then its threads only read it.
        if self.saved.load(Relaxed) < MAX_SAVED {
            self.saved.fetch_add(self.earned_by_request, Relaxed);
        }
    }

    pub(super) fn spend(&self) -> bool {
        self.saved.fetch_update(Relaxed, Relaxed, |saved| saved.checked_sub(RETRY)).is_ok()
            || self.allowance.try_acquire(1).is_ok()
    }
}
