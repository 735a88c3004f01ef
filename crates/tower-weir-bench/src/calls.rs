//! Calling a service as axum does: clone, ready, call, poll, drop.

use std::convert::Infallible;
use std::future::{Ready, poll_fn, ready};
use std::hint::black_box;
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::pin;
use std::task::{Context, Poll};

use axum::body::Body;
use axum::extract::ConnectInfo;
use http::{Request, Response};
use tokio::runtime::Runtime;
use tower::Service;

const CLIENTS: u64 = 1_000;

/// A service that answers at once.
#[derive(Clone, Copy, Debug)]
pub struct Bare;

impl Service<Request<Body>> for Bare {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = Ready<Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        black_box(&request);
        ready(Ok(Response::new(Body::from("ok"))))
    }
}

/// A request from one of many clients.
pub fn plain(number: u64) -> Request<Body> {
    let client = Ipv4Addr::from_bits(0x0a00_0000 + (number % CLIENTS) as u32);
    let mut request = Request::new(Body::empty());
    request.extensions_mut().insert(ConnectInfo(SocketAddr::from((client, 50_000))));
    request
}

/// Makes `count` calls on this thread, each with a request built for it.
pub fn serve<S: Service<Request<Body>> + Clone>(
    runtime: &Runtime,
    service: &S,
    request: &dyn Fn(u64) -> Request<Body>,
    thread: usize,
    count: u64,
) {
    let first = thread as u64 * CLIENTS / 2;
    runtime.block_on(tokio::task::unconstrained(async {
        for number in first..first + count {
            let mut service = black_box(service).clone();
            assert!(poll_fn(|cx| service.poll_ready(cx)).await.is_ok());
            let response = pin!(service.call(request(number))).await;
            black_box(&response);
        }
    }));
}
