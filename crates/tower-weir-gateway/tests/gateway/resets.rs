//! HTTP/2 streams that are cancelled, reset or cut off, on either side.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::routing::post;
use bytes::Bytes;
use futures_util::future::join_all;
use h2::Reason;
use http::Response;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::time::timeout;

use crate::harness::{PATIENCE, Scripted, Weir, eventually, http2_client, serve};

fn call(path: &str, body: Body) -> Request {
    let request = Request::post(format!("http://shop.test{path}"));
    request.header("content-type", "application/grpc").body(body).unwrap()
}

/// A call that stays open, to an upstream that sends back what it gets.
struct Conversation {
    up: UnboundedSender<&'static str>,
    down: Incoming,
}

impl Conversation {
    async fn open(client: &mut hyper::client::conn::http2::SendRequest<Body>) -> Self {
        let (up, mut queue) = unbounded_channel();
        let messages = futures_util::stream::poll_fn(move |cx| {
            queue.poll_recv(cx).map(|message| message.map(Ok::<_, std::io::Error>))
        });
        let response = client.send_request(call("/mirror", Body::from_stream(messages))).await;
        Self { up, down: response.unwrap().into_body() }
    }

    async fn assert_is_alive(&mut self) {
        self.up.send("ping").unwrap();
        let frame = timeout(PATIENCE, self.down.frame()).await.unwrap().unwrap().unwrap();
        assert_eq!(frame.into_data().unwrap(), "ping");
    }
}

fn mirror() -> Router {
    Router::new().route("/mirror", post(async |request: Request| request.into_body()))
}

#[tokio::test]
async fn calls_that_expire_while_the_gateway_stalls_do_not_end_a_stream_beside_them() {
    let weir = Weir::to(&serve(mirror()).await).await;
    let mut client = http2_client(&weir).await;
    let mut conversation = Conversation::open(&mut client).await;
    weir.signal("STOP");
    for _ in 0..15 {
        let calls = (0..200).map(|_| client.send_request(call("/a.B/C", Body::empty())));
        timeout(Duration::from_millis(50), join_all(calls)).await.unwrap_err();
    }
    weir.signal("CONT");
    conversation.assert_is_alive().await;
}

#[tokio::test]
async fn calls_that_expire_while_the_upstream_stalls_end_no_other_clients_stream() {
    let (stalled, has_stalled) = mpsc::channel();
    let (resume, resumed) = mpsc::channel::<()>();
    let (resumed, running) = (Arc::new(Mutex::new(resumed)), Arc::new(()));
    let counted = Arc::downgrade(&running);
    let stall = async move || {
        stalled.send(()).unwrap();
        _ = resumed.lock().recv();
    };
    let app = mirror().route("/stall", post(stall)).fallback(async move || {
        let _running = counted.upgrade();
        std::future::pending::<()>().await;
    });
    let (url_sender, url) = mpsc::channel();
    std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        url_sender.send(runtime.block_on(serve(app))).unwrap();
        runtime.block_on(std::future::pending::<()>());
    });
    let weir = Weir::to(&url.recv().unwrap()).await;
    let mut client = http2_client(&weir).await;
    let mut conversation = Conversation::open(&mut client).await;

    let stalling = client.send_request(call("/stall", Body::empty()));
    eventually("it stalls", async || has_stalled.try_recv().is_ok()).await;
    let impatient = (0..60).map(async |_| {
        let mut call = call("/a.B/C", "x".into());
        call.headers_mut().insert("grpc-timeout", "300m".parse().unwrap());
        http2_client(&weir).await.send_request(call).await.unwrap()
    });
    for response in join_all(impatient).await {
        assert_eq!(response.headers()["grpc-status"], "4");
    }
    drop(resume);
    stalling.await.unwrap();
    conversation.assert_is_alive().await;
    eventually("they are cancelled there too", async || Arc::strong_count(&running) == 1).await;
    conversation.assert_is_alive().await;
}

/// `/CODE` resets the stream with that code. `/late/CODE` first sends a head and a message, and
/// `/late/die` then closes the connection.
async fn resetting() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((tcp, _)) = listener.accept().await {
            let mut connection = h2::server::handshake(tcp).await.unwrap();
            tokio::spawn(async move {
                while let Some(Ok((request, mut respond))) = connection.accept().await {
                    let (when, code) = request.uri().path().rsplit_once('/').unwrap();
                    let mut _stream = None;
                    if when == "/late" {
                        let head = Response::builder().header("content-type", "application/grpc");
                        let stream = respond.send_response(head.body(()).unwrap(), false).unwrap();
                        _stream.insert(stream).send_data(Bytes::from("last"), false).unwrap();
                        // Writes them.
                        futures_util::FutureExt::now_or_never(connection.accept());
                    }
                    let Ok(code) = code.parse::<u32>() else { return };
                    respond.send_reset(code.into());
                }
            });
        }
    });
    url
}

#[tokio::test]
async fn a_reset_or_a_death_becomes_the_status_that_grpc_gives_it() {
    let weir = Weir::to(&resetting().await).await;
    let mut client = http2_client(&weir).await;
    let mut ending = async |path: String| {
        let (head, body) =
            client.send_request(call(&path, Body::empty())).await.unwrap().into_parts();
        let body = body.collect().await.unwrap();
        let status = body.trailers().unwrap_or(&head.headers)["grpc-status"].clone();
        (status.to_str().unwrap().parse::<u8>().unwrap(), body.to_bytes())
    };
    for (reason, status) in [
        (Reason::NO_ERROR, 13),
        (Reason::INTERNAL_ERROR, 13),
        (Reason::REFUSED_STREAM, 14),
        (Reason::CANCEL, 1),
        (Reason::ENHANCE_YOUR_CALM, 8),
        (Reason::INADEQUATE_SECURITY, 7),
    ] {
        let code = u32::from(reason);
        assert_eq!(ending(format!("/{code}")).await, (status, "".into()), "{reason:?}");
        assert_eq!(ending(format!("/late/{code}")).await, (status, "last".into()), "{reason:?}");
    }
    assert_eq!(ending("/late/die".into()).await, (14, "last".into()));
}

#[tokio::test]
async fn what_an_upstream_sent_before_it_died_arrives_and_then_the_break() {
    let upstream = Scripted::hanging().await;
    let weir = Weir::to(&upstream.url).await;
    let mut http2 = http2_client(&weir).await;
    for length in [0, 7, 300_000].repeat(10) {
        let sent = "x".repeat(length);
        upstream.set(format!("HTTP/1.1 200 OK\r\nContent-Length: 999999\r\n\r\n{sent}<close>"));
        let mut http1 = weir.connect().await;
        http1.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n").await;
        assert_eq!((http1.head().await.status, http1.rest().await.len()), (200, length));

        let request = Request::get("http://a/").body(Body::empty()).unwrap();
        let mut body = http2.send_request(request).await.unwrap().into_body();
        let mut received = 0;
        while let Ok(frame) = body.frame().await.expect("it must not look whole") {
            received += frame.into_data().unwrap().len();
        }
        assert_eq!(received, length);
    }
}
