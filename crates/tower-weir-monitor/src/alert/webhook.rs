//! Where alerts are posted. The URL is often the secret, so no message ever quotes it.

use std::error::Error;
use std::fmt;
use std::sync::LazyLock;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER, USER_AGENT};
use http::{Request, StatusCode, Uri};
use http_body_util::Full;
use hyper_rustls::{ConfigBuilderExt, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use percent_encoding::percent_decode_str;
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, WantsVerifier};
use tower_weir_core::BuildError;

use super::WebhookFormat;
use super::delivery::Failure;

/// A URL that is sent alerts, by [`Monitor::alert_to`](crate::Monitor::alert_to).
///
/// ```
/// # use tower_weir_monitor::{Monitor, Webhook, WebhookFormat};
/// let pager = Webhook::new("http://127.0.0.1:9093", WebhookFormat::Alertmanager)?;
/// Monitor::new().alert_to(pager.refused_share(0.9)?);
/// # Ok::<(), tower_weir_core::BuildError>(())
/// ```
#[derive(Clone)]
pub struct Webhook {
    url: Uri,
    authorization: Option<String>,
    tls: ClientConfig,
    pub(super) format: WebhookFormat,
    pub(super) refused_share: Option<f64>,
}

impl Webhook {
    /// A webhook at an `http` or `https` URL.
    ///
    /// `user:password@` in the URL is sent as basic authentication. An Alertmanager URL needs no
    /// `/api/v2/alerts`. Certificates are checked against the system's roots, or `SSL_CERT_FILE`.
    pub fn new(url: &str, format: WebhookFormat) -> Result<Self, BuildError> {
        let (url, authorization) = parse(url, format).map_err(|it| BuildError::new("url", it))?;
        let tls = if url.scheme_str() == Some("https") {
            SYSTEM_TRUST.clone()?
        } else {
            tls_builder().with_root_certificates(RootCertStore::empty()).with_no_client_auth()
        };
        Ok(Self { url, authorization, tls, format, refused_share: None })
    }

    /// Alerts this webhook when a rule refuses more than this share of its requests, from 0 to 1.
    pub fn refused_share(mut self, share: f64) -> Result<Self, BuildError> {
        self.refused_share = Some(BuildError::check_share("refused_share", share)?);
        Ok(self)
    }

    pub(super) fn has_receiver_of(&self, other: &Self) -> bool {
        (&self.url, &self.authorization, self.format)
            == (&other.url, &other.authorization, other.format)
    }

    /// Alerts are rare, so each post opens a new connection rather than risk a stale one.
    pub(super) async fn post(&self, body: Bytes) -> Result<(), Failure> {
        let tls = HttpsConnectorBuilder::new().with_tls_config(self.tls.clone());
        let client = Client::builder(TokioExecutor::new())
            .pool_max_idle_per_host(0)
            .build(tls.https_or_http().enable_http1().build());
        let mut request = Request::post(&self.url)
            .header(CONTENT_TYPE, "application/json")
            .header(USER_AGENT, concat!("tower-weir/", env!("CARGO_PKG_VERSION")));
        if let Some(authorization) = &self.authorization {
            request = request.header(AUTHORIZATION, authorization);
        }
        let request = request.body(Full::new(body)).map_err(|error| self.failure(&error))?;
        let response = client.request(request).await.map_err(|error| self.failure(&error))?;

        let status = response.status();
        if status.is_success() {
            return Ok(());
        }
        let is_transient = status.is_server_error()
            || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS);
        let asked = response.headers().get(RETRY_AFTER);
        let seconds = asked.and_then(|value| value.to_str().ok()?.parse().ok()).unwrap_or(0);
        Err(Failure {
            cause: format!("it answered {status}"),
            retry_after: is_transient.then(|| Duration::from_secs(seconds)),
        })
    }

    fn failure(&self, mut error: &dyn Error) -> Failure {
        while let Some(cause) = error.source() {
            error = cause;
        }
        // rustls quotes the expected host name, which is part of the secret URL.
        let host = self.url.host().unwrap_or_default();
        Failure::transient(error.to_string().replace(&format!("{host:?}"), "of the webhook"))
    }
}

impl fmt::Debug for Webhook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Webhook").field("format", &self.format).finish_non_exhaustive()
    }
}

