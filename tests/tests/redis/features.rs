//! What the layer offers alone, it offers shared.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use http::StatusCode;
use http::request::Parts;
use tower_weir::rate_limit::RateLimitBuilder;
use tower_weir::{Limit, Limits, Rate, RateLimitLayer};

use crate::support::*;

const OK: StatusCode = StatusCode::OK;
const TOO_MANY: StatusCode = StatusCode::TOO_MANY_REQUESTS;
const ANN: (&str, &str) = ("x-user", "ann");

async fn pair(layer: impl Fn() -> RateLimitBuilder) -> (RedisServer, [RateLimitLayer; 2]) {
    let server = RedisServer::start("");
    let layers = instances(&patient(server.url()), |store| layer().shared(store, "api")).await;
    (server, layers)
}

fn header(request: &Parts, name: &str) -> Option<String> {
    Some(request.headers.get(name)?.to_str().ok()?.into())
}

#[tokio::test]
async fn costs_are_shared_and_one_above_the_limit_has_no_retry() {
    let cost = |request: &Parts| header(request, "x-cost").unwrap().parse().unwrap();
    let (_server, [a, b]) = pair(|| per_user(quota(10)).cost(cost)).await;
    for (layer, cost, expected) in
        [(&a, "7", OK), (&b, "4", TOO_MANY), (&b, "3", OK), (&a, "0", OK)]
    {
        assert_eq!(send(layer, &[ANN, ("x-cost", cost)]).await.status(), expected);
    }
    let response = send(&a, &[("x-cost", "18446744073709551615")]).await;
    assert_eq!((response.status(), response.headers().get("retry-after")), (TOO_MANY, None));
}

#[tokio::test]
async fn each_plan_has_its_own_shared_count() {
    let (_server, [a, b]) = pair(|| {
        per_user(quota(1))
            .plan("paid", [quota(2), quota(2)])
            .plan("closed", quota(0))
            .plan("free", Limits::default())
            .choose_plan(|request| header(request, "x-plan"))
    })
    .await;
    let plans = [
        ("", [OK, TOO_MANY, TOO_MANY]),
        ("paid", [OK, OK, TOO_MANY]),
        ("closed", [TOO_MANY; 3]),
        ("free", [OK; 3]),
    ];
    for (plan, statuses) in plans {
        for (layer, expected) in [&a, &b, &a].into_iter().zip(statuses) {
            assert_eq!(send(layer, &[ANN, ("x-plan", plan)]).await.status(), expected, "{plan}");
        }
    }
}

#[tokio::test]
async fn the_fields_tell_what_all_instances_have_left() {
    let (_server, [a, b]) =
        pair(|| per_user(Limit::sliding_window(Rate::per_day(3))).headers(true)).await;
    for (layer, left) in [(&a, 2), (&b, 1), (&a, 0), (&b, 0)] {
        let response = send(layer, &[ANN]).await;
        let field = response.headers()["ratelimit"].to_str().unwrap();
        assert!(field.starts_with(&format!("\"api\";r={left};t=86")), "{field}");
    }
}

#[tokio::test]
async fn only_failed_logins_count_and_parallel_guesses_get_no_extra_tries() {
    let server = RedisServer::start("");
    for (rule, algorithm) in ALGORITHMS.into_iter().enumerate() {
        let layers = instances::<2>(&patient(server.url()), |store| {
            let layer = per_user(algorithm(quota(3))).count_if(|response| response.status == 401);
            layer.shared(store, rule.to_string())
        })
        .await;
        for _ in 0..10 {
            assert_eq!(status(&layers[0], "ann").await, OK);
        }
        assert_eq!(remaining(&layers[0], "ann").await, 3);
        let guesses = (0..10).flat_map(|_| &layers).map(|it| send(it, &[ANN, ("x-status", "401")]));
        assert_eq!(join_all(guesses).await.iter().filter(|it| it.status() == 401).count(), 3);
    }
}

#[tokio::test]
async fn a_settled_cost_and_body_bytes_reach_the_other_instance() {
    let (_server, [a, b]) = pair(|| per_user(quota(100)).settle(|_| Some(40))).await;
    assert_eq!(status(&a, "ann").await, OK);
    assert_eq!((remaining(&a, "ann").await, remaining(&b, "ann").await), (60, 60));

    let (_server, [a, b]) = pair(|| per_user(Limit::fixed_window(quota(3))).count_bytes()).await;
    // Each body is two bytes.
    for left in [1, 0] {
        assert_eq!(status(&a, "ann").await, OK);
        assert_eq!(remaining(&a, "ann").await, left);
    }
    assert_eq!(status(&b, "ann").await, TOO_MANY);
}

