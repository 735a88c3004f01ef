//! The future of one guarded call.

use std::fmt;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pin_project_lite::pin_project;
use tower_service::Service;

use super::refuse::Refusing;
use super::{Mode, nested};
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

/// What is decided just before the inner service is called.
#[derive(Clone, Copy, Default)]
pub(super) struct Start {
    pub(super) keeps_permit: bool,
    should_yield: bool,
    sample: Option<Sample>,
}

impl Start {
    #[inline]
    pub(super) fn new(permit: &impl Permit, reporter: &Reporter) -> Self {
        Self {
            keeps_permit: !permit.is_noop(),
            should_yield: permit.should_yield(),
            sample: reporter.sample(),
        }
    }
}

impl<G, S, M, Req, F> ResponseFuture<G, S, M, Req, F>
where
    G: Guard,
    S: Service<Req, Future = F>,
    M: Mode<Req, S::Response, S::Error, G::Permit>,
{
    #[inline]
    pub(super) fn running(
        future: F,
        permit: Option<G::Permit>,
        mode: M,
        Start { should_yield, sample, .. }: Start,
        reporter: &Arc<Reporter>,
    ) -> Self {
        let stopwatch = sample.map(|sample| sample.stopwatch(reporter));
        Self { state: State::Running { future, permit, mode, stopwatch, should_yield } }
    }

    /// The future for any admission. `Guarded::call` has its own fast path for one that is immediate.
    #[cold]
    pub(super) fn new(
        admission: Admission<G::Permit>,
        handle: &Handle<G>,
        mode: M,
        mut service: S,
        mut request: Req,
    ) -> Self {
        let reporter = handle.reporter();
        let (start, permit) = match admission {
            Admission::Admit(mut permit) => {
                M::before_call(&mut request, &mut permit, reporter.clock());
                (Start::new(&permit, reporter), Some(permit))
            }
            Admission::Pass => (Start::default(), None),
            Admission::Wait(wait) => {
                let since = reporter.clock().now();
                let waiting =
                    Waiting { wait, handle: handle.clone(), mode, service, request, since };
                return Self { state: State::Waiting { waiting: Box::new(Some(waiting)) } };
            }
            Admission::Refuse(refusal) => {
                // This gives back what `poll_ready` reserved.
                drop(service);
                return Self { state: State::Refusing { refusing: M::refuse(request, refusal) } };
            }
        };
        Self::running(service.call(request), permit, mode, start, reporter)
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
        let Waiting { wait, handle, mode, service, mut request, since } = waiting;
        drop(wait);
        let waited = handle.reporter().clock().now().saturating_sub(since);
        M::after_wait(&mut request, Duration::from_nanos(waited));
        let mut admission = result.into();
        handle.record(&mut admission);
        Poll::Ready(Self::new(admission, &handle, mode, service, request))
    }
}

/// Polls the inner future. If it fails with an inner layer's refusal, or panics, this settles the
/// permit.
#[inline]
fn poll_inner<T, E>(
    future: Pin<&mut impl Future<Output = Result<T, E>>>,
    permit: &mut Option<impl Permit>,
    cx: &mut Context<'_>,
) -> Poll<Result<T, E>> {
    let on_panic = FailOnPanic(permit);
    if let Some(permit) = on_panic.0 {
        permit.before_poll();
    }
    // An error with no size, such as axum's `Infallible`, cannot hold a refusal.
    let (polled, refused) = if size_of::<E>() == 0 {
        (future.poll(cx), false)
    } else {
        nested::detect_refusal(|| future.poll(cx))
    };
    std::mem::forget(on_panic);
    if let Some(permit) = permit {
        permit.after_poll();
    }
    if refused && matches!(polled, Poll::Ready(Err(_))) {
        settle(permit, Outcome::Neither);
    }
    polled
}

impl<G, S, M, Req, F> Future for ResponseFuture<G, S, M, Req, F>
where
    G: Guard,
    S: Service<Req, Future = F>,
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
                    let result = ready!(poll_inner(future, permit, cx));
                    if let Some(stopwatch) = stopwatch.take() {
                        stopwatch.stop();
                    }
                    return Poll::Ready(mode.finish(result, permit));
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
