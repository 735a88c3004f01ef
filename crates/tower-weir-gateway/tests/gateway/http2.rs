//! HTTP/2 on both sides, and gRPC.

use std::time::Duration;

use axum::body::Body;
use futures_util::future::join_all;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::net::TcpListener;
use tokio::time::timeout;
use tonic::Code;
use tonic::service::Routes;
use tonic::transport::{Channel, Server, server::TcpIncoming};
use tower_weir_examples::stock::{BROKEN, Item, StockClient, StockServer, Warehouse};

use crate::harness::{
    Dead, PATIENCE, Scripted, Weir, echo, eventually, gathering, http2_client, serve,
};

fn get(path: &str) -> Request<Body> {
    Request::get(format!("http://shop.test{path}")).body(Body::empty()).unwrap()
}

async fn text(response: Response<Incoming>) -> String {
    String::from_utf8(response.collect().await.unwrap().to_bytes().into()).unwrap()
}

async fn stock(weir: &Weir) -> StockClient<Channel> {
    StockClient::connect(format!("http://{}", weir.address)).await.unwrap()
}

fn item(name: &str) -> Item {
    Item { name: name.into() }
}

async fn warehouse() -> String {
    serve(Routes::new(StockServer::new(Warehouse)).into_axum_router()).await
}

#[tokio::test]
async fn http2_becomes_http1_with_a_host_and_one_cookie_line() {
    let weir = Weir::to(&echo().await).await;
    let request =
        Request::post("http://shop.test/a?b").header("cookie", "a=1").header("cookie", "b=2");
    let response = http2_client(&weir).await.send_request(request.body("hi".into()).unwrap()).await;
    let seen = text(response.unwrap()).await;
    for line in
        ["POST /a?b", "version: HTTP/1.1", "host: shop.test", "cookie: a=1; b=2", "body: hi"]
    {
        assert!(seen.lines().any(|seen| seen == line), "{line} in {seen}");
    }
}

#[tokio::test]
async fn http1_becomes_http2_when_the_route_says_so() {
    let weir = Weir::route(&format!("upstream = '{}'\nprotocol = 'http2'", echo().await)).await;
    let answer = weir.ask("PUT /a?b", "Connection: keep-alive\r\n", "hi").await;
    assert_eq!(answer.echoed_line(), "PUT http://shop.test/a?b");
    assert_eq!((answer.echoed("version"), answer.echoed("body")), (Some("HTTP/2.0"), Some("hi")));
}

#[tokio::test]
async fn a_head_request_gets_the_length_and_no_body() {
    let weir = Weir::route("respond.body = 'four'").await;
    let request = Request::head("http://shop.test/").body(Body::empty()).unwrap();
    let response = http2_client(&weir).await.send_request(request).await.unwrap();
    assert_eq!(response.headers()["content-length"], "4");
    assert_eq!(text(response).await, "");
}

#[tokio::test]
async fn grpc_calls_streams_and_their_statuses_go_through() {
    let weir = Weir::route(&format!("upstream = '{}'\ntimeout = '1s'", warehouse().await)).await;
    let mut client = stock(&weir).await;
    assert_eq!(client.check(item("hat")).await.unwrap().get_ref().left, 100);
    assert_eq!(client.check(item(BROKEN)).await.unwrap_err().message(), "the database is down");

    let mut levels = client.watch(item("hat")).await.unwrap().into_inner();
    for left in [100, 99, 98] {
        assert_eq!(levels.message().await.unwrap().unwrap().left, left);
    }
    let mut broken = client.watch(item(BROKEN)).await.unwrap().into_inner();
    assert_eq!(broken.message().await.unwrap_err().message(), "the database is down");
}

