//! A mock server, and the load on it.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;

use tower_weir_bench::server::{SERVER_CORE, Server};
use tower_weir_bench::{Result, wrk};

#[derive(Clone, Copy)]
pub(crate) struct Load<'a> {
    /// `{}` stands for a number that is new each time.
    pub(crate) path: &'a str,
    /// JSON to post.
    pub(crate) body: Option<&'a str>,
}

pub(crate) struct MockServer {
    server: Server,
    pub(crate) millis_to_first_answer: f64,
}

impl MockServer {
    pub(crate) fn weir(
        program: &str,
        description: &Path,
        probe: &str,
        flags: &str,
    ) -> Result<Self> {
        Self::start(program, description, probe, |address| format!("--listen {address} {flags}"))
    }

    pub(crate) fn prism(program: &str, description: &Path, probe: &str) -> Result<Self> {
        Self::start(program, description, probe, |address| {
            format!("--host {} --port {}", address.ip(), address.port())
        })
    }

    pub(crate) fn peak_megabytes(&self) -> Result<f64> {
        Ok(self.server.megabytes("VmHWM")?)
    }

    fn start(
        program: &str,
        description: &Path,
        probe: &str,
        options: impl Fn(SocketAddr) -> String,
    ) -> Result<Self> {
        let server = Server::start(SERVER_CORE, |command, _, address| {
            command
                .args([program, "mock"])
                .arg(description)
                .args(options(address).split_whitespace());
            Ok(())
        })?;
        let (mut stream, mut answer) = (TcpStream::connect(server.address)?, String::new());
        let request = format!("GET {probe} HTTP/1.1\r\nhost: bench\r\nconnection: close\r\n\r\n");
        stream.write_all(request.as_bytes())?;
        stream.read_to_string(&mut answer)?;
        if !answer.starts_with("HTTP/1.1 200") {
            return Err(answer.into());
        }
        Ok(Self { millis_to_first_answer: server.started.elapsed().as_secs_f64() * 1e3, server })
    }

    /// Answers a second. Any that is not a success is an error.
    pub(crate) fn rate(&self, load: Load<'_>) -> Result<f64> {
        let mut script = String::new();
        if let Some(body) = load.body {
            script += &format!("wrk.method = 'POST'; wrk.body = [==[{body}]==]\n");
            script += "wrk.headers['content-type'] = 'application/json'\n";
        }
        if let Some((before, after)) = load.path.split_once("{}") {
            let path = format!("'{before}' .. n .. '{after}'");
            script +=
                &format!("n = 0; function request() n = n + 1; return wrk.format(nil, {path}) end");
        }
        let run =
            wrk::run(&format!("http://{}{}", self.server.address, load.path), 16, 2, &script)?;
        Ok(run.expect(run.refused == 0.0)?.rate())
    }
}
