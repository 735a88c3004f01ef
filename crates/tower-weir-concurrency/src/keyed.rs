//! A layer's semaphores: one for all requests, or one for each key.

use std::sync::Arc;

use tower_weir_core::Nanos;
use tower_weir_core::key::KeyId;
use tower_weir_core::table::{KeyMap, KeyTable, Retain, Retention};

use crate::semaphore::{Common, Semaphore};

/// A layer's state, which the layer that replaces it shares.
#[derive(Debug)]
pub(crate) struct Semaphores {
    pub(crate) common: Arc<Common>,
    storage: Storage,
}

#[derive(Debug)]
enum Storage {
    One(Arc<Semaphore>),
    PerKey(KeyTable<KeyMap<Keyed>>),
}

struct Keyed(Arc<Semaphore>);

impl Retain for Keyed {
    // Every slot and waiter has a reference, and a request gets its first under the shard's lock.
    fn retention(&self, _: Nanos) -> Retention {
        if Arc::strong_count(&self.0) > 1 { Retention::Pinned } else { Retention::Idle }
    }
}

impl Semaphores {
    /// With `max_keys`, each key has its own.
    pub(crate) fn new(common: Common, max_keys: Option<usize>) -> Self {
        let common = Arc::new(common);
        let storage = match max_keys {
            Some(max_keys) => Storage::PerKey(KeyTable::new(max_keys, KeyMap::new)),
            None => Storage::One(Semaphore::new(common.clone())),
        };
        Self { common, storage }
    }

    /// Runs `act` on the key's semaphore, unless the table is full of keys that hold slots. It may
    /// run under the table's lock, so it must be brief.
    #[inline]
    pub(crate) fn with<T>(&self, key: KeyId, act: impl FnOnce(&Arc<Semaphore>) -> T) -> Option<T> {
        let table = match &self.storage {
            Storage::One(semaphore) => return Some(act(semaphore)),
            Storage::PerKey(table) => table,
        };
        let now = self.common.reporter.clock().now();
        table.with(key, now, |shard| {
            if let Some(known) = shard.touch(key) {
                return Some(act(&known.0));
            }
            let new = Keyed(Semaphore::new(self.common.clone()));
            shard.insert(key, new, |keyed| keyed.retention(now)).map(|keyed| act(&keyed.0))
        })
    }

    /// Every semaphore that is in use, to be used outside the table's locks.
    pub(crate) fn in_use(&self) -> Vec<Arc<Semaphore>> {
        let table = match &self.storage {
            Storage::One(semaphore) => return vec![semaphore.clone()],
            Storage::PerKey(table) => table,
        };
        let mut all = Vec::new();
        table.for_each(|shard| {
            let in_use = shard.values().filter(|keyed| keyed.retention(0) == Retention::Pinned);
            all.extend(in_use.map(|keyed| keyed.0.clone()));
        });
        all
    }

    /// How many keys are in memory, if there are keys.
    pub(crate) fn keys(&self) -> Option<usize> {
        match &self.storage {
            Storage::One(_) => None,
            Storage::PerKey(table) => Some(table.keys()),
        }
    }

    pub(crate) fn set_max_keys(&self, max_keys: usize) {
        if let Storage::PerKey(table) = &self.storage {
            table.set_max_keys(max_keys);
        }
    }
}