static SYSTEM_TRUST: LazyLock<Result<ClientConfig, BuildError>> = LazyLock::new(|| {
    let roots = tls_builder().with_native_roots().map_err(|_| {
        let problem = "it is https, and the system has no root certificates: install \
                       ca-certificates, or set SSL_CERT_FILE";
        BuildError::new("url", problem)
    })?;
    Ok(roots.with_no_client_auth())
});

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds without aws-lc")]
fn tls_builder() -> ConfigBuilder<ClientConfig, WantsVerifier> {
    ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
        .with_safe_default_protocol_versions()
        .expect("ring supports the default versions of TLS")
}

/// The URL to post to, and the `Authorization` that its user and password stand for.
fn parse(url: &str, format: WebhookFormat) -> Result<(Uri, Option<String>), String> {
    const ALERTS_PATH: &str = "/api/v2/alerts";
    let malformed = |error: &dyn Error| format!("it is not a URL ({error})");
    let no_scheme = "it must begin with https:// or http://";
    let url = url.trim();
    if !url.contains("://") {
        return Err(no_scheme.into());
    }
    let url: Uri = url.parse().map_err(|error| malformed(&error))?;
    let scheme = url.scheme_str().filter(|it| matches!(*it, "http" | "https")).ok_or(no_scheme)?;
    let authority = url.authority().map_or("", |authority| authority.as_str());
    let (user, address) = authority.rsplit_once('@').unwrap_or(("", authority));
    let host = url.host().filter(|host| !host.is_empty()).ok_or("it has no host")?;
    if address.len() > host.len() + 1 && url.port().is_none() {
        return Err("its port is not a number up to 65535".into());
    }

    let mut target = url.path().to_owned();
    if format == WebhookFormat::Alertmanager {
        let base = target.trim_end_matches('/').trim_end_matches(ALERTS_PATH);
        target = format!("{base}{ALERTS_PATH}");
    }
    if let Some(query) = url.query() {
        target = format!("{target}?{query}");
    }
    let authorization = (!user.is_empty()).then(|| {
        let colon = if user.contains(':') { "" } else { ":" };
        let pair: Vec<u8> = percent_decode_str(user).chain(colon.bytes()).collect();
        format!("Basic {}", BASE64_STANDARD.encode(pair))
    });
    let url = Uri::builder().scheme(scheme).authority(address).path_and_query(target).build();
    Ok((url.map_err(|error| malformed(&error))?, authorization))
}

#[cfg(test)]
mod tests {
    use super::WebhookFormat::{Alertmanager, Json};
    use super::*;

    #[test]
    fn urls_are_taken_as_people_write_them() {
        for (written, format, meant) in [
            (" HTTP://example.test/a?b=c\r\n", Json, "http://example.test/a?b=c"),
            ("http://[::1]:9000", Json, "http://[::1]:9000/"),
            ("http://am.test:9093", Alertmanager, "http://am.test:9093/api/v2/alerts"),
            ("http://am.test/am/", Alertmanager, "http://am.test/am/api/v2/alerts"),
            ("http://am.test/api/v2/alerts/", Alertmanager, "http://am.test/api/v2/alerts"),
        ] {
            assert_eq!(parse(written, format), Ok((Uri::from_static(meant), None)));
        }
    }

    #[test]
    fn a_user_and_password_leave_the_url() {
        let (url, authorization) = parse("https://ops:p%40ss@example.test/", Json).unwrap();
        assert_eq!(url, "https://example.test/");
        assert_eq!(authorization.unwrap(), format!("Basic {}", BASE64_STANDARD.encode("ops:p@ss")));
    }

    #[test]
    fn a_mistake_is_named_without_the_url() {
        for (url, problem) in [
            ("", "must begin with"),
            ("example.test/secret", "must begin with"),
            ("ftp://example.test/secret", "must begin with"),
            ("http://:80/secret", "no host"),
            ("http://example.test:99999/secret", "port"),
            ("http://example.test/a secret", "not a URL"),
        ] {
            let error = Webhook::new(url, Json).unwrap_err().to_string();
            assert!(error.contains(problem) && !error.contains("secret"), "{url}: {error}");
        }
        let webhook = Webhook::new("http://secret:secret@secret.test/secret", Json).unwrap();
        assert!(!format!("{webhook:?}").contains("secret"));
    }
}
