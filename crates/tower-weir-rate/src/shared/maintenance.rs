//! Work that no request prompts: giving back leases that have expired, and sending debts.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tower_weir_core::Nanos;

use super::SharedLimiter;

/// One run visits at most this many keys, which also paces the debts that follow a long outage.
const MAX_KEYS_PER_RUN: usize = 4_096;

/// The keys that hold a lease or a debt.
#[derive(Default)]
pub(super) struct MaintenanceQueue(Mutex<Queue>);

#[derive(Default)]
struct Queue {
    keys: VecDeque<u64>,
    /// The limiter that was activated last. The work is done under its settings, in its store.
    active: Weak<SharedLimiter>,
    /// Whether that limiter's store has a [`Maintenance`] task for it.
    is_scheduled: bool,
}

impl MaintenanceQueue {
    pub(super) fn active_limiter(&self) -> Option<Arc<SharedLimiter>> {
        self.0.lock().active.upgrade()
    }
}

/// Gives the active limiter's store a task, if there is work and it has none.
fn schedule(mut queue: MutexGuard<'_, Queue>) {
    if queue.is_scheduled || queue.keys.is_empty() {
        return;
    }
    let Some(limiter) = queue.active.upgrade() else { return };
    queue.is_scheduled = true;
    drop(queue);
    limiter.settings.sharing.store.maintain(Maintenance(limiter.this.clone()));
}

/// A layer's background work, for its store to run. An idle or replaced layer has none.
pub struct Maintenance(Weak<SharedLimiter>);

impl Maintenance {
    /// How often it should run.
    pub const INTERVAL: Duration = Duration::from_millis(50);

    /// Does what is due, and says whether to run it again. This may submit requests to the store.
    pub fn run(&self) -> bool {
        let Some(limiter) = self.0.upgrade().filter(|it| it.is_active()) else { return false };
        limiter.maintain(MAX_KEYS_PER_RUN, limiter.clock.now());
        let mut queue = limiter.state.maintenance.0.lock();
        if !queue.active.ptr_eq(&self.0) {
            // Its successor took over during the run, and may have found the queue empty.
            schedule(queue);
            return false;
        }
        queue.is_scheduled = !queue.keys.is_empty();
        queue.is_scheduled
    }
}

impl SharedLimiter {
    pub(super) fn queue_for_maintenance(&self, key: u64) {
        let mut queue = self.state.maintenance.0.lock();
        queue.keys.push_back(key);
        schedule(queue);
    }

    /// Makes this the active limiter. The task of the one before ends at its next run.
    pub(super) fn take_over_maintenance(&self) {
        let mut queue = self.state.maintenance.0.lock();
        if !queue.active.ptr_eq(&self.this) {
            queue.active = self.this.clone();
            queue.is_scheduled = false;
            schedule(queue);
        }
    }

    fn is_active(&self) -> bool {
        self.state.maintenance.0.lock().active.ptr_eq(&self.this)
    }

    /// Visits up to `max_keys` of the queue, and gives back the leases that expire by `horizon`.
    fn maintain(&self, max_keys: usize, horizon: Nanos) {
        let mut keys: Vec<u64> = {
            let queued = &mut self.state.maintenance.0.lock().keys;
            queued.drain(..max_keys.min(queued.len())).collect()
        };
        keys.retain(|&key| {
            let visit = self.with_known_key(key, |state, now| {
                state.expire_lease(horizon);
                let ops = if self.is_reachable(key) { state.take_debt(now) } else { Vec::new() };
                state.is_queued = state.needs_maintenance(now);
                (state.set.clone(), ops, state.is_queued)
            });
            let Some((set, ops, stays_queued)) = visit else { return false };
            self.send_or_defer(key, &set, ops);
            stays_queued
        });
        self.state.maintenance.0.lock().keys.extend(keys);
    }
}

impl Drop for SharedLimiter {
    fn drop(&mut self) {
        // Unless another has taken over, this is the last chance to give leases back and pay debts.
        if self.is_active() {
            self.maintain(usize::MAX, Nanos::MAX);
        }
    }
}

impl fmt::Debug for Maintenance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Maintenance").finish_non_exhaustive()
    }
}
