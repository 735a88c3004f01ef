//! Real servers and clients on loopback.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Body;
use http::Response;
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use tokio::net::TcpListener;
use tonic::transport::Channel;
use tonic::transport::server::TcpIncoming;

/// A listener on a free port, and its URL.
pub async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, url)
}

/// Serves the app with connect info until the test ends, and gives its URL.
pub async fn serve(app: Router) -> String {
    let (listener, url) = listen().await;
    let app = app.into_make_service_with_connect_info::<SocketAddr>();
    tokio::spawn(axum::serve(listener, app).into_future());
    url
}

/// Connections for a tonic server, and a channel that makes one.
pub async fn grpc_ends() -> (TcpIncoming, Channel) {
    let (listener, url) = listen().await;
    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
    (incoming, Channel::from_shared(url).unwrap().connect_lazy())
}

/// An HTTP/1.1 client.
pub fn client() -> Client<HttpConnector, Body> {
    Client::builder(TokioExecutor::new()).build_http()
}

/// A `GET` on a connection of its own.
pub async fn fetch(url: impl AsRef<str>) -> Response<Incoming> {
    client().get(url.as_ref().parse().unwrap()).await.unwrap()
}

/// Waits in real time for what another thread or process does, and says how long that took.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) -> Duration {
    let start = Instant::now();
    while !holds().await {
        assert!(start.elapsed() < Duration::from_secs(60), "never: {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    start.elapsed()
}

/// [`eventually`], for a check that does not wait.
pub async fn until(what: &str, holds: impl Fn() -> bool) {
    eventually(what, async || holds()).await;
}