#[tokio::test]
async fn the_gateways_own_errors_are_grpc_statuses() {
    let dead = Dead::new();
    let weir = Weir::run(&format!(
        "rate_limit = [{{ name = 'a', rate = '2/day' }}]
         route = [{{ path = '/shop.Stock/Check', upstream = '{}', fallback.status = 503 }}]",
        dead.url
    ))
    .await;
    let mut client = stock(&weir).await;
    assert_eq!(client.check(item("hat")).await.unwrap_err().code(), Code::Unavailable);
    assert_eq!(client.watch(item("hat")).await.unwrap_err().code(), Code::Unimplemented);
    assert_eq!(client.check(item("hat")).await.unwrap_err().code(), Code::ResourceExhausted);
}

#[tokio::test]
async fn a_grpc_call_goes_on_from_a_dead_upstream() {
    let dead = Dead::new();
    let weir = Weir::route(&format!("upstream = ['{}', '{}']", dead.url, warehouse().await)).await;
    let mut client = stock(&weir).await;
    for _ in 0..4 {
        client.check(item("hat")).await.unwrap();
    }
}

#[tokio::test]
async fn what_is_left_of_a_grpc_timeout_is_passed_on() {
    let limit = "rate_limit = [{ name = 'a', rate = '1/2s', wait = '5s' }]";
    let weir = Weir::run(&format!("{limit}\nroute = [{{ upstream = '{}' }}]", echo().await)).await;
    let mut sender = http2_client(&weir).await;
    let calls = [(); 2].map(|()| {
        let call =
            Request::post("http://shop.test/a.B/C").header("content-type", "application/grpc");
        let call = call.header("grpc-timeout", "60S").header("te", "trailers");
        sender.send_request(call.body(Body::empty()).unwrap())
    });
    let mut least = Duration::MAX;
    for call in calls {
        let seen = text(call.await.unwrap()).await;
        assert!(seen.contains("te: trailers"), "{seen}");
        let left =
            seen.lines().find_map(|line| line.strip_prefix("grpc-timeout: ")?.strip_suffix('u'));
        least = least.min(Duration::from_micros(left.unwrap().parse().unwrap()));
    }
    assert!(least < Duration::from_secs(59), "{least:?}");
}

#[tokio::test]
async fn long_streams_do_not_use_up_an_upstreams_connection() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let weir = Weir::to(&format!("http://{}", listener.local_addr().unwrap())).await;
    let server = Server::builder().max_concurrent_streams(2);
    tokio::spawn(
        server.serve_with_incoming(StockServer::new(Warehouse), TcpIncoming::from(listener)),
    );
    let client = stock(&weir).await;
    let at_once = (0..9).map(async |_| client.clone().watch(item("hat")).await);
    let streams = futures_util::future::try_join_all(at_once);
    tokio::time::timeout(crate::harness::PATIENCE, streams).await.unwrap().unwrap();
}

#[tokio::test]
async fn a_stream_that_is_granted_no_window_loses_its_slot() {
    let weir = Weir::run(&format!(
        "gateway.stall_timeout = '500ms'\nconcurrency = [{{ name = 'c', max = 1 }}]\n\
         route = [{{ upstream = '{}' }}]",
        crate::protection::firehose().await
    ))
    .await;
    let mut sender = http2_client(&weir).await;
    let _unread = sender.send_request(get("/endless")).await.unwrap();
    eventually("it is free", async || sender.send_request(get("/")).await.unwrap().status() == 200)
        .await;
}

#[tokio::test]
async fn an_idle_connection_is_closed() {
    let weir = Weir::run("gateway.idle_timeout = '1s'\nroute = [{ respond.body = 'hi' }]").await;
    let mut sender = http2_client(&weir).await;
    assert_eq!(text(sender.send_request(get("/")).await.unwrap()).await, "hi");
    eventually("it is closed", async || sender.is_closed()).await;
}

#[tokio::test]
async fn a_stream_goes_on_through_a_drain() {
    let mut weir = Weir::to(&warehouse().await).await;
    let mut levels = stock(&weir).await.watch(item("hat")).await.unwrap().into_inner();
    weir.signal("TERM");
    weir.says("draining").await;
    for left in [100, 99, 98] {
        assert_eq!(levels.message().await.unwrap().unwrap().left, left);
    }
    drop(levels);
    assert_eq!(weir.exit_status().await.code(), Some(0));
}

