//! The bounded table of per-key state, which cleans itself.
//!
//! A [`Table`] is many small locked shards, so that growing or sweeping one takes microseconds.
//! A shard is usually just [`Entries`].

mod entries;

use std::fmt;
use std::ops::DerefMut;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

pub use self::entries::{Entries, Retain, Worth};
use crate::key::KeyId;
use crate::{BuildError, Nanos};

/// How many keys a table holds unless told otherwise.
pub const DEFAULT_MAX_KEYS: usize = 1 << 20;
const GREATEST_MAX_KEYS: usize = 200_000_000;

/// A full shard fits hashbrown's 4,096 buckets, which take 3,584 entries, with room for chance.
const KEYS_PER_SHARD: usize = 3_200;
/// One step of the sweep looks at about this many entries, and steps are this far apart.
const SWEEP_STEP: (usize, Nanos) = (2_000, 5_000_000);
const PAUSE_BETWEEN_SWEEPS: Nanos = 10_000_000_000;

/// What one lock of a [`Table`] guards.
pub trait Shard {
    /// Drops what is idle, and says how many entries it looked at.
    fn sweep(&mut self, now: Nanos) -> usize;
}

/// The number of keys in a table, and the most that it may hold.
#[derive(Debug)]
pub struct Census {
    keys: AtomicUsize,
    max_keys: AtomicUsize,
}

/// Per-key state, spread over locked shards.
pub struct Table<S> {
    shards: Box<[Aligned<Mutex<S>>]>,
    census: Arc<Census>,
    next_sweep: AtomicU64,
    next_to_sweep: AtomicUsize,
}

#[repr(align(64))]
struct Aligned<T>(T);

/// Passes a usable `max_keys`.
pub fn check_max_keys(max_keys: usize) -> Result<usize, BuildError> {
    if (1..=GREATEST_MAX_KEYS).contains(&max_keys) {
        return Ok(max_keys);
    }
    Err(BuildError::new("max_keys", format!("{max_keys} is not from 1 to {GREATEST_MAX_KEYS}")))
}

impl<S: Shard> Table<S> {
    /// A table for at most `max_keys`, with shards made by `shard`.
    pub fn new(max_keys: usize, shard: impl Fn(&Arc<Census>) -> S) -> Self {
        // A small table still has a few shards, for threads' sake, while each has keys to drop.
        let count = max_keys.div_ceil(KEYS_PER_SHARD).max((max_keys / 256).clamp(1, 32));
        let census = Arc::new(Census { keys: 0.into(), max_keys: max_keys.into() });
        let shards = (0..count).map(|_| Aligned(Mutex::new(shard(&census)))).collect();
        Self { shards, census, next_sweep: 0.into(), next_to_sweep: 0.into() }
    }

    /// Runs `use_shard` with the key's shard locked.
    #[inline(always)]
    pub fn with<T>(&self, key: KeyId, now: Nanos, use_shard: impl FnOnce(&mut S) -> T) -> T {
        use_shard(&mut self.lock(key, now))
    }

    /// Locks the key's shard, after a step of the sweep if one is due.
    #[inline(always)]
    pub fn lock(&self, key: KeyId, now: Nanos) -> impl DerefMut<Target = S> {
        if now >= self.next_sweep.load(Relaxed) {
            self.sweep_some(now);
        }
        let index = (u64::from(key.0 as u32) * self.shards.len() as u64) >> 32;
        self.shards[index as usize].0.lock()
    }

    /// Visits every shard, locking one at a time.
    pub fn for_each(&self, mut visit: impl FnMut(&mut S)) {
        self.shards.iter().for_each(|shard| visit(&mut shard.0.lock()));
    }

    /// How many keys the table holds.
    pub fn keys(&self) -> usize {
        self.census.keys.load(Relaxed)
    }

    /// Changes the bound. A table that is over it shrinks as new keys arrive.
    pub fn set_max_keys(&self, max_keys: usize) {
        self.census.max_keys.store(max_keys, Relaxed);
    }

    #[cold]
    fn sweep_some(&self, now: Nanos) {
        let (budget, interval) = SWEEP_STEP;
        if self.next_sweep.swap(now.saturating_add(interval), Relaxed) > now {
            return;
        }
        let (mut index, mut seen) = (self.next_to_sweep.load(Relaxed), 0);
        while seen < budget && index < self.shards.len() {
            seen += 1 + self.shards[index].0.lock().sweep(now);
            index += 1;
        }
        if index == self.shards.len() {
            self.next_sweep.store(now.saturating_add(PAUSE_BETWEEN_SWEEPS), Relaxed);
        }
        self.next_to_sweep.store(index % self.shards.len(), Relaxed);
    }
}

impl<S> fmt::Debug for Table<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Table").field(&self.census).finish()
    }
}
