use axum::body::Body;
use axum::{Router, routing};
use http::{Request, StatusCode};
use tokio::time::{Instant, sleep};
use tower::Layer;
use tower_weir::{
    BreakerState, CircuitBreakerLayer, ClientLayer, Clock, ConcurrencyLayer, Deadline,
    DeadlineLayer, Priority, Rate, RateLimitLayer, Reason,
};
use tower_weir_tests::{Handler, from_peer, get, handler, millis, seconds, send, status};

use crate::support::{answer, scripted, timeout_ms};

const TIMEOUT: &str = "x-request-timeout-ms";

#[tokio::test(start_paused = true)]
async fn the_lesser_deadline_ends_a_request_and_a_passed_one_never_starts_it() {
    let (log, slow) = scripted(|_, _| answer(200, &[("x-delay", "9000")]));
    let layer = DeadlineLayer::new(seconds(2));
    let app = layer.layer(slow);
    for (sent, took) in [("junk", 2_000), ("5000", 2_000), ("300", 300), ("0", 0)] {
        let start = Instant::now();
        assert_eq!(status(&app, get("/", &[(TIMEOUT, sent)])).await, 504);
        assert_eq!(start.elapsed(), millis(took));
    }
    assert_eq!((log.len(), layer.handle().stats().refused_for(Reason::DeadlineExceeded)), (3, 4));

    let response =
        send(&app, get("/", &[("content-type", "application/grpc"), ("grpc-timeout", "5m")])).await;
    assert_eq!(response.headers()["grpc-status"], "4");

    layer.handle().set_shadow(true);
    assert_eq!(status(&app, get("/", &[])).await, 200);
    assert_eq!(layer.handle().stats().would_refuse, 1);
}

#[tokio::test(start_paused = true)]
async fn queues_and_waits_honour_the_field_and_shorten_it() {
    let (log, server) = scripted(|_, _| answer(200, &[]));
    let rate = RateLimitLayer::builder(Rate::per_second(1)).wait(seconds(9)).clock(Clock::tokio());
    let paced = rate.build().unwrap().layer(server);
    status(&paced, get("/", &[])).await;
    assert_eq!(status(&paced, get("/", &[(TIMEOUT, "500")])).await, 429);
    assert_eq!(status(&paced, get("/", &[(TIMEOUT, "1500")])).await, 200);
    assert_eq!(timeout_ms(&log.all()[1]), Some(500));

    let slots = ConcurrencyLayer::builder(1).queue(9).wait(seconds(9)).clock(Clock::tokio());
    let queued = slots.build().unwrap().layer(handler());
    tokio::spawn(send(&queued, get("/", &[("x-delay", "5000")])));
    sleep(millis(1)).await;
    let start = Instant::now();
    assert_eq!(status(&queued, get("/", &[(TIMEOUT, "200")])).await, 503);
    assert!(start.elapsed() <= millis(201));
}