#[tokio::test]
async fn rules_see_the_authority_as_the_host_header() {
    let limit = "rate_limit = [{ name = 'a', rate = '1/day', key = 'header:host' }]";
    let weir = Weir::run(&format!("{limit}\nroute = [{{ respond.status = 200 }}]")).await;
    let mut sender = http2_client(&weir).await;
    for (path, status) in [("/", 200), (".other/", 200), ("/", 429)] {
        assert_eq!(sender.send_request(get(path)).await.unwrap().status(), status);
    }
}

#[tokio::test]
async fn requests_that_wait_for_one_new_connection_share_its_timeout() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let keys = "protocol = 'http2'\nconnect_timeout = '500ms'\ntimeout = '10s'";
    let weir = Weir::route(&format!("upstream = '{}'\n{keys}", silent.local_addr().unwrap())).await;
    for answer in join_all((0..30).map(|_| weir.get("/"))).await {
        assert_eq!(answer.status, 502);
    }
}

#[tokio::test]
async fn a_burst_keeps_to_the_stream_limit_of_a_new_connection() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let route = format!("upstream = '{}'\nprotocol = 'http2'", listener.local_addr().unwrap());
    let server = Server::builder().max_concurrent_streams(1).add_routes(gathering(8).into());
    tokio::spawn(server.serve_with_incoming(TcpIncoming::from(listener)));
    let weir = Weir::route(&route).await;
    for answer in join_all((0..8).map(|_| weir.get("/"))).await {
        assert_eq!(answer.status, 200);
    }
}

#[tokio::test]
async fn uploads_that_are_held_up_do_not_stop_another_on_their_connection() {
    let held = "{ name = 'c', path = '/held', max = 1, queue = 100, wait = '1m' }";
    let (hanging, echo) = (Scripted::hanging().await, echo().await);
    let routes =
        format!("{{ path = '/held', upstream = '{}' }}, {{ upstream = '{echo}' }}", hanging.url);
    let weir = Weir::run(&format!("concurrency = [{held}]\nroute = [{routes}]")).await;
    let mut client = http2_client(&weir).await;
    let mut upload = |path| {
        let request = Request::post(format!("http://shop.test{path}"));
        client.send_request(request.body("x".repeat(600_000).into()).unwrap())
    };
    let _held: Vec<_> = (0..40).map(|_| upload("/held")).collect();
    eventually("the first is sent", async || hanging.requests() == 1).await;
    let response = timeout(PATIENCE, upload("/free")).await.unwrap().unwrap();
    assert!(text(response).await.len() > 600_000);
}

#[tokio::test]
async fn at_the_connection_limit_an_idle_client_makes_room() {
    let weir = Weir::run("gateway.max_connections = 1\nroute = [{ respond.body = 'hi' }]").await;
    let mut idle = http2_client(&weir).await;
    assert_eq!(text(idle.send_request(get("/")).await.unwrap()).await, "hi");
    assert_eq!(weir.get("/").await.body, "hi");
}

#[tokio::test]
async fn what_http2_forbids_is_taken_out_of_a_response() {
    let upstream = Scripted::new("HTTP/1.1 204 No Content\r\nContent-Length: 7\r\n\r\n").await;
    let weir = Weir::to(&upstream.url).await;
    let mut client = http2_client(&weir).await;
    assert_eq!(client.send_request(get("/")).await.unwrap().headers().get("content-length"), None);

    let trailers =
        "Connection: x-a\r\nX-A: 1\r\nKeep-Alive: 1\r\nContent-Length: 1\r\nX-Sum: 7\r\n";
    upstream
        .set(format!("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n{trailers}\r\n"));
    let body = client.send_request(get("/")).await.unwrap().collect().await.unwrap();
    assert_eq!(Vec::from_iter(body.trailers().unwrap().keys()), ["x-sum"]);
}
