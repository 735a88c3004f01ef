use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use http::StatusCode;
use serde_json::{Value, json};
use tower::ServiceExt;
use tower_weir::{ConcurrencyLayer, EventKind, Monitor, Rate, RateLimitLayer};
use tower_weir_tests::serve;

use crate::browser::Browser;
use crate::support::{call, drive, limit, read, until_it_has};

fn keep_driving(layer: &ConcurrencyLayer) {
    let layer = layer.clone();
    tokio::spawn(async move {
        loop {
            drive(&layer, 5).await;
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    });
}

#[tokio::test]
async fn someone_on_call_sees_what_is_refused_and_why() {
    let (monitor, search, reports) = (Monitor::new(), limit("search", 4), limit("reports", 4));
    monitor.watch(&search).watch(&reports);
    keep_driving(&search);
    keep_driving(&reports);
    let app = Router::new().nest_service("/ops/weir", monitor.router());
    let url = format!("{}/ops/weir", serve(app).await);
    let mut browser = Browser::open(&url).await;
    browser.see("h1", "Nothing is being refused").await;
    browser.see(".badge", "Admitting all|Admitting all").await;

    reports.handle().set_max(0);
    let summary = browser.see("#summary", "100% refused").await;
    assert!(summary.starts_with("Refusing "), "{summary}");
    assert!(summary.contains("reports concurrency Too many requests in flight"), "{summary}");
    assert!(!summary.contains("search"), "{summary}");
    browser.see("h3", "reports|search").await;
    browser.see("#events", "Began refusing: too many requests in flight").await;
    for mark in [".area.admitted", ".area.refused", ".line.p99", ".line.limit"] {
        let width = format!("document.querySelector('article {mark}').getBBox().width");
        assert!(browser.evaluate(&width).await.as_f64() > Some(0.0), "{mark} is not drawn");
    }

    let plot = browser.evaluate("document.querySelector('.plot').getBoundingClientRect().toJSON()");
    let plot = plot.await;
    let (x, y) = (plot["left"].as_f64().unwrap() + 2.0, plot["top"].as_f64().unwrap() + 9.0);
    browser.send("Input.dispatchMouseEvent", json!({ "type": "mouseMoved", "x": x, "y": y })).await;
    browser.see("#span", "at ").await;

    browser.evaluate("document.getElementById('filter').focus()").await;
    browser.send("Input.insertText", json!({ "text": "SEA" })).await;
    browser.see("article:only-child h3", "search").await;
    browser.see("#summary", "reports").await;

    browser.requested.retain(|it| !it.starts_with(&url) && !it.starts_with("data:"));
    assert_eq!(browser.requested, [""; 0]);
    browser.close().await;
}

#[tokio::test]
async fn markup_stays_text_and_fits_a_phone() {
    let markup = format!("<img src=x onerror=alert(1)></script>{}", "w".repeat(80));
    let (monitor, layer) = (Monitor::new(), limit(&markup, 0));
    let source = monitor.watch(&layer).source(&markup);
    source.report(&EventKind::ReloadFailed { cause: markup.clone() });
    keep_driving(&layer);
    let mut browser = Browser::open(&serve(monitor.router()).await).await;
    for place in ["h3", "#summary .trouble pre", "#summary .refusing", "#events"] {
        browser.see(place, &markup).await;
    }
    assert_eq!(browser.evaluate("document.images.length").await, 0);

    let phone = json!({ "width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": true });
    browser.send("Emulation.setDeviceMetricsOverride", phone).await;
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth").await, 360);
    browser.close().await;
}

#[tokio::test]
async fn old_numbers_do_not_pass_for_live_ones() {
    let is_down = Arc::new(AtomicBool::new(false));
    let switch = is_down.clone();
    let app =
        Monitor::new().router().layer(from_fn(move |request: Request, next: Next| {
            let is_down = switch.load(Relaxed);
            async move {
                if is_down { Err(StatusCode::BAD_GATEWAY) } else { Ok(next.run(request).await) }
            }
        }));
    let mut browser = Browser::open(&serve(app).await).await;
    browser.see("h1", "No rules are being watched").await;
    is_down.store(true, Relaxed);
    browser.see(".stale #link", "The server answers 502. Showing").await;
    is_down.store(false, Relaxed);
    browser.see(".live #link", "Live").await;
    browser.close().await;
}

#[tokio::test]
async fn it_is_read_only_wherever_it_is_mounted() {
    let monitor = Monitor::new();
    let app = Router::new()
        .nest_service("/a", monitor.router())
        .nest("/b", monitor.router())
        .merge(monitor.router());
    for path in ["/", "/metrics", "/a", "/a/", "/a/?data=%FF", "/a/metrics", "/b", "/b?data"] {
        assert_eq!(call(&app, path, 1).await, 200, "{path}");
        let post = Request::post(path).body(Body::empty()).unwrap();
        assert_eq!(app.clone().oneshot(post).await.unwrap().status(), 405, "{path}");
    }
}

#[tokio::test]
async fn an_app_that_counts_its_routes_still_shows_its_rules() {
    let monitor = Monitor::new();
    let layer = limit("reports", 0);
    monitor.watch(&layer);
    let app = Router::new().route("/", axum::routing::get(())).layer((monitor.layer(), layer));
    call(&app, "/", 1).await;
    let url = format!("{}/?data", serve(monitor.router()).await);
    let data = until_it_has(r#""routeCount":1"#, async || read(&url).await).await;
    let data: Value = data.parse().unwrap();
    assert_eq!(data["rules"][0]["name"], "reports");
}

#[tokio::test]
async fn among_a_thousand_rules_the_one_that_refuses_comes_first() {
    let monitor = Monitor::new();
    let layers = Vec::from_iter((0..1_000).map(|n| limit(&format!("rule-{n}"), 0)));
    let source = monitor.source("weir.toml");
    source.replace(layers.iter().map(Into::into), []);
    keep_driving(&layers[777]);
    let url = format!("{}/?data", serve(monitor.router()).await);
    let data = until_it_has(r#""flaggedCount":1"#, async || read(&url).await).await;
    let data: Value = data.parse().unwrap();
    assert_eq!(data["rules"][0]["name"], "rule-777");
    assert_eq!(data["rules"].as_array().unwrap().len(), 24);
    assert_eq!(data["matchingCount"], 1_000);
}

#[tokio::test]
async fn the_largest_refuser_and_an_exact_name_come_first_and_every_rule_is_reached() {
    let monitor = Monitor::new();
    let layers = Vec::from_iter((1..=200).rev().map(|n| limit(&format!("tenant-{n}"), 0)));
    let source = monitor.source("weir.toml");
    source.replace(layers.iter().map(Into::into), []);
    layers[..10].iter().for_each(keep_driving);
    (0..9).for_each(|_| keep_driving(&layers[9]));
    let mut browser = Browser::open(&serve(monitor.router()).await).await;
    browser.see("#summary li:first-child", "tenant-191").await;
    for range in ["1 to 24 of 200", "25 to 48 of 200"] {
        browser.see(".pager", range).await;
        browser.evaluate("document.querySelector('.pager :last-child').click()").await;
    }
    browser.evaluate("document.getElementById('filter').focus()").await;
    browser.send("Input.insertText", json!({ "text": "tenant-1" })).await;
    browser.see(".pager", "1 to 24 of 111").await;
    assert_eq!(browser.see("article:first-child h3", "tenant-1").await, "tenant-1");
    browser.close().await;
    let series = monitor.prometheus().lines().filter(|it| it.starts_with("weir_limit")).count();
    assert_eq!(series, 10 + 100, "those that are used, and the first of the others");
}

#[tokio::test]
async fn limits_are_shown_as_written_with_the_one_that_refuses_and_the_queue() {
    let policy: tower_weir::PolicyLayer = r#"
        rate_limit = [{ name = "api", path = "/api", rate = "100/s", also = [{ rate = "5/day" }] }]
        bandwidth = [{ name = "files", download = "2Mbit/s" }]
    "#
    .parse()
    .unwrap();
    let paced = RateLimitLayer::builder(Rate::per_second(1)).wait(Duration::from_secs(90));
    let paced = paced.name("paced").build().unwrap();
    let monitor = policy.monitor();
    monitor.watch(&paced);
    let app = Router::new()
        .route("/api", axum::routing::get(()).layer(policy))
        .route("/paced", axum::routing::get(()).layer(paced));
    let mut browser = Browser::open(&serve(monitor.router()).await).await;
    for _ in 0..68 {
        let app = app.clone();
        tokio::spawn(async move { call(&app, "/paced", 1).await });
    }
    tokio::spawn(async move {
        loop {
            call(&app, "/api", 5).await;
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    });
    for fact in ["100/s and 5/day", "2Mbit/s down"] {
        browser.see(".about", fact).await;
    }
    for cause in ["Rate limit exceeded: 5/day", "waiting: median wait "] {
        browser.see("#summary", cause).await;
    }
    browser.close().await;
}
