//! The limit on connections, and how they are asked to leave.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Waker};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::sync::futures::Notified;

pub(super) struct Seats {
    count: usize,
    taken: AtomicUsize,
    freed: Notify,
    /// Wakes connections that have no request under way, longest waiting first.
    wanted: Notify,
    draining: AtomicBool,
    drain_begun: Notify,
}

/// One open connection. It lives in the socket, and so lasts through an upgrade.
pub(super) struct Seat {
    seats: Arc<Seats>,
    load: Arc<AtomicUsize>,
}

impl Seats {
    pub(super) fn new(count: usize) -> Self {
        Self {
            count,
            taken: AtomicUsize::new(0),
            freed: Notify::new(),
            wanted: Notify::new(),
            draining: AtomicBool::new(false),
            drain_begun: Notify::new(),
        }
    }

    pub(super) fn taken(&self) -> usize {
        self.taken.load(SeqCst)
    }

    pub(super) fn are_all_taken(&self) -> bool {
        self.taken() >= self.count
    }

    /// Takes a seat, and counts it in a worker's `load`.
    pub(super) fn take(self: &Arc<Self>, load: &Arc<AtomicUsize>) -> Seat {
        self.taken.fetch_add(1, SeqCst);
        load.fetch_add(1, SeqCst);
        Seat { seats: self.clone(), load: load.clone() }
    }

    /// Asks an idle connection to leave, and waits a moment for any to go.
    pub(super) async fn make_room(&self) {
        let freed = self.freed.notified();
        self.wanted.notify_one();
        let _ = tokio::time::timeout(Duration::from_millis(20), freed).await;
        // If nobody was idle, the request must not wait for whoever is idle next.
        let _ = pin!(self.wanted.notified()).poll(&mut Context::from_waker(Waker::noop()));
    }

    /// Ends when an idle connection should give up its seat.
    pub(super) async fn wanted(&self) {
        let wanted = self.wanted.notified();
        if !self.draining.load(SeqCst) {
            wanted.await;
        }
    }

    /// Asks every connection to leave, and waits until they have.
    pub(super) async fn drain(&self) {
        self.draining.store(true, SeqCst);
        self.wanted.notify_waiters();
        self.drain_begun.notify_waiters();
        loop {
            let freed = self.freed.notified();
            if self.taken() == 0 {
                return;
            }
            freed.await;
        }
    }

    pub(super) fn watch_for_drain(&self) -> DrainWatch<'_> {
        let begun = Some(Box::pin(self.drain_begun.notified()));
        DrainWatch { seats: self, begun, registered: false }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.load.fetch_sub(1, SeqCst);
        self.seats.taken.fetch_sub(1, SeqCst);
        self.seats.freed.notify_waiters();
    }
}

/// Tells one task of the drain. Polling a `Notified` takes a lock that all threads share, so that
/// is done only once, and a flag is read from then on.
pub(super) struct DrainWatch<'a> {
    seats: &'a Seats,
    begun: Option<Pin<Box<Notified<'a>>>>,
    registered: bool,
}

impl DrainWatch<'_> {
    /// True once, when the drain has begun.
    pub(super) fn has_just_begun(&mut self, cx: &mut Context<'_>) -> bool {
        let Some(begun) = &mut self.begun else { return false };
        if !std::mem::replace(&mut self.registered, true) {
            let _ = begun.as_mut().poll(cx);
        }
        self.seats.draining.load(SeqCst) && self.begun.take().is_some()
    }
}
