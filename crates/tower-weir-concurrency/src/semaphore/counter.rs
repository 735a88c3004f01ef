//! The one word that admissions and releases share, so that neither needs a lock.

#[cfg(not(all(test, weir_loom)))]
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

#[cfg(all(test, weir_loom))]
use loom::sync::atomic::AtomicU64;

const HELD: u64 = u32::MAX as u64;
const QUEUED: u64 = 1 << 32;

/// The number of slots held, and a flag for whether anyone is queued.
///
/// A waiter sets the flag before it looks for a slot, and a release reads the flag as it frees
/// one. Both change this word, so one of them sees the other and no waiter is left asleep.
/// Acquire and release ordering let a limit of one guard data as a lock would.
#[derive(Debug, Default)]
pub(super) struct Counter(AtomicU64);

impl Counter {
    /// Takes a slot unless `limit` are held or anyone is queued.
    #[inline]
    pub(super) fn take(&self, limit: u32) -> bool {
        self.take_if(|word| word < u64::from(limit))
    }

    /// Takes a slot unless `limit` are held, whether or not anyone is queued.
    pub(super) fn take_ignoring_queue(&self, limit: u32) -> bool {
        self.take_if(|word| word & HELD < u64::from(limit))
    }

    #[inline]
    fn take_if(&self, is_free: impl Fn(u64) -> bool) -> bool {
        self.0.fetch_update(AcqRel, Acquire, |word| is_free(word).then(|| word + 1)).is_ok()
    }

    /// Frees a slot, and tells whether anyone is queued for it.
    #[inline]
    pub(super) fn release(&self) -> bool {
        self.0.fetch_sub(1, AcqRel) & QUEUED != 0
    }

    /// Call it only under the semaphore's lock.
    pub(super) fn set_queued(&self, queued: bool) {
        if queued != (self.0.load(Acquire) & QUEUED != 0) {
            self.0.fetch_xor(QUEUED, AcqRel);
        }
    }

    pub(super) fn held(&self) -> u32 {
        (self.0.load(Acquire) & HELD) as u32
    }
}

#[cfg(all(test, weir_loom))]
mod tests {
    use loom::cell::UnsafeCell;
    use loom::sync::Arc;
    use loom::thread;

    use super::*;

    #[test]
    fn loom_a_release_sees_the_waiter_or_the_waiter_sees_the_slot() {
        loom::model(|| {
            let counter = Arc::new(Counter::default());
            assert!(counter.take(1));
            let holder = counter.clone();
            let releaser = thread::spawn(move || holder.release());
            counter.set_queued(true);
            let admitted = counter.take_ignoring_queue(1);
            assert!(releaser.join().unwrap() || admitted);
        });
    }

    #[test]
    fn loom_a_newcomer_never_takes_a_slot_freed_for_a_waiter() {
        loom::model(|| {
            let counter = Arc::new(Counter::default());
            assert!(counter.take(1));
            counter.set_queued(true);
            let other = counter.clone();
            let newcomer = thread::spawn(move || other.take(1));
            assert!(counter.release() && counter.take_ignoring_queue(1));
            assert!(!newcomer.join().unwrap());
        });
    }

    #[test]
    fn loom_a_limit_of_one_excludes_and_orders_its_holders() {
        loom::model(|| {
            // loom fails the test if two uses of the cell are not ordered.
            let shared = Arc::new((Counter::default(), UnsafeCell::new(())));
            let enter = |shared: Arc<(Counter, UnsafeCell<()>)>| {
                let entered = shared.0.take(1);
                if entered {
                    shared.1.with_mut(|_| {});
                    shared.0.release();
                }
                entered
            };
            let other = shared.clone();
            let other = thread::spawn(move || enter(other));
            let entered = [enter(shared.clone()), other.join().unwrap()];
            assert!(entered.contains(&true));
            assert_eq!(shared.0.held(), 0);
        });
    }
}
