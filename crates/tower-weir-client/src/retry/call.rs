//! One call, with all its tries. Nothing here needs a `'static` service, as reqwest-middleware's
//! `Next` is not one.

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
use tower_weir_core::{Admission, Deadline, Handle, Priority, Refusal, grpc};

use super::copies::Copies;
use super::errors::Cause;
use super::guard::{RetryGuard, RetryPermit};
use crate::timeout::Protocol;
use crate::verdict::{Verdict, forbid_retry};
use crate::{DeadlineBody, fields};

/// A response extension: the request was redirected, so the response does not say whether it ran.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Redirected;

/// Makes a call on a `service` that is ready, within the deadline that it has or inherits.
pub(crate) async fn call<S, B, R>(
    layer: &Handle<RetryGuard>,
    mut service: S,
    mut request: Request<B>,
    context: CallContext,
) -> Result<Response<DeadlineBody<R>>, S::Error>
where
    S: Service<Request<B>, Response = Response<R>, Error: 'static>,
    B: Body + 'static,
{
    let own_deadline = layer.rules.timeout.map(Deadline::after);
    let deadline = least(least(own_deadline, context.deadline), Deadline::of(&request));
    if let Some(deadline) = deadline {
        request.extensions_mut().insert(deadline);
    }
    if let Some(priority) = context.priority {
        request.extensions_mut().get_or_insert::<Priority>(priority);
    }
    let protocol = deadline.map(|_| Protocol::of(request.headers()));
    let stopwatch = layer.reporter().stopwatch();

    let tries = pin!(async {
        let Admission::Admit(permit) = layer.decide(&request) else {
            state_time_left(&mut request);
            return service.call(request).await;
        };
        let (head, body) = request.into_parts();
        let (copies, body) = Copies::of(body, layer.rules.max_body_size);
        Call { layer, permit, service, head, copies, deadline, context, tries: 0 }.run(body).await
    });
    let result = match deadline.zip(protocol) {
        None => tries.await,
        Some((deadline, protocol)) => match before(deadline, tries).await {
            Some(result) => result,
            None => return Ok(protocol.deadline_exceeded(layer.reporter())),
        },
    };
    if let Some(stopwatch) = stopwatch {
        stopwatch.stop();
    }
    result.map(|response| response.map(DeadlineBody::inner))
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
pub(crate) fn state_time_left<B>(request: &mut Request<B>) {
    let Some(left) = request.extensions().get().copied().map(Deadline::remaining) else { return };
    let headers = request.headers_mut();
    deadline::update_timeouts(headers, |_| left);
    if grpc::flavor(headers).is_some() && grpc::timeout(headers).is_none() {
        let _ = headers.try_insert(grpc::TIMEOUT, grpc::timeout_value(left));
    }
}

struct Call<'a, S, B> {
    layer: &'a Handle<RetryGuard>,
    permit: RetryPermit,
    service: S,
    head: Parts,
    copies: Copies<B>,
    deadline: Option<Deadline>,
    context: CallContext,
    /// The tries that have been started, hedges included.
    tries: u32,
}

/// A try that failed in a way that another might not.
#[derive(Clone, Copy, Debug, Default)]
struct Failure {
    /// Whether the request may be sent again even if it is not idempotent.
    is_always_safe: bool,
    never_left: bool,
    /// Whether the server, or one of our own layers, has ruled out a retry.
    is_final: bool,
    wait: Option<Duration>,
    is_over_quota: bool,
}

