//! What only real connections and real threads can show.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::Poll;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::routing::get;
use futures_util::stream;
use http::Request;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tower::ServiceExt;
use tower_weir::{ConcurrencyLayer, Gauges, LoadShedLayer};
use tower_weir_tests::{millis, serve, until};

use crate::support::all;

async fn send(url: &str) -> TcpStream {
    let mut stream = TcpStream::connect(url.trim_start_matches("http://")).await.unwrap();
    stream.write_all(b"GET / HTTP/1.1\r\nhost: test\r\n\r\n").await.unwrap();
    stream
}

async fn until_holding(layer: &ConcurrencyLayer, in_flight: u64, queued: u64) {
    let reached = |now: Gauges| (now.in_flight, now.queued) == (Some(in_flight), Some(queued));
    let what = format!("{in_flight} in flight and {queued} queued");
    until(&what, || reached(layer.handle().stats().now)).await;
}

#[tokio::test]
async fn a_queued_caller_who_hangs_up_never_reaches_the_handler() {
    let (started, finish) = (Arc::new(AtomicUsize::new(0)), Arc::new(Notify::new()));
    let (count, finished) = (started.clone(), finish.clone());
    let handler = async move || {
        count.fetch_add(1, SeqCst);
        finished.notified().await;
    };
    let layer = ConcurrencyLayer::builder(1).wait(Duration::from_secs(600)).build().unwrap();
    let url = serve(Router::new().route("/", get(handler)).layer(layer.clone())).await;

    let _first = send(&url).await;
    until_holding(&layer, 1, 0).await;
    let second = send(&url).await;
    until_holding(&layer, 1, 1).await;
    drop(second);
    until_holding(&layer, 1, 0).await;
    finish.notify_one();
    until_holding(&layer, 0, 0).await;
    assert_eq!(started.load(SeqCst), 1);
}

#[tokio::test]
async fn open_streams_hold_none_of_the_shedders_slots() {
    let endless = async || Body::from_stream(stream::pending::<Result<&str, Infallible>>());
    let layer = LoadShedLayer::new();
    let app = Router::new().route("/", get(endless)).layer(layer.clone());
    let _streams =
        all((0..1_000).map(|_| tokio::spawn(app.clone().oneshot(Request::new(Body::empty())))))
            .await;
    let stats = layer.handle().stats();
    assert_eq!((stats.admitted, stats.now.in_flight), (1_000, Some(0)));
}

#[tokio::test]
async fn a_handler_that_burns_cpu_yields_first_so_that_its_backlog_shows() {
    let burn = async || std::thread::sleep(millis(2));
    let app = Router::new().route("/", get(burn)).layer(LoadShedLayer::new());
    let call = || app.clone().oneshot(Request::new(Body::empty()));
    assert!(matches!(futures_util::poll!(call()), Poll::Ready(Ok(_))));
    for _ in 0..5 {
        call().await.unwrap();
    }
    assert!(futures_util::poll!(call()).is_pending());
}
