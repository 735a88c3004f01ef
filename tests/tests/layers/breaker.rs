//! When breakers open and close.

use std::sync::Arc;

use axum::{Router, routing};
use futures_util::FutureExt;
use futures_util::future::join_all;
use http::StatusCode;
use parking_lot::Mutex;
use tokio::time::{advance, timeout};
use tower::{Layer, ServiceExt, service_fn};
use tower_weir::BreakerState::{Closed, HalfOpen, Open};
use tower_weir::*;
use tower_weir_tests::*;

const FAILS: &[(&str, &str)] = &[("x-status", "500")];
const HANGS: &[(&str, &str)] = &[("x-delay", "100000000")];

fn builder() -> CircuitBreakerBuilder {
    CircuitBreakerLayer::builder().clock(Clock::tokio())
}

/// A breaker that has opened, and whose next call is its one probe.
async fn about_to_probe() -> CircuitBreakerLayer {
    let layer = builder().consecutive_failures(1).probes(1).build().unwrap();
    status(&layer.layer(handler()), get("/", FAILS)).await;
    advance(seconds(10)).await;
    layer
}

#[tokio::test(start_paused = true)]
async fn it_opens_probes_and_closes_and_says_so() {
    let changes = Arc::new(Mutex::new(Vec::new()));
    let log = changes.clone();
    let layer =
        builder().failure_ratio(0.5).min_calls(20).open_for(seconds(30)).on_event(move |event| {
            if let EventKind::BreakerChanged { to, .. } = event.kind {
                log.lock().push(to);
            }
        });
    let service = layer.build().unwrap().layer(handler());
    assert_eq!(admitted(&service, 100, || get("/", &[])).await, 100);
    assert_eq!(admitted(&service, 200, || get("/", FAILS)).await, 100);

    advance(millis(500)).await;
    assert_eq!(send(&service, get("/", &[])).await.headers()["retry-after"], "30");
    advance(millis(29_500)).await;
    let calls = join_all((0..5).map(|_| status(&service, get("/", &[("x-delay", "10")]))));
    assert_eq!(calls.await, [200, 200, 200, 503, 503]);
    assert_eq!(*changes.lock(), [Open, HalfOpen, Closed]);
}

