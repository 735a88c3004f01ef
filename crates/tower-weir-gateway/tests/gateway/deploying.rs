//! Signals, and replacing gateways and upstreams under steady traffic.

use std::cell::Cell;
use std::net::SocketAddr;
use std::process::{Command, Stdio};

use futures_util::future::join_all;
use tempfile::TempDir;
use tower_weir_testkit::process::{self, Process};

use crate::harness::{Client, Port, Weir, command, echo, eventually, nginx, pause, program};

#[tokio::test]
async fn sighup_reloads_sigusr1_does_nothing_and_sigquit_drains() {
    let mut weir = Weir::to(&crate::streams::mirror().await).await;
    let mut busy = weir.connect().await;
    busy.send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\n").await;
    assert_eq!(busy.head().await.status, 200);
    for signal in ["USR1", "USR2", "HUP"] {
        weir.signal(signal);
    }
    weir.says("reloaded").await;
    weir.signal("QUIT");
    weir.says("draining").await;
    busy.send("ok").await;
    assert_eq!(busy.rest().await, "ok");
    assert_eq!(weir.exit_status().await.code(), Some(0));
}

#[tokio::test]
async fn during_the_drain_delay_health_fails_and_requests_are_served() {
    let settings = "gateway.admin = 0\ngateway.drain_delay = '1h'";
    let mut weir = Weir::run(&format!("{settings}\nroute = [{{ respond.status = 200 }}]")).await;
    let mut admin = Client::connect(weir.address_after("admin page").await).await;
    assert_eq!(admin.get("/healthz").await.status, 200);
    weir.signal("TERM");
    weir.says("stopping in").await;
    assert_eq!(admin.get("/healthz").await.status, 503);
    let answer = weir.get("/").await;
    assert_eq!((answer.status, answer.header("connection")), (200, Some("close")));
    weir.signal("TERM");
    assert_eq!(weir.exit_status().await.code(), Some(0));
}

/// Keeps four clients busy for as long as `roll` runs. Every answer must be a 200.
async fn under_traffic(address: SocketAddr, line: &str, body: &str, roll: impl Future) {
    let is_done = Cell::new(false);
    let client = async |_| {
        let mut client = Client::connect(address).await;
        while !is_done.get() {
            let answer = client.ask(line, "", body).await;
            assert_eq!(answer.status, 200, "{answer:?}");
            pause(2).await;
        }
    };
    let rolling = async {
        roll.await;
        is_done.set(true);
    };
    tokio::join!(join_all((0..4).map(client)), rolling);
}

/// Asks gunicorn to stop when it is dropped, as a kill would leave its workers behind.
struct Gunicorn(Process);

impl Gunicorn {
    async fn start(port: &Port, worker: &str) -> Self {
        let mut gunicorn = Command::new(program("gunicorn"));
        gunicorn.args(["-k", worker, "-w", "2", "-b", &port.address.to_string()]);
        Self(port.start(gunicorn.arg("wsgiref.simple_server:demo_app").stderr(Stdio::null())).await)
    }

    async fn stop(&mut self) {
        process::signal(self.0.id(), "TERM").unwrap();
        eventually("gunicorn exits", async || self.0.has_exited()).await;
    }
}

impl Drop for Gunicorn {
    fn drop(&mut self) {
        if !self.0.has_exited() && process::signal(self.0.id(), "QUIT").is_ok() {
            _ = self.0.wait();
        }
    }
}

#[tokio::test]
async fn rolling_gunicorn_loses_no_get() {
    for worker in ["sync", "gthread"] {
        let ports = [Port::reserve(), Port::reserve()];
        let mut servers = join_all(ports.iter().map(|port| Gunicorn::start(port, worker))).await;
        let urls = ports.each_ref().map(|port| port.address.to_string());
        let weir = Weir::route(&format!("upstream = {urls:?}")).await;
        under_traffic(weir.address, "GET /", "", async {
            for (server, port) in servers.iter_mut().zip(&ports) {
                server.stop().await;
                *server = Gunicorn::start(port, worker).await;
            }
        })
        .await;
    }
}

#[tokio::test]
async fn rolling_two_gateways_behind_nginx_loses_no_post() {
    let upstream = echo().await;
    let start = async |port: &Port| {
        let folder = TempDir::new().unwrap();
        let policy = format!(
            "gateway = {{ listen = '{}', threads = 1, drain_delay = '200ms' }}
             route = [{{ upstream = '{upstream}' }}]",
            port.address
        );
        std::fs::write(folder.path().join("weir.toml"), policy).unwrap();
        let mut weir = command();
        weir.arg("run").current_dir(&folder);
        Weir::start(folder, weir).await
    };
    let (ports, edge) = ([Port::reserve(), Port::reserve()], Port::reserve());
    let mut gateways = join_all(ports.iter().map(&start)).await;
    let config = format!(
        "upstream weir {{ server {} max_fails=0; server {} max_fails=0; keepalive 8; }}
         server {{
            listen {}; keepalive_requests 1000000;
            location / {{ proxy_pass http://weir; proxy_http_version 1.1; proxy_set_header Connection ''; }}
         }}",
        ports[0].address, ports[1].address, edge.address
    );
    let folder = TempDir::new().unwrap();
    let _nginx = edge.start(&mut nginx(folder.path(), &config)).await;
    under_traffic(edge.address, "POST /", "order", async {
        for at in [0, 1, 0, 1] {
            gateways[at].signal("TERM");
            assert_eq!(gateways[at].exit_status().await.code(), Some(0));
            gateways[at] = start(&ports[at]).await;
        }
    })
    .await;
}

#[test]
fn the_sidecars_policy_is_sound() {
    let manifest = include_str!("../../../../deploy/sidecar.yaml");
    let (policy, _) = manifest.split_once("weir.toml: |").unwrap().1.split_once("---").unwrap();
    let findings = tower_weir_gateway::check(&policy.parse().unwrap()).unwrap();
    assert!(findings.warnings.is_empty() && findings.unreachable.is_empty(), "{findings:?}");
}
