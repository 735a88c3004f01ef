//! A policy is refused with a line that exists, or else it checks, serves and reloads.

#![no_main]

use std::convert::Infallible;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use libfuzzer_sys::fuzz_target;
use tower::{Layer, ServiceExt, service_fn};
use tower_weir_config::{PolicyError, PolicyFile};
use tower_weir_core::Clock;
use tower_weir_core::key::PeerAddr;
use tower_weir_fuzz::block_on;
use tower_weir_policy::PolicyLayer;

fuzz_target!(|text: &str| {
    let file: PolicyFile = match text.parse() {
        Ok(file) => file,
        Err(error) => return check_error(text, &error),
    };
    // Building these would open files and connections that the input names.
    if file.redis.is_some() || file.jwt.is_some() || !file.referenced_files().is_empty() || !file.alert.is_empty() {
        return;
    }
    match PolicyLayer::check(&file) {
        Ok(()) => block_on(serve(text, &file)),
        Err(error) => check_error(text, &error),
    }
});

fn check_error(text: &str, error: &PolicyError) {
    assert!(!error.cause().is_empty() && !error.to_string().contains('\n'), "{error:?}");
    assert!(error.line().is_none_or(|line| (1..=text.split(['\n', '\r']).count()).contains(&line)));
    assert_eq!(error.line().is_some(), error.excerpt().is_some());
}

async fn serve(text: &str, file: &PolicyFile) {
    let layer = PolicyLayer::builder().clock(Clock::tokio()).load(file).expect("it checked");
    // A blank policy loads, but is refused as a reload.
    if layer.handle().rules().is_empty() {
        return;
    }
    let service = layer.layer(service_fn(async |_: Request<Full<Bytes>>| {
        Ok::<_, Infallible>(Response::new(Full::new(Bytes::from("hello"))))
    }));
    for path in ["/", "/api/7", "/api/7", "/api/7"] {
        let request = Request::get(path).extension(PeerAddr(([192, 0, 2, 1], 1).into()));
        let call = service.clone().oneshot(request.body(Full::default()).unwrap());
        let whole = async { call.await.unwrap().into_body().collect().await.is_ok() };
        // A policy may delay a request for years.
        let _ = tokio::time::timeout(std::time::Duration::from_secs(60), whole).await;
        layer.handle().reload(text).expect("it loaded before");
    }
    for rule in layer.handle().rules() {
        assert_eq!(rule.stats().now.in_flight.unwrap_or(0), 0, "a slot has leaked");
    }
}
