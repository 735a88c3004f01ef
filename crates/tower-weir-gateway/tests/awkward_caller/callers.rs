//! The awkward caller and the ordinary ones. Each sends a bounded number of requests.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use axum::body::Body;
use http::Request;
use http_body_util::BodyExt;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, sleep};

use crate::servers::PATH;

const AWKWARD: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 99);
/// Just under the rate limit, which therefore does not help. In the eight seconds or so that the
/// ordinary callers take, that is well over 512 requests.
const AWKWARD_INTERVAL: Duration = Duration::from_millis(11);
const AWKWARD_REQUESTS: usize = 800;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Trick {
    Flood,
    HoldStreams,
    HoldUploads,
    ReadNothing,
    Fail,
    Cancel,
    TinyDeadlines,
}

impl Trick {
    /// Misbehaves, and then keeps its connections open until it is aborted.
    pub(crate) async fn play(self, server: SocketAddr) {
        let (query, fields) = match self {
            Self::Flood => return flood(server).await,
            Self::HoldStreams => ("events", ""),
            Self::HoldUploads => ("upload", "content-length: 1000000\r\n"),
            Self::ReadNothing => ("download", ""),
            Self::Fail => ("fail", ""),
            Self::Cancel => ("cancel", ""),
            Self::TinyDeadlines => (
                "hurry",
                "content-type: application/grpc\r\ngrpc-timeout: 3m\r\nx-request-timeout-ms: 3\r\n",
            ),
        };
        let head =
            format!("POST {PATH}?{query} HTTP/1.1\r\nhost: a\r\nx-awkward: 1\r\n{fields}\r\n");
        let mut held = Vec::new();
        let mut ticks = interval(AWKWARD_INTERVAL);
        for _ in 0..AWKWARD_REQUESTS {
            ticks.tick().await;
            let mut socket = connect(server, AWKWARD).await.unwrap();
            socket.write_all(head.as_bytes()).await.unwrap();
            match self {
                Self::Cancel => sleep(Duration::from_millis(2)).await,
                _ => held.push(socket),
            }
        }
        std::future::pending::<()>().await;
    }
}

/// Up to 1,600 requests a second, which is sixteen times the rate limit.
async fn flood(server: SocketAddr) {
    let mut connections = JoinSet::new();
    for _ in 0..16 {
        connections.spawn(async move {
            let mut sender = http_client(server, AWKWARD).await;
            let mut ticks = interval(Duration::from_millis(10));
            for _ in 0..1_000 {
                ticks.tick().await;
                _ = call(&mut sender, Request::post(PATH).header("x-awkward", "1")).await;
            }
        });
    }
    connections.join_all().await;
}

/// Makes 40 requests, five a second, and gives each answer.
pub(crate) async fn ordinary_caller(server: SocketAddr, number: u8) -> Vec<Result<(), String>> {
    sleep(Duration::from_millis(10) * number.into()).await;
    let mut sender = http_client(server, Ipv4Addr::new(127, 0, 0, 10 + number)).await;
    let mut ticks = interval(Duration::from_millis(200));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut answers = Vec::new();
    for _ in 0..40 {
        ticks.tick().await;
        answers.push(call(&mut sender, Request::post(PATH)).await);
    }
    answers
}

/// Opens an event stream, and gives its socket if it was admitted.
pub(crate) async fn viewer(server: SocketAddr, source: Ipv4Addr) -> Option<TcpStream> {
    let mut socket = connect(server, source).await.unwrap();
    let head = format!("GET {PATH}?events HTTP/1.1\r\nhost: a\r\n\r\n");
    socket.write_all(head.as_bytes()).await.unwrap();
    let mut status_line = [0; 12];
    socket.read_exact(&mut status_line).await.unwrap();
    (&status_line == b"HTTP/1.1 200").then_some(socket)
}

async fn call(
    sender: &mut SendRequest<Body>,
    request: http::request::Builder,
) -> Result<(), String> {
    let request = request.header("host", "a").body(Body::empty()).unwrap();
    let exchange = async {
        sender.ready().await?;
        sender.send_request(request).await?.into_body().collect().await
    };
    match exchange.await.map_err(|error| error.to_string())?.to_bytes() {
        body if body == "ok" => Ok(()),
        body => Err(String::from_utf8_lossy(&body).into_owned()),
    }
}

async fn http_client(server: SocketAddr, source: Ipv4Addr) -> SendRequest<Body> {
    let socket = TokioIo::new(connect(server, source).await.unwrap());
    let (sender, connection) = handshake(socket).await.unwrap();
    tokio::spawn(connection);
    sender
}

async fn connect(server: SocketAddr, source: Ipv4Addr) -> io::Result<TcpStream> {
    let socket = TcpSocket::new_v4()?;
    socket.set_recv_buffer_size(4_096)?;
    socket.bind((source, 0).into())?;
    socket.connect(server).await
}
