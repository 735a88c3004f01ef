//! The requests that wait for a slot, and the answers that they have yet to collect.
//!
//! Tenants take turns (fair queuing), and each tenant's waiters are served by adaptive LIFO (Ben
//! Maurer, "Fail at Scale", ACM Queue, 2015): oldest first while the queue drains, and newest first
//! once it is a *standing queue*, whose oldest waiters would be late whatever is done.

use std::task::Waker;

use slab::Slab;
use smallvec::SmallVec;
use tower_weir_core::key::KeyId;
use tower_weir_core::{Nanos, Priority, Reason, nanos};

use crate::Caller;
use crate::limits::Limits;
use crate::queue::{Order, Queue};

/// A growing backlog beyond this size, with a waiter older than this, is no passing burst.
const STANDING_BACKLOG: usize = 32;
const STANDING_AGE: Nanos = 100_000_000;
/// The fewest admissions that go newest first after a sign of a standing queue.
const MIN_LIFO_ADMISSIONS: usize = 8;

/// Tasks to wake once the lock is released.
pub(super) type Wakers = SmallVec<[Waker; 4]>;

pub(super) struct WaitEntry {
    pub(super) since: Nanos,
    /// When the caller itself stops waiting.
    pub(super) deadline: Nanos,
    pub(super) tenant: KeyId,
    pub(super) waker: Option<Waker>,
    /// `None` while it is in the queue. Then the tenant that its slot is counted against, or why
    /// it has no slot.
    pub(super) answer: Option<Result<KeyId, Reason>>,
}

/// Follows a queue from when it was last empty, to tell standing from draining.
#[derive(Default)]
struct Backlog {
    /// The length that the queue would have if nobody had left it unserved.
    size: usize,
    peak: usize,
    /// How many more admissions take the newest waiter. A queue that is long but steady, as with
    /// a fixed number of clients, runs out of these and starves nobody.
    lifo_admissions: usize,
}

#[derive(Default)]
pub(super) struct WaitQueue {
    pub(super) waiters: Slab<WaitEntry>,
    pub(super) wakers: Wakers,
    queue: Queue,
    backlog: Backlog,
}

impl WaitQueue {
    pub(super) fn len(&self) -> usize {
        self.queue.len()
    }

    /// Queues a caller, if need be in the place of a less important one, and gives its id.
    pub(super) fn push(&mut self, caller: Caller, now: Nanos, limits: &Limits) -> Option<u32> {
        self.backlog.size += 1;
        if self.backlog.size > self.backlog.peak {
            self.backlog.peak = self.backlog.size;
            self.check_standing(now, limits);
        }
        let Caller { priority, tenant, timeout } = caller;
        let displaced = if self.len() >= limits.max_queued() {
            Some(self.queue.less_important(priority, tenant)?)
        } else {
            None
        };
        let deadline = now.saturating_add(timeout.map_or(Nanos::MAX, nanos));
        let entry = WaitEntry { since: now, deadline, tenant, waker: None, answer: None };
        let id = self.waiters.insert(entry) as u32;
        self.queue.push(id, priority, tenant, self.order());
        if let Some(displaced) = displaced {
            self.refuse(displaced, Reason::QueueFull);
        }
        Some(id)
    }

    /// Refuses everyone who has waited as long as the limits allow.
    pub(super) fn expire(&mut self, now: Nanos, limits: &Limits) {
        for priority in Priority::ALL {
            while let Some(id) = self.queue.oldest(priority)
                && self.age(id, now) >= limits.max_wait()
            {
                self.refuse(id, Reason::WaitedTooLong);
            }
        }
    }

    /// The waiter whose turn it is, among the tenants that are `eligible`. Those past their own
    /// deadline are refused on the way.
    pub(super) fn next(&mut self, now: Nanos, eligible: impl Fn(KeyId) -> bool) -> Option<u32> {
        let mut first_skipped = None;
        loop {
            let id = self.queue.next(self.order()).filter(|&id| Some(id) != first_skipped)?;
            let entry = &self.waiters[id as usize];
            if now >= entry.deadline {
                self.refuse(id, Reason::WaitedTooLong);
            } else if eligible(entry.tenant) {
                return Some(id);
            } else {
                first_skipped.get_or_insert(id);
                self.queue.end_turn(id);
            }
        }
    }

    pub(super) fn admit(&mut self, id: u32, counted_against: KeyId) {
        self.backlog.size = self.backlog.size.saturating_sub(1);
        self.backlog.lifo_admissions = self.backlog.lifo_admissions.saturating_sub(1);
        self.queue.serve(id);
        self.answer(id, Ok(counted_against));
    }

    pub(super) fn refuse(&mut self, id: u32, reason: Reason) {
        self.queue.remove(id);
        self.answer(id, Err(reason));
    }

    pub(super) fn age(&self, id: u32, now: Nanos) -> Nanos {
        now.saturating_sub(self.waiters[id as usize].since)
    }

    /// Call it on a sign that the queue is not draining: its backlog grew, or a waiter gave up.
    pub(super) fn check_standing(&mut self, now: Nanos, limits: &Limits) {
        let mut too_old = limits.max_wait() / 2;
        if self.backlog.size > STANDING_BACKLOG {
            too_old = too_old.min(STANDING_AGE);
        }
        let mut oldest = Priority::ALL.into_iter().filter_map(|level| self.queue.oldest(level));
        if oldest.any(|id| self.age(id, now) > too_old) {
            self.backlog.lifo_admissions = self.len().max(MIN_LIFO_ADMISSIONS);
        }
    }

    fn order(&self) -> Order {
        if self.backlog.lifo_admissions > 0 { Order::NewestFirst } else { Order::OldestFirst }
    }

    fn answer(&mut self, id: u32, answer: Result<KeyId, Reason>) {
        let entry = &mut self.waiters[id as usize];
        entry.answer = Some(answer);
        self.wakers.extend(entry.waker.take());
        if self.len() == 0 {
            self.backlog = Backlog::default();
        }
    }
}
