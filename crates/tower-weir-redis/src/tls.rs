//! Certificates, and the TLS handshake.

use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, io};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{CertificateError, ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tower_weir_core::BuildError;

use crate::connector::{BoxError, connect_tcp};

/// Certificates or a key. A file is read for each connection, so that a renewal is followed.
#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Pem {
    Bytes(Vec<u8>),
    File(PathBuf),
}

/// What this client shows to the servers.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Identity {
    pub(crate) chain: Pem,
    pub(crate) key: Pem,
}

#[derive(Clone)]
enum Roots {
    System(Arc<RootCertStore>),
    Given(Pem),
}

#[derive(Clone)]
pub(crate) struct Tls {
    roots: Roots,
    identity: Option<Identity>,
    /// The hosts in the URLs.
    seed_hosts: Vec<String>,
}

impl Tls {
    pub(crate) fn new(
        authorities: Option<Pem>,
        identity: Option<Identity>,
        seed_hosts: Vec<String>,
    ) -> Result<Self, BuildError> {
        let roots = match authorities {
            Some(pem) => Roots::Given(pem),
            None => Roots::System(root_store(rustls_native_certs::load_native_certs().certs)?),
        };
        let tls = Self { roots, identity, seed_hosts };
        tls.connector()?;
        Ok(tls)
    }

    /// Clusters and Sentinels announce IP addresses by default, while certificates name hosts. So a
    /// server at an IP address may also prove that it is one of the hosts in the URLs.
    pub(crate) async fn connect(
        &self,
        host: &str,
        port: u16,
    ) -> Result<TlsStream<TcpStream>, BoxError> {
        let connector = self.connector()?;
        let mut names = vec![ServerName::try_from(host.to_owned())?];
        if let ServerName::IpAddress(_) = names[0] {
            let seeds = self.seed_hosts.iter().filter_map(|it| it.clone().try_into().ok());
            names.extend(seeds.filter(|seed| matches!(seed, ServerName::DnsName(_))));
        }
        let mut names = names.into_iter().peekable();
        loop {
            let name = names.next().ok_or("no name to check the certificate against")?;
            match connector.connect(name, connect_tcp(host, port).await?).await {
                Err(error) if is_for_another_name(&error) && names.peek().is_some() => {}
                result => return Ok(result?),
            }
        }
    }

    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds without aws-lc")]
    fn connector(&self) -> Result<TlsConnector, BuildError> {
        let roots = match &self.roots {
            Roots::System(roots) => roots.clone(),
            Roots::Given(pem) => root_store(pem.certificates("ca_certificates")?)?,
        };
        let config =
            ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
                .with_safe_default_protocol_versions()
                .expect("ring supports the default versions of TLS")
                .with_root_certificates(roots);
        let Some(Identity { chain, key }) = &self.identity else {
            return Ok(Arc::new(config.with_no_client_auth()).into());
        };
        let setting = "client_certificate";
        let key = PrivateKeyDer::from_pem_slice(&key.read("client_key")?).map_err(|_| {
            BuildError::new(setting, "the key is not an unencrypted private key in PEM")
        })?;
        let config = config.with_client_auth_cert(chain.certificates(setting)?, key);
        Ok(Arc::new(config.map_err(|error| BuildError::new(setting, error.to_string()))?).into())
    }
}

impl Pem {
    fn read(&self, setting: &'static str) -> Result<Vec<u8>, BuildError> {
        let bytes = match self {
            Self::Bytes(bytes) => bytes.clone(),
            Self::File(path) => fs::read(path).map_err(|error| {
                BuildError::new(setting, format!("{} cannot be read: {error}", path.display()))
            })?,
        };
        Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
    }

    fn certificates(
        &self,
        setting: &'static str,
    ) -> Result<Vec<CertificateDer<'static>>, BuildError> {
        let parsed: Result<Vec<_>, _> =
            CertificateDer::pem_slice_iter(&self.read(setting)?).collect();
        let found = parsed.ok().filter(|certificates| !certificates.is_empty());
        found.ok_or_else(|| BuildError::new(setting, "it holds no certificate in PEM"))
    }
}

fn root_store(certificates: Vec<CertificateDer<'_>>) -> Result<Arc<RootCertStore>, BuildError> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    if roots.is_empty() {
        let problem = "no usable authority was given, or found on this system";
        return Err(BuildError::new("ca_certificates", problem));
    }
    Ok(Arc::new(roots))
}

fn is_for_another_name(error: &io::Error) -> bool {
    use CertificateError::{NotValidForName, NotValidForNameContext};
    matches!(
        error.get_ref().and_then(|inner| inner.downcast_ref()),
        Some(rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }))
    )
}
