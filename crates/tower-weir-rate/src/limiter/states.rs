//! The states of one shard's keys, each with the limits that give it meaning.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};
use tower_weir_core::Nanos;
use tower_weir_core::key::KeyId;
use tower_weir_core::table::{KeyCount, KeyMap, Retention};

use super::OWN_LIMITS_TTL;
use super::own_limits::OwnLimits;
use crate::algorithm::{AnyArithmetic, Attempt, Gcra, Increment};
use crate::{Limits, Meter};

/// A state that is not in the table.
pub(super) type Scratch = SmallVec<[u64; 4]>;

/// A key is in at most one of `plain` and `own`.
pub(super) struct States {
    /// The meter's algorithm, if it is a single GCRA, and its increment for a cost of 1.
    gcra: Option<(Gcra, Increment)>,
    /// The keys that have the meter's limits.
    plain: PlainStates,
    /// The keys whose requests bring their own limits.
    own: KeyMap<OwnLimits>,
    meter: Arc<Meter>,
}

impl States {
    pub(super) fn new(meter: Arc<Meter>, count: &Arc<KeyCount>) -> Self {
        let plain = PlainStates::new(&meter, count);
        Self { gcra: unit_gcra(&meter), plain, own: KeyMap::new(count), meter }
    }

    pub(super) fn empty_copy(&self) -> Self {
        Self::new(self.meter.clone(), self.own.count())
    }

    pub(super) fn meter(&self) -> &Meter {
        &self.meter
    }

    /// Decides the usual request: its key is known and its limits have not changed. `None` leaves
    /// any other to the general path.
    #[inline]
    pub(super) fn try_known_key(
        &mut self,
        key: KeyId,
        own: Option<&Limits>,
        now: Nanos,
        cost: u64,
    ) -> Option<Attempt> {
        if let Some(limits) = own {
            return self.try_with_own_limits(key, limits, now, cost);
        }
        let (Some((gcra, unit)), PlainStates::One(entries)) = (&self.gcra, &mut self.plain) else {
            return Some(self.meter.try_acquire(self.plain.touch(key)?, now, 0, cost));
        };
        let increment = if cost == 1 { *unit } else { gcra.increment(cost)? };
        let [word] = entries.touch(key)?;
        Some(gcra.apply(increment, word, now))
    }

    fn try_with_own_limits(
        &mut self,
        key: KeyId,
        limits: &Limits,
        now: Nanos,
        cost: u64,
    ) -> Option<Attempt> {
        let state = self.own.touch(key)?.state_if_under(limits)?;
        Some(match &**limits {
            [limit] => AnyArithmetic::new(limit, self.meter.epoch()).try_acquire(state, now, cost),
            _ => self.meter.with_limits(limits.clone()).try_acquire(state, now, 0, cost),
        })
    }

    /// Runs `act` on the key's meter and state. An unknown key gets a new state that is not kept.
    pub(super) fn with<T>(&mut self, key: KeyId, act: impl FnOnce(&Meter, &mut [u64]) -> T) -> T {
        if let Some(state) = self.plain.get(key) {
            return act(&self.meter, state);
        }
        match self.own.get(key) {
            Some(own) => act(&self.meter.with_limits(own.limits()), own.state()),
            None => act(&self.meter, &mut new_state(&self.meter)),
        }
    }

    /// As [`with`](Self::with), but it counts as a use of the key, and an unknown key is added.
    pub(super) fn update<T>(
        &mut self,
        key: KeyId,
        now: Nanos,
        act: impl FnOnce(&Meter, &mut [u64]) -> T,
    ) -> T {
        if let Some(state) = self.plain.touch(key) {
            return act(&self.meter, state);
        }
        if let Some(own) = self.own.touch(key) {
            return act(&self.meter.with_limits(own.limits()), own.state());
        }
        self.make_room(now);
        self.plain.insert(key, &self.meter, now, act)
    }

    pub(super) fn own_limits(&mut self, key: KeyId) -> Option<Limits> {
        Some(self.own.get(key)?.limits())
    }

    /// Whether the key has these limits of its own, or with `None` has the meter's.
    pub(super) fn has_limits(&mut self, key: KeyId, own: Option<&Limits>) -> bool {
        match (self.own.get(key), own) {
            (Some(stored), Some(limits)) => stored.state_if_under(limits).is_some(),
            (stored, own) => stored.is_none() && own.is_none(),
        }
    }

    /// Gives the key its own limits, or with `None` the meter's. It keeps what it has used.
    pub(super) fn assign(&mut self, key: KeyId, own: Option<&Limits>, now: Nanos) {
        let meter = self.meter.with_limits(own.unwrap_or(self.meter.limits()).clone());
        let state = self.converted(key, &meter, now);
        self.plain.remove(key);
        self.own.remove(key);
        let Some(limits) = own else {
            return self.update(key, now, |_, new| new[..state.len()].copy_from_slice(&state));
        };
        self.make_room(now);
        let idle_by = now.saturating_sub(OWN_LIMITS_TTL);
        let stored = OwnLimits::new(limits, &state);
        self.own.insert(key, stored, |own| own.retention(&meter, idle_by));
    }

    /// What the key's state would be under `new`.
    pub(super) fn converted(&mut self, key: KeyId, new: &Meter, now: Nanos) -> Scratch {
        let mut state = new_state(new);
        self.with(key, |old, old_state| {
            if !old.is_idle(old_state, now) {
                new.inherit(&mut state, old, old_state, now);
            }
        });
        state
    }

