//! A running `weir`.

use std::io::{BufRead, BufReader, Read};
use std::net::SocketAddr;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::Arc;

use parking_lot::Mutex;
use tempfile::TempDir;
use tower_weir_testkit::process::{self, Process};

use super::{Answer, Client, eventually};

pub(crate) fn command() -> Command {
    Command::new(env!("CARGO_BIN_EXE_weir"))
}

pub(crate) struct Weir {
    pub(crate) address: SocketAddr,
    pub(crate) folder: TempDir,
    process: Process,
    output: Arc<Mutex<String>>,
}

impl Weir {
    /// Runs this file on a free port. It sets `[gateway]` with dotted keys.
    pub(crate) async fn run(rest: &str) -> Self {
        Self::run_in(TempDir::new().unwrap(), command(), rest).await
    }

    /// Runs one route with these keys.
    pub(crate) async fn route(keys: &str) -> Self {
        Self::run(&format!("[[route]]\n{keys}")).await
    }

    pub(crate) async fn to(upstream: &str) -> Self {
        Self::route(&format!("upstream = '{upstream}'")).await
    }

    pub(crate) async fn run_in(folder: TempDir, mut command: Command, rest: &str) -> Self {
        write_policy(&folder, rest);
        command.arg("run").arg(folder.path().join("weir.toml"));
        Self::start(folder, command).await
    }

    pub(crate) async fn start(folder: TempDir, mut command: Command) -> Self {
        let mut process =
            Process::spawn(command.stdout(Stdio::piped()).stderr(Stdio::piped())).unwrap();
        let output = Arc::default();
        collect(process.stdout.take().unwrap(), &output);
        collect(process.stderr.take().unwrap(), &output);
        let mut weir = Self { address: ([0; 4], 0).into(), folder, process, output };
        weir.address = weir.address_after("listening on").await;
        weir
    }

    /// The address in the URL that follows these words of its output.
    pub(crate) async fn address_after(&self, words: &str) -> SocketAddr {
        let line = self.says(words).await;
        let url = line.split_once("://").unwrap().1;
        url.split([' ', '/']).next().unwrap().parse().unwrap()
    }

    /// Waits for a line of output with these words.
    pub(crate) async fn says(&self, words: &str) -> String {
        let find = || self.output.lock().lines().find(|line| line.contains(words)).map(Into::into);
        eventually(&format!("weir says {words:?}"), async || find().is_some()).await;
        find().unwrap()
    }

    pub(crate) fn has_said(&self, words: &str) -> bool {
        self.output.lock().contains(words)
    }

    pub(crate) fn rewrite(&self, rest: &str) {
        write_policy(&self.folder, rest);
    }

    pub(crate) async fn connect(&self) -> Client {
        Client::connect(self.address).await
    }

    pub(crate) async fn get(&self, path: &str) -> Answer {
        self.connect().await.get(path).await
    }

    pub(crate) async fn ask(&self, line: &str, headers: &str, body: &str) -> Answer {
        self.connect().await.ask(line, headers, body).await
    }

    pub(crate) fn signal(&self, name: &str) {
        process::signal(self.process.id(), name).unwrap();
    }

    pub(crate) async fn exit_status(&mut self) -> ExitStatus {
        eventually("weir exits", async || self.process.has_exited()).await;
        self.process.wait().unwrap()
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn peak_kilobytes(&self) -> u64 {
        process::kibibytes(self.process.id(), "VmHWM").unwrap()
    }
}

fn write_policy(folder: &TempDir, rest: &str) {
    let threads = if rest.contains("threads =") { "" } else { "gateway.threads = 1" };
    let policy = format!("gateway.listen = '127.0.0.1:0'\n{threads}\n{rest}\n");
    std::fs::write(folder.path().join("next"), policy).unwrap();
    std::fs::rename(folder.path().join("next"), folder.path().join("weir.toml")).unwrap();
}

fn collect(pipe: impl Read + Send + 'static, output: &Arc<Mutex<String>>) {
    let output = output.clone();
    std::thread::spawn(move || {
        for line in BufReader::new(pipe).lines().map_while(Result::ok) {
            output.lock().push_str(&(line + "\n"));
        }
    });
}

impl Drop for Weir {
    fn drop(&mut self) {
        self.process.end();
        let output = self.output.lock();
        if std::thread::panicking() {
            eprintln!("weir said:\n{output}");
        } else {
            assert!(!output.contains("panicked"), "{output}");
        }
    }
}
