//! Sending a request to a group of upstreams, and to the next of them where that is safe.

mod budget;
mod headers;
mod health;
mod replay;
mod rotation;
mod timing;
mod tunnel;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use http::Response;
use http::request::Parts;
use tower_weir_config::Route;
use tower_weir_core::Outcome;

use self::budget::Budget;
use self::headers::Sender;
pub(crate) use self::headers::{Forwarding, tokens};
use self::health::Trial;
pub(crate) use self::replay::{Reader, Replay};
use self::rotation::Rotation;
use self::timing::Timing;
pub(crate) use self::timing::note_deadline;
use crate::ResponseBody;
use crate::server::{AnsweredBy, Logged};
use crate::upstream::{Failure, Reply, Upstream};

pub(crate) struct Proxy {
    rotation: Rotation,
    budget: Budget,
    tries: u32,
    timeout: Option<Duration>,
    try_timeout: Option<Duration>,
    preserve_host: Option<bool>,
}

/// How the last try went.
pub(crate) struct Tried {
    /// The upstream's, or the gateway's own if there was none.
    pub(crate) response: Response<ResponseBody>,
    pub(crate) outcome: Outcome,
    /// Whether the upstream was dead or late, or answered with a 5xx or its like in gRPC.
    pub(crate) has_failed: bool,
    /// Whether any try may have had an effect.
    pub(crate) may_have_run: bool,
}

impl Tried {
    pub(crate) fn is_safe_to_resend(&self, request: &Parts) -> bool {
        !self.may_have_run || request.method.is_idempotent()
    }

    fn new(result: Result<Response<ResponseBody>, Failure>, request: &Parts) -> Self {
        let response = match result {
            Ok(response) => response,
            Err(failure) => {
                let (mut response, outcome) =
                    (failure.problem().answer(&request.headers), failure.outcome());
                response.extensions_mut().insert(outcome);
                let has_failed = !failure.is_the_clients();
                return Self { response, outcome, has_failed, may_have_run: !failure.never_ran() };
            }
        };
        let (head, body) = response.into_parts();
        let outcome = Outcome::of_head(&head);
        let has_failed = outcome == Outcome::Failure || head.status.is_server_error();
        Self { response: Response::from_parts(head, body), outcome, has_failed, may_have_run: true }
    }
}

impl Proxy {
    /// There must be at least one upstream.
    pub(crate) fn new(upstreams: Vec<Arc<Upstream>>, route: &Route) -> Self {
        let sets_host =
            route.request_headers.set.iter().any(|(name, _)| name == http::header::HOST);
        Self {
            rotation: Rotation::new(upstreams),
            budget: Budget::new(route.retry_budget.map_or(0.2, |share| share.0)),
            tries: route.tries.map_or(u32::MAX, u32::from),
            timeout: route.timeout.map(|time| time.0),
            try_timeout: route.try_timeout.map(|time| time.0),
            preserve_host: if sets_host { Some(true) } else { route.preserve_host },
        }
    }

    /// The upstreams whose health decides whether they are used.
    pub(crate) fn watched_upstreams(&self) -> &[Arc<Upstream>] {
        self.rotation.watched()
    }

    pub(crate) async fn send(
        &self,
        request: &mut Parts,
        body: &Replay,
        mut reader: Reader,
    ) -> Tried {
        self.budget.earn();
        let mut timing = Timing::start(request, self.timeout, self.try_timeout);
        let (mut pick, mut others) = self.rotation.first();
        let (mut tries, mut may_have_run) = (0, false);
        loop {
            let (upstream, permit) = pick;
            let (trial, mut sent) = (Trial::new(upstream, body, permit), false);
            let result = {
                let attempt = pin!(self.attempt(upstream, request, body, reader, &mut sent));
                timing.limit(body, attempt).await
            };
            let result = result.unwrap_or_else(|| Err(timing.expiry(sent)));
            let result = result.map_err(|failure| body.failure().unwrap_or(failure));
            if let Err(failure) = &result
                && !failure.is_the_clients()
            {
                upstream.warnings.warn(format_args!("{}: {failure}", upstream.name));
            }
            let trial =
                Some(trial).filter(|_| !result.as_ref().is_err_and(Failure::is_the_clients));
            let mut tried = Tried::new(result, request);
            if let Some(trial) = trial {
                trial.settle(tried.outcome, tried.response.body_mut());
            }
            // A try that never ran has loaded no one, so the next one costs nothing.
            let is_free = !tried.may_have_run;
            may_have_run |= tried.may_have_run;
            (tried.may_have_run, tries) = (may_have_run, tries + 1);

            if tried.has_failed
                && tries < self.tries
                && tried.is_safe_to_resend(request)
                && timing.start_retry(body)
                && let Some(next) = others.next(!may_have_run)
                && (is_free || self.budget.spend())
                && let Some(from_start) = body.reader()
            {
                (pick, reader) = (next, from_start);
                continue;
            }
            if request.extensions.get::<Logged>().is_some() {
                tried.response.extensions_mut().insert(AnsweredBy(upstream.name.clone()));
            }
            return tried;
        }
    }

    /// One try. If it meets a connection that is closing, it starts once more on a new one.
    async fn attempt(
        &self,
        upstream: &Arc<Upstream>,
        request: &mut Parts,
        body: &Replay,
        mut reader: Reader,
        sent: &mut bool,
    ) -> Result<Response<ResponseBody>, Failure> {
        let is_idempotent = request.method.is_idempotent();
        let mut idle = upstream.idle_link(request, is_idempotent && body.is_empty());
        let mut is_first = true;
        loop {
            let link = match idle.take() {
                Some(link) => link,
                None => Box::pin(upstream.link(request)).await?,
            };
            timing::pass_deadline_on(request)?;
            *sent = true;
            let failure = match upstream.send(link, request, self.preserve_host, reader).await {
                Ok(Reply::Switched(switched)) => {
                    return tunnel::open(request, switched.0, switched.1);
                }
                Ok(Reply::Response(mut response)) => {
                    headers::drop_unwanted(response.headers_mut(), Sender::Trusted);
                    return Ok(response);
                }
                Err(failure) => failure,
            };
            let starts_again = std::mem::take(&mut is_first)
                && matches!(
                    (&failure, is_idempotent),
                    (Failure::Declined, _) | (Failure::Stale, true)
                );
            reader = starts_again.then(|| body.reader()).flatten().ok_or(failure)?;
        }
    }
}
