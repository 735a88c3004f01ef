//! The store's settings.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use redis::{ConnectionAddr, ConnectionInfo, RedisConnectionInfo};
use tower_weir_core::BuildError;

use crate::connector::Connector;
use crate::discovery::Sentinel;
use crate::layout::Layout;
use crate::registry::Registry;
use crate::tls::{Identity, Pem, Tls};
use crate::{OnOutage, RedisStore};

const MAX_TIMEOUT: Duration = Duration::from_secs(60);

/// The checked settings, and what else stays the same wherever the store's tasks run.
pub(crate) struct Config {
    /// The servers in the URLs.
    pub(crate) seeds: Vec<ConnectionAddr>,
    pub(crate) sentinel: Option<Sentinel>,
    pub(crate) connector: Connector,
    pub(crate) layout: Layout,
    pub(crate) timeout: Duration,
    pub(crate) max_pending: usize,
    pub(crate) registry: Registry,
}

/// Settings for a [`RedisStore`].
///
/// ```
/// # use tower_weir_redis::RedisStore;
/// let redis = RedisStore::builder("redis://sentinel-1:26379")
///     .url("redis://sentinel-2:26379")
///     .sentinel("main")
///     .instances(6)
///     .build()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
#[must_use]
pub struct RedisStoreBuilder {
    urls: Vec<String>,
    sentinel: Option<String>,
    sentinel_username: Option<String>,
    sentinel_password: Option<String>,
    ca_certificates: Option<Pem>,
    client_certificate: Option<Identity>,
    prefix: String,
    timeout: Duration,
    max_pending: usize,
    on_outage: OnOutage,
    instances: u64,
}

impl RedisStoreBuilder {
    pub(crate) fn new(url: String) -> Self {
        Self {
            urls: vec![url],
            sentinel: None,
            sentinel_username: None,
            sentinel_password: None,
            ca_certificates: None,
            client_certificate: None,
            prefix: "weir".into(),
            timeout: Duration::from_millis(100),
            max_pending: 50_000,
            on_outage: OnOutage::default(),
            instances: 1,
        }
    }

    /// Adds another node of the Cluster, or another Sentinel. The first URL's user, password and
    /// database apply to all.
    pub fn url(mut self, url: impl Into<String>) -> Self {
        self.urls.push(url.into());
        self
    }

    /// Makes the URLs those of Sentinels that watch the primary of this name. Their user, password
    /// and database are the primary's.
    pub fn sentinel(self, primary: impl Into<String>) -> Self {
        Self { sentinel: Some(primary.into()), ..self }
    }

    /// The ACL user on the Sentinels themselves.
    pub fn sentinel_username(self, username: impl Into<String>) -> Self {
        Self { sentinel_username: Some(username.into()), ..self }
    }

    /// The password of the Sentinels themselves.
    pub fn sentinel_password(self, password: impl Into<String>) -> Self {
        Self { sentinel_password: Some(password.into()), ..self }
    }

    /// Trusts these authorities, in PEM, in place of the system's.
    pub fn ca_certificates(self, pem: impl Into<Vec<u8>>) -> Self {
        Self { ca_certificates: Some(Pem::Bytes(pem.into())), ..self }
    }

    /// As [`ca_certificates`](Self::ca_certificates), from a file that is read for each connection.
    pub fn ca_certificates_file(self, path: impl Into<PathBuf>) -> Self {
        Self { ca_certificates: Some(Pem::File(path.into())), ..self }
    }

    /// Shows this certificate chain to the servers. It and its key are in PEM.
    pub fn client_certificate(self, chain: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        let identity = Identity { chain: Pem::Bytes(chain.into()), key: Pem::Bytes(key.into()) };
        Self { client_certificate: Some(identity), ..self }
    }

    /// As [`client_certificate`](Self::client_certificate), from files that are read for each
    /// connection, so that a renewed certificate is used.
    pub fn client_certificate_files(
        self,
        chain: impl Into<PathBuf>,
        key: impl Into<PathBuf>,
    ) -> Self {
        let identity = Identity { chain: Pem::File(chain.into()), key: Pem::File(key.into()) };
        Self { client_certificate: Some(identity), ..self }
    }