/// A service that takes 100 ms, and then passes on the status of `call`.
fn calling<F>(layer: DeadlineLayer, call: impl Fn() -> F + Clone + Send + Sync + 'static) -> Router
where
    F: Future<Output = u16> + Send + 'static,
{
    let handler = async move || {
        sleep(millis(100)).await;
        StatusCode::from_u16(call().await).unwrap()
    };
    Router::new().route("/", routing::get(handler)).layer(layer)
}

fn call_to(layer: &ClientLayer, server: &Handler, url: &str) -> impl Future<Output = u16> + use<> {
    let (client, request) = (layer.layer(server.clone()), get(url, &[]));
    async move { send(&client, request).await.status().as_u16() }
}

#[tokio::test(start_paused = true)]
async fn only_listed_hosts_are_told_the_deadline_and_a_believed_priority() {
    let (log, server) = scripted(|_, _| answer(200, &[]));
    let client = ClientLayer::builder().propagate_to(["*.internal"]).build().unwrap();
    let layer = DeadlineLayer::builder(seconds(2)).trust_priority_from(["10.0.0.0/8"]);
    let app = calling(layer.build().unwrap(), move || {
        let calls = ["http://stock.internal/", "http://example.com/"]
            .map(|url| call_to(&client, &server, url));
        async { futures_util::future::join_all(calls).await[0] }
    });
    for peer in ["10.0.0.1:1", "192.0.2.1:1"] {
        status(&app, from_peer(peer, "/", &[(TIMEOUT, "900"), ("x-request-priority", "High")]))
            .await;
    }
    let told: Vec<_> = log
        .all()
        .iter()
        .map(|seen| (timeout_ms(seen), seen.headers.get("x-request-priority").cloned()))
        .collect();
    let high = Some("high".parse().unwrap());
    assert_eq!(told, [(Some(800), high), (None, None), (Some(800), None), (None, None)]);
}

#[tokio::test(start_paused = true)]
async fn a_believed_priority_is_the_default_of_later_layers_and_another_is_removed() {
    let (log, server) = scripted(|_, _| answer(200, &[]));
    let deadline = DeadlineLayer::builder(seconds(2)).trust_priority_from(["10.0.0.0/8"]);
    let halving = ConcurrencyLayer::builder(9).refuse_share(0.4).build().unwrap();
    let app = (deadline.build().unwrap(), halving).layer(server);
    let mut refused = [0, 0];
    for number in 0..400 {
        let peer = ["192.0.2.1:1", "10.0.0.1:1"][number % 2];
        let request = from_peer(peer, "/", &[("x-request-priority", "critical")]);
        refused[number % 2] += usize::from(status(&app, request).await == 503);
    }
    assert!(refused[0] > 100 && refused[1] == 0, "{refused:?}");
    assert_eq!(
        log.all().iter().filter(|it| it.headers.contains_key("x-request-priority")).count(),
        200
    );
}

#[tokio::test(start_paused = true)]
async fn spawned_work_carries_the_deadline_and_the_priority_or_leaves_them() {
    let (log, server) = scripted(|_, _| answer(200, &[]));
    let client = ClientLayer::builder().propagate_to(["*"]).build().unwrap();
    let layer = DeadlineLayer::builder(seconds(2)).priority(|_| Priority::Low);
    let app = calling(layer.build().unwrap(), move || {
        let [inheriting, spawned, detached, scoped] =
            [(); 4].map(|()| call_to(&client, &server, "/"));
        async {
            tokio::spawn(Deadline::inherit(inheriting)).await.unwrap();
            tokio::spawn(spawned).await.unwrap();
            Deadline::detach(detached).await;
            Deadline::after(millis(50)).scope(scoped).await
        }
    });
    status(&app, get("/", &[])).await;
    let told: Vec<_> = log
        .all()
        .iter()
        .map(|it| (timeout_ms(it), it.headers.contains_key("x-request-priority")))
        .collect();
    assert_eq!(told, [(Some(1_900), true), (None, false), (None, false), (Some(50), true)]);
}

#[tokio::test(start_paused = true)]
async fn what_was_retried_further_down_is_not_retried_again() {
    let (log, dead) = scripted(|_, _| answer(500, &[]));
    let client = ClientLayer::new();
    let middle = calling(DeadlineLayer::new(seconds(9)), move || call_to(&client, &dead, "/"));
    let top = ClientLayer::new();
    assert_eq!((status(&top.layer(middle.clone()), get("/", &[])).await, log.len()), (500, 3));

    // The service in the middle is well, so its other routes stay open to callers.
    for _ in 0..30 {
        status(&top.layer(middle.clone()), get("/", &[])).await;
    }
    assert_eq!(top.breaker_handle().state(), BreakerState::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_service_that_always_runs_out_of_time_opens_a_breaker_on_either_side() {
    let slow = || -> Request<Body> { get("/", &[("x-delay", "9000")]) };
    let deadline = DeadlineLayer::new(seconds(2));
    let breaker = || CircuitBreakerLayer::builder().clock(Clock::tokio()).build().unwrap();
    let (outside, inside) = (breaker(), breaker());
    for _ in 0..6 {
        status(&(&outside, &deadline).layer(handler()), slow()).await;
        status(&(&deadline, &inside).layer(handler()), slow()).await;
    }
    assert_eq!([outside, inside].map(|it| it.handle().state()), [BreakerState::Open; 2]);
}

#[tokio::test(start_paused = true)]
async fn tiny_deadlines_do_not_open_a_clients_breaker() {
    let layer = ClientLayer::builder().propagate_to(["*"]).build().unwrap();
    let client = layer.layer(DeadlineLayer::new(seconds(2)).layer(handler()));
    for _ in 0..50 {
        let call = status(&client, get("/", &[("x-delay", "20")]));
        assert_eq!(Deadline::after(std::time::Duration::from_micros(2_500)).scope(call).await, 504);
    }
    assert_eq!(layer.breaker_handle().state(), BreakerState::Closed);
}