/// What follows a failed try.
enum Next<B> {
    Retry {
        pause: Duration,
        body: B,
    },
    /// This layer may not retry the call, though its caller may know that it is safe.
    Return,
    /// Nobody should retry the call, for this reason.
    GiveUp(&'static str),
}

impl<S, B, R> Call<'_, S, B>
where
    S: Service<Request<B>, Response = Response<R>, Error: 'static>,
    B: Body + 'static,
{
    async fn run(mut self, mut body: B) -> Result<Response<R>, S::Error> {
        loop {
            let pause = {
                let result = self.try_once(body).await;
                let Some(failure) = self.failure_of(&result) else { return result };
                match self.after(failure) {
                    Next::Retry { pause, body: copy } => {
                        body = copy;
                        pause
                    }
                    Next::Return => return result,
                    Next::GiveUp(why) => return self.give_up(result, why),
                }
            };
            let layer = self.layer.name();
            tracing::debug!(target: "tower_weir", layer, tries = self.tries, ?pause, "retrying");
            // The failed response is gone by now, and has freed its connection and its slots.
            sleep(pause).await;
            poll_fn(|cx| self.service.poll_ready(cx)).await?;
        }
    }

    fn request(&mut self, body: B) -> Request<B> {
        let mut request = Request::from_parts(self.head.clone(), body);
        if self.tries > 0 && grpc::flavor(request.headers()).is_some() {
            let _ =
                request.headers_mut().try_insert("grpc-previous-rpc-attempts", self.tries.into());
        }
        if self.deadline.is_some() {
            state_time_left(&mut request);
        }
        self.tries += 1;
        request
    }

    /// One try, and its hedge if it is slow.
    async fn try_once(&mut self, body: B) -> Result<Response<R>, S::Error> {
        let request = self.request(body);
        let mut first = pin!(self.service.call(request));
        let rules = &self.layer.rules;
        let Some(delay) = rules.hedge_after.filter(|_| rules.is_idempotent(&self.head)) else {
            return first.await;
        };
        if let Ok(result) = timeout(delay, first.as_mut()).await {
            return result;
        }
        let Some(request) = self.hedge() else { return first.await };
        let service = &mut self.service;
        // Boxed, so that the futures of calls that are never hedged stay small.
        let mut second = Box::pin(async move {
            poll_fn(|cx| service.poll_ready(cx)).await?;
            service.call(request).await
        });
        first_served(first, second.as_mut()).await
    }

    fn hedge(&mut self) -> Option<Request<B>> {
        let rules = &self.layer.rules;
        // A try that is slow because it waits in the throttle would only be joined there.
        let is_held = rules.throttle.as_ref().is_some_and(|it| it.is_holding(&(&self.head).into()));
        if self.tries >= rules.tries || is_held {
            return None;
        }
        let body = self.copies.for_hedge()?;
        if !self.layer.withdraw(&self.permit) || !self.announce_try() {
            return None;
        }
        tracing::debug!(target: "tower_weir", layer = self.layer.name(), "hedging");
        Some(self.request(body))
    }

    /// Counts a further try. Returns whether to make it, which in shadow mode it is not.
    fn announce_try(&self) -> bool {
        self.layer.reporter().record_delayed();
        !self.layer.reporter().is_shadow()
    }

    /// `None` for a result that stands. A success is paid into the budget.
    fn failure_of(&self, result: &Result<Response<R>, S::Error>) -> Option<Failure> {
        let response = match result {
            Ok(response) => response,
            Err(error) => {
                let never_left = match Cause::of(error) {
                    // If the body was read, it is a redirect's target that cannot be reached.
                    Cause::Unreachable => !self.copies.has_begun(),
                    Cause::Declined => true,
                    Cause::Broken => false,
                    Cause::Invalid => return None,
                };
                return Some(Failure {
                    is_always_safe: never_left,
                    never_left,
                    ..Failure::default()
                });
            }
        };
        let headers = response.headers();
        let verdict = Verdict::of(response.status(), headers);
        if verdict == Verdict::Served && response.status().is_success() {
            self.permit.deposit();
            return None;
        }
        let advice = fields::should_retry(headers);
        match verdict {
            Verdict::Served if advice != Some(true) || !response.status().is_client_error() => {
                self.permit.deposit();
                return None;
            }
            Verdict::Permanent if advice.is_none() => return None,
            _ => {}
        }
        let is_direct = response.extensions().get::<Redirected>().is_none();
        Some(Failure {
            is_always_safe: is_direct && (verdict.never_ran() || advice == Some(true)),
            never_left: false,
            is_final: advice == Some(false) || response.extensions().get::<Refusal>().is_some(),
            wait: verdict.wait(headers),
            is_over_quota: verdict == Verdict::OverQuota,
        })
    }

    fn after(&mut self, failure: Failure) -> Next<B> {
        let rules = &self.layer.rules;
        if failure.is_final {
            return Next::GiveUp("the answer rules out a retry");
        }
        if rules.tries == 1 || !(failure.is_always_safe || rules.is_idempotent(&self.head)) {
            return Next::Return;
        }
        if self.tries >= rules.tries {
            return Next::GiveUp("no try is left");
        }
        if failure.wait.is_some_and(|wait| wait > rules.max_wait) {
            return Next::GiveUp("the server asks for too long a wait");
        }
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
        if self.deadline.is_some_and(|deadline| deadline.remaining() <= pause) {
            return Next::GiveUp("the deadline would pass first");
        }
        let Some(body) = self.copies.for_retry(failure.never_left) else { return Next::Return };
        let is_granted = is_paced || self.layer.withdraw(&self.permit);
        if is_granted && self.announce_try() {
            Next::Retry { pause, body }
        } else if self.layer.reporter().is_shadow() {
            Next::Return
        } else {
            Next::GiveUp("the retry budget is used up")
        }
    }

    /// Passes the failure on, with word for callers further up that retries would be in vain.
    fn give_up(
        &self,
        result: Result<Response<R>, S::Error>,
        why: &str,
    ) -> Result<Response<R>, S::Error> {
        let layer = self.layer.name();
        tracing::debug!(target: "tower_weir", layer, tries = self.tries, "giving up: {why}");
        self.context.note_retries_exhausted();
        let (mut head, body) = result?.into_parts();
        // A server's wait that has not been tried yet is left for the caller to read.
        if self.tries > 1 || fields::retry_after(&head.headers).is_none() {
            forbid_retry(&mut head);
        }
        Ok(Response::from_parts(head, body))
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
