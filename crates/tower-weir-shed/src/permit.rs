//! What a request holds while it waits and while it runs.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use http::Response;
use tokio::time::{Instant, sleep};
use tower_weir_core::{Outcome, Permit, Reason, Refusal};

use crate::controller::Ending;
use crate::scheduler::{CallId, Decision};
use crate::shared::Shared;

/// A request that the scheduler knows of. Dropping it ends the request, or takes it out of the queue.
#[derive(Debug)]
pub(crate) struct ScheduledCall {
    shared: Arc<Shared>,
    id: u32,
    /// The microseconds spent inside polls of the service's future.
    busy: u32,
    ending: Ending,
    should_yield: bool,
    counts_body: bool,
    is_streaming: bool,
}

impl ScheduledCall {
    pub(crate) fn new(shared: Arc<Shared>, id: CallId, counts_body: bool) -> Self {
        Self {
            shared,
            id: id as u32,
            busy: 0,
            ending: Ending::Left,
            should_yield: false,
            counts_body,
            is_streaming: false,
        }
    }

    pub(crate) fn start(mut self, should_yield: bool) -> LoadShedPermit {
        self.should_yield = should_yield;
        LoadShedPermit(Some(self))
    }

    /// Waits in the route's queue. It needs tokio's timer.
    pub(crate) async fn wait(self) -> Result<LoadShedPermit, Refusal> {
        let since = Instant::now();
        let mut timer = pin!(sleep(Duration::ZERO));
        let decided = poll_fn(|cx| {
            let slept = since.elapsed().as_secs_f64();
            let decision = self.shared.schedule(|scheduler, now| {
                scheduler.review(now, self.id as CallId, slept, cx.waker())
            });
            match decision {
                Decision::Start { should_yield } => Poll::Ready(Ok(should_yield)),
                Decision::Refuse(reason) => Poll::Ready(Err(refusal(reason))),
                Decision::Wait(seconds) => {
                    let pause = Duration::from_secs_f64(seconds).max(Duration::from_millis(1));
                    timer.as_mut().reset(Instant::now() + pause);
                    if timer.as_mut().poll(cx).is_ready() {
                        cx.waker().wake_by_ref();
                    }
                    Poll::Pending
                }
            }
        });
        let should_yield = decided.await?;
        Ok(self.start(should_yield))
    }

    fn micros(&self) -> u32 {
        (self.shared.reporter.clock().now() / 1_000) as u32
    }
}

impl Drop for ScheduledCall {
    fn drop(&mut self) {
        let busy = f64::from(self.busy) / 1e6;
        self.shared.schedule(|scheduler, now| {
            scheduler.finish(now, self.id as CallId, self.ending, busy);
        });
    }
}

/// Nobody knows when an overload will end, so a refusal names the least `Retry-After`.
pub(crate) fn refusal(reason: Reason) -> Refusal {
    Refusal::new(reason, Duration::from_secs(1))
}

/// A held slot. [`finish`](Self::finish) it; if it is only dropped, its caller is taken to have left.
// It is empty for a request that took the fast path around the scheduler.
#[derive(Debug, Default)]
#[must_use = "the slot is free again as soon as this is dropped"]
pub struct LoadShedPermit(Option<ScheduledCall>);

impl LoadShedPermit {
    /// Frees the slot, and tells the shedder how the work went.
    #[inline]
    pub fn finish(mut self, outcome: Outcome) {
        self.on_outcome(outcome);
    }
}

impl Permit for LoadShedPermit {
    #[inline]
    fn is_noop(&self) -> bool {
        self.0.is_none()
    }

    #[inline]
    fn needs_outcome(&self) -> bool {
        self.0.is_some()
    }

    #[inline]
    fn should_yield(&self) -> bool {
        self.0.as_ref().is_some_and(|call| call.should_yield)
    }

    // Subtracting the time before each poll and adding it after leaves the time spent inside.
    #[inline]
    fn before_poll(&mut self) {
        if let Some(call) = &mut self.0 {
            call.busy = call.busy.wrapping_sub(call.micros());
        }
    }

    #[inline]
    fn after_poll(&mut self) {
        if let Some(call) = &mut self.0 {
            call.busy = call.busy.wrapping_add(call.micros());
        }
    }

    #[inline]
    fn on_head<B>(&mut self, _: &mut Response<B>, outcome: Outcome) -> bool {
        let Some(call) = &mut self.0 else { return false };
        call.is_streaming = call.counts_body && outcome == Outcome::Success;
        call.is_streaming
    }

    #[inline]
    fn on_outcome(&mut self, outcome: Outcome) {
        if let Some(call) = &mut self.0 {
            call.ending = match outcome {
                Outcome::Success => Ending::Answered,
                Outcome::Failure => Ending::Failed,
                Outcome::Neither if call.is_streaming => Ending::Left,
                // A refusal from further in, or a call that a timer further in has cancelled.
                Outcome::Neither => Ending::Failed,
            };
        }
    }
}
