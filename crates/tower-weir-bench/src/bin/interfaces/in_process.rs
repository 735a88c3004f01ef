//! Nanoseconds a request: without tower, through a layer, and through a policy.

use std::convert::Infallible;
use std::fmt::Debug;
use std::hint::black_box;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use axum::body::Body;
use futures_util::{StreamExt, stream};
use http::{Request, Response};
use http_body_util::BodyExt;
use tokio::runtime::{Builder, Runtime};
use tower::layer::util::Identity;
use tower::{Layer, Service, ServiceExt};
use tower_weir::PolicyLayer;
use tower_weir_bench::timing::{Work, in_turns};

use crate::case::{Case, Holding, Kind};
use crate::features::Feature;
use crate::traffic::{Traffic, answer, is_admitted};

pub(crate) const COLUMNS: &str = "without tower: | layer: | layer, gRPC: | policy: | policy, gRPC:";
const ROUND: Duration = Duration::from_micros(1_500);
/// Until a monitor has seen how busy a layer is, it times every request.
const MONITOR_SETTLES: Duration = Duration::from_millis(1_200);

/// Makes the requests with these numbers, and counts those that are admitted.
pub(crate) type Subject = Box<dyn Fn(&Runtime, &Traffic, Range<u64>) -> u64 + Sync>;

pub(crate) fn subject(
    case: Case,
    call: impl AsyncFn(&Traffic, u64) -> bool + Sync + 'static,
) -> Subject {
    Box::new(move |runtime, traffic, numbers| {
        let calls = count_admitted(numbers, case.in_flight(), async |n| call(traffic, n).await);
        runtime.block_on(tokio::task::unconstrained(calls))
    })
}

pub(crate) async fn count_admitted(
    numbers: Range<u64>,
    in_flight: u64,
    call: impl AsyncFn(u64) -> bool,
) -> u64 {
    if in_flight > 1 {
        let calls = stream::iter(numbers).map(|n| call(n)).buffer_unordered(in_flight as usize);
        return calls.fold(0, async |count, is_admitted| count + u64::from(is_admitted)).await;
    }
    let mut count = 0;
    for number in numbers {
        count += u64::from(call(number).await);
    }
    count
}

/// The service behind the layers.
#[derive(Clone)]
pub(crate) struct App(Case);

impl<B> Service<Request<B>> for App {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = Holding<Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let response = answer(black_box(&request).method(), self.0.size);
        self.0.holding(Ok(response))
    }
}

impl Case {
    /// Each request clones, readies and calls the service, and reads the response to its end.
    pub(crate) fn through<L, B>(self, layer: &L) -> Subject
    where
        L: Layer<App, Service: Clone + Sync + 'static>,
        L::Service: Service<Request<Body>, Response = Response<B>, Error: Debug>,
        B: BodyExt,
    {
        let service = layer.layer(App(self));
        subject(self, async move |traffic, number| {
            let mut service = black_box(&service).clone();
            let response = service.ready().await.unwrap().call(traffic.request(number)).await;
            is_admitted(response.unwrap()).await
        })
    }
}

/// One figure for each of [`COLUMNS`] that the feature has.
pub(crate) fn measure(feature: &Feature, case: Case) -> Vec<Option<f64>> {
    let is_paused = case.kind == Kind::Delayed;
    let runtime = Builder::new_current_thread().enable_all().start_paused(is_paused).build();
    let runtime = runtime.expect("a runtime starts");
    let _in_runtime = runtime.enter();
    let [direct, layer] = [feature.without_tower, feature.layer].map(|make| Some(make?(case)));
    let policy = policy(feature, case);
    let traffic = |&protocol| Traffic::new(case.size, protocol, feature.mark, "");
    let traffics: Vec<_> = feature.mark.protocols().iter().map(traffic).collect();
    let [http, grpc] = [traffics.first(), traffics.get(1)];
    let (idle, base) = (Some(idle(case)), Some(base(case)));
    let cells = [
        (&idle, http),
        (&base, http),
        (&base, grpc),
        (&direct, http),
        (&layer, http),
        (&layer, grpc),
        (&policy, http),
        (&policy, grpc),
    ]
    .map(|(subject, traffic)| subject.as_ref().zip(traffic));

    let timed: Vec<_> = cells.into_iter().flatten().collect();
    let mut times = time(&runtime, case, &timed).into_iter();
    let [idle, http, grpc, times @ ..] = cells.map(|cell| cell.and_then(|_| times.next()));
    let taken_off = [idle, http, grpc, http, grpc];
    times.into_iter().zip(taken_off).map(|(time, base)| Some(time? - base?)).collect()
}

/// What is taken off without tower: the making of calls, alone or in a crowd.
fn idle(case: Case) -> Subject {
    subject(case, async move |_, _| case.holding(case.admits.then_some(()).ok_or(())).await.is_ok())
}

/// What is taken off otherwise: the bare service, or for refusals only the making of the request.
fn base(case: Case) -> Subject {
    if case.admits {
        return case.through(&Identity::new());
    }
    subject(case, async |traffic, number| {
        black_box(traffic.request(number));
        false
    })
}

fn policy(feature: &Feature, case: Case) -> Option<Subject> {
    (case.kind != Kind::Mocked).then(|| {
        let text = case.policy(&(feature.rules)(case));
        let policy = PolicyLayer::builder().clock(case.clock()).parse(&text).unwrap();
        if case.kind == Kind::Watched {
            policy.monitor();
        }
        case.through(&policy)
    })
}

fn time(runtime: &Runtime, case: Case, cells: &[(&Subject, &Traffic)]) -> Vec<f64> {
    // Every caller is known before the timing starts, and has spent a refusing limit's one unit.
    let start = Instant::now();
    loop {
        for (subject, traffic) in cells {
            subject(runtime, traffic, 0..traffic.callers);
        }
        if case.kind != Kind::Watched || start.elapsed() > MONITOR_SETTLES {
            break;
        }
    }
    // An operation is one crowd. A round goes on where the last ended, to meet every caller.
    let (crowd, next) = (case.in_flight(), AtomicU64::new(0));
    let work = |(subject, traffic): (&'_ Subject, &'_ Traffic), crowds: u64| {
        let count = crowds * crowd;
        let first = next.fetch_add(count, Relaxed);
        let admitted = subject(runtime, traffic, first..first + count);
        assert_eq!(admitted, if case.admits { count } else { 0 }, "of {count} requests");
    };
    let works: Vec<_> = cells.iter().map(|&cell| move |_, crowds| work(cell, crowds)).collect();
    let works: Vec<_> = works.iter().map(|work| work as Work<'_>).collect();
    let times = in_turns(1, 1_000_u64.div_ceil(crowd), ROUND, &works);
    times.into_iter().map(|time| time / crowd as f64).collect()
}
