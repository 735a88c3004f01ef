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
use tower_weir_core::{Clock, Nanos};

use super::Turn;
use crate::algorithm::{Bucket, Price};

const CLOSED: u64 = u64::MAX;
/// Another thread may have read a later time than ours by this much, and charged at that time.
const CLOCK_SKEW: Nanos = 2_000;

pub(super) struct Lane {
    word: CachePadded<AtomicU64>,
    /// Written only while the lane is closed, and it then opens on a word that differs from the
    /// last. So a reader that finds the word unchanged has read the bucket that goes with it.
    bucket: [AtomicU64; 5],
    unit: [AtomicU64; 2],
}

impl Lane {
    pub(super) fn closed() -> Self {
        Self {
            word: AtomicU64::new(CLOSED).into(),
            bucket: [0; 5].map(AtomicU64::new),
            unit: [0; 2].map(AtomicU64::new),
        }
    }

    /// Charges `cost` if its turn is now. `None` means that the lane is closed.
    #[inline(always)]
    pub(super) fn take(&self, cost: u64, clock: &Clock) -> Option<Turn> {
        let mut first_try = true;
        loop {
            let word = Some(self.word.load(Acquire)).filter(|&word| word != CLOSED)?;
            let now = clock.now();
            let price = if cost == 1 { Some(self.unit_price()) } else { self.bucket().price(cost) };
            let early = match price.map(|price| price.pour(word, now)) {
                Some(Ok(next)) => {
                    if self.word.compare_exchange(word, next, Relaxed, Relaxed).is_ok() {
                        return Some(Turn::Now(now));
                    }
                    stand_back();
                    None
                }
                Some(Err(by)) if first_try && by < CLOCK_SKEW => None,
                Some(Err(by)) => Some(Turn::early(by, self.bucket().queues())),
                None => Some(Turn::Never),
            };
            if early.is_some() && self.word.load(Relaxed) == word {
                return early;
            }
            first_try = false;
        }
    }

    /// The bucket and its state, unless the lane is closed or busy.
    pub(super) fn read(&self) -> Option<(Bucket, u64)> {
        let (word, bucket) = (self.word.load(Acquire), self.bucket());
        (word != CLOSED && self.word.load(Relaxed) == word).then_some((bucket, word))
    }

    #[inline(always)]
    fn unit_price(&self) -> Price {
        Price { span: self.unit[0].load(Acquire), level_to_go: self.unit[1].load(Acquire) }
    }

    #[inline(always)]
    fn bucket(&self) -> Bucket {
        Bucket::from_words(self.bucket.each_ref().map(|part| part.load(Acquire)))
    }

    /// Gives the state, if the lane was open. Only the holder of the ledger's lock may call it.
    pub(super) fn close(&self) -> Option<u64> {
        (self.word.load(Relaxed) != CLOSED).then(|| self.word.swap(CLOSED, AcqRel))
    }

    /// `last` is what [`close`](Self::close) gave. A bucket that admits nothing stays closed.
    pub(super) fn open(&self, bucket: Bucket, word: u64, last: Option<u64>) {
        let Some(unit) = bucket.price(1) else { return };
        let mut word = bucket.empty_at(word);
        let words = bucket.to_words().into_iter().chain([unit.span, unit.level_to_go]);
        let parts = || self.bucket.iter().chain(&self.unit).zip(words.clone());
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
fn stand_back() {
    #[cfg(not(weir_loom))]
    (0..32).for_each(|_| spin_loop());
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
        thread::spawn(move || {
            matches!(lane.take(1, &Clock::from_fn(Default::default)), Some(Turn::Now(_)))
        })
    }

    #[test]
    fn two_takers_get_exactly_the_tokens_there_are() {
        for tokens in [1, 2] {
            loom::model(move || {
                let lane = open_lane(Rate::per_second(tokens));
                let takers = [take(&lane), take(&lane)];
                let taken = takers.map(|taker| u64::from(taker.join().unwrap()));
                assert_eq!(taken.iter().sum::<u64>(), tokens);
            });
        }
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

            let price = |rate| bucket(rate).price(1).unwrap().span;
            let before = closed.unwrap();
            let after = lane.close().unwrap() & !1;
            let expected: &[_] =
                if admitted { &[(price(old), 0), (0, price(new))] } else { &[(0, 0)] };
            assert!(expected.contains(&(before, after)), "{before} then {after}");
        });
    }
}
