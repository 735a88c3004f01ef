//! Webhooks over TLS. A process reads its roots once, so the sender is a process of its own.

use std::sync::Arc;

use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;
use tokio::process::Command;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tower_weir::{EventKind, Monitor, Webhook, WebhookFormat};

use crate::support::PATIENCE;

const URL_TO_POST_TO: &str = "WEIR_TEST_WEBHOOK";

#[tokio::test]
async fn only_a_trusted_certificate_for_the_right_name_gets_the_alert() {
    if let Ok(url) = std::env::var(URL_TO_POST_TO) {
        let source = Monitor::new().source("weir.toml");
        source.replace([], [Webhook::new(&url, WebhookFormat::Json).unwrap()]);
        source.report(&EventKind::ReloadFailed { cause: "line 3".into() });
        return tokio::time::sleep(PATIENCE).await;
    }
    assert!(received("127.0.0.1", true).await.unwrap().starts_with("POST /hook HTTP/1.1"));
    assert_eq!(received("127.0.0.1", false).await, None);
    assert_eq!(received("elsewhere.test", true).await, None);
}

/// The start of what a server with a certificate for `name` is sent, if its handshake succeeds.
async fn received(name: &str, is_trusted: bool) -> Option<String> {
    let [ours, other] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed([name.into()]).unwrap());
    let roots = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&roots, if is_trusted { ours.cert.pem() } else { other.cert.pem() }).unwrap();
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange")]
    let config = ServerConfig::builder().with_no_client_auth();
    let config = config.with_single_cert(vec![ours.cert.into()], ours.signing_key.into()).unwrap();

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let _sender = Command::new(std::env::current_exe().unwrap())
        .arg("tls::only_a_trusted")
        .env(URL_TO_POST_TO, format!("https://{}/hook", listener.local_addr().unwrap()))
        .env("SSL_CERT_FILE", roots.path())
        .stdout(std::process::Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let (socket, _) = timeout(PATIENCE, listener.accept()).await.unwrap().unwrap();
    let mut stream = TlsAcceptor::from(Arc::new(config)).accept(socket).await.ok()?;
    let mut start = [0; 32];
    stream.read_exact(&mut start).await.unwrap();
    Some(String::from_utf8_lossy(&start).into())
}
