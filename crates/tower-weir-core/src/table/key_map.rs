//! One shard's keys. When the table is full, the least frequently used (LFU) are evicted.

use std::convert::identity;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::slots::{Entry, Slots};
use super::{KeyCount, Shard};
use crate::Nanos;
use crate::key::KeyId;

/// One eviction frees one in this many of a shard's keys, so that the next many inserts find room.
const EVICT_ONE_IN: usize = 8;

/// What would be lost by dropping an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Retention {
    /// Nothing: it is the same as a new entry.
    Idle,
    /// A count. It is evicted only when the table is full.
    Evictable,
    /// A held slot or an open breaker. It is never evicted.
    Pinned,
}

/// A value that knows its own [`Retention`], which makes its [`KeyMap`] a [`Shard`].
pub trait Retain {
    /// What would be lost by dropping it now.
    fn retention(&self, now: Nanos) -> Retention;
}

/// Values by key, within the bound of their table.
pub struct KeyMap<V> {
    slots: Slots<V>,
    count: Arc<KeyCount>,
}

impl<V> KeyMap<V> {
    /// No keys yet, counted in `count`.
    pub fn new(count: &Arc<KeyCount>) -> Self {
        Self { slots: Slots::with_room_for(0), count: count.clone() }
    }

    /// The count of the table that this belongs to.
    pub fn count(&self) -> &Arc<KeyCount> {
        &self.count
    }

    /// How many keys this shard holds.
    #[expect(clippy::len_without_is_empty, reason = "nothing asks whether a shard is empty")]
    pub fn len(&self) -> usize {
        self.slots.len()
    }

    /// Whether the whole table holds as many keys as it may.
    pub fn is_table_full(&self) -> bool {
        self.count.keys.load(Relaxed) >= self.count.max_keys.load(Relaxed)
    }

    /// The key's value, without counting a hit.
    #[inline]
    pub fn get(&mut self, key: KeyId) -> Option<&mut V> {
        Some(&mut self.slots.get(key)?.value)
    }

    /// The key's value, counting a hit. The keys with most hits are the last to be evicted.
    #[inline]
    pub fn touch(&mut self, key: KeyId) -> Option<&mut V> {
        let entry = self.slots.get(key)?;
        entry.record_hit();
        Some(&mut entry.value)
    }

    /// Adds a key that is not here. It fails only if the table is full and this shard all pinned.
    pub fn insert(
        &mut self,
        key: KeyId,
        value: V,
        retention: impl Fn(&V) -> Retention,
    ) -> Option<&mut V> {
        if self.is_table_full() {
            let held = self.slots.len();
            self.evict(&retention);
            if held > 0 && self.slots.len() == held {
                return None;
            }
        }
        if self.slots.is_full() {
            self.drop_idle(&retention);
            self.slots = self.slots.rehash(identity);
        }
        self.count.keys.fetch_add(1, Relaxed);
        Some(&mut self.slots.insert(Entry::new(key, value)).value)
    }

    /// Forgets a key.
    pub fn remove(&mut self, key: KeyId) -> Option<V> {
        let removed = self.slots.remove(key)?;
        self.count.keys.fetch_sub(1, Relaxed);
        Some(removed.value)
    }

    /// Every value.
    pub fn values(&mut self) -> impl Iterator<Item = &mut V> {
        self.slots.iter_mut().map(|entry| &mut entry.value)
    }

    /// Moves every key into new entries, with its value converted.
    pub fn convert<W>(&mut self, convert: impl FnMut(V) -> W) -> KeyMap<W> {
        KeyMap { slots: self.slots.rehash(convert), count: self.count.clone() }
    }

    /// Drops what is idle and gives its memory back. Says how many entries it looked at.
    pub fn sweep_by(&mut self, retention: impl Fn(&V) -> Retention) -> usize {
        let seen = self.slots.len();
        self.drop_idle(&retention);
        if self.slots.is_sparse() {
            self.slots = self.slots.rehash(identity);
        }
        seen
    }

    fn drop_idle(&mut self, retention: &impl Fn(&V) -> Retention) {
        self.retain(|entry| retention(&entry.value) != Retention::Idle);
    }

