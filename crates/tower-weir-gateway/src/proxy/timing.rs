//! The time that a request has until its response's head.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Poll, ready};
use std::time::Duration;

use http::Response;
use http::request::Parts;
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, sleep_until};
use tower_weir_client::echoes_deadline;
use tower_weir_core::{Deadline, deadline, grpc};

use crate::request_body::{Progress, RequestBody};
use crate::upstream::Failure;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const NEVER: Duration = Duration::from_secs(365 * 24 * 3600);

/// A request extension: when the caller stops waiting. The request's [`Deadline`] may be earlier, as
/// the route's `timeout` also bounds its waits in the rules.
#[derive(Clone, Copy)]
struct CallerDeadline(Deadline);

/// Notes the deadline in a request's fields as it arrives, before any limit makes it wait.
pub(crate) fn note_deadline(request: &mut Parts) {
    if let Some(deadline) = Deadline::of(&*request) {
        request.extensions.insert(deadline);
        request.extensions.insert(CallerDeadline(deadline));
    }
}

/// Sets the request's timeout fields to what is left of them.
pub(super) fn pass_deadline_on(request: &mut Parts) -> Result<(), Failure> {
    let Some(CallerDeadline(deadline)) = request.extensions.get() else { return Ok(()) };
    let left = deadline.remaining();
    if left.is_zero() {
        return Err(Failure::CallerDeadline);
    }
    deadline::update_timeouts(&mut request.headers, |_| left);
    Ok(())
}

/// Both timeouts count only the upstream's time: they start again with each piece of the request's
/// body, and do not run while the client is awaited.
pub(super) struct Timing {
    started: Instant,
    timeout: Duration,
    try_started: Instant,
    try_timeout: Duration,
    caller_deadline: Option<Deadline>,
}

impl Timing {
    pub(super) fn start(
        request: &Parts,
        timeout: Option<Duration>,
        try_timeout: Option<Duration>,
    ) -> Self {
        // A gRPC stream may send its head only with its first message, and has its own deadline.
        let default = || grpc::flavor(&request.headers).map_or(DEFAULT_TIMEOUT, |_| NEVER);
        let timeout = timeout.unwrap_or_else(default);
        let started = Instant::now();
        let try_timeout = try_timeout.unwrap_or(timeout);
        let caller_deadline = request.extensions.get().map(|&CallerDeadline(deadline)| deadline);
        Self { started, timeout, try_started: started, try_timeout, caller_deadline }
    }

    /// The result of a try, from what [`limit`](Self::limit) gave. It says whose time ran out.
    pub(super) fn conclude<B>(
        &self,
        result: Option<Result<Response<B>, Failure>>,
        sent: bool,
    ) -> Result<Response<B>, Failure> {
        match (result, self.caller_deadline) {
            (Some(Ok(response)), Some(deadline))
                if echoes_deadline(response.status(), deadline) =>
            {
                Err(Failure::CallerDeadline)
            }
            (Some(result), _) => result,
            (None, Some(deadline)) if deadline.has_passed() => Err(Failure::CallerDeadline),
            (None, _) => Err(Failure::TimedOut { sent }),
        }
    }

    /// Starts the clock of another try, unless the request's time is up.
    pub(super) fn start_retry(&mut self, body: &RequestBody) -> bool {
        self.try_started = Instant::now();
        self.try_started < self.deadline(body.progress())
    }

    fn deadline(&self, progress: Progress) -> Instant {
        let last_read =
            if progress.awaits_client { Some(Instant::now()) } else { progress.last_read };
        let since = |start: Instant| last_read.map_or(start, |last_read| last_read.max(start));
        let own =
            (since(self.started) + self.timeout).min(since(self.try_started) + self.try_timeout);
        self.caller_deadline.map_or(own, |caller| caller.instant().min(own))
    }

    /// `None` if the try ran out of time.
    pub(super) async fn limit<T>(
        &self,
        body: &RequestBody,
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
