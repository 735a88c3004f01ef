//! What layers log: mistakes in their set-up, and each decision.

use std::convert::Infallible;
use std::sync::LazyLock;

use axum::body::Body;
use http::{Request, Response};
use tempfile::NamedTempFile;
use tower::{Layer, service_fn};
use tower_weir::rate_limit::RateLimitBuilder;
use tower_weir::*;
use tower_weir_tests::*;

static LOG: LazyLock<NamedTempFile> = LazyLock::new(|| {
    let log = NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_env_filter("tower_weir=debug").with_ansi(false);
    subscriber.with_writer(log.reopen().unwrap()).init();
    log
});

/// Starts the log, and gives back the name under which to look for a layer in it.
fn logged(name: &str) -> &str {
    LazyLock::force(&LOG);
    name
}

fn lines(level: &str, layer: &str) -> Vec<String> {
    let log = std::fs::read_to_string(LOG.path()).unwrap();
    let layer = format!("layer={layer:?}");
    log.lines()
        .filter(|line| line.contains(level) && line.contains(&layer))
        .map(Into::into)
        .collect()
}

#[track_caller]
fn assert_one(level: &str, layer: &str, text: &str) {
    let lines = lines(level, layer);
    assert!(matches!(&lines[..], [line] if line.contains(text)), "{lines:#?}");
}

fn limit(name: &str, per_day: u64) -> RateLimitBuilder {
    RateLimitLayer::builder(Rate::per_day(per_day)).name(logged(name))
}

#[tokio::test]
async fn a_missing_peer_address_is_one_error() {
    let layer = limit("peerless", 1).key(key::client_ip()).clock(Clock::from_fn(|| seconds(0)));
    let service = layer.build().unwrap().layer(handler());
    for _ in 0..100 {
        assert_eq!(status(&service, Request::default()).await, 500);
    }
    assert_one("ERROR", "peerless", "into_make_service_with_connect_info");
}

#[tokio::test]
async fn a_key_that_is_never_there_is_one_warning_and_a_count() {
    for (name, per_day, requests) in [("never, admitted", 1_000, 50), ("never, refused", 1, 2)] {
        let layer = limit(name, per_day).key(key::extension::<u32>()).build().unwrap();
        admitted(&layer.layer(handler()), requests, || get("/", &[])).await;
        assert_one("WARN", name, ".layer(limit).layer(auth)");
        assert_eq!(layer.handle().stats().missing_key, requests as u64);
    }
}

#[tokio::test]
async fn anonymous_callers_beside_known_ones_are_no_mistake() {
    let listed = key::header("x-job").one_of(["ours"]);
    let layer = limit("mixed", 5).key(key::header("x-key")).allow(listed).build().unwrap();
    let service = layer.layer(handler());
    admitted(&service, 1, || get("/", &[])).await;
    admitted(&service, 1, || get("/", &[("x-key", "a")])).await;
    admitted(&service, 50, || get("/", &[])).await;
    assert_eq!(lines("WARN", "mixed"), [""; 0]);
    assert_eq!(layer.handle().stats().missing_key, 51);
}

#[tokio::test]
async fn an_unlisted_proxy_is_one_warning_and_a_count() {
    let forwarded = |header| move || from_peer("10.0.0.1:1", "/", &[(header, "203.0.113.7")]);
    for header in ["x-forwarded-for", "forwarded", "x-real-ip"] {
        let layer = limit(header, 5).key(key::client_ip()).build().unwrap();
        admitted(&layer.layer(handler()), 2_000, forwarded(header)).await;
        assert_one("WARN", header, "trusted_proxies");
        assert_eq!(layer.handle().stats().unlisted_proxy, 2_000);
    }
    let layer = limit("listed", 5).key(key::client_ip().behind(["10.0.0.0/8"])).build().unwrap();
    admitted(&layer.layer(handler()), 50, forwarded("x-forwarded-for")).await;
    assert_eq!(lines("WARN", "listed"), [""; 0]);
}

#[tokio::test]
async fn settings_that_can_see_nothing_under_errors_are_one_warning() {
    let blind = [
        limit("blind key", 9).key(key::header("x-key")),
        limit("blind closure", 9).key(key::from_fn(|request| request.uri.authority().cloned())),
        limit("blind skip", 9).skip(is_health_check),
        limit("blind cost", 9).cost(|request| request.headers.len() as u64),
        limit("blind list", 9).allow(key::client_ip().within(["192.0.2.0/24"])),
    ];
    for builder in blind {
        let layer = builder.build().unwrap().errors();
        admitted(&layer.layer(handler()), 3, || get("/", &[("x-key", "a")])).await;
        assert_one("WARN", layer.handle().name(), ".http_errors()");
    }
}

#[tokio::test]
async fn responses_that_a_breaker_cannot_read_are_one_warning() {
    let breaker =
        |name| CircuitBreakerLayer::builder().name(logged(name)).build().unwrap().errors();
    let broken = service_fn(|()| async {
        let response = Response::builder().status(500).body("").unwrap();
        Ok::<_, Infallible>(reqwest::Response::from(response))
    });
    let classified = breaker("classified").classify(|_| Outcome::Success).layer(broken);
    let unread = breaker("reqwest").layer(broken);
    for _ in 0..3 {
        send(&unread, ()).await;
        send(&classified, ()).await;
    }
    assert_one("WARN", "reqwest", ".errors().classify(");
    assert_eq!(lines("WARN", "classified"), [""; 0]);
}

#[tokio::test]
async fn default_layers_under_errors_warn_of_nothing() {
    let name = logged("defaults");
    let layers = (
        limit(name, 99).build().unwrap().errors(),
        ConcurrencyLayer::builder(9).name(name).build().unwrap().errors(),
        LoadShedLayer::builder().name(name).build().unwrap().errors(),
        CircuitBreakerLayer::builder().name(name).build().unwrap().errors(),
    );
    let service = layers.layer(service_fn(|()| async { Ok::<_, Infallible>(()) }));
    for _ in 0..20 {
        send(&service, ()).await;
    }
    assert_eq!(lines("WARN", name), [""; 0]);
}

#[tokio::test]
async fn debug_explains_each_refusal_without_the_key() {
    let service = limit("explained", 1).key(key::header("x-key")).build().unwrap().layer(handler());
    let request = || -> Request<Body> { get("/", &[("x-key", "s3cret")]) };
    assert_eq!(admitted(&service, 4, request).await, 1);
    let log = lines("DEBUG", "explained").join("\n");
    assert_eq!(log.matches(r#"reason="rate_limited" retry_after="#).count(), 3, "{log}");
    assert!(!log.contains("s3cret"));
}
