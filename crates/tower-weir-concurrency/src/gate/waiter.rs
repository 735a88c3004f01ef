//! One request's wait at a gate.

use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tower_weir_core::{Nanos, Reason, Refusal};

use super::line::Seat;
use super::{Gate, Regulator, Slot, refusal};

/// A place in a gate's queue. Dropping it gives up the place, or the slot that it has won.
pub struct Waiter<R: Regulator> {
    gate: Arc<Gate<R>>,
    /// `None` once the answer is collected.
    seat: Option<u32>,
}

impl<R: Regulator> Waiter<R> {
    pub(super) fn new(gate: Arc<Gate<R>>, seat: u32) -> Self {
        Self { gate, seat: Some(seat) }
    }

    /// Waits for the answer. It needs tokio's timer.
    pub async fn wait(mut self) -> Result<Slot<R>, Refusal> {
        let mut slept: Nanos = 0;
        loop {
            let nap = self.review(slept);
            let answer = poll_fn(|cx| self.poll_answer(cx));
            if let Ok(answer) = tokio::time::timeout(Duration::from_nanos(nap), answer).await {
                return answer.map_err(refusal);
            }
            slept = slept.saturating_add(nap);
        }
    }

    /// Applies the rules as they are now, and says how long to sleep before doing so again.
    fn review(&self, slept: Nanos) -> Nanos {
        let Some(id) = self.seat else { return 0 };
        self.gate.locked(|locked| {
            let rules = locked.serve();
            let line = locked.state.line();
            // Counting the sleep as well ends the wait even if the layer's clock stands still.
            let waited = line.age(id, locked.now).max(slept);
            let seat = &line.seats[id as usize];
            let (longest, reason) = match rules.patience[seat.priority as usize] {
                patience if patience <= seat.deadline - seat.since => (patience, rules.too_late),
                _ => (seat.deadline - seat.since, Reason::WaitedTooLong),
            };
            if waited >= longest && seat.answer.is_none() {
                line.refuse(id, reason, &mut locked.wakers);
            }
            // Ever rarer reviews keep a long queue cheap; its newest waiters keep them prompt.
            longest.saturating_sub(waited).min(rules.review_after.max(waited / 2))
        })
    }

    fn poll_answer(&mut self, cx: &mut Context<'_>) -> Poll<Result<Slot<R>, Reason>> {
        let Some(id) = self.seat else { return Poll::Pending };
        let (seat, now) = std::task::ready!(self.gate.locked(|locked| {
            let seats = &mut locked.state.line().seats;
            let seat = &mut seats[id as usize];
            if seat.answer.is_some() {
                return Poll::Ready((seats.remove(id as usize), locked.now));
            }
            if !seat.waker.as_ref().is_some_and(|waker| waker.will_wake(cx.waker())) {
                // Dropping a waker can run any code, so the old one leaves with those to wake.
                locked.wakers.extend(seat.waker.replace(cx.waker().clone()));
            }
            Poll::Pending
        }));
        let in_time = now < seat.deadline;
        let answer = self.collect(seat);
        Poll::Ready(answer.and_then(|slot| in_time.then_some(slot).ok_or(Reason::WaitedTooLong)))
    }

    fn collect(&mut self, seat: Seat<R::Ticket>) -> Result<Slot<R>, Reason> {
        self.seat = None;
        seat.answer.unwrap_or(Err(Reason::WaitedTooLong)).map(|ticket| self.gate.slot(ticket))
    }
}

impl<R: Regulator> Drop for Waiter<R> {
    fn drop(&mut self) {
        let Some(id) = self.seat else { return };
        let seat = self.gate.locked(|locked| {
            let load = locked.load();
            let rules = locked.regulator().rules(load);
            let line = locked.state.line();
            if line.seats[id as usize].answer.is_none() {
                line.check_standing(locked.now, &rules);
                line.refuse(id, Reason::WaitedTooLong, &mut locked.wakers);
            }
            line.seats.remove(id as usize)
        });
        drop(self.collect(seat));
    }
}

impl<R: Regulator> fmt::Debug for Waiter<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Waiter").finish_non_exhaustive()
    }
}
