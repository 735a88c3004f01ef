//! The way around a breaker's lock, for healthy traffic.
//!
//! Each time the machine hears an outcome and is calm, the bypass opens for a moment. Calls then
//! pass without being watched, and their successes add up here until the lock is next taken. If
//! the service stops answering, the bypass shuts by itself and the machine sees every call.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
#[cfg(not(weir_loom))]
use std::sync::atomic::{AtomicU32, AtomicU64};

use crossbeam_utils::CachePadded;
#[cfg(weir_loom)]
use loom::sync::atomic::{AtomicU32, AtomicU64};
use tower_weir_core::Nanos;

const OPEN_FOR: Nanos = 50_000_000;
const SHUT: Nanos = 1 << 63;

#[derive(Debug)]
pub(crate) struct Bypass {
    opened_at: AtomicU64,
    /// The era in which it last opened. It is a closed one, so a call that is admitted as the
    /// breaker opens can never be taken for a probe.
    era: AtomicU32,
    successes: CachePadded<AtomicU64>,
}

impl Bypass {
    pub(crate) fn shut() -> Self {
        Self {
            opened_at: AtomicU64::new(SHUT),
            era: AtomicU32::new(0),
            successes: AtomicU64::new(0).into(),
        }
    }

    /// The era of a call that passes now, if one may.
    #[inline]
    pub(crate) fn admit(&self, now: Nanos) -> Option<u32> {
        (now.abs_diff(self.opened_at.load(Acquire)) < OPEN_FOR).then(|| self.era.load(Relaxed))
    }

    /// Counts a success, unless it must go to the machine.
    #[inline]
    pub(crate) fn succeed(&self, era: u32, now: Nanos) -> bool {
        let counts = self.admit(now) == Some(era);
        if counts {
            self.successes.fetch_add(1, Relaxed);
        }
        counts
    }

    /// Takes the successes so far, and when they happened. Only the lock's holder may call this,
    /// [`open`](Self::open) or [`close`](Self::close).
    pub(crate) fn drain(&self) -> (u64, Option<Nanos>) {
        let successes = self.successes.swap(0, Relaxed);
        (successes, Some(self.opened_at.load(Relaxed)).filter(|&at| at != SHUT))
    }

    pub(crate) fn open(&self, era: u32, now: Nanos) {
        self.era.store(era, Relaxed);
        self.opened_at.store(now, Release);
    }

    pub(crate) fn close(&self) {
        self.opened_at.store(SHUT, Relaxed);
    }
}

#[cfg(all(test, weir_loom))]
mod loom_tests {
    use loom::sync::Arc;
    use loom::thread;

    use super::*;

    #[test]
    fn a_call_that_finds_it_open_gets_the_era_it_opened_in() {
        loom::model(|| {
            let bypass = Arc::new(Bypass::shut());
            let caller = bypass.clone();
            let caller = thread::spawn(move || caller.admit(0));
            bypass.open(7, 0);
            assert!(matches!(caller.join().unwrap(), None | Some(7)));
        });
    }

    #[test]
    fn no_success_is_lost_or_counted_twice() {
        loom::model(|| {
            let bypass = Arc::new(Bypass::shut());
            bypass.open(0, 0);
            let callers = [bypass.clone(), bypass.clone()]
                .map(|bypass| thread::spawn(move || bypass.succeed(0, 0)));
            let (early, _) = bypass.drain();
            bypass.close();
            let counted = callers.map(|caller| u64::from(caller.join().unwrap()));
            assert_eq!(early + bypass.drain().0, counted.iter().sum());
        });
    }
}
