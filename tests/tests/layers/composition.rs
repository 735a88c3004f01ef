//! Layers among routers, clones, streams and one another.

use std::convert::Infallible;
use std::future::{Ready, pending, ready};
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::body::Body;
use axum::{Router, routing};
use futures_util::FutureExt;
use futures_util::future::join_all;
use futures_util::stream::{self, StreamExt};
use http::{Request, Response};
use parking_lot::Mutex;
use tower::{Layer, Service, ServiceExt};
use tower_http::cors::CorsLayer;
use tower_weir::circuit_breaker::CircuitBreakerHandle;
use tower_weir::concurrency::ConcurrencyHandle;
use tower_weir::rate_limit::RateLimitHandle;
use tower_weir::*;
use tower_weir_tests::*;

fn in_flight(layer: &ConcurrencyLayer) -> u64 {
    layer.handle().stats().now.in_flight.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn one_layer_is_one_limit_over_routes_and_connections() {
    let ok = || routing::get(|| async { "ok" });
    let app = Router::new().route("/a", ok()).route("/b", ok());
    let url = serve(app.layer(RateLimitLayer::new(Rate::per_day(50)))).await;
    let calls = (0..120).map(|n| tokio::spawn(fetch(format!("{url}/{}", ["a", "b"][n % 2]))));
    let responses = join_all(calls).await.into_iter().map(Result::unwrap);
    assert_eq!(responses.filter(|response| response.status() == 200).count(), 50);
}

#[tokio::test]
async fn clones_that_are_ready_and_never_called_hold_nothing() {
    let service = ConcurrencyLayer::new(1).layer(handler());
    let mut idle = vec![service.clone(); 10];
    for clone in &mut idle {
        ServiceExt::<Request<Body>>::ready(clone).await.unwrap();
    }
    assert_eq!(status(&service, get("/", &[])).await, 200);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_waits_takes_the_readied_service_with_it() {
    struct Strict(bool);
    impl Clone for Strict {
        fn clone(&self) -> Self {
            Self(false)
        }
    }
    impl Service<Request<Body>> for Strict {
        type Response = Response<Body>;
        type Error = Infallible;
        type Future = Ready<Result<Response<Body>, Infallible>>;

        fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
            self.0 = true;
            Poll::Ready(Ok(()))
        }

        fn call(&mut self, _: Request<Body>) -> Self::Future {
            assert!(std::mem::take(&mut self.0), "called without being readied");
            ready(Ok(Response::default()))
        }
    }
    let rate = RateLimitLayer::builder(Rate::per_second(1)).wait(seconds(10));
    let queue = ConcurrencyLayer::builder(1).queue(10).wait(seconds(10));
    let layers =
        (queue.clock(Clock::tokio()).build().unwrap(), rate.clock(Clock::tokio()).build().unwrap());
    let service = layers.layer(Strict(false));
    assert_eq!(join_all((0..4).map(|_| status(&service, get("/", &[])))).await, [200; 4]);
}

#[tokio::test]
async fn a_panic_frees_the_slot_and_counts_as_a_failure() {
    async fn panics() -> &'static str {
        panic!("on purpose")
    }
    let slots = ConcurrencyLayer::new(1);
    let breaker = CircuitBreakerLayer::builder().consecutive_failures(2).build().unwrap();
    let url =
        serve(Router::new().route("/", routing::get(panics)).layer((slots.clone(), breaker))).await;
    for _ in 0..2 {
        assert!(client().get(url.parse().unwrap()).await.is_err());
        until("the slot is free", || in_flight(&slots) == 0).await;
    }
    assert!(text(fetch(&url).await).await.contains("circuit breaker is open"));
}

#[tokio::test]
async fn a_caller_that_leaves_at_any_point_frees_the_slot() {
    let slots = ConcurrencyLayer::builder(1).queue(1).build().unwrap();
    let mut service = slots.layer(handler());
    let slow = || get("/", &[("x-delay", "100000")]);

    let never_polled = ServiceExt::<Request<Body>>::ready(&mut service).await.unwrap().call(slow());
    assert_eq!(in_flight(&slots), 1);
    assert!(send(&service, slow()).now_or_never().is_none(), "it waits, and is dropped waiting");
    drop(never_polled);
    assert!(send(&service, slow()).now_or_never().is_none(), "it runs, and is dropped running");
    let body_unread = send(&service, get("/", &[])).await;
    assert_eq!(in_flight(&slots), 1);
    drop(body_unread);

    let now = slots.handle().stats().now;
    assert_eq!((now.in_flight, now.queued), (Some(0), Some(0)));
}

