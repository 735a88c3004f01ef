//! The callers of a rule that has a key: who is refused most, who is busiest, and who is shut out.
//!
//! The state lives in the rule's [`Reporter`], so it outlasts a reload. A request pays for none of
//! it until a monitor watches the rule or a key is blocked.

mod blocks;
mod fingerprint;
mod frequent;
mod note;
mod operate;
mod resolve;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;

pub use self::blocks::{Block, BlockEntry, BlockStore};
use self::blocks::{BlockTable, Blocks, UnixMillis};
pub use self::fingerprint::Fingerprint;
use self::frequent::HeavyHitters;
pub use self::note::{NotedRefusal, RefusalNote};
pub use self::operate::{KeyUsage, LimitUsage, Operable, Pending};
pub use self::resolve::ResolveError;
use crate::key::{Key, KeyId, KeyRecord};
use crate::report::Switch;
use crate::{EventKind, Reason, Refusal, RefusalResponse, Reporter, RequestHead};

/// A monitor, as a rule sees it.
pub trait Watcher: Send + Sync {
    /// A hash of `value` under the admin token, or `None` if there is no token.
    fn sign(&self, value: &[u8]) -> Option<u64>;
}

/// What a [`Reporter`] holds for [`Callers`]. Its large parts are made when first needed.
#[derive(Default)]
pub(crate) struct CallerState {
    watcher: Mutex<Option<Arc<dyn Watcher>>>,
    refused: Mutex<Option<Box<HeavyHitters>>>,
    busiest: Mutex<Option<Box<HeavyHitters>>>,
    blocks: OnceLock<Box<Blocks>>,
    store: Mutex<Option<Arc<dyn BlockStore>>>,
    /// The host and policy version of this instance.
    own_version: Mutex<Option<Arc<str>>>,
    /// The same for all instances that share the rule.
    versions: Mutex<Arc<[String]>>,
}

/// The keys that came most often in the last one to two minutes.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Ranking {
    /// The sum over all keys, listed or not.
    pub total: u64,
    /// Keys and their counts, the largest first.
    pub top: Vec<(KeyRecord, u64)>,
}

/// Why a key was not blocked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlockError {
    /// It stands for every request that lacks the key.
    MissingKey,
    /// The rule holds as many blocks as it may.
    Full,
}

/// A view of one rule's callers, from [`Reporter::callers`].
#[derive(Clone, Copy, Debug)]
pub struct Callers<'a>(pub(crate) &'a Reporter);

impl<'a> Callers<'a> {
    fn state(self) -> &'a CallerState {
        self.0.callers.get_or_init(Box::default)
    }
}

// The request's path.
impl Callers<'_> {
    /// Counts a sample of requests, and refuses a key that is blocked.
    #[inline]
    pub(crate) fn screen(self, key: Option<&Key>, request: &RequestHead<'_>) -> Option<Refusal> {
        let key = key?;
        let weight = if self.0.is(Switch::Watched) { self.0.pick_for_timing() } else { None };
        if weight.is_none() && !self.0.is(Switch::HasBlocks) {
            return None;
        }
        self.screen_slowly(key, *request, weight)
    }

    #[cold]
    #[inline(never)]
    fn screen_slowly(
        self,
        key: &Key,
        request: RequestHead<'_>,
        weight: Option<u32>,
    ) -> Option<Refusal> {
        let key = key.record(&request)?;
        let refusal = self.refusal_for(&key);
        if let Some(weight) = weight {
            self.count(&self.state().busiest, key, weight.into());
        }
        refusal
    }

    /// Counts a refusal against its caller, and notes it for the log.
    pub(crate) fn on_refusal(
        self,
        key: Option<&Key>,
        request: &RequestHead<'_>,
        response: &RefusalResponse,
        is_shadow: bool,
    ) {
        let note = request.extensions.get::<RefusalNote>();
        let is_watched = self.0.is(Switch::Watched);
        let key = key.filter(|_| is_watched || note.is_some()).and_then(|key| key.record(request));
        if let Some(note) = note {
            let key = key.as_ref().filter(|key| !key.is_missing()).map(|key| self.fingerprint(key));
            let plan = response.plan.clone();
            note.set(NotedRefusal { rule: self.0.name().into(), key, plan, is_shadow });
        }
        if let Some(key) = key.filter(|_| is_watched) {
            self.count(&self.state().refused, key, 1);
        }
    }

    fn count(self, hitters: &Mutex<Option<Box<HeavyHitters>>>, key: KeyRecord, weight: u64) {
        let id = KeyId::of(key.as_bytes());
        let now = self.0.clock().now();
        hitters.lock().get_or_insert_default().add(id, key, weight, now);
    }

    /// The refusal that a key gets if it is blocked.
    pub fn refusal_for(self, key: &KeyRecord) -> Option<Refusal> {
        if !self.0.is(Switch::HasBlocks) {
            return None;
        }
        let now = self.now();
        let table = self.state().blocks.get()?.read();
        if now >= table.last_end {
            drop(table);
            self.expire_blocks();
            return None;
        }
        let ends_in = Duration::from_millis(table.get(key, now)?.until - now);
        Some(Refusal::new(Reason::Blocked, ends_in))
    }
}

