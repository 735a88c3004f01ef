//! The gateway's limits on its clients, and its shutdown.

use std::process::Command;

use axum::Router;
use axum::body::Body;
use futures_util::future::join_all;
use futures_util::stream;
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::harness::{Scripted, Weir, echo, eventually, gathering, pause, serve};

async fn with(settings: &str, upstream: &str) -> Weir {
    Weir::run(&format!("{settings}\n[[route]]\nupstream = '{upstream}'")).await
}

/// Answers `/endless` with a body that never ends.
pub(crate) async fn firehose() -> String {
    let endless = || stream::repeat_with(|| Ok::<_, std::io::Error>(&[b'x'; 65_536][..]));
    let app = Router::new()
        .route("/endless", axum::routing::get(async move || Body::from_stream(endless())));
    serve(app.fallback(async || "short")).await
}

#[tokio::test]
async fn a_head_must_arrive_in_time_however_it_trickles() {
    let weir = with("gateway.head_timeout = '1s'", &echo().await).await;
    let (mut silent, mut unfinished) = (weir.connect().await, weir.connect().await);
    unfinished.send("GET / HTTP/1.1\r\nHo").await;

    let mut trickling = weir.connect().await;
    assert_eq!(trickling.get("/").await.status, 200);
    trickling.send("GET / HTTP/1.1\r\nX-Slow: ").await;
    eventually("it is cut off", async || trickling.0.write_all(b"x").await.is_err()).await;
    assert!(unfinished.rest().await.starts_with("HTTP/1.1 408"));
    assert_eq!(silent.rest().await, "");
}

#[tokio::test]
async fn a_connection_may_idle_for_longer_than_a_head_may_take_but_not_for_ever() {
    let settings = "gateway.head_timeout = '1s'\ngateway.idle_timeout = '4s'";
    let weir = with(settings, &echo().await).await;
    let mut client = weir.connect().await;
    for _ in 0..2 {
        assert_eq!(client.get("/").await.status, 200);
        pause(1500).await;
    }
    assert_eq!(client.rest().await, "");
}

#[tokio::test]
async fn a_stalled_request_body_is_a_408_and_no_fault_of_the_upstream() {
    let settings = "gateway.stall_timeout = '300ms'\n\
                    circuit_breaker = [{ name = 'b', consecutive_failures = 1 }]";
    let weir = with(settings, &echo().await).await;
    let mut client = weir.connect().await;
    client.send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nabc").await;
    assert!(client.rest().await.starts_with("HTTP/1.1 408"));
    assert_eq!(weir.get("/").await.status, 200);
}

#[tokio::test]
async fn a_client_that_stops_reading_loses_its_slot() {
    let settings = "gateway.stall_timeout = '500ms'\nconcurrency = [{ name = 'c', max = 1 }]";
    let weir = with(settings, &firehose().await).await;
    let mut stuck = weir.connect().await;
    stuck.send("GET /endless HTTP/1.1\r\nHost: a\r\n\r\n").await;
    assert_eq!(stuck.head().await.status, 200);
    eventually("the slot is free", async || weir.get("/").await.status == 200).await;
}

#[tokio::test]
async fn a_head_that_is_too_large_is_a_431() {
    let weir = with("gateway.max_header_size = '2KiB'", &echo().await).await;
    for (size, status) in [(1500, 200), (2500, 431), (500_000, 431)] {
        let header = format!("X-Big: {}\r\n", "x".repeat(size));
        assert_eq!(weir.ask("GET /", &header, "").await.status, status);
    }
}

#[tokio::test]
async fn at_the_connection_limit_idle_clients_make_room_and_busy_ones_do_not() {
    let hanging = Scripted::hanging().await;
    let settings = "gateway.max_connections = 2\n[[route]]\npath = '/ping'\nrespond.status = 200";
    let weir = with(settings, &hanging.url).await;
    let mut crowd = Vec::new();
    for _ in 0..6 {
        let mut client = weir.connect().await;
        assert_eq!(client.get("/ping").await.status, 200);
        crowd.push(client);
    }
    assert_eq!(crowd[0].rest().await, "");

    crowd.clear();
    let weir = with(settings, &hanging.url).await;
    for _ in 0..3 {
        let mut client = weir.connect().await;
        client.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n").await;
        crowd.push(client);
    }
    eventually("two are in", async || hanging.requests() == 2).await;
    weir.says("at `max_connections`").await;
    assert_eq!(hanging.requests(), 2);
    crowd.remove(0);
    eventually("the third is in", async || hanging.requests() == 3).await;
}

