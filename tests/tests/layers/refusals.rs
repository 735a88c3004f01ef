//! What a refused caller is told.

use std::convert::Infallible;

use axum::body::Body;
use axum::extract::Path;
use axum::{Router, routing};
use http::{Method, Request, Response};
use http_body::Body as _;
use serde_json::json;
use tokio::time::advance;
use tower::{Layer, service_fn};
use tower_weir::rate_limit::{RateLimit, RateLimitBuilder};
use tower_weir::*;
use tower_weir_tests::*;

fn builder(limits: impl Into<Limits>) -> RateLimitBuilder {
    RateLimitLayer::builder(limits).name("api").clock(Clock::tokio())
}

fn closed(fallback: impl Into<Fallback>) -> RateLimit<Handler> {
    builder(Rate::per_day(0)).fallback(fallback).build().unwrap().layer(handler())
}

fn post(body: &'static str) -> Request<Body> {
    Request::post("/").body(body.into()).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_rate_refusal_says_when_to_come_back() {
    let service = builder(Rate::new(1, seconds(2))).build().unwrap().layer(handler());
    assert!(send(&service, get("/", &[])).await.headers().is_empty());
    advance(millis(1_700)).await;

    let refused = send(&service, get("/", &[])).await;
    let refusal = refused.extensions().get::<Refusal>().unwrap();
    assert_eq!((refusal.layer(), refusal.retry_after()), (Some("api"), Some(millis(300))));
    for (name, value) in [
        ("retry-after", "1"),
        ("content-type", "application/problem+json"),
        ("ratelimit-policy", r#""api";q=1;w=2"#),
        ("ratelimit", r#""api";r=0;t=1"#),
    ] {
        assert_eq!(refused.headers()[name], value);
    }
    let problem = json!({
        "type": "https://iana.org/assignments/http-problem-types#quota-exceeded",
        "title": "Quota exceeded",
        "status": 429,
        "detail": "rate limit exceeded",
        "violated-policies": ["api"],
    });
    assert_eq!(text(refused).await.parse::<serde_json::Value>().unwrap(), problem);

    advance(millis(300)).await;
    assert_eq!(status(&service, get("/", &[])).await, 200);
}

#[tokio::test(start_paused = true)]
async fn a_cost_above_the_burst_is_promised_no_retry() {
    let layer = builder(Rate::per_second(5)).cost(|_| 6).wait(seconds(60)).build().unwrap();
    let service = layer.layer(handler());
    let refused = send(&service, get("/", &[])).await;
    assert_eq!((refused.status().as_u16(), refused.headers().get("retry-after")), (429, None));
    let refused = send(&service, get("/", &[("content-type", "application/grpc")])).await;
    assert_eq!(refused.headers()["grpc-retry-pushback-ms"], "-1");
}

#[tokio::test]
async fn grpc_and_grpc_web_are_refused_with_trailers_only() {
    for content_type in
        ["application/grpc+proto", "application/grpc-web", "application/grpc-web-text"]
    {
        let service = ConcurrencyLayer::new(0).layer(handler());
        let refused = send(&service, get("/", &[("content-type", content_type)])).await;
        assert_eq!(refused.status(), 200);
        assert_eq!(refused.headers()["content-type"], content_type);
        assert_eq!(refused.headers()["grpc-status"], "14");
        assert!(refused.body().is_end_stream());
    }
}

#[tokio::test]
async fn a_period_beyond_the_longest_is_described_as_it_is_enforced() {
    let service = RateLimitLayer::new(Rate::new(0, std::time::Duration::MAX)).layer(handler());
    let refused = send(&service, get("/", &[])).await;
    assert_eq!(refused.headers()["ratelimit-policy"], r#""rate_limit";q=0;w=315360000"#);
}

#[tokio::test(start_paused = true)]
async fn fields_name_every_limit_and_report_the_tightest() {
    let limits = [Rate::new(5, millis(500)), Rate::per_day(6)];
    let layer = builder(limits).headers(true).fields(Fields::Both).build().unwrap();
    let service = layer.layer(handler());
    let first = send(&service, get("/", &[])).await;
    assert_eq!(
        first.headers()["ratelimit-policy"],
        r#""api 5/500ms";q=10;w=1, "api 6/day";q=6;w=86400"#
    );
    assert_eq!(first.headers()["ratelimit"], r#""api 5/500ms";r=4;t=1"#);

    admitted(&service, 3, || get("/", &[])).await;
    advance(seconds(1)).await;
    let later = send(&service, get("/", &[])).await;
    assert_eq!(later.headers()["ratelimit"], r#""api 6/day";r=1;t=14399"#);
    let legacy =
        ["limit", "remaining", "reset"].map(|name| &later.headers()[format!("x-ratelimit-{name}")]);
    assert_eq!(legacy, ["6", "1", "14399"]);
}

#[tokio::test(start_paused = true)]
async fn an_outer_limit_adds_to_an_inner_ones_fields_and_never_loosens_them() {
    let layer =
        |count| builder(Rate::per_day(count)).headers(true).fields(Fields::Both).build().unwrap();
    let response = send(&(layer(100), layer(3)).layer(handler()), get("/", &[])).await;
    assert_eq!(response.headers().get_all("ratelimit").iter().count(), 2);
    assert_eq!(response.headers()["x-ratelimit-remaining"], "2");
}

#[tokio::test]
async fn a_fixed_success_stands_in_only_for_reads() {
    let service = closed(Response::new("cached"));
    assert_eq!(text(send(&service, get("/", &[])).await).await, "cached");
    assert_eq!(status(&service, post("")).await, 429);

    let service = closed(Fallback::response(Response::new("queued")).methods([Method::POST]));
    assert_eq!(status(&service, post("")).await, 200);
}

#[tokio::test]
async fn a_fixed_page_does_not_answer_grpc() {
    let service = closed(Response::builder().status(503).body("Back soon").unwrap());
    assert_eq!(text(send(&service, post("")).await).await, "Back soon");
    let refused = send(&service, get("/", &[("content-type", "application/grpc")])).await;
    assert_eq!(refused.headers()["grpc-status"], "8");
}

#[tokio::test]
async fn a_fallback_can_be_a_closure_or_a_service() {
    let service = closed(Fallback::from_fn(|request, refusal| {
        Response::new(format!("{} {}", request.uri, refusal.reason().as_str()))
    }));
    assert_eq!(text(send(&service, get("/a", &[])).await).await, "/a rate_limited");
    let refused = send(&service, get("/", &[("content-type", "application/grpc")])).await;
    assert_eq!(refused.headers()["grpc-status"], "8");

    let echo =
        |request: Request<Body>| async { Ok::<_, Infallible>(Response::new(request.into_body())) };
    let service = closed(Fallback::service(service_fn(echo)));
    assert_eq!(text(send(&service, post("order 7")).await).await, "order 7");

    let down = |_: Request<Body>| async { Err::<Response<Body>, _>("down") };
    assert_eq!(status(&closed(Fallback::service(service_fn(down))), post("")).await, 429);
}

#[tokio::test]
async fn a_fallback_router_reads_its_own_path_parameters() {
    let prices = || {
        let price = async |Path(id): Path<u32>| id.to_string();
        Router::new().route("/prices/{id}", routing::get(price))
    };
    let layer = builder(Rate::per_day(0)).fallback(Fallback::service::<_, Body, _>(prices()));
    let app = prices().layer(layer.build().unwrap());
    assert_eq!(text(send(&app, get("/prices/7", &[])).await).await, "7");
}

#[tokio::test]
async fn a_closures_success_stands_in_only_for_reads_and_is_not_cached() {
    let ok = || Fallback::from_fn(|_, _| Response::new("cached"));
    assert_eq!(send(&closed(ok()), get("/", &[])).await.headers()["cache-control"], "no-store");
    assert_eq!(status(&closed(ok()), post("")).await, 429);
    assert_eq!(status(&closed(ok().methods([Method::POST])), post("")).await, 200);
}

#[tokio::test]
async fn a_handler_can_return_a_refusal() {
    let limiter = RateLimiter::new(Rate::per_hour(1));
    let app = Router::new()
        .route("/", routing::get(move || std::future::ready(limiter.try_acquire(1).map(drop))));
    assert_eq!(status(&app, get("/", &[])).await, 200);
    let refused = send(&app, get("/", &[])).await;
    assert_eq!(refused.status(), 429);
    assert!(refused.headers().contains_key("retry-after"));
    let body: serde_json::Value = serde_json::from_str(&text(refused).await).unwrap();
    assert_eq!(body["detail"], "rate limit exceeded");
}