#[tokio::test]
async fn a_key_can_be_charged_peeked_at_and_reset_from_any_instance() {
    let (_server, [a, b]) = pair(|| per_user(quota(10))).await;
    a.handle().charge("ann", 10);
    assert_eq!(remaining(&a, "ann").await, 0);
    assert_eq!(status(&b, "ann").await, TOO_MANY);
    assert_eq!((b.handle().peek("ann").remaining, b.handle().peek("bob").remaining), (0, 10));

    a.handle().reset("ann");
    assert_eq!(status(&a, "ann").await, OK);
    eventually("the other instance asks again", async || status(&b, "ann").await == OK).await;
    assert_eq!(b.handle().peek("ann").remaining, 8);
}

#[tokio::test]
async fn waiters_of_all_instances_leave_evenly_spaced() {
    let limit = Limit::leaky_bucket(Rate::per_second(20)).burst(20);
    let (_server, layers) = pair(|| per_user(limit)).await;
    let start = Instant::now();
    let mut times = join_all((0..5).flat_map(|_| &layers).map(async |layer| {
        assert_eq!(status(layer, "ann").await, OK);
        start.elapsed()
    }))
    .await;
    times.sort();
    assert!((0..).zip(&times).all(|(earlier, &time)| time >= millis(50) * earlier), "{times:?}");
    assert!(layers.iter().map(|layer| layer.handle().stats().delayed).sum::<u64>() > 0);
}

#[tokio::test]
async fn a_waiter_that_leaves_gives_its_turn_back() {
    let (_server, [a, b]) =
        pair(|| per_user(Rate::per_hour(1)).wait(Duration::from_secs(4_000)).queue(1)).await;
    assert_eq!(status(&a, "ann").await, OK);
    let hurried = [ANN, ("content-type", "application/grpc"), ("grpc-timeout", "5S")];
    assert_eq!(send(&a, &hurried).await.headers()["grpc-status"], "8");

    for layer in [&a, &b] {
        let waits = eventually("it waits", async || layer.handle().stats().now.queued == Some(1));
        let crowded = async {
            waits.await;
            assert_eq!([status(layer, "bob").await, status(layer, "bob").await][1], TOO_MANY);
        };
        tokio::select! {
            answer = status(layer, "ann") => panic!("{answer} did not wait"),
            () = crowded => layer.handle().reset("bob"),
        }
        assert!(layer.handle().fetch("ann").await.unwrap().more_in <= Duration::from_secs(3_600));
    }
}

#[tokio::test]
async fn a_caller_that_leaves_before_the_answer_is_not_charged() {
    let (_server, [a, _]) = pair(|| per_user(quota(10))).await;
    assert!(futures_util::FutureExt::now_or_never(status(&a, "ann")).is_none());
    eventually("the charge is given back", async || remaining(&a, "ann").await == 10).await;
}

#[tokio::test]
async fn shadow_mode_counts_and_neither_refuses_nor_delays() {
    let limit = Limit::leaky_bucket(Rate::per_hour(1)).burst(2);
    let (_server, layers) = pair(|| per_user(limit).shadow(true)).await;
    assert_eq!(admitted(&layers, "ann", 5).await, 10);
    let stats = layers.map(|layer| layer.handle().stats());
    assert_eq!(
        (stats[0].would_refuse + stats[1].would_refuse, stats[0].delayed + stats[1].delayed),
        (7, 2)
    );
}

#[tokio::test]
async fn new_limits_and_a_replacement_keep_the_count() {
    let server = RedisServer::start("");
    let store = connected(patient(server.url())).await;
    let layers = [RateLimitLayer::builder(quota(10)).shared(&store, "api").build().unwrap()];
    assert_eq!(admitted(&layers, "", 20).await, 10);
    layers[0].handle().set_limit(quota(15)).unwrap();
    assert_eq!(admitted(&layers, "", 20).await, 5);

    let next =
        RateLimitLayer::builder(quota(18)).shared(&store, "api").replacing(&layers[0].handle());
    let next = [next.build().unwrap()];
    assert_eq!(admitted(&next, "", 20).await, 3);
    counted(&server, &next).await;
}

#[tokio::test]
async fn requests_past_a_full_queue_take_no_turns() {
    let layer = || per_user(Rate::per_hour(1)).wait(Duration::from_secs(900_000)).queue(2);
    let (_server, [a, b]) = pair(layer).await;
    assert_eq!(status(&a, "ann").await, OK);
    let refused = eventually("the rest are refused", async || a.handle().stats().refused == 98);
    let line = async {
        refused.await;
        b.handle().fetch("ann").await.unwrap().more_in
    };
    tokio::select! {
        _ = join_all((0..100).map(|_| status(&a, "ann"))) => panic!("none waited"),
        line = line => assert!(line <= Duration::from_secs(3 * 3_600), "{line:?}"),
    }
}
