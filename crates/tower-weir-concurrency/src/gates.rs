//! A gate for each key, in the bounded table.

use std::sync::Arc;
use std::sync::atomic::{Ordering::Acquire, fence};

use parking_lot::Mutex;
use tower_weir_core::key::KeyId;
use tower_weir_core::table::{KeyMap, KeyTable, Retain, Retention};
use tower_weir_core::{Nanos, Reporter};

use crate::bounds::Bounds;
use crate::gate::Gate;

pub(crate) struct Keyed(Arc<Gate<Bounds>>);

impl Retain for Keyed {
    fn retention(&self, _: Nanos) -> Retention {
        // A request takes its reference under the shard's lock, and keeps it until it has a slot.
        let is_referred_to = Arc::strong_count(&self.0) > 1;
        fence(Acquire);
        if is_referred_to || self.0.in_flight() > 0 { Retention::Pinned } else { Retention::Idle }
    }
}

#[derive(Debug)]
pub(crate) struct Gates {
    pub(crate) table: KeyTable<KeyMap<Keyed>>,
    /// What new gates are given.
    bounds: Mutex<Bounds>,
}

impl Gates {
    pub(crate) fn new(bounds: Bounds, max_keys: usize) -> Self {
        Self { table: KeyTable::new(max_keys, KeyMap::new), bounds: Mutex::new(bounds) }
    }

    /// The key's gate, unless the table is full of keys that hold slots.
    #[inline]
    pub(crate) fn get(&self, key: KeyId, reporter: &Arc<Reporter>) -> Option<Arc<Gate<Bounds>>> {
        let now = reporter.clock().now();
        self.table.with(key, now, |entries| {
            if let Some(known) = entries.touch(key) {
                return Some(known.0.clone());
            }
            let new = Keyed(Gate::new(self.bounds(), reporter));
            entries.insert(key, new, |keyed| keyed.retention(now)).map(|keyed| keyed.0.clone())
        })
    }

    pub(crate) fn bounds(&self) -> Bounds {
        *self.bounds.lock()
    }

    pub(crate) fn change_bounds(&self, change: impl FnOnce(&mut Bounds)) {
        change(&mut self.bounds.lock());
        // Read anew for each gate, so that the last of two racing changes reaches them all.
        self.for_each(|gate| gate.regulate(|bounds, _| *bounds = self.bounds()));
    }

    /// Visits every gate, outside the table's locks.
    pub(crate) fn for_each(&self, visit: impl FnMut(Arc<Gate<Bounds>>)) {
        let mut gates = Vec::new();
        self.table.for_each(|entries| gates.extend(entries.values().map(|keyed| keyed.0.clone())));
        gates.into_iter().for_each(visit);
    }
}
