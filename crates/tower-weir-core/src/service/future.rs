//! The future of one guarded call.

use std::fmt;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pin_project_lite::pin_project;
use tower_service::Service;

use super::Mode;
use super::nested::RefusalWatch;
use super::refuse::Refusing;
use crate::guard::settle;
use crate::report::Sample;
use crate::{Admission, Guard, Handle, Nanos, Outcome, Permit, Reporter, Stopwatch, Wait};

pin_project! {
    /// The future of a guarded service.
    pub struct ResponseFuture<G: Guard, S, M, Req, F> {
        #[pin]
        state: State<G, S, M, Req, F>,
    }
}

pin_project! {
    #[project = StateProjection]
    enum State<G: Guard, S, M, Req, F> {
        Running {
            #[pin]
            future: F,
            permit: Option<G::Permit>,
            mode: M,
            stopwatch: Option<Stopwatch>,
            should_yield: bool,
        },
        // Boxed, so that the futures of requests that do not wait stay small.
        Waiting { waiting: Box<Option<Waiting<G, S, M, Req>>> },
        Refusing { refusing: Refusing },
    }
}

struct Waiting<G: Guard, S, M, Req> {
    wait: Pin<Box<dyn Wait<Permit = G::Permit>>>,
    handle: Handle<G>,
    mode: M,
    /// The inner service, on which `poll_ready` has already succeeded.
    service: S,
    request: Req,
    since: Nanos,
}

/// Settles the permit as a failure when dropped. It is forgotten unless the inner future panics.
struct FailOnPanic<'a, P: Permit>(&'a mut Option<P>);

impl<P: Permit> Drop for FailOnPanic<'_, P> {
    fn drop(&mut self) {
        settle(self.0, Outcome::Failure);
    }
}

/// What is noted just before the inner service is called.
#[derive(Clone, Copy, Default)]
pub(super) struct Start {
    should_yield: bool,
    sample: Option<Sample>,
}

impl Start {
    /// Shows the permit its request. Returns `None` if the request must wait or is refused.
    // Inlined, so that the admission can stay out of memory.
    #[inline(always)]
    pub(super) fn of<M: Mode<Req, Res, E, P>, Req, Res, E, P: Permit>(
        admission: &mut Admission<P>,
        request: &mut Req,
        reporter: &Reporter,
    ) -> Option<Self> {
        match admission {
            Admission::Admit(permit) => {
                M::before_call(request, permit, reporter);
                Some(Self { should_yield: permit.should_yield(), sample: reporter.sample() })
            }
            Admission::Pass => Some(Self::default()),
            Admission::Wait(_) | Admission::Refuse(_) => None,
        }
    }
}

