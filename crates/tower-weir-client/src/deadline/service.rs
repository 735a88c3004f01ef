//! Serving one request within its deadline.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use http::{Request, Response};
use pin_project_lite::pin_project;
use tokio::time::{Sleep, sleep_until};
use tower_layer::Layer;
use tower_service::Service;
use tower_weir_core::deadline::{CallContext, Scoped};
use tower_weir_core::key::peer_ip;
use tower_weir_core::{Admission, Deadline, Handle, Priority, Reason, Refusal, Stopwatch};

use super::{DeadlineGuard, DeadlineLayer};
use crate::DeadlineBody;
use crate::priority::{self, PRIORITY};
use crate::timeout::Protocol;
use crate::verdict::{Verdict, forbid_retry};

impl<S> Layer<S> for DeadlineLayer {
    type Service = DeadlineService<S>;

    fn layer(&self, inner: S) -> DeadlineService<S> {
        DeadlineService { layer: self.0.clone(), inner }
    }
}

/// A service behind a [`DeadlineLayer`].
#[derive(Clone, Debug)]
pub struct DeadlineService<S> {
    layer: Handle<DeadlineGuard>,
    inner: S,
}

tower_weir_core::__axum_impls!(DeadlineService);
tower_weir_core::__tonic_impls!(DeadlineService);

impl DeadlineGuard {
    /// Puts the request's priority into its extensions, if it has one.
    fn resolve_priority<B>(&self, mut request: Request<B>) -> Request<B> {
        if request.headers().contains_key(PRIORITY) {
            if !peer_ip(&request).is_some_and(|peer| self.trusted.trusts(peer)) {
                // Otherwise a handler that forwards its headers would pass it on as a trusted peer.
                request.headers_mut().remove(PRIORITY);
            } else if let Some(priority) = priority::read(request.headers()) {
                request.extensions_mut().get_or_insert(priority);
            }
        }
        let Some(prioritize) = &self.prioritize else { return request };
        let (mut head, body) = request.into_parts();
        head.extensions.insert(prioritize(&head));
        Request::from_parts(head, body)
    }
}

impl<S, B, R> Service<Request<B>> for DeadlineService<S>
where
    S: Service<Request<B>, Response = Response<R>> + Clone,
{
    type Response = Response<DeadlineBody<R>>;
    type Error = S::Error;
    type Future = DeadlineFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let layer = self.layer.clone();
        let mut request = layer.resolve_priority(request);
        let protocol = Protocol::of(request.headers());
        let expiry = match layer.decide(&request) {
            Admission::Admit(_) => {
                let own = Deadline::after(layer.timeout);
                let deadline = Deadline::of(&request).map_or(own, |callers| callers.min(own));
                Some(Expiry { deadline, is_own: deadline == own })
            }
            Admission::Pass | Admission::Wait(_) => None,
            Admission::Refuse(refused) => {
                // Gives back whatever the inner service's `poll_ready` has reserved.
                self.inner = self.inner.clone();
                let refusal = Some(refused.refusal.clone());
                return DeadlineFuture { layer, protocol, state: State::Refused { refusal } };
            }
        };
        let enforced = expiry.map(|it| it.deadline).filter(|_| !layer.reporter().is_shadow());
        if let Some(deadline) = enforced {
            request.extensions_mut().insert(deadline);
        }
        let retries_exhausted = Arc::<AtomicBool>::default();
        let context = CallContext {
            deadline: request.extensions().get().copied(),
            priority: request.extensions().get::<Priority>().copied(),
            retries_exhausted: Some(retries_exhausted.clone()),
        };
        let stopwatch = layer.reporter().stopwatch();
        let future = context.clone().enter(|| self.inner.call(request));
        let future = context.scope(future);
        let state = State::Running { future, timer: None, expiry, retries_exhausted, stopwatch };
        DeadlineFuture { layer, protocol, state }
    }
}

#[derive(Clone, Copy)]
struct Expiry {
    deadline: Deadline,
    /// Whether the deadline is the layer's own, and not an earlier one of the caller's.
    is_own: bool,
}

pin_project! {
    /// The future of a [`DeadlineService`].
    pub struct DeadlineFuture<F> {
        layer: Handle<DeadlineGuard>,
        protocol: Protocol,
        #[pin]
        state: State<F>,
    }
}

pin_project! {
    #[project = StateProjection]
    enum State<F> {
        Running {
            #[pin]
            future: Scoped<F>,
            // Started only if the answer is not there at once.
            #[pin]
            timer: Option<Sleep>,
            expiry: Option<Expiry>,
            retries_exhausted: Arc<AtomicBool>,
            stopwatch: Option<Stopwatch>,
        },
        Refused { refusal: Option<Refusal> },
    }
}

impl<F: Future<Output = Result<Response<R>, E>>, R, E> Future for DeadlineFuture<F> {
    type Output = Result<Response<DeadlineBody<R>>, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let reporter = this.layer.reporter();
        let (mut future, mut timer, expiry, retries_exhausted, stopwatch) = match this
            .state
            .as_mut()
            .project()
        {
            StateProjection::Running { future, timer, expiry, retries_exhausted, stopwatch } => {
                (future, timer, expiry, retries_exhausted, stopwatch)
            }
            StateProjection::Refused { refusal } => {
                let response = refusal.take().map(|refusal| this.protocol.refuse(refusal));
                return response.map_or(Poll::Pending, |response| Poll::Ready(Ok(response)));
            }
        };
        loop {
            // The clock is asked first, as tonic's own timer outside this layer would answer
            // CANCELLED, and a queue inside it would answer 503.
            if let Some(Expiry { is_own, .. }) = expiry.take_if(|it| it.deadline.has_passed()) {
                if reporter.is_shadow() {
                    let mut refusal = Refusal::without_retry(Reason::DeadlineExceeded);
                    reporter.record_refusal(&mut refusal, true);
                } else {
                    // Cancels the handler.
                    this.state.set(State::Refused { refusal: None });
                    let response = if is_own {
                        this.protocol.too_slow(reporter)
                    } else {
                        this.protocol.deadline_exceeded(reporter)
                    };
                    return Poll::Ready(Ok(response));
                }
            }
            if let Poll::Ready(result) = future.as_mut().poll(cx) {
                if let Some(stopwatch) = stopwatch.take() {
                    stopwatch.stop();
                }
                let mut response = result?;
                if retries_exhausted.load(Relaxed)
                    && Verdict::of(response.status(), response.headers()) != Verdict::Served
                {
                    forbid_retry(&mut response);
                }
                return Poll::Ready(Ok(response.map(DeadlineBody::inner)));
            }
            let Some(Expiry { deadline, .. }) = *expiry else { return Poll::Pending };
            if timer.is_none() {
                timer.set(Some(sleep_until(deadline.instant())));
            }
            if !deadline.has_passed() {
                ready!(timer.as_mut().as_pin_mut().map_or(Poll::Pending, |timer| timer.poll(cx)));
            }
        }
    }
}

impl<F> fmt::Debug for DeadlineFuture<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeadlineFuture").finish_non_exhaustive()
    }
}
