//! Blocking, banning and unblocking a rule's callers, and exchanging those changes with its store.

use std::sync::Arc;
use std::time::Duration;

use super::blocks::{BlockTable, UnixMillis};
use super::{Block, BlockEntry, BlockStore, Callers, Fingerprint};
use crate::key::KeyRecord;
use crate::report::Switch;
use crate::{EventKind, Nanos, Reason, Refusal, nanos};

const MILLISECOND: Nanos = 1_000_000;

/// Why a key was not blocked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlockError {
    /// It stands for every request that lacks the key.
    MissingKey,
    /// The rule holds as many blocks as it may.
    Full,
}

impl Callers<'_> {
    /// The refusal that a key gets if it is blocked.
    pub fn refusal_for(self, key: &KeyRecord) -> Option<Refusal> {
        if !self.0.is(Switch::HasBlocks) {
            return None;
        }
        let now = self.now();
        let table = self.state().blocks.get()?.read();
        if now >= table.last_end {
            // Every block has ended. Editing the table clears the switch that brought us here.
            drop(table);
            self.edit_blocks(BlockTable::sweep);
            return None;
        }
        let ends_in = Duration::from_millis(table.get(key, now)?.until - now);
        Some(Refusal::new(Reason::Blocked, ends_in))
    }

    /// Shuts a key out for `duration`, in place of any block that it had, and announces that.
    ///
    /// A ban is a block that the rule itself makes. It never replaces one that is in force.
    pub fn block(
        self,
        key: &KeyRecord,
        duration: Duration,
        is_ban: bool,
    ) -> Result<(), BlockError> {
        if key.is_missing() {
            return Err(BlockError::MissingKey);
        }
        let fingerprint = self.fingerprint(key);
        let is_new = self.edit_blocks(|table, now| {
            if is_ban && table.get(key, now).is_some() {
                return Ok(false);
            }
            let until = now + nanos(duration).div_ceil(MILLISECOND);
            table.block(key, fingerprint, until, is_ban, now)?;
            Ok(true)
        })?;
        if is_new {
            self.announce(EventKind::Blocked { key: fingerprint, duration, is_ban });
        }
        Ok(())
    }

    /// Lifts a key's block or ban, and says whether it had one.
    pub fn unblock(self, key: &KeyRecord) -> bool {
        self.lift(|table, now| table.get(key, now))
    }

    /// The same for a block that another instance made, of which only the fingerprint is known.
    pub fn unblock_fingerprint(self, wanted: Fingerprint) -> bool {
        self.lift(|table, now| {
            table.in_force(now).map(|(entry, _)| *entry).find(|it| it.fingerprint == wanted)
        })
    }

    fn lift(self, find: impl FnOnce(&BlockTable, UnixMillis) -> Option<BlockEntry>) -> bool {
        let lifted = self.edit_blocks(|table, now| {
            let entry = find(table, now)?;
            table.lift(entry, now);
            Some(entry)
        });
        if let Some(entry) = lifted {
            self.announce(EventKind::Unblocked { key: entry.fingerprint });
        }
        lifted.is_some()
    }

    /// The blocks in force: operators' before bans, and the longest first.
    pub fn blocks(self) -> Vec<Block> {
        let Some(blocks) = self.state().blocks.get() else { return Vec::new() };
        let now = self.now();
        let view = |(entry, key): &(BlockEntry, Option<KeyRecord>)| Block {
            fingerprint: entry.fingerprint,
            key: key.clone(),
            ends_in: Duration::from_millis(entry.until - now),
            is_ban: entry.is_ban,
        };
        let mut all: Vec<_> = blocks.read().in_force(now).map(view).collect();
        all.sort_by_key(|block| (block.is_ban, std::cmp::Reverse(block.ends_in)));
        all
    }

    fn announce(self, change: EventKind) {
        let store = self.state().blocks.get().and_then(|blocks| blocks.read().store());
        if let Some(store) = store {
            store.on_unsent();
        }
        self.0.emit(change);
    }

    /// Drops the entries that have ended, without making a table for a rule that has none.
    pub(super) fn expire_blocks(self) {
        if self.state().blocks.get().is_some_and(|it| it.read().is_sweep_due(self.now())) {
            self.edit_blocks(BlockTable::sweep);
        }
    }

    fn edit_blocks<T>(self, edit: impl FnOnce(&mut BlockTable, UnixMillis) -> T) -> T {
        let now = self.now();
        let mut table = self.state().blocks.get_or_init(Box::default).write();
        if table.store().is_none()
            && let Some(store) = self.state().store.lock().clone()
        {
            table.share(store);
        }
        let result = edit(&mut table, now);
        self.0.set(Switch::HasBlocks, table.last_end > now);
        result
    }

    fn now(self) -> UnixMillis {
        let clock = self.0.clock();
        clock.unix_start().saturating_add(clock.now()) / MILLISECOND
    }
}

// For the store of a shared rule.
impl Callers<'_> {
    /// Makes the rule's blocks shared ones.
    pub fn share(self, store: Arc<dyn BlockStore>) {
        *self.state().store.lock() = Some(store.clone());
        if let Some(blocks) = self.state().blocks.get() {
            blocks.write().share(store);
        }
    }

    /// Says that the rule bans callers, so that its store listens for other instances' bans.
    pub fn set_banning(self, is_banning: bool) {
        self.0.set(Switch::Banning, is_banning);
    }

    /// Whether the rule bans or has an admin token, as its other instances then presumably do.
    pub fn expects_blocks(self) -> bool {
        self.0.is(Switch::Banning) || self.sign(&[]).is_some()
    }

    /// The entries that have not yet come back from the store.
    pub fn unsent_blocks(self) -> Vec<BlockEntry> {
        self.state().blocks.get().map(|it| it.read().unsent().collect()).unwrap_or_default()
    }

    /// Takes in entries from the store.
    pub fn merge_blocks(self, entries: &[BlockEntry]) {
        self.edit_blocks(|table, now| entries.iter().for_each(|entry| table.merge(*entry, now)));
    }

    /// Marks every entry as unsent, for a store that may have lost them.
    pub fn resend_blocks(self) {
        if let Some(blocks) = self.state().blocks.get() {
            blocks.write().resend();
        }
    }
}
