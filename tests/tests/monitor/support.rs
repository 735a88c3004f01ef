//! Traffic for watched layers, and the programs that read a monitor.

use std::process::Stdio;
use std::time::Duration;

use axum::Router;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::timeout;
use tower::Layer;
use tower_weir::ConcurrencyLayer;
use tower_weir_tests::{admitted, fetch, get, handler, status, text};

/// Long enough for a busy machine. Only a failing test waits for it.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// A limit of `max` requests at once. With 0 it refuses everything.
pub(crate) fn limit(name: &str, max: usize) -> ConcurrencyLayer {
    ConcurrencyLayer::builder(max).name(name).build().unwrap()
}

/// Sends `count` requests through `layer`, one after another.
pub(crate) async fn drive(layer: &ConcurrencyLayer, count: usize) {
    admitted(&layer.layer(handler()), count, || get("/", &[])).await;
}

/// Sends `count` requests for `path`, and gives the last one's status.
pub(crate) async fn call(app: &Router, path: &str, count: usize) -> u16 {
    admitted(app, count - 1, || get(path, &[])).await;
    status(app, get(path, &[])).await
}

pub(crate) async fn read(url: &str) -> String {
    text(fetch(url).await).await
}

pub(crate) fn assert_has(text: &str, lines: &[&str]) {
    for line in lines {
        assert!(text.lines().any(|it| it == *line), "no line {line} in:\n{text}");
    }
}

pub(crate) async fn next<T>(channel: &mut UnboundedReceiver<T>) -> T {
    timeout(PATIENCE, channel.recv()).await.expect("no alert came").unwrap()
}

/// Waits until `look` gives text that holds `wanted`, and returns that text.
pub(crate) async fn until_it_has(wanted: &str, mut look: impl AsyncFnMut() -> String) -> String {
    let start = tokio::time::Instant::now();
    loop {
        let text = look().await;
        if text.contains(wanted) {
            return text;
        }
        assert!(start.elapsed() < PATIENCE, "{wanted:?} never appeared in:\n{text}");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// A command for a program on PATH, with pipes for its input and output.
pub(crate) fn program(name: &str) -> Command {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&path).map(|it| it.join(name)).find(|it| it.is_file());
    let missing = || panic!("{name} is not on PATH: run the tests with scripts/test");
    let mut command = Command::new(found.unwrap_or_else(missing));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    command
}

/// Starts a server of the Prometheus family on a port of its choosing, which its log gives.
pub(crate) async fn start(command: &mut Command) -> (Child, String) {
    let mut child = command.arg("--web.listen-address=127.0.0.1:0").spawn().unwrap();
    let mut log = BufReader::new(child.stderr.take().unwrap()).lines();
    let mut seen = String::new();
    while let Some(line) = log.next_line().await.unwrap() {
        if let Some((_, address)) = line.split_once("\"Listening on\" address=") {
            tokio::spawn(async move { while let Ok(Some(_)) = log.next_line().await {} });
            return (child, format!("http://{}", address.split(' ').next().unwrap()));
        }
        seen += &line;
    }
    panic!("the server did not start: {seen}");
}
