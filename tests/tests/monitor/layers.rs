//! What each kind of layer looks like to a monitor.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use http::StatusCode;
use tokio::sync::mpsc::unbounded_channel;
use tower_weir::{CircuitBreakerLayer, Condition, Monitor, Rate, RateLimitLayer, key};
use tower_weir_tests::serve;

use crate::browser::Browser;
use crate::support::{assert_has, call, drive, limit, next, read, until_it_has};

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
    browser.see("#verdict.trouble", r#"The breaker for "/pay/{id}" is open"#).await;
    assert_eq!(browser.evaluate("!!document.querySelector('rect[class$=open]')").await, true);

    status.store(200, Relaxed);
    until_it_has("200", async || call(&app, "/pay/4711", 1).await[0].to_string()).await;
    let resolved = next(&mut alerts).await;
    assert_eq!((resolved.is_firing(), resolved.started_at), (false, firing.started_at));
    browser.see("#verdict.fine", "Nothing is being refused").await;
    browser.see("#events .good", "is closed").await;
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
