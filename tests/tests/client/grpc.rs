//! A tonic `Channel` and server, over real sockets.

use axum::Router;
use tonic::Code;
use tonic::transport::{Channel, Server};
use tower::Layer;
use tower_weir::{ClientLayer, Deadline, DeadlineLayer, RetryLayer};
use tower_weir_examples::stock::{Item, StockClient, StockServer, Warehouse};
use tower_weir_tests::{Handler, grpc_ends, millis, seconds, serve};

use crate::support::{Log, answer, scripted};

/// A server that answers every call with this status and, if there is one, this pushback.
async fn failing(code: &'static str, pushback: Option<&'static str>) -> (Log, Channel) {
    let (log, server): (_, Handler) = scripted(move |_, _| {
        let mut fields = vec![("content-type", "application/grpc"), ("grpc-status", code)];
        fields.extend(pushback.map(|millis| ("grpc-retry-pushback-ms", millis)));
        answer(200, &fields)
    });
    let url = serve(Router::new().fallback_service(server)).await;
    (log, Channel::from_shared(url).unwrap().connect_lazy())
}

fn item() -> Item {
    Item { name: "tea".into() }
}

#[tokio::test]
async fn a_call_is_retried_if_it_was_refused_or_is_listed() {
    for (code, pushback, listed, tries) in [
        ("14", None, "other.Service", 1),
        ("14", None, "/shop.Stock/Check", 3),
        ("14", None, "shop.Stock", 3),
        ("14", None, "shop.Stock/*", 3),
        ("14", Some("-1"), "shop.Stock", 1),
        ("13", None, "shop.Stock", 1),
        ("14", Some("10"), "other.Service", 3),
        ("8", Some("10"), "other.Service", 3),
        ("8", None, "other.Service", 1),
    ] {
        let (log, channel) = failing(code, pushback).await;
        let layer = ClientLayer::builder().retry(|it| it.idempotent_grpc_methods([listed]));
        let mut client = StockClient::new(layer.build().unwrap().layer(channel));
        let status = client.check(item()).await.unwrap_err();
        let seen = log.all();
        assert_eq!(
            (status.code(), seen.len()),
            (Code::from_bytes(code.as_bytes()), tries),
            "{code} {listed}"
        );
        assert!(seen.iter().all(|each| each.body.ends_with(b"tea")));
        if tries == 3 {
            assert_eq!(seen[2].headers["grpc-previous-rpc-attempts"], "2");
            assert_eq!(status.metadata().get("grpc-retry-pushback-ms").unwrap(), "-1");
        }
    }
}

#[tokio::test]
async fn a_call_that_found_no_server_is_retried() {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let channel = Channel::from_shared(format!("http://{}", socket.local_addr().unwrap()));
    let layer = RetryLayer::new();
    let mut client = StockClient::new(layer.layer(channel.unwrap().connect_lazy()));
    assert_eq!(client.check(item()).await.unwrap_err().code(), Code::Unavailable);
    assert_eq!(layer.handle().stats().delayed, 2);
}

#[tokio::test]
async fn an_inherited_deadline_travels_as_grpc_timeout() {
    let (log, channel) = failing("5", None).await;
    let mut client = StockClient::new(ClientLayer::new().layer(channel));
    let call =
        tokio::spawn(Deadline::after(seconds(90)).scope(async move { client.check(item()).await }));
    assert_eq!(call.await.unwrap().unwrap_err().code(), Code::NotFound);
    let sent = log.all()[0].headers["grpc-timeout"].to_str().unwrap().to_owned();
    assert!(sent.strip_suffix('u').unwrap().parse::<u64>().unwrap() <= 90_000_000);
}

#[tokio::test]
async fn both_ends_say_deadline_exceeded_where_tonic_says_cancelled() {
    let (incoming, channel) = grpc_ends().await;
    let hanging = tower::util::MapFutureLayer::new(|answer| async {
        tokio::time::sleep(seconds(9_999)).await;
        answer.await
    });
    let server = Server::builder()
        .layer(DeadlineLayer::new(seconds(9_000)))
        .layer(hanging)
        .add_service(StockServer::new(Warehouse));
    tokio::spawn(server.serve_with_incoming(incoming));

    let mut request = tonic::Request::new(item());
    request.set_timeout(millis(50));
    let mut client = StockClient::new(ClientLayer::new().layer(channel));
    assert_eq!(client.check(request).await.unwrap_err().code(), Code::DeadlineExceeded);
}

#[tokio::test]
async fn a_stream_outlives_the_servers_own_deadline() {
    let (incoming, channel) = grpc_ends().await;
    let service = DeadlineLayer::new(seconds(2)).layer(StockServer::new(Warehouse));
    tokio::spawn(Server::builder().add_service(service).serve_with_incoming(incoming));
    let mut client = StockClient::new(ClientLayer::new().layer(channel));
    let mut levels = client.watch(item()).await.unwrap().into_inner();
    for left in [100, 99, 98, 97] {
        assert_eq!(levels.message().await.unwrap().unwrap().left, left);
    }
}
