//! A bucket for everyone, in one atomic word.
//!
//! Whatever needs more than that word (a waiter, a refund, new limits) closes the lane, works
//! under the ledger's lock, and opens it again.

use std::fmt;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
#[cfg(not(weir_loom))]
use std::{hint::spin_loop, sync::atomic::AtomicU64};

use crossbeam_utils::CachePadded;
#[cfg(weir_loom)]
use loom::sync::atomic::AtomicU64;
use tower_weir_core::Nanos;

use super::{Charge, Early};
use crate::algorithm::Bucket;

const CLOSED: u64 = u64::MAX;
/// Another thread may have read a later time than ours by this much, and charged at that time.
const CLOCK_SKEW: Nanos = 2_000;

pub(super) struct Lane {
    word: CachePadded<AtomicU64>,
    /// Written only while the lane is closed, and it then opens on a word that differs from the
    /// last. So a reader that finds the word unchanged has read the bucket that goes with it.
    bucket: [AtomicU64; 5],
}

impl Lane {
    pub(super) fn closed() -> Self {
        Self { word: AtomicU64::new(CLOSED).into(), bucket: [0; 5].map(AtomicU64::new) }
    }

    /// Charges `cost` if its turn is now. `None` means that the lane is closed.
    #[inline(always)]
    pub(super) fn take(
        &self,
        cost: u64,
        clock: impl Fn() -> Nanos,
    ) -> Option<Result<Charge, Option<Early>>> {
        let mut attempt = 0;
        loop {
            let (bucket, word) = self.glance()?;
            let now = clock();
            match bucket.pour(word, now, cost) {
                Ok(next) if self.word.compare_exchange(word, next, Relaxed, Relaxed).is_ok() => {
                    return Some(Ok(Charge { cost, at: now }));
                }
                Ok(_) => stand_back(attempt),
                Err(Some(turn)) if attempt == 0 && turn - now < CLOCK_SKEW => {}
                Err(turn) if self.word.load(Relaxed) == word => {
                    let early = turn.map(|turn| Early { by: turn - now, queues: bucket.queues() });
                    return Some(Err(early));
                }
                Err(_) => {}
            }
            attempt += 1;
        }
    }

    /// The bucket and its state, unless the lane is closed or busy.
    pub(super) fn read(&self) -> Option<(Bucket, u64)> {
        self.glance().filter(|&(_, word)| self.word.load(Relaxed) == word)
    }

    #[inline(always)]
    fn glance(&self) -> Option<(Bucket, u64)> {
        let word = self.word.load(Acquire);
        let bucket = || Bucket::from_words(self.bucket.each_ref().map(|part| part.load(Acquire)));
        (word != CLOSED).then(|| (bucket(), word))
    }

    /// Gives the state, if the lane was open. Only the holder of the ledger's lock may call it.
    pub(super) fn close(&self) -> Option<u64> {
        (self.word.load(Relaxed) != CLOSED).then(|| self.word.swap(CLOSED, AcqRel))
    }

    /// `last` is what [`close`](Self::close) gave.
    pub(super) fn open(&self, bucket: Bucket, mut word: u64, last: Option<u64>) {
        let parts = || self.bucket.iter().zip(bucket.to_words());
        if parts().any(|(part, new)| part.load(Relaxed) != new) {
            parts().for_each(|(part, new)| part.store(new, Release));
            if last == Some(word) {
                word = word.abs_diff(1);
            }
        }
        self.word.store(word, Release);
    }
}

/// Leaves the word to the thread that won. Taking turns at it is quicker than fighting over its
/// cache line.
#[cold]
fn stand_back(attempt: u32) {
    #[cfg(not(weir_loom))]
    (0..8 << attempt.min(3)).for_each(|_| spin_loop());
    #[cfg(weir_loom)]
    let _ = attempt;
}

impl fmt::Debug for Lane {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lane").finish_non_exhaustive()
    }
}

#[cfg(all(test, weir_loom))]
mod loom_tests {
    use loom::sync::Arc;
    use loom::thread;

    use super::*;
    use crate::{Meter, Rate};

    fn bucket(rate: Rate) -> Bucket {
        Meter::new(rate.into(), 0, 0).sole_bucket().unwrap()
    }

    fn open_lane(rate: Rate) -> Arc<Lane> {
        let lane = Lane::closed();
        lane.open(bucket(rate), 0, None);
        Arc::new(lane)
    }

    fn take(lane: &Arc<Lane>) -> thread::JoinHandle<bool> {
        let lane = lane.clone();
        thread::spawn(move || matches!(lane.take(1, || 0), Some(Ok(_))))
    }

    #[test]
    fn three_takers_share_two_tokens() {
        loom::model(|| {
            let lane = open_lane(Rate::per_second(2));
            let takers = [take(&lane), take(&lane), take(&lane)];
            assert_eq!(takers.map(|taker| u8::from(taker.join().unwrap())).iter().sum::<u8>(), 2);
        });
    }

    #[test]
    fn a_charge_is_never_lost_or_priced_by_the_wrong_bucket() {
        loom::model(|| {
            let (old, new) = (Rate::per_day(1), Rate::per_second(2));
            let lane = open_lane(old);
            let taker = take(&lane);
            let closed = lane.close();
            lane.open(bucket(new), 0, closed);
            let admitted = taker.join().unwrap();

            let price = |rate| bucket(rate).pour(0, 0, 1).unwrap();
            let before = closed.unwrap();
            let after = lane.close().unwrap() & !1;
            let expected: &[_] =
                if admitted { &[(price(old), 0), (0, price(new))] } else { &[(0, 0)] };
            assert!(expected.contains(&(before, after)), "{before} then {after}");
        });
    }
}
