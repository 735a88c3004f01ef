//! The future of one guarded call.

use std::fmt;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pin_project_lite::pin_project;
use tower_service::Service;

use super::classify::{TOLD, settle_as_told};
use super::mode::{Handles, Mode};
use super::watch::Seen;
use crate::guard::settle;
use crate::report::Lap;
use crate::{Admission, Guard, Handle, Nanos, Outcome, Permit, Reporter, Stopwatch, Wait};

pin_project! {
    /// The future of a [`Guarded`](crate::Guarded) service.
    pub struct ResponseFuture<G: Guard, S, M: Mode, Req, F> {
        #[pin]
        state: State<G, S, M, Req, F>,
    }
}

pin_project! {
    #[project = StateProjection]
    enum State<G: Guard, S, M: Mode, Req, F> {
        Running {
            #[pin]
            future: F,
            permit: Option<G::Permit>,
            stopwatch: Option<Stopwatch>,
            must_yield: bool,
        },
        // Boxed, so that the futures of requests that do not wait stay small.
        Waiting { waiting: Option<Box<Waiting<G, S, Req>>> },
        Refusing { refusing: M::Refusing },
    }
}

struct Waiting<G: Guard, S, Req> {
    wait: Pin<Box<dyn Wait<Permit = G::Permit>>>,
    handle: Handle<G>,
    readied: S,
    request: Req,
    since: Nanos,
}

/// Fails the permit if it is dropped, which it is only when the inner future panics.
struct FailOnPanic<'a, P: Permit>(&'a mut Option<P>);

impl<P: Permit> Drop for FailOnPanic<'_, P> {
    fn drop(&mut self) {
        settle(self.0, Outcome::Failure);
    }
}

/// What is noted just before the inner service is called.
#[derive(Clone, Copy, Default)]
pub(super) struct Start {
    pub(super) carries_permit: bool,
    must_yield: bool,
    lap: Option<Lap>,
}

impl Start {
    #[inline(always)]
    pub(super) fn of<M: Handles<Req, Res, E, P>, Req, Res, E, P: Permit>(
        request: &mut Req,
        permit: &mut P,
        reporter: &Reporter,
    ) -> Self {
        M::attend_upload(request, permit, reporter.clock());
        Self {
            carries_permit: !permit.is_spent(),
            must_yield: permit.yields(),
            lap: reporter.lap(),
        }
    }
}

impl<G, S, M, Req, F> ResponseFuture<G, S, M, Req, F>
where
    G: Guard,
    S: Service<Req, Future = F>,
    M: Handles<Req, S::Response, S::Error, G::Permit>,
{
    #[inline(always)]
    pub(super) fn running(
        future: F,
        permit: Option<G::Permit>,
        Start { must_yield, lap, .. }: Start,
        reporter: &Arc<Reporter>,
    ) -> Self {
        let stopwatch = lap.map(|lap| lap.on(reporter));
        Self { state: State::Running { future, permit, stopwatch, must_yield } }
    }

    /// The future for any admission, by a slower way than [`Guarded`](crate::Guarded)'s own.
    #[cold]
    #[inline(never)]
    pub(super) fn after(
        admission: Admission<G::Permit>,
        handle: &Handle<G>,
        mut readied: S,
        mut request: Req,
    ) -> Self {
        let reporter = handle.reporter();
        let (start, permit) = match admission {
            Admission::Admit(mut permit) => {
                (Start::of::<M, _, _, _, _>(&mut request, &mut permit, reporter), Some(permit))
            }
            Admission::Pass => (Start::default(), None),
            Admission::Wait(wait) => {
                let (handle, since) = (handle.clone(), reporter.clock().now());
                let waiting = Waiting { wait, handle, readied, request, since };
                return Self { state: State::Waiting { waiting: Some(Box::new(waiting)) } };
            }
            Admission::Refuse(denial) => {
                drop(readied);
                return Self { state: State::Refusing { refusing: M::refuse(request, denial) } };
            }
        };
        Self::running(readied.call(request), permit, start, reporter)
    }

    /// Polls a wait, and once it is over gives the future that takes its place.
    #[inline(never)]
    fn poll_waiting(
        waiting: &mut Option<Box<Waiting<G, S, Req>>>,
        cx: &mut Context<'_>,
    ) -> Poll<Self> {
        let Some(Waiting { wait, request, .. }) = waiting.as_deref_mut() else {
            return Poll::Pending;
        };
        let answer = ready!(wait.as_mut().poll_wait(cx, M::head(request)));
        let Some(Waiting { handle, readied, mut request, since, .. }) =
            waiting.take().map(|waiting| *waiting)
        else {
            return Poll::Pending;
        };
        let waited = handle.reporter().clock().now().saturating_sub(since);
        M::note_wait(&mut request, Duration::from_nanos(waited));
        let mut admission = answer.into();
        handle.account(&mut admission);
        Poll::Ready(Self::after(admission, &handle, readied, request))
    }
}

impl<G, S, M, Req, F> Future for ResponseFuture<G, S, M, Req, F>
where
    G: Guard,
    S: Service<Req, Future = F>,
    M: Handles<Req, S::Response, S::Error, G::Permit>,
    F: Future<Output = Result<S::Response, S::Error>>,
{
    type Output = Result<M::Response, M::Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        loop {
            match self.as_mut().project().state.project() {
                StateProjection::Running { future, permit, stopwatch, must_yield } => {
                    if std::mem::take(must_yield) {
                        // Unlike waking ourselves, this lets tokio look at its sockets first.
                        ready!(pin!(tokio::task::yield_now()).poll(cx));
                    }
                    TOLD.set(None);
                    let on_panic = FailOnPanic(permit);
                    on_panic.0.iter_mut().for_each(Permit::before_poll);
                    let mut polled = future.poll(cx);
                    on_panic.0.iter_mut().for_each(Permit::after_poll);
                    std::mem::forget(on_panic);
                    let Poll::Ready(result) = &mut polled else { return Poll::Pending };
                    if let Some(stopwatch) = stopwatch.take() {
                        stopwatch.stop();
                    }
                    let seen = match result {
                        Ok(response) => M::observe(response, permit),
                        Err(_) => {
                            settle_as_told(permit, true);
                            Seen::default()
                        }
                    };
                    return Poll::Ready(match ready!(polled) {
                        Ok(response) => Ok(M::respond(response, seen, permit)),
                        Err(error) => Err(M::fail(error)),
                    });
                }
                StateProjection::Waiting { waiting } => {
                    let next = ready!(Self::poll_waiting(waiting, cx));
                    self.set(next);
                }
                StateProjection::Refusing { refusing } => return M::poll_refusal(refusing, cx),
            }
        }
    }
}

impl<G: Guard, S, M: Mode, Req, F> fmt::Debug for ResponseFuture<G, S, M, Req, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
