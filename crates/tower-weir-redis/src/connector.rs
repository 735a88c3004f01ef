//! Opening a connection and logging in.

use std::error::Error;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, ConnectionAddr, RedisConnectionInfo, Value};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tower_weir_core::BuildError;

pub(crate) type Failure = Box<dyn Error + Send + Sync>;

pub(crate) const CLOSED: &str = "the connection was closed";

pub(crate) struct Connector {
    tls: Option<TlsConnector>,
    login: RedisConnectionInfo,
    /// How long connecting may take, which is several round trips.
    pub(crate) patience: Duration,
}

/// A connection, which works only while its driver is polled.
pub(crate) struct Link {
    pub(crate) connection: MultiplexedConnection,
    pub(crate) driver: BoxFuture<'static, ()>,
}

/// A certificate chain and its key, in PEM.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Identity {
    pub(crate) chain: Vec<u8>,
    pub(crate) key: Vec<u8>,
}

impl Connector {
    pub(crate) fn new(
        tls: Option<TlsConnector>,
        login: RedisConnectionInfo,
        timeout: Duration,
    ) -> Self {
        let patience =
            (timeout * 6).clamp(Duration::from_secs(1), timeout.max(Duration::from_secs(3)));
        Self { tls, login: login.set_skip_set_lib_name(), patience }
    }

    pub(crate) async fn connect(&self, address: &ConnectionAddr) -> Result<Link, Failure> {
        within(self.patience, self.open(address)).await
    }

    async fn open(&self, address: &ConnectionAddr) -> Result<Link, Failure> {
        let (host, port) = match address {
            ConnectionAddr::Tcp(host, port) => (host.as_str(), *port),
            #[cfg(unix)]
            ConnectionAddr::Unix(path) => {
                return self.log_in(tokio::net::UnixStream::connect(path).await?).await;
            }
            _ => return Err("this kind of address is not supported".into()),
        };
        let stream = TcpStream::connect((host, port)).await?;
        stream.set_nodelay(true)?;
        let Some(tls) = &self.tls else { return self.log_in(stream).await };
        self.log_in(tls.connect(ServerName::try_from(host.to_owned())?, stream).await?).await
    }

    async fn log_in(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> Result<Link, Failure> {
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let (connection, driver) =
            MultiplexedConnection::new_with_config(&self.login, stream, config).await?;
        Ok(Link { connection, driver: Box::pin(driver) })
    }

    /// Words a failure for logs and alerts. A server may quote the password in its error.
    pub(crate) fn describe(&self, address: &ConnectionAddr, failure: impl Display) -> String {
        let failure = failure.to_string();
        match self.login.password().filter(|password| !password.is_empty()) {
            Some(password) => format!("{address}: {}", failure.replace(password, "***")),
            None => format!("{address}: {failure}"),
        }
    }
}

impl Link {
    /// The reply, which may be the server's error.
    pub(crate) async fn call(&mut self, call: &Cmd, timeout: Duration) -> Result<Value, Failure> {
        let reply = async {
            tokio::select! {
                biased;
                reply = self.connection.send_packed_command(call) => Ok(reply?),
                () = &mut self.driver => Err(CLOSED.into()),
            }
        };
        within(timeout, reply).await
    }
}

async fn within<T>(
    timeout: Duration,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    tokio::time::timeout(timeout, work).await.map_err(|_| silence(timeout))?
}

pub(crate) fn silence(timeout: Duration) -> String {
    format!("no answer within {timeout:?}")
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds without aws-lc")]
pub(crate) fn tls_connector(
    authorities: Option<&[u8]>,
    identity: Option<&Identity>,
) -> Result<TlsConnector, BuildError> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match authorities {
        Some(pem) => certificates("ca_certificates", pem)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    if roots.is_empty() {
        let problem = "no usable authority was given, or found on this system";
        return Err(BuildError::new("ca_certificates", problem));
    }
    let config =
        ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
            .with_safe_default_protocol_versions()
            .expect("ring supports the default versions of TLS")
            .with_root_certificates(roots);
    let Some(Identity { chain, key }) = identity else {
        return Ok(Arc::new(config.with_no_client_auth()).into());
    };
    let fail = |problem: String| BuildError::new("client_certificate", problem);
    let key = PrivateKeyDer::from_pem_slice(key);
    let key = key.map_err(|_| fail("the key is not an unencrypted private key in PEM".into()))?;
    let config = config.with_client_auth_cert(certificates("client_certificate", chain)?, key);
    Ok(Arc::new(config.map_err(|error| fail(error.to_string()))?).into())
}

fn certificates(
    setting: &'static str,
    pem: &[u8],
) -> Result<Vec<CertificateDer<'static>>, BuildError> {
    let read: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    let found = read.ok().filter(|certificates| !certificates.is_empty());
    found.ok_or_else(|| BuildError::new(setting, "it holds no certificate in PEM"))
}
