//! One destination's state, and the calls that wait for it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tower_weir_core::{Clock, Nanos, Priority, Reason, Refusal};

use super::SECOND;
use super::in_flight::CallRecord;
use super::state::{Feedback, Hold, State};
use crate::destination::Idle;
use crate::fields::BucketScope;

/// Orders the waiters: by priority, and then by arrival.
type WaiterKey = (Reverse<Priority>, u64);

/// Decides when calls may be sent to one destination, or to one of its quota buckets.
#[derive(Debug)]
pub(super) struct SendQueue {
    max_wait: Nanos,
    locked: Mutex<Locked>,
}

#[derive(Debug, Default)]
struct Locked {
    state: State,
    /// Only the first waiter watches the state. The others sleep until they are first.
    waiters: BTreeMap<WaiterKey, Waker>,
    arrivals: u64,
    bucket_scope: Option<BucketScope>,
    /// The calls that were in flight when a destination first named a bucket, by number. Any of them
    /// may be for that bucket, so each is counted there too until it ends.
    presumed_in_bucket: BTreeMap<u64, SentCall>,
}

/// A call that has not been sent yet.
#[derive(Clone, Copy, Debug)]
pub(super) struct PendingCall {
    pub(super) priority: Priority,
    pub(super) arrived_at: Nanos,
    pub(super) deadline: Option<Nanos>,
}

impl SendQueue {
    pub(super) fn new(max_wait: Nanos) -> Self {
        Self { max_wait, locked: Mutex::default() }
    }

    /// Admits a call if it need not wait, and refuses it if waiting is of no use. `None` means that
    /// it should [`wait`](Self::wait).
    pub(super) fn try_admit(
        self: &Arc<Self>,
        call: PendingCall,
    ) -> Result<Option<SentCall>, Refusal> {
        let PendingCall { priority, arrived_at: now, .. } = call;
        let mut locked = self.locked.lock();
        if locked.state.sheds(priority, now) {
            return Err(Refusal::new(Reason::Overloaded, Duration::from_nanos(SECOND)));
        }
        let first_waiter = locked.waiters.keys().next();
        let is_behind = first_waiter.is_some_and(|&(Reverse(first), _)| first >= priority);
        match locked.state.hold(priority, self.max_wait, now) {
            None if !is_behind => Ok(Some(self.record_send(&mut locked, priority, now))),
            Some(hold) if hold.not_before > self.give_up_at(&locked, call) => {
                Err(hold.refusal(now))
            }
            _ => Ok(None),
        }
    }

    /// Admits a call whatever the state, which still counts it.
    pub(super) fn force_admit(self: &Arc<Self>, priority: Priority, now: Nanos) -> SentCall {
        self.record_send(&mut self.locked.lock(), priority, now)
    }

    /// Queues until the call may be sent.
    pub(super) async fn wait(
        self: &Arc<Self>,
        call: PendingCall,
        clock: &Clock,
    ) -> Result<SentCall, Refusal> {
        let waiter = Waiter::join(self, call.priority);
        let mut timer = pin!(sleep(Duration::ZERO));
        poll_fn(|cx| {
            loop {
                let mut locked = self.locked.lock();
                let now = clock.now();
                let give_up_at = self.give_up_at(&locked, call);
                let is_first = locked.waiters.keys().next() == Some(&waiter.key);
                let hold = locked.state.hold(call.priority, self.max_wait, now);
                let wake_at = match hold {
                    None if is_first => {
                        return Ok(self.record_send(&mut locked, call.priority, now)).into();
                    }
                    Some(hold) if hold.not_before > give_up_at => {
                        return Err(hold.refusal(now)).into();
                    }
                    _ if now >= give_up_at => return Err(waited_too_long(hold, now)).into(),
                    Some(hold) if is_first => hold.until.min(give_up_at),
                    _ => give_up_at,
                };
                locked.waiters.insert(waiter.key, cx.waker().clone());
                drop(locked);
                timer
                    .as_mut()
                    .reset(Instant::now() + Duration::from_nanos(wake_at.saturating_sub(now)));
                if timer.as_mut().poll(cx).is_pending() {
                    return Poll::Pending;
                }
            }
        })
        .await
    }

    /// A call that is sent with less time left than the server needs only wastes the quota.
    fn give_up_at(&self, locked: &Locked, call: PendingCall) -> Nanos {
        let last_useful =
            call.deadline.map(|deadline| deadline.saturating_sub(locked.state.latency()));
        call.arrived_at.saturating_add(self.max_wait).min(last_useful.unwrap_or(Nanos::MAX))
    }

