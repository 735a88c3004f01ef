//! The keys that a rule shuts out, and keeping that list the same on every instance.
//!
//! Each key's entry is a last-writer-wins register: of two versions, the one changed later holds.
//! So instances can exchange entries in any order, or twice, and still agree. Lifting a block is a
//! change like any other, and its entry is kept until the block would have ended.

use std::sync::{Arc, PoisonError};

use crossbeam_utils::sync::{ShardedLock, ShardedLockReadGuard, ShardedLockWriteGuard};
use foldhash::{HashMap, HashSet};

use super::{BlockError, Fingerprint};
use crate::key::{KeyId, KeyRecord};

/// Unix time in milliseconds, which instances can compare.
pub(super) type UnixMillis = u64;

/// Bans are made by traffic, so they stop here and leave room for an operator's blocks.
const MAX_BANS: usize = 10_000;
const MAX_ENTRIES: usize = 2 * MAX_BANS;
/// A longer key is blocked all the same, and is listed by its fingerprint alone.
const MAX_KEPT_VALUE: usize = 1_024;
const SWEEP_INTERVAL: UnixMillis = 1_000;

/// One version of a key's entry, as instances exchange it. Its times are Unix milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockEntry {
    /// The store's digest of the key.
    pub id: u64,
    /// The key as the instance that blocked it showed it.
    pub fingerprint: Fingerprint,
    /// When this version was made.
    pub changed_at: u64,
    /// When the block ends, or 0 if it was lifted.
    pub until: u64,
    /// When every version has ended, so that the entry can go.
    pub keep_until: u64,
    /// Whether the rule made it, and not an operator.
    pub is_ban: bool,
}

/// A shared rule's link to its other instances.
pub trait BlockStore: Send + Sync {
    /// The id by which every instance knows this key.
    fn digest(&self, key: &KeyRecord) -> u64;

    /// There are [unsent](super::Callers::unsent_blocks) entries. It must not block.
    fn on_unsent(&self);
}

/// A key that is shut out.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Block {
    /// The key's fingerprint.
    pub fingerprint: Fingerprint,
    /// Its value, if this instance was told it.
    pub key: Option<KeyRecord>,
    /// How long the block has to run.
    pub ends_in: std::time::Duration,
    /// Whether the rule made it, and not an operator.
    pub is_ban: bool,
}

/// Every request reads it while any key is blocked, so its lock is sharded by thread.
#[derive(Default)]
pub(super) struct Blocks(ShardedLock<BlockTable>);

impl Blocks {
    pub(super) fn read(&self) -> ShardedLockReadGuard<'_, BlockTable> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn write(&self) -> ShardedLockWriteGuard<'_, BlockTable> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Default)]
pub(super) struct BlockTable {
    store: Option<Arc<dyn BlockStore>>,
    entries: HashMap<u64, (BlockEntry, Option<KeyRecord>)>,
    unsent: HashSet<u64>,
    /// No block lasts beyond this.
    pub(super) last_end: UnixMillis,
    next_sweep: UnixMillis,
}

impl BlockTable {
    fn id_of(&self, key: &KeyRecord) -> u64 {
        self.store.as_ref().map_or_else(|| KeyId::of(key).to_bits(), |store| store.digest(key))
    }

    /// Files the entries under the ids that `store` gives their keys, and marks them to be sent.
    pub(super) fn share(&mut self, store: Arc<dyn BlockStore>) {
        self.store = Some(store);
        for (mut entry, key) in std::mem::take(&mut self.entries).into_values() {
            entry.id = key.as_ref().map_or(entry.id, |key| self.id_of(key));
            self.entries.insert(entry.id, (entry, key));
        }
        self.resend();
    }

    pub(super) fn get(&self, key: &KeyRecord, now: UnixMillis) -> Option<BlockEntry> {
        self.entries.get(&self.id_of(key)).map(|(entry, _)| *entry).filter(|it| it.until > now)
    }

    pub(super) fn in_force(
        &self,
        now: UnixMillis,
    ) -> impl Iterator<Item = &(BlockEntry, Option<KeyRecord>)> {
        self.entries.values().filter(move |(entry, _)| entry.until > now)
    }

    pub(super) fn block(
        &mut self,
        key: &KeyRecord,
        fingerprint: Fingerprint,
        until: UnixMillis,
        is_ban: bool,
        now: UnixMillis,
    ) -> Result<(), BlockError> {
        self.sweep(now);
        let id = self.id_of(key);
        let room = if is_ban { MAX_BANS } else { MAX_ENTRIES };
        if self.entries.len() >= room && !self.entries.contains_key(&id) {
            return Err(BlockError::Full);
        }
        let entry =
            BlockEntry { id, fingerprint, changed_at: now, until, keep_until: until, is_ban };
        self.change(entry, (key.as_bytes().len() <= MAX_KEPT_VALUE).then(|| key.clone()));
        Ok(())
    }

    pub(super) fn lift(&mut self, entry: BlockEntry, now: UnixMillis) {
        self.change(BlockEntry { changed_at: now, until: 0, ..entry }, None);
    }

    /// Makes `entry` the latest version, even if another instance's clock is ahead of ours.
    fn change(&mut self, mut entry: BlockEntry, key: Option<KeyRecord>) {
        if let Some((old, _)) = self.entries.get(&entry.id) {
            entry.changed_at = entry.changed_at.max(old.changed_at.saturating_add(1));
            entry.keep_until = entry.keep_until.max(old.keep_until);
        }
        self.entries.insert(entry.id, (entry, key));
        self.last_end = self.last_end.max(entry.until);
        if self.store.is_some() {
            self.unsent.insert(entry.id);
        }
    }

    /// Takes in an entry from the store.
    pub(super) fn merge(&mut self, entry: BlockEntry, now: UnixMillis) {
        self.sweep(now);
        let (known, _) = self.entries.entry(entry.id).or_insert((entry, None));
        if (entry.changed_at, entry.until) > (known.changed_at, known.until) {
            *known = entry;
        }
        self.last_end = self.last_end.max(known.until);
        // The store has it, so it need not be sent.
        if *known == entry {
            self.unsent.remove(&entry.id);
        }
    }

    pub(super) fn unsent(&self) -> impl Iterator<Item = BlockEntry> {
        self.unsent.iter().filter_map(|id| self.entries.get(id)).map(|(entry, _)| *entry)
    }

    pub(super) fn resend(&mut self) {
        if self.store.is_some() {
            self.unsent = self.entries.keys().copied().collect();
        }
    }

    pub(super) fn store(&self) -> Option<Arc<dyn BlockStore>> {
        self.store.clone()
    }

    pub(super) fn is_sweep_due(&self, now: UnixMillis) -> bool {
        !self.entries.is_empty() && now >= self.next_sweep
    }

    /// Drops the entries that have ended, at most once a second.
    pub(super) fn sweep(&mut self, now: UnixMillis) {
        if self.is_sweep_due(now) {
            self.next_sweep = now + SWEEP_INTERVAL;
            self.entries.retain(|_, (entry, _)| entry.keep_until > now);
            self.entries.shrink_to(2 * self.entries.len());
            self.unsent.retain(|id| self.entries.contains_key(id));
            self.last_end = self.entries.values().map(|(entry, _)| entry.until).max().unwrap_or(0);
        }
    }
}