    /// Forgets what the key has used, but not its own limits.
    pub(super) fn reset(&mut self, key: KeyId) {
        self.plain.remove(key);
        if let Some(own) = self.own.get(key) {
            own.state().fill(0);
        }
    }

    pub(super) fn set_meter(&mut self, meter: Arc<Meter>, now: Nanos) {
        self.plain.convert(&self.meter, &meter, now);
        self.gcra = unit_gcra(&meter);
        self.meter = meter;
    }

    /// Follows a change of the system's date. Windows that are under way end when they were due to,
    /// and later ones line up with the new date.
    pub(super) fn set_date(&mut self, unix_start: Nanos) {
        let epoch = self.meter.epoch();
        if epoch.unix_start != unix_start {
            self.meter =
                Arc::new(Meter::new(self.meter.limits().clone(), epoch.created, unix_start));
        }
    }

    /// Drops idle keys, and returns how many keys it looked at.
    pub(super) fn sweep(&mut self, now: Nanos) -> usize {
        let idle_by = now.saturating_sub(OWN_LIMITS_TTL);
        self.plain.sweep(&self.meter, now)
            + self.own.sweep_by(|own| own.retention(&self.meter, idle_by))
    }

    /// In a full table, evicts from whichever kind of key is the more numerous. So a flood of
    /// anonymous keys does not push out customers' quotas.
    fn make_room(&mut self, now: Nanos) {
        if !self.own.is_table_full() {
            return;
        }
        if self.own.len() > self.plain.len() {
            self.own.evict(&|own| own.retention(&self.meter, now));
        } else {
            self.plain.evict(&self.meter, now);
        }
    }
}

fn unit_gcra(meter: &Meter) -> Option<(Gcra, Increment)> {
    let gcra = meter.sole_gcra()?;
    Some((gcra, gcra.increment(1)?))
}

fn new_state(meter: &Meter) -> Scratch {
    smallvec![0; meter.words()]
}

/// States of one meter, stored inline where they are short enough.
enum PlainStates {
    One(KeyMap<[u64; 1]>),
    Two(KeyMap<[u64; 2]>),
    Many(KeyMap<Box<[u64]>>),
}

trait Words: AsRef<[u64]> + AsMut<[u64]> {
    fn zeroed(length: usize) -> Self;
}

impl<const N: usize> Words for [u64; N] {
    fn zeroed(_: usize) -> Self {
        [0; N]
    }
}

impl Words for Box<[u64]> {
    fn zeroed(length: usize) -> Self {
        vec![0; length].into()
    }
}

/// Evaluates `$body` with the entries of whichever variant this is.
macro_rules! dispatch {
    ($states:expr, $entries:ident => $body:expr) => {
        match $states {
            PlainStates::One($entries) => $body,
            PlainStates::Two($entries) => $body,
            PlainStates::Many($entries) => $body,
        }
    };
}

/// Wraps `$entries` in the variant that fits the meter's states.
macro_rules! sized_for {
    ($meter:expr, $entries:expr) => {
        match $meter.words() {
            0 | 1 => PlainStates::One($entries),
            2 => PlainStates::Two($entries),
            _ => PlainStates::Many($entries),
        }
    };
}

impl PlainStates {
    fn new(meter: &Meter, count: &Arc<KeyCount>) -> Self {
        sized_for!(meter, KeyMap::new(count))
    }

    fn len(&self) -> usize {
        dispatch!(self, entries => entries.len())
    }

    fn get(&mut self, key: KeyId) -> Option<&mut [u64]> {
        dispatch!(self, entries => entries.get(key).map(AsMut::as_mut))
    }

    fn touch(&mut self, key: KeyId) -> Option<&mut [u64]> {
        dispatch!(self, entries => entries.touch(key).map(AsMut::as_mut))
    }

    /// Adds a key, with the state that `act` leaves. No state is pinned, so there is always room.
    fn insert<T>(
        &mut self,
        key: KeyId,
        meter: &Meter,
        now: Nanos,
        act: impl FnOnce(&Meter, &mut [u64]) -> T,
    ) -> T {
        dispatch!(self, entries => {
            let (state, result) = filled(meter, |state| act(meter, state));
            entries.insert(key, state, |state| retention(state, meter, now));
            result
        })
    }

    fn remove(&mut self, key: KeyId) {
        dispatch!(self, entries => drop(entries.remove(key)));
    }

    fn evict(&mut self, meter: &Meter, now: Nanos) {
        dispatch!(self, entries => entries.evict(&|state| retention(state, meter, now)));
    }

    fn sweep(&mut self, meter: &Meter, now: Nanos) -> usize {
        dispatch!(self, entries => entries.sweep_by(|state| retention(state, meter, now)))
    }

    fn convert(&mut self, old: &Meter, new: &Meter, now: Nanos) {
        *self = dispatch!(self, entries => sized_for!(new, entries.convert(|old_state| {
            filled(new, |state| new.inherit(state, old, old_state.as_ref(), now)).0
        })));
    }
}

/// A new state for `meter` after `fill` has run on it, and what `fill` returned.
fn filled<W: Words, T>(meter: &Meter, fill: impl FnOnce(&mut [u64]) -> T) -> (W, T) {
    let mut state = W::zeroed(meter.words());
    let result = fill(state.as_mut());
    (state, result)
}

fn retention(state: &impl Words, meter: &Meter, now: Nanos) -> Retention {
    if meter.is_idle(state.as_ref(), now) { Retention::Idle } else { Retention::Evictable }
}
