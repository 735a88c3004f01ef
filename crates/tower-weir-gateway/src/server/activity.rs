//! Whether anything is going on in a client's connection.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::task::coop::unconstrained;
use tokio::time::{Instant, Sleep, sleep};

use super::connections::Connections;

pub(super) struct Activity {
    connections: Arc<Connections>,
    begun: AtomicUsize,
    ended: AtomicUsize,
    /// Part of a response is waiting for room in the socket.
    pub(super) write_blocked: AtomicBool,
    /// The rest of an HTTP/1 request's body is still to come, and nobody will read it.
    pub(super) body_abandoned: AtomicBool,
    /// hyper is parsing the connection as HTTP/1, which stops at an upgrade.
    pub(super) is_http1: AtomicBool,
}

impl Activity {
    pub(super) fn new(connections: Arc<Connections>) -> Self {
        Self {
            connections,
            begun: AtomicUsize::new(0),
            ended: AtomicUsize::new(0),
            write_blocked: AtomicBool::new(false),
            body_abandoned: AtomicBool::new(false),
            is_http1: AtomicBool::new(false),
        }
    }

    /// Whether an HTTP/1 connection can take another request after this one.
    pub(super) fn may_keep_alive(&self) -> bool {
        !self.body_abandoned.load(Relaxed) && self.connections.keeps_alive()
    }

    /// A number that grows with every request.
    pub(super) fn served(&self) -> usize {
        self.ended.load(Relaxed)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.begun.load(Relaxed) == self.served() && !self.write_blocked.load(Relaxed)
    }

    /// Whether the next bytes from the client can only belong to an HTTP/1 request's head.
    #[inline]
    pub(super) fn awaits_http1_head(&self) -> bool {
        self.is_idle() && self.is_http1.load(Relaxed) && !self.body_abandoned.load(Relaxed)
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
pub(super) struct IdleTimer {
    activity: Arc<Activity>,
    period: Duration,
    timer: Pin<Box<Sleep>>,
    is_armed: bool,
    seen_ended: usize,
    quiet_for: Duration,
    /// Whether it checks less often, because a long request is under way.
    is_slowed: bool,
}

impl IdleTimer {
    const SLOW_PERIOD: Duration = Duration::from_secs(5);

    pub(super) fn new(activity: Arc<Activity>, period: Duration) -> Self {
        let timer = Box::pin(sleep(period));
        let seen_ended = activity.served();
        Self {
            activity,
            period,
            timer,
            is_armed: false,
            seen_ended,
            quiet_for: Duration::ZERO,
            is_slowed: false,
        }
    }

    /// Ready after each whole period in which nothing happened, with the time since anything did.
    #[inline]
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Duration> {
        loop {
            let ended = self.activity.served();
            let idle = self.activity.is_idle();
            // A long request has just ended, so a new period starts at once.
            let long_request_ended = idle && self.is_slowed;
            if !long_request_ended {
                // The task's waker never changes, so a timer that has it needs no more polls.
                if std::mem::replace(&mut self.is_armed, true) && !self.timer.is_elapsed() {
                    return Poll::Pending;
                }
                ready!(pin!(unconstrained(self.timer.as_mut())).poll(cx));
            }
            let unchanged = std::mem::replace(&mut self.seen_ended, ended) == ended;
            self.is_slowed = unchanged && !idle;
            let pause = if self.is_slowed { Self::SLOW_PERIOD } else { self.period };
            self.timer.as_mut().reset(Instant::now() + pause);
            self.is_armed = false;
            if unchanged && idle && !long_request_ended {
                self.quiet_for += self.period;
                return Poll::Ready(self.quiet_for);
            }
            self.quiet_for = Duration::ZERO;
        }
    }
}
