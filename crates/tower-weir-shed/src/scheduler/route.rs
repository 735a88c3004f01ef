//! One route: its window, and the requests that wait for it.

use std::sync::Arc;

use slab::Slab;
use tower_weir_concurrency::queue::Queue;
use tower_weir_core::Priority;

use super::CallId;
use crate::controller::Controller;

/// Handlers that keep a thread busy for this many seconds on average yield before they start.
/// The yield then adds 2% to their cost.
const WORTH_A_YIELD: f64 = 100e-6;
/// A longer time on a thread counts as this long, since the system may have paused the thread.
const MAX_BUSY: f64 = 5e-3;
/// About how many requests that average remembers.
const BUSY_SAMPLES: f64 = 32.0;

/// A request in a route's queue.
#[derive(Clone, Copy, Debug)]
pub(super) struct Waiter {
    pub(super) call: CallId,
    pub(super) arrived: f64,
}

#[derive(Debug)]
pub(super) struct Route {
    pub(super) name: Arc<str>,
    pub(super) controller: Controller,
    /// Orders the keys of `waiters`.
    pub(super) queue: Queue,
    pub(super) waiters: Slab<Waiter>,
    /// The requests that refer to this route, whether waiting, running or refused.
    pub(super) calls: usize,
    /// The requests that are running, with each sampled one counted for all that it stands for.
    pub(super) running: usize,
    pub(super) used_at: f64,
    /// Whether the last event about this route said that it is being shed.
    pub(super) announced: bool,
    mean_busy: f64,
}

impl Route {
    pub(super) fn new(name: Arc<str>, now: f64) -> Self {
        Self {
            controller: Controller::new(name.clone(), now),
            name,
            queue: Queue::default(),
            waiters: Slab::new(),
            calls: 0,
            running: 0,
            used_at: now,
            announced: false,
            mean_busy: 0.0,
        }
    }

    /// How long the oldest waiter has waited, or zero if there is none.
    pub(super) fn oldest_wait(&self, now: f64) -> f64 {
        let oldest = Priority::ALL.into_iter().filter_map(|priority| self.queue.oldest(priority));
        oldest.map(|place| now - self.waiters[place as usize].arrived).fold(0.0, f64::max)
    }

    pub(super) fn remove_waiter(&mut self, place: u32, was_served: bool) {
        if was_served {
            self.queue.serve(place);
        } else {
            self.queue.remove(place);
        }
        self.waiters.remove(place as usize);
        // A route that was once flooded should not keep the memory.
        if self.waiters.is_empty() && self.waiters.capacity() > super::SPARE_CAPACITY {
            self.queue = Queue::default();
            self.waiters = Slab::new();
        }
    }

    /// Records the seconds for which a request kept a thread busy.
    pub(super) fn record_busy(&mut self, busy: f64) {
        self.mean_busy += (busy.min(MAX_BUSY) - self.mean_busy) / BUSY_SAMPLES;
    }

    /// A handler that computes and never awaits has one request in flight for each thread, however
    /// long the backlog in tokio's run queue. If each yields first, that backlog is in flight too.
    pub(super) fn should_yield(&self) -> bool {
        self.mean_busy > WORTH_A_YIELD
    }
}
