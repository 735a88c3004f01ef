//! One plan's shared limits: its settings, its keys, and the changes to a key that no one awaits.

use std::collections::VecDeque;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Weak};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tower_weir_core::key::{Key, KeyId};
use tower_weir_core::table::{KeyMap, KeyTable, Retain};
use tower_weir_core::{BuildError, Clock, Nanos, Refusal, RequestHead, nanos};

use super::key_state::KeyState;
use super::limit_set::LimitSet;
use super::maintenance::MaintenanceQueue;
use super::reply::{Reply, ReplyTo};
use super::{Digest, Op, Registration, Sharing, StoreRequest, SubmitError};
use crate::Limits;
use crate::limit::MAX_SPAN;
use crate::limiter::{Bounds, Receipt};

const RECENT_OWN_SETS: usize = 32;
/// A reload keeps the origin of the meter's time unless the date has moved by more than this.
const MAX_DATE_STEP: Nanos = 365 * 24 * 3_600 * 1_000_000_000;

/// What the plans of a shared layer have in common.
#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) sharing: Sharing,
    pub(crate) registration: Arc<Registration>,
    pub(crate) bounds: Bounds,
    /// Whether costs are corrected after the response, so that refunds are usual.
    pub(crate) settles: bool,
    /// Whether requests may bring limits of their own.
    pub(crate) has_limit_from: bool,
}

impl Settings {
    /// The same store, used to count the strikes of a ban: exactly, and locally in an outage.
    pub(crate) fn for_strikes(&self) -> Self {
        let sharing = Sharing::exact(self.sharing.store.clone(), self.sharing.assumed_instances);
        Self { sharing, settles: false, has_limit_from: false, ..self.clone() }
    }
}

/// A reload makes a new one that shares the old one's [`State`], and has no effect on the old one.
pub(crate) struct SharedLimiter {
    pub(super) this: Weak<Self>,
    reply_to: Arc<ReplyTo>,
    pub(super) settings: Settings,
    /// The plan's limits. A key's state is converted to them when the key is next used.
    pub(super) limits: ArcSwap<LimitSet>,
    pub(super) state: Arc<State>,
    pub(super) clock: Clock,
    store_clock: Clock,
    digest: Digest,
    /// The one key, if the layer has no keys.
    sole_key: Option<u64>,
}

/// What outlives a reload.
pub(super) struct State {
    keys: KeyTable<KeyMap<KeyState>>,
    recent_own_sets: Mutex<VecDeque<Arc<LimitSet>>>,
    /// The requests that may be given a later turn, or are waiting for one.
    pub(super) waiting: AtomicUsize,
    pub(super) maintenance: MaintenanceQueue,
}

