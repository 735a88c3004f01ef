//! Calling services in memory.

use std::convert::Infallible;
use std::fmt::Debug;
use std::net::SocketAddr;
use std::time::Duration;

use axum::body::Body;
use axum::extract::ConnectInfo;
use http::{Request, Response};
use http_body_util::BodyExt;
use tower::util::BoxCloneSyncService;
use tower::{Service, ServiceExt, service_fn};

/// What [`handler`] gives.
pub type Handler = BoxCloneSyncService<Request<Body>, Response<Body>, Infallible>;

/// Answers `ok`, with the status in `x-status`, after reading the body and `x-delay` milliseconds.
pub fn handler() -> Handler {
    Handler::new(service_fn(|request: Request<Body>| async {
        let (head, body) = request.into_parts();
        let number = |name| head.headers.get(name)?.to_str().ok()?.parse::<u64>().ok();
        let read = body.collect().await;
        if let Some(delay) = number("x-delay") {
            tokio::time::sleep(millis(delay)).await;
        }
        let status = read.map_or(500, |_| number("x-status").unwrap_or(200));
        Ok(Response::builder().status(status as u16).body(Body::from("ok")).unwrap())
    }))
}

/// A `GET` with these headers, from 192.0.2.1.
pub fn get(uri: &str, headers: &[(&str, &str)]) -> Request<Body> {
    from_peer("192.0.2.1:4000", uri, headers)
}

/// A `GET` with these headers, from this socket address.
pub fn from_peer(peer: &str, uri: &str, headers: &[(&str, &str)]) -> Request<Body> {
    let request = Request::get(uri).extension(ConnectInfo(peer.parse::<SocketAddr>().unwrap()));
    let request =
        headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
    request.body(Body::empty()).unwrap()
}

/// Calls a clone of the service.
pub fn send<S, R>(service: &S, request: R) -> impl Future<Output = S::Response> + use<S, R>
where
    S: Service<R, Error: Debug> + Clone,
{
    let call = service.clone().oneshot(request);
    async { call.await.unwrap() }
}

/// Calls a clone of the service, for the status alone.
pub async fn status<S, B>(service: &S, request: Request<Body>) -> u16
where
    S: Service<Request<Body>, Response = Response<B>, Error: Debug> + Clone,
{
    send(service, request).await.status().as_u16()
}

/// Sends `count` requests one after another, and counts those that are not answered 429 or 503.
pub async fn admitted<S, B>(service: &S, count: usize, request: impl Fn() -> Request<Body>) -> usize
where
    S: Service<Request<Body>, Response = Response<B>, Error: Debug> + Clone,
{
    let mut admitted = 0;
    for _ in 0..count {
        admitted += usize::from(!matches!(status(service, request()).await, 429 | 503));
    }
    admitted
}

/// A response's whole body.
pub async fn text(response: Response<impl http_body::Body<Error: Debug>>) -> String {
    String::from_utf8(response.into_body().collect().await.unwrap().to_bytes().into()).unwrap()
}

/// So many milliseconds.
pub fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// So many seconds.
pub fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}