async fn under_ulimit(arguments: &str, policy: &str) -> Weir {
    let mut shell = Command::new("sh");
    shell.args([
        "-c",
        &format!("ulimit {arguments} && exec \"$0\" \"$@\""),
        env!("CARGO_BIN_EXE_weir"),
    ]);
    Weir::run_in(TempDir::new().unwrap(), shell, policy).await
}

#[tokio::test]
async fn it_warns_of_too_few_descriptors_and_survives_running_out() {
    let upstream = Scripted::hanging().await;
    let policy = format!("gateway.max_connections = 500\n[[route]]\nupstream = '{}'", upstream.url);
    let weir = under_ulimit("-n 48", &policy).await;
    weir.says("the limit of 48 open files is too low").await;
    let mut crowd = Vec::new();
    for _ in 0..80 {
        let mut client = weir.connect().await;
        client.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n").await;
        crowd.push(client);
    }
    weir.says("cannot accept a connection").await;
    upstream.set(Scripted::status(200, ""));
    drop(crowd);
    eventually("it serves again", async || weir.get("/").await.status == 200).await;
}

#[tokio::test]
async fn it_raises_its_soft_limit() {
    let weir = under_ulimit("-S -n 48", "route = [{ respond.status = 200 }]").await;
    let mut crowd = Vec::new();
    for _ in 0..80 {
        crowd.push(weir.connect().await);
    }
    for _ in 0..2 {
        for client in &mut crowd {
            assert_eq!(client.get("/").await.status, 200);
        }
    }
}

#[tokio::test]
async fn on_sigterm_requests_finish_and_it_exits_with_0() {
    let mut weir = with("gateway.threads = 2", &crate::streams::mirror().await).await;
    let (mut idle, mut busy) = (weir.connect().await, weir.connect().await);
    assert_eq!(idle.get("/").await.status, 200);
    busy.send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\n").await;
    assert_eq!(busy.head().await.status, 200);

    weir.signal("TERM");
    assert_eq!(idle.rest().await, "");
    eventually("it stops listening", async || TcpStream::connect(weir.address).await.is_err())
        .await;
    busy.send("ok").await;
    assert_eq!(busy.rest().await, "ok");
    assert_eq!(weir.exit_status().await.code(), Some(0));
}

#[tokio::test]
async fn the_drain_has_a_bound() {
    let hanging = Scripted::hanging().await;
    let mut weir = with("gateway.drain_timeout = '300ms'", &hanging.url).await;
    let mut client = weir.connect().await;
    client.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n").await;
    eventually("it is sent", async || hanging.requests() == 1).await;
    weir.signal("TERM");
    assert_eq!(weir.exit_status().await.code(), Some(0));
}

#[tokio::test]
async fn a_client_that_only_begins_http2_has_no_more_time_than_others() {
    let weir = with("gateway.head_timeout = '1s'", &echo().await).await;
    let mut client = weir.connect().await;
    client.send("PRI * HTTP/2.0").await;
    client.rest().await;
}

#[tokio::test]
async fn idle_connections_to_one_upstream_give_their_descriptors_to_another() {
    const CLIENTS: usize = 60;
    let (first, second) = (serve(gathering(CLIENTS)).await, serve(gathering(CLIENTS)).await);
    let routes =
        format!("{{ path = '/first', upstream = '{first}' }}, {{ upstream = '{second}' }}");
    let policy = format!("gateway.max_connections = 500\nroute = [{routes}]");
    let weir = under_ulimit(&format!("-n {}", 3 * CLIENTS), &policy).await;
    let mut crowd = join_all((0..CLIENTS).map(|_| weir.connect())).await;
    for path in ["/first", "/second"] {
        let answers = join_all(crowd.iter_mut().map(|client| client.get(path))).await;
        assert!(answers.iter().all(|answer| answer.status == 200), "{answers:?}");
    }
}

#[tokio::test]
async fn a_crowd_that_starts_a_few_at_a_time_is_still_served_all_at_once() {
    const CLIENTS: usize = 120;
    let weir = Weir::to(&serve(gathering(CLIENTS)).await).await;
    let mut crowd = join_all((0..CLIENTS).map(|_| weir.connect())).await;
    for _ in 0..3 {
        let answers = join_all(crowd.iter_mut().map(|client| client.get("/"))).await;
        assert!(answers.iter().all(|answer| answer.status == 200));
    }
}
