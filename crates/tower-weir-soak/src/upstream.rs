//! The server behind the gateways. It is a process of its own, so that it can be killed and frozen.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{self, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use axum::BoxError;
use axum::body::{Body, Bytes};
use axum::extract::{Path, Request, State};
use axum::http::{HeaderMap, HeaderName, Method, StatusCode};
use axum::response::IntoResponse;
use axum::routing::{any, get};
use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::time::sleep;
use tonic::service::Routes;
use tower_weir_examples::stock::{StockServer, Warehouse};
use tower_weir_testkit::process::Process;

pub(crate) struct Upstream {
    pub(crate) address: SocketAddr,
    pub(crate) process: Process,
    journal: PathBuf,
}

impl Upstream {
    /// On a loopback address of its own, where nothing else takes its port while it is dead.
    pub(crate) fn start(journal: &path::Path) -> Result<Self, BoxError> {
        let host = Ipv4Addr::new(127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255));
        Self::start_at((host, 0).into(), journal)
    }

    pub(crate) fn restart(&mut self) -> Result<(), BoxError> {
        *self = Self::start_at(self.address, &self.journal)?;
        Ok(())
    }

    fn start_at(address: SocketAddr, journal: &path::Path) -> Result<Self, BoxError> {
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args(["--upstream", &address.to_string(), "--journal"])
            .arg(journal)
            .stdout(Stdio::piped());
        let mut process = Process::spawn(&mut command)?;
        let mut lines = BufReader::new(process.stdout.take().expect("it is piped")).lines();
        let address = lines.next().ok_or("an upstream did not start")??.parse()?;
        Ok(Self { address, process, journal: journal.into() })
    }
}

pub(crate) async fn serve(address: SocketAddr, journal: &path::Path) -> io::Result<()> {
    let journal = Arc::new(File::options().create(true).append(true).open(journal)?);
    let app = Routes::new(StockServer::new(Warehouse))
        .into_axum_router()
        .route("/{protocol}/echo", any(echo))
        .route("/ticks/{count}", get(ticks))
        .route("/shared/ticks/{count}", get(ticks))
        .route("/metered/{cost}", get(metered))
        .route("/flaky/{tries}", any(flaky).with_state(journal))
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
        Ok::<_, Infallible>(format!("{}\n", unix_micros()))
    }))
}

pub(crate) fn unix_micros() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64
}

/// Answers at once, and says a moment later what that has cost.
async fn metered(Path(cost): Path<u64>) -> Body {
    let trailers = async move {
        sleep(Duration::from_millis(fastrand::u64(..200))).await;
        Some(Ok(HeaderMap::from_iter([(HeaderName::from_static("x-cost"), cost.into())])))
    };
    // As a stream, since with a `Content-Length` a body may be taken to end before its trailers.
    let body = Body::from_stream(stream::iter([Ok::<_, Infallible>("done")]));
    Body::new(body.with_trailers(trailers))
}

/// Runs every order, and then fails half of them. Both upstreams append to one journal.
async fn flaky(
    State(journal): State<Arc<File>>,
    method: Method,
    order: String,
) -> impl IntoResponse {
    if method == Method::POST {
        journal.as_ref().write_all(format!("{order}\n").as_bytes()).expect("the journal has room");
    }
    (if fastrand::bool() { StatusCode::BAD_GATEWAY } else { StatusCode::OK }, order)
}

async fn tunnel(request: Request) -> impl IntoResponse {
    tokio::spawn(async {
        let stream = TokioIo::new(hyper::upgrade::on(request).await?);
        let (mut from, mut to) = tokio::io::split(stream);
        Ok::<_, BoxError>(tokio::io::copy(&mut from, &mut to).await?)
    });
    (StatusCode::SWITCHING_PROTOCOLS, [("connection", "upgrade"), ("upgrade", "echo")])
}
