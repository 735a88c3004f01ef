//! One shard's states, stored as tightly as their length allows.

use std::sync::Arc;

use tower_weir_core::Nanos;
use tower_weir_core::key::KeyId;
use tower_weir_core::table::{KeyCount, KeyMap, Retention};

use crate::Meter;

pub(super) enum States {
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

macro_rules! whichever {
    ($states:expr, $entries:ident => $body:expr) => {
        match $states {
            States::One($entries) => $body,
            States::Two($entries) => $body,
            States::Many($entries) => $body,
        }
    };
}

macro_rules! sized_for {
    ($meter:expr, $entries:expr) => {
        match $meter.words() {
            0 | 1 => States::One($entries),
            2 => States::Two($entries),
            _ => States::Many($entries),
        }
    };
}

impl States {
    pub(super) fn new(meter: &Meter, census: &Arc<KeyCount>) -> Self {
        sized_for!(meter, KeyMap::new(census))
    }

    pub(super) fn get(&mut self, key: KeyId) -> Option<&mut [u64]> {
        whichever!(self, entries => entries.get(key).map(AsMut::as_mut))
    }

    /// Runs `act` on the key's state, which is made if it is new, and notes that the key asked.
    pub(super) fn ask<T>(
        &mut self,
        key: KeyId,
        meter: &Meter,
        now: Nanos,
        act: impl FnOnce(&mut [u64]) -> T,
    ) -> T {
        whichever!(self, entries => match entries.touch(key) {
            Some(state) => act(state.as_mut()),
            None => insert(entries, key, meter, now, act),
        })
    }

    pub(super) fn remove(&mut self, key: KeyId) {
        whichever!(self, entries => drop(entries.remove(key)));
    }

    pub(super) fn sweep(&mut self, meter: &Meter, now: Nanos) -> usize {
        whichever!(self, entries => entries.sweep_by(|state| retention(state, meter, now)))
    }

    pub(super) fn convert(&mut self, old: &Meter, new: &Meter, now: Nanos) {
        *self = whichever!(self, entries => {
            sized_for!(new, entries.convert(|state| inherit(&state, old, new, now)))
        });
    }
}

fn insert<W: Words, T>(
    entries: &mut KeyMap<W>,
    key: KeyId,
    meter: &Meter,
    now: Nanos,
    act: impl FnOnce(&mut [u64]) -> T,
) -> T {
    let mut state = W::zeroed(meter.words());
    let result = act(state.as_mut());
    // No state is pinned, so there is always room.
    entries.insert(key, state, |state| retention(state, meter, now));
    result
}

fn inherit<W: Words>(old_state: &impl Words, old: &Meter, new: &Meter, now: Nanos) -> W {
    let mut state = W::zeroed(new.words());
    new.inherit(state.as_mut(), old, old_state.as_ref(), now);
    state
}

fn retention(state: &impl Words, meter: &Meter, now: Nanos) -> Retention {
    if meter.is_idle(state.as_ref(), now) { Retention::Idle } else { Retention::Evictable }
}
