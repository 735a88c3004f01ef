//! Which of several upstreams gets a request: load, ejection and health checks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use axum::Router;
use axum::body::Body;
use axum::routing::{get, post};
use http::{HeaderMap, StatusCode};

use crate::harness::{Dead, Scripted, Weir, eventually, serve};
use crate::retries::between;

const ENDLESS: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";

#[tokio::test]
async fn an_upstream_that_is_busy_gets_no_more_while_another_is_idle() {
    let (busy, idle) = (Scripted::new(ENDLESS).await, Scripted::answering(200, "idle").await);
    let weir = between(&busy.url, &idle.url, "").await;
    let mut streaming = weir.connect().await;
    streaming.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n").await;
    streaming.head().await;
    for _ in 0..10 {
        assert_eq!(weir.get("/").await.body, "idle");
    }
    busy.set(Scripted::status(200, "free"));
    drop(streaming);
    eventually("it takes its turns again", async || weir.get("/").await.body == "free").await;
}

#[tokio::test]
async fn the_one_idle_upstream_of_three_is_found_every_time() {
    let (a, b) = (Scripted::new(ENDLESS).await, Scripted::new(ENDLESS).await);
    let idle = Scripted::answering(200, "idle").await;
    let weir = Weir::route(&format!("upstream = ['{}', '{}', '{}']", a.url, b.url, idle.url)).await;
    let mut streams = [weir.connect().await, weir.connect().await];
    for stream in &mut streams {
        stream.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n").await;
        stream.head().await;
    }
    let mut client = weir.connect().await;
    for _ in 0..30 {
        assert_eq!(client.get("/").await.body, "idle");
    }
}

#[tokio::test]
async fn a_request_that_fails_everywhere_ejects_no_one() {
    for reply in [&Scripted::status(500, ""), "<close>"] {
        for line in ["GET /bug", "POST /bug"] {
            let (a, b) = (Scripted::new(reply).await, Scripted::new(reply).await);
            let weir = between(&a.url, &b.url, "health.open_for = '1h'").await;
            for _ in 0..40 {
                assert!(weir.ask(line, "", "").await.status >= 500);
            }
            a.set(Scripted::status(200, "a"));
            b.set(Scripted::status(200, "b"));
            assert_ne!(weir.get("/").await.body, weir.get("/").await.body);
            assert!(!weir.has_said("open"), "{line} {reply}");
        }
    }
}

#[tokio::test]
async fn an_ejected_upstream_is_tried_before_a_request_fails() {
    for failure in ["<close>", &Scripted::status(502, "")] {
        let (a, b) = (Scripted::new("<close>").await, Scripted::answering(200, "b").await);
        let weir = between(&a.url, &b.url, "health.open_for = '1h'").await;
        for _ in 0..12 {
            assert_eq!(weir.get("/").await.body, "b");
        }
        weir.says("open").await;
        a.set(Scripted::status(200, "a"));
        b.set(failure);
        for _ in 0..100 {
            assert_eq!(weir.get("/").await.body, "a");
        }
    }
}

#[tokio::test]
async fn the_apps_own_error_outranks_a_dead_retry_or_fallback() {
    let (failing, dead) = (Scripted::answering(500, "why").await, Dead::new());
    let as_fallback = format!("upstream = '{}'\nfallback.upstream = '{}'", failing.url, dead.url);
    for weir in [between(&failing.url, &dead.url, "").await, Weir::route(&as_fallback).await] {
        for _ in 0..8 {
            let answer = weir.get("/").await;
            assert_eq!((answer.status, &*answer.body), (500, "why"));
            let answer = weir.ask("PUT /", "", "whole").await;
            assert_eq!((answer.status, &*answer.body), (500, "why"));
        }
    }
}

#[tokio::test]
async fn an_error_that_was_cut_off_with_its_upload_gives_way_to_a_502() {
    let fails_early = async |body: Body| (StatusCode::INTERNAL_SERVER_ERROR, body);
    let (failing, dead) = (serve(Router::new().fallback(fails_early)).await, Dead::new());
    let as_fallback = format!("upstream = '{failing}'\nfallback.upstream = '{}'", dead.url);
    for weir in [between(&failing, &dead.url, "").await, Weir::route(&as_fallback).await] {
        let mut client = weir.connect().await;
        client.send("PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 8\r\n\r\nhalf").await;
        assert_eq!(client.answer().await.status, 502);
    }
}

/// Answers with its name. Both kinds of health check pass while the flag is set.
async fn checked(name: &'static str) -> (String, Arc<AtomicBool>) {
    let is_well = Arc::new(AtomicBool::new(true));
    let (http, grpc) = (is_well.clone(), is_well.clone());
    let healthz =
        async move |headers: HeaderMap| match http.load(SeqCst) && headers["host"] == "app" {
            true => StatusCode::OK,
            false => StatusCode::SERVICE_UNAVAILABLE,
        };
    let check = async move || vec![0, 0, 0, 0, 2, 8, if grpc.load(SeqCst) { 1 } else { 2 }];
    let app = Router::new().route("/healthz", get(healthz));
    let app = app.route("/grpc.health.v1.Health/Check", post(check));
    (serve(app.fallback(async move || name)).await, is_well)
}

#[tokio::test]
async fn a_failing_health_check_ejects_an_upstream_with_no_request_lost() {
    for path in ["/healthz", "/grpc.health.v1.Health/Check"] {
        let ((a, a_is_well), (b, _)) = (checked("a").await, checked("b").await);
        let keys = format!(
            "health = {{ path = '{path}', every = '50ms' }}\nrequest_headers.set.host = 'app'"
        );
        let weir = between(&a, &b, &keys).await;
        a_is_well.store(false, SeqCst);
        weir.says(&format!("{a} fails its health check")).await;
        for _ in 0..20 {
            assert_eq!(weir.ask("POST /", "", "x").await.body, "b");
        }
        weir.says("it fails its health check").await;
        a_is_well.store(true, SeqCst);
        eventually("it is back", async || weir.get("/").await.body == "a").await;
    }
}
