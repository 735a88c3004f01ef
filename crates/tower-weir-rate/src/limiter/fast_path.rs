//! The lock-free path of a limiter that has no keys and one GCRA: a compare-and-swap on its TAT.
//!
//! Anything that needs more than that word (a waiter, a refund, new limits) takes the shard's lock,
//! closes the fast path, does its work in the shard, and opens it again.

use std::fmt;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
#[cfg(not(weir_loom))]
use std::{hint::spin_loop, sync::atomic::AtomicU64};

use crossbeam_utils::CachePadded;
#[cfg(weir_loom)]
use loom::sync::atomic::AtomicU64;
use tower_weir_core::{Clock, Nanos};

use crate::algorithm::{Attempt, Gcra, Increment};

/// The value of `tat` while the state is in the shard.
const CLOSED: u64 = u64::MAX;
/// Another thread may have read a later time than ours by this much, and charged at that time. A
/// request that is early by less tries once more with a fresh reading.
const CLOCK_SKEW: Nanos = 2_000;

/// The parameters are guarded as in a seqlock, with `tat` as the sequence number. They are written
/// only while it is `CLOSED`, and it then reopens on a value that differs from its last. So a
/// reader that finds `tat` unchanged has read the parameters that go with it.
pub(super) struct FastPath {
    tat: CachePadded<AtomicU64>,
    generation: AtomicU64,
    /// The [`Increment`] for a cost of 1.
    unit: [AtomicU64; 2],
    gcra: [AtomicU64; 5],
}

impl FastPath {
    pub(super) fn closed() -> Self {
        Self {
            tat: AtomicU64::new(CLOSED).into(),
            generation: AtomicU64::new(0),
            unit: [0; 2].map(AtomicU64::new),
            gcra: [0; 5].map(AtomicU64::new),
        }
    }

    /// Charges `cost` if it conforms now. Returns `None` if the fast path is closed, or has the
    /// limits of another generation.
    #[inline]
    pub(super) fn try_acquire(&self, cost: u64, generation: u64, clock: &Clock) -> Option<Attempt> {
        let mut is_first_try = true;
        loop {
            let tat = self.tat.load(Acquire);
            if tat == CLOSED || self.generation.load(Acquire) != generation {
                return None;
            }
            let now = clock.now();
            let increment = if cost == 1 { Some(self.unit()) } else { self.gcra().increment(cost) };
            let refused = match increment.map(|increment| increment.conform(tat, now)) {
                Some(Ok(next)) => {
                    if self.tat.compare_exchange(tat, next, Relaxed, Relaxed).is_ok() {
                        return Some(Attempt::Charged(now));
                    }
                    back_off();
                    None
                }
                Some(Err(by)) if is_first_try && by < CLOCK_SKEW => None,
                Some(Err(by)) => Some(Attempt::early(by, self.gcra().queues())),
                None => Some(Attempt::Never),
            };
            if refused.is_some() && self.tat.load(Relaxed) == tat {
                return refused;
            }
            is_first_try = false;
        }
    }

    /// The GCRA and its TAT, unless the fast path is closed, is another generation's, or changed
    /// during the read.
    pub(super) fn read(&self, generation: u64) -> Option<(Gcra, u64)> {
        let tat = self.tat.load(Acquire);
        let gcra = self.gcra();
        let is_ours = tat != CLOSED && self.generation.load(Acquire) == generation;
        (is_ours && self.tat.load(Relaxed) == tat).then_some((gcra, tat))
    }

    #[inline]
    fn unit(&self) -> Increment {
        Increment { amount: self.unit[0].load(Acquire), tolerance: self.unit[1].load(Acquire) }
    }

    #[inline]
    fn gcra(&self) -> Gcra {
        Gcra::from_words(self.gcra.each_ref().map(|word| word.load(Acquire)))
    }

    /// Returns the TAT, if the fast path was open. The caller must hold the shard's lock.
    pub(super) fn close(&self) -> Option<u64> {
        (self.tat.load(Relaxed) != CLOSED).then(|| self.tat.swap(CLOSED, AcqRel))
    }

    /// `last` is what [`close`](Self::close) returned. A GCRA that admits nothing stays closed.
    pub(super) fn open(&self, gcra: Gcra, generation: u64, word: u64, last: Option<u64>) {
        let Some(unit) = gcra.increment(1) else { return };
        let cells = [&self.generation].into_iter().chain(&self.unit).chain(&self.gcra);
        let values = [generation, unit.amount, unit.tolerance].into_iter().chain(gcra.to_words());
        let mut is_changed = false;
        for (cell, value) in cells.zip(values).filter(|(cell, new)| cell.load(Relaxed) != *new) {
            cell.store(value, Release);
            is_changed = true;
        }
        // One tick either way makes no difference to the limit, and tells readers to start again.
        let tat = gcra.tat(word);
        let tat = if is_changed && last == Some(tat) { tat.abs_diff(1) } else { tat };
        self.tat.store(tat, Release);
    }
}

/// Pauses after a lost race. Threads that retry at once keep taking the cache line from each other,
/// and all of them are slower for it.
#[cold]
fn back_off() {
    #[cfg(not(weir_loom))]
    (0..32).for_each(|_| spin_loop());
}

impl fmt::Debug for FastPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FastPath").finish_non_exhaustive()
    }
}

#[cfg(all(test, weir_loom))]
mod loom_tests {
    use loom::sync::Arc;
    use loom::thread;

    use super::*;
    use crate::{Meter, Rate};

    fn gcra(rate: Rate) -> Gcra {
        Meter::new(rate.into(), 0, 0).sole_gcra().unwrap()
    }

    fn opened(rate: Rate) -> Arc<FastPath> {
        let path = FastPath::closed();
        path.open(gcra(rate), 0, 0, None);
        Arc::new(path)
    }

    fn take(path: &Arc<FastPath>) -> thread::JoinHandle<bool> {
        let path = path.clone();
        thread::spawn(move || {
            let clock = Clock::from_fn(Default::default);
            matches!(path.try_acquire(1, 0, &clock), Some(Attempt::Charged(_)))
        })
    }

    #[test]
    fn two_takers_get_exactly_the_tokens_there_are() {
        for tokens in [1, 2] {
            loom::model(move || {
                let path = opened(Rate::per_second(tokens));
                let takers = [take(&path), take(&path)];
                let taken = takers.map(|taker| u64::from(taker.join().unwrap()));
                assert_eq!(taken.iter().sum::<u64>(), tokens);
            });
        }
    }

    #[test]
    fn a_charge_is_never_lost_or_made_at_the_wrong_rate() {
        loom::model(|| {
            let (old, new) = (Rate::per_day(1), Rate::per_second(2));
            let path = opened(old);
            let taker = take(&path);
            let closed = path.close();
            path.open(gcra(new), 0, 0, closed);
            let admitted = taker.join().unwrap();

            let amount = |rate| gcra(rate).increment(1).unwrap().amount;
            let before = closed.unwrap();
            let after = path.close().unwrap() & !1;
            let expected: &[_] =
                if admitted { &[(amount(old), 0), (0, amount(new))] } else { &[(0, 0)] };
            assert!(expected.contains(&(before, after)), "{before} then {after}");
        });
    }
}
