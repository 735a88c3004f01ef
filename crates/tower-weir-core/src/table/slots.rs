//! A hash table with open addressing and linear probing, which stores each key beside its value.
//!
//! With a million keys a lookup costs its cache misses. This makes one, where a table that keeps
//! its control bytes apart makes two.

use std::num::NonZeroU64;

use crate::key::KeyId;

/// The low byte of a tag counts the key's requests, for eviction. The other bytes are its hash.
const HITS: u64 = 0xff;

pub(super) struct Entry<V> {
    tag: NonZeroU64,
    pub(super) value: V,
}

impl<V> Entry<V> {
    /// An entry with one hit.
    pub(super) fn new(key: KeyId, value: V) -> Self {
        Self { tag: NonZeroU64::MIN | key.0 & !HITS, value }
    }

    /// How many requests the key has made, up to 255.
    pub(super) fn hits(&self) -> u8 {
        self.tag.get() as u8
    }

    #[inline]
    pub(super) fn record_hit(&mut self) {
        if self.hits() < u8::MAX {
            self.tag = self.tag.saturating_add(1);
        }
    }
}

/// At least one slot is always vacant, unless there are none, so every search ends.
pub(super) struct Slots<V> {
    slots: Box<[Option<Entry<V>>]>,
    len: usize,
}

impl<V> Slots<V> {
    /// Slots for `count` entries, which can grow by over a quarter before they are full.
    pub(super) fn with_room_for(count: usize) -> Self {
        let slots = if count == 0 { 0 } else { count * 3 / 2 + 6 };
        Self { slots: std::iter::repeat_with(|| None).take(slots).collect(), len: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Whether one more entry would exceed the greatest load factor, 6/7.
    pub(super) fn is_full(&self) -> bool {
        (self.len + 1) * 7 > self.slots.len() * 6
    }

    /// Whether there is memory worth giving back.
    pub(super) fn is_sparse(&self) -> bool {
        self.slots.len() > 4 * self.len.max(4)
    }

    #[inline]
    pub(super) fn get(&mut self, key: KeyId) -> Option<&mut Entry<V>> {
        let index = self.probe(key.0);
        self.slots.get_mut(index)?.as_mut()
    }

    /// Adds a key that is not here, to slots that are not full.
    pub(super) fn insert(&mut self, entry: Entry<V>) -> &mut Entry<V> {
        self.len += 1;
        let index = self.probe(entry.tag.get());
        self.slots[index].insert(entry)
    }

    pub(super) fn remove(&mut self, key: KeyId) -> Option<Entry<V>> {
        let mut index = self.probe(key.0);
        let removed = self.take(index)?;
        // There are no tombstones, so the rest of the cluster is inserted again to close the gap.
        loop {
            index = self.next_index(index);
            let Some(displaced) = self.take(index) else { return Some(removed) };
            self.insert(displaced);
        }
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Entry<V>> {
        self.slots.iter_mut().flatten()
    }

    pub(super) fn retain(&mut self, mut keep: impl FnMut(&Entry<V>) -> bool) {
        // Starting at a vacant slot, each entry is reinserted at or before its old index, so none is
        // visited twice.
        let gap = self.slots.iter().position(Option::is_none).unwrap_or(0);
        for index in (gap..self.slots.len()).chain(0..gap) {
            if let Some(entry) = self.take(index).filter(&mut keep) {
                self.insert(entry);
            }
        }
    }

    /// Moves every entry into new slots, sized for them and one more.
    pub(super) fn rehash<W>(&mut self, mut convert: impl FnMut(V) -> W) -> Slots<W> {
        let Self { slots, len } = std::mem::replace(self, Self::with_room_for(0));
        let mut fitted = Slots::with_room_for(len + 1);
        for Entry { tag, value } in slots.into_iter().flatten() {
            fitted.insert(Entry { tag, value: convert(value) });
        }
        fitted
    }

    fn take(&mut self, index: usize) -> Option<Entry<V>> {
        self.slots.get_mut(index)?.take().inspect(|_| self.len -= 1)
    }

    /// The index of the key, or of the vacant slot where it would go. This uses the hash's high half,
    /// since its low half chose the shard.
    #[inline]
    fn probe(&self, hash: u64) -> usize {
        let mut index = (((hash >> 32) * self.slots.len() as u64) >> 32) as usize;
        while let Some(Some(entry)) = self.slots.get(index)
            && (entry.tag.get() ^ hash) & !HITS != 0
        {
            index = self.next_index(index);
        }
        index
    }

    #[inline]
    fn next_index(&self, index: usize) -> usize {
        if index + 1 == self.slots.len() { 0 } else { index + 1 }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn it_holds_what_a_map_holds_through_inserts_and_removals() {
        let mut random = fastrand::Rng::with_seed(1);
        let keys = [(); 24].map(|()| KeyId(random.u64(..)));
        let (mut slots, mut model) = (Slots::with_room_for(8), HashMap::new());
        for step in 0..20_000 {
            let key = keys[random.usize(..keys.len())];
            if model.contains_key(&key) || slots.is_full() {
                assert_eq!(slots.remove(key).map(|entry| entry.value), model.remove(&key));
            } else {
                slots.insert(Entry::new(key, step));
                model.insert(key, step);
            }
            if step % 7 == 0 {
                slots.retain(|entry| entry.value % 5 != step % 5);
                model.retain(|_, value| *value % 5 != step % 5);
            }
            assert_eq!(slots.len(), model.len());
            for key in keys {
                assert_eq!(slots.get(key).map(|entry| &entry.value), model.get(&key));
            }
        }
    }
}
