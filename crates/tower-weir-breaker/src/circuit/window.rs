//! The sliding window: a circuit's recent calls, by time or by count.

use std::collections::VecDeque;
use std::ops::{AddAssign, SubAssign};

use tower_weir_core::{Nanos, nanos};

use crate::rules::WindowSize;

/// A time window slides in steps of this fraction of its length.
const BUCKETS: u64 = 10;

/// A number of calls, and how many of them went badly.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Counts {
    pub(crate) calls: u64,
    pub(crate) failed: u64,
    pub(crate) slow: u64,
}

impl Counts {
    pub(crate) fn successes(calls: u64) -> Self {
        Self { calls, ..Self::default() }
    }

    pub(crate) fn is_clean(self) -> bool {
        self.failed == 0 && self.slow == 0
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.calls += other.calls;
        self.failed += other.failed;
        self.slow += other.slow;
    }
}

impl SubAssign for Counts {
    fn sub_assign(&mut self, other: Self) {
        self.calls -= other.calls;
        self.failed -= other.failed;
        self.slow -= other.slow;
    }
}

/// Calls in buckets, oldest first. In a time window a bucket is a slice of time. In a count window
/// it is one bad call or a run of successes.
#[derive(Debug, Default)]
pub(super) struct Window {
    /// Each bucket, with the time at which it began.
    buckets: VecDeque<(Nanos, Counts)>,
    total: Counts,
}

impl Window {
    pub(super) fn total(&self) -> Counts {
        self.total
    }

    /// Adds one bad call, or any number of successes.
    pub(super) fn add(&mut self, size: WindowSize, now: Nanos, counts: Counts) {
        let room = self.buckets.back_mut().filter(|(began, newest)| match size {
            WindowSize::Time(window) => now.saturating_sub(*began) < nanos(window) / BUCKETS,
            WindowSize::Calls(_) => newest.is_clean() && counts.is_clean(),
        });
        if let Some((_, newest)) = room {
            *newest += counts;
        } else {
            // All at once, so that later calls allocate nothing.
            self.buckets.reserve_exact((BUCKETS as usize + 2).saturating_sub(self.buckets.len()));
            self.buckets.push_back((now, counts));
        }
        self.total += counts;
        self.expire(size, now);
    }

    /// Drops what has left the window.
    pub(super) fn expire(&mut self, size: WindowSize, now: Nanos) {
        while let Some((began, oldest)) = self.buckets.front_mut() {
            let leaving = match size {
                WindowSize::Time(window) if now.saturating_sub(*began) >= nanos(window) => *oldest,
                WindowSize::Calls(most) => match self.total.calls.saturating_sub(most.into()) {
                    0 => return,
                    excess if excess < oldest.calls && oldest.is_clean() => {
                        Counts::successes(excess)
                    }
                    _ => *oldest,
                },
                WindowSize::Time(_) => return,
            };
            *oldest -= leaving;
            self.total -= leaving;
            if oldest.calls == 0 {
                self.buckets.pop_front();
            }
        }
    }

    pub(super) fn clear(&mut self) {
        self.buckets.clear();
        self.total = Counts::default();
    }
}
