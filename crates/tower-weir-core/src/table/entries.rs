//! One shard's keys, and which of them go when room is needed.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use hashbrown::HashTable;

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
    entries: HashTable<Entry<V>>,
    census: Arc<Census>,
}

struct Entry<V> {
    /// The key's hash, with its low byte given over to how often the key has asked.
    tag: u64,
    value: V,
}

const ASKED: u64 = 0xff;

impl<V> Entry<V> {
    #[inline]
    fn is(&self, key: KeyId) -> bool {
        (self.tag ^ key.0) & !ASKED == 0
    }

    fn asked(&self) -> usize {
        (self.tag & ASKED) as usize
    }

    fn position(&self) -> u64 {
        position(self.tag)
    }
}

/// hashbrown reads the lowest and the highest bits; bits up to 32 chose the shard.
#[inline]
fn position(hash: u64) -> u64 {
    (hash & !ASKED) ^ (hash >> 32)
}

impl<V> Entries<V> {
    /// No keys yet, counted in `census`.
    pub fn new(census: &Arc<Census>) -> Self {
        Self { entries: HashTable::new(), census: census.clone() }
    }

    /// The key's value, without noting that it asked.
    #[inline]
    pub fn get(&mut self, key: KeyId) -> Option<&mut V> {
        self.entries.find_mut(position(key.0), |entry| entry.is(key)).map(|entry| &mut entry.value)
    }

    /// The key's value, noting that it asked: keys that ask most are the last to be dropped.
    #[inline]
    pub fn ask(&mut self, key: KeyId) -> Option<&mut V> {
        let entry = self.entries.find_mut(position(key.0), |entry| entry.is(key))?;
        if entry.tag & ASKED != ASKED {
            entry.tag += 1;
        }
        Some(&mut entry.value)
    }

    /// Adds a key that is not here. It fails only if the table is full and this shard all pinned.
    pub fn insert(&mut self, key: KeyId, value: V, worth: impl Fn(&V) -> Worth) -> Option<&mut V> {
        if self.census.keys.load(Relaxed) >= self.census.max_keys.load(Relaxed) {
            let held = self.entries.len();
            self.evict(&worth);
            if held > 0 && self.entries.len() == held {
                return None;
            }
        } else if self.entries.len() == self.entries.capacity() {
            self.drop_idle(&worth);
            // Without a margin, a shard that stays nearly full would be swept on every insert.
            self.rebuild(self.entries.len() * 9 / 8 + 1);
        }
        self.census.keys.fetch_add(1, Relaxed);
        let entry = Entry { tag: key.0 & !ASKED, value };
        let inserted = self.entries.insert_unique(entry.position(), entry, Entry::position);
        Some(&mut inserted.into_mut().value)
    }

    /// Forgets a key.
    pub fn remove(&mut self, key: KeyId) -> Option<V> {
        let found = self.entries.find_entry(position(key.0), |entry| entry.is(key)).ok()?;
        self.census.keys.fetch_sub(1, Relaxed);
        Some(found.remove().0.value)
    }

    /// Every value.
    pub fn values(&mut self) -> impl Iterator<Item = &mut V> {
        self.entries.iter_mut().map(|entry| &mut entry.value)
    }

    /// Moves every key into new entries, with its value converted.
    pub fn convert<W>(&mut self, mut convert: impl FnMut(V) -> W) -> Entries<W> {
        let mut entries = HashTable::with_capacity(self.entries.len());
        for Entry { tag, value } in self.entries.drain() {
            let entry = Entry { tag, value: convert(value) };
            entries.insert_unique(entry.position(), entry, Entry::position);
        }
        Entries { entries, census: self.census.clone() }
    }

    /// Drops what is idle and gives its memory back. Says how many entries it looked at.
    pub fn sweep_by(&mut self, worth: impl Fn(&V) -> Worth) -> usize {
        let seen = self.entries.len();
        self.drop_idle(&worth);
        if self.entries.capacity() > 4 * self.entries.len().max(4) {
            self.rebuild(2 * self.entries.len());
        }
        seen
    }

    fn drop_idle(&mut self, worth: &impl Fn(&V) -> Worth) {
        self.retain(|entry| worth(&entry.value) != Worth::Idle);
    }

    /// Frees an eighth of the shard, so that the next many inserts find room: idle keys first,
    /// then those that have asked least.
    fn evict(&mut self, worth: &impl Fn(&V) -> Worth) {
        let target = self.entries.len() * 7 / 8;
        self.drop_idle(worth);
        let droppable = |entry: &Entry<V>| worth(&entry.value) != Worth::Pinned;
        let mut quota_by_asked = [0; ASKED as usize + 1];
        for entry in self.entries.iter().filter(|entry| droppable(entry)) {
            quota_by_asked[entry.asked()] += 1;
        }
        let mut to_drop = self.entries.len().saturating_sub(target);
        for quota in &mut quota_by_asked {
            *quota = to_drop.min(*quota);
            to_drop -= *quota;
        }
        self.retain(|entry| {
            let quota = &mut quota_by_asked[entry.asked()];
            let goes = *quota > 0 && droppable(entry);
            *quota -= usize::from(goes);
            !goes
        });
        self.rebuild(self.entries.len() + 1);
    }

    fn retain(&mut self, mut keep: impl FnMut(&Entry<V>) -> bool) {
        let held = self.entries.len();
        self.entries.retain(|entry| keep(entry));
        self.census.keys.fetch_sub(held - self.entries.len(), Relaxed);
    }

    /// Also clears the marks that removals leave, for which hashbrown would double its size.
    fn rebuild(&mut self, capacity: usize) {
        for entry in std::mem::replace(&mut self.entries, HashTable::with_capacity(capacity)) {
            self.entries.insert_unique(entry.position(), entry, Entry::position);
        }
    }
}

impl<V: Retain> Shard for Entries<V> {
    fn sweep(&mut self, now: Nanos) -> usize {
        self.sweep_by(|value| value.worth(now))
    }
}

impl<V> fmt::Debug for Entries<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entries").field("len", &self.entries.len()).finish()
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
