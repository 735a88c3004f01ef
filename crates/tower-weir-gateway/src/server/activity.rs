//! Whether anything is going on in a client's connection.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::task::coop::unconstrained;
use tokio::time::{Instant, Sleep, sleep};

#[derive(Default)]
pub(super) struct Activity {
    begun: AtomicUsize,
    ended: AtomicUsize,
    /// Part of a response is waiting for room in the socket.
    pub(super) write_blocked: AtomicBool,
    /// The rest of an HTTP/1 request's body is still to come, and nobody will read it.
    pub(super) body_abandoned: AtomicBool,
}

impl Activity {
    /// A number that grows with every request.
    pub(super) fn served(&self) -> usize {
        self.ended.load(Relaxed)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.begun.load(Relaxed) == self.served() && !self.write_blocked.load(Relaxed)
    }
}

/// Held by each request body and response under way.
pub(super) struct Busy(Arc<Activity>);

impl Busy {
    pub(super) fn new(activity: &Arc<Activity>) -> Self {
        activity.begun.fetch_add(1, Relaxed);
        Self(activity.clone())
    }

    pub(super) fn activity(&self) -> &Activity {
        &self.0
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.ended.fetch_add(1, Relaxed);
    }
}

/// Notices that a connection has gone quiet, without touching a timer for each request.
pub(super) struct Lull {
    activity: Arc<Activity>,
    period: Duration,
    timer: Pin<Box<Sleep>>,
    is_armed: bool,
    seen_ended: usize,
    quiet_for: Duration,
    /// Looking less often, because a long request is under way.
    dozing: bool,
}

impl Lull {
    const DOZE: Duration = Duration::from_secs(5);

    pub(super) fn new(activity: Arc<Activity>, period: Duration) -> Self {
        let (timer, seen_ended) = (Box::pin(sleep(period)), activity.ended.load(Relaxed));
        Self {
            activity,
            period,
            timer,
            is_armed: false,
            seen_ended,
            quiet_for: Duration::ZERO,
            dozing: false,
        }
    }

    /// Ready after each whole period in which nothing happened, with the length of the lull.
    #[inline]
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Duration> {
        loop {
            let (ended, idle) = (self.activity.served(), self.activity.is_idle());
            let woken = idle && self.dozing;
            if !woken {
                // The task's waker never changes, so a timer that has it needs no more polls.
                if std::mem::replace(&mut self.is_armed, true) && !self.timer.is_elapsed() {
                    return Poll::Pending;
                }
                ready!(pin!(unconstrained(self.timer.as_mut())).poll(cx));
            }
            let unchanged = std::mem::replace(&mut self.seen_ended, ended) == ended;
            self.dozing = unchanged && !idle;
            let pause = if self.dozing { Self::DOZE } else { self.period };
            self.timer.as_mut().reset(Instant::now() + pause);
            self.is_armed = false;
            if unchanged && idle && !woken {
                self.quiet_for += self.period;
                return Poll::Ready(self.quiet_for);
            }
            self.quiet_for = Duration::ZERO;
        }
    }
}
