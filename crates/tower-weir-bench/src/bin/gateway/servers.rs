//! The processes under test, and what they use.

use std::fs;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;

use crate::Result;

const PROXY_CORE: &str = "0";
const LOAD_CORE: &str = "1";

/// Children inherit it.
pub(crate) fn move_to_load_core() -> Result<()> {
    let own_id = std::process::id().to_string();
    let moved = Command::new("taskset").args(["-acp", LOAD_CORE, &own_id]).output()?;
    rlimit::increase_nofile_limit(u64::MAX)?;
    if moved.status.success() { Ok(()) } else { Err("this needs two cores".into()) }
}

/// The limit for each client address.
#[derive(Clone, Copy)]
pub(crate) enum Limit {
    NeverReached,
    Exhausted,
    /// Each proxy as it comes: `weir proxy`, and nginx's `proxy_pass`.
    Untuned,
}

pub(crate) struct Server {
    pub(crate) address: SocketAddr,
    process: Child,
    _files: TempDir,
}

impl Server {
    /// weir, then nginx.
    pub(crate) fn proxies(weir: &Path, upstream: SocketAddr, limit: Limit) -> Result<[Self; 2]> {
        Ok([Self::weir(weir, upstream, limit)?, Self::nginx_proxy(upstream, limit)?])
    }

    fn weir(binary: &Path, upstream: SocketAddr, limit: Limit) -> Result<Self> {
        Self::start(PROXY_CORE, |command, files, address| {
            command.arg(binary);
            let rate = match limit {
                Limit::NeverReached => "1000000/s",
                Limit::Exhausted => "1/min",
                Limit::Untuned => {
                    command.args(["proxy", &format!("http://{upstream}")]);
                    command.args(["--listen", &address.to_string()]);
                    return Ok(());
                }
            };
            let policy = format!(
                "[gateway]\nlisten = '{address}'\nthreads = 1\n\
                 [[rate_limit]]\nname = 'per-address'\nrate = '{rate}'\nkey = 'client-ip'\n\
                 [[route]]\nupstream = 'http://{upstream}'\n"
            );
            command.arg("run").arg(files.join("weir.toml"));
            fs::write(files.join("weir.toml"), policy)
        })
    }

    /// It sends the same forwarding headers as weir, keeps its connections and logs nothing.
    fn nginx_proxy(upstream: SocketAddr, limit: Limit) -> Result<Self> {
        let (rate, limit_req) = match limit {
            Limit::NeverReached => ("1000000r/s", "limit_req zone=z burst=1000000 nodelay;"),
            Limit::Exhausted => ("1r/m", "limit_req zone=z;"),
            Limit::Untuned => ("1r/s", ""),
        };
        let shared = format!(
            "limit_req_zone $binary_remote_addr zone=z:1m rate={rate}; limit_req_status 429;
             upstream app {{ server {upstream}; keepalive 8192; keepalive_requests 1000000000; }}"
        );
        let locations = format!(
            "location / {{
                {limit_req}
                proxy_pass http://app; proxy_http_version 1.1; proxy_max_temp_file_size 0;
                proxy_buffers 8 64k;
                proxy_set_header Connection ''; proxy_set_header Host $http_host;
                proxy_set_header X-Forwarded-For $remote_addr;
                proxy_set_header X-Forwarded-Host $http_host;
                proxy_set_header X-Forwarded-Proto $scheme;
                proxy_set_header Via '1.1 nginx';
            }}"
        );
        Self::nginx(PROXY_CORE, &shared, &locations)
    }

    /// Serves `/small` and `/large`, which is 1 MB.
    pub(crate) fn upstream() -> Result<Self> {
        let locations = "location = /small { return 200 'Hello, world!'; } root .; sendfile on;";
        Self::nginx(LOAD_CORE, "", locations)
    }

    fn nginx(core: &str, shared: &str, locations: &str) -> Result<Self> {
        Self::start(core, |command, files, address| {
            let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
                .map(|kind| format!("{kind}_temp_path {kind};"))
                .concat();
            let config = format!(
                "daemon off; master_process off; pid pid; error_log stderr crit;
                 events {{ worker_connections 16384; }}
                 http {{
                    access_log off; keepalive_requests 1000000000; {temporary} {shared}
                    server {{ listen {address} backlog=4096; {locations} }}
                 }}"
            );
            let path = std::env::var("PATH").unwrap_or_default();
            command.env("PATH", format!("{path}:/usr/sbin"));
            command.args(["nginx", "-e", "stderr", "-c", "nginx.conf", "-p"]).arg(files);
            fs::write(files.join("large"), vec![b'x'; 1_000_000])?;
            fs::write(files.join("nginx.conf"), config)
        })
    }

    fn start(
        core: &str,
        prepare: impl FnOnce(&mut Command, &Path, SocketAddr) -> std::io::Result<()>,
    ) -> Result<Self> {
        let (files, address) = (TempDir::new()?, TcpListener::bind("127.0.0.1:0")?.local_addr()?);
        let mut command = Command::new("taskset");
        prepare(command.args(["-c", core]), files.path(), address)?;
        let process = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let server = Self { address, process, _files: files };
        for _ in 0..250 {
            if TcpStream::connect(address).is_ok() {
                return Ok(server);
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Err(format!("{command:?} did not start to listen").into())
    }

    /// Of all its threads, in the kernel and outside it.
    pub(crate) fn cpu_seconds(&self) -> Result<f64> {
        let mut nanos = 0.0;
        for task in fs::read_dir(format!("/proc/{}/task", self.process.id()))? {
            let counters = fs::read_to_string(task?.path().join("schedstat"))?;
            nanos += counters.split(' ').next().unwrap_or_default().parse::<f64>()?;
        }
        Ok(nanos / 1e9)
    }

    /// `VmRSS` for now, or `VmHWM` for the peak.
    pub(crate) fn megabytes(&self, counter: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id()))?;
        let mut words = status.split_whitespace().skip_while(|word| !word.starts_with(counter));
        Ok(words.nth(1).ok_or("no such counter")?.parse::<f64>()? * 1024.0 / 1e6)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
