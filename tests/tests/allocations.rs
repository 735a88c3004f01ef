//! Admitting a known key allocates nothing, and state is small. This is a program of its own, for its allocator.

use std::convert::Infallible;
use std::fmt::Debug;
use std::future::ready;

use axum::body::Body;
use futures_util::FutureExt;
use http::{Request, Response};
use tower::{Layer, Service, service_fn};
use tower_weir::*;
use tower_weir_tests::{get, send};

fn allocations<S: Service<Request<Body>, Error: Debug> + Clone>(service: &S) -> u64 {
    let fields = [("content-type", "application/grpc"), ("cookie", "a%20=b; k=v%3A")];
    let request = || get("/a.B/C?a+b=%41&k=v+%3A", &fields);
    let call = |request| drop(send(service, request).now_or_never().unwrap());
    (0..100).for_each(|_| call(request()));
    let requests: Vec<_> = (0..2_000).map(|_| request()).collect();
    allocation_counter::measure(|| requests.into_iter().for_each(call)).count_total
}

#[tokio::test(start_paused = true)]
async fn no_layer_allocates_to_admit_a_known_key() {
    let bare = service_fn(|_| ready(Ok::<_, Infallible>(Response::new(Body::empty()))));
    let key = || key::client_ip().and(key::cookie("k")).and(key::query("k").or(key::route()));
    let rate = Rate::per_day(10_000);
    for limit in [Limit::token_bucket(rate), Limit::fixed_window(rate), Limit::sliding_window(rate)]
    {
        let keyed = RateLimitLayer::builder(limit).key(key()).build().unwrap();
        assert_eq!(allocations(&(RateLimitLayer::new(limit), keyed).layer(bare)), 0, "{limit:?}");
    }
    let keyed = ConcurrencyLayer::builder(8).key(key()).build().unwrap();
    assert_eq!(allocations(&(ConcurrencyLayer::new(8), keyed).layer(bare)), 0, "concurrency");
    let shedder = LoadShedLayer::builder().clock(Clock::tokio()).build().unwrap();
    assert_eq!(allocations(&shedder.layer(bare)), 0, "shedder");
    assert_eq!(allocations(&CircuitBreakerLayer::new().layer(bare)), 0, "breaker");
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_the_request_brings_allocates_nothing() {
    let bare = service_fn(|_| ready(Ok::<_, Infallible>(Response::new(Body::empty()))));
    let (bucket, month) = (Rate::per_day(10_000).into(), Limit::calendar_month(10_000));
    for limits in [Limits::from([bucket]), Limits::from(month), Limits::from([bucket, month])] {
        let layer = RateLimitLayer::builder(Rate::per_day(1)).key(key::client_ip());
        let layer = layer.limit_from(move |_| Some(limits.clone())).build().unwrap();
        assert_eq!(allocations(&layer.layer(bare)), 0);
        assert_eq!(layer.handle().stats().refused, 0);
    }
}

/// The bytes that what `make` returns holds on the heap.
fn bytes_held<T>(make: impl FnOnce() -> T) -> i64 {
    let mut made = None;
    allocation_counter::measure(|| made = Some(make())).bytes_current
}

#[test]
fn an_idle_keyed_rate_limit_is_small() {
    let builder = || RateLimitLayer::builder(Rate::per_second(9)).key(key::header("x-api-key"));
    let bytes = bytes_held(|| builder().build().unwrap());
    assert!(bytes < 2_000, "{bytes} bytes");
}

#[tokio::test(start_paused = true)]
async fn a_customer_with_its_own_limit_takes_under_100_bytes() {
    const CUSTOMERS: u64 = 100_000;
    let layer = RateLimitLayer::builder(Rate::per_day(1)).key(key::extension::<u64>());
    let limiter = layer.clock(Clock::tokio()).build().unwrap().limiter();
    let bytes = bytes_held(|| {
        for customer in 0..CUSTOMERS {
            let own = limiter.with_limits(Limit::calendar_month(customer + 1)).unwrap();
            own.reserve(&customer, 1).now_or_never().unwrap().unwrap();
        }
    });
    assert!(bytes < 100 * CUSTOMERS as i64, "{bytes} bytes");
}
