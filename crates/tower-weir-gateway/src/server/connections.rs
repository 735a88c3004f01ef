//! The open connections: their limit, and how they are asked to close.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};
use std::task::{Context, Waker};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::sync::futures::Notified;

pub(super) struct Connections {
    max: usize,
    open: AtomicUsize,
    closed: Notify,
    /// Wakes connections that have no request under way, the longest idle first.
    eviction: Notify,
    keeps_alive: AtomicBool,
    is_draining: AtomicBool,
    drain_begun: Notify,
}

/// Counts one open connection. It lives in the socket, and so lasts through an upgrade.
pub(super) struct Registration {
    pub(super) connections: Arc<Connections>,
    worker_load: Arc<AtomicUsize>,
}

impl Connections {
    pub(super) fn new(max: usize) -> Self {
        Self {
            max,
            open: AtomicUsize::new(0),
            closed: Notify::new(),
            eviction: Notify::new(),
            keeps_alive: AtomicBool::new(true),
            is_draining: AtomicBool::new(false),
            drain_begun: Notify::new(),
        }
    }

    pub(super) fn count(&self) -> usize {
        self.open.load(SeqCst)
    }

    pub(super) fn is_full(&self) -> bool {
        self.count() >= self.max
    }

    pub(super) fn register(self: &Arc<Self>, worker_load: &Arc<AtomicUsize>) -> Registration {
        self.open.fetch_add(1, SeqCst);
        worker_load.fetch_add(1, SeqCst);
        Registration { connections: self.clone(), worker_load: worker_load.clone() }
    }

    /// Asks an idle connection to close, and waits a moment for any to do so.
    pub(super) async fn evict_one(&self) {
        let closed = self.closed.notified();
        self.eviction.notify_one();
        let _ = tokio::time::timeout(Duration::from_millis(20), closed).await;
        // If none was idle, `Notify` has stored the request, which must not hit the next to be idle.
        let _ = pin!(self.eviction.notified()).poll(&mut Context::from_waker(Waker::noop()));
    }

    /// Ends when the idle connection that calls it should close.
    pub(super) async fn evicted(&self) {
        let evicted = self.eviction.notified();
        if !self.is_draining.load(SeqCst) {
            evicted.await;
        }
    }

    /// From now on each HTTP/1 response says `Connection: close`. Unlike closing an idle
    /// connection, that cannot cross with the client's next request.
    pub(super) fn end_keep_alive(&self) {
        self.keeps_alive.store(false, Relaxed);
    }

    pub(super) fn keeps_alive(&self) -> bool {
        self.keeps_alive.load(Relaxed)
    }

    /// Asks every connection to close once it has no request under way.
    pub(super) fn begin_drain(&self) {
        self.is_draining.store(true, SeqCst);
        self.eviction.notify_waiters();
        self.drain_begun.notify_waiters();
    }

    pub(super) async fn all_closed(&self) {
        loop {
            let closed = self.closed.notified();
            if self.count() == 0 {
                return;
            }
            closed.await;
        }
    }

    pub(super) fn watch_for_drain(&self) -> DrainWatch<'_> {
        let begun = Some(Box::pin(self.drain_begun.notified()));
        DrainWatch { connections: self, begun, has_waker: false }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.worker_load.fetch_sub(1, SeqCst);
        self.connections.open.fetch_sub(1, SeqCst);
        self.connections.closed.notify_waiters();
    }
}

/// Tells one task of the drain. Polling a `Notified` takes a lock that all threads share, so that
/// is done only once, and a flag is read from then on.
pub(super) struct DrainWatch<'a> {
    connections: &'a Connections,
    begun: Option<Pin<Box<Notified<'a>>>>,
    has_waker: bool,
}

impl DrainWatch<'_> {
    /// True once, when the drain has begun.
    pub(super) fn has_just_begun(&mut self, cx: &mut Context<'_>) -> bool {
        let Some(begun) = &mut self.begun else { return false };
        if !std::mem::replace(&mut self.has_waker, true) {
            let _ = begun.as_mut().poll(cx);
        }
        self.connections.is_draining.load(SeqCst) && self.begun.take().is_some()
    }
}
