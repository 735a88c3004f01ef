//! reqwest and hyper's client, over real sockets.

use std::convert::Infallible;

use axum::Router;
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Middleware};
use tower::Layer;
use tower_weir::{ClientLayer, Priority, RetryLayer, ThrottleLayer};
use tower_weir_tests::{Handler, millis, seconds, serve};

use crate::support::{answer, first_answer, scripted, timeout_ms};

fn client(layer: impl Middleware) -> ClientWithMiddleware {
    ClientBuilder::new(reqwest::Client::builder().no_proxy().build().unwrap()).with(layer).build()
}

async fn url_of(server: Handler) -> String {
    serve(Router::new().fallback_service(server)).await
}

/// A port that is ours and refuses connections.
fn closed_port() -> (tokio::net::TcpSocket, String) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}/", socket.local_addr().unwrap());
    (socket, url)
}

#[tokio::test]
async fn plain_and_streamed_bodies_are_replayed_and_the_response_is_whole() {
    let chunks = futures_util::stream::iter(["or", "der"].map(Ok::<_, Infallible>));
    for body in ["order".into(), reqwest::Body::wrap_stream(chunks)] {
        let (log, server) = scripted(|number, _| match number {
            0 => answer(429, &[("retry-after-ms", "20")]),
            _ => http::Response::new("thanks".into()),
        });
        let url = format!("{}/orders?a=1", url_of(server).await);
        let response = client(ClientLayer::new()).post(&url).body(body).send().await.unwrap();
        assert_eq!((response.url().as_str(), response.content_length()), (&*url, Some(6)));
        assert!(response.remote_addr().is_some());
        assert_eq!(response.text().await.unwrap(), "thanks");
        assert_eq!(
            log.all().iter().map(|seen| seen.body.clone()).collect::<Vec<_>>(),
            ["order"; 2]
        );
    }
}

#[tokio::test]
async fn the_parts_are_middleware_too() {
    let (log, server) = first_answer(503, &[]);
    let client =
        ClientBuilder::from_client(client(RetryLayer::new())).with(ThrottleLayer::new()).build();
    assert_eq!(client.get(url_of(server).await).send().await.unwrap().status(), 200);
    assert_eq!(log.len(), 2);
}

#[tokio::test]
async fn a_post_that_never_left_is_retried_and_the_error_is_the_clients_own() {
    let (_socket, url) = closed_port();
    for body in ["", "order"] {
        let layer = RetryLayer::new();
        let error = client(layer.clone()).post(&url).body(body).send().await.unwrap_err();
        assert!(error.is_connect());
        assert_eq!(layer.handle().stats().delayed, 2);
    }

    let layer = RetryLayer::new();
    let request = http::Request::post(&url).body("order".into()).unwrap();
    let call = tower::ServiceExt::oneshot(layer.layer(tower_weir_tests::client()), request);
    assert!(call.await.unwrap_err().is_connect());
    assert_eq!(layer.handle().stats().delayed, 2);
}

#[tokio::test]
async fn a_post_that_ran_is_not_repeated_for_what_its_redirect_meets() {
    let (_socket, dead) = closed_port();
    let refusing = url_of(scripted(|_, _| answer(429, &[])).1).await;
    for target in [dead, refusing] {
        let (log, server) = scripted(move |_, _| answer(303, &[("location", &target)]));
        let url = url_of(server).await;
        let chunks = futures_util::stream::iter([Ok::<_, Infallible>("order")]);
        for body in ["".into(), "order".into(), reqwest::Body::wrap_stream(chunks)] {
            let _ = client(ClientLayer::new()).post(&url).body(body).send().await;
        }
        assert_eq!(log.len(), 3);
    }
}

#[tokio::test]
async fn a_307_is_followed_with_its_body() {
    let (log, server) = first_answer(307, &[("location", "/moved")]);
    let request = client(ClientLayer::new()).post(url_of(server).await).body("order");
    assert_eq!(request.send().await.unwrap().url().path(), "/moved");
    assert_eq!(log.all()[1].body, "order");
}

#[tokio::test]
async fn a_requests_timeout_and_priority_travel_but_not_past_the_redirect_policy() {
    let (outside_log, outside) = scripted(|_, _| answer(200, &[]));
    let outside = url_of(outside).await.replace("127.0.0.1", "localhost");
    let (log, inside) = scripted(move |_, _| answer(302, &[("location", &outside)]));
    let layer = ClientLayer::builder().propagate_to(["127.0.0.1"]).build().unwrap();
    let inner = reqwest::Client::builder().no_proxy().redirect(layer.redirect_policy());
    let client = ClientBuilder::new(inner.build().unwrap()).with(layer).build();

    let request =
        client.get(url_of(inside).await).timeout(seconds(90)).with_extension(Priority::High);
    assert_eq!((request.send().await.unwrap().status().as_u16(), outside_log.len()), (302, 0));
    assert_eq!(log.all()[0].headers["x-request-priority"], "high");
    assert!(timeout_ms(&log.all()[0]).is_some_and(|left| left <= 90_000));
}

#[tokio::test]
async fn a_hedge_answers_for_a_try_that_hangs() {
    let (_, server) = first_answer(200, &[("x-delay", "9999999")]);
    let layer = ClientLayer::builder().retry(|it| it.hedge_after(millis(20))).build().unwrap();
    assert_eq!(client(layer).get(url_of(server).await).send().await.unwrap().status(), 200);
}
