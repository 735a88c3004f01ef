//! A throwaway Redis on a free loopback port.

use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use redis::FromRedisValue;
use tempfile::TempDir;

use crate::process::Process;

const PROGRAMS: [&str; 2] = ["redis-server", "valkey-server"];
const CLUSTER_NODE: &str = "cluster-enabled yes\ncluster-node-timeout 3000\n\
                            cluster-require-full-coverage no\nrepl-diskless-sync-delay 0";

/// A `redis-server` or `valkey-server` from the `PATH`, which is killed when this is dropped.
#[derive(Debug)]
pub struct RedisServer {
    port: u16,
    process: Process,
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

    /// Starts a Cluster of three primaries.
    pub fn cluster() -> [Self; 3] {
        let nodes = [(1, "0 5460"), (2, "5461 10922"), (3, "10923 16383")].map(|(epoch, slots)| {
            let node = Self::start(CLUSTER_NODE);
            node.query::<()>(&format!("CLUSTER SET-CONFIG-EPOCH {epoch}"));
            node.query::<()>(&format!("CLUSTER ADDSLOTSRANGE {slots}"));
            node
        });
        meet(&nodes.each_ref());
        nodes
    }

    /// Starts a replica of the Cluster's first node.
    pub fn replica_in(cluster: &[Self; 3]) -> Self {
        let (replica, [first, second, third]) = (Self::start(CLUSTER_NODE), cluster);
        meet(&[first, second, third, &replica]);
        let id: String = first.query("CLUSTER MYID");
        replica.query::<()>(&format!("CLUSTER REPLICATE {id}"));
        replica
    }

    /// Runs a command whose words are set apart by spaces, and panics if it fails.
    pub fn query<T: FromRedisValue>(&self, command: &str) -> T {
        query(&self.url(), command).unwrap_or_else(|error| panic!("{command}: {error}"))
    }

    /// How often it has been asked to run a script.
    pub fn script_calls(&self) -> u64 {
        self.calls("evalsha") + self.calls("eval")
    }

    /// How often it has run a command, given in lower case, from a script or not.
    pub fn calls(&self, command: &str) -> u64 {
        let statistics: String = self.query("INFO commandstats");
        let calls = statistics.split(&format!("cmdstat_{command}:calls=")).nth(1);
        calls.and_then(|calls| calls.split(',').next()?.parse().ok()).unwrap_or(0)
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
        self.process.end();
    }

    /// Starts it again on the same port.
    pub fn restart(&mut self) {
        self.kill();
        self.process = spawn(&self.folder, self.is_sentinel);
        assert!(self.comes_up(), "Redis did not start again: {}", self.log());
    }

    fn comes_up(&mut self) -> bool {
        let deadline = Instant::now() + Duration::from_secs(30);
        while Instant::now() < deadline && !self.process.has_exited() {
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

/// Runs a command whose words are set apart by spaces, on a connection of its own.
pub fn query<T: FromRedisValue>(url: &str, command: &str) -> redis::RedisResult<T> {
    let words: Vec<_> = command.split(' ').collect();
    redis::Cmd::new().arg(words).query(&mut redis::Client::open(url)?.get_connection()?)
}

/// Makes one Cluster of the nodes, and waits until each of them knows so.
fn meet(nodes: &[&RedisServer]) {
    for (index, node) in nodes.iter().enumerate() {
        for other in &nodes[..index] {
            node.query::<()>(&format!("CLUSTER MEET 127.0.0.1 {}", other.port));
        }
    }
    let is_ready = |node: &&RedisServer| {
        let [info, known] = ["CLUSTER INFO", "CLUSTER NODES"].map(|it| node.query::<String>(it));
        let is_whole = info.contains("cluster_state:ok") && info.contains("slots_ok:16384");
        is_whole && known.lines().count() == nodes.len() && !known.contains("handshake")
    };
    let deadline = Instant::now() + Duration::from_secs(60);
    while !nodes.iter().all(is_ready) {
        assert!(Instant::now() < deadline, "the Cluster did not form");
        std::thread::sleep(Duration::from_millis(50));
    }
}

fn spawn(folder: &TempDir, is_sentinel: bool) -> Process {
    let spawn = |program| {
        let mut command = Command::new(program);
        command.current_dir(folder).arg("config").args(is_sentinel.then_some("--sentinel"));
        Process::spawn(command.stdout(Stdio::null())).ok()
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
