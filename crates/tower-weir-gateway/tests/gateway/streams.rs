//! Bodies and tunnels that outlast a route's timeout.

use std::convert::Infallible;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, WebSocketUpgrade};
use futures_util::{SinkExt, StreamExt, stream};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio_tungstenite::tungstenite::{Error, Message};

use crate::harness::{Client, Scripted, Weir, echo, eventually, pause, serve};

/// Sends back each piece of the request's body as it comes.
pub(crate) async fn mirror() -> String {
    serve(Router::new().fallback(async |request: Request| request.into_body())).await
}

#[tokio::test]
async fn events_arrive_one_by_one_and_outlast_every_timeout() {
    let (events, queue) = tokio::sync::broadcast::channel::<&str>(1);
    let queue = std::sync::Arc::new(queue);
    let upstream = serve(Router::new().fallback(move || {
        let events = stream::unfold(queue.resubscribe(), async |mut queue| {
            Some((Ok::<_, Infallible>(queue.recv().await.ok()?), queue))
        });
        async { ([("content-type", "text/event-stream")], Body::from_stream(events)) }
    }))
    .await;
    let weir = Weir::run(&format!(
        "gateway.idle_timeout = '1s'\ngateway.stall_timeout = '1s'\n\
         [[route]]\nupstream = '{upstream}'\ntimeout = '1s'"
    ))
    .await;
    let mut client = weir.connect().await;
    client.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n").await;
    assert_eq!(client.head().await.status, 200);
    for event in ["data: 1\n\n", "data: 2\n\n"] {
        pause(1200).await;
        events.send(event).unwrap();
        assert_eq!(client.chunk().await.as_deref(), Some(event));
    }
    drop(client);
    eventually("the upstream sees the client leave", async || events.receiver_count() == 1).await;
}

#[tokio::test]
async fn a_slow_upload_is_not_the_upstreams_lateness() {
    let weir = Weir::route(&format!("upstream = '{}'\ntimeout = '1s'", echo().await)).await;
    let mut client = weir.connect().await;
    client.send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\n").await;
    for piece in ["a", "b"] {
        pause(1200).await;
        client.send(piece).await;
    }
    assert_eq!(client.answer().await.echoed("body"), Some("ab"));
}

#[tokio::test]
async fn a_request_and_its_response_flow_at_once() {
    let weir = Weir::to(&mirror().await).await;
    let mut client = weir.connect().await;
    client.send("POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n").await;
    assert_eq!(client.head().await.status, 200);
    for piece in ["a", "b", "c"] {
        client.send(format!("1\r\n{piece}\r\n")).await;
        assert_eq!(client.chunk().await.as_deref(), Some(piece));
    }
    client.send("0\r\n\r\n").await;
    assert_eq!(client.chunk().await, None);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn large_bodies_take_constant_memory() {
    use tokio::io::{AsyncReadExt, copy, repeat, sink};
    const LENGTH: u64 = 300 << 20;
    let weir = Weir::to(&mirror().await).await;
    let mut client = weir.connect().await;
    client.send(format!("PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: {LENGTH}\r\n\r\n")).await;
    assert_eq!(client.head().await.status, 200);
    let before = weir.peak_kilobytes();
    let (down, mut up) = client.0.into_inner().into_split();
    let sending =
        tokio::spawn(async move { (copy(&mut repeat(7).take(LENGTH), &mut up).await, up) });
    pause(500).await;
    assert_eq!(copy(&mut down.take(LENGTH), &mut sink()).await.unwrap(), LENGTH);
    sending.await.unwrap().0.unwrap();
    assert!(weir.peak_kilobytes() - before < 16 << 10);
}

#[tokio::test]
async fn a_websocket_outlasts_the_timeout_and_holds_its_slot() {
    let upstream = serve(Router::new().fallback(async |upgrade: WebSocketUpgrade| {
        upgrade.on_upgrade(async |socket| {
            let (out, incoming) = socket.split();
            let _ = incoming.forward(out).await;
        })
    }))
    .await;
    let weir = Weir::run(&format!(
        "gateway.idle_timeout = '1s'\nconcurrency = [{{ name = 'sockets', max = 1 }}]\n\
         [[route]]\nupstream = '{upstream}'\ntimeout = '1s'"
    ))
    .await;
    let connect = || tokio_tungstenite::connect_async(format!("ws://{}/chat", weir.address));
    let (mut socket, _) = connect().await.unwrap();
    for message in [Message::text("hello"), Message::binary(vec![7; 50_000])] {
        pause(800).await;
        socket.send(message.clone()).await.unwrap();
        assert_eq!(socket.next().await.unwrap().unwrap(), message);
    }
    assert!(matches!(connect().await, Err(Error::Http(refused)) if refused.status() == 503));
    drop(socket);
    eventually("the slot is free", async || connect().await.is_ok()).await;
}

#[tokio::test]
async fn bytes_sent_along_with_a_101_are_not_lost() {
    let reply = "HTTP/1.1 101 Go\r\nUpgrade: chat\r\nConnection: Upgrade\r\n\r\nwelcome<close>";
    let weir = Weir::to(&Scripted::new(reply).await.url).await;
    let mut client = weir.connect().await;
    assert_eq!(
        client.ask("GET /", "Connection: Upgrade\r\nUpgrade: chat\r\n", "").await.status,
        101
    );
    assert_eq!(client.rest().await, "welcome");
}

#[tokio::test]
async fn an_upgrade_to_http2_is_not_passed_on() {
    let headers = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAA\r\n";
    let answer = Weir::to(&echo().await).await.ask("GET /", headers, "").await;
    assert_eq!((answer.status, answer.echoed("upgrade")), (200, None));
}

#[tokio::test]
async fn a_tunnel_ends_when_its_upstream_has_left_though_the_client_stays() {
    let upstream = Scripted::new("HTTP/1.1 101 Go\r\nUpgrade: chat\r\n\r\n<close>").await;
    let route = format!("route = [{{ upstream = '{}' }}]", upstream.url);
    let weir = Weir::run(&format!("concurrency = [{{ name = 'c', max = 1 }}]\n{route}")).await;
    let mut staying = weir.connect().await;
    staying.ask("GET /", "Connection: Upgrade\r\nUpgrade: chat\r\n", "").await;
    upstream.set(Scripted::status(200, ""));
    eventually("the slot is free", async || weir.get("/").await.status == 200).await;
}

#[tokio::test]
async fn a_tunnel_ends_when_its_client_has_left_though_the_upstream_stays() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let routes = format!(
        "{{ path = '/chat', upstream = '{}' }}, {{ respond.status = 200 }}",
        listener.local_addr().unwrap()
    );
    let weir =
        Weir::run(&format!("concurrency = [{{ name = 'c', max = 1 }}]\nroute = [{routes}]")).await;
    let mut client = weir.connect().await;
    client
        .send("GET /chat HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: chat\r\n\r\n")
        .await;
    let mut upstream = Client(BufReader::new(listener.accept().await.unwrap().0));
    upstream.read_through("\r\n\r\n").await;
    upstream.send("HTTP/1.1 101 Go\r\nUpgrade: chat\r\n\r\n").await;
    assert_eq!((client.head().await.status, weir.get("/").await.status), (101, 503));

    client.0.shutdown().await.unwrap();
    assert_eq!(upstream.rest().await, "");
    upstream.send("HTTP/1.1 is only data here").await;
    assert_eq!(client.rest().await, "HTTP/1.1 is only data here");
    eventually("the slot is free", async || weir.get("/").await.status == 200).await;
}
