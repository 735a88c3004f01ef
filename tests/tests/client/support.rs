//! A server in memory that answers by a script, and remembers what it was sent.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tower::service_fn;
use tower_weir_tests::{Handler, millis};

pub(crate) type Fields<'a> = &'a [(&'a str, &'a str)];

#[derive(Clone, Debug)]
pub(crate) struct Seen {
    pub(crate) at: Duration,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
}

#[derive(Clone, Default)]
pub(crate) struct Log(Arc<Mutex<Vec<Seen>>>);

impl Log {
    pub(crate) fn all(&self) -> Vec<Seen> {
        self.0.lock().clone()
    }

    pub(crate) fn len(&self) -> usize {
        self.0.lock().len()
    }
}

/// Answers request number `n`, from 0, with `script(n, path)`. An `x-delay` field in that answer
/// holds it back for so many milliseconds.
pub(crate) fn scripted(
    script: impl Fn(usize, &str) -> Response<Body> + Send + Sync + 'static,
) -> (Log, Handler) {
    let log = Log::default();
    let shared = Arc::new((log.clone(), script, Instant::now()));
    let service = service_fn(move |request: Request<Body>| {
        let shared = shared.clone();
        async move {
            let (log, script, start) = &*shared;
            let (head, body) = request.into_parts();
            let body = body.collect().await.unwrap().to_bytes();
            let response = {
                let mut seen = log.0.lock();
                seen.push(Seen { at: start.elapsed(), headers: head.headers, body });
                script(seen.len() - 1, head.uri.path())
            };
            if let Some(delay) = response.headers().get("x-delay") {
                sleep(millis(delay.to_str().unwrap().parse().unwrap())).await;
            }
            Ok(response)
        }
    });
    (log, Handler::new(service))
}

/// Answers the first request so, and all others with 200.
pub(crate) fn first_answer(status: u16, fields: Fields<'static>) -> (Log, Handler) {
    scripted(move |number, _| if number == 0 { answer(status, fields) } else { answer(200, &[]) })
}

pub(crate) fn answer(status: u16, fields: Fields<'_>) -> Response<Body> {
    let response =
        fields.iter().fold(Response::builder(), |it, &(name, value)| it.header(name, value));
    response.status(status).body(Body::empty()).unwrap()
}

pub(crate) fn post(fields: Fields<'_>, body: impl Into<Body>) -> Request<Body> {
    let mut request = tower_weir_tests::get("http://api/", fields);
    *request.method_mut() = http::Method::POST;
    request.map(|_| body.into())
}

/// The milliseconds in a request's `x-request-timeout-ms`.
pub(crate) fn timeout_ms(seen: &Seen) -> Option<u64> {
    Some(seen.headers.get("x-request-timeout-ms")?.to_str().unwrap().parse().unwrap())
}
