//! When breakers open and close.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::{Router, routing};
use futures_util::FutureExt;
use futures_util::future::join_all;
use http::{Request, Response, StatusCode};
use parking_lot::Mutex;
use tokio::time::{advance, timeout};
use tower::{Layer, ServiceExt, service_fn};
use tower_weir::BreakerState::{Closed, HalfOpen, Open};
use tower_weir::circuit_breaker::CircuitBreakerBuilder;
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

/// A request from the address 192.0.2.`caller`.
fn from(caller: u8, method: &str, path: &str, headers: &[(&str, &str)]) -> Request<Body> {
    let mut request = from_peer(&format!("192.0.2.{caller}:4000"), path, headers);
    *request.method_mut() = method.parse().unwrap();
    request
}

#[tokio::test(start_paused = true)]
async fn one_caller_that_sends_what_fails_costs_the_others_nothing() {
    let layer = builder().build().unwrap();
    let service = layer.layer(handler());
    let mut failed = 0;
    for turn in 0..500 {
        failed += admitted(&service, 4, || from(99, "GET", "/", FAILS)).await;
        assert_eq!(status(&service, from(turn as u8 % 20, "GET", "/", &[])).await, 200, "{turn}");
        assert_eq!(layer.handle().state(), Closed);
        advance(millis(100)).await;
    }
    assert!(failed < 30, "{failed} of its calls reached the service");
}

#[tokio::test(start_paused = true)]
async fn clients_behind_a_listed_proxy_are_told_apart() {
    let in_code = builder().caller(key::client_ip().behind(["192.0.2.1"])).build().unwrap();
    let policy = "trusted_proxies = ['192.0.2.1']\n[[circuit_breaker]]".parse::<PolicyLayer>();
    let by_header = "[[circuit_breaker]]\ncaller = 'header:x-forwarded-for'".parse::<PolicyLayer>();
    let router = || Router::new().route_service("/", handler());
    let apps = [
        router().layer(in_code),
        router().layer(policy.unwrap()),
        router().layer(by_header.unwrap()),
    ];
    for app in apps {
        let bad = || get("/", &[("x-forwarded-for", "203.0.113.9"), FAILS[0]]);
        assert_eq!(admitted(&app, 50, bad).await, 5);
        assert_eq!(status(&app, get("/", &[("x-forwarded-for", "203.0.113.1")])).await, 200);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failing_method_leaves_the_others_and_the_handle_reaches_them_all() {
    let layer = builder().build().unwrap();
    let app = Router::new().route_service("/items/{id}", handler()).layer(layer.clone());
    let route = layer.handle().breaker("/items/{id}");
    let statuses = async || {
        let call = |method| status(&app, from(77, method, "/items/1", &[]));
        [call("GET").await, call("DELETE").await]
    };
    for caller in 0..5 {
        assert_eq!(status(&app, from(caller, "DELETE", "/items/1", FAILS)).await, 500);
    }
    assert_eq!((statuses().await, route.state()), ([200, 503], Open));
    assert!(route.try_acquire().is_err());
    route.reset();
    assert_eq!(statuses().await, [200, 200]);
    route.force_open();
    assert_eq!(statuses().await, [503, 503]);
    route.unforce();
    (0..5).for_each(|_| route.try_acquire().unwrap().settle(Outcome::Failure));
    assert_eq!(statuses().await, [503, 503]);
}

#[tokio::test(start_paused = true)]
async fn a_failing_mount_leaves_other_mounts_and_404s_alone() {
    let mounts = || Router::new().nest_service("/a/x", handler()).nest_service("/a/y", handler());
    let policy = "[[circuit_breaker]]".parse::<PolicyLayer>().unwrap();
    for app in [mounts().layer(builder().build().unwrap()), mounts().layer(policy)] {
        assert_eq!(admitted(&app, 20, || get("/a/x/1", FAILS)).await, 5);
        for (path, expected) in [("/a/x/2", 503), ("/a/y/1", 200), ("/nowhere", 404)] {
            assert_eq!(status(&app, get(path, &[])).await, expected, "{path}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_fallback_handler_has_one_breaker_though_axum_layers_it_for_each_request() {
    let app = Router::new().fallback(async || StatusCode::BAD_GATEWAY);
    let app = app.layer(builder().build().unwrap());
    assert_eq!(admitted(&app, 20, || get("/anything", &[])).await, 5);
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_its_caller_waited_for_is_a_success() {
    let service = builder().build().unwrap().layer(handler());
    let call = || tokio::spawn(send(&service, get("/", &[("x-delay", "65000")])));
    let mut calls = Vec::new();
    for _ in 0..100 {
        calls.push(call());
        tokio::time::sleep(seconds(2)).await;
    }
    assert!(join_all(calls).await.into_iter().all(|answer| answer.unwrap().status() == 200));
}

#[tokio::test(start_paused = true)]
async fn callers_that_all_leave_a_hang_open_it_but_one_impatient_caller_does_not() {
    for (callers, patience, expected) in [(20, 1_200, 503), (1, 1_200, 200), (1, 1, 200)] {
        let service = builder().build().unwrap().layer(handler());
        for turn in 0..60 {
            tokio::spawn(timeout(
                millis(patience),
                send(&service, from(turn % callers, "GET", "/", HANGS)),
            ));
            tokio::time::sleep(millis(100)).await;
        }
        assert_eq!(status(&service, from(99, "GET", "/", &[])).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_whose_calls_all_end_in_its_own_timeout_opens_a_clients_breaker() {
    let timing_out = service_fn(|_: Request<Body>| async {
        tokio::time::sleep(millis(1_500)).await;
        Ok::<Response<Body>, Infallible>(tonic::Status::cancelled("Timeout expired").into_http())
    });
    let layer = builder().build().unwrap();
    for _ in 0..5 {
        assert_eq!(layer.handle().state(), Closed);
        send(&layer.layer(timing_out), Request::new(Body::empty())).await;
    }
    assert_eq!(layer.handle().state(), Open);
}

#[test]
fn in_shadow_mode_a_breaker_used_by_hand_counts_and_admits() {
    let handle = CircuitBreakerLayer::builder().shadow(true).build().unwrap().handle();
    (0..8).for_each(|_| handle.breaker("db").try_acquire().unwrap().settle(Outcome::Failure));
    let stats = handle.stats();
    assert_eq!((stats.admitted, stats.would_refuse, handle.state()), (8, 3, Open));
    handle.set_shadow(false);
    assert!(handle.breaker("db").try_acquire().is_err());
}
