use std::convert::Infallible;

use axum::body::Body;
use bytes::Bytes;
use futures_util::future::join_all;
use http::Request;
use http_body_util::{BodyExt, Empty, Full};
use tokio::time::Instant;
use tower::{Layer, ServiceBuilder, ServiceExt};
use tower_weir::{BreakerState, ClientLayer, Monitor, Rate, Reason, Refusal, RetryLayer};
use tower_weir_tests::{get, millis, seconds, send, status, text};

use crate::support::{Fields, answer, first_answer, post, scripted};

#[tokio::test(start_paused = true)]
async fn only_what_is_safe_is_retried() {
    const WAIT: Fields = &[("retry-after", "1")];
    let read = || get("http://api/", &[]);
    let write = || post(&[], "order");
    let cases: [(Request<Body>, u16, Fields, usize); 14] = [
        (read(), 500, &[], 2),
        (read(), 503, &[], 2),
        (read(), 404, &[], 1),
        (read(), 501, &[], 1),
        (read(), 403, &[], 1),
        (read(), 503, &[("x-should-retry", "false")], 1),
        (read(), 429, &[("retry-after", "3600")], 1),
        (write(), 500, &[], 1),
        (write(), 503, &[], 1),
        (write(), 503, WAIT, 2),
        (write(), 429, &[], 2),
        (write(), 403, WAIT, 2),
        (write(), 409, &[("stripe-should-retry", "true")], 2),
        (post(&[("idempotency-key", "7")], "order"), 500, &[], 2),
    ];
    for (request, first, fields, tries) in cases {
        let case = format!("{} {first} {fields:?}", request.method());
        let (log, server) = first_answer(first, fields);
        let last = status(&RetryLayer::new().layer(server), request).await;
        assert_eq!((log.len(), last), (tries, if tries == 2 { 200 } else { first }), "{case}");
        assert!(log.all().iter().all(|seen| seen.body == log.all()[0].body), "{case}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_waits_as_long_as_it_is_told_unless_the_deadline_comes_first() {
    let (log, server) = first_answer(429, &[("retry-after", "2")]);
    assert_eq!(status(&RetryLayer::new().layer(server), get("/", &[])).await, 200);
    assert!((seconds(2)..=millis(2_201)).contains(&log.all()[1].at));

    let (_, server) = first_answer(429, &[("retry-after", "2")]);
    let hurried = RetryLayer::builder().timeout(seconds(1)).build().unwrap().layer(server);
    let start = Instant::now();
    assert_eq!((status(&hurried, get("/", &[])).await, start.elapsed()), (429, millis(0)));
}

#[tokio::test(start_paused = true)]
async fn one_deadline_covers_all_tries() {
    let (log, server) = scripted(|_, _| answer(500, &[("x-delay", "700")]));
    let client = RetryLayer::builder().timeout(seconds(1)).build().unwrap().layer(server);
    let start = Instant::now();
    let response = send(&client, get("/", &[])).await;
    assert_eq!((response.status().as_u16(), start.elapsed(), log.len()), (504, seconds(1), 2));
    assert_eq!(response.extensions().get().map(Refusal::reason), Some(Reason::DeadlineExceeded));
}

#[tokio::test(start_paused = true)]
async fn a_try_that_hangs_is_cut_short_and_only_a_safe_one_is_repeated() {
    let layer = ClientLayer::builder().try_timeout(seconds(1)).build().unwrap();
    let hang = || first_answer(200, &[("x-delay", "9999999")]).1;
    assert_eq!(status(&layer.layer(hang()), get("/", &[])).await, 200);
    assert_eq!(status(&layer.layer(hang()), post(&[], "order")).await, 504);

    let start = Instant::now();
    assert_eq!(status(&ClientLayer::new().layer(hang()), post(&[], "order")).await, 504);
    assert_eq!(start.elapsed(), seconds(600));
}

#[tokio::test(start_paused = true)]
async fn each_host_has_its_own_budget() {
    let (log, server) = scripted(|_, _| answer(503, &[]));
    let layer = RetryLayer::new();
    let client = layer.layer(server);
    for _ in 0..100 {
        status(&client, get("http://dead/", &[])).await;
    }
    assert_eq!(log.len(), 110);
    assert_eq!(layer.handle().stats().refused_for(Reason::RetryBudget), 95);
    status(&client, get("http://DEAD:80/", &[])).await;
    assert_eq!(log.len(), 111);
    status(&client, get("http://other/", &[])).await;
    assert_eq!(log.len(), 114);
}

#[tokio::test(start_paused = true)]
async fn a_burst_may_retry_before_its_successes_arrive_but_not_multiply() {
    let burst = async |fails: fn(usize) -> bool| {
        let (log, server) = scripted(move |number, _| match fails(number) {
            true => answer(503, &[("x-delay", "1")]),
            false => answer(200, &[("x-delay", "500")]),
        });
        let client = RetryLayer::new().layer(server);
        let calls = (0..1_000).map(|_| tokio::spawn(send(&client, get("/", &[]))));
        let responses = join_all(calls).await;
        (responses.iter().flatten().filter(|it| it.status() == 200).count(), log.len())
    };
    assert!(burst(|number| number % 10 == 0).await.0 >= 995);
    assert!(burst(|_| true).await.1 <= 1_200);
}

#[tokio::test(start_paused = true)]
async fn a_body_over_the_bound_is_sent_whole_and_once() {
    let layer = RetryLayer::builder().max_body_size(4_096).build().unwrap();
    for (frames, tries) in [(2, 2), (5, 1)] {
        let (log, server) = first_answer(429, &[]);
        let frames = vec![Ok::<_, Infallible>(Bytes::from(vec![7; 1_024])); frames];
        let length = frames.len() * 1_024;
        let body = Body::from_stream(futures_util::stream::iter(frames));
        status(&layer.layer(server), post(&[], body)).await;
        let lengths: Vec<_> = log.all().iter().map(|seen| seen.body.len()).collect();
        assert_eq!(lengths, vec![length; tries]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_usual_body_types_are_replayed() {
    async fn second_body<B>(body: B) -> Bytes
    where
        B: http_body::Body<Data = Bytes, Error: Into<axum::BoxError>> + Send + 'static,
    {
        let (log, server) = first_answer(429, &[]);
        let server = server.map_request(|request: Request<B>| request.map(Body::new));
        send(&ClientLayer::new().layer(server), Request::post("/").body(body).unwrap()).await;
        log.all()[1].body.clone()
    }
    let full = || Full::<Bytes>::from("order");
    assert_eq!(second_body(Empty::<Bytes>::new()).await, "");
    assert_eq!(second_body(full()).await, "order");
    assert_eq!(second_body("order".to_owned()).await, "order");
    assert_eq!(second_body(full().boxed()).await, "order");
    assert_eq!(
        second_body(full().map_err(|never| -> hyper::Error { match never {} }).boxed_unsync())
            .await,
        "order"
    );
    assert_eq!(second_body(tonic::body::Body::new(full())).await, "order");
    assert_eq!(second_body(reqwest::Body::from("order")).await, "order");
}

#[tokio::test(start_paused = true)]
async fn a_hedge_overtakes_a_slow_try_of_a_safe_call_within_the_budget() {
    let layer = RetryLayer::builder().hedge_after(millis(50)).build().unwrap();
    let slow_once = || first_answer(200, &[("x-delay", "1000")]).1;
    let took = async |request| {
        let start = Instant::now();
        assert_eq!(status(&layer.layer(slow_once()), request).await, 200);
        start.elapsed()
    };
    assert_eq!(took(post(&[("idempotency-key", "7")], "order")).await, millis(50));
    assert_eq!(took(post(&[], "order")).await, millis(1_000));

    // A hedge that fails does not end the call.
    let (_, server) =
        scripted(|n, _| if n == 0 { answer(200, &[("x-delay", "99")]) } else { answer(500, &[]) });
    assert_eq!(status(&layer.layer(server), get("/", &[])).await, 200);

    let (log, all_slow) = scripted(|_, _| answer(200, &[("x-delay", "60")]));
    for _ in 0..200 {
        status(&layer.layer(all_slow.clone()), get("/", &[])).await;
    }
    assert!((230..=252).contains(&log.len()), "{}", log.len());
}

#[tokio::test(start_paused = true)]
async fn each_try_is_made_on_a_service_that_is_ready() {
    let (log, server) = scripted(|n, _| answer(if n < 2 { 500 } else { 200 }, &[]));
    let client =
        ServiceBuilder::new().layer(ClientLayer::new()).concurrency_limit(1).service(server);
    assert_eq!((status(&client, get("/", &[])).await, log.len()), (200, 3));
}

#[tokio::test(start_paused = true)]
async fn a_dead_hosts_breaker_opens_alone_and_closes_again() {
    let (log, server) =
        scripted(|n, path| answer(if path == "/dead" && n < 8 { 500 } else { 200 }, &[]));
    let layer = ClientLayer::new();
    let client = layer.layer(server);
    for _ in 0..50 {
        status(&client, get("http://a/dead", &[])).await;
    }
    assert_eq!((log.len(), layer.breaker_handle().state()), (5, BreakerState::Open));
    for _ in 0..3 {
        assert_eq!(status(&client, get("http://b/", &[])).await, 200);
    }
    tokio::time::sleep(seconds(15)).await;
    assert_eq!(status(&client, get("http://a/dead", &[])).await, 200);
}

#[tokio::test(start_paused = true)]
async fn limits_of_ones_own_hold_calls_back_for_each_host() {
    let (log, server) = scripted(|_, _| answer(200, &[("x-delay", "100")]));
    let one_at_a_time =
        ClientLayer::builder().concurrency(1).build().unwrap().layer(server.clone());
    join_all(
        ["a", "a", "b"].map(|host| status(&one_at_a_time, get(&format!("http://{host}/"), &[]))),
    )
    .await;
    let paced =
        ClientLayer::builder().rate_limit(Rate::per_second(1)).build().unwrap().layer(server);
    join_all([(); 2].map(|()| status(&paced, get("/", &[])))).await;
    let times: Vec<_> = log.all().iter().map(|seen| seen.at.as_millis()).collect();
    assert_eq!(times, [0, 0, 100, 200, 1_200]);
}

#[tokio::test]
async fn a_monitor_watches_every_part() {
    let layer = ClientLayer::builder().name("stock").concurrency(4).build().unwrap();
    let monitor = Monitor::new();
    monitor.watch(&layer);
    let metrics = text(send(&monitor.router(), get("/metrics", &[])).await).await;
    for kind in ["retry", "throttle", "circuit_breaker", "concurrency"] {
        let is_there =
            |line: &str| line.contains("\"stock\"") && line.contains(&format!("\"{kind}\""));
        assert!(metrics.lines().any(is_there), "{kind}: {metrics}");
    }
    assert!(!metrics.contains("\"rate_limit\""));
}

#[test]
fn a_bad_setting_is_named() {
    let client = ClientLayer::builder;
    for (builder, setting) in [
        (client().retry(|it| it.tries(0)), "tries"),
        (client().retry(|it| it.budget(20.0)), "budget"),
        (client().retry(|it| it.backoff(seconds(2), seconds(1))), "backoff"),
        (client().retry(|it| it.idempotent_grpc_methods(["a/b/c"])), "idempotent_grpc_methods"),
        (client().retry(|it| it.idempotent_grpc_methods(["shop.*"])), "idempotent_grpc_methods"),
        (client().retry(|it| it.idempotent_grpc_methods(["a/Get*"])), "idempotent_grpc_methods"),
        (client().timeout(seconds(0)), "timeout"),
        (client().try_timeout(seconds(0)), "try_timeout"),
        (client().propagate_to(["http://stock:80"]), "propagate_to"),
    ] {
        assert_eq!(builder.build().unwrap_err().setting(), setting);
    }
}
