//! The requests waiting at a gate, and the answers that they have yet to collect.

use std::task::Waker;

use slab::Slab;
use smallvec::SmallVec;
use tower_weir_core::{Nanos, Priority, Reason, nanos};

use super::{Rules, Standing};
use crate::Caller;
use crate::queue::{Order, Queue};

/// The fewest admissions for which a sign of a standing queue counts.
const SHORTEST_STAND: usize = 8;

/// A slot with the regulator's ticket, or why not.
pub(super) type Answer<T> = Result<Option<T>, Reason>;

/// Tasks to wake once the lock is released.
pub(super) type Wakers = SmallVec<[Waker; 4]>;

pub(super) struct Seat<T> {
    pub(super) since: Nanos,
    /// When the caller itself stops waiting.
    pub(super) deadline: Nanos,
    pub(super) priority: Priority,
    pub(super) waker: Option<Waker>,
    /// `None` while the seat is in the queue.
    pub(super) answer: Option<Answer<T>>,
}

/// Follows a queue from when it was last empty, to tell standing from draining.
#[derive(Default)]
struct Backlog {
    size: usize,
    peak: usize,
    /// How many more admissions take the newest waiter. A queue that is long but steady, as with
    /// a fixed number of clients, runs out of these and starves nobody.
    newest_first: usize,
}

pub(super) struct Line<T> {
    pub(super) seats: Slab<Seat<T>>,
    queue: Queue,
    backlog: Backlog,
}

impl<T> Line<T> {
    pub(super) fn new() -> Self {
        Self { seats: Slab::new(), queue: Queue::default(), backlog: Backlog::default() }
    }

    pub(super) fn queued(&self) -> usize {
        self.queue.len()
    }

    pub(super) fn backlog(&self) -> usize {
        self.backlog.size
    }

    /// Seats a caller, if need be in the place of a less important one.
    pub(super) fn join(
        &mut self,
        caller: Caller,
        now: Nanos,
        rules: &Rules,
        wakers: &mut Wakers,
    ) -> Result<u32, Reason> {
        self.backlog.size += 1;
        if self.backlog.size > self.backlog.peak {
            self.backlog.peak = self.backlog.size;
            self.check_standing(now, rules);
        }
        let Caller { priority, tenant, timeout } = caller;
        let displaced = (self.queued() >= rules.queue)
            .then(|| self.queue.less_important(priority, tenant).ok_or(Reason::QueueFull))
            .transpose()?;
        let deadline = now.saturating_add(timeout.map_or(Nanos::MAX, nanos));
        let seat = Seat { since: now, deadline, priority, waker: None, answer: None };
        let seat = self.seats.insert(seat) as u32;
        self.queue.push(seat, priority, tenant, self.order(rules));
        if let Some(displaced) = displaced {
            self.refuse(displaced, Reason::QueueFull, wakers);
        }
        Ok(seat)
    }

    /// Refuses everyone who has waited as long as the rules allow.
    pub(super) fn expire(&mut self, now: Nanos, rules: &Rules, wakers: &mut Wakers) {
        for (priority, patience) in Priority::ALL.into_iter().zip(rules.patience) {
            while let Some(seat) = self.queue.oldest(priority)
                && self.age(seat, now) >= patience
            {
                self.refuse(seat, rules.too_late, wakers);
            }
        }
    }

    /// The waiter whose turn it is. Those past their own deadline are refused on the way.
    pub(super) fn next(&mut self, now: Nanos, rules: &Rules, wakers: &mut Wakers) -> Option<u32> {
        loop {
            let seat = self.queue.next(self.order(rules))?;
            if now < self.seats[seat as usize].deadline {
                return Some(seat);
            }
            self.refuse(seat, Reason::WaitedTooLong, wakers);
        }
    }

    pub(super) fn admit(&mut self, seat: u32, ticket: Option<T>, wakers: &mut Wakers) {
        self.backlog.size = self.backlog.size.saturating_sub(1);
        self.backlog.newest_first = self.backlog.newest_first.saturating_sub(1);
        self.queue.serve(seat);
        self.answer(seat, Ok(ticket), wakers);
    }

    pub(super) fn refuse(&mut self, seat: u32, reason: Reason, wakers: &mut Wakers) {
        self.queue.remove(seat);
        self.answer(seat, Err(reason), wakers);
    }

    pub(super) fn age(&self, seat: u32, now: Nanos) -> Nanos {
        now.saturating_sub(self.seats[seat as usize].since)
    }

    /// Call it on a sign that the queue is not draining: its backlog grew, or a waiter gave up.
    pub(super) fn check_standing(&mut self, now: Nanos, rules: &Rules) {
        let Standing::Beyond { backlog, age, hopeless } = rules.standing else { return };
        let long = self.backlog.size > backlog;
        let stands = Priority::ALL.into_iter().zip(rules.patience).any(|(priority, patience)| {
            let oldest = self.queue.oldest(priority).map(|seat| self.age(seat, now));
            let too_old = hopeless.min(patience / 2);
            oldest.is_some_and(|oldest| oldest > too_old || (long && oldest > age))
        });
        if stands {
            self.backlog.newest_first = self.queued().max(SHORTEST_STAND);
        }
    }

    fn order(&self, rules: &Rules) -> Order {
        let stands = matches!(rules.standing, Standing::Always) || self.backlog.newest_first > 0;
        if stands { Order::NewestFirst } else { Order::OldestFirst }
    }

    fn answer(&mut self, seat: u32, answer: Answer<T>, wakers: &mut Wakers) {
        let seat = &mut self.seats[seat as usize];
        seat.answer = Some(answer);
        wakers.extend(seat.waker.take());
        if self.queued() == 0 {
            self.backlog = Backlog::default();
        }
    }
}
