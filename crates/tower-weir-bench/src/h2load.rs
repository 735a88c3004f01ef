//! Unary calls of `shop.Stock/Check` from `h2load`, which is in Debian's `nghttp2-client`.

use std::io::Write;
use std::net::SocketAddr;
use std::process::Command;

use crate::Result;

/// `Item { name: "hat" }` in gRPC's framing.
const REQUEST: &[u8] = b"\0\0\0\0\x05\x0a\x03hat";
/// The length of `Level { left: 100 }` in that framing. An error has no body.
const REPLY_BYTES: f64 = 7.0;

/// Keeps `streams` calls in flight on each connection for a second, and says how many were answered.
pub fn run(server: SocketAddr, connections: u32, streams: u32) -> Result<f64> {
    let mut body = tempfile::NamedTempFile::new()?;
    body.write_all(REQUEST)?;
    let output = Command::new("h2load")
        .args([format!("-c{connections}"), format!("-m{streams}")])
        .args(["-D1", "-Hcontent-type: application/grpc", "-Hte: trailers", "-d"])
        .arg(body.path())
        .arg(format!("http://{server}/shop.Stock/Check"))
        .output()
        .map_err(|error| format!("h2load: {error}"))?;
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