    fn record_send(
        self: &Arc<Self>,
        locked: &mut Locked,
        priority: Priority,
        now: Nanos,
    ) -> SentCall {
        SentCall { queue: self.clone(), call: Some(locked.state.send(priority, now)) }
    }

    pub(super) fn bucket_scope(&self) -> Option<BucketScope> {
        self.locked.lock().bucket_scope
    }

    pub(super) fn waiting(&self) -> usize {
        self.locked.lock().waiters.len()
    }

    pub(super) fn is_paused(&self, now: Nanos) -> bool {
        self.locked.lock().state.paused_until().is_some_and(|until| now < until)
    }
}

fn waited_too_long(hold: Option<Hold>, now: Nanos) -> Refusal {
    let wait = hold.map_or(0, |hold| hold.until.saturating_sub(now));
    Refusal::new(Reason::WaitedTooLong, Duration::from_nanos(wait))
}

impl Idle for SendQueue {
    fn is_idle(&self, now: Nanos) -> bool {
        self.locked.lock().state.is_idle(now)
    }
}

impl Locked {
    fn wake_first(&self) {
        if let Some((_, waker)) = self.waiters.first_key_value() {
            waker.wake_by_ref();
        }
    }
}

/// A queued call. Dropping it leaves the queue and wakes whoever is then first.
struct Waiter<'a> {
    queue: &'a SendQueue,
    key: WaiterKey,
}

impl<'a> Waiter<'a> {
    fn join(queue: &'a SendQueue, priority: Priority) -> Self {
        let mut locked = queue.locked.lock();
        locked.arrivals += 1;
        let key = (Reverse(priority), locked.arrivals);
        locked.waiters.insert(key, Waker::noop().clone());
        Self { queue, key }
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let mut locked = self.queue.locked.lock();
        locked.waiters.remove(&self.key);
        locked.wake_first();
    }
}

/// A call in flight. Dropping it unanswered says that no word came from the server.
#[derive(Debug)]
pub(super) struct SentCall {
    queue: Arc<SendQueue>,
    call: Option<CallRecord>,
}

impl SentCall {
    /// Counts this call to a destination in the `bucket` that its response has named.
    pub(super) fn join_bucket(
        &self,
        bucket: &Arc<SendQueue>,
        scope: BucketScope,
        priority: Priority,
        now: Nanos,
    ) -> Self {
        let locked = &mut *self.queue.locked.lock();
        if locked.bucket_scope.replace(scope).is_none() {
            let presume =
                |call: CallRecord| (call.number, bucket.force_admit(call.priority, call.sent_at));
            locked.presumed_in_bucket = locked.state.in_flight().map(presume).collect();
        }
        match self.call.and_then(|call| locked.presumed_in_bucket.remove(&call.number)) {
            Some(presumed) if Arc::ptr_eq(&presumed.queue, bucket) => return presumed,
            Some(mut mistaken) => mistaken.withdraw(),
            None => {}
        }
        bucket.force_admit(priority, now)
    }

    /// Takes the call out of its queue without charging any quota: it never left, or it turns out
    /// to belong to another bucket.
    pub(super) fn withdraw(&mut self) {
        let Some(call) = self.call.take() else { return };
        let mut locked = self.queue.locked.lock();
        if let Some(mut presumed) = locked.presumed_in_bucket.remove(&call.number) {
            presumed.withdraw();
        }
        locked.state.withdraw(call);
        locked.wake_first();
    }

    pub(super) fn answer(&mut self, feedback: Feedback<'_>, now: Nanos) {
        let Some(call) = self.call.take() else { return };
        let mut locked = self.queue.locked.lock();
        locked.presumed_in_bucket.remove(&call.number);
        let was_paused = locked.state.paused_until().is_some();
        locked.state.on_answer(call, feedback, self.queue.max_wait, now);
        if !was_paused && locked.state.paused_until().is_some() {
            // Those who cannot wait that long should hear so now.
            locked.waiters.values().for_each(Waker::wake_by_ref);
        } else {
            locked.wake_first();
        }
    }
}

impl Drop for SentCall {
    fn drop(&mut self) {
        if let Some(call) = self.call {
            let mut locked = self.queue.locked.lock();
            locked.presumed_in_bucket.remove(&call.number);
            locked.state.on_silence(call);
            locked.wake_first();
        }
    }
}
