//! One request's wait for a slot.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tower_weir_core::{Nanos, Reason};

use super::wait_queue::WaitEntry;
use super::{Semaphore, Slot};

/// The shortest sleep between a waiter's looks at the longest wait, which a handle may shorten.
const MIN_RECHECK: Nanos = 100_000_000;

/// A place in a semaphore's queue. Dropping it gives up the place, or the slot that it has won.
pub(crate) struct Waiter {
    semaphore: Arc<Semaphore>,
    /// `None` once the answer is collected.
    id: Option<u32>,
}

impl Waiter {
    pub(super) fn new(semaphore: Arc<Semaphore>, id: u32) -> Self {
        Self { semaphore, id: Some(id) }
    }

    /// Waits for the answer. It needs tokio's timer.
    pub(crate) async fn wait(mut self) -> Result<Slot, Reason> {
        let mut slept: Nanos = 0;
        loop {
            let sleep = self.check_timeout(slept);
            let answer = poll_fn(|cx| self.poll_answer(cx));
            if let Ok(answer) = tokio::time::timeout(Duration::from_nanos(sleep), answer).await {
                return answer;
            }
            slept = slept.saturating_add(sleep);
        }
    }

    /// Refuses this waiter if its time is up, and says how long to sleep before checking again.
    fn check_timeout(&self, slept: Nanos) -> Nanos {
        let Some(id) = self.id else { return 0 };
        self.semaphore.locked(|state, now| {
            let max_wait = self.semaphore.common.limits().max_wait();
            let queue = state.queue();
            // Counting the sleep as well ends the wait even if the layer's clock stands still.
            let waited = queue.age(id, now).max(slept);
            let entry = &queue.waiters[id as usize];
            let left = max_wait.min(entry.deadline - entry.since).saturating_sub(waited);
            if left == 0 && entry.answer.is_none() {
                queue.refuse(id, Reason::WaitedTooLong);
            }
            // Ever rarer checks keep a long queue cheap.
            left.min(MIN_RECHECK.max(waited / 2))
        })
    }

    fn poll_answer(&mut self, cx: &mut Context<'_>) -> Poll<Result<Slot, Reason>> {
        let Some(id) = self.id else { return Poll::Pending };
        let (entry, now) = ready!(self.semaphore.locked(|state, now| {
            let queue = state.queue();
            let entry = &mut queue.waiters[id as usize];
            if entry.answer.is_some() {
                return Poll::Ready((queue.waiters.remove(id as usize), now));
            }
            if !entry.waker.as_ref().is_some_and(|waker| waker.will_wake(cx.waker())) {
                // Dropping a waker can run any code, so the old one leaves with those to wake.
                queue.wakers.extend(entry.waker.replace(cx.waker().clone()));
            }
            Poll::Pending
        }));
        let slot = self.collect(&entry)?;
        Poll::Ready(if now < entry.deadline { Ok(slot) } else { Err(Reason::WaitedTooLong) })
    }

    fn collect(&mut self, entry: &WaitEntry) -> Result<Slot, Reason> {
        self.id = None;
        let counted_against = entry.answer.unwrap_or(Err(Reason::WaitedTooLong))?;
        Ok(Slot { semaphore: self.semaphore.clone(), counted_against })
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let Some(id) = self.id else { return };
        let entry = self.semaphore.locked(|state, now| {
            let queue = state.queue();
            if queue.waiters[id as usize].answer.is_none() {
                queue.check_standing(now, &self.semaphore.common.limits());
                queue.refuse(id, Reason::WaitedTooLong);
            }
            queue.waiters.remove(id as usize)
        });
        drop(self.collect(&entry));
    }
}