// For a monitor.
impl Callers<'_> {
    /// Begins to count callers. Of two watchers, one that has a token gives the fingerprints.
    pub fn watch(self, watcher: Arc<dyn Watcher>) {
        let mut known = self.state().watcher.lock();
        if known.as_ref().is_none_or(|known| known.sign(&[]).is_none()) {
            *known = Some(watcher);
        }
        self.0.set(Switch::Watched, true);
    }

    fn sign(self, value: &[u8]) -> Option<u64> {
        let watcher = self.state().watcher.lock().clone();
        watcher?.sign(value)
    }

    /// What operators see in place of this value.
    pub fn fingerprint(self, key: &KeyRecord) -> Fingerprint {
        let value = key.as_bytes();
        self.sign(value).map_or_else(|| Fingerprint::in_this_process(value), Fingerprint::from_bits)
    }

    /// The callers refused most, counting refusals in shadow mode.
    pub fn refused_most(self, limit: usize) -> Ranking {
        self.ranking(&self.state().refused, limit)
    }

    /// The same, leaving out of the list and of the total those not refused within `span`.
    pub fn still_refused_most(self, limit: usize, span: Duration) -> Ranking {
        let Ranking { total, top } = self.refused_most(usize::MAX);
        let since = self.0.clock().now().saturating_sub(crate::nanos(span));
        let hitters = self.state().refused.lock();
        let (mut top, stopped): (Vec<_>, Vec<_>) = top.into_iter().partition(|(key, _)| {
            hitters.as_ref().is_some_and(|it| it.has_come_since(KeyId::of(key.as_bytes()), since))
        });
        top.truncate(limit);
        Ranking { total: total - stopped.iter().map(|(_, count)| count).sum::<u64>(), top }
    }

    /// The callers that sent most. It counts the share of requests that the rule times.
    pub fn busiest(self, limit: usize) -> Ranking {
        self.ranking(&self.state().busiest, limit)
    }

    fn ranking(self, hitters: &Mutex<Option<Box<HeavyHitters>>>, limit: usize) -> Ranking {
        let now = self.0.clock().now();
        hitters.lock().as_mut().map_or_else(Ranking::default, |hitters| {
            hitters.expire(now);
            Ranking { total: hitters.total(), top: hitters.top(limit) }
        })
    }

    /// Frees what has aged out. Call it now and then, since an idle rule has no request to do it.
    pub fn expire(self) {
        for hitters in [&self.state().refused, &self.state().busiest] {
            hitters.lock().take_if(|hitters| {
                hitters.expire(self.0.clock().now());
                hitters.total() == 0
            });
        }
        if self.state().blocks.get().is_some_and(|it| it.read().is_sweep_due(self.now())) {
            self.expire_blocks();
        }
    }
}

// Blocks and bans.
impl Callers<'_> {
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
            let until = now + crate::nanos(duration).div_ceil(1_000_000);
            table
                .block(key, fingerprint, until, is_ban, now)
                .then_some(true)
                .ok_or(BlockError::Full)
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
        let lifted = self
            .edit_blocks(|table, now| find(table, now).inspect(|entry| table.lift(*entry, now)));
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

    fn expire_blocks(self) {
        self.edit_blocks(BlockTable::sweep);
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
        clock.unix_start().saturating_add(clock.now()) / 1_000_000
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

    /// Sets the line by which this instance tells the others which policy it runs.
    pub fn set_own_version(self, line: Arc<str>) {
        *self.state().own_version.lock() = Some(line);
    }

    /// What [`set_own_version`](Self::set_own_version) was given.
    pub fn own_version(self) -> Option<Arc<str>> {
        self.state().own_version.lock().clone()
    }

    /// Notes the lines of all the instances, as the store has them.
    pub fn set_versions(self, lines: Arc<[String]>) {
        *self.state().versions.lock() = lines;
    }

    /// What [`set_versions`](Self::set_versions) was given.
    pub fn versions(self) -> Arc<[String]> {
        self.state().versions.lock().clone()
    }
}
