//! One call, with all its tries. Nothing here needs a `'static` service, as reqwest-middleware's
//! `Next` is not one.
//!
//! Every `async fn` copies its arguments and its result, so the usual call passes through only two,
//! which borrow the [`Call`]. The rare steps are boxed to keep its future small.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

use http::request::Parts;
use http::{Request, Response};
use http_body::Body;
use tokio::time::{sleep, sleep_until, timeout};
use tower_service::Service;
use tower_weir_core::deadline::{self, CallContext, least};
use tower_weir_core::{Admission, Deadline, Handle, Priority, grpc};

use super::copies::Copies;
use super::decision::{FailedTry, NoRetry};
use super::failure::{Failure, TryResult};
use super::guard::{RetryGuard, RetryPermit};
use crate::timeout::Protocol;
use crate::verdict::{Verdict, forbid_retry};
use crate::{DeadlineBody, fields};

pub(crate) struct Call<S, B> {
    layer: Handle<RetryGuard>,
    /// `None` for a call that the layer skips, which is sent once.
    permit: Option<RetryPermit>,
    service: S,
    head: Parts,
    /// The body for the next try.
    body: Option<B>,
    copies: Copies<B>,
    deadline: Option<Deadline>,
    context: CallContext,
    /// The tries that have been started, hedges included.
    tries: u32,
}

impl<S, B, R> Call<S, B>
where
    S: Service<Request<B>, Response = Response<R>, Error: 'static>,
    B: Body + 'static,
{
    /// A call on a `service` that is ready. It inherits the current deadline and priority now, since
    /// it may be run in another task.
    #[inline]
    pub(crate) fn new(layer: Handle<RetryGuard>, service: S, request: Request<B>) -> Self {
        let (mut head, body) = request.into_parts();
        let context = CallContext::current();
        let own_deadline = layer.rules.timeout.map(Deadline::after);
        let deadline = least(least(own_deadline, context.deadline), Deadline::of(&head));
        if let Some(deadline) = deadline {
            head.extensions.insert(deadline);
        }
        if let Some(priority) = context.priority {
            head.extensions.get_or_insert::<Priority>(priority);
        }
        let (permit, (copies, body)) = match layer.decide(&head) {
            Admission::Admit(permit) => (Some(permit), Copies::of(body, layer.rules.max_body_size)),
            _ => (None, (Copies::None, body)),
        };
        Self { layer, permit, service, head, body: Some(body), copies, deadline, context, tries: 0 }
    }

    /// Makes the tries, within the deadline.
    pub(crate) async fn run(&mut self) -> Result<Response<DeadlineBody<R>>, S::Error> {
        let stopwatch = self.layer.reporter().stopwatch();
        let result = match self.deadline {
            None => self.try_until_done().await,
            Some(deadline) => {
                let Some(result) = before(deadline, pin!(self.try_until_done())).await else {
                    let protocol = Protocol::of(&self.head.headers);
                    return Ok(protocol.deadline_exceeded(self.layer.reporter()));
                };
                result
            }
        };
        if let Some(stopwatch) = stopwatch {
            stopwatch.stop();
        }
        result.map(|response| response.map(DeadlineBody::inner))
    }

    async fn try_until_done(&mut self) -> Result<Response<R>, S::Error> {
        loop {
            let pause = {
                let mut result = match self.hedge_delay() {
                    None => self.send().await,
                    Some(delay) => Box::pin(self.send_and_hedge(delay)).await,
                };
                let Some(failure) = self.failure_of(&result) else { return result };
                match self.plan_retry(failure) {
                    Ok(pause) => pause,
                    Err(why) => {
                        self.give_up(&mut result, why);
                        return result;
                    }
                }
            };
            let layer = self.layer.name();
            tracing::debug!(target: "tower_weir", layer, tries = self.tries, ?pause, "retrying");
            // The failed response is gone by now, and has freed its connection and its slots.
            sleep(pause).await;
            poll_fn(|cx| self.service.poll_ready(cx)).await?;
        }
    }

    #[inline]
    fn send(&mut self) -> S::Future {
        let body = self.body.take().expect("a retry is planned only with its body");
        let request = self.request(body);
        self.service.call(request)
    }

    #[inline]
    fn request(&mut self, body: B) -> Request<B> {
        let mut request = Request::from_parts(self.head.clone(), body);
        if self.tries > 0 && grpc::flavor(request.headers()).is_some() {
            let _ =
                request.headers_mut().try_insert("grpc-previous-rpc-attempts", self.tries.into());
        }
        if self.deadline.is_some() {
            write_time_left(&mut request);
        }
        self.tries += 1;
        request
    }

    fn hedge_delay(&self) -> Option<Duration> {
        let rules = &self.layer.rules;
        rules.hedge_after.filter(|_| self.permit.is_some() && rules.is_idempotent(&self.head))
    }

    /// One try, and a second beside it if the first takes over `delay`.
    async fn send_and_hedge(&mut self, delay: Duration) -> Result<Response<R>, S::Error> {
        let mut first = pin!(self.send());
        if let Ok(result) = timeout(delay, first.as_mut()).await {
            return result;
        }
        let Some(request) = self.hedge() else { return first.await };
        let service = &mut self.service;
        let second = pin!(async move {
            poll_fn(|cx| service.poll_ready(cx)).await?;
            service.call(request).await
        });
        first_served(first, second).await
    }

    fn hedge(&mut self) -> Option<Request<B>> {
        let rules = &self.layer.rules;
        // A try that is slow because it waits in the throttle would only be joined there.
        let is_held = rules.throttle.as_ref().is_some_and(|it| it.is_holding(&(&self.head).into()));
        if self.tries >= rules.tries || is_held {
            return None;
        }
        let body = self.copies.for_hedge()?;
        if !self.withdraw() || !self.announce_try() {
            return None;
        }
        tracing::debug!(target: "tower_weir", layer = self.layer.name(), "hedging");
        Some(self.request(body))
    }

    fn withdraw(&self) -> bool {
        self.permit.as_ref().is_some_and(|permit| self.layer.withdraw(permit))
    }

    /// Counts a further try. Returns whether to make it, which in shadow mode it is not.
    fn announce_try(&self) -> bool {
        self.layer.reporter().record_delayed();
        !self.layer.reporter().is_shadow()
    }

    /// `None` for a result that stands. A success is paid into the budget.
    fn failure_of(&self, result: &Result<Response<R>, S::Error>) -> Option<Failure> {
        let permit = self.permit.as_ref()?;
        let result = match result {
            Ok(response) => TryResult::of_response(response),
            Err(error) => TryResult::of_error(error, self.copies.has_begun()),
        };
        match result {
            TryResult::Served => permit.deposit(),
            TryResult::Permanent => {}
            TryResult::Failed(failure) => return Some(failure),
        }
        None
    }

    /// Readies the body for another try, and gives the pause before it.
    fn plan_retry(&mut self, failure: Failure) -> Result<Duration, NoRetry> {
        let rules = &self.layer.rules;
        // The throttle spaces out the calls that wait for a quota, so they can make no storm.
        let is_paced = failure.is_over_quota
            && failure.wait.is_some_and(|wait| !wait.is_zero())
            && rules
                .throttle
                .as_ref()
                .is_some_and(|it| it.reporter().is_enabled() && !it.reporter().is_shadow());
        let pause = match failure.wait {
            Some(wait) if is_paced => wait,
            wait => rules.backoff.pause(self.tries, wait),
        };
        let failed = FailedTry {
            is_final: failure.is_final,
            is_safe: failure.is_always_safe || rules.is_idempotent(&self.head),
            has_try_left: self.tries < rules.tries,
            has_time_left: failure.wait.is_none_or(|wait| wait <= rules.max_wait)
                && self.deadline.is_none_or(|deadline| deadline.remaining() > pause),
            is_replayable: self.copies.is_replayable(failure.never_left),
        };
        failed.decide(|| (is_paced || self.withdraw()) && self.announce_try())?;
        self.body = Some(self.copies.for_retry().ok_or(NoRetry::NotReplayable)?);
        Ok(pause)
    }

    /// Tells callers further up if their own retries would be in vain too.
    fn give_up(&self, result: &mut Result<Response<R>, S::Error>, why: NoRetry) {
        let layer = self.layer.name();
        tracing::debug!(target: "tower_weir", layer, tries = self.tries, "giving up: {}", why.describe());
        let is_in_vain = match why {
            NoRetry::Final | NoRetry::NoTimeLeft => true,
            // A caller may know that the request is safe, or be able to make its body again.
            NoRetry::Unsafe | NoRetry::NotReplayable => false,
            NoRetry::NoTryLeft => self.tries > 1,
            NoRetry::OverBudget => !self.layer.reporter().is_shadow(),
        };
        if !is_in_vain {
            return;
        }
        self.context.note_retries_exhausted();
        // A server's wait that has not been tried yet is left for the caller to read.
        if let Ok(response) = result
            && (self.tries > 1 || fields::retry_after(response.headers()).is_none())
        {
            forbid_retry(response);
        }
    }
}

