//! An app's routes, through `Monitor::layer`.

use axum::Router;
use axum::routing::get;
use http::StatusCode;
use serde_json::json;
use tokio::sync::mpsc::unbounded_channel;
use tokio::time::timeout;
use tower::Layer;
use tower_weir::Monitor;
use tower_weir::monitor::Condition;
use tower_weir_tests::{millis, serve, status};

use crate::browser::Browser;
use crate::support::{assert_has, call, limit, next};

fn requests(route: &str, status: u16, count: usize) -> String {
    format!(r#"weir_requests_total{{route="{route}",upstream="",status="{status}"}} {count}"#)
}

#[tokio::test]
async fn every_ending_is_counted_under_its_route_and_no_path_adds_a_label() {
    let monitor = Monitor::new();
    let app = Router::new()
        .route("/users/{id}", get(()))
        .route("/closed", get(()).layer(limit("closed", 0)))
        .route("/hang", get(std::future::pending::<()>))
        .layer(monitor.layer());
    for n in 0..30 {
        call(&app, &format!("/users/private-{n}"), 1).await;
        call(&app, &format!("/private-{n}"), 1).await;
    }
    call(&app, "/closed", 2).await;
    timeout(millis(1), call(&app, "/hang", 1)).await.unwrap_err();
    let text = monitor.prometheus();
    let expected =
        [("/users/{id}", 200, 30), ("(other)", 404, 30), ("/closed", 503, 2), ("/hang", 499, 1)];
    for (route, status, count) in expected {
        assert_has(&text, &[&requests(route, status, count)]);
    }
    assert!(!text.contains("private"), "{text}");
}

#[tokio::test]
async fn a_grpc_method_has_a_label_only_if_it_exists() {
    let monitor = Monitor::new();
    let answer = |code| get([("content-type", "application/grpc"), ("grpc-status", code)]);
    let app = Router::new().route("/shop.Stock/Check", answer("14")).fallback_service(answer("12"));
    let service = monitor.layer().layer(app);
    for path in ["/shop.Stock/Check", "/shop.Stock/Invented"] {
        status(&service, tower_weir_tests::get(path, &[("content-type", "application/grpc")]))
            .await;
    }
    assert_has(
        &monitor.prometheus(),
        &[&requests("/shop.Stock/Check", 503, 1), &requests("(other)", 501, 1)],
    );
}

#[tokio::test]
async fn a_failing_route_is_an_alert_and_is_read_by_touch_on_a_dark_phone_inside_the_app() {
    let (monitor, (sender, mut alerts)) = (Monitor::new(), unbounded_channel());
    monitor.on_alert(move |alert| drop(sender.send(alert.clone())));
    let app = Router::new()
        .route("/pay/{id}", get(StatusCode::BAD_GATEWAY))
        .layer(monitor.layer())
        .nest_service("/ops/weir", monitor.router());
    let mut browser = Browser::open(&format!("{}/ops/weir", serve(app.clone()).await)).await;
    let phone = json!({ "width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": true });
    browser.send("Emulation.setDeviceMetricsOverride", phone).await;
    browser.send("Emulation.setTouchEmulationEnabled", json!({ "enabled": true })).await;
    let dark = json!({ "features": [{ "name": "prefers-color-scheme", "value": "dark" }] });
    browser.send("Emulation.setEmulatedMedia", dark).await;

    call(&app, "/pay/4711", 20).await;
    let alert = next(&mut alerts).await;
    assert_eq!(
        (alert.condition, alert.route.as_deref()),
        (Condition::RouteFailing, Some("/pay/{id}"))
    );
    browser.see("#summary.trouble", "1 route failing").await;
    browser.see("#summary .trouble", "with 502 · since ").await;
    browser.see("#routes .times", ":").await;
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth").await, 360);
    let background = browser.evaluate("getComputedStyle(document.body).backgroundColor").await;
    assert_eq!(background, "rgb(14, 17, 23)");
    let events_top =
        browser.evaluate("document.getElementById('events').getBoundingClientRect().top");
    assert!(events_top.await.as_f64() < Some(740.0));

    let middle =
        "{ const plot = document.querySelector('.plot'); plot.scrollIntoView({ block: 'center' });
        const { x, y } = plot.getBoundingClientRect(); ({ x: x + 99, y: y + 30 }) }";
    let finger = browser.evaluate(middle).await;
    for (kind, points) in [("touchStart", json!([finger])), ("touchEnd", json!([]))] {
        browser
            .send("Input.dispatchTouchEvent", json!({ "type": kind, "touchPoints": points }))
            .await;
    }
    browser.see("#routes .times", "at ").await;
    browser.close().await;
}
