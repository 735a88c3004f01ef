//! A throwaway Redis on a free loopback port.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

const PROGRAMS: [&str; 2] = ["redis-server", "valkey-server"];

/// A `redis-server` or `valkey-server` from the `PATH`, which is killed when this is dropped.
#[derive(Debug)]
pub struct RedisServer {
    port: u16,
    process: Child,
    is_sentinel: bool,
    folder: TempDir,
}

impl RedisServer {
    /// Starts one that keeps nothing on disk. In the lines of `config`, `$PORT` is its port.
    pub fn start(config: &str) -> Self {
        let is_sentinel = config.contains("sentinel monitor");
        // Another process may take a free port first.
        for _ in 0..5 {
            let (port, folder) = (free_port(), tempfile::tempdir().expect("a temporary folder"));
            let config = format!("bind 127.0.0.1\nport $PORT\nsave \"\"\nlogfile log\n{config}\n")
                .replace("$PORT", &port.to_string());
            std::fs::write(folder.path().join("config"), config).expect("the folder is writable");
            let mut server =
                Self { port, process: spawn(&folder, is_sentinel), is_sentinel, folder };
            if server.comes_up() {
                return server;
            }
            eprintln!("{}", server.log());
        }
        panic!("Redis did not start");
    }

    /// The port that it listens on.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Its URL.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// The id of its process.
    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// Kills it, and so loses its data.
    pub fn kill(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).expect("the process is ours");
    }

    /// Starts it again on the same port.
    pub fn restart(&mut self) {
        self.kill();
        self.process = spawn(&self.folder, self.is_sentinel);
        assert!(self.comes_up(), "Redis did not start again: {}", self.log());
    }

    fn comes_up(&mut self) -> bool {
        let deadline = Instant::now() + Duration::from_secs(30);
        while Instant::now() < deadline && matches!(self.process.try_wait(), Ok(None)) {
            let marks = ["Ready to accept connections", "+monitor"];
            let log = self.log();
            let mut this_run =
                log.lines().filter(|line| line.starts_with(&format!("{}:", self.id())));
            if this_run.any(|line| marks.iter().any(|mark| line.contains(mark))) {
                return true;
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        false
    }

    fn log(&self) -> String {
        std::fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }
}

impl Drop for RedisServer {
    fn drop(&mut self) {
        self.kill();
    }
}

fn spawn(folder: &TempDir, is_sentinel: bool) -> Child {
    let spawn = |program| {
        let mut command = Command::new(program);
        command.current_dir(folder).arg("config").args(is_sentinel.then_some("--sentinel"));
        command.stdout(Stdio::null()).spawn().ok()
    };
    let process = PROGRAMS.into_iter().find_map(spawn);
    process.expect("no redis-server or valkey-server on the PATH: `scripts/test` installs one")
}

/// A port below those that the system hands out, which so stays free while its server is stopped.
/// A Cluster node also takes the port 10,000 above.
fn free_port() -> u16 {
    let is_free = |port| TcpListener::bind(("127.0.0.1", port)).is_ok();
    let mut candidates = std::iter::repeat_with(|| fastrand::u16(12_000..22_000));
    candidates.find(|&port| is_free(port) && is_free(port + 10_000)).expect("it never ends")
}
