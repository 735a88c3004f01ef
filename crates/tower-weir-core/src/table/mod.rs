//! The bounded table of per-key state, which cleans itself.
//!
//! A [`KeyTable`] is many small locked shards, so that growing or sweeping one takes microseconds.
//! A shard is usually just [`KeyMap`].

mod key_map;
mod slots;

use std::fmt;
use std::ops::DerefMut;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};

pub use self::key_map::{KeyMap, Retain, Retention};
use crate::key::KeyId;
use crate::{BuildError, Nanos, do_chore};

/// How many keys a table holds unless told otherwise.
pub const DEFAULT_MAX_KEYS: usize = 1 << 20;
const MAX_KEYS_LIMIT: usize = 200_000_000;

/// So many are moved or swept well within a millisecond.
const KEYS_PER_SHARD: usize = 3_200;
/// One step of the sweep looks at about this many entries, and steps are this far apart.
const SWEEP_STEP: (usize, Nanos) = (2_000, 5_000_000);
const PAUSE_BETWEEN_SWEEPS: Nanos = 10_000_000_000;

/// What one lock of a [`KeyTable`] guards.
pub trait Shard {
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
    shards: Arc<[Locked<S>]>,
    count: Arc<KeyCount>,
    next_sweep: AtomicU64,
    next_to_sweep: AtomicUsize,
}

/// A shard behind its lock.
#[repr(align(64))]
struct Locked<S>(Mutex<(Option<Change<S>>, S)>);

/// What a shard must undergo before it is next used.
type Change<S> = Arc<dyn Fn(&mut S) + Send + Sync>;

impl<S> Locked<S> {
    #[inline]
    fn lock(&self) -> MutexGuard<'_, (Option<Change<S>>, S)> {
        let mut locked = self.0.lock();
        if locked.0.is_some() {
            Self::undergo(&mut locked);
        }
        locked
    }

    #[cold]
    fn undergo((change, shard): &mut (Option<Change<S>>, S)) {
        change.take().inspect(|change| change(shard));
    }
}

/// Passes a usable `max_keys`.
pub fn check_max_keys(max_keys: usize) -> Result<usize, BuildError> {
    if (1..=MAX_KEYS_LIMIT).contains(&max_keys) {
        return Ok(max_keys);
    }
    Err(BuildError::new("max_keys", format!("{max_keys} is not from 1 to {MAX_KEYS_LIMIT}")))
}

impl<S: Shard> KeyTable<S> {
    /// A table for at most `max_keys`, with shards made by `shard`.
    pub fn new(max_keys: usize, shard: impl Fn(&Arc<KeyCount>) -> S) -> Self {
        // A small table still has a few shards, for threads' sake, while each has keys to drop.
        let shards = max_keys.div_ceil(KEYS_PER_SHARD).max((max_keys / 256).clamp(1, 32));
        let count = Arc::new(KeyCount { keys: 0.into(), max_keys: max_keys.into() });
        let shards = (0..shards).map(|_| Locked(Mutex::new((None, shard(&count))))).collect();
        Self { shards, count, next_sweep: 0.into(), next_to_sweep: 0.into() }
    }

    /// Moves the shards to a new table, and leaves those that `empty` makes in their place.
    pub fn take(&self, empty: impl Fn(&Arc<KeyCount>) -> S) -> Self {
        let max_keys = self.count.max_keys.load(Relaxed).into();
        let leftovers = Arc::new(KeyCount { keys: 0.into(), max_keys });
        let take =
            |each: &Locked<S>| std::mem::replace(&mut *each.lock(), (None, empty(&leftovers)));
        let shards = self.shards.iter().map(|each| Locked(Mutex::new(take(each)))).collect();
        Self { shards, count: self.count.clone(), next_sweep: 0.into(), next_to_sweep: 0.into() }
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
        let index = (u64::from(key.0 as u32) * self.shards.len() as u64) >> 32;
        MutexGuard::map(self.shards[index as usize].lock(), |(_, shard)| shard)
    }

    /// Visits every shard, locking one at a time.
    pub fn for_each(&self, mut visit: impl FnMut(&mut S)) {
        self.shards.iter().for_each(|each| visit(&mut each.lock().1));
    }

    /// Changes every shard before its next use. The work is a [chore](do_chore), of which a
    /// request that comes sooner does only its own shard's part.
    pub fn update_all(&self, change: impl Fn(&mut S) + Send + Sync + 'static)
    where
        S: 'static,
    {
        let (change, shards) = (Arc::new(change) as Change<S>, self.shards.clone());
        shards.iter().for_each(|each| each.lock().0 = Some(change.clone()));
        do_chore(move || shards.iter().for_each(|each| drop(each.lock())));
    }

    /// How many keys the table holds.
    pub fn keys(&self) -> usize {
        self.count.keys.load(Relaxed)
    }

    /// Changes the bound. A table that is over it shrinks as new keys arrive.
    pub fn set_max_keys(&self, max_keys: usize) {
        self.count.max_keys.store(max_keys, Relaxed);
    }

    #[cold]
    fn sweep_some(&self, now: Nanos) {
        let (budget, interval) = SWEEP_STEP;
        if self.next_sweep.swap(now.saturating_add(interval), Relaxed) > now {
            return;
        }
        let (mut index, mut seen) = (self.next_to_sweep.load(Relaxed), 0);
        while seen < budget && index < self.shards.len() {
            seen += 1 + self.shards[index].lock().1.sweep(now);
            index += 1;
        }
        if index == self.shards.len() {
            self.next_sweep.store(now.saturating_add(PAUSE_BETWEEN_SWEEPS), Relaxed);
        }
        self.next_to_sweep.store(index % self.shards.len(), Relaxed);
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
    use crate::postponing_chores;

    impl Shard for bool {
        fn sweep(&mut self, _: Nanos) -> usize {
            0
        }
    }

    #[test]
    fn a_postponed_change_reaches_a_shard_before_its_next_use() {
        let (table, changes) = (KeyTable::new(1_024, |_| false), Arc::new(AtomicUsize::new(0)));
        table.lock(KeyId::EVERYONE, 0);
        postponing_chores(|| {
            let counted = changes.clone();
            table.update_all(move |changed| {
                *changed = true;
                counted.fetch_add(1, Relaxed);
            });
            assert!(*table.lock(KeyId::EVERYONE, 0));
            assert_eq!(changes.load(Relaxed), 1);
        });
        assert_eq!(changes.load(Relaxed), 4);
    }
}
