//! One shard's keys, and which of them go when room is needed.

use std::convert::identity;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::slots::{Entry, Slots};
use super::{Census, Shard};
use crate::Nanos;
use crate::key::KeyId;

/// What would be lost by dropping an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Worth {
    /// Nothing: it is as good as new.
    Idle,
    /// A count. It goes only from a full table.
    Counting,
    /// A held slot or an open breaker. It never goes.
    Pinned,
}

/// A value that knows its own [`Worth`], which makes its [`Entries`] a [`Shard`].
pub trait Retain {
    /// What would be lost by dropping it now.
    fn worth(&self, now: Nanos) -> Worth;
}

/// Values by key, within the bound of their table.
pub struct Entries<V> {
    slots: Slots<V>,
    census: Arc<Census>,
}

impl<V> Entries<V> {
    /// No keys yet, counted in `census`.
    pub fn new(census: &Arc<Census>) -> Self {
        Self { slots: Slots::with_room_for(0), census: census.clone() }
    }

    /// The key's value, without noting that it asked.
    #[inline]
    pub fn get(&mut self, key: KeyId) -> Option<&mut V> {
        Some(&mut self.slots.get(key)?.value)
    }

    /// The key's value, noting that it asked: keys that ask most are the last to be dropped.
    #[inline(always)]
    pub fn ask(&mut self, key: KeyId) -> Option<&mut V> {
        let entry = self.slots.get(key)?;
        entry.note_asking();
        Some(&mut entry.value)
    }

    /// Adds a key that is not here. It fails only if the table is full and this shard all pinned.
    pub fn insert(&mut self, key: KeyId, value: V, worth: impl Fn(&V) -> Worth) -> Option<&mut V> {
        if self.census.keys.load(Relaxed) >= self.census.max_keys.load(Relaxed) {
            let held = self.slots.len();
            self.evict(&worth);
            if held > 0 && self.slots.len() == held {
                return None;
            }
        }
        if self.slots.is_crowded() {
            self.drop_idle(&worth);
            self.slots = self.slots.refit(identity);
        }
        self.census.keys.fetch_add(1, Relaxed);
        Some(&mut self.slots.insert(Entry::new(key, value)).value)
    }

    /// Forgets a key.
    pub fn remove(&mut self, key: KeyId) -> Option<V> {
        let removed = self.slots.remove(key)?;
        self.census.keys.fetch_sub(1, Relaxed);
        Some(removed.value)
    }

    /// Every value.
    pub fn values(&mut self) -> impl Iterator<Item = &mut V> {
        self.slots.iter_mut().map(|entry| &mut entry.value)
    }

    /// Moves every key into new entries, with its value converted.
    pub fn convert<W>(&mut self, convert: impl FnMut(V) -> W) -> Entries<W> {
        Entries { slots: self.slots.refit(convert), census: self.census.clone() }
    }

    /// Drops what is idle and gives its memory back. Says how many entries it looked at.
    pub fn sweep_by(&mut self, worth: impl Fn(&V) -> Worth) -> usize {
        let seen = self.slots.len();
        self.drop_idle(&worth);
        if self.slots.is_sparse() {
            self.slots = self.slots.refit(identity);
        }
        seen
    }

    fn drop_idle(&mut self, worth: &impl Fn(&V) -> Worth) {
        self.retain(|entry| worth(&entry.value) != Worth::Idle);
    }

    /// Frees an eighth of the shard, so that the next many inserts find room: idle keys first,
    /// then those that have asked least.
    fn evict(&mut self, worth: &impl Fn(&V) -> Worth) {
        let mut to_drop = self.slots.len().div_ceil(8);
        let mut cohorts = [Cohort::default(); 256];
        for entry in self.slots.iter_mut() {
            match worth(&entry.value) {
                Worth::Idle => to_drop = to_drop.saturating_sub(1),
                Worth::Counting => cohorts[usize::from(entry.asked())].size += 1,
                Worth::Pinned => {}
            }
        }
        for cohort in &mut cohorts {
            cohort.to_drop = to_drop.min(cohort.size);
            to_drop -= cohort.to_drop;
        }
        self.retain(|entry| match worth(&entry.value) {
            Worth::Idle => false,
            Worth::Counting => cohorts[usize::from(entry.asked())].keeps_next(),
            Worth::Pinned => true,
        });
    }

    fn retain(&mut self, keep: impl FnMut(&Entry<V>) -> bool) {
        let held = self.slots.len();
        self.slots.retain(keep);
        self.census.keys.fetch_sub(held - self.slots.len(), Relaxed);
    }
}

/// The keys that have asked equally often, and how many of them must go.
#[derive(Clone, Copy, Default)]
struct Cohort {
    size: usize,
    to_drop: usize,
    owed: usize,
}

impl Cohort {
    /// Spreads the losses evenly. Taking the first keys would crowd the rest into the last slots.
    fn keeps_next(&mut self) -> bool {
        self.owed += self.to_drop;
        let keeps = self.owed < self.size.max(1);
        if !keeps {
            self.owed -= self.size;
        }
        keeps
    }
}

impl<V: Retain> Shard for Entries<V> {
    fn sweep(&mut self, now: Nanos) -> usize {
        self.sweep_by(|value| value.worth(now))
    }
}

impl<V> fmt::Debug for Entries<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entries").field("len", &self.slots.len()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::super::Table;
    use super::*;

    /// Counting until the given time, or pinned.
    struct Until(Option<Nanos>);

    impl Retain for Until {
        fn worth(&self, now: Nanos) -> Worth {
            match self.0 {
                None => Worth::Pinned,
                Some(end) if now < end => Worth::Counting,
                Some(_) => Worth::Idle,
            }
        }
    }

    fn ask(table: &Table<Entries<Until>>, key: u64, until: Option<Nanos>, now: Nanos) -> bool {
        let key = KeyId::of(&key);
        table.with(key, now, |shard| {
            shard.ask(key).is_some() || shard.insert(key, Until(until), |v| v.worth(now)).is_some()
        })
    }

    fn holds(table: &Table<Entries<Until>>, key: u64) -> bool {
        let key = KeyId::of(&key);
        table.with(key, 0, |shard| shard.get(key).is_some())
    }

    #[test]
    fn a_flood_drops_neither_pinned_keys_nor_those_that_ask_most() {
        let table = Table::new(1_000, Entries::new);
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
        let table = Table::new(10_000, Entries::new);
        (0..10_000).for_each(|key| assert!(ask(&table, key, Some(Nanos::MAX), 0)));
        assert!((0..10_000).all(|key| holds(&table, key)));
    }

    #[test]
    fn a_table_full_of_pinned_keys_takes_no_more() {
        let table = Table::new(10, Entries::new);
        assert_eq!((0..20).filter(|&key| ask(&table, key, None, 0)).count(), 10);
    }

    #[test]
    fn idle_keys_go_while_one_other_key_is_in_use() {
        let table = Table::new(1 << 20, Entries::new);
        (1..=50_000).for_each(|key| assert!(ask(&table, key, Some(1), 0)));
        (100..200).for_each(|second| assert!(ask(&table, 0, None, second * 1_000_000_000)));
        assert_eq!(table.keys(), 1);
    }
}
