//! Sending a request to one of a route's endpoints, and to another where a retry is safe.

mod assignment;
mod balancer;
mod forwarding;
mod timing;
mod tunnel;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use http::header::{CONNECTION, HOST, UPGRADE};
use http::request::Parts;
use http::{HeaderValue, Response, StatusCode};
use tower_weir_client::{Budget, FailedTry, fields, forbid_retry};
use tower_weir_config::Route;
use tower_weir_core::{Clock, Outcome};
use tower_weir_monitor::Meter;

use self::assignment::Assignment;
use self::balancer::Balancer;
pub(crate) use self::forwarding::Forwarding;
use self::timing::Timing;
pub(crate) use self::timing::note_deadline;
use crate::extensions::AnsweredBy;
use crate::request_body::{Reader, RequestBody};
use crate::upstream::{Endpoint, Failure, Observation, Received, Upstream};
use crate::{ResponseBody, headers};

/// The share of a retry that each success earns, unless the route has a `retry_budget`.
const DEFAULT_BUDGET_RATIO: f64 = 0.2;
/// The retries that a route's budget holds. It is larger than a client's, as a retry here goes to
/// another upstream, and all a route's clients share it.
const BUDGET_CAPACITY: u32 = 100;
/// A route that has had no success earns one retry in this time.
const BUDGET_REFILL: Duration = Duration::from_millis(100);

pub(crate) struct Proxy {
    balancer: Balancer,
    /// One for each upstream.
    meters: Vec<Arc<Meter>>,
    /// `None` if `retry_budget` is 0.
    budget: Option<Budget>,
    tries: usize,
    timeout: Option<Duration>,
    try_timeout: Option<Duration>,
    preserve_host: Option<bool>,
}

/// How a request's tries went.
pub(crate) struct Tried {
    /// An upstream's response, or the gateway's own error if there was none.
    pub(crate) response: Response<ResponseBody>,
    pub(crate) outcome: Outcome,
    /// Whether the upstream was dead or late, or answered with a 5xx or its like in gRPC.
    pub(crate) has_failed: bool,
    /// Whether any try may have had an effect.
    may_have_run: bool,
    is_from_upstream: bool,
    /// Whether the response's body is lost, because its try was cut off while it still uploaded.
    is_cut_off: bool,
}

impl Tried {
    fn answered(response: Response<ResponseBody>) -> Self {
        let outcome = Outcome::of_response(&response);
        let has_failed = outcome == Outcome::Failure || response.status().is_server_error();
        Self {
            response,
            outcome,
            has_failed,
            may_have_run: true,
            is_from_upstream: true,
            is_cut_off: false,
        }
    }

    fn failed(failure: &Failure, request: &Parts) -> Self {
        let outcome = failure.observation().outcome();
        let mut response = failure.answer(&request.headers);
        response.extensions_mut().insert(outcome);
        Self {
            response,
            outcome,
            has_failed: !failure.is_the_clients(),
            may_have_run: !failure.never_ran(),
            is_from_upstream: false,
            is_cut_off: false,
        }
    }

    pub(crate) fn is_safe_to_resend(&self, request: &Parts) -> bool {
        !self.may_have_run || request.method.is_idempotent()
    }

    /// Takes the request's body from this try, for the next one.
    pub(crate) fn hand_over(&mut self, body: &RequestBody) -> Option<Reader> {
        self.is_cut_off |= body.has_reader();
        body.reader()
    }

    /// This result, unless it is a 502 or 504 of ours and the `earlier` one still has the app's
    /// own error, which tells the client more.
    pub(crate) fn or(self, earlier: Self) -> Self {
        let may_have_run = self.may_have_run || earlier.may_have_run;
        let has_apps_error = earlier.is_from_upstream && !earlier.is_cut_off;
        let says_less = self.has_failed && !self.is_from_upstream && has_apps_error;
        Self { may_have_run, ..if says_less { earlier } else { self } }
    }
}

impl Proxy {
    pub(crate) fn new(
        upstreams: Vec<Arc<Upstream>>,
        meters: Vec<Arc<Meter>>,
        route: &Route,
    ) -> Self {
        let sets_host = route.request_headers.set.iter().any(|(name, _)| name == HOST);
        let budget_ratio = route.retry_budget.map_or(DEFAULT_BUDGET_RATIO, |share| share.0);
        Self {
            balancer: Balancer::new(upstreams),
            meters,
            budget: (budget_ratio > 0.0)
                .then(|| Budget::new(budget_ratio, BUDGET_REFILL, Clock::system())),
            tries: route.tries.map_or(usize::MAX, |tries| tries.get() as usize),
            timeout: route.timeout.map(|time| time.0),
            try_timeout: route.try_timeout.map(|time| time.0),
            preserve_host: if sets_host { Some(true) } else { route.preserve_host },
        }
    }

    /// The route's `timeout`, if the file gives one.
    pub(crate) fn stated_timeout(&self) -> Option<Duration> {
        self.timeout
    }