/// Looks at the deadline before the future, unlike tokio's `timeout`. A call whose time has passed
/// is then never sent, and the timers of tonic and of the server never get to answer for it.
async fn before<F: Future>(deadline: Deadline, mut future: Pin<&mut F>) -> Option<F::Output> {
    let mut timer = pin!(sleep_until(deadline.instant()));
    poll_fn(|cx| {
        if deadline.has_passed() {
            return Poll::Ready(None);
        }
        match future.as_mut().poll(cx) {
            Poll::Ready(output) => Poll::Ready(Some(output)),
            Poll::Pending => timer.as_mut().poll(cx).map(|()| None),
        }
    })
    .await
}

/// Sets the timeout fields that a request has to the time left, and `grpc-timeout` in any case.
pub(crate) fn write_time_left<B>(request: &mut Request<B>) {
    let Some(left) = request.extensions().get().copied().map(Deadline::remaining) else { return };
    let headers = request.headers_mut();
    deadline::update_timeouts(headers, |_| left);
    if grpc::flavor(headers).is_some() && grpc::timeout(headers).is_none() {
        let _ = headers.try_insert(grpc::TIMEOUT, grpc::timeout_value(left));
    }
}

/// The first of two tries to be served, or else the last to end. The other is cancelled.
async fn first_served<R, E>(
    mut first: Pin<&mut impl Future<Output = Result<Response<R>, E>>>,
    mut second: Pin<&mut impl Future<Output = Result<Response<R>, E>>>,
) -> Result<Response<R>, E> {
    let (result, was_first) = poll_fn(|cx| match first.as_mut().poll(cx) {
        Poll::Ready(result) => Poll::Ready((result, true)),
        Poll::Pending => second.as_mut().poll(cx).map(|result| (result, false)),
    })
    .await;
    let is_served = |it: &Response<R>| Verdict::of(it.status(), it.headers()) == Verdict::Served;
    if result.as_ref().is_ok_and(is_served) {
        return result;
    }
    drop(result);
    if was_first { second.await } else { first.await }
}
