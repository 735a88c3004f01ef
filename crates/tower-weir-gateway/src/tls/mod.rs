//! TLS to clients and to upstreams, on rustls with ring.

mod verify;

use std::io;
use std::path::Path;
use std::sync::Arc;

use arc_swap::ArcSwap;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, client};

pub(crate) use self::verify::Authorities;

const HTTP1: &[u8] = b"http/1.1";
const HTTP2: &[u8] = b"h2";

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds without aws-lc")]
fn provider() -> CryptoProvider {
    ring::default_provider()
}

/// The certificate that clients are shown. It can be replaced while the server runs.
#[derive(Debug)]
pub(crate) struct ServerCertificate(ArcSwap<CertifiedKey>);

impl ServerCertificate {
    pub(crate) fn read(certificate: &Path, key: &Path) -> Result<Self, String> {
        let chain = read_certificates(certificate)?;
        let secret = PrivateKeyDer::from_pem_file(key)
            .map_err(|error| format!("cannot read a PEM key from {}: {error}", key.display()))?;
        let pair = CertifiedKey::from_der(chain, secret, &provider()).map_err(|error| {
            format!("{} is not a usable key for {}: {error}", key.display(), certificate.display())
        })?;
        Ok(Self(ArcSwap::from_pointee(pair)))
    }

    pub(crate) fn replace(&self, renewed: &Self) {
        self.0.store(renewed.0.load_full());
    }

    pub(crate) fn acceptor(self: Arc<Self>) -> TlsAcceptor {
        let mut config = ServerConfig::builder_with_provider(provider().into())
            .with_safe_default_protocol_versions()
            .expect("ring supports the default versions")
            .with_no_client_auth()
            .with_cert_resolver(self);
        config.alpn_protocols = vec![HTTP2.into(), HTTP1.into()];
        Arc::new(config).into()
    }
}

impl ResolvesServerCert for ServerCertificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.load_full())
    }
}

/// Connects to one upstream and verifies its certificate.
pub(crate) struct Connector {
    name: ServerName<'static>,
    http1: TlsConnector,
    http2: TlsConnector,
}

impl Connector {
    pub(crate) fn new(host: &str, trusted: &Arc<Authorities>) -> Result<Self, String> {
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned())
            .map_err(|_| format!("{host:?} cannot be the name in a certificate"))?;
        let offering = |protocol: &[u8]| {
            let mut config = ClientConfig::builder_with_provider(provider().into())
                .with_safe_default_protocol_versions()
                .expect("ring supports the default versions")
                .dangerous()
                .with_custom_certificate_verifier(trusted.clone())
                .with_no_client_auth();
            config.alpn_protocols = vec![protocol.into()];
            TlsConnector::from(Arc::new(config))
        };
        Ok(Self { name, http1: offering(HTTP1), http2: offering(HTTP2) })
    }

    pub(crate) async fn connect(
        &self,
        tcp: TcpStream,
        is_http2: bool,
    ) -> io::Result<client::TlsStream<TcpStream>> {
        let connector = if is_http2 { &self.http2 } else { &self.http1 };
        connector.connect(self.name.clone(), tcp).await
    }
}

fn read_certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let read = CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    match read {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        Ok(_) => Err(format!("{} holds no PEM certificate", file.display())),
        Err(error) => Err(format!("cannot read {}: {error}", file.display())),
    }
}