impl<G, S, M, Req, F> ResponseFuture<G, S, M, Req, F>
where
    G: Guard,
    S: Service<Req, Future = F> + Clone,
    M: Mode<Req, S::Response, S::Error, G::Permit>,
{
    /// Acts on an admission. `service` must be ready.
    #[inline]
    pub(super) fn new(
        mut admission: Admission<G::Permit>,
        handle: &Handle<G>,
        mode: M,
        service: &mut S,
        mut request: Req,
    ) -> Self {
        match Start::of::<M, _, _, _, _>(&mut admission, &mut request, handle.reporter()) {
            Some(start) => Self::running(service.call(request), admission, start, handle, mode),
            None => Self::hold_back(admission, handle, mode, service, request),
        }
    }

    /// The future of a request that has gone to the inner service.
    // Inlined, so that the inner future and the permit are not copied in.
    #[inline(always)]
    pub(super) fn running(
        future: F,
        admission: Admission<G::Permit>,
        Start { should_yield, sample }: Start,
        handle: &Handle<G>,
        mode: M,
    ) -> Self {
        let permit = match admission {
            Admission::Admit(permit) if !permit.is_noop() => Some(permit),
            _ => None,
        };
        let stopwatch = sample.map(|sample| sample.stopwatch(handle.reporter()));
        Self { state: State::Running { future, permit, mode, stopwatch, should_yield } }
    }

    /// The future of a request that waits or is refused.
    #[cold]
    pub(super) fn hold_back(
        admission: Admission<G::Permit>,
        handle: &Handle<G>,
        mode: M,
        service: &mut S,
        request: Req,
    ) -> Self {
        // What `poll_ready` reserved goes with a waiting request, and is given back by a refused one.
        let service = std::mem::replace(service, service.clone());
        let state = match admission {
            Admission::Wait(wait) => {
                let since = handle.reporter().clock().now();
                let waiting =
                    Waiting { wait, handle: handle.clone(), mode, service, request, since };
                State::Waiting { waiting: Box::new(Some(waiting)) }
            }
            Admission::Refuse(refusal) => State::Refusing { refusing: M::refuse(request, refusal) },
            Admission::Admit(_) | Admission::Pass => {
                unreachable!("an admitted request is not held back")
            }
        };
        Self { state }
    }

    /// Polls the wait. When it is over, returns the future that takes this one's place.
    #[inline(never)]
    fn poll_waiting(slot: &mut Option<Waiting<G, S, M, Req>>, cx: &mut Context<'_>) -> Poll<Self> {
        let Some(mut waiting) = slot.take() else { return Poll::Pending };
        let polled;
        (waiting.request, polled) =
            M::with_parts(waiting.request, |parts| waiting.wait.as_mut().poll_wait(cx, parts));
        let Poll::Ready(result) = polled else {
            *slot = Some(waiting);
            return Poll::Pending;
        };
        let Waiting { wait, handle, mode, mut service, mut request, since } = waiting;
        drop(wait);
        let waited = handle.reporter().clock().now().saturating_sub(since);
        let waited = Duration::from_nanos(waited);
        tracing::debug!(target: "tower_weir", layer = handle.name(), ?waited, "wait ended");
        handle.reporter().record_wait(waited);
        M::after_wait(&mut request, waited);
        let mut admission = result.into();
        handle.record(&mut admission, || M::head(&request));
        Poll::Ready(Self::new(admission, &handle, mode, &mut service, request))
    }
}

impl<G, S, M, Req, F> Future for ResponseFuture<G, S, M, Req, F>
where
    G: Guard,
    S: Service<Req, Future = F> + Clone,
    M: Mode<Req, S::Response, S::Error, G::Permit>,
    F: Future<Output = Result<S::Response, S::Error>>,
{
    type Output = Result<M::Response, M::Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        loop {
            match self.as_mut().project().state.project() {
                StateProjection::Running { future, permit, mode, stopwatch, should_yield } => {
                    if std::mem::take(should_yield) {
                        // Unlike waking our own task, this lets tokio poll its sockets first.
                        ready!(pin!(tokio::task::yield_now()).poll(cx));
                    }
                    let on_panic = FailOnPanic(permit);
                    on_panic.0.iter_mut().for_each(Permit::before_poll);
                    let inner_refusals = RefusalWatch::start();
                    let mut polled = future.poll(cx);
                    std::mem::forget(on_panic);
                    permit.iter_mut().for_each(Permit::after_poll);
                    let Poll::Ready(result) = &mut polled else { return Poll::Pending };
                    if let Some(stopwatch) = stopwatch.take() {
                        stopwatch.stop();
                    }
                    if result.is_err() && inner_refusals.has_live_refusal() {
                        settle(permit, Outcome::Neither);
                    }
                    let hooks = mode.observe(result, permit);
                    return match polled {
                        Poll::Ready(Ok(response)) => {
                            Poll::Ready(Ok(M::wrap_response(response, hooks)))
                        }
                        Poll::Ready(Err(error)) => Poll::Ready(Err(M::wrap_error(error))),
                        Poll::Pending => Poll::Pending,
                    };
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

impl<G: Guard, S, M, Req, F> fmt::Debug for ResponseFuture<G, S, M, Req, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