/// Which limits a key's state is converted to before it is used.
#[derive(Clone, Copy)]
pub(super) enum WhichLimits<'a> {
    /// Those that a request brings, or with `None` the plan's.
    OfRequest(Option<&'a Limits>),
    /// Those that its last request brought, or else the plan's.
    Last,
    /// Those that it has, or these if it is new.
    Unchanged(&'a Arc<LimitSet>),
}

impl SharedLimiter {
    /// A limiter that goes on from what `old` knew of its keys, if they are the same keys.
    pub(crate) fn replacing(
        old: Option<&Self>,
        settings: Settings,
        plan: Option<&str>,
        limits: &Limits,
    ) -> Result<Arc<Self>, BuildError> {
        settings.sharing.check(limits)?;
        let rule = settings.registration.rule();
        let store_clock = settings.sharing.store.clock();
        let origin = store_clock.unix_start().saturating_sub(nanos(MAX_SPAN));
        let digest = Digest::new(rule, plan);
        let sole_key = settings.bounds.max_keys.is_none().then(|| digest.finish());
        let old = old.filter(|old| {
            let old_set = old.limits.load();
            old_set.rule == *rule
                && old.sole_key == sole_key
                && old_set.origin.abs_diff(origin) <= MAX_DATE_STEP
        });
        // The keys' times count from the old origin.
        let origin = old.map_or(origin, |old| old.limits.load().origin);
        let set = LimitSet::new(rule.clone(), origin, limits.clone())?;
        let new_state = || State {
            keys: KeyTable::new(settings.bounds.max_keys.unwrap_or(1), KeyMap::new),
            recent_own_sets: Mutex::default(),
            waiting: 0.into(),
            maintenance: MaintenanceQueue::default(),
        };
        let state = old.map_or_else(|| Arc::new(new_state()), |old| old.state.clone());
        Ok(Arc::new_cyclic(|this| Self {
            this: this.clone(),
            reply_to: Arc::new(ReplyTo { sender: this.clone(), state: Arc::downgrade(&state) }),
            clock: settings.registration.reporter().clock().clone(),
            settings,
            limits: ArcSwap::from_pointee(set),
            state,
            store_clock,
            digest,
            sole_key,
        }))
    }

    pub(crate) fn limits(&self) -> Limits {
        self.limits.load().meter.limits().clone()
    }

    /// Takes over from the limiter that it replaces.
    pub(crate) fn activate(&self) {
        self.settings.registration.activate();
        self.state.keys.set_max_keys(self.settings.bounds.max_keys.unwrap_or(1));
        self.take_over_maintenance();
    }

    pub(crate) fn set_limits(&self, limits: &Limits) -> Result<(), BuildError> {
        self.check(limits)?;
        self.limits.store(self.limits.load().with(limits, false)?);
        Ok(())
    }

    /// Reports the first limit that cannot be shared as this limiter's are.
    pub(crate) fn check(&self, limits: &Limits) -> Result<(), BuildError> {
        self.settings.sharing.check(limits)
    }

    /// The digest of a request's key.
    #[inline]
    pub(crate) fn key_in(
        &self,
        request: &RequestHead<'_>,
        key: Option<&Key>,
    ) -> Result<u64, Refusal> {
        let Some(key) = key else { return Ok(self.key_of(&())) };
        let mut digest = self.digest.clone();
        key.write(request, &mut digest)?;
        Ok(digest.finish())
    }

    /// The digest of a key's value.
    pub(crate) fn key_of(&self, value: &(impl Hash + ?Sized)) -> u64 {
        self.sole_key.unwrap_or_else(|| self.digest.of(value))
    }

    /// Charges or refunds the difference between what was charged and the true cost.
    pub(crate) fn settle(&self, key: u64, receipt: Receipt, cost: u64) {
        if cost < receipt.cost {
            self.update(key, Op::Refund { cost: receipt.cost - cost, at: receipt.at });
        } else {
            self.charge(key, cost - receipt.cost);
        }
    }

    /// Counts `cost` whether or not it fits.
    pub(crate) fn charge(&self, key: u64, cost: u64) {
        if cost > 0 {
            self.update(key, Op::Charge { cost });
        }
    }

    pub(crate) fn reset(&self, key: u64) {
        self.update(key, Op::Reset);
    }

    /// Changes the key's counts: here at once, and in the store in the background.
    pub(super) fn update(&self, key: u64, op: Op) {
        let set = self.with_synced_key(key, WhichLimits::Last, |state, now| {
            let time = state.cached.time(now);
            match op {
                Op::Charge { cost } if !self.is_reachable(key) => {
                    state.charge_share(time, cost, cost, self.instances());
                    return None;
                }
                Op::Refund { cost, at } | Op::Cancel { cost, at } => {
                    let lease = state.lease.as_mut();
                    if lease.is_some_and(|lease| lease.put_back(now, at, cost))
                        || state.refund_share(now, cost, at)
                    {
                        return None;
                    }
                }
                // The store is about to forget that the tokens were paid for.
                Op::Reset => {
                    state.lease = None;
                    state.debt = None;
                }
                _ => {}
            }
            state.cached.counts.apply(&state.set, time, op);
            Some(state.set.clone())
        });
        if let Some(set) = set {
            self.send_or_defer(key, &set, [op]);
        }
    }

    /// Sends operations that no one waits for. Those that the store does not take are sent later.
    pub(super) fn send_or_defer(
        &self,
        key: u64,
        set: &Arc<LimitSet>,
        ops: impl IntoIterator<Item = Op>,
    ) {
        if set.params.is_empty() {
            return;
        }
        let is_sent = |op: &Op| self.submit(key, set.clone(), *op, None).is_ok();
        for op in ops.into_iter().skip_while(is_sent) {
            self.with_key(key, WhichLimits::Last, |state, _| state.defer(op));
        }
    }

    pub(super) fn submit(
        &self,
        key: u64,
        set: Arc<LimitSet>,
        op: Op,
        caller: Option<oneshot::Sender<Reply>>,
    ) -> Result<(), SubmitError> {
        self.settings.sharing.store.submit(StoreRequest {
            reply_to: &self.reply_to,
            set,
            key,
            op,
            caller,
        })
    }

    /// Runs `act` on the key's state, which is made if it is new.
    #[inline]
    pub(super) fn with_key<T>(
        &self,
        key: u64,
        which: WhichLimits<'_>,
        act: impl FnOnce(&mut KeyState, Nanos) -> T,
    ) -> T {
        // Anyone can work a digest out, so it is hashed again before it picks a place in the table.
        let id = KeyId::of(&key);
        let now = self.clock.now();
        let new_state = || {
            let unix_time = self.store_clock.unix_start().saturating_add(self.store_clock.now());
            let set = if let WhichLimits::Unchanged(set) = which {
                set.clone()
            } else {
                self.limits.load_full()
            };
            KeyState::new(set, now, unix_time)
        };
        // Stands in if the table is full of keys that hold leases.
        let mut stand_in = None;
        let mut shard = self.state.keys.lock(id, now);
        let state = match shard.touch(id) {
            Some(state) => state,
            None => match shard.insert(id, new_state(), |state| state.retention(now)) {
                Some(state) => state,
                None => stand_in.insert(new_state()),
            },
        };
        self.convert_key(state, which);
        let result = act(state, now);
        if !state.is_queued && state.needs_maintenance(now) {
            state.is_queued = true;
            drop(shard);
            self.queue_for_maintenance(key);
        }
        result
    }

    /// As [`with_key`](Self::with_key), but first sends the key's debt if the store can be reached.
    #[inline]
    pub(super) fn with_synced_key<T>(
        &self,
        key: u64,
        which: WhichLimits<'_>,
        act: impl FnOnce(&mut KeyState, Nanos) -> T,
    ) -> T {
        let mut debt = None;
        let result = self.with_key(key, which, |state, now| {
            if state.debt.is_some() && self.is_reachable(key) {
                debt = Some((state.set.clone(), state.take_debt(now)));
            }
            act(state, now)
        });
        if let Some((set, ops)) = debt {
            self.send_or_defer(key, &set, ops);
        }
        result
    }

    /// Runs `act` on the key's state if it has one, without counting that as a use.
    pub(super) fn with_known_key<T>(
        &self,
        key: u64,
        act: impl FnOnce(&mut KeyState, Nanos) -> T,
    ) -> Option<T> {
        let id = KeyId::of(&key);
        let now = self.clock.now();
        self.state.keys.lock(id, now).get(id).map(|state| act(state, now))
    }

    #[inline]
    fn convert_key(&self, state: &mut KeyState, which: WhichLimits<'_>) {
        let own = match which {
            WhichLimits::Unchanged(_) => return,
            WhichLimits::Last if state.set.is_own => return,
            WhichLimits::Last | WhichLimits::OfRequest(None) => None,
            WhichLimits::OfRequest(Some(own))
                if state.set.is_own && state.set.meter.limits() == own =>
            {
                return;
            }
            WhichLimits::OfRequest(Some(own)) => self.own_set(own),
        };
        let plan = self.limits.load();
        let wanted = own.as_ref().unwrap_or(&plan);
        if !Arc::ptr_eq(&state.set, wanted) {
            state.change_limits(wanted.clone());
        }
    }

    /// Keys with the same limits of their own mostly share one set, which is some hundred bytes.
    /// `None` if they cannot be shared, which the layer has checked.
    pub(super) fn own_set(&self, limits: &Limits) -> Option<Arc<LimitSet>> {
        let mut recent = self.state.recent_own_sets.lock();
        if let Some(set) = recent.iter().find(|set| set.meter.limits() == limits) {
            return Some(set.clone());
        }
        let set = self.limits.load().with(limits, true).ok()?;
        recent.truncate(RECENT_OWN_SETS - 1);
        recent.push_front(set.clone());
        Some(set)
    }

    pub(super) fn is_reachable(&self, key: u64) -> bool {
        self.settings.sharing.store.is_reachable(key)
    }

    /// How many instances share the rule: as last counted, or else as assumed.
    #[inline]
    pub(super) fn instances(&self) -> u64 {
        self.settings.registration.instances().unwrap_or(self.settings.sharing.assumed_instances)
    }

    pub(crate) fn outage_mode(&self) -> super::OnOutage {
        self.settings.sharing.outage_mode()
    }

    pub(crate) fn is_store_up(&self) -> bool {
        self.settings.registration.is_store_up()
    }

    /// How many keys it holds, if it has keys.
    pub(crate) fn keys(&self) -> Option<u64> {
        self.sole_key.is_none().then(|| self.state.keys.keys() as u64)
    }
}

impl fmt::Debug for SharedLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SharedLimiter").field(&self.settings.sharing).finish()
    }
}
