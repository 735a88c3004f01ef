//! `MockLayer` in a client and in a server.

use std::convert::Infallible;
use std::time::Duration;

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

#[tokio::test]
async fn a_preflight_for_a_real_route_is_left_to_the_server() {
    let rules = "[[mock]]\nhost = 'pay.test'\nmethod = 'PUT'\npath = '/pets'\nquery = { v = 2 }\n\
                 headers = { x-mock = 'on', x-real = false }\nrespond = {}";
    let app = echo().layer(MockLayer::new(Mock::from_rules(rules).unwrap()));
    for (url, method, names, is_mocked) in [
        ("pay.test/pets?v=2", "PUT", "accept, X-Mock", true),
        ("shop.test/pets?v=2", "PUT", "x-mock", false),
        ("pay.test/pets?v=2", "DELETE", "x-mock", false),
        ("pay.test/pets", "PUT", "x-mock", false),
        ("pay.test/pets?v=2", "PUT", "accept", false),
        ("pay.test/pets?v=2", "PUT", "x-mock,x-real", false),
    ] {
        let asks = [
            ("origin", "http://page.test"),
            ("access-control-request-method", method),
            ("access-control-request-headers", names),
        ];
        let response = app.clone().oneshot(request(&format!("OPTIONS http://{url}"), &asks, ""));
        let is_approved =
            response.await.unwrap().headers().contains_key("access-control-allow-origin");
        assert_eq!(is_approved, is_mocked, "{method} {url} with {names}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_share_of_errors_waits_for_a_body_only_to_quote_it() {
    let endless =
        || Body::from_stream(futures_util::stream::pending::<Result<Bytes, Infallible>>());
    for (share, error, body, expected) in [
        (0, "{{body}}", endless(), "real"),
        (100, "failed", endless(), "failed"),
        (100, "not {{body}}", Body::from("this"), "not this"),
    ] {
        let rules = format!("[[mock]]\nerror_share = '{share}%'\nerror = {{ body = '{error}' }}");
        let app = echo().layer(MockLayer::new(Mock::from_rules(rules).unwrap()));
        let call = app.oneshot(request("POST /", &[], body));
        let response = tokio::time::timeout(Duration::from_secs(1), call).await.expect(expected);
        assert_eq!(Reply::read(response.unwrap()).await.text, expected);
    }
}
