//! What each kind of layer looks like to a monitor.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use http::StatusCode;
use tokio::sync::Semaphore;
use tokio::sync::mpsc::unbounded_channel;
use tokio::time::{sleep, timeout};
use tower_weir::monitor::Condition;
use tower_weir::{CircuitBreakerLayer, Clock, LoadShedLayer, Monitor, Rate, RateLimitLayer, key};
use tower_weir_tests::{eventually, millis, seconds, serve};

use crate::browser::Browser;
use crate::support::{PATIENCE, assert_has, call, drive, limit, next, read, until_it_has};

#[tokio::test]
async fn a_breaker_is_seen_to_open_and_close() {
    let breaker = CircuitBreakerLayer::builder().name("payments").consecutive_failures(3);
    let breaker = breaker.open_for(Duration::from_secs(1)).probes(1).build().unwrap();
    let (monitor, (sender, mut alerts)) = (Monitor::new(), unbounded_channel());
    monitor.watch(&breaker).on_alert(move |alert| drop(sender.send(alert.clone())));
    let status = Arc::new(AtomicU16::new(500));
    let current = status.clone();
    let handler = async move || StatusCode::from_u16(current.load(Relaxed)).unwrap();
    let app = Router::new().route("/pay/{id}", get(handler)).layer(breaker);

    call(&app, "/pay/4711", 50).await;
    let firing = next(&mut alerts).await;
    assert_eq!((firing.condition, &*firing.rule), (Condition::BreakerOpen, "payments"));
    assert_eq!(firing.route.as_deref(), Some("/pay/{id}"));
    assert_has(
        &monitor.prometheus(),
        &[
            r#"weir_open_breakers{rule="payments",kind="circuit_breaker"} 1"#,
            r#"weir_breaker_state{rule="payments",kind="circuit_breaker",state="closed"} 0"#,
        ],
    );
    let mut browser = Browser::open(&serve(monitor.router()).await).await;
    browser.see("#summary.trouble", r#"The breaker for "/pay/{id}" is open"#).await;
    assert_eq!(browser.evaluate("!!document.querySelector('rect[class$=open]')").await, true);

    status.store(200, Relaxed);
    eventually("a probe passes", async || call(&app, "/pay/4711", 1).await == 200).await;
    let resolved = next(&mut alerts).await;
    assert_eq!((resolved.is_firing(), resolved.started_at), (false, firing.started_at));
    browser.see("#summary.fine", "Nothing is being refused").await;
    browser.see("#events .info", "is closed").await;
    browser.close().await;
}

#[tokio::test]
async fn a_breaker_forced_open_stays_in_trouble() {
    let (monitor, breaker) = (Monitor::new(), CircuitBreakerLayer::new());
    let data_url = format!("{}/?data", serve(monitor.watch(&breaker).router()).await);
    breaker.handle().force_open();
    let data = async || read(&data_url).await;
    until_it_has(r#""status":"trouble""#, data).await;
}

#[tokio::test(start_paused = true)]
async fn an_overloaded_service_is_one_alert_until_it_recovers() {
    // The monitor's thread must read the paused time too.
    let (runtime, start) = (tokio::runtime::Handle::current(), tokio::time::Instant::now());
    let clock = Clock::from_fn(move || {
        let _entered = runtime.enter();
        start.elapsed()
    });
    let shedder = LoadShedLayer::builder().name("server").clock(clock).build().unwrap();
    let (monitor, (sender, alerts)) = (Monitor::new(), std::sync::mpsc::channel());
    monitor.watch(&shedder).on_alert(move |alert| drop(sender.send(alert.clone())));
    let workers = Arc::new(Semaphore::new(4));
    let work = async move || {
        let _worker = workers.acquire().await;
        sleep(millis(20)).await;
    };
    let app = Router::new().route("/", get(work)).layer(shedder);

    // Half of what it can serve for a second, then five times as much.
    for (requests, gap) in [(100, millis(10)), (2_000, millis(1))] {
        for _ in 0..requests {
            let app = app.clone();
            tokio::spawn(timeout(seconds(1), async move { call(&app, "/", 1).await }));
            sleep(gap).await;
        }
    }
    // While this thread blocks, the service's time stands still.
    let firing = alerts.recv_timeout(PATIENCE).unwrap();
    assert_eq!((firing.condition, &*firing.rule), (Condition::Shedding, "server"));
    assert!(firing.summary.starts_with(r#"shedding "/" above "#), "{firing}");
    assert_has(&monitor.prometheus(), &[r#"weir_shedding{rule="server",kind="load_shed"} 1"#]);

    sleep(seconds(5)).await;
    let resolved = alerts.recv_timeout(PATIENCE).unwrap();
    assert_eq!((resolved.is_firing(), resolved.started_at), (false, firing.started_at));
    assert_has(&monitor.prometheus(), &[r#"weir_shedding{rule="server",kind="load_shed"} 0"#]);
}

#[test]
fn a_layer_that_replaces_a_watched_one_takes_its_place() {
    let old = RateLimitLayer::new(Rate::per_second(1));
    let new = RateLimitLayer::builder(Rate::per_second(7)).key(key::client_ip());
    let monitor = Monitor::new();
    monitor.watch(&old).watch(&new.replacing(&old.handle()).build().unwrap());
    assert_has(&monitor.prometheus(), &[r#"weir_limit{rule="rate_limit",kind="rate_limit"} 7"#]);
}

#[tokio::test]
async fn keys_add_no_series_and_are_never_shown() {
    let layer = RateLimitLayer::builder(Rate::per_day(1)).key(key::query("user")).build().unwrap();
    let monitor = Monitor::new();
    let lines_before = monitor.watch(&layer).prometheus().lines().count();
    let app = Router::new().route("/", get(())).layer(layer);
    for user in 0..500 {
        call(&app, &format!("/?user=private-{user}"), 2).await;
    }
    let text = monitor.prometheus();
    assert_has(
        &text,
        &[
            r#"weir_keys{rule="rate_limit",kind="rate_limit"} 500"#,
            r#"weir_refused_total{rule="rate_limit",kind="rate_limit",reason="rate_limited"} 500"#,
        ],
    );
    assert_eq!(text.lines().count(), lines_before);
    assert!(!text.contains("private"));
}

#[tokio::test]
async fn sampled_latencies_stand_for_all_requests() {
    let layer = limit("busy", 1);
    layer.handle().reporter().time_one_in(10);
    drive(&layer, 20_000).await;
    let timed: u64 = layer.handle().stats().latencies.counts.iter().sum();
    // Seven standard deviations each way.
    assert!((17_000..23_000).contains(&timed) && timed.is_multiple_of(10), "{timed}");
}
