//! The sliding window log, bounded in size: charges within one slice of the period share an entry.
//!
//! An entry counts until one period after its last charge. So no charge expires early, which would
//! let more than the count into some span of one period, and none is kept over one slice too long.

use tower_weir_core::Nanos;

use super::{Arithmetic, period};
use crate::Rate;
use crate::limit::MAX_SLICES;

// A key's state is a header of three words, then the entries, oldest first.
const LENGTH: usize = 0;
const TOTAL: usize = 1;
/// When the newest entry's slice ends, after which a charge starts a new entry.
const NEWEST_CLOSES: usize = 2;
const HEADER: usize = 3;

/// The time of the last charge, and the sum of the charges.
type LogEntry = [u64; 2];

#[derive(Debug)]
pub(crate) struct SlidingWindow {
    count: u64,
    period: Nanos,
    slice: Nanos,
    max_entries: usize,
}

impl SlidingWindow {
    pub(super) fn new(rate: Rate, slices: u32) -> Self {
        let count = rate.count();
        let period = period(rate);
        let slices = u64::from(slices.clamp(1, MAX_SLICES));
        let max_entries = count.min(slices + 1) as usize;
        Self { count, period, slice: period.div_ceil(slices), max_entries }
    }

    /// The entries that still count, and their sum.
    fn live<'a>(&self, state: &'a [u64], now: Nanos) -> (&'a [LogEntry], u64) {
        let mut entries = &state[HEADER..].as_chunks().0[..state[LENGTH] as usize];
        let mut total = state[TOTAL];
        while let [[last, sum], newer @ ..] = entries
            && last.saturating_add(self.period) <= now
        {
            entries = newer;
            total -= sum;
        }
        (entries, total)
    }
}

impl Arithmetic for SlidingWindow {
    fn words(&self) -> usize {
        HEADER + 2 * self.max_entries
    }

    fn capacity(&self) -> u64 {
        self.count
    }

    fn ready_at(&self, state: &[u64], now: Nanos, ahead: u64, cost: u64) -> Nanos {
        let (entries, total) = self.live(state, now);
        let wanted = ahead.saturating_add(cost);
        let whole_periods = if wanted > self.count { (wanted - 1) / self.count } else { 0 };
        let in_last_period = wanted - whole_periods * self.count;
        let mut excess = total.saturating_sub(self.count - in_last_period);
        let mut ready = now;
        for &[last, sum] in entries {
            if excess == 0 {
                break;
            }
            excess = excess.saturating_sub(sum);
            ready = last.saturating_add(self.period);
        }
        ready.saturating_add(whole_periods.saturating_mul(self.period))
    }

    fn charge(&self, state: &mut [u64], now: Nanos, cost: u64) {
        let (live, total) = self.live(state, now);
        let mut length = live.len();
        let stored = state[LENGTH] as usize;
        let cost = cost.min(u64::MAX - total);
        let (header, entries) = state.split_at_mut(HEADER);
        let entries: &mut [LogEntry] = entries.as_chunks_mut().0;
        if length < stored {
            entries.copy_within(stored - length..stored, 0);
        }
        if length == 0 || (now >= header[NEWEST_CLOSES] && length < entries.len()) {
            entries[length] = [now, 0];
            length += 1;
            header[NEWEST_CLOSES] = now.saturating_add(self.slice);
        }
        let [last, sum] = &mut entries[length - 1];
        *last = now.max(*last);
        *sum += cost;
        header[LENGTH] = length as u64;
        header[TOTAL] = total + cost;
    }

    fn refund(&self, state: &mut [u64], _: Nanos, charged: Nanos, cost: u64) {
        let (header, entries) = state.split_at_mut(HEADER);
        let entries: &mut [LogEntry] = &mut entries.as_chunks_mut().0[..header[LENGTH] as usize];
        // After a period the charge's entry may have been dropped, and `position` finds a later one.
        let newest = entries.last().map_or(0, |&[last, _]| last);
        let Some(index) = entries.iter().position(|&[last, _]| last >= charged) else { return };
        if newest >= charged.saturating_add(self.period) {
            return;
        }
        let refunded = cost.min(entries[index][1]);
        entries[index][1] -= refunded;
        header[TOTAL] -= refunded;
        if entries[index][1] == 0 {
            entries.copy_within(index + 1.., index);
            header[LENGTH] -= 1;
            if index as u64 == header[LENGTH] {
                header[NEWEST_CLOSES] = 0;
            }
        }
    }

    fn remaining(&self, state: &[u64], now: Nanos) -> u64 {
        self.count.saturating_sub(self.used(state, now))
    }

    fn used(&self, state: &[u64], now: Nanos) -> u64 {
        self.live(state, now).1
    }

    fn export(&self, state: &[u64], now: Nanos, each: &mut dyn FnMut(Nanos, f64)) {
        for &[last, sum] in self.live(state, now).0 {
            each(last, sum as f64);
        }
    }

    fn import(&self, state: &mut [u64], _: Nanos, charged: Nanos, amount: f64) {
        if amount > 0.0 {
            self.charge(state, charged, amount.ceil() as u64);
        }
    }
}
