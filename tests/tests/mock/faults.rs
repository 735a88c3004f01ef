//! Delays, errors, dropped connections and capacity.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::Instant;
use tower_weir::Mock;
use tower_weir_tests::serve;

use crate::support::{get, petstore_builder};

/// The status and the time in milliseconds of each of `count` requests made at once.
async fn at_once(mock: &Mock, count: usize) -> Vec<(u16, u128)> {
    let start = Instant::now();
    let timed = || async { (get(mock, "/pets").await.status, start.elapsed().as_millis()) };
    join_all((0..count).map(|_| timed())).await
}

#[tokio::test(start_paused = true)]
async fn delays_do_not_wait_for_each_other() {
    let mock = petstore_builder().rules("[[mock]]\ndelay = '1s'").build().unwrap();
    assert_eq!(at_once(&mock, 1000).await, [(200, 1000); 1000]);
}

#[tokio::test(start_paused = true)]
async fn a_random_delay_covers_its_range_and_adds_to_others() {
    let rules = "[[mock]]\nrespond = { delay = '100ms..200ms' }\n[[mock]]\ndelay = '1s'";
    let times =
        at_once(&Mock::from_rules(rules).unwrap(), 500).await.into_iter().map(|(_, time)| time);
    assert!((1100..1110).contains(&times.clone().min().unwrap()));
    assert!((1190..=1201).contains(&times.max().unwrap()));
}

#[tokio::test]
async fn a_share_of_requests_fails() {
    fastrand::seed(1);
    for (error, status) in [("", 500), ("error = { status = 429 }", 429)] {
        let mock =
            Mock::from_rules(format!("[[mock]]\nrespond = {{}}\nerror_share = '20%'\n{error}"));
        let replies = at_once(&mock.unwrap(), 2000).await;
        let count = |status| replies.iter().filter(|reply| reply.0 == status).count();
        assert!((330..470).contains(&count(status)) && count(200) + count(status) == 2000);
    }
}

#[tokio::test(start_paused = true)]
async fn past_its_capacity_a_mock_queues_and_then_refuses() {
    let rules = "[[mock]]\ncapacity = 2\nqueue = 3\n[[mock]]\ndelay = '100ms'\nrespond = {}";
    let mock = Mock::from_rules(rules).unwrap();
    // A caller that leaves gives its slot back.
    tokio::time::timeout(Duration::from_millis(10), at_once(&mock, 5)).await.unwrap_err();
    let mut replies = at_once(&mock, 6).await;
    replies.sort_unstable();
    assert_eq!(replies, [(200, 100), (200, 100), (200, 200), (200, 200), (200, 300), (503, 0)]);
}

#[tokio::test]
async fn a_dropped_connection_closes_with_nothing_sent() {
    for rule in ["drop_share = 1", "respond = { drop = true }"] {
        let mock = Mock::from_rules(format!("[[mock]]\n{rule}")).unwrap();
        let url = serve(axum::Router::new().fallback_service(mock)).await;
        let address = url.trim_start_matches("http://");
        let mut stream = tokio::net::TcpStream::connect(address).await.unwrap();
        stream.write_all(b"GET / HTTP/1.1\r\nhost: a\r\n\r\n").await.unwrap();
        let mut received = String::new();
        stream.read_to_string(&mut received).await.unwrap();
        assert_eq!(received, "");
    }
}
