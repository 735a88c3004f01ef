//! The time that each layer adds to a request, beside its fastest peer.
//!
//! A request is built, then the service is cloned, readied, called, polled and dropped, as axum
//! does it. The bare service's time is taken off.

use std::time::Duration;

use axum::body::Body;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Uri};
use tokio::runtime::Runtime;
use tower::{Layer, Service, ServiceBuilder};
use tower_governor::GovernorLayer;
use tower_governor::governor::GovernorConfigBuilder;
use tower_resilience_circuitbreaker as resilience;
use tower_weir::{
    CircuitBreakerLayer, ConcurrencyLayer, Limit, LoadShedLayer, Rate, RateLimitLayer, key,
};
use tower_weir_bench::calls::{Bare, plain, serve};
use tower_weir_bench::timing::{print_heading, print_row, side_by_side, wanted};

const GENEROUS: u32 = 1_000_000_000;

/// A call of a gRPC method, which has a breaker of its own as a route does.
fn routed(number: u64) -> Request<Body> {
    let mut request = plain(number);
    *request.uri_mut() = Uri::from_static("/shop.Stock/Check");
    request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    request
}

struct Bench {
    runtime: Runtime,
    request: fn(u64) -> Request<Body>,
}

impl Bench {
    fn serve<S: Service<Request<Body>> + Clone>(&self, service: &S, thread: usize, count: u64) {
        serve(&self.runtime, service, &self.request, thread, count);
    }

    /// `targets` are for one thread and for two.
    fn compare(
        &self,
        (case, ours): (&str, impl Service<Request<Body>> + Clone + Sync),
        (peer, theirs): (&str, impl Service<Request<Body>> + Clone + Sync),
        targets: [Option<f64>; 2],
    ) {
        for (threads, target) in (1..).zip(targets).filter(|_| wanted(case)) {
            let [bare, ours, theirs] = side_by_side(
                threads,
                [
                    &|thread, count| self.serve(&Bare, thread, count),
                    &|thread, count| self.serve(&ours, thread, count),
                    &|thread, count| self.serve(&theirs, thread, count),
                ],
            );
            let case = if threads == 1 { case.into() } else { format!("{case}, two threads") };
            print_row(&case, peer, [ours - bare, theirs - bare], target);
        }
    }
}

fn rate_limit(burst: u32, headers: bool) -> RateLimitLayer {
    let limit = Limit::token_bucket(Rate::per_second(100)).burst(burst.into());
    RateLimitLayer::builder(limit).key(key::client_ip()).headers(headers).build().unwrap()
}

macro_rules! governor {
    ($burst:expr $(, $option:ident)?) => {{
        let mut config = GovernorConfigBuilder::default();
        let config = config.per_millisecond(10).burst_size($burst)$(.$option())?.finish();
        GovernorLayer::<_, _, Body>::new(config.unwrap())
    }};
}

fn tower_concurrency(
    max: usize,
) -> impl Clone + Layer<Bare, Service: Service<Request<Body>> + Clone + Sync> {
    ServiceBuilder::new().load_shed().concurrency_limit(max)
}

fn breaker() -> resilience::CircuitBreakerLayer {
    resilience::CircuitBreakerLayer::builder().build().unwrap()
}

fn shedder() -> little_loadshedder::LoadShedLayer {
    little_loadshedder::LoadShedLayer::new(0.1, Duration::from_millis(100))
}

fn admissions(bench: &Bench) {
    bench.compare(
        ("rate limit by address", rate_limit(GENEROUS, false).layer(Bare)),
        ("tower_governor", governor!(GENEROUS).layer(Bare)),
        [Some(1.5), Some(1.0)],
    );
    bench.compare(
        ("rate limit with fields", rate_limit(GENEROUS, true).layer(Bare)),
        ("tower_governor", governor!(GENEROUS, use_headers).layer(Bare)),
        [Some(2.0), None],
    );
    bench.compare(
        ("concurrency", ConcurrencyLayer::new(512).layer(Bare)),
        ("tower", tower_concurrency(512).layer(Bare)),
        [Some(1.0), None],
    );
    bench.compare(
        ("breaker", CircuitBreakerLayer::new().layer(Bare)),
        ("tower-resilience", breaker().layer(Bare)),
        [Some(4.0), None],
    );
    bench.compare(
        ("shedder", LoadShedLayer::new().layer(Bare)),
        ("little-loadshedder", shedder().layer(Bare)),
        [Some(3.0), Some(3.0)],
    );
    all_four(bench, "all four", [Some(4.0), Some(5.0)]);
}

fn all_four(bench: &Bench, case: &str, targets: [Option<f64>; 2]) {
    let ours = (
        rate_limit(GENEROUS, false),
        ConcurrencyLayer::new(512),
        LoadShedLayer::new(),
        CircuitBreakerLayer::new(),
    );
    // tower_governor goes innermost, as it needs a plain HTTP response from inside.
    let theirs = ServiceBuilder::new()
        .load_shed()
        .concurrency_limit(512)
        .layer(shedder())
        .layer(breaker())
        .layer(governor!(GENEROUS));
    bench.compare((case, ours.layer(Bare)), ("the four above", theirs.service(Bare)), targets);
}

/// tower's and tower-resilience's refusals are errors, so they are timed beside ours as errors.
fn refusals(bench: &Bench) {
    bench.compare(
        ("rate limit refusing", rate_limit(1, false).layer(Bare)),
        ("tower_governor", governor!(1, use_headers).layer(Bare)),
        [None; 2],
    );
    bench.compare(
        ("concurrency refusing", ConcurrencyLayer::new(0).http_errors().layer(Bare)),
        ("tower", tower_concurrency(0).layer(Bare)),
        [None; 2],
    );
    let (ours, theirs) = (CircuitBreakerLayer::new(), breaker().layer(Bare));
    ours.handle().force_open();
    bench.runtime.block_on(theirs.force_open());
    bench.compare(
        ("breaker refusing", ours.http_errors().layer(Bare)),
        ("tower-resilience", theirs),
        [None; 2],
    );
}

fn main() {
    let mut bench = Bench { runtime: Runtime::new().unwrap(), request: plain };
    print_heading("ns");
    admissions(&bench);
    refusals(&bench);

    bench.request = routed;
    bench.compare(
        ("breaker by route", CircuitBreakerLayer::new().layer(Bare)),
        ("tower-resilience", breaker().layer(Bare)),
        [None; 2],
    );
    all_four(&bench, "all four by route", [None, None]);
}