#[tokio::test(start_paused = true)]
async fn old_successes_do_not_hide_new_failures() {
    let service = builder().min_calls(20).build().unwrap().layer(handler());
    admitted(&service, 1_000, || get("/", &[])).await;
    advance(seconds(11)).await;
    assert_eq!(admitted(&service, 30, || get("/", FAILS)).await, 20);
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_is_dropped_or_refused_inside_makes_way_for_another() {
    let layer = about_to_probe().await;
    assert!(send(&layer.layer(handler()), get("/", HANGS)).now_or_never().is_none());
    let refusing = (layer.clone(), RateLimitLayer::new(Rate::per_day(0))).layer(handler());
    assert_eq!(status(&refusing, get("/", &[])).await, 429);
    assert_eq!(layer.handle().state(), HalfOpen);
    assert_eq!(status(&layer.layer(handler()), get("/", &[])).await, 200);
    assert_eq!(layer.handle().state(), Closed);
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_hangs_makes_way_for_another() {
    let layer = about_to_probe().await;
    let service = layer.layer(handler());
    let mut hung = Box::pin(send(&service, get("/", HANGS)));
    assert!(hung.as_mut().now_or_never().is_none());
    assert_eq!(status(&service, get("/", &[])).await, 503);
    advance(seconds(10)).await;
    assert_eq!(status(&service, get("/", &[])).await, 200);
    assert_eq!(layer.handle().state(), Closed);
}

#[tokio::test(start_paused = true)]
async fn a_slow_call_from_before_it_opened_decides_nothing() {
    let layer = builder().consecutive_failures(1).probes(1).build().unwrap();
    let service = layer.layer(handler());
    status(&service, get("/", &[])).await;
    let old = tokio::spawn(send(&service, get("/", &[("x-delay", "15000")])));
    tokio::task::yield_now().await;
    status(&service, get("/", FAILS)).await;
    advance(seconds(10)).await;
    let _probe = tokio::spawn(send(&service, get("/", HANGS)));
    assert_eq!(text(old.await.unwrap()).await, "ok");
    assert_eq!(layer.handle().state(), HalfOpen);
}

#[tokio::test(start_paused = true)]
async fn it_opens_on_a_hang_when_callers_give_up_late_but_not_early() {
    for (patience, expected) in [(millis(900), Closed), (millis(1_100), Open)] {
        let layer = builder().slow_call(seconds(1)).build().unwrap();
        let service = layer.layer(handler());
        status(&service, get("/", &[])).await;
        join_all((0..30).map(|_| timeout(patience, send(&service, get("/", HANGS))))).await;
        assert_eq!(layer.handle().state(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn it_opens_on_a_hang_when_callers_never_give_up() {
    let service = builder().build().unwrap().layer(handler());
    admitted(&service, 100, || get("/", &[])).await;
    for _ in 0..700 {
        tokio::spawn(send(&service, get("/", HANGS)));
        tokio::time::sleep(millis(100)).await;
    }
    assert_eq!(status(&service, get("/", &[])).await, 503);
}

#[tokio::test(start_paused = true)]
async fn thin_traffic_opens_it_only_when_the_upstream_is_dead() {
    for (pattern, expected) in [([FAILS, &[]], 60), ([FAILS, FAILS], 5)] {
        let service = builder().open_for(seconds(3_600)).build().unwrap().layer(handler());
        let mut served = 0;
        for headers in pattern.iter().cycle().take(60) {
            served += admitted(&service, 1, || get("/", headers)).await;
            advance(seconds(30)).await;
        }
        assert_eq!(served, expected);
    }
}

#[tokio::test]
async fn a_broken_route_leaves_the_others_serving_unless_they_share_a_breaker() {
    for (layer, healthy_route) in [(builder(), 200), (builder().one_for_all(), 503)] {
        let app = Router::new()
            .route("/broken/{id}", routing::get(|| async { StatusCode::INTERNAL_SERVER_ERROR }))
            .route("/healthy", routing::get(|| async { "ok" }));
        let url = serve(app.layer(layer.build().unwrap())).await;
        for id in 0..5 {
            assert_eq!(fetch(format!("{url}/broken/{id}")).await.status(), 500);
        }
        assert_eq!(fetch(format!("{url}/broken/5")).await.status(), 503);
        assert_eq!(fetch(format!("{url}/healthy")).await.status(), healthy_route);
    }
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_keys_does_not_close_an_open_breaker() {
    let layer = builder()
        .consecutive_failures(1)
        .key(key::header("x-shard"))
        .max_keys(100)
        .build()
        .unwrap();
    let service = layer.layer(handler());
    status(&service, get("/", &[("x-shard", "bad"), FAILS[0]])).await;
    for shard in 0..2_000 {
        assert_eq!(status(&service, get("/", &[("x-shard", &shard.to_string())])).await, 200);
    }
    assert_eq!(status(&service, get("/", &[("x-shard", "bad")])).await, 503);
    let now = layer.handle().stats().now;
    assert!(now.keys <= Some(100) && now.open_breakers == Some(1), "{now:?}");
}

#[tokio::test]
async fn it_opens_around_a_hyper_client_whose_server_is_gone() {
    let (_, url) = listen().await;
    let client = CircuitBreakerLayer::new().layer(client());
    for _ in 0..5 {
        assert!(client.clone().oneshot(get(&url, &[])).await.unwrap_err().is_connect());
    }
    let refused = send(&client, get(&url, &[])).await;
    assert_eq!(refused.extensions().get::<Refusal>().unwrap().reason(), Reason::CircuitOpen);
}

#[tokio::test(start_paused = true)]
async fn it_can_be_forced_and_its_rules_changed() {
    let layer = builder().build().unwrap();
    let (handle, service) = (layer.handle(), layer.layer(handler()));
    handle.force_open();
    advance(seconds(3_600)).await;
    assert_eq!(admitted(&service, 5, || get("/", &[])).await, 0);
    handle.force_closed();
    assert_eq!(admitted(&service, 50, || get("/", FAILS)).await, 50);
    handle.unforce();
    assert_eq!(admitted(&service, 1, || get("/", FAILS)).await, 1);
    handle.set_rules(handle.rules().consecutive_failures(3)).unwrap();
    assert_eq!(admitted(&service, 50, || get("/", FAILS)).await, 2);

    handle.breaker("/other").force_open();
    assert_eq!(handle.stats().now.open_breakers, Some(2));
    handle.unforce();
    assert_eq!(handle.stats().now.open_breakers, Some(1));

    let heir = builder().open_for(seconds(99)).replacing(&handle).build().unwrap().layer(handler());
    assert_eq!(send(&heir, get("/", &[])).await.headers()["retry-after"], "99");
    handle.reset();
    assert_eq!(status(&heir, get("/", &[])).await, 200);
}

#[tokio::test]
async fn errors_open_it_unless_they_are_refusals_or_classified_away() {
    let echo = service_fn(|error: &'static str| async move { Err::<(), _>(error) });
    let layer = builder().consecutive_failures(1).build().unwrap();
    let classified = layer.clone().errors().classify(|result| match result {
        Ok(()) | Err(Error::Inner("no such user")) => Outcome::Success,
        Err(_) => Outcome::Failure,
    });
    let inner = RateLimitLayer::new(Rate::per_day(1));
    let service = (classified, inner.clone().errors()).layer(echo);
    service.clone().oneshot("no such user").await.unwrap_err();
    service.clone().oneshot("refused by the rate limit").await.unwrap_err();
    assert_eq!(layer.handle().state(), Closed);
    inner.handle().set_enabled(false);
    service.oneshot("down").await.unwrap_err();
    assert_eq!(layer.handle().state(), Open);
}

#[tokio::test]
async fn a_failure_after_a_handled_refusal_is_counted() {
    let closed = RateLimitLayer::new(Rate::per_day(0)).errors();
    let cache = closed.layer(service_fn(|()| async { Ok::<_, &str>(()) }));
    let lookup = service_fn(move |()| {
        let cached = cache.clone().oneshot(());
        async move { cached.await.map_err(|_| "the database is down too") }
    });
    let layer = builder().consecutive_failures(1).build().unwrap();
    layer.clone().errors().layer(lookup).oneshot(()).await.unwrap_err();
    assert_eq!(layer.handle().state(), Open);
}
