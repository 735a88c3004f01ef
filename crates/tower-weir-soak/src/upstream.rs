//! The server behind the gateways. It is a process of its own, so that it can be killed and frozen.

use std::convert::Infallible;
use std::io::{self, BufRead, BufReader};
use std::net::{Ipv4Addr, SocketAddr};
use std::process::{Command, Stdio};
use std::time::{Duration, UNIX_EPOCH};

use axum::BoxError;
use axum::body::{Body, Bytes};
use axum::extract::{Path, Request};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::{any, get};
use futures_util::{StreamExt, stream};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::time::sleep;
use tonic::service::Routes;
use tower_weir_examples::stock::{StockServer, Warehouse};
use tower_weir_testkit::process::Process;

pub(crate) struct Upstream {
    pub(crate) address: SocketAddr,
    pub(crate) process: Process,
}

impl Upstream {
    /// On a loopback address of its own, where nothing else takes its port while it is dead.
    pub(crate) fn start() -> Result<Self, BoxError> {
        let host = Ipv4Addr::new(127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255));
        Self::start_at((host, 0).into())
    }

    pub(crate) fn start_at(address: SocketAddr) -> Result<Self, BoxError> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["--upstream", &address.to_string()]).stdout(Stdio::piped());
        let mut process = Process::spawn(&mut command)?;
        let mut lines = BufReader::new(process.stdout.take().expect("it is piped")).lines();
        let address = lines.next().ok_or("an upstream did not start")??.parse()?;
        Ok(Self { address, process })
    }
}

pub(crate) async fn serve(address: SocketAddr) -> io::Result<()> {
    let app = Routes::new(StockServer::new(Warehouse))
        .into_axum_router()
        .route("/{protocol}/echo", any(echo))
        .route("/ticks/{count}", get(ticks))
        .route("/download/{size}", get(async |Path(size): Path<usize>| vec![b'x'; size]))
        .route("/tunnel", get(tunnel));
    let listener = TcpListener::bind(address).await?;
    println!("{}", listener.local_addr()?);
    axum::serve(listener, app).await
}

async fn echo(body: Bytes) -> Bytes {
    sleep(Duration::from_millis(fastrand::u64(..100))).await;
    body
}

/// Ten lines a second, each the time of its writing in microseconds.
async fn ticks(Path(count): Path<usize>) -> Body {
    Body::from_stream(stream::iter(0..count).then(async |_| {
        sleep(Duration::from_millis(100)).await;
        Ok::<_, Infallible>(format!("{}\n", UNIX_EPOCH.elapsed().unwrap_or_default().as_micros()))
    }))
}

async fn tunnel(request: Request) -> impl IntoResponse {
    tokio::spawn(async {
        let stream = TokioIo::new(hyper::upgrade::on(request).await?);
        let (mut from, mut to) = tokio::io::split(stream);
        Ok::<_, BoxError>(tokio::io::copy(&mut from, &mut to).await?)
    });
    (StatusCode::SWITCHING_PROTOCOLS, [("connection", "upgrade"), ("upgrade", "echo")])
}
