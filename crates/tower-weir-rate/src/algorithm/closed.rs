//! A rate of zero.

use tower_weir_core::Nanos;

use super::Arithmetic;

/// Admits nothing. Its word keeps what an earlier limit had counted, for when it is raised again.
#[derive(Debug)]
pub(super) struct Closed;

impl Arithmetic for Closed {
    fn words(&self) -> usize {
        1
    }

    fn capacity(&self) -> u64 {
        0
    }

    fn turn(&self, _: &[u64], _: Nanos, _: u64, _: u64) -> Nanos {
        Nanos::MAX
    }

    fn charge(&self, _: &mut [u64], _: Nanos, _: u64) {}

    fn refund(&self, _: &mut [u64], _: Nanos, _: u64) {}

    fn remaining(&self, _: &[u64], _: Nanos) -> u64 {
        0
    }

    fn is_idle(&self, state: &[u64], _: Nanos) -> bool {
        state[0] == 0
    }

    fn export(&self, state: &[u64], now: Nanos, each: &mut dyn FnMut(Nanos, f64)) {
        each(now, f64::from_bits(state[0]));
    }

    fn import(&self, state: &mut [u64], _: Nanos, _: Nanos, amount: f64) {
        state[0] = (f64::from_bits(state[0]) + amount).to_bits();
    }
}
