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
use crate::{Denial, Guard, Handle, Nanos, Outcome, Permit, Reporter, Stopwatch, Wait};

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
        Waiting { waiting: Box<Waiting<G, S, Req>> },
        Refusing { refusing: M::Refusing },
    }
}

struct Waiting<G: Guard, S, Req> {
    wait: Pin<Box<dyn Wait<Permit = G::Permit>>>,
    handle: Handle<G>,
    readied: S,
    request: Option<Req>,
    since: Nanos,
}

/// Fails the permit if it is dropped, which it is only when the inner future panics.
struct FailOnPanic<'a, P: Permit>(&'a mut Option<P>);

impl<P: Permit> Drop for FailOnPanic<'_, P> {
    fn drop(&mut self) {
        if let Some(permit) = self.0.take() {
            permit.settle(Outcome::Failure);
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
    pub(super) fn start(
        reporter: &Arc<Reporter>,
        readied: &mut S,
        mut request: Req,
        permit: &mut Option<G::Permit>,
    ) -> Self {
        let (mut stopwatch, mut must_yield) = (None, false);
        if let Some(permit) = permit {
            M::attend_upload(&mut request, permit, reporter.clock());
            must_yield = permit.yields();
            stopwatch = reporter.stopwatch();
        }
        let future = readied.call(request);
        Self { state: State::Running { future, permit: permit.take(), stopwatch, must_yield } }
    }

    #[inline(never)]
    pub(super) fn wait(
        handle: Handle<G>,
        readied: S,
        request: Req,
        wait: Pin<Box<dyn Wait<Permit = G::Permit>>>,
    ) -> Self {
        let since = handle.reporter().clock().now();
        let waiting = Box::new(Waiting { wait, handle, readied, request: Some(request), since });
        Self { state: State::Waiting { waiting } }
    }

    #[inline(never)]
    pub(super) fn refuse(request: Req, denial: Denial) -> Self {
        Self { state: State::Refusing { refusing: M::refuse(request, denial) } }
    }

    /// Polls a wait, and once it is over gives the future that takes its place.
    #[inline(never)]
    fn poll_waiting(waiting: &mut Waiting<G, S, Req>, cx: &mut Context<'_>) -> Poll<Self> {
        let Waiting { wait, handle, readied, request: slot, since } = waiting;
        let Some(request) = slot else { return Poll::Pending };
        let answer = ready!(wait.as_mut().poll_wait(cx, M::head(request)));
        let Some(mut request) = slot.take() else { return Poll::Pending };
        let waited = handle.reporter().clock().now().saturating_sub(*since);
        M::note_wait(&mut request, Duration::from_nanos(waited));
        Poll::Ready(match handle.conclude(answer) {
            Ok(mut permit) => Self::start(handle.reporter(), readied, request, &mut permit),
            Err(denial) => Self::refuse(request, denial),
        })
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
                    let result = future.poll(cx);
                    on_panic.0.iter_mut().for_each(Permit::after_poll);
                    std::mem::forget(on_panic);
                    let result = ready!(result);
                    if let Some(stopwatch) = stopwatch.take() {
                        stopwatch.stop();
                    }
                    return Poll::Ready(match result {
                        Ok(response) => Ok(M::respond(response, permit)),
                        Err(error) => {
                            settle_as_told(permit, true);
                            Err(M::fail(error))
                        }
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
