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
use super::in_flight::Call;
use super::state::{Feedback, Hold, State};
use crate::destination::Idle;
use crate::fields::BucketScope;

/// A waiter's place in the queue: by priority, and then by arrival.
type Place = (Reverse<Priority>, u64);

#[derive(Debug)]
pub(super) struct Gate {
    max_wait: Nanos,
    locked: Mutex<Locked>,
}

#[derive(Debug, Default)]
struct Locked {
    state: State,
    /// Only the first waiter watches the state. The others sleep until they are first.
    waiters: BTreeMap<Place, Waker>,
    arrivals: u64,
    bucket_scope: Option<BucketScope>,
}

/// A call that asks to pass.
#[derive(Clone, Copy, Debug)]
pub(super) struct Applicant {
    pub(super) priority: Priority,
    pub(super) arrived_at: Nanos,
    pub(super) deadline: Option<Nanos>,
}

impl Gate {
    pub(super) fn new(max_wait: Nanos) -> Self {
        Self { max_wait, locked: Mutex::default() }
    }

    /// Lets a call pass if it need not wait, and refuses it if waiting is of no use.
    pub(super) fn try_pass(self: &Arc<Self>, call: Applicant) -> Result<Option<Ticket>, Refusal> {
        let Applicant { priority, arrived_at: now, .. } = call;
        let mut locked = self.locked.lock();
        if locked.state.sheds(priority, now) {
            return Err(Refusal::new(Reason::Overloaded, Duration::from_nanos(SECOND)));
        }
        let is_behind = locked.waiters.first_key_value().is_some_and(|(at, _)| at.0.0 >= priority);
        match locked.state.hold(priority, self.max_wait, now) {
            None if !is_behind => Ok(Some(self.ticket(&mut locked, priority, now))),
            Some(hold) if hold.not_before > self.give_up_at(&locked, call) => {
                Err(hold.refusal(now))
            }
            _ => Ok(None),
        }
    }

    /// Lets a call pass whatever the state, which still counts it.
    pub(super) fn force_pass(self: &Arc<Self>, priority: Priority, now: Nanos) -> Ticket {
        self.ticket(&mut self.locked.lock(), priority, now)
    }

    /// Queues until the call may pass.
    pub(super) async fn wait(
        self: &Arc<Self>,
        call: Applicant,
        clock: &Clock,
    ) -> Result<Ticket, Refusal> {
        let waiter = Waiter::join(self, call.priority);
        let mut timer = pin!(sleep(Duration::ZERO));
        poll_fn(|cx| {
            loop {
                let mut locked = self.locked.lock();
                let now = clock.now();
                let give_up_at = self.give_up_at(&locked, call);
                let is_first = locked.waiters.keys().next() == Some(&waiter.place);
                let hold = locked.state.hold(call.priority, self.max_wait, now);
                let wake_at = match hold {
                    None if is_first => {
                        return Ok(self.ticket(&mut locked, call.priority, now)).into();
                    }
                    Some(hold) if hold.not_before > give_up_at => {
                        return Err(hold.refusal(now)).into();
                    }
                    _ if now >= give_up_at => return Err(waited_too_long(hold, now)).into(),
                    Some(hold) if is_first => hold.until.min(give_up_at),
                    _ => give_up_at,
                };
                locked.waiters.insert(waiter.place, cx.waker().clone());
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
    fn give_up_at(&self, locked: &Locked, call: Applicant) -> Nanos {
        let last_of_use =
            call.deadline.map(|deadline| deadline.saturating_sub(locked.state.latency()));
        call.arrived_at.saturating_add(self.max_wait).min(last_of_use.unwrap_or(Nanos::MAX))
    }

    fn ticket(self: &Arc<Self>, locked: &mut Locked, priority: Priority, now: Nanos) -> Ticket {
        Ticket { gate: self.clone(), call: Some(locked.state.send(priority, now)) }
    }

    pub(super) fn bucket_scope(&self) -> Option<BucketScope> {
        self.locked.lock().bucket_scope
    }

    pub(super) fn set_bucket_scope(&self, scope: BucketScope) {
        self.locked.lock().bucket_scope = Some(scope);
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

impl Idle for Gate {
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

/// A place in the queue, which passes to the next waiter when this is dropped.
struct Waiter<'a> {
    gate: &'a Gate,
    place: Place,
}

impl<'a> Waiter<'a> {
    fn join(gate: &'a Gate, priority: Priority) -> Self {
        let mut locked = gate.locked.lock();
        locked.arrivals += 1;
        let place = (Reverse(priority), locked.arrivals);
        locked.waiters.insert(place, Waker::noop().clone());
        Self { gate, place }
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let mut locked = self.gate.locked.lock();
        locked.waiters.remove(&self.place);
        locked.wake_first();
    }
}

/// A call in flight. Dropping it unanswered says that no word came from the server.
#[derive(Debug)]
pub(super) struct Ticket {
    pub(super) gate: Arc<Gate>,
    call: Option<Call>,
}

impl Ticket {
    pub(super) fn answer(&mut self, feedback: Feedback<'_>, now: Nanos) {
        let Some(call) = self.call.take() else { return };
        let mut locked = self.gate.locked.lock();
        let was_paused = locked.state.paused_until().is_some();
        locked.state.on_answer(call, feedback, self.gate.max_wait, now);
        if !was_paused && locked.state.paused_until().is_some() {
            // Those who cannot wait that long should hear so now.
            locked.waiters.values().for_each(Waker::wake_by_ref);
        } else {
            locked.wake_first();
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if let Some(call) = self.call {
            let mut locked = self.gate.locked.lock();
            locked.state.on_silence(call);
            locked.wake_first();
        }
    }
}
