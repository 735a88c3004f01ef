//! The callers of a rule that has a key: who is refused most, who is busiest, and who is shut out.
//!
//! The state lives in the rule's [`Reporter`], so it outlasts a reload. A request pays for none of
//! it until a monitor watches the rule or a key is blocked.

mod blocking;
mod blocks;
mod fingerprint;
mod frequent;
mod note;
mod operate;
mod resolve;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;

pub use self::blocking::BlockError;
use self::blocks::Blocks;
pub use self::blocks::{Block, BlockEntry, BlockStore};
pub use self::fingerprint::Fingerprint;
use self::frequent::HeavyHitters;
pub use self::note::{NotedRefusal, RefusalNote};
pub use self::operate::{KeyUsage, LimitUsage, Operable, Pending};
pub use self::resolve::ResolveError;
use crate::key::{Key, KeyId, KeyRecord};
use crate::report::Switch;
use crate::{Refusal, RefusalResponse, Reporter, RequestHead};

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
    /// Kept here until `blocks` is made, since most shared rules never block a key.
    store: Mutex<Option<Arc<dyn BlockStore>>>,
    /// The host and policy version of this instance.
    own_version: Mutex<Option<Arc<str>>>,
    /// The `own_version` of each instance that shares the rule.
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
    /// Counts a sample of requests towards the busiest callers, and refuses a key that is blocked.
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
        self.expire_blocks();
    }
}

// The policy version of each instance, which the store of a shared rule exchanges.
impl Callers<'_> {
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
