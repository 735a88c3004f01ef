//! Months, settling and fallbacks in `[[rate_limit]]`.

use std::convert::Infallible;

use axum::body::{Body, Bytes};
use http::{HeaderMap, Response};
use http_body_util::{BodyExt, Full};
use tower::{Layer, service_fn};
use tower_weir::{Clock, PolicyLayer};
use tower_weir_tests::{get, send, text};

use crate::support::{App, table};

#[tokio::test(start_paused = true)]
async fn a_month_follows_the_calendar_and_the_rules_offset() {
    // The clock starts at midnight UTC on 1 January.
    let plan =
        table("rate_limit.plan", "name = 'paid'; headers = { x-paid = true }; rate = '3/month'");
    for (keys, retry_after) in [
        ("rate = '2/month'", 31 * 24 * 3_600),
        ("rate = '2 per Month'; algorithm = 'fixed-window'; utc_offset = '-05:00'", 5 * 3_600),
        ("rate = ['9/s', '2/month']; algorithm = 'sliding-window'; utc_offset = '-01:30'", 5_400),
    ] {
        let app = App::new(&(table("rate_limit", keys) + &plan));
        for (request, quota) in [("/", 2), ("/ x-paid=1", 3)] {
            assert_eq!(app.admitted(request).await, quota, "{keys}");
            assert_eq!(app.send(request).await.headers()["retry-after"], retry_after.to_string());
        }
    }
}

#[test]
fn a_setting_that_a_month_does_not_have_is_a_mistake() {
    for (keys, cause) in [
        ("rate = '2/month'; algorithm = 'sliding-window'", "write it as 30days"),
        ("rate = '2/month'; burst = 5", "a calendar-month limit has no such setting"),
        ("rate = '2/3months'", "one at a time"),
        ("rate = '2/s'; settle = 'body:x'", "trailer:x-cost"),
    ] {
        let error = PolicyLayer::builder().parse(&table("rate_limit", keys)).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_trailer_settles_the_cost() {
    let rule = table("rate_limit", "rate = '100/min'; cost = 50; settle = 'Trailer:X-Cost'");
    let policy = PolicyLayer::builder().clock(Clock::tokio()).parse(&rule).unwrap();
    let service = policy.layer(service_fn(|_| async {
        let cost = HeaderMap::from_iter([("x-cost".parse().unwrap(), "9.5".parse().unwrap())]);
        let body = Full::new(Bytes::from("ok")).with_trailers(async { Some(Ok(cost)) });
        Ok::<_, Infallible>(Response::new(Body::new(body)))
    }));
    for _ in 0..6 {
        assert_eq!(text(send(&service, get("/", &[])).await).await, "ok");
    }
    assert_eq!(
        send(&service, get("/", &[])).await.headers()["ratelimit"],
        "\"rate_limit\";r=40;t=1"
    );
}

#[tokio::test(start_paused = true)]
async fn an_estimate_is_refunded_if_a_later_rule_refuses() {
    let rate = table("rate_limit", "rate = '100/month'; cost = 60; settle = 'trailer:x-cost'");
    let app = App::new(&(rate + &table("concurrency", "path = '/closed'; max = 0")));
    app.expect(&[("/closed", 503), ("/closed", 503), ("/", 200), ("/", 429)]).await;
}

#[tokio::test(start_paused = true)]
async fn a_fallback_without_a_status_has_the_refusals_status_and_fields() {
    for (keys, status) in [("rate = '9/s'; refuse_share = 1.0", 503), ("rate = '1/s'", 429)] {
        let app =
            App::new(&table("rate_limit", &format!("{keys}; fallback = {{ body = 'busy' }}")));
        app.send("POST /").await;
        let response = app.send("POST /").await;
        assert_eq!(response.status(), status);
        assert_eq!(response.headers()["retry-after"], "1");
        assert_eq!(text(response).await, "busy");
    }
}
