//! A mock server on one core, and wrk on the other.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use crate::Result;

const LONGEST_START: Duration = Duration::from_secs(120);

#[derive(Clone, Copy)]
pub(crate) struct Load<'a> {
    /// `{}` stands for a number that is new each time.
    pub(crate) path: &'a str,
    /// JSON to post.
    pub(crate) body: Option<&'a str>,
}

pub(crate) struct Server {
    process: Child,
    address: SocketAddr,
    pub(crate) ready_after: Duration,
}

impl Server {
    pub(crate) fn weir(program: &str, description: &Path, probe: &str) -> Result<Self> {
        Self::start(program, description, probe, |address| format!("--listen {address}"))
    }

    /// `log` is a level: `info` as it comes, or `silent`, which is faster.
    pub(crate) fn prism(program: &str, description: &Path, probe: &str, log: &str) -> Result<Self> {
        Self::start(program, description, probe, |address| {
            format!("--host {} --port {} --verboseLevel {log}", address.ip(), address.port())
        })
    }

    fn start(
        program: &str,
        description: &Path,
        probe: &str,
        options: impl Fn(SocketAddr) -> String,
    ) -> Result<Self> {
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let mut command = Command::new("taskset");
        command
            .args(["-c", "0", program, "mock"])
            .arg(description)
            .args(options(address).split(' '));
        let started = Instant::now();
        let process = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let mut server = Self { process, address, ready_after: Duration::ZERO };
        let mut stream = loop {
            match TcpStream::connect(address) {
                Ok(stream) => break stream,
                Err(_)
                    if started.elapsed() < LONGEST_START
                        && server.process.try_wait()?.is_none() =>
                {
                    std::thread::sleep(Duration::from_millis(1));
                }
                Err(_) => return Err(format!("{command:?} did not start to listen").into()),
            }
        };
        stream.write_all(
            format!("GET {probe} HTTP/1.1\r\nhost: {address}\r\nconnection: close\r\n\r\n")
                .as_bytes(),
        )?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer)?;
        server.ready_after = started.elapsed();
        if answer.starts_with("HTTP/1.1 200") { Ok(server) } else { Err(answer.into()) }
    }

    /// Answers a second. Any that is not a success is an error.
    pub(crate) fn rate(&self, load: Load<'_>, seconds: u32) -> Result<f64> {
        let mut script = tempfile::NamedTempFile::new()?;
        if let Some(body) = load.body {
            writeln!(script, "wrk.method = 'POST'; wrk.body = [==[{body}]==]")?;
            writeln!(script, "wrk.headers['content-type'] = 'application/json'")?;
        }
        if let Some((before, after)) = load.path.split_once("{}") {
            let path = format!("'{before}' .. n .. '{after}'");
            writeln!(
                script,
                "n = 0; function request() n = n + 1; return wrk.format(nil, {path}) end"
            )?;
        }
        let output = Command::new("taskset")
            .args([
                "-c",
                "1",
                "wrk",
                "-t1",
                "-c16",
                "--timeout",
                "10s",
                &format!("-d{seconds}s"),
                "-s",
            ])
            .arg(script.path())
            .arg(format!("http://{}{}", self.address, load.path))
            .output()?;
        let report = String::from_utf8(output.stdout)?;
        match report
            .split_once("Requests/sec:")
            .and_then(|(_, rest)| rest.split_whitespace().next())
        {
            Some(rate) if !report.contains("Non-2xx") && !report.contains("Socket errors") => {
                Ok(rate.parse()?)
            }
            _ => Err(format!("wrk says:\n{report}").into()),
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
