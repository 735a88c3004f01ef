//! A server under test in a process of its own. Needs Linux, two cores and `taskset`.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use tempfile::TempDir;
use tower_weir_testkit::process::{self, Process};

use crate::Result;
use crate::timing::median;

/// The server under test has this core to itself.
pub const SERVER_CORE: &str = "0";
/// The load and any upstream share this one.
pub const LOAD_CORE: &str = "1";

const START_TIMEOUT: Duration = Duration::from_secs(120);

/// Readies this process to make load, and so the children that it starts afterwards.
pub fn move_to_load_core() -> Result<()> {
    rlimit::increase_nofile_limit(u64::MAX)?;
    let own_id = std::process::id().to_string();
    let moved = Command::new("taskset").args(["-acp", LOAD_CORE, &own_id]).output()?;
    if moved.status.success() { Ok(()) } else { Err("this needs two cores".into()) }
}

/// A listener on a free loopback port, with room for a crowd that connects at once.
pub fn listen() -> io::Result<tokio::net::TcpListener> {
    let socket = tokio::net::TcpSocket::new_v4()?;
    socket.bind(([127, 0, 0, 1], 0).into())?;
    socket.listen(4096)
}

/// It is killed when dropped.
#[derive(Debug)]
pub struct Server {
    /// Where it listens.
    pub address: SocketAddr,
    /// When its process was started.
    pub started: Instant,
    process: Process,
    _files: TempDir,
}

impl Server {
    /// Starts one on `core`, and waits until it listens. `prepare` gives the command its program
    /// and arguments, and gets a folder for files and the address to listen on.
    pub fn start(
        core: &str,
        prepare: impl FnOnce(&mut Command, &Path, SocketAddr) -> io::Result<()>,
    ) -> Result<Self> {
        let (files, address) = (TempDir::new()?, TcpListener::bind("127.0.0.1:0")?.local_addr()?);
        let (mut command, log) = (Command::new("taskset"), files.path().join("log"));
        prepare(command.args(["-c", core]), files.path(), address)?;
        command.stdout(Stdio::null()).stderr(fs::File::create(&log)?);
        let started = Instant::now();
        let mut process = Process::spawn(&mut command)?;
        while TcpStream::connect(address).is_err() {
            if process.has_exited() || started.elapsed() > START_TIMEOUT {
                let log = fs::read_to_string(log)?;
                return Err(format!("{command:?} did not start to listen: {log}").into());
            }
            thread::sleep(Duration::from_millis(1));
        }
        Ok(Self { address, started, process, _files: files })
    }

    /// `weir run` on one thread, with this policy.
    pub fn weir(binary: &Path, policy: &str) -> Result<Self> {
        Self::start(SERVER_CORE, |command, files, address| {
            let file = files.join("weir.toml");
            command.arg(binary).arg("run").arg(&file);
            fs::write(file, format!("{policy}\n[gateway]\nlisten = '{address}'\nthreads = 1\n"))
        })
    }

    /// The processor time that it has used.
    pub fn cpu_seconds(&self) -> io::Result<f64> {
        Ok(process::cpu_time(self.process.id())?.as_secs_f64())
    }

    /// `VmRSS` for now, or `VmHWM` for the peak.
    pub fn megabytes(&self, counter: &str) -> io::Result<f64> {
        Ok(process::kibibytes(self.process.id(), counter)? as f64 * 1024.0 / 1e6)
    }
}

/// Loads the servers in turn. `run` gives its number of responses and one more figure. This returns
/// the medians of responses per CPU-second, and of that figure.
pub fn alternate<const N: usize>(
    servers: &[Server; N],
    rounds: usize,
    run: impl Fn(&Server) -> Result<(f64, f64)>,
) -> Result<([f64; N], [f64; N])> {
    let mut rates = [const { Vec::new() }; N];
    let mut others = [const { Vec::new() }; N];
    for _ in 0..rounds {
        for (index, server) in servers.iter().enumerate() {
            let before = server.cpu_seconds()?;
            let (responses, other) = run(server)?;
            rates[index].push(responses / (server.cpu_seconds()? - before));
            others[index].push(other);
        }
    }
    Ok((rates.map(median), others.map(median)))
}
