//! Keeping blocks and bans the same on every instance, by way of the heartbeat.
//!
//! Redis keeps one log of changes to blocks, for all rules. An instance appends its own and reads
//! on from where it last stopped. `blocks.lua` has the format.

use std::collections::HashMap;
use std::sync::Arc;

use tower_weir_core::callers::{BlockEntry, Fingerprint};
use tower_weir_rate::shared::Registration;

use crate::registry::digest_of;

const ENTRY_SIZE: usize = 49;

/// How far an instance has read the log.
#[derive(Clone, Default)]
pub(crate) struct Cursor {
    pub(crate) epoch: String,
    pub(crate) length: u64,
}

/// The part of a heartbeat that `blocks.lua` reads.
#[derive(Default)]
pub(crate) struct BlockUpdate {
    pub(crate) cursor: Cursor,
    /// This instance's entries that the log is not known to have.
    pub(crate) changes: Vec<u8>,
}

#[derive(Default)]
pub(crate) struct BlockSync {
    cursor: Cursor,
    /// Whether a layer has registered since the last heartbeat was sent, and needs the whole log.
    is_starting_over: bool,
}

impl BlockSync {
    pub(crate) fn start_over(&mut self) {
        self.is_starting_over = true;
    }

    /// Whether even an idle instance should send a heartbeat now.
    pub(crate) fn wants_heartbeat(&self, layers: &[Arc<Registration>]) -> bool {
        let mut callers = layers.iter().map(|layer| layer.callers());
        self.is_starting_over
            || callers.any(|it| it.expects_blocks() || !it.unsent_blocks().is_empty())
    }

    pub(crate) fn next_update(&mut self, layers: &[Arc<Registration>]) -> BlockUpdate {
        if std::mem::take(&mut self.is_starting_over) {
            self.cursor.length = 0;
        }
        let mut changes = Vec::new();
        for layer in layers {
            for entry in layer.callers().unsent_blocks() {
                encode(digest_of(layer), entry, &mut changes);
            }
        }
        BlockUpdate { cursor: self.cursor.clone(), changes }
    }

    /// Takes in the script's reply: the log's epoch and length, and the part not yet read.
    pub(crate) fn apply(
        &mut self,
        layers: &[Arc<Registration>],
        (epoch, length, unread): (String, u64, Vec<u8>),
    ) {
        // Redis may have lost its data. What it turns out to have is not sent again.
        if epoch != self.cursor.epoch {
            layers.iter().for_each(|layer| layer.callers().resend_blocks());
        }
        self.cursor = Cursor { epoch, length };
        let mut by_rule = HashMap::<u64, Vec<BlockEntry>>::new();
        for (rule, entry) in unread.as_chunks().0.iter().map(decode) {
            by_rule.entry(rule).or_default().push(entry);
        }
        for layer in layers {
            if let Some(entries) = by_rule.get(&digest_of(layer)) {
                layer.callers().merge_blocks(entries);
            }
        }
    }
}

fn encode(rule: u64, entry: BlockEntry, bytes: &mut Vec<u8>) {
    let BlockEntry { id, fingerprint, changed_at, until, keep_until, is_ban } = entry;
    for number in [rule, id, fingerprint.to_bits(), changed_at, until, keep_until] {
        bytes.extend(number.to_le_bytes());
    }
    bytes.push(is_ban.into());
}

fn decode(bytes: &[u8; ENTRY_SIZE]) -> (u64, BlockEntry) {
    let [rule, id, fingerprint, changed_at, until, keep_until] =
        std::array::from_fn(|index| u64::from_le_bytes(bytes.as_chunks().0[index]));
    let fingerprint = Fingerprint::from_bits(fingerprint);
    let is_ban = bytes[ENTRY_SIZE - 1] == 1;
    (rule, BlockEntry { id, fingerprint, changed_at, until, keep_until, is_ban })
}
