//! A counting semaphore with a wait queue.
//!
//! While slots are plentiful and nobody waits, one is taken and freed without a lock. Everything
//! else happens under the semaphore's lock. It is not tokio's, whose queue is first in, first out
//! and knows nothing of priorities or tenants.

mod counter;
mod fair_share;
mod wait_queue;
mod waiter;

use std::fmt;
use std::sync::Arc;
use std::task::Waker;

use crossbeam_utils::atomic::AtomicCell;
use parking_lot::Mutex;
use tower_weir_core::key::KeyId;
use tower_weir_core::{Nanos, Reason, Reporter};

use self::counter::Counter;
use self::fair_share::FairShare;
pub(crate) use self::fair_share::uncounted_slots;
use self::wait_queue::WaitQueue;
pub(crate) use self::waiter::Waiter;
use crate::Caller;
use crate::limits::Limits;

/// An unused queue with room for more waiters than this gives its memory back.
const MAX_IDLE_CAPACITY: usize = 1024;

/// What all the semaphores of a layer, and of the layers that replace it, have in common.
#[derive(Debug)]
pub(crate) struct Common {
    pub(crate) reporter: Arc<Reporter>,
    /// The limits under which waiters are served: those of the layer that was activated last.
    pub(crate) limits: AtomicCell<Limits>,
}

impl Common {
    fn limits(&self) -> Limits {
        self.limits.load()
    }
}

pub(crate) struct Semaphore {
    counter: Counter,
    common: Arc<Common>,
    state: Mutex<State>,
}

/// Both parts are made when first needed, so that a semaphore for each key stays small.
#[derive(Default)]
struct State {
    queue: Option<Box<WaitQueue>>,
    shares: Option<Box<FairShare>>,
}

/// A semaphore's answer to a request.
pub(crate) enum AcquireResult {
    Admitted(Slot),
    Queued(Waiter),
    Refused(Reason),
}

impl Semaphore {
    pub(crate) fn new(common: Arc<Common>) -> Arc<Self> {
        Arc::new(Self { counter: Counter::default(), common, state: Mutex::default() })
    }

    /// Takes a slot that is counted against no tenant, if fewer than `limit` are held and nobody
    /// waits.
    #[inline]
    pub(crate) fn try_acquire(self: &Arc<Self>, limit: u32) -> Option<Slot> {
        let slot = || Slot { semaphore: self.clone(), counted_against: KeyId::EVERYONE };
        self.counter.take(limit).then(slot)
    }

    /// Takes a slot or, if the limits allow a queue, a place in it.
    pub(crate) fn acquire(
        self: &Arc<Self>,
        limits: &Limits,
        caller: impl FnOnce() -> Caller,
    ) -> AcquireResult {
        let may_queue = limits.max_queued() > 0;
        if !may_queue && self.held() >= limits.slots() {
            return AcquireResult::Refused(Reason::AtCapacity);
        }
        let caller = caller();
        if caller.tenant == KeyId::EVERYONE
            && let Some(slot) = self.try_acquire(limits.slots())
        {
            return AcquireResult::Admitted(slot);
        }
        self.locked(|state, now| {
            // From here on, every release takes the lock and serves the queue.
            self.counter.set_queued(true);
            let is_next = self.serve(state, now);
            let free = limits.slots().saturating_sub(self.held());
            if is_next
                && state.shares.as_ref().is_none_or(|shares| shares.allows(caller.tenant, free))
                && self.counter.take_ignoring_queue(limits.slots())
            {
                let shares = state.shares.get_or_insert_default();
                let counted_against = shares.add(caller.tenant, limits.slots());
                return AcquireResult::Admitted(Slot { semaphore: self.clone(), counted_against });
            }
            if !may_queue {
                return AcquireResult::Refused(Reason::AtCapacity);
            }
            match state.queue().push(caller, now, limits) {
                Some(id) => AcquireResult::Queued(Waiter::new(self.clone(), id)),
                None => AcquireResult::Refused(Reason::QueueFull),
            }
        })
    }

    /// Applies the limits in [`Common`] to those who wait.
    pub(crate) fn serve_waiters(&self) {
        self.locked(|state, now| self.serve(state, now));
    }

    pub(crate) fn held(&self) -> u32 {
        self.counter.held()
    }

    pub(crate) fn queued(&self) -> usize {
        self.state.lock().queued()
    }

    /// Refuses the waiters that are out of time, and gives free slots to the others. Returns
    /// whether nobody is left who could take a slot.
    fn serve(&self, state: &mut State, now: Nanos) -> bool {
        let Some(queue) = &mut state.queue else { return true };
        let shares = state.shares.get_or_insert_default();
        let limits = self.common.limits();
        queue.expire(now, &limits);
        loop {
            let free = limits.slots().saturating_sub(self.held());
            let Some(id) = queue.next(now, |tenant| shares.allows(tenant, free)) else {
                return true;
            };
            if !self.counter.take_ignoring_queue(limits.slots()) {
                return false;
            }
            queue.admit(id, shares.add(queue.waiters[id as usize].tenant, limits.slots()));
        }
    }

    /// Runs `act` under the lock, and then wakes the waiters that it answered.
    fn locked<T>(&self, act: impl FnOnce(&mut State, Nanos) -> T) -> T {
        let mut state = self.state.lock();
        let result = act(&mut state, self.common.reporter.clock().now());
        self.counter.set_queued(state.queued() > 0);
        let wakers = state.queue.as_mut().map(|queue| std::mem::take(&mut queue.wakers));
        state
            .queue
            .take_if(|it| it.waiters.is_empty() && it.waiters.capacity() > MAX_IDLE_CAPACITY);
        drop(state);
        wakers.into_iter().flatten().for_each(Waker::wake);
        result
    }

    #[inline(never)]
    fn release_counted(&self, tenant: KeyId) {
        self.locked(|state, now| {
            state.shares.get_or_insert_default().remove(tenant);
            self.counter.release();
            self.serve(state, now);
        });
    }
}

impl State {
    fn queue(&mut self) -> &mut WaitQueue {
        self.queue.get_or_insert_default()
    }

    fn queued(&self) -> usize {
        self.queue.as_ref().map_or(0, |queue| queue.len())
    }
}

impl fmt::Debug for Semaphore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Semaphore").field("held", &self.held()).finish_non_exhaustive()
    }
}

/// One of a semaphore's slots. Dropping it frees the slot.
#[derive(Debug)]
pub(crate) struct Slot {
    semaphore: Arc<Semaphore>,
    /// The tenant whose fair share it is part of, or [`KeyId::EVERYONE`].
    counted_against: KeyId,
}

impl Drop for Slot {
    #[inline]
    fn drop(&mut self) {
        if self.counted_against != KeyId::EVERYONE {
            self.semaphore.release_counted(self.counted_against);
        } else if self.semaphore.counter.release() {
            self.semaphore.serve_waiters();
        }
    }
}
