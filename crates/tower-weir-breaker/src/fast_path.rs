//! The way around a breaker's lock, for healthy traffic.
//!
//! When a healthy circuit sees a success, it enables its fast path for a moment. Calls then pass
//! untracked, and their successes add up here until the lock is next taken. If the service stops
//! answering, nothing renews the fast path, and the circuit sees every call.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
#[cfg(not(weir_loom))]
use std::sync::atomic::{AtomicU32, AtomicU64};

#[cfg(weir_loom)]
use loom::sync::atomic::{AtomicU32, AtomicU64};
use tower_weir_core::Nanos;

/// How long the fast path admits calls after it was last enabled.
pub(crate) const LIFETIME: Nanos = 50_000_000;

#[derive(Debug, Default)]
pub(crate) struct FastPath {
    /// When it stops admitting. Zero while it is disabled.
    expires: AtomicU64,
    /// The circuit's generation when it was last enabled.
    generation: AtomicU32,
    successes: AtomicU64,
}

impl FastPath {
    /// The generation of a call that passes now, if one may.
    #[inline]
    pub(crate) fn admit(&self, now: Nanos) -> Option<u32> {
        (now < self.expires.load(Acquire)).then(|| self.generation.load(Relaxed))
    }

    /// Counts a success, unless the circuit must see it. An expired fast path still counts the
    /// calls that it admitted, which saves them a reading of the clock.
    #[inline]
    pub(crate) fn succeed(&self, generation: u32) -> bool {
        let counts = self.admit(0) == Some(generation);
        if counts {
            self.successes.fetch_add(1, Relaxed);
        }
        counts
    }

    /// Takes the successes so far. Only the lock's holder may call this,
    /// [`enable`](Self::enable) or [`disable`](Self::disable).
    pub(crate) fn drain(&self) -> u64 {
        self.successes.swap(0, Relaxed)
    }

    pub(crate) fn enable(&self, generation: u32, now: Nanos) {
        self.generation.store(generation, Relaxed);
        self.expires.store(now.saturating_add(LIFETIME), Release);
    }

    pub(crate) fn disable(&self) {
        self.expires.store(0, Relaxed);
    }
}

#[cfg(all(test, weir_loom))]
mod loom_tests {
    use loom::sync::Arc;
    use loom::thread;

    use super::*;

    #[test]
    fn a_call_that_finds_it_enabled_gets_the_generation_that_enabled_it() {
        loom::model(|| {
            let fast_path = Arc::new(FastPath::default());
            let caller = fast_path.clone();
            let caller = thread::spawn(move || caller.admit(0));
            fast_path.enable(7, 0);
            assert!(matches!(caller.join().unwrap(), None | Some(7)));
        });
    }

    #[test]
    fn no_success_is_lost_or_counted_twice() {
        loom::model(|| {
            let fast_path = Arc::new(FastPath::default());
            fast_path.enable(0, 0);
            let callers = [fast_path.clone(), fast_path.clone()]
                .map(|fast_path| thread::spawn(move || fast_path.succeed(0)));
            let early = fast_path.drain();
            fast_path.disable();
            let counted = callers.map(|caller| u64::from(caller.join().unwrap()));
            assert_eq!(early + fast_path.drain(), counted.iter().sum());
        });
    }
}