#[tokio::test]
async fn open_streams_hold_their_slots_but_do_not_trouble_the_shedder() {
    let endless = || async {
        Body::from_stream(
            stream::iter(["hello"]).chain(stream::once(pending())).map(Ok::<_, Infallible>),
        )
    };
    let (slots, shedder) = (ConcurrencyLayer::new(50), LoadShedLayer::new());
    let app =
        Router::new().route("/", routing::get(endless)).layer((slots.clone(), shedder.clone()));
    let url = serve(app).await;
    let mut responses = Vec::new();
    for _ in 0..80 {
        responses.push(fetch(&url).await);
    }
    let count = |status| responses.iter().filter(|response| response.status() == status).count();
    assert_eq!((count(200), count(503)), (50, 30));
    assert_eq!(shedder.handle().stats().now.in_flight, Some(0));
    drop(responses);
    until("the slots are free", || in_flight(&slots) == 0).await;
}

#[tokio::test]
async fn a_listener_may_read_statistics_and_change_settings() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let layers = (
        RateLimitLayer::new(Rate::per_day(0)),
        ConcurrencyLayer::new(0),
        CircuitBreakerLayer::builder().consecutive_failures(1).build().unwrap(),
    );
    macro_rules! on_each_event {
        ($layer:expr, $change:expr) => {{
            let (handle, seen) = ($layer.handle(), seen.clone());
            $layer.handle().on_event(move |event| {
                handle.stats();
                seen.lock().push(event.layer.to_string());
                $change(&handle);
            });
        }};
    }
    on_each_event!(layers.0, |rate: &RateLimitHandle| rate.set_limit(Rate::per_day(9)).unwrap());
    on_each_event!(layers.1, |slots: &ConcurrencyHandle| slots.set_max(9));
    on_each_event!(layers.2, |breaker: &CircuitBreakerHandle| breaker.reset());

    let service = layers.layer(handler());
    for expected in [429, 503, 500, 500] {
        assert_eq!(status(&service, get("/", &[("x-status", "500")])).await, expected);
    }
    assert_eq!(seen.lock()[..3], ["rate_limit", "concurrency", "circuit_breaker"]);
}

#[tokio::test]
async fn with_cors_outermost_a_page_can_read_the_refusal() {
    let app = Router::new().route("/", routing::put(|| async { "ok" }));
    let url =
        serve(app.layer((CorsLayer::permissive(), RateLimitLayer::new(Rate::per_day(1))))).await;
    let from_page = async |method| {
        let request =
            Request::builder().method(method).uri(&url).header("origin", "https://shop.example");
        let request = request.header("access-control-request-method", "PUT").body(Body::empty());
        let response = client().request(request.unwrap()).await.unwrap();
        assert_eq!(response.headers()["access-control-allow-origin"], "*");
        response.status().as_u16()
    };
    for (method, expected) in [("OPTIONS", 200), ("PUT", 200), ("OPTIONS", 200), ("PUT", 429)] {
        assert_eq!(from_page(method).await, expected);
    }
}

#[tokio::test]
async fn a_body_keeps_its_length() {
    let app = Router::new().route("/", routing::get(|| async { "hello" }));
    let url = serve(app.layer((ConcurrencyLayer::new(1), CircuitBreakerLayer::new()))).await;
    assert_eq!(fetch(url).await.headers()["content-length"], "5");
}

#[tokio::test(start_paused = true)]
async fn waiters_hear_of_a_shorter_wait_or_a_closed_limit() {
    let changes: [fn(&ConcurrencyHandle); 2] =
        [|slots| slots.set_wait(millis(100)), |slots| slots.set_max(0)];
    for change in changes {
        let slots =
            ConcurrencyLayer::builder(1).wait(seconds(60)).clock(Clock::tokio()).build().unwrap();
        let service = slots.layer(handler());
        let _unread = send(&service, get("/", &[])).await;
        let waiter = tokio::spawn(send(&service, get("/", &[])));
        tokio::time::sleep(millis(10)).await;
        change(&slots.handle());
        assert_eq!(tokio::time::timeout(seconds(1), waiter).await.unwrap().unwrap().status(), 503);
    }
}
