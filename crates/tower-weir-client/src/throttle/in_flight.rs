//! The calls that a server has not yet answered.

use std::collections::VecDeque;

use tower_weir_core::{Nanos, Priority};

/// One call that the throttle let through.
#[derive(Clone, Copy, Debug)]
pub(super) struct CallRecord {
    /// Its place in the order of sending.
    pub(super) number: u64,
    pub(super) sent_at: Nanos,
    pub(super) priority: Priority,
}

/// Unanswered calls, oldest first.
#[derive(Debug, Default)]
pub(super) struct InFlight {
    calls: VecDeque<CallRecord>,
    next_number: u64,
}

impl InFlight {
    pub(super) fn add(&mut self, priority: Priority, now: Nanos) -> CallRecord {
        // Threads may read the clock in one order and get here in another.
        let sent_at = self.calls.back().map_or(now, |last| last.sent_at.max(now));
        let call = CallRecord { number: self.next_number, sent_at, priority };
        self.next_number += 1;
        self.calls.push_back(call);
        call
    }

    pub(super) fn remove(&mut self, call: CallRecord) {
        if let Ok(index) = self.calls.binary_search_by_key(&call.number, |call| call.number) {
            self.calls.remove(index);
        }
    }

    pub(super) fn next_number(&self) -> u64 {
        self.next_number
    }

    pub(super) fn sent_since(&self, since: Nanos) -> usize {
        self.calls.len() - self.calls.partition_point(|call| call.sent_at < since)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = CallRecord> {
        self.calls.iter().copied()
    }

    pub(super) fn len(&self) -> usize {
        self.calls.len()
    }
}
