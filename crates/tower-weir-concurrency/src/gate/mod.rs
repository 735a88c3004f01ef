//! Slots with a queue before them, shared by the concurrency limit and the load shedder.
//!
//! While a slot is free and nobody waits, taking and freeing it is one atomic operation each.
//! Everything else happens under the gate's lock.

mod count;
mod entry;
mod line;
mod locked;
mod post;
mod regulator;
mod waiter;

use std::any::Any;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tower_weir_core::{Nanos, Reason, Reporter};

pub use self::entry::{Entry, acquire, refusal};
use self::locked::{Locked, State};
use self::post::{AnyGate, Post};
pub use self::regulator::{Load, Regulator, Rules, Shortcut, Standing, slots};
pub use self::waiter::Waiter;
use crate::Caller;

/// A number of slots, set by a [`Regulator`], and a queue for them.
pub struct Gate<R: Regulator> {
    post: &'static Post,
    /// A packed [`Shortcut`]. A stale one admits by the limit of a moment ago.
    shortcut: AtomicU64,
    reporter: Arc<Reporter>,
    state: Mutex<State<R>>,
}

impl<R: Regulator> Gate<R> {
    /// A gate that reads the reporter's clock and tells it of delays and news.
    pub fn new(regulator: R, reporter: &Arc<Reporter>) -> Arc<Self> {
        Arc::new_cyclic(|gate: &Weak<Self>| Self {
            post: Post::occupy(gate.clone()),
            shortcut: regulator.shortcut().pack().into(),
            reporter: reporter.clone(),
            state: Mutex::new(State::new(regulator)),
        })
    }

    /// Takes a slot if one is free and nobody waits.
    #[inline]
    pub fn try_enter(&self) -> Option<Slot<R>> {
        let shortcut = self.shortcut();
        let serial = self.post.count.take(shortcut.limit)?;
        Some(if shortcut.tells(serial) { self.told_slot() } else { self.slot(None) })
    }

    /// Takes a slot whether or not anyone waits, if fewer than `limit` are held.
    pub fn enter_within(&self, limit: u32) -> Option<Slot<R>> {
        self.post.count.take_for_waiter(limit).then(|| self.told_slot())
    }

    /// Takes a place in the queue, or a slot if one has come free since
    /// [`try_enter`](Self::try_enter) failed. `caller` is asked only if there is a queue.
    pub fn queue(self: &Arc<Self>, caller: impl FnOnce() -> Caller) -> Entry<R> {
        if !self.shortcut().queues {
            return Entry::Refused(refusal(Reason::AtCapacity));
        }
        let caller = caller();
        let entry = self.locked(|locked| locked.join(self, caller));
        if let Entry::Queued(_) = entry {
            self.reporter.record_delayed();
        }
        entry
    }

    /// Reads or changes the regulator, and then applies its rules to those who wait.
    pub fn regulate<T>(&self, change: impl FnOnce(&mut R, Load) -> T) -> T {
        self.locked(|locked| {
            let load = locked.load();
            let result = change(locked.regulator(), load);
            locked.serve();
            result
        })
    }

    /// How many slots are held.
    pub(crate) fn in_flight(&self) -> u32 {
        self.post.count.held()
    }

    #[inline]
    fn shortcut(&self) -> Shortcut {
        Shortcut::unpack(self.shortcut.load(Relaxed))
    }

    #[inline]
    fn slot(&self, ticket: Option<R::Ticket>) -> Slot<R> {
        Slot { post: self.post, ticket }
    }

    #[inline(never)]
    fn told_slot(&self) -> Slot<R> {
        self.locked(|locked| self.slot(locked.admitted(None)))
    }

    fn release_ticket(&self, ticket: R::Ticket) {
        self.locked(|locked| {
            self.post.count.release();
            let load = locked.load();
            locked.regulator().ended(load, ticket);
            locked.serve();
        });
    }

    fn locked<T>(&self, act: impl FnOnce(&mut Locked<'_, R>) -> T) -> T {
        let mut state = self.state.lock();
        let mut locked = Locked::new(&mut state, &self.post.count, self.reporter.clock().now());
        let result = act(&mut locked);
        self.shortcut.store(locked.regulator().shortcut().pack(), Relaxed);
        let news = locked.regulator().news();
        let wakers = locked.finish();
        drop(state);
        wakers.into_iter().for_each(std::task::Waker::wake);
        if let Some(news) = news {
            self.reporter.emit(news);
        }
        result
    }
}

impl<R: Regulator> AnyGate for Gate<R> {
    fn serve(&self) {
        self.locked(|locked| locked.serve());
    }
}

impl<R: Regulator> Drop for Gate<R> {
    fn drop(&mut self) {
        self.post.vacate();
    }
}

impl<R: Regulator> fmt::Debug for Gate<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gate").field("in_flight", &self.in_flight()).finish_non_exhaustive()
    }
}

/// One of a gate's slots. Dropping it frees the slot.
pub struct Slot<R: Regulator> {
    post: &'static Post,
    /// What the regulator gets back with the slot, if it is following this request.
    pub ticket: Option<R::Ticket>,
}

impl<R: Regulator> Slot<R> {
    /// The time on the gate's clock, unless the gate is gone.
    #[inline(never)]
    pub fn now(&self) -> Option<Nanos> {
        Some(self.gate()?.reporter.clock().now())
    }

    fn gate(&self) -> Option<Arc<Gate<R>>> {
        (self.post.gate()? as Arc<dyn Any + Send + Sync>).downcast().ok()
    }

    #[inline(never)]
    fn release_with_ticket(&mut self) {
        match self.gate().zip(self.ticket.take()) {
            Some((gate, ticket)) => gate.release_ticket(ticket),
            None => self.post.release(),
        }
    }
}

impl<R: Regulator> Drop for Slot<R> {
    #[inline]
    fn drop(&mut self) {
        if self.ticket.is_some() { self.release_with_ticket() } else { self.post.release() }
    }
}

impl<R: Regulator> fmt::Debug for Slot<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Slot").finish_non_exhaustive()
    }
}
