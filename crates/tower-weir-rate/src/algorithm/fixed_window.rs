//! The fixed window counter: a count that starts again at the end of each window of the calendar.

use tower_weir_core::Nanos;

use super::calendar::month_at;
use super::{Arithmetic, Epoch, period};
use crate::Rate;

/// A key's state: when the window of its last charge ends, and the units charged in that window.
const END: usize = 0;
const USED: usize = 1;

const MINUTE: i64 = 60_000_000_000;

#[derive(Debug)]
pub(crate) struct FixedWindow {
    count: u64,
    /// The length of a window. For months it is nominal, and only estimates long waits.
    period: Nanos,
    is_monthly: bool,
    /// The local date and time at which the clock read zero, as nanoseconds since 1970.
    local_start: i64,
}

impl FixedWindow {
    #[inline]
    pub(super) fn new(rate: Rate, epoch: Epoch, utc_offset_minutes: i32) -> Self {
        let offset = i64::from(utc_offset_minutes).saturating_mul(MINUTE);
        let local_start = offset.saturating_add_unsigned(epoch.unix_start);
        Self { count: rate.count(), period: period(rate), is_monthly: false, local_start }
    }

    #[inline]
    pub(super) fn monthly(rate: Rate, epoch: Epoch, utc_offset_minutes: i32) -> Self {
        Self { is_monthly: true, ..Self::new(rate, epoch, utc_offset_minutes) }
    }

    fn end_of_window(&self, now: Nanos) -> Nanos {
        let local = i128::from(self.local_start) + i128::from(now);
        let left = match self.is_monthly {
            true => month_at(local).end - local,
            false => i128::from(self.period) - local.rem_euclid(self.period.into()),
        };
        now.saturating_add(left as Nanos)
    }
}

impl Arithmetic for FixedWindow {
    fn words(&self) -> usize {
        2
    }

    fn capacity(&self) -> u64 {
        self.count
    }

    fn ready_at(&self, state: &[u64], now: Nanos, ahead: u64, cost: u64) -> Nanos {
        let wanted = ahead.saturating_add(cost);
        let left_over = wanted.saturating_sub(self.remaining(state, now));
        if left_over == 0 {
            return now;
        }
        let later_windows = (left_over - 1) / self.count;
        let end = if now < state[END] { state[END] } else { self.end_of_window(now) };
        end.saturating_add(later_windows.saturating_mul(self.period))
    }

    fn charge(&self, state: &mut [u64], now: Nanos, cost: u64) {
        if now >= state[END] {
            state[END] = self.end_of_window(now);
            state[USED] = 0;
        }
        state[USED] = state[USED].saturating_add(cost);
    }

    fn refund(&self, state: &mut [u64], _: Nanos, charged: Nanos, cost: u64) {
        if self.end_of_window(charged) == state[END] {
            state[USED] = state[USED].saturating_sub(cost);
        }
    }

    fn remaining(&self, state: &[u64], now: Nanos) -> u64 {
        self.count.saturating_sub(self.used(state, now))
    }

    fn used(&self, state: &[u64], now: Nanos) -> u64 {
        if now < state[END] { state[USED] } else { 0 }
    }

    fn window_end(&self, now: Nanos) -> Option<Nanos> {
        Some(self.end_of_window(now))
    }

    fn export(&self, state: &[u64], now: Nanos, each: &mut dyn FnMut(Nanos, f64)) {
        each(now, self.used(state, now) as f64);
    }

    fn import(&self, state: &mut [u64], now: Nanos, charged: Nanos, amount: f64) {
        if self.end_of_window(charged) > now {
            self.charge(state, now, amount.ceil() as u64);
        }
    }
}
