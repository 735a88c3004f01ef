//! The bounded table of per-key state, which cleans itself.
//!
//! A [`KeyTable`] is many small locked shards, so that growing or sweeping one takes microseconds.
//! A shard is usually just a [`KeyMap`].

mod key_map;
mod slots;

use std::fmt;
use std::ops::DerefMut;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

pub use self::key_map::{KeyMap, Retain, Retention};
use crate::key::KeyId;
use crate::{BuildError, Nanos};

/// How many keys a table holds unless told otherwise.
pub const DEFAULT_MAX_KEYS: usize = 1 << 20;
const MAX_KEYS_LIMIT: usize = 200_000_000;

/// A full shard of this size is resized or swept well within a millisecond.
const KEYS_PER_SHARD: usize = 3_200;
/// A small table has up to this many shards all the same, so that threads seldom meet at a lock.
const SHARDS_FOR_THREADS: usize = 32;
/// Eviction chooses within one shard, so a full shard needs enough keys to choose from.
const MIN_KEYS_PER_SHARD: usize = 256;

/// Requests sweep out idle keys in steps, each of which looks at about this many.
const KEYS_PER_STEP: usize = 2_000;
const PAUSE_BETWEEN_STEPS: Nanos = 5_000_000;
const PAUSE_BETWEEN_SWEEPS: Nanos = 10_000_000_000;

/// What one lock of a [`KeyTable`] guards.
pub trait Shard {
    /// A shard with this one's settings and no keys.
    fn empty_copy(&self) -> Self;

    /// Drops what is idle, and says how many entries it looked at.
    fn sweep(&mut self, now: Nanos) -> usize;
}

/// The number of keys in a table, and the most that it may hold.
#[derive(Debug)]
pub struct KeyCount {
    keys: AtomicUsize,
    max_keys: AtomicUsize,
}

/// Per-key state, spread over locked shards.
pub struct KeyTable<S> {
    /// The list is made for the first key, and each shard when a key first needs it, so that a table
    /// with few keys takes little memory.
    shards: OnceLock<Box<[LazyShard<S>]>>,
    shard_count: usize,
    /// An empty shard that new ones are copied from.
    template: Mutex<S>,
    count: Arc<KeyCount>,
    next_sweep: AtomicU64,
    next_to_sweep: AtomicUsize,
}

type LazyShard<S> = OnceLock<Box<Locked<S>>>;

/// A shard behind its lock, aligned so that no two locks share a cache line.
#[repr(align(64))]
struct Locked<S>(Mutex<S>);

/// Returns `max_keys` if a table can be that size.
pub fn check_max_keys(max_keys: usize) -> Result<usize, BuildError> {
    if (1..=MAX_KEYS_LIMIT).contains(&max_keys) {
        return Ok(max_keys);
    }
    Err(BuildError::new("max_keys", format!("{max_keys} is not from 1 to {MAX_KEYS_LIMIT}")))
}

impl<S: Shard> KeyTable<S> {
    /// A table for at most `max_keys`. Its shards are copies of the one that `template` makes.
    pub fn new(max_keys: usize, template: impl FnOnce(&Arc<KeyCount>) -> S) -> Self {
        let least = (max_keys / MIN_KEYS_PER_SHARD).clamp(1, SHARDS_FOR_THREADS);
        let shard_count = max_keys.div_ceil(KEYS_PER_SHARD).max(least);
        let count = Arc::new(KeyCount { keys: 0.into(), max_keys: max_keys.into() });
        Self {
            shards: OnceLock::new(),
            shard_count,
            template: Mutex::new(template(&count)),
            count,
            next_sweep: 0.into(),
            next_to_sweep: 0.into(),
        }
    }

    /// Runs `use_shard` with the key's shard locked.
    #[inline]
    pub fn with<T>(&self, key: KeyId, now: Nanos, use_shard: impl FnOnce(&mut S) -> T) -> T {
        use_shard(&mut self.lock(key, now))
    }

    /// Locks the key's shard, after a step of the sweep if one is due.
    #[inline]
    pub fn lock(&self, key: KeyId, now: Nanos) -> impl DerefMut<Target = S> {
        if now >= self.next_sweep.load(Relaxed) {
            self.sweep_some(now);
        }
        // Scales the hash's low half to the shard count, which is quicker than a remainder.
        let index = ((u64::from(key.0 as u32) * self.shard_count as u64) >> 32) as usize;
        self.shard(index).unwrap_or_else(|| self.make_shard(index)).lock()
    }

    /// Visits every shard, locking one at a time. Shards that are made later inherit any change.
    pub fn for_each(&self, mut visit: impl FnMut(&mut S)) {
        visit(&mut self.template.lock());
        for shard in (0..self.shard_count).filter_map(|index| self.shard(index)) {
            visit(&mut shard.lock());
        }
    }

    /// How many keys the table holds.
    pub fn keys(&self) -> usize {
        self.count.keys.load(Relaxed)
    }

    /// Changes the bound. A table that is over it shrinks as new keys arrive.
    pub fn set_max_keys(&self, max_keys: usize) {
        self.count.max_keys.store(max_keys, Relaxed);
    }

    #[inline]
    fn shard(&self, index: usize) -> Option<&Mutex<S>> {
        Some(&self.shards.get()?[index].get()?.0)
    }

    /// The template stays locked until the shard can be found. So `for_each` either changes the
    /// template before it is copied, or finds the copy.
    #[cold]
    fn make_shard(&self, index: usize) -> &Mutex<S> {
        let template = self.template.lock();
        let shards =
            self.shards.get_or_init(|| (0..self.shard_count).map(|_| OnceLock::new()).collect());
        let copy = || Box::new(Locked(Mutex::new(template.empty_copy())));
        &shards[index].get_or_init(copy).0
    }

    /// Sweeps the next few shards. Of the threads that find a step due, one wins the swap and does it.
    #[cold]
    fn sweep_some(&self, now: Nanos) {
        if self.next_sweep.swap(now.saturating_add(PAUSE_BETWEEN_STEPS), Relaxed) > now {
            return;
        }
        let mut index = self.next_to_sweep.load(Relaxed);
        let mut seen = 0;
        while seen < KEYS_PER_STEP && index < self.shard_count {
            seen += 1 + self.shard(index).map_or(0, |shard| shard.lock().sweep(now));
            index += 1;
        }
        if index == self.shard_count {
            self.next_sweep.store(now.saturating_add(PAUSE_BETWEEN_SWEEPS), Relaxed);
        }
        self.next_to_sweep.store(index % self.shard_count, Relaxed);
    }
}

impl<S> fmt::Debug for KeyTable<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("KeyTable").field(&self.count).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Shard for bool {
        fn empty_copy(&self) -> Self {
            *self
        }

        fn sweep(&mut self, _: Nanos) -> usize {
            0
        }
    }

    #[test]
    fn a_change_reaches_the_shards_that_exist_and_those_made_later() {
        let table = KeyTable::new(DEFAULT_MAX_KEYS, |_| false);
        assert!(!*table.lock(KeyId::of(&0), 0));
        let mut visited = 0;
        table.for_each(|changed| {
            *changed = true;
            visited += 1;
        });
        assert_eq!(visited, 2, "only the template and one shard should exist");
        assert!((0..1_000).all(|key| *table.lock(KeyId::of(&key), 0)));
    }
}
