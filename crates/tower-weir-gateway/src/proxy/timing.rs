//! The time that a request has until its response's head.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Poll, ready};
use std::time::Duration;

use http::request::Parts;
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, sleep_until};
use tower_weir_core::grpc;

use crate::replay::{Progress, Replay};
use crate::upstream::Failure;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const NEVER: Duration = Duration::from_secs(365 * 24 * 3600);

/// A request extension: when a gRPC caller stops waiting.
#[derive(Clone, Copy)]
struct CallerDeadline(Instant);

/// Notes a gRPC call's deadline as it arrives, before any limit makes it wait.
pub(crate) fn note_deadline(request: &mut Parts) {
    if grpc::flavor(&request.headers).is_some()
        && let Some(timeout) = grpc::timeout(&request.headers).filter(|&timeout| timeout < NEVER)
    {
        request.extensions.insert(CallerDeadline(Instant::now() + timeout));
    }
}

/// Sets `grpc-timeout` to what is left of it.
pub(super) fn pass_deadline_on(request: &mut Parts) -> Result<(), Failure> {
    let Some(CallerDeadline(deadline)) = request.extensions.get() else { return Ok(()) };
    let left = deadline.checked_duration_since(Instant::now()).ok_or(Failure::CallerDeadline)?;
    request.headers.insert(grpc::TIMEOUT, grpc::timeout_value(left));
    Ok(())
}

/// Both timeouts count only the upstream's time: they start again with each piece of the request's
/// body, and do not run while the client is awaited.
pub(super) struct Timing {
    started: Instant,
    timeout: Duration,
    try_started: Instant,
    try_timeout: Duration,
    caller_deadline: Option<Instant>,
}

impl Timing {
    pub(super) fn start(
        request: &Parts,
        timeout: Option<Duration>,
        try_timeout: Option<Duration>,
    ) -> Self {
        // A gRPC stream may send its head only with its first message, and has its own deadline.
        let default = || grpc::flavor(&request.headers).map_or(DEFAULT_TIMEOUT, |_| NEVER);
        let (timeout, started) = (timeout.unwrap_or_else(default), Instant::now());
        let try_timeout = try_timeout.unwrap_or(timeout);
        let caller_deadline = request.extensions.get().map(|&CallerDeadline(deadline)| deadline);
        Self { started, timeout, try_started: started, try_timeout, caller_deadline }
    }

    /// Whose time it was that ran out.
    pub(super) fn expiry(&self, sent: bool) -> Failure {
        let has_passed = self.caller_deadline.is_some_and(|deadline| deadline <= Instant::now());
        if has_passed { Failure::CallerDeadline } else { Failure::TimedOut { sent } }
    }

    /// Starts the clock of another try, unless the request's time is up.
    pub(super) fn start_retry(&mut self, body: &Replay) -> bool {
        self.try_started = Instant::now();
        self.try_started < self.deadline(body.progress())
    }

    fn deadline(&self, progress: Progress) -> Instant {
        let last_read =
            if progress.awaits_client { Some(Instant::now()) } else { progress.last_read };
        let since = |start: Instant| last_read.map_or(start, |last_read| last_read.max(start));
        let own =
            (since(self.started) + self.timeout).min(since(self.try_started) + self.try_timeout);
        self.caller_deadline.map_or(own, |caller| caller.min(own))
    }

    /// `None` if the try ran out of time.
    pub(super) async fn limit<T>(
        &self,
        body: &Replay,
        mut attempt: Pin<&mut impl Future<Output = T>>,
    ) -> Option<T> {
        let mut timer = pin!(sleep_until(self.deadline(Progress::default())));
        poll_fn(|cx| {
            if let Poll::Ready(done) = attempt.as_mut().poll(cx) {
                return Poll::Ready(Some(done));
            }
            loop {
                // An upstream that sends without end uses up the task's budget at every poll.
                ready!(pin!(unconstrained(timer.as_mut())).poll(cx));
                let deadline = self.deadline(body.progress());
                if deadline <= timer.deadline() {
                    return Poll::Ready(None);
                }
                timer.as_mut().reset(deadline);
            }
        })
        .await
    }
}
