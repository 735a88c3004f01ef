//! A count for each window of the calendar.

use tower_weir_core::Nanos;

use super::{Arithmetic, period};
use crate::Rate;

const END: usize = 0;
const USED: usize = 1;

#[derive(Debug)]
pub(super) struct FixedWindow {
    count: u64,
    period: Nanos,
    /// How far into a window the clock's zero falls.
    phase: Nanos,
}

impl FixedWindow {
    pub(super) fn new(rate: Rate, unix_start: Nanos, utc_offset_minutes: i32) -> Self {
        let period = period(rate);
        let local_start = i128::from(unix_start) + i128::from(utc_offset_minutes) * 60_000_000_000;
        Self { count: rate.count(), period, phase: local_start.rem_euclid(period.into()) as Nanos }
    }

    fn end_of_window(&self, now: Nanos) -> Nanos {
        now.saturating_add(self.period - now.saturating_add(self.phase) % self.period)
    }

    fn used(state: &[u64], now: Nanos) -> u64 {
        if now < state[END] { state[USED] } else { 0 }
    }
}

impl Arithmetic for FixedWindow {
    fn words(&self) -> usize {
        2
    }

    fn capacity(&self) -> u64 {
        self.count
    }

    fn turn(&self, state: &[u64], now: Nanos, ahead: u64, cost: u64) -> Nanos {
        let wanted = ahead.saturating_add(cost);
        let left_over = wanted.saturating_sub(self.remaining(state, now));
        if left_over == 0 {
            return now;
        }
        let later_windows = (left_over - 1) / self.count;
        let end = self.end_of_window(now).max(state[END]);
        end.saturating_add(later_windows.saturating_mul(self.period))
    }

    fn charge(&self, state: &mut [u64], now: Nanos, cost: u64) {
        if now >= state[END] {
            (state[END], state[USED]) = (self.end_of_window(now), 0);
        }
        state[USED] = state[USED].saturating_add(cost);
    }

    fn refund(&self, state: &mut [u64], _: Nanos, charged: Nanos, cost: u64) {
        if self.end_of_window(charged) == state[END] {
            state[USED] = state[USED].saturating_sub(cost);
        }
    }

    fn remaining(&self, state: &[u64], now: Nanos) -> u64 {
        self.count.saturating_sub(Self::used(state, now))
    }

    fn is_idle(&self, state: &[u64], now: Nanos) -> bool {
        Self::used(state, now) == 0
    }

    fn export(&self, state: &[u64], now: Nanos, each: &mut dyn FnMut(Nanos, f64)) {
        each(now, Self::used(state, now) as f64);
    }

    fn import(&self, state: &mut [u64], now: Nanos, charged: Nanos, amount: f64) {
        if self.end_of_window(charged) > now {
            self.charge(state, now, amount.ceil() as u64);
        }
    }
}
