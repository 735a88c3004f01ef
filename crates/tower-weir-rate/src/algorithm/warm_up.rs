//! Guava's warming-up limiter.
//!
//! Idleness stores permits, and stored permits are the dear ones: the first costs `cold_factor`
//! intervals, and the price falls in a line to one interval at the end of the ramp.

use std::time::Duration;

use tower_weir_core::{Nanos, nanos};

use super::{Arithmetic, Ticks, at_or_after, begins, period, ticks};
use crate::Rate;
use crate::limit::LONGEST_SPAN;

/// When earlier requests are paid for.
const PAID_AT: usize = 0;
/// The permits taken from a full store, as an `f64`, so that zero is cold.
const WARMTH: usize = 1;

/// Times are ticks.
#[derive(Debug)]
pub(super) struct WarmUp {
    interval: f64,
    /// What the very first permit costs beyond the interval.
    cold_surcharge: f64,
    /// The permits that carry a surcharge.
    ramp: f64,
    store: f64,
    /// The idle time that stores one permit.
    cooling: f64,
}

impl WarmUp {
    pub(super) fn new(rate: Rate, warm_up: Duration, cold_factor: f64) -> Self {
        let interval = ticks(period(rate)) as f64 / rate.count() as f64;
        let warm_up = ticks(nanos(warm_up.min(LONGEST_SPAN))).max(1) as f64;
        let cold = interval * cold_factor.max(1.0);
        let ramp = 2.0 * warm_up / (interval + cold);
        let store = ramp + warm_up / (2.0 * interval);
        Self { interval, cold_surcharge: cold - interval, ramp, store, cooling: warm_up / store }
    }

    fn warmth(&self, state: &[u64], now: Nanos) -> f64 {
        let idle = ticks(now).saturating_sub(state[PAID_AT]);
        (f64::from_bits(state[WARMTH]) - idle as f64 / self.cooling).max(0.0)
    }

    /// The area under the price line, from `warmth` on for `permits`.
    fn price(&self, warmth: f64, permits: u64) -> Ticks {
        let surcharge_from = |warmth: f64| {
            let left = (self.ramp - warmth).max(0.0);
            self.cold_surcharge * left * left / (2.0 * self.ramp)
        };
        let permits = permits as f64;
        let surcharge = surcharge_from(warmth) - surcharge_from(warmth + permits);
        (permits * self.interval + surcharge).round() as Ticks
    }
}

impl Arithmetic for WarmUp {
    fn words(&self) -> usize {
        2
    }

    fn capacity(&self) -> u64 {
        u64::MAX
    }

    fn turn(&self, state: &[u64], now: Nanos, ahead: u64, _: u64) -> Nanos {
        let paid_at = state[PAID_AT].max(ticks(now));
        let owed = if ahead == 0 { 0 } else { self.price(self.warmth(state, now), ahead) };
        at_or_after(paid_at.saturating_add(owed))
    }

    fn charge(&self, state: &mut [u64], now: Nanos, cost: u64) {
        let warmth = self.warmth(state, now);
        state[PAID_AT] = begins(state[PAID_AT], now).saturating_add(self.price(warmth, cost));
        state[WARMTH] = (warmth + cost as f64).min(self.store).to_bits();
    }

    fn refund(&self, state: &mut [u64], now: Nanos, charged: Nanos, cost: u64) {
        if ticks(now.saturating_sub(charged)) > self.price(0.0, cost) {
            return;
        }
        let before = (f64::from_bits(state[WARMTH]) - cost as f64).max(0.0);
        state[PAID_AT] = state[PAID_AT].saturating_sub(self.price(before, cost));
        state[WARMTH] = before.to_bits();
    }

    fn remaining(&self, state: &[u64], now: Nanos) -> u64 {
        (state[PAID_AT] <= ticks(now)).into()
    }

    fn is_idle(&self, state: &[u64], now: Nanos) -> bool {
        state[PAID_AT] <= ticks(now) && self.warmth(state, now) == 0.0
    }

    fn export(&self, state: &[u64], now: Nanos, each: &mut dyn FnMut(Nanos, f64)) {
        each(now, self.warmth(state, now));
    }

    // A service that was warm stays warm, and its next request waits one interval.
    fn import(&self, state: &mut [u64], now: Nanos, _: Nanos, amount: f64) {
        let warmth = (f64::from_bits(state[WARMTH]) + amount).min(self.store);
        state[PAID_AT] = ticks(now).saturating_add((warmth.min(1.0) * self.interval) as Ticks);
        state[WARMTH] = warmth.to_bits();
    }
}
