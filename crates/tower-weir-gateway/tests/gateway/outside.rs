//! curl as the client and nginx as the upstream, with and without TLS; and grpcio as both.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;
use tower_weir_testkit::process::Process;

use crate::harness::{Port, Weir, command, eventually, nginx, pause, program, write_certificate};

struct Nginx {
    _process: Process,
    plain: SocketAddr,
    tls: SocketAddr,
    folder: TempDir,
}

impl Nginx {
    /// `/file` is 3 MB. Other paths tell the protocol and the host. Idle connections close at once.
    async fn start() -> Self {
        Self::with_certificate(|folder| write_certificate(folder, "nginx")).await
    }

    async fn with_certificate(write: impl FnOnce(&Path)) -> Self {
        let folder = TempDir::new().unwrap();
        write(folder.path());
        let ports = [Port::reserve(), Port::reserve()];
        let [plain, tls] = ports.each_ref().map(|port| port.address);
        let config = format!(
            "keepalive_timeout 200ms; keepalive_requests 5;
             server {{
                listen {plain}; listen {tls} ssl http2; root .; gzip on; gzip_types *;
                gzip_proxied any; ssl_certificate nginx.pem; ssl_certificate_key nginx.key;
                location = /file {{}}
                location / {{ return 200 '$server_protocol $host'; }}
             }}"
        );
        fs::write(folder.path().join("file"), Self::file()).unwrap();
        let process = ports[1].start(&mut nginx(folder.path(), &config)).await;
        Self { _process: process, plain, tls, folder }
    }

    fn file() -> String {
        (0..500_000).map(|line| format!("{:05}\n", line % 99_991)).collect()
    }

    fn verified(&self) -> String {
        let ca = self.folder.path().join("nginx.pem");
        format!("upstream = 'https://localhost:{}'\nca = {ca:?}", self.tls.port())
    }
}

fn curl(folder: &Path, arguments: &[&str]) -> Option<String> {
    let mut curl = Command::new(program("curl"));
    curl.args(["--fail", "--noproxy", "*", "--max-time", "60"]).args(arguments);
    let output = curl.current_dir(folder).output().unwrap();
    output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
}

async fn with_tls(route: &str) -> Weir {
    let folder = TempDir::new().unwrap();
    write_certificate(folder.path(), "weir");
    let policy =
        format!("gateway.tls = {{ cert = 'weir.pem', key = 'weir.key' }}\n[[route]]\n{route}");
    Weir::run_in(folder, command(), &policy).await
}

#[tokio::test]
async fn a_file_arrives_whole_in_every_protocol() {
    let nginx = Nginx::start().await;
    let (plain, tls) = (format!("upstream = 'http://{}'", nginx.plain), nginx.verified());
    for route in [plain, format!("{tls}\nprotocol = 'http2'"), tls] {
        let weir = with_tls(&route).await;
        let url = format!("https://localhost:{}/file", weir.address.port());
        for (flag, version) in [("--http1.1", "1.1"), ("--http2", "2")] {
            for encoding in ["--compressed", "--no-compressed"] {
                let arguments =
                    ["--cacert", "weir.pem", flag, encoding, "-w", "%{http_version}", &url];
                let got = curl(weir.folder.path(), &arguments);
                assert!(got == Some(Nginx::file() + version), "{route} {flag} {encoding}");
            }
        }
    }
}

#[tokio::test]
async fn an_upstream_is_verified() {
    let nginx = Nginx::start().await;
    assert_eq!(Weir::route(&nginx.verified()).await.get("/").await.body, "HTTP/1.1 localhost");

    let wrong_name = nginx.verified().replace("localhost", "127.0.0.1");
    write_certificate(nginx.folder.path(), "other");
    let wrong_authority = nginx.verified().replace("nginx.pem", "other.pem");
    for route in [wrong_name, wrong_authority] {
        let weir = Weir::route(&route).await;
        assert_eq!(weir.get("/").await.status, 502);
        weir.says("invalid peer certificate").await;
    }
}

#[tokio::test]
async fn nginx_closing_its_connections_causes_no_502() {
    let nginx = Nginx::start().await;
    let (plain, tls) = (format!("upstream = 'http://{}'", nginx.plain), nginx.verified());
    for route in [plain, format!("{tls}\nprotocol = 'http2'"), tls] {
        let weir = Weir::route(&route).await;
        let mut client = weir.connect().await;
        for _ in 0..30 {
            assert_eq!(client.get("/").await.status, 200, "{route}");
        }
        assert_eq!(client.get("/").await.status, 200, "{route}");
        pause(500).await;
        assert_eq!(client.ask("POST /", "", "x").await.status, 200, "{route}");
    }
}

#[tokio::test]
async fn a_renewed_certificate_is_served_without_a_restart() {
    let weir = with_tls("respond.body = 'hi'").await;
    let url = format!("https://localhost:{}/", weir.address.port());
    let is_trusted = || curl(weir.folder.path(), &["--cacert", "weir.pem", &url]).is_some();
    assert!(is_trusted());
    write_certificate(weir.folder.path(), "weir");
    eventually("the new one is served", async || is_trusted()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_upstream_hears_that_the_client_used_tls() {
    let weir = with_tls(&format!("upstream = '{}'", crate::harness::echo().await)).await;
    let url = format!("https://localhost:{}/", weir.address.port());
    let seen = curl(weir.folder.path(), &["--cacert", "weir.pem", &url]).unwrap();
    assert!(seen.contains("x-forwarded-proto: https"), "{seen}");
}

#[tokio::test]
async fn a_certificate_from_openssl_req_is_its_own_authority_for_its_own_name() {
    for names in ["-subj /CN=localhost", "-subj /CN=other -addext subjectAltName=DNS:localhost"] {
        let nginx = Nginx::with_certificate(|folder| {
            let request = "req -x509 -newkey rsa:2048 -nodes -keyout nginx.key -out nginx.pem";
            let mut openssl = Command::new(program("openssl"));
            openssl.args(request.split(' ')).args(names.split(' ')).current_dir(folder);
            assert!(openssl.output().unwrap().status.success());
        })
        .await;
        assert_eq!(Weir::route(&nginx.verified()).await.get("/").await.status, 200, "{names}");
        let wrong_name = nginx.verified().replace("localhost", "127.0.0.1");
        assert_eq!(Weir::route(&wrong_name).await.get("/").await.status, 502, "{names}");
    }
}

#[tokio::test]
async fn grpcio_works_on_both_sides() {
    // Debian's `python3-grpcio` is for the system's Python, whatever else is on the path.
    let grpcio = |role: &str, address: SocketAddr| {
        let mut python = Command::new("/usr/bin/python3");
        python.args(["-c", include_str!("grpcio.py"), role, &address.to_string()]);
        python
    };
    let port = Port::reserve();
    let server = port.start(&mut grpcio("serve", port.address)).await;
    let weir = Weir::to(&port.address.to_string()).await;
    let client = grpcio("call", weir.address).arg(server.id().to_string()).output().unwrap();
    assert!(client.status.success(), "{}", String::from_utf8_lossy(&client.stderr));
}
