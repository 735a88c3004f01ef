//! One try, at the moment when it leaves: its timeout, and what the server is told.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::{Request, Response};
use http_body::Body;
use pin_project_lite::pin_project;
use tokio::time::{Sleep, sleep};
use tower_service::Service;
use tower_weir_core::deadline::{self, least};
use tower_weir_core::{Deadline, Outcome, Refusal, Reporter};

use super::hosts::Hosts;
use crate::retry::{DEFAULT_MAX_BODY_SIZE, write_time_left};
use crate::timeout::{Protocol, echoes_deadline};
use crate::verdict::Verdict;
use crate::{DeadlineBody, fields, priority};

/// Long enough for the slowest answers that callers really wait for, such as a language model's.
const DEFAULT_TRY_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Debug)]
pub(crate) struct AttemptRules {
    pub(crate) propagate_to: Hosts,
    pub(super) try_timeout: Option<Duration>,
    pub(super) reporter: Arc<Reporter>,
}

/// The innermost service of a `ClientLayer`.
#[derive(Clone, Debug)]
pub(crate) struct Attempt<S> {
    pub(super) rules: Arc<AttemptRules>,
    pub(super) inner: S,
}

impl<S, B, R> Service<Request<B>> for Attempt<S>
where
    S: Service<Request<B>, Response = Response<R>>,
    B: Body,
{
    type Response = Response<DeadlineBody<R>>;
    type Error = S::Error;
    type Future = AttemptFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        let rules = self.rules.clone();
        let protocol = Protocol::of(request.headers());
        let deadline = request.extensions().get::<Deadline>().copied();
        write_time_left(&mut request);
        if !rules.propagate_to.is_empty() && rules.propagate_to.contains(request.uri().host()) {
            if let Some(left) = least(deadline.map(Deadline::remaining), rules.try_timeout)
                && !protocol.is_grpc()
            {
                deadline::set_timeout_ms(request.headers_mut(), left);
            }
            if let Some(&priority) = request.extensions().get() {
                priority::write(request.headers_mut(), priority);
            }
        }
        // A large upload, or a gRPC stream, may rightly take any time to be answered.
        let is_small = |size| size <= DEFAULT_MAX_BODY_SIZE as u64;
        let is_bounded =
            !protocol.is_grpc() && request.body().size_hint().upper().is_some_and(is_small);
        let timeout = rules.try_timeout.or(is_bounded.then_some(DEFAULT_TRY_TIMEOUT));
        let future = Some(self.inner.call(request));
        AttemptFuture { future, timer: None, timeout, deadline, protocol, rules }
    }
}

pin_project! {
    pub(crate) struct AttemptFuture<F> {
        #[pin]
        future: Option<F>,
        // Started only if the answer is not there at once.
        #[pin]
        timer: Option<Sleep>,
        timeout: Option<Duration>,
        deadline: Option<Deadline>,
        protocol: Protocol,
        rules: Arc<AttemptRules>,
    }
}

impl<F: Future<Output = Result<Response<R>, E>>, R, E> Future for AttemptFuture<F> {
    type Output = Result<Response<DeadlineBody<R>>, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let Some(future) = this.future.as_mut().as_pin_mut() else { return Poll::Pending };
        let Poll::Ready(result) = future.poll(cx) else {
            if let Some(timeout) = this.timeout.take() {
                this.timer.set(Some(sleep(timeout)));
            }
            ready!(this.timer.as_pin_mut().map_or(Poll::Pending, |timer| timer.poll(cx)));
            return Poll::Ready(Ok(this.protocol.too_slow(&this.rules.reporter)));
        };
        let mut response = result?;
        if this.deadline.is_some_and(|deadline| echoes_deadline(response.status(), deadline)) {
            // Our own timer is about to end the call. The breaker then sees a caller that gave up,
            // so that tiny deadlines cannot open it.
            this.future.set(None);
            return Poll::Pending;
        }
        mark_as_remote(&mut response);
        Poll::Ready(Ok(response.map(DeadlineBody::inner)))
    }
}

/// Makes sure that outer layers take a failed response for the server's, and not for one of ours.
fn mark_as_remote<R>(response: &mut Response<R>) {
    let verdict = Verdict::of(response.status(), response.headers());
    if verdict == Verdict::Served {
        return;
    }
    // Further out, this would mean that the request never left. A server in the same process sets it.
    response.extensions_mut().remove::<Refusal>();
    // The server is well enough to refuse, or to say that what failed is further down. To open the
    // breaker would stop the calls that it does serve.
    if verdict.never_ran() || fields::should_retry(response.headers()) == Some(false) {
        response.extensions_mut().insert(Outcome::Neither);
    }
}
