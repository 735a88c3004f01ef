//! Lets most requests of a very busy, healthy route pass without the scheduler's lock.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Few routes are busy enough to be sampled. Two that share an entry are only sampled less.
const ENTRIES: usize = 128;
/// The bits of an entry that hold its sampling ratio. The others are those of the route's hash.
const RATIO: u64 = 0xff;

/// A direct-mapped table of the routes of which the scheduler sees only a sample.
#[derive(Debug)]
pub(crate) struct Sampling([AtomicU64; ENTRIES]);

impl Sampling {
    pub(crate) fn new() -> Self {
        Self([const { AtomicU64::new(0) }; ENTRIES])
    }

    /// How many requests of this route each one that the scheduler sees should stand for.
    #[inline]
    pub(crate) fn one_in(&self, route: u64) -> u8 {
        let entry = self.entry(route).load(Relaxed);
        if entry & !RATIO == route & !RATIO { (entry as u8).max(1) } else { 1 }
    }

    pub(crate) fn set(&self, route: u64, one_in: u8) {
        // Every thread reads these entries, so a needless write would be costly.
        if self.one_in(route) != one_in {
            self.entry(route).store(route & !RATIO | u64::from(one_in), Relaxed);
        }
    }

    pub(crate) fn clear(&self) {
        for entry in &self.0 {
            entry.store(0, Relaxed);
        }
    }

    #[inline]
    fn entry(&self, route: u64) -> &AtomicU64 {
        &self.0[route as usize % ENTRIES]
    }
}
