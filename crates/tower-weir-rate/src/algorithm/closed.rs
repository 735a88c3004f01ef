//! A rate of zero.

use tower_weir_core::Nanos;

use super::Arithmetic;

/// Admits nothing. Its words keep what an earlier limit had counted and when, for when it is raised again.
#[derive(Debug)]
pub(super) struct Closed;

impl Arithmetic for Closed {
    fn words(&self) -> usize {
        2
    }

    fn capacity(&self) -> u64 {
        0
    }

    fn turn(&self, _: &[u64], _: Nanos, _: u64, _: u64) -> Nanos {
        Nanos::MAX
    }

    fn charge(&self, _: &mut [u64], _: Nanos, _: u64) {}

    fn refund(&self, _: &mut [u64], _: Nanos, _: Nanos, _: u64) {}

    fn remaining(&self, _: &[u64], _: Nanos) -> u64 {
        0
    }

    fn is_idle(&self, state: &[u64], _: Nanos) -> bool {
        state[0] == 0
    }

    fn export(&self, state: &[u64], _: Nanos, each: &mut dyn FnMut(Nanos, f64)) {
        each(state[1], f64::from_bits(state[0]));
    }

    fn import(&self, state: &mut [u64], _: Nanos, charged: Nanos, amount: f64) {
        state[1] = charged;
        state[0] = (f64::from_bits(state[0]) + amount).to_bits();
    }
}
