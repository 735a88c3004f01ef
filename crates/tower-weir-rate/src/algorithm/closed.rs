//! A rate of zero.

use tower_weir_core::Nanos;

use super::Arithmetic;

/// The state keeps what the previous limit had counted (an `f64`) and when, so that closing a limit
/// and opening it again does not give every key a fresh allowance.
const AMOUNT: usize = 0;
const CHARGED_AT: usize = 1;

/// Admits nothing.
#[derive(Debug)]
pub(super) struct Closed;

impl Arithmetic for Closed {
    fn words(&self) -> usize {
        2
    }

    fn capacity(&self) -> u64 {
        0
    }

    fn ready_at(&self, _: &[u64], _: Nanos, _: u64, _: u64) -> Nanos {
        Nanos::MAX
    }

    fn charge(&self, _: &mut [u64], _: Nanos, _: u64) {}

    fn refund(&self, _: &mut [u64], _: Nanos, _: Nanos, _: u64) {}

    fn remaining(&self, _: &[u64], _: Nanos) -> u64 {
        0
    }

    fn used(&self, state: &[u64], _: Nanos) -> u64 {
        f64::from_bits(state[AMOUNT]).ceil() as u64
    }

    fn export(&self, state: &[u64], _: Nanos, each: &mut dyn FnMut(Nanos, f64)) {
        each(state[CHARGED_AT], f64::from_bits(state[AMOUNT]));
    }

    fn import(&self, state: &mut [u64], _: Nanos, charged: Nanos, amount: f64) {
        state[CHARGED_AT] = charged;
        state[AMOUNT] = (f64::from_bits(state[AMOUNT]) + amount).to_bits();
    }
}
