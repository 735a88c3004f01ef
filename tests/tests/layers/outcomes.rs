//! What counts as a success, a failure or neither.

use std::convert::Infallible;
use std::io;

use axum::body::Body;
use axum::{Router, routing};
use bytes::Bytes;
use futures_util::stream::{self, StreamExt};
use http::{HeaderMap, Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::io::AsyncWriteExt;
use tokio::time::{advance, sleep, timeout};
use tower::{Layer, service_fn};
use tower_weir::Outcome::{Failure, Neither, Success};
use tower_weir::circuit_breaker::CircuitBreakerBuilder;
use tower_weir::*;
use tower_weir_tests::*;

const GRPC: (&str, &str) = ("content-type", "application/grpc");

/// A breaker whose next call is its one probe, so that its state tells that call's outcome.
struct Judge(CircuitBreakerLayer);

impl Judge {
    fn new(builder: CircuitBreakerBuilder) -> Self {
        let builder = builder.consecutive_failures(1).probes(1).one_for_all();
        let layer = builder.open_for(std::time::Duration::from_nanos(1)).build().unwrap();
        layer.handle().breaker("").try_acquire().unwrap().settle(Failure);
        Self(layer)
    }

    async fn in_paused_time() -> Self {
        let judge = Self::new(CircuitBreakerLayer::builder().clock(Clock::tokio()));
        advance(millis(1)).await;
        judge
    }

    fn outcome(&self) -> Outcome {
        match self.0.handle().state() {
            BreakerState::Closed => Success,
            BreakerState::Open => Failure,
            BreakerState::HalfOpen => Neither,
        }
    }
}

type Fields = &'static [(&'static str, &'static str)];

fn fields(fields: Fields) -> HeaderMap {
    get("/", fields).into_parts().0.headers
}

async fn outcome_of(status: u16, headers: Fields, trailers: Fields) -> Outcome {
    let judge = Judge::in_paused_time().await;
    let service = judge.0.layer(service_fn(move |_| async move {
        let trailers = (!trailers.is_empty()).then(|| Frame::trailers(fields(trailers)));
        let frames = [Frame::data(Bytes::from("ok"))].into_iter().chain(trailers);
        let mut response =
            Response::new(StreamBody::new(stream::iter(frames.map(Ok::<_, Infallible>))));
        (*response.status_mut(), *response.headers_mut()) =
            (status.try_into().unwrap(), fields(headers));
        Ok::<_, Infallible>(response)
    }));
    text(send(&service, get("/", &[GRPC])).await).await;
    judge.outcome()
}

#[tokio::test(start_paused = true)]
async fn by_status_in_headers_and_trailers() {
    let cases: [(u16, Fields, Fields, Outcome); 16] = [
        (200, &[], &[], Success),
        (404, &[], &[], Success),
        (429, &[], &[], Neither),
        (500, &[], &[], Failure),
        (503, &[], &[], Failure),
        (503, &[("retry-after", "1")], &[], Neither),
        (200, &[GRPC], &[("grpc-status", "0")], Success),
        (200, &[GRPC], &[("grpc-status", "5")], Success),
        (200, &[GRPC, ("grpc-status", "12")], &[], Success),
        (200, &[GRPC, ("grpc-status", "13")], &[], Failure),
        (200, &[GRPC], &[("grpc-status", "14")], Failure),
        (200, &[GRPC], &[("grpc-status", "14"), ("grpc-retry-pushback-ms", "5")], Neither),
        (200, &[GRPC], &[("grpc-status", "8")], Neither),
        (200, &[GRPC], &[("grpc-status", "soon")], Failure),
        (200, &[GRPC], &[], Failure),
        (200, &[("content-type", "application/grpc-web+proto")], &[], Success),
    ];
    for (status, headers, trailers, expected) in cases {
        let outcome = outcome_of(status, headers, trailers).await;
        assert_eq!(outcome, expected, "{status} {headers:?} {trailers:?}");
    }
}

/// A chunk every 10 seconds, then an end or an error.
fn trickle(chunks: usize, breaks: bool) -> Body {
    let data = stream::repeat("tick").take(chunks).map(Ok);
    let error = stream::iter(breaks.then(|| Err(io::Error::other("broken"))));
    Body::from_stream(data.chain(error).then(|item| async {
        sleep(seconds(10)).await;
        item
    }))
}

#[tokio::test(start_paused = true)]
async fn by_how_a_long_response_ends() {
    for (chunks, breaks, expected) in
        [(100, false, Success), (100, true, Failure), (1_000, false, Success)]
    {
        let judge = Judge::in_paused_time().await;
        let stream =
            move |_| async move { Ok::<_, Infallible>(Response::new(trickle(chunks, breaks))) };
        let response = send(&judge.0.layer(service_fn(stream)), get("/", &[])).await;
        let _left_after_an_hour = timeout(seconds(3_600), response.into_body().collect()).await;
        assert_eq!(judge.outcome(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_leaves_a_response_early_says_nothing() {
    let judge = Judge::in_paused_time().await;
    let stream = |_| async { Ok::<_, Infallible>(Response::new(trickle(9, false))) };
    let response = send(&judge.0.layer(service_fn(stream)), get("/", &[])).await;
    timeout(seconds(5), response.into_body().collect()).await.unwrap_err();
    assert_eq!(judge.outcome(), Neither);
}

#[tokio::test(start_paused = true)]
async fn an_upload_is_the_callers_time_and_the_callers_fault() {
    for (chunks, breaks, delay, expected) in [
        (100, false, "0", Success),
        (100, false, "61000", Success),
        (1, true, "0", Neither),
        (1_000, false, "0", Neither),
    ] {
        let judge = Judge::in_paused_time().await;
        let request = get("/", &[("x-delay", delay)]).map(|_| trickle(chunks, breaks));
        let _left_after_an_hour =
            timeout(seconds(3_600), status(&judge.0.layer(handler()), request)).await;
        assert_eq!(judge.outcome(), expected, "{chunks} {breaks} {delay}");
    }
}

#[tokio::test]
async fn bodies_that_hyper_does_not_poll_to_their_end_are_successes() {
    let sized = || async {
        let body =
            Body::from_stream(stream::iter([Ok::<_, Infallible>("ok")]).chain(stream::pending()));
        ([("content-length", "2")], body)
    };
    for (method, path) in
        [("GET", "/empty"), ("GET", "/full"), ("GET", "/sized"), ("HEAD", "/sized")]
    {
        let judge = Judge::new(CircuitBreakerLayer::builder());
        let app = Router::new()
            .route("/empty", routing::get(|| async {}))
            .route("/full", routing::get(|| async { "ok" }))
            .route("/sized", routing::get(sized));
        let url = serve(app.layer(judge.0.clone())).await + path;
        let request = Request::builder().method(method).uri(url).body(Body::empty()).unwrap();
        text(client().request(request).await.unwrap()).await;
        until(&format!("{method} {path} succeeds"), || judge.outcome() == Success).await;
    }
}

#[tokio::test]
async fn callers_that_break_off_their_uploads_open_nothing() {
    let slots = ConcurrencyLayer::new(100);
    let breaker = CircuitBreakerLayer::builder().consecutive_failures(1).build().unwrap();
    let url =
        serve(Router::new().fallback_service(handler()).layer((slots.clone(), breaker.clone())))
            .await;
    for sent in 1..=10 {
        let mut socket = tokio::net::TcpStream::connect(&url["http://".len()..]).await.unwrap();
        socket
            .write_all(b"POST / HTTP/1.1\r\nhost: a\r\ncontent-length: 9\r\n\r\nabc")
            .await
            .unwrap();
        until("it is admitted", || breaker.handle().stats().admitted == sent).await;
        drop(socket);
        until("it ends", || slots.handle().stats().now.in_flight == Some(0)).await;
    }
    assert_eq!(breaker.handle().state(), BreakerState::Closed);
}

#[tokio::test(start_paused = true)]
async fn an_inner_layers_fallback_is_still_a_refusal() {
    let judge = Judge::in_paused_time().await;
    let inner = ConcurrencyLayer::builder(0).fallback(Response::new("cached")).build().unwrap();
    assert_eq!(status(&(judge.0.clone(), inner).layer(handler()), get("/", &[])).await, 200);
    assert_eq!(judge.outcome(), Neither);
}

#[tokio::test(start_paused = true)]
async fn users_can_classify() {
    for (status_code, expected) in [("404", Failure), ("501", Success), ("500", Failure)] {
        let judge =
            Judge::new(CircuitBreakerLayer::builder().clock(Clock::tokio()).classify(|reply| {
                match reply {
                    Reply::Head(head) if head.status == 404 => Some(Failure),
                    Reply::Head(head) if head.status == 501 => Some(Success),
                    _ => None,
                }
            }));
        advance(millis(1)).await;
        status(&judge.0.layer(handler()), get("/", &[("x-status", status_code)])).await;
        assert_eq!(judge.outcome(), expected);
    }
}
