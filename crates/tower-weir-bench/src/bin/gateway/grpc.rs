//! Unary gRPC calls from `h2load` to a tonic server, through each proxy.

use std::io::Write;
use std::path::Path;
use std::process::Command;

use tonic::transport::server::TcpIncoming;
use tower_weir_bench::{Result, server};
use tower_weir_examples::stock::{StockServer, Warehouse};

use crate::contenders::{self, Limit};
use crate::throughput::alternate;
use crate::{Target, compare};

/// `Item { name: "hat" }` in gRPC's framing.
const REQUEST: &[u8] = b"\0\0\0\0\x05\x0a\x03hat";
/// The length of `Level { left: 100 }` in that framing. An error has no body.
const REPLY_BYTES: f64 = 7.0;

pub(crate) fn unary(weir: &Path) -> Result<bool> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let listener = runtime.block_on(async { server::listen() })?;
    let upstream = listener.local_addr()?;
    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
    let tonic = tonic::transport::Server::builder();
    runtime.spawn(tonic.serve_with_incoming(StockServer::new(Warehouse), incoming));

    let mut body = tempfile::NamedTempFile::new()?;
    body.write_all(REQUEST)?;
    let proxies = contenders::grpc_proxies(weir, &[upstream], Limit::NeverReached)?;
    let (rates, _) = alternate(&proxies, 7, |proxy| {
        let url = format!("http://{}/shop.Stock/Check", proxy.address);
        Ok((h2load(&url, body.path())?, 0.0))
    })?;
    Ok(compare("unary gRPC, calls per CPU-second", rates, "", Target::None))
}

/// Keeps 64 calls in flight on 8 connections for a second, and says how many were answered.
fn h2load(url: &str, body: &Path) -> Result<f64> {
    let mut h2load = Command::new("h2load");
    h2load.args(["-c8", "-m8", "-D1", "-Hcontent-type: application/grpc", "-Hte: trailers", "-d"]);
    let output = h2load.arg(body).arg(url).output().map_err(|error| format!("h2load: {error}"))?;
    let report = String::from_utf8(output.stdout)?;
    let before = |label: &str| {
        let number = report.split_once(label)?.0.rsplit([' ', '(']).next()?;
        number.parse::<f64>().ok()
    };
    match (before(" succeeded"), before(" failed"), before(") data")) {
        (Some(calls @ 1.0..), Some(0.0), Some(bytes)) if bytes >= calls * REPLY_BYTES => Ok(calls),
        _ => Err(format!("calls went wrong: {report}").into()),
    }
}