    /// Frees an eighth of the shard: idle keys first, then those with fewest hits.
    pub fn evict(&mut self, retention: &impl Fn(&V) -> Retention) {
        let mut to_drop = self.slots.len().div_ceil(EVICT_ONE_IN);
        let mut cohorts = [Cohort::default(); 256];
        for entry in self.slots.iter_mut() {
            match retention(&entry.value) {
                Retention::Idle => to_drop = to_drop.saturating_sub(1),
                Retention::Evictable => cohorts[usize::from(entry.hits())].size += 1,
                Retention::Pinned => {}
            }
        }
        for cohort in &mut cohorts {
            cohort.to_drop = to_drop.min(cohort.size);
            to_drop -= cohort.to_drop;
        }
        self.retain(|entry| match retention(&entry.value) {
            Retention::Idle => false,
            Retention::Evictable => cohorts[usize::from(entry.hits())].keeps_next(),
            Retention::Pinned => true,
        });
    }

    fn retain(&mut self, keep: impl FnMut(&Entry<V>) -> bool) {
        let held = self.slots.len();
        self.slots.retain(keep);
        self.count.keys.fetch_sub(held - self.slots.len(), Relaxed);
    }
}

/// The keys that have the same number of hits, and how many of them must go.
#[derive(Clone, Copy, Default)]
struct Cohort {
    size: usize,
    to_drop: usize,
    /// The share of an eviction that is owed so far, in units of `1 / size`.
    error: usize,
}

impl Cohort {
    /// Spreads the evictions evenly over the cohort, as Bresenham's algorithm does. Evicting the
    /// first keys in slot order would leave the rest crowded together, with long probes.
    fn keeps_next(&mut self) -> bool {
        self.error += self.to_drop;
        let keeps = self.error < self.size.max(1);
        if !keeps {
            self.error -= self.size;
        }
        keeps
    }
}

impl<V: Retain> Shard for KeyMap<V> {
    fn empty_copy(&self) -> Self {
        Self::new(&self.count)
    }

    fn sweep(&mut self, now: Nanos) -> usize {
        self.sweep_by(|value| value.retention(now))
    }
}

impl<V> fmt::Debug for KeyMap<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyMap").field("len", &self.slots.len()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::super::KeyTable;
    use super::*;

    /// Evictable until the given time, or pinned.
    struct Until(Option<Nanos>);

    impl Retain for Until {
        fn retention(&self, now: Nanos) -> Retention {
            match self.0 {
                None => Retention::Pinned,
                Some(end) if now < end => Retention::Evictable,
                Some(_) => Retention::Idle,
            }
        }
    }

    fn ask(table: &KeyTable<KeyMap<Until>>, key: u64, until: Option<Nanos>, now: Nanos) -> bool {
        let key = KeyId::of(&key);
        table.with(key, now, |shard| {
            shard.touch(key).is_some()
                || shard.insert(key, Until(until), |v| v.retention(now)).is_some()
        })
    }

    fn holds(table: &KeyTable<KeyMap<Until>>, key: u64) -> bool {
        let key = KeyId::of(&key);
        table.with(key, 0, |shard| shard.get(key).is_some())
    }

    #[test]
    fn a_flood_drops_neither_pinned_keys_nor_those_that_ask_most() {
        let table = KeyTable::new(1_000, KeyMap::new);
        ask(&table, 0, None, 0);
        ask(&table, 1, Some(Nanos::MAX), 0);
        ask(&table, 1, Some(Nanos::MAX), 0);
        for key in 2..50_000 {
            assert!(ask(&table, key, Some(Nanos::MAX), 0));
            assert!(table.keys() <= 1_000);
        }
        assert!(holds(&table, 0) && holds(&table, 1));
    }

    #[test]
    fn nothing_that_counts_is_dropped_below_the_bound() {
        let table = KeyTable::new(10_000, KeyMap::new);
        (0..10_000).for_each(|key| assert!(ask(&table, key, Some(Nanos::MAX), 0)));
        assert!((0..10_000).all(|key| holds(&table, key)));
    }

    #[test]
    fn a_table_full_of_pinned_keys_takes_no_more() {
        let table = KeyTable::new(10, KeyMap::new);
        assert_eq!((0..20).filter(|&key| ask(&table, key, None, 0)).count(), 10);
    }

    #[test]
    fn idle_keys_go_while_one_other_key_is_in_use() {
        let table = KeyTable::new(1 << 20, KeyMap::new);
        (1..=50_000).for_each(|key| assert!(ask(&table, key, Some(1), 0)));
        (100..200).for_each(|second| assert!(ask(&table, 0, None, second * 1_000_000_000)));
        assert_eq!(table.keys(), 1);
    }
}