    pub(crate) async fn send(
        &self,
        request: &mut Parts,
        body: &RequestBody,
        mut reader: Reader,
    ) -> Tried {
        let mut timing = Timing::start(request, self.timeout, self.try_timeout);
        if !self.balancer.is_resolved() {
            timing.limit(body, Box::pin(self.balancer.resolve()).as_mut()).await;
        }
        let Some(mut assignment) = self.balancer.first(request, body) else {
            return Tried::failed(&Failure::Unresolved, request);
        };
        let mut visited = Vec::new();
        let mut runs = 0;
        let mut earlier = None::<Box<Tried>>;
        loop {
            let endpoint = assignment.endpoint().clone();
            let mut tried = self.try_once(assignment, request, body, reader, &timing).await;
            // A try that never ran has loaded no one, so the next one is not charged to the budget.
            let is_free = !tried.may_have_run;
            runs += usize::from(!is_free);
            if let Some(earlier) = earlier.take() {
                tried = tried.or(*earlier);
            }
            if !tried.has_failed {
                if tried.outcome == Outcome::Success
                    && let Some(budget) = &self.budget
                {
                    budget.deposit();
                }
                return tried;
            }
            visited.push(endpoint);
            let failed = FailedTry {
                is_final: fields::should_retry(tried.response.headers()) == Some(false),
                is_safe: tried.is_safe_to_resend(request),
                has_try_left: visited.len() < self.tries
                    && self.balancer.has_other(&visited, tried.is_from_upstream),
                has_time_left: timing.start_retry(body),
                is_replayable: body.is_replayable(),
            };
            if let Err(why) = failed.decide(|| is_free || self.withdraw_retry()) {
                tracing::debug!("the request is not retried: {}", why.describe());
                if runs > 1 && tried.outcome == Outcome::Failure {
                    forbid_retry(&mut tried.response);
                }
                return tried;
            }
            let next = self.balancer.next(&visited, tried.is_from_upstream, body);
            let Some(next) = next.and_then(|next| Some((next, tried.hand_over(body)?))) else {
                return tried;
            };
            (assignment, reader) = next;
            earlier = Some(Box::new(tried));
        }
    }

    fn withdraw_retry(&self) -> bool {
        self.budget.as_ref().is_some_and(|budget| budget.withdraw(BUDGET_CAPACITY))
    }

    /// One try within its time. The endpoint's health learns how it went.
    async fn try_once(
        &self,
        assignment: Assignment,
        request: &mut Parts,
        body: &RequestBody,
        reader: Reader,
        timing: &Timing,
    ) -> Tried {
        let endpoint = assignment.endpoint();
        let mut sent = false;
        let result = {
            let exchange = pin!(self.exchange(endpoint, request, body, reader, &mut sent));
            timing.limit(body, exchange).await
        };
        let (mut tried, observation) = match timing.conclude(result, sent) {
            Ok(response) => {
                tracing::debug!(%endpoint, status = response.status().as_u16(), "answered");
                let tried = Tried::answered(response);
                let observation = Observation::of_response(tried.outcome);
                (tried, Some(observation))
            }
            Err(failure) => {
                let failure = body.failure().map_or(failure, Failure::Upload);
                tracing::debug!(%endpoint, %failure, "the try failed");
                let is_the_upstreams = !failure.is_the_clients();
                if is_the_upstreams {
                    endpoint.warn(&failure);
                }
                (Tried::failed(&failure, request), is_the_upstreams.then(|| failure.observation()))
            }
        };
        let upstream = Some(endpoint.upstream_name());
        if let Some(meter) = self.meters.iter().find(|meter| meter.upstream() == upstream) {
            if tried.has_failed {
                meter.record_failed_try();
            }
            tried.response.extensions_mut().insert(AnsweredBy(meter.clone()));
        }
        if let Some(observation) = observation {
            assignment.finish(observation, tried.response.body_mut());
        }
        tried
    }

    /// Sends the request. If it meets a connection that is closing, it starts once more on a new one.
    async fn exchange(
        &self,
        endpoint: &Arc<Endpoint>,
        request: &mut Parts,
        body: &RequestBody,
        mut reader: Reader,
        sent: &mut bool,
    ) -> Result<Response<ResponseBody>, Failure> {
        let is_idempotent = request.method.is_idempotent();
        let mut idle = endpoint.idle_connection(request, is_idempotent && body.is_empty());
        let mut has_resent = false;
        loop {
            let connection = match idle.take() {
                Some(connection) => connection,
                None => Box::pin(endpoint.connect(request)).await?,
            };
            timing::pass_deadline_on(request)?;
            *sent = true;
            let target = endpoint.target(request, self.preserve_host);
            let failure = match endpoint.send(connection, request, target, reader).await {
                Ok(Received::Switched(switched)) => {
                    let (response, stream) = *switched;
                    return tunnel::open(request, response, stream);
                }
                Ok(Received::Response(mut response)) => {
                    drop_last_hop(&mut response);
                    return Ok(response);
                }
                Err(failure) => failure,
            };
            let may_resend = match failure {
                Failure::Declined => true,
                Failure::Stale => is_idempotent,
                _ => false,
            };
            if !may_resend || has_resent {
                return Err(failure);
            }
            has_resent = true;
            reader = body.reader().ok_or(failure)?;
        }
    }
}

/// Removes a response's hop-by-hop fields, but for the `Upgrade` that a 101 or a 426 must have.
#[inline]
fn drop_last_hop<B>(response: &mut Response<B>) {
    let names_protocols =
        matches!(response.status(), StatusCode::SWITCHING_PROTOCOLS | StatusCode::UPGRADE_REQUIRED);
    let headers = response.headers_mut();
    let protocols: Vec<_> =
        if names_protocols { headers.get_all(UPGRADE).iter().cloned().collect() } else { vec![] };
    headers::remove_hop_by_hop_and(headers, |_| false);
    for protocol in protocols {
        headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
        headers.append(UPGRADE, protocol);
    }
}