    /// What every key's name begins with, `weir` by default.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self { prefix: prefix.into(), ..self }
    }

    /// The longest that a request waits for Redis, 100 ms by default.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// How many decisions may wait for one server, 50,000 by default. More are refused with 503,
    /// or pass under [`OnOutage::Allow`].
    pub fn max_pending(self, max_pending: usize) -> Self {
        Self { max_pending, ..self }
    }

    /// What limits do while Redis cannot be reached. By default each instance enforces its share.
    pub fn on_outage(self, on_outage: OnOutage) -> Self {
        Self { on_outage, ..self }
    }

    /// How many instances to assume until Redis has counted them, 1 by default.
    pub fn instances(self, instances: u64) -> Self {
        Self { instances, ..self }
    }

    /// The store, or the setting that cannot work. It needs no runtime and does not connect.
    pub fn build(self) -> Result<RedisStore, BuildError> {
        let infos = self.urls.iter().map(|url| parse(url)).collect::<Result<Vec<_>, _>>()?;
        let seeds: Vec<_> = infos.iter().map(|info| info.addr().clone()).collect();
        let login = infos[0].redis_settings().clone();
        let secure = is_secure(&self.urls[0]);
        self.check(secure)?;
        let hosts = seeds.iter().filter_map(host_of).map(String::from).collect();
        let tls = secure.then(|| Tls::new(self.ca_certificates, self.client_certificate, hosts));
        let tls = tls.transpose()?;

        let mut sentinel_login = RedisConnectionInfo::default();
        if let Some(username) = &self.sentinel_username {
            sentinel_login = sentinel_login.set_username(username);
        }
        if let Some(password) = &self.sentinel_password {
            sentinel_login = sentinel_login.set_password(password);
        }
        let sentinel = self.sentinel.map(|primary| Sentinel {
            primary,
            connector: Connector::new(tls.clone(), sentinel_login, self.timeout),
        });
        let config = Config {
            seeds,
            sentinel,
            connector: Connector::new(tls, login, self.timeout),
            layout: Layout::new(&self.prefix)?,
            timeout: self.timeout,
            max_pending: self.max_pending,
            registry: Registry::new(),
        };
        Ok(RedisStore::with_config(config, self.on_outage, self.instances))
    }

    fn check(&self, secure: bool) -> Result<(), BuildError> {
        let needs_tls = "it needs a URL that begins with rediss://";
        let needs_sentinel = "it needs `sentinel`, the name of the primary";
        let no_sentinel = self.sentinel.is_none();
        let no_password = self.sentinel_password.is_none();
        let mixed = self.urls.iter().any(|url| is_secure(url) != secure);
        let bad_timeout = self.timeout.is_zero() || self.timeout > MAX_TIMEOUT;
        let mistakes = [
            (mixed, "url", "either all URLs use TLS or none"),
            (!secure && self.ca_certificates.is_some(), "ca_certificates", needs_tls),
            (!secure && self.client_certificate.is_some(), "client_certificate", needs_tls),
            (no_sentinel && !no_password, "sentinel_password", needs_sentinel),
            (
                no_password && self.sentinel_username.is_some(),
                "sentinel_username",
                "it needs `sentinel_password`",
            ),
            (bad_timeout, "timeout", "it must be above zero and at most a minute"),
            (self.max_pending == 0, "max_pending", "it must be at least 1"),
            (self.instances == 0, "instances", "it must be at least 1"),
        ];
        match mistakes.into_iter().find(|&(made, ..)| made) {
            Some((_, setting, problem)) => Err(BuildError::new(setting, problem)),
            None => Ok(()),
        }
    }
}

fn is_secure(url: &str) -> bool {
    let scheme = url.trim().split("://").next().unwrap_or_default();
    ["rediss", "valkeys"].iter().any(|secure| scheme.eq_ignore_ascii_case(secure))
}

/// No error quotes the URL, which may hold a password.
fn parse(url: &str) -> Result<ConnectionInfo, BuildError> {
    let fail = |problem: &str| BuildError::new("url", problem);
    let expected = "it must begin with redis://, rediss://, valkey://, valkeys:// or unix://";
    let (scheme, rest) = url.trim().split_once("://").ok_or_else(|| fail(expected))?;
    let login = rest.rsplit_once('@').map_or("", |(login, _)| login);
    if login.contains(['/', '?', '#']) && !scheme.ends_with("unix") {
        return Err(fail("in a user or password, write / as %2F, ? as %3F and # as %23"));
    }
    if rest.ends_with("#insecure") {
        return Err(fail("certificates are always checked: give yours to `ca_certificates`"));
    }
    // TLS is ours to do, so the redis crate is shown a plain URL.
    let scheme = if is_secure(url) { "redis" } else { scheme };
    let info: Option<ConnectionInfo> = format!("{scheme}://{rest}").parse().ok();
    // Errors name the host, so `host,password=secret` must not pass for one.
    let is_host = |host: &str| host.chars().all(|it| it.is_alphanumeric() || ".-_:".contains(it));
    info.filter(|info| host_of(info.addr()).is_none_or(is_host)).ok_or_else(|| {
        fail("it is not of the form redis://user:password@host:6379/0, with a host to connect to")
    })
}

fn host_of(address: &ConnectionAddr) -> Option<&str> {
    if let ConnectionAddr::Tcp(host, _) = address { Some(host) } else { None }
}

impl fmt::Debug for RedisStoreBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisStoreBuilder").field("prefix", &self.prefix).finish_non_exhaustive()
    }
}
