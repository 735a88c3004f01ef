//! The decision on each request, and what a handle can change.

use std::sync::Arc;
use std::time::Duration;

use tower_weir_core::key::{Key, KeyId};
use tower_weir_core::{Admission, Gauges, Guard, Permit, Priority, Reason, Reporter, RequestHead};

use crate::Caller;
use crate::bounds::Bounds;
use crate::gate::{Entry, Gate, Slot, refusal, slots};
use crate::gates::Gates;

#[derive(Debug)]
pub(crate) enum Scope {
    Overall(Arc<Gate<Bounds>>),
    PerKey(Key, Arc<Gates>),
}

/// The slots of a [`ConcurrencyLayer`](crate::ConcurrencyLayer). Its handle has these methods.
#[derive(Debug)]
pub struct ConcurrencyGuard {
    pub(crate) scope: Scope,
    pub(crate) tenant: Option<Key>,
    pub(crate) reporter: Arc<Reporter>,
}

/// A held slot. Dropping it frees the slot.
#[derive(Debug, Default)]
#[must_use = "the slot is free again as soon as this is dropped"]
pub struct ConcurrencyPermit {
    _slot: Option<Slot<Bounds>>,
}

impl From<Slot<Bounds>> for ConcurrencyPermit {
    #[inline]
    fn from(slot: Slot<Bounds>) -> Self {
        Self { _slot: Some(slot) }
    }
}

impl Permit for ConcurrencyPermit {}

impl ConcurrencyGuard {
    /// The most requests in flight, for each key if there are keys.
    pub fn max(&self) -> usize {
        match &self.scope {
            Scope::Overall(gate) => gate.regulate(|bounds, _| bounds.max),
            Scope::PerKey(_, gates) => gates.bounds().max,
        }
    }

    /// Changes the limit. Requests beyond a lower one finish, and a higher one admits waiters.
    pub fn set_max(&self, max: usize) {
        self.change_bounds(|bounds| bounds.max = max);
    }

    /// Changes how many requests may wait. Those already waiting keep their places.
    pub fn set_queue(&self, queue: usize) {
        self.change_bounds(|bounds| bounds.queue = Some(queue));
    }

    /// Changes the longest wait.
    pub fn set_wait(&self, wait: Duration) {
        self.change_bounds(|bounds| bounds.wait = Some(wait));
    }

    pub(crate) fn change_bounds(&self, change: impl FnOnce(&mut Bounds)) {
        match &self.scope {
            Scope::Overall(gate) => gate.regulate(|bounds, _| change(bounds)),
            Scope::PerKey(_, gates) => gates.change_bounds(change),
        }
    }

    /// Uses the key's gate, unless the table has no room for it.
    pub(crate) fn with_gate<T>(
        &self,
        key: KeyId,
        use_gate: impl FnOnce(&Arc<Gate<Bounds>>) -> T,
    ) -> Option<T> {
        match &self.scope {
            Scope::Overall(gate) => Some(use_gate(gate)),
            Scope::PerKey(_, gates) => gates.get(key, &self.reporter).as_ref().map(use_gate),
        }
    }

    pub(crate) fn enter(&self, key: KeyId, caller: impl FnOnce() -> Caller) -> Entry<Bounds> {
        let entry = self.with_gate(key, |gate| match gate.try_enter() {
            Some(slot) => Entry::Admitted(slot),
            None if self.reporter.is_shadow() => enter_without_waiting(gate, &self.reporter),
            None => gate.queue(caller),
        });
        entry.unwrap_or_else(|| Entry::Refused(refusal(Reason::AtCapacity)))
    }

    #[inline(never)]
    fn admit_by_key(
        &self,
        request: &RequestHead<'_>,
        priority: Priority,
    ) -> Admission<ConcurrencyPermit> {
        let key = match &self.scope {
            Scope::Overall(_) => Ok(KeyId::EVERYONE),
            Scope::PerKey(key, _) => key.id(request),
        };
        let caller = || Caller::of(request, priority, self.tenant.as_ref());
        key.map_or_else(Entry::Refused, |key| self.enter(key, caller)).into_admission()
    }
}

/// In shadow mode those who would have waited run, so only the rest would have been refused.
fn enter_without_waiting(gate: &Gate<Bounds>, reporter: &Reporter) -> Entry<Bounds> {
    let (max, queue) = gate.regulate(|bounds, _| (bounds.max, bounds.queue()));
    let reason = if queue == 0 { Reason::AtCapacity } else { Reason::QueueFull };
    let slot = gate.enter_within(slots(max.saturating_add(queue)));
    slot.inspect(|_| reporter.record_delayed())
        .map_or_else(|| Entry::Refused(refusal(reason)), Entry::Admitted)
}

impl Guard for ConcurrencyGuard {
    type Permit = ConcurrencyPermit;

    #[inline]
    fn admit(&self, request: &RequestHead<'_>, priority: Priority) -> Admission<ConcurrencyPermit> {
        if let Scope::Overall(gate) = &self.scope
            && let Some(slot) = gate.try_enter()
        {
            return Admission::Admit(slot.into());
        }
        self.admit_by_key(request, priority)
    }

    fn gauges(&self) -> Gauges {
        let (mut in_flight, mut queued) = (0, 0);
        let mut count = |gate: &Gate<Bounds>| {
            let load = gate.regulate(|_, load| load);
            in_flight += load.in_flight as u64;
            queued += load.queued as u64;
        };
        let keys = match &self.scope {
            Scope::Overall(gate) => {
                count(gate);
                None
            }
            Scope::PerKey(_, gates) => {
                gates.for_each(|gate| count(&gate));
                Some(gates.table.keys() as u64)
            }
        };
        let limit = Some(self.max() as f64);
        Gauges {
            in_flight: Some(in_flight),
            queued: Some(queued),
            limit,
            keys,
            ..Gauges::default()
        }
    }
}
