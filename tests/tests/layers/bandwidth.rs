//! The speed of bodies.

use std::convert::Infallible;

use axum::body::Body;
use axum::{Router, routing};
use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::stream;
use http::{Request, Response};
use http_body::Body as _;
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout_at};
use tower::{Layer, service_fn};
use tower_weir::bandwidth::{BandwidthBuilder, ByteRate};
use tower_weir::*;
use tower_weir_tests::*;

static DATA: [u8; 1 << 20] = [7; 1 << 20];

fn builder() -> BandwidthBuilder {
    BandwidthLayer::builder().clock(Clock::tokio())
}

/// Answers `/<n>` with frames of `n` bytes, for ever.
fn endless() -> Handler {
    Handler::new(service_fn(|request: Request<Body>| async move {
        let frame = Bytes::from_static(&DATA[..request.uri().path()[1..].parse().unwrap()]);
        Ok(Response::new(Body::from_stream(stream::repeat(Ok::<_, Infallible>(frame)))))
    }))
}

/// The bytes that each request gets in ten seconds.
async fn downloaded(layer: &BandwidthLayer, requests: Vec<Request<Body>>) -> Vec<f64> {
    let (service, end) = (layer.layer(endless()), Instant::now() + seconds(10));
    let download = async |request| {
        let (mut body, mut bytes) = (send(&service, request).await.into_body(), 0.0);
        while let Ok(frame) = timeout_at(end, body.frame()).await {
            let data = frame.unwrap().unwrap().into_data().unwrap();
            assert!(DATA.as_ptr_range().contains(&data.as_ptr()), "the body was copied");
            bytes += data.len() as f64;
        }
        bytes
    };
    join_all(requests.into_iter().map(download)).await
}

fn assert_near(measured: f64, expected: f64) {
    assert!((measured / expected - 1.0).abs() < 0.02, "{measured} is not within 2% of {expected}");
}

#[tokio::test(start_paused = true)]
async fn a_stream_keeps_to_the_speed_whatever_its_frames() {
    for (speed, frames) in
        [("100B/s", "/1048576"), ("2Mbit/s", "/100"), ("256KiB/s", "/65536"), ("1GB/s", "/1048576")]
    {
        let speed: ByteRate = speed.parse().unwrap();
        let bytes =
            downloaded(&builder().download(speed).build().unwrap(), vec![get(frames, &[])]).await;
        assert_near(bytes[0], 10.0 * speed.rate().as_per_second());
    }
}

#[tokio::test(start_paused = true)]
async fn streams_share_fairly_whatever_their_frames_and_keys_do_not_share() {
    let layer = builder().download(ByteRate::bytes_per_second(300_000)).key(key::header("x-user"));
    let streams = [("/50", "ann"), ("/4096", "ann"), ("/1048576", "ann"), ("/4096", "bob")];
    let requests = streams.map(|(frames, user)| get(frames, &[("x-user", user)]));
    let bytes = downloaded(&layer.build().unwrap(), requests.into()).await;
    bytes
        .iter()
        .zip([1e6, 1e6, 1e6, 3e6])
        .for_each(|(&measured, expected)| assert_near(measured, expected));
}

#[tokio::test(start_paused = true)]
async fn a_stream_under_way_follows_a_change_of_speed() {
    let layer = builder().download(ByteRate::bytes_per_second(1_000_000)).build().unwrap();
    let handle = layer.handle();
    tokio::spawn(async move {
        tokio::time::sleep(seconds(5)).await;
        handle.set_download(ByteRate::bytes_per_second(10_000)).unwrap();
    });
    assert_near(downloaded(&layer, vec![get("/65536", &[])]).await[0], 5_050_000.0);
}

#[tokio::test(start_paused = true)]
async fn uploads_are_paced() {
    let service = builder().upload("100KiB/s".parse().unwrap()).build().unwrap().layer(handler());
    let start = Instant::now();
    assert_eq!(status(&service, Request::new(Body::from(&DATA[..]))).await, 200);
    assert_near(start.elapsed().as_secs_f64(), 10.24);
}

#[tokio::test]
async fn a_paced_body_arrives_whole_with_its_length() {
    let layer = BandwidthLayer::builder().download("50MB/s".parse().unwrap()).build().unwrap();
    let url =
        serve(Router::new().route("/", routing::get(|| async { &DATA[..] })).layer(layer)).await;
    let body = fetch(url).await.into_body();
    assert_eq!(body.size_hint().exact(), Some(DATA.len() as u64));
    assert!(body.collect().await.unwrap().to_bytes() == DATA[..]);
}
