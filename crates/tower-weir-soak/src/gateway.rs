//! A running `weir`, and what can be seen of it from outside.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use axum::BoxError;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tower_weir_testkit::process::{Process, signal};

use crate::patience::eventually;

pub(crate) const ADMIN_TOKEN: &str = "the-admin-token-of-the-soaks-gateways";

pub(crate) struct Gateway {
    pub(crate) name: &'static str,
    pub(crate) address: SocketAddr,
    admin: SocketAddr,
    weir: PathBuf,
    log: PathBuf,
    process: Process,
}

impl Gateway {
    pub(crate) async fn start(
        name: &'static str,
        weir: &Path,
        policy: &Path,
    ) -> Result<Self, BoxError> {
        let log = policy.with_file_name(format!("{name}.log"));
        let mut command = Command::new(weir);
        let mut process =
            Process::spawn(command.arg("run").arg(policy).stderr(File::create(&log)?))
                .map_err(|error| format!("{error}; run `cargo build -p tower-weir-gateway`"))?;
        let addresses = || address_after("listening on", &log).zip(address_after("page is", &log));
        eventually(async || addresses().is_some() || process.has_exited()).await;
        let (address, admin) = addresses().ok_or("a gateway did not start")?;
        Ok(Self { name, address, admin, weir: weir.into(), log, process })
    }

    pub(crate) fn id(&self) -> u32 {
        self.process.id()
    }

    pub(crate) fn log_length(&self) -> u64 {
        fs::metadata(&self.log).map_or(0, |file| file.len())
    }

    pub(crate) fn log_from(&self, offset: u64) -> String {
        let mut bytes = Vec::new();
        let read = File::open(&self.log).and_then(|mut log| {
            log.seek(SeekFrom::Start(offset))?;
            log.read_to_end(&mut bytes)
        });
        read.expect("the log stays until the soak ends");
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Runs an operator's command against this gateway. Returns what it printed, if it succeeded.
    pub(crate) async fn operate(&self, arguments: &[&str]) -> Option<Value> {
        let mut command = tokio::process::Command::new(&self.weir);
        command.args(arguments).args(["--json", "--admin", &format!("http://{}", self.admin)]);
        let output = command.env("WEIR_ADMIN_TOKEN", ADMIN_TOKEN).kill_on_drop(true).output().await;
        serde_json::from_slice(&output.ok().filter(|it| it.status.success())?.stdout).ok()
    }

    /// Whether the metric has samples, and all of them have this value.
    pub(crate) async fn reports(&self, metric: &str, value: f64) -> bool {
        let metrics = self.metrics().await.unwrap_or_default();
        let samples = metrics.lines().filter(|line| line.starts_with(metric));
        let mut values = samples.map(|line| line.rsplit(' ').next()?.parse().ok()).peekable();
        values.peek().is_some() && values.all(|sample| sample == Some(value))
    }

    async fn metrics(&self) -> io::Result<String> {
        let (mut stream, mut text) = (TcpStream::connect(self.admin).await?, String::new());
        stream.write_all(b"GET /metrics HTTP/1.0\r\nhost: soak\r\n\r\n").await?;
        stream.read_to_string(&mut text).await?;
        Ok(text)
    }

    pub(crate) async fn stops_cleanly(&mut self) -> bool {
        !self.process.has_exited()
            && signal(self.id(), "TERM").is_ok()
            && eventually(async || self.process.has_exited()).await
            && self.process.wait().is_ok_and(|status| status.success())
    }
}

fn address_after(words: &str, log: &Path) -> Option<SocketAddr> {
    let log = fs::read_to_string(log).ok()?;
    let url = log.split_once(words)?.1.split_once("://")?.1;
    url.split_once([' ', '/', '\n'])?.0.parse().ok()
}
