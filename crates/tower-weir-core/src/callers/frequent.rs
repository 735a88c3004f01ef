//! Heavy hitters, by the algorithm of Misra and Gries ("Finding repeated elements", 1982).
//!
//! Each key has a counter. When the table is full, the same amount is taken off every counter and
//! those that reach zero are dropped. The amount is the median count, as in the Frequent Items
//! sketch of Apache DataSketches, which frees half of the table at once and suits weighted updates.
//!
//! A purge that takes `m` off one key takes at least `m` off half of the table. So after `N`
//! updates, no count is too high and none is more than `2N / CAPACITY` too low.

use foldhash::HashMap;

use crate::Nanos;
use crate::key::{KeyId, KeyRecord};

/// Bounds the error at 1/1,024 of all updates, which is under a tenth of a key that has 1% of them.
const CAPACITY: usize = 2_048;
/// Counts cover the present period and the one before it.
const PERIOD: Nanos = 60_000_000_000;
/// A longer value is kept only for a key that has [`LONG_VALUE_ONE_IN`] of the updates, so that a
/// flood of long keys cannot fill memory.
const MAX_SHORT_VALUE: usize = 256;
const LONG_VALUE_ONE_IN: u64 = 128;

#[derive(Default)]
struct Summary {
    counters: HashMap<KeyId, Counter>,
    total: u64,
}

#[derive(Default)]
struct Counter {
    count: u64,
    key: Option<KeyRecord>,
    last_seen: Nanos,
}

impl Summary {
    fn add(&mut self, id: KeyId, key: KeyRecord, weight: u64, now: Nanos) {
        self.total += weight;
        let counter = self.counters.entry(id).or_default();
        counter.count += weight;
        counter.last_seen = now;
        let is_heavy = counter.count.saturating_mul(LONG_VALUE_ONE_IN) >= self.total;
        if counter.key.is_none() && (is_heavy || key.as_bytes().len() <= MAX_SHORT_VALUE) {
            counter.key = Some(key);
        }
        if self.counters.len() == CAPACITY {
            self.purge();
        }
    }

    fn purge(&mut self) {
        let mut counts: Vec<_> = self.counters.values().map(|counter| counter.count).collect();
        let median = *counts.select_nth_unstable(CAPACITY / 2).1;
        self.counters.retain(|_, counter| {
            counter.count = counter.count.saturating_sub(median);
            counter.count > 0
        });
    }
}

/// The keys that came most often in the last one to two minutes. It allocates nothing until used.
#[derive(Default)]
pub(super) struct HeavyHitters {
    current: Summary,
    previous: Summary,
    period_start: Nanos,
}

impl HeavyHitters {
    pub(super) fn add(&mut self, id: KeyId, key: KeyRecord, weight: u64, now: Nanos) {
        self.expire(now);
        self.current.add(id, key, weight, now);
    }

    /// Forgets the periods that are over, and frees their memory.
    pub(super) fn expire(&mut self, now: Nanos) {
        let periods = now.saturating_sub(self.period_start) / PERIOD;
        if periods > 0 {
            let ended = std::mem::take(&mut self.current);
            self.previous = if periods == 1 { ended } else { Summary::default() };
            self.period_start += periods * PERIOD;
        }
    }

    pub(super) fn total(&self) -> u64 {
        self.current.total + self.previous.total
    }

    /// Whether the key has come since this time.
    pub(super) fn has_come_since(&self, id: KeyId, since: Nanos) -> bool {
        let counter = self.current.counters.get(&id).or_else(|| self.previous.counters.get(&id));
        counter.is_some_and(|counter| counter.last_seen >= since)
    }

    /// At most `limit` keys with their counts, the largest first.
    pub(super) fn top(&self, limit: usize) -> Vec<(KeyRecord, u64)> {
        let mut merged = HashMap::<KeyId, (Option<&KeyRecord>, u64)>::default();
        for (id, counter) in self.current.counters.iter().chain(&self.previous.counters) {
            let (key, count) = merged.entry(*id).or_default();
            *key = key.or(counter.key.as_ref());
            *count += counter.count;
        }
        let mut all: Vec<_> = merged.into_values().filter_map(|(key, n)| Some((key?, n))).collect();
        all.sort_unstable_by_key(|&(key, count)| (std::cmp::Reverse(count), key.as_bytes()));
        all.into_iter().take(limit).map(|(key, count)| (key.clone(), count)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_with_one_percent_is_listed_within_a_tenth_during_a_flood_of_fresh_keys() {
        const UPDATES: u64 = 200_000;
        // Short keys and long ones, spread evenly or all sent before the flood.
        for (length, is_early) in [(8, false), (8, true), (400, false)] {
            let mut hitters = HeavyHitters::default();
            let name = |number: u64| KeyRecord::of(format!("{number:0length$}"));
            for update in 0..UPDATES {
                let slot = if is_early { update / (UPDATES / 100) } else { update % 100 };
                let key = name(if slot < 5 { slot } else { 100 + update });
                hitters.add(KeyId::of(&key), key, 1, update * PERIOD * 2 / UPDATES);
                assert!(hitters.current.counters.len() < CAPACITY);
            }
            let top = hitters.top(5);
            for heavy in 0..5 {
                let (_, count) = top.iter().find(|(key, _)| *key == name(heavy)).unwrap();
                assert!((UPDATES * 9 / 1_000..=UPDATES / 100).contains(count), "{count}");
            }
        }
    }

    #[test]
    fn counts_are_forgotten_after_two_periods() {
        let mut hitters = HeavyHitters::default();
        hitters.add(KeyId::of("ann"), KeyRecord::of("ann"), 3, 0);
        hitters.expire(2 * PERIOD - 1);
        assert_eq!(hitters.top(1), [(KeyRecord::of("ann"), 3)]);
        assert_eq!(
            [0, 1].map(|since| hitters.has_come_since(KeyId::of("ann"), since)),
            [true, false]
        );
        hitters.expire(2 * PERIOD);
        assert_eq!((hitters.total(), hitters.previous.counters.capacity()), (0, 0));
    }
}
