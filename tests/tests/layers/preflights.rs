//! Rate limits in front of whatever answers CORS preflights.

use axum::body::Body;
use http::{Method, Request};
use tower::Layer;
use tower_weir::key::Key;
use tower_weir::*;
use tower_weir_tests::*;

const ORIGIN: (&str, &str) = ("origin", "https://shop.example");

fn limit(key: impl Into<Key>) -> RateLimitLayer {
    RateLimitLayer::builder(Rate::per_day(5)).key(key).build().unwrap()
}

fn preflight(peer: &str) -> Request<Body> {
    let mut request = from_peer(peer, "/", &[ORIGIN, ("access-control-request-method", "GET")]);
    *request.method_mut() = Method::OPTIONS;
    request
}

/// How many of `calls` succeed, each after a preflight as in a browser.
async fn page(layer: &RateLimitLayer, peer: &str, api_key: &str, calls: usize) -> usize {
    let service = layer.layer(handler());
    let mut succeeded = 0;
    for _ in 0..calls {
        if status(&service, preflight(peer)).await == 200 {
            succeeded +=
                admitted(&service, 1, || from_peer(peer, "/", &[ORIGIN, ("x-key", api_key)])).await;
        }
    }
    succeeded
}

#[tokio::test]
async fn a_page_gets_its_whole_limit_whatever_others_send() {
    let by_key = || key::header("x-key");
    for key in [by_key(), by_key().or(key::client_ip()), key::client_ip().into()] {
        let layer = limit(key);
        let service = layer.layer(handler());
        assert_eq!(admitted(&service, 100, || preflight("192.0.2.66:1")).await, 5);
        admitted(&service, 100, || from_peer("192.0.2.66:1", "/", &[])).await;
        assert_eq!(page(&layer, "192.0.2.1:1", "ann", 9).await, 5);
    }
}

#[tokio::test]
async fn pages_that_share_an_address_each_get_their_limit() {
    let layer = limit(key::header("x-key"));
    for user in 0..20 {
        assert_eq!(page(&layer, "192.0.2.1:1", &user.to_string(), 5).await, 5);
    }
}

#[tokio::test]
async fn refused_calls_earn_no_preflights() {
    let layer = limit(key::header("x-key"));
    let service = layer.layer(handler());
    assert_eq!(page(&layer, "192.0.2.1:1", "ann", 5).await, 5);
    admitted(&service, 100, || get("/", &[ORIGIN, ("x-key", "ann")])).await;
    assert_eq!(admitted(&service, 100, || preflight("192.0.2.1:1")).await, 5);
}

#[tokio::test]
async fn an_options_request_with_a_body_is_no_preflight() {
    let service = limit(key::client_ip()).layer(handler());
    admitted(&service, 5, || get("/", &[])).await;
    let mut request = preflight("192.0.2.1:1");
    request.headers_mut().insert("content-length", 3.into());
    assert_eq!(status(&service, request).await, 429);
}
