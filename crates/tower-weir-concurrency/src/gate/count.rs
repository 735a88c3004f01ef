//! The one word that admissions and releases share, so that neither needs a lock.

#[cfg(not(all(test, weir_loom)))]
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

#[cfg(all(test, weir_loom))]
use loom::sync::atomic::AtomicU64;

const HELD: u64 = u32::MAX as u64;
const QUEUED: u64 = 1 << 32;
const SERIAL_SHIFT: u32 = 33;
const TAKE: u64 = 1 + (1 << SERIAL_SHIFT);

/// The slots held, whether anyone is queued, and a serial number of admissions.
///
/// A waiter sets the flag before it looks for a slot, and a release reads the flag as it frees
/// one. Both change this word, so one of them sees the other and no waiter is left asleep.
/// Acquire and release ordering let a limit of one guard data as a lock would.
#[derive(Debug, Default)]
pub(super) struct Count(AtomicU64);

impl Count {
    /// Takes a slot unless `limit` are held or anyone is queued. Returns its serial number.
    #[inline]
    pub(super) fn take(&self, limit: u32) -> Option<u32> {
        self.take_if(|word| word & (QUEUED | HELD) < u64::from(limit))
    }

    /// Takes a slot on behalf of a waiter, unless `limit` are held.
    pub(super) fn take_for_waiter(&self, limit: u32) -> bool {
        self.take_if(|word| word & HELD < u64::from(limit)).is_some()
    }

    #[inline]
    fn take_if(&self, free: impl Fn(u64) -> bool) -> Option<u32> {
        let taken = |word| free(word).then(|| word.wrapping_add(TAKE));
        self.0.fetch_update(AcqRel, Acquire, taken).ok().map(|word| (word >> SERIAL_SHIFT) as u32)
    }

    /// Frees a slot, and tells whether anyone is queued for it.
    #[inline]
    pub(super) fn release(&self) -> bool {
        self.0.fetch_sub(1, AcqRel) & QUEUED != 0
    }

    /// Call it only under the gate's lock.
    pub(super) fn set_queued(&self, queued: bool) {
        if queued != (self.0.load(Acquire) & QUEUED != 0) {
            self.0.fetch_xor(QUEUED, AcqRel);
        }
    }

    /// Starts the serial numbers again, so that a gate's behaviour owes nothing to the one before.
    pub(super) fn restart(&self) {
        self.0.store(0, Release);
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
            let count = Arc::new(Count::default());
            assert!(count.take(1).is_some());
            let holder = count.clone();
            let releaser = thread::spawn(move || holder.release());
            count.set_queued(true);
            let admitted = count.take_for_waiter(1);
            assert!(releaser.join().unwrap() || admitted);
        });
    }

    #[test]
    fn loom_a_newcomer_never_takes_a_slot_freed_for_a_waiter() {
        loom::model(|| {
            let count = Arc::new(Count::default());
            assert!(count.take(1).is_some());
            count.set_queued(true);
            let other = count.clone();
            let newcomer = thread::spawn(move || other.take(1));
            assert!(count.release() && count.take_for_waiter(1));
            assert_eq!(newcomer.join().unwrap(), None);
        });
    }

    #[test]
    fn loom_a_limit_of_one_excludes_and_orders_its_holders() {
        loom::model(|| {
            // loom fails the test if two uses of the cell are not ordered.
            let shared = Arc::new((Count::default(), UnsafeCell::new(())));
            let enter = |shared: Arc<(Count, UnsafeCell<()>)>| {
                shared.0.take(1).inspect(|_| {
                    shared.1.with_mut(|_| {});
                    shared.0.release();
                })
            };
            let other = shared.clone();
            let other = thread::spawn(move || enter(other));
            let serials = [enter(shared.clone()), other.join().unwrap()];
            assert!(serials.contains(&Some(0)) && serials[0] != serials[1]);
            assert_eq!(shared.0.held(), 0);
        });
    }
}
