//! A client behind a `ClientLayer`, and what its tries show of the layer's promises.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, io};

use axum::BoxError;
use axum::body::Body;
use axum::http::header::RETRY_AFTER;
use axum::http::{Method, Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::client::legacy::{self, Client};
use hyper_util::rt::TokioExecutor;
use parking_lot::Mutex;
use tower::{Layer, ServiceExt, service_fn};
use tower_weir::ClientLayer;

use crate::calls::{Http, Outcome, either, expect, judge};
use crate::report::Report;

// The layer's defaults, as the manual gives them.
const MAX_TRIES: usize = 3;
const BUDGET_RATIO: f64 = 0.2;
const MIN_BUDGET: f64 = 10.0;
const SECONDS_TO_EARN_A_RETRY: f64 = 10.0;

/// A try that has gone to the gateway.
struct Try {
    sent: Instant,
    reply: Option<Reply>,
}

struct Reply {
    at: Instant,
    status: StatusCode,
    retry_after: Duration,
    forbids_retry: bool,
}

impl Reply {
    fn of(response: &Response<Incoming>) -> Self {
        let field = |name: &str| response.headers().get(name)?.to_str().ok();
        let seconds = field(RETRY_AFTER.as_str()).and_then(|seconds| seconds.parse().ok());
        Self {
            at: Instant::now(),
            status: response.status(),
            retry_after: Duration::from_secs(seconds.unwrap_or(0)),
            forbids_retry: field("x-should-retry") == Some("false"),
        }
    }
}

/// Over all calls, those whose callers left included.
#[derive(Clone, Copy, Default)]
struct Counts {
    successes: u64,
    /// Waiting out a quota costs nothing, so those retries are left out.
    paid_retries: u64,
    /// Calls that were served by a later try.
    rescues: u64,
    most_under_way: usize,
}

/// Sits beneath the layer, and records each try of one call.
#[derive(Clone)]
struct Tap {
    http: Http,
    counts: Arc<Mutex<Counts>>,
    tries: Arc<Mutex<Vec<Try>>>,
}

impl Tap {
    async fn send(self, request: Request<Body>) -> Result<Response<Incoming>, legacy::Error> {
        let Self { http, counts, tries } = self;
        let is_paid = tries.lock().last().is_some_and(|last| {
            last.reply.as_ref().is_none_or(|it| it.status != StatusCode::TOO_MANY_REQUESTS)
        });
        counts.lock().paid_retries += u64::from(is_paid);
        let index = tries.lock().len();
        tries.lock().push(Try { sent: Instant::now(), reply: None });

        let response = http.request(request).await?;
        tries.lock()[index].reply = Some(Reply::of(&response));
        counts.lock().successes += u64::from(response.status().is_success());
        Ok(response)
    }
}

pub(crate) struct RetryingClient {
    gateway: SocketAddr,
    layer: ClientLayer,
    http: Http,
    counts: Arc<Mutex<Counts>>,
    /// Each call that is under way holds a clone.
    under_way: Arc<()>,
    started: Instant,
}

impl RetryingClient {
    pub(crate) fn new(gateway: SocketAddr) -> Result<Self, BoxError> {
        let started = Instant::now();
        let layer = ClientLayer::builder()
            .timeout(Duration::from_secs(4))
            .breaker(|breaker| breaker.open_for(Duration::from_secs(1)))
            .build()?;
        let http = Client::builder(TokioExecutor::new()).pool_max_idle_per_host(8).build_http();
        Ok(Self {
            gateway,
            layer,
            http,
            counts: Arc::default(),
            under_way: Arc::default(),
            started,
        })
    }

    /// Calls a route that fails half of its tries. On half of the calls the gateway retries too.
    pub(crate) async fn call(&self, method: Method) -> Outcome {
        let order = format!("{:032x}", fastrand::u128(..));
        let url = format!("http://{}/flaky/{}", self.gateway, either(&["once", "twice"]));
        let request = Request::builder().method(method).uri(url).body(Body::from(order.clone()))?;

        let _under_way = self.begin_call();
        let tries = Arc::new(Mutex::new(Vec::new()));
        let tap =
            Tap { http: self.http.clone(), counts: self.counts.clone(), tries: tries.clone() };
        let each_try = service_fn(move |request| tap.clone().send(request));
        let response = self.layer.layer(each_try).oneshot(request).await;
        check_tries(&tries.lock())?;

        let (head, body) = response?.into_parts();
        judge(head.status)?;
        expect(body.collect().await?.to_bytes() == order, "the echo is not what was sent")?;
        self.counts.lock().rescues += u64::from(tries.lock().len() > 1);
        Ok(())
    }

    fn begin_call(&self) -> Arc<()> {
        let call = self.under_way.clone();
        let mut counts = self.counts.lock();
        counts.most_under_way = counts.most_under_way.max(Arc::strong_count(&call) - 1);
        call
    }

    pub(crate) fn rescues(&self) -> u64 {
        self.counts.lock().rescues
    }

    pub(crate) fn check_budget(&self, name: &str, report: &mut Report) {
        let Counts { successes, paid_retries, most_under_way, .. } = *self.counts.lock();
        let at_first = MIN_BUDGET.max(BUDGET_RATIO * most_under_way as f64);
        let by_time = self.started.elapsed().as_secs_f64() / SECONDS_TO_EARN_A_RETRY;
        let budget = at_first + by_time + BUDGET_RATIO * successes as f64;
        let claim = format!("{name}: {paid_retries} client retries, of a budget of {budget:.1}");
        report.check(paid_retries as f64 <= budget, claim);
    }
}

fn check_tries(tries: &[Try]) -> Outcome {
    expect(tries.len() <= MAX_TRIES, "too many tries")?;
    for (earlier, retry) in tries.iter().zip(tries.iter().skip(1)) {
        let Some(reply) = &earlier.reply else { continue };
        expect(!reply.status.is_success(), "a success was retried")?;
        expect(!reply.forbids_retry, "what the gateway had retried was retried again")?;
        expect(retry.sent >= reply.at + reply.retry_after, "a retry came before its Retry-After")?;
    }
    Ok(())
}

/// Neither a client nor a gateway may repeat a `POST` that could have run.
pub(crate) fn check_journal(journal: &Path, report: &mut Report) -> io::Result<()> {
    let journal = fs::read_to_string(journal)?;
    let runs = journal.lines().count();
    let orders = journal.lines().collect::<HashSet<_>>().len();
    report.check(runs == orders && runs > 0, format_args!("{orders} POSTs ran {runs} times"));
    Ok(())
}
