//! Guava's `SmoothWarmingUp`, as the comment in its `SmoothRateLimiter.java` derives it.
//!
//! An idle limiter stores permits, and a stored permit delays the next request by more than the
//! usual interval. The first takes `cold_factor` intervals, and the delay falls linearly to one
//! interval at the end of the ramp.

use std::time::Duration;

use tower_weir_core::{Nanos, nanos};

use super::{Arithmetic, Ticks, ceil_nanos, charge_start, period, ticks};
use crate::Rate;
use crate::limit::MAX_SPAN;

/// When earlier requests are paid for.
const PAID_AT: usize = 0;
/// `max_permits` less the stored permits, as an `f64`. A new key's zero then means cold.
const WARMTH: usize = 1;

/// Times are ticks.
#[derive(Debug)]
pub(crate) struct WarmUp {
    interval: f64,
    /// What the very first permit costs beyond the interval.
    cold_surcharge: f64,
    /// The permits that carry a surcharge.
    ramp: f64,
    /// The most permits that are stored.
    max_permits: f64,
    /// The idle time that stores one permit.
    cooling: f64,
}

impl WarmUp {
    pub(super) fn new(rate: Rate, warm_up: Duration, cold_factor: f64) -> Self {
        let interval = ticks(period(rate)) as f64 / rate.count() as f64;
        let warm_up = ticks(nanos(warm_up.min(MAX_SPAN))).max(1) as f64;
        let cold = interval * cold_factor.max(1.0);
        let ramp = 2.0 * warm_up / (interval + cold);
        let max_permits = ramp + warm_up / (2.0 * interval);
        let cooling = warm_up / max_permits;
        Self { interval, cold_surcharge: cold - interval, ramp, max_permits, cooling }
    }

    fn warmth(&self, state: &[u64], now: Nanos) -> f64 {
        let idle = ticks(now).saturating_sub(state[PAID_AT]);
        (f64::from_bits(state[WARMTH]) - idle as f64 / self.cooling).max(0.0)
    }

    /// The time that `permits` take, starting at `warmth`: the area under the line of delays.
    fn time_for(&self, warmth: f64, permits: u64) -> Ticks {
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

    fn ready_at(&self, state: &[u64], now: Nanos, ahead: u64, _: u64) -> Nanos {
        let paid_at = state[PAID_AT].max(ticks(now));
        let owed = if ahead == 0 { 0 } else { self.time_for(self.warmth(state, now), ahead) };
        ceil_nanos(paid_at.saturating_add(owed))
    }

    fn charge(&self, state: &mut [u64], now: Nanos, cost: u64) {
        let warmth = self.warmth(state, now);
        state[PAID_AT] =
            charge_start(state[PAID_AT], now).saturating_add(self.time_for(warmth, cost));
        state[WARMTH] = (warmth + cost as f64).min(self.max_permits).to_bits();
    }

    fn refund(&self, state: &mut [u64], now: Nanos, charged: Nanos, cost: u64) {
        if ticks(now.saturating_sub(charged)) > self.time_for(0.0, cost) {
            return;
        }
        let before = (f64::from_bits(state[WARMTH]) - cost as f64).max(0.0);
        state[PAID_AT] = state[PAID_AT].saturating_sub(self.time_for(before, cost));
        state[WARMTH] = before.to_bits();
    }

    fn remaining(&self, state: &[u64], now: Nanos) -> u64 {
        (state[PAID_AT] <= ticks(now)).into()
    }

    fn used(&self, state: &[u64], now: Nanos) -> u64 {
        (state[PAID_AT].saturating_sub(ticks(now)) as f64 / self.interval).ceil() as u64
    }

    fn is_idle(&self, state: &[u64], now: Nanos) -> bool {
        state[PAID_AT] <= ticks(now) && self.warmth(state, now) == 0.0
    }

    fn export(&self, state: &[u64], now: Nanos, each: &mut dyn FnMut(Nanos, f64)) {
        each(now, self.warmth(state, now));
    }

    // A service that was warm stays warm, and its next request waits one interval.
    fn import(&self, state: &mut [u64], now: Nanos, _: Nanos, amount: f64) {
        let warmth = (f64::from_bits(state[WARMTH]) + amount).min(self.max_permits);
        state[PAID_AT] = ticks(now).saturating_add((warmth.min(1.0) * self.interval) as Ticks);
        state[WARMTH] = warmth.to_bits();
    }
}
