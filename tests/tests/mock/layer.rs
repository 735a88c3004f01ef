//! `MockLayer` in a client and in a server.

use std::convert::Infallible;

use axum::Router;
use axum::body::Body;
use axum::routing::post;
use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tower::{Layer, ServiceExt, service_fn};
use tower_weir::{Mock, MockBody, MockLayer};

use crate::support::{Reply, petstore_builder, request, serve};

const RULES: &str =
    "[[mock]]\npath = '/echo'\njson = { fake = true }\nrespond = { body = 'mocked' }";

fn echo() -> Router {
    Router::new().route("/echo", post(|body: String| async { body })).fallback(async || "real")
}

#[tokio::test]
async fn a_client_sends_only_what_is_not_mocked() {
    let address = serve(echo()).await;
    let layer = MockLayer::new(petstore_builder().rules(RULES).build().unwrap());
    let layer = layer.skip(|request| request.headers.contains_key("x-real"));
    let client = layer.layer(Client::builder(TokioExecutor::new()).build_http());
    let call = async |method, path, headers, body: &'static str| {
        let request = request(&format!("{method} http://{address}{path}"), headers, body);
        Reply::read(client.clone().oneshot(request).await.unwrap()).await.text
    };
    assert_eq!(call("POST", "/echo", &[], r#"{"fake": true}"#).await, "mocked");
    assert_eq!(call("POST", "/echo", &[], r#"{"fake": false}"#).await, r#"{"fake": false}"#);
    assert!(call("GET", "/v1/pets/mine", &[], "").await.contains("Rex"));
    assert_eq!(call("GET", "/v1/pets/mine", &[("x-real", "1")], "").await, "real");
    assert_eq!(call("PUT", "/v1/pets/mine", &[], "").await, "real");
}

#[tokio::test]
async fn a_server_mocks_the_routes_that_it_does_not_have_yet() {
    let app = echo().layer(MockLayer::new(petstore_builder().build().unwrap()));
    for (line, expected) in [("GET /pets/mine", "Rex"), ("POST /echo", "hello")] {
        let reply =
            Reply::read(app.clone().oneshot(request(line, &[], "hello")).await.unwrap()).await;
        assert!(reply.text.contains(expected));
    }
}

#[tokio::test]
async fn a_body_that_was_read_for_a_rule_passes_through_whole() {
    let back = service_fn(async |request: Request<MockBody<Body>>| {
        Ok::<_, Infallible>(Response::new(request.into_body()))
    });
    let service = MockLayer::new(Mock::from_rules(RULES).unwrap()).layer(back);
    let trailers = HeaderMap::from_iter([(http::header::ETAG, http::HeaderValue::from(1))]);
    // The longer one is past what the mock will read.
    for chunks in [2, 10] {
        let data = (0..chunks).map(|n| Frame::data(Bytes::from(vec![n; 1 << 20])));
        let frames = data.chain([Frame::trailers(trailers.clone())]).map(Ok::<_, Infallible>);
        let body = Body::new(StreamBody::new(futures_util::stream::iter(frames)));
        let response = service.clone().oneshot(request("POST /echo", &[], body)).await.unwrap();
        let received = response.into_body().collect().await.unwrap();
        assert_eq!(received.trailers(), Some(&trailers));
        let firsts: Vec<u8> = received.to_bytes().iter().step_by(1 << 20).copied().collect();
        assert_eq!(firsts, Vec::from_iter(0..chunks));
    }
}

#[tokio::test(start_paused = true)]
async fn a_rule_with_no_answer_delays_real_calls() {
    let app = echo().layer(MockLayer::new(Mock::from_rules("[[mock]]\ndelay = '3s'").unwrap()));
    let start = tokio::time::Instant::now();
    let reply = Reply::read(app.oneshot(request("GET /", &[], "")).await.unwrap()).await;
    assert_eq!((&*reply.text, start.elapsed().as_secs()), ("real", 3));
}
