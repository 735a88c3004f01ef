//! The recent calls of a closed breaker.

use std::collections::VecDeque;
use std::ops::{AddAssign, SubAssign};

use tower_weir_core::{Nanos, nanos};

use crate::rules::Span;

const SLICES: u64 = 10;

/// A number of calls, and how many of them went badly.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tally {
    pub(crate) calls: u64,
    pub(crate) failed: u64,
    pub(crate) slow: u64,
}

impl Tally {
    pub(crate) fn successes(calls: u64) -> Self {
        Self { calls, ..Self::default() }
    }

    pub(super) fn is_clean(self) -> bool {
        self.failed == 0 && self.slow == 0
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.calls += other.calls;
        self.failed += other.failed;
        self.slow += other.slow;
    }
}

impl SubAssign for Tally {
    fn sub_assign(&mut self, other: Self) {
        self.calls -= other.calls;
        self.failed -= other.failed;
        self.slow -= other.slow;
    }
}

/// Calls in groups, oldest first. In a time window a group is a slice of time. In a count window
/// it is one bad call or a run of successes.
#[derive(Debug, Default)]
pub(super) struct Window {
    /// Each group, with the time at which it began.
    groups: VecDeque<(Nanos, Tally)>,
    total: Tally,
}

impl Window {
    pub(super) fn total(&self) -> Tally {
        self.total
    }

    /// Adds one bad call, or any number of successes.
    pub(super) fn add(&mut self, span: Span, now: Nanos, tally: Tally) {
        let room = self.groups.back_mut().filter(|(began, newest)| match span {
            Span::Time(window) => now.saturating_sub(*began) < nanos(window) / SLICES,
            Span::Calls(_) => newest.is_clean() && tally.is_clean(),
        });
        if let Some((_, newest)) = room {
            *newest += tally;
        } else {
            // All at once, so that later calls allocate nothing.
            self.groups.reserve_exact((SLICES as usize + 2).saturating_sub(self.groups.len()));
            self.groups.push_back((now, tally));
        }
        self.total += tally;
        self.forget(span, now);
    }

    /// Drops what has left the window.
    pub(super) fn forget(&mut self, span: Span, now: Nanos) {
        while let Some((began, oldest)) = self.groups.front_mut() {
            let leaving = match span {
                Span::Time(window) if now.saturating_sub(*began) >= nanos(window) => *oldest,
                Span::Calls(most) => match self.total.calls.saturating_sub(most.into()) {
                    0 => return,
                    excess if excess < oldest.calls && oldest.is_clean() => {
                        Tally::successes(excess)
                    }
                    _ => *oldest,
                },
                Span::Time(_) => return,
            };
            *oldest -= leaving;
            self.total -= leaving;
            if oldest.calls == 0 {
                self.groups.pop_front();
            }
        }
    }

    pub(super) fn clear(&mut self) {
        self.groups.clear();
        self.total = Tally::default();
    }
}
