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
use tower_weir_tests::serve;

use crate::support::{Reply, described, petstore, petstore_builder, request};

const RULES: &str =
    "[[mock]]\npath = '/echo'\njson = { fake = true }\nrespond = { body = 'mocked' }";

fn echo() -> Router {
    Router::new().route("/echo", post(|body: String| async { body })).fallback(async || "real")
}

#[tokio::test]
async fn a_client_sends_only_what_is_not_mocked() {
    let url = serve(echo()).await;
    let layer = MockLayer::new(petstore_builder().rules(RULES).build().unwrap());
    let layer = layer.skip(|request| request.headers.contains_key("x-real"));
    let client = layer.layer(Client::builder(TokioExecutor::new()).build_http());
    let call = async |method, path, headers, body: &'static str| {
        let request = request(&format!("{method} {url}{path}"), headers, body);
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

/// Whether the layer approves a preflight for a request such as `PUT pay.test/pets`.
async fn approves(layer: &MockLayer, line: &str, header_names: &str) -> bool {
    let (method, url) = line.split_once(' ').unwrap();
    let asks = [
        ("origin", "http://page.test"),
        ("access-control-request-method", method),
        ("access-control-request-headers", header_names),
    ];
    let preflight = request(&format!("OPTIONS http://{url}"), &asks, "");
    let response = echo().layer(layer.clone()).oneshot(preflight).await.unwrap();
    response.headers().contains_key("access-control-allow-origin")
}

#[tokio::test]
async fn a_preflight_for_a_real_route_is_left_to_the_server() {
    let rules = "[[mock]]\nhost = 'pay.test'\nmethod = 'PUT'\npath = '/pets'\nquery = { v = 2 }\n\
                 headers = { x-mock = 'on', x-real = false }\nrespond = {}";
    let layer = MockLayer::new(Mock::from_rules(rules).unwrap());
    for (line, names, is_mocked) in [
        ("PUT pay.test/pets?v=2", "accept, X-Mock", true),
        ("PUT shop.test/pets?v=2", "x-mock", false),
        ("DELETE pay.test/pets?v=2", "x-mock", false),
        ("PUT pay.test/pets", "x-mock", false),
        ("PUT pay.test/pets?v=2", "accept", false),
        ("PUT pay.test/pets?v=2", "x-mock,x-real", false),
    ] {
        assert_eq!(approves(&layer, line, names).await, is_mocked, "{line} with {names}");
    }
}

#[tokio::test]
async fn a_description_approves_preflights_on_its_own_hosts_and_on_loopback() {
    let swagger = "swagger: '2.0'\nhost: pets.example.com\npaths: {/pets: {post: {}}}";
    for layer in [petstore(), described(swagger).unwrap()].map(MockLayer::new) {
        for host in ["Pets.example.com", "localhost:3000", "127.0.0.1:3000", "[::1]"] {
            assert!(approves(&layer, &format!("POST {host}/pets"), "").await, "{host}");
        }
        for line in ["POST shop.test/pets", "POST example.com/pets", "PUT localhost/pets"] {
            assert!(!approves(&layer, line, "").await, "{line}");
        }
    }
}

#[tokio::test]
async fn a_preflight_for_a_call_that_will_be_skipped_is_left_to_the_server() {
    let layer = MockLayer::new(petstore())
        .skip(|request| request.method == "DELETE" || request.headers.contains_key("x-real"));
    assert!(approves(&layer, "GET localhost/pets/1", "prefer").await);
    assert!(!approves(&layer, "GET localhost/pets/1", "prefer, X-Real").await);
    assert!(!approves(&layer, "DELETE localhost/pets/1", "").await);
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
