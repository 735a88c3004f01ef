//! Reading keys from a file or a URL. A URL may hold a secret, so no message quotes it.

use std::error::Error;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, USER_AGENT};
use http::uri::Scheme;
use http::{Request, Uri};
use http_body_util::{BodyExt, Empty, Limited};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{Connect, HttpConnector};
use hyper_util::rt::TokioExecutor;

const MAX_SIZE: usize = 1 << 20;
const TIMEOUT: Duration = Duration::from_secs(10);

type BoxError = Box<dyn Error + Send + Sync>;

pub(crate) enum Origin {
    File(PathBuf),
    Url(Uri),
}

impl Origin {
    pub(crate) fn url(text: &str) -> Result<Self, String> {
        let url = text.trim().parse::<Uri>().ok();
        let url = url.filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
        let url = url.ok_or("it is not a URL that begins with https:// or http://")?;
        if url.authority().is_some_and(|authority| authority.as_str().contains('@')) {
            return Err("the URL cannot hold a user or a password".into());
        }
        Ok(Self::Url(url))
    }

    /// Blocks until the contents have come. For a URL, call it outside any tokio runtime.
    pub(crate) fn read(&self) -> Result<Bytes, String> {
        let contents = match self {
            Self::File(path) => read_file(path),
            Self::Url(url) => download(url),
        };
        contents.map_err(|error| {
            let causes = std::iter::successors(Some(&*error as &dyn Error), |&it| it.source());
            format!("it cannot be read: {}", causes.last().unwrap_or(&*error))
        })
    }
}

fn read_file(path: &Path) -> Result<Bytes, BoxError> {
    let mut contents = Vec::new();
    if File::open(path)?.take(MAX_SIZE as u64 + 1).read_to_end(&mut contents)? > MAX_SIZE {
        return Err("it is larger than 1 MiB".into());
    }
    Ok(contents.into())
}

/// Downloads are rare, so each has a runtime and a connection of its own.
fn download(url: &Uri) -> Result<Bytes, BoxError> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let download = async {
        if url.scheme() == Some(&Scheme::HTTP) {
            return get(HttpConnector::new(), url).await;
        }
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but needs no aws-lc")]
        let crypto = rustls::crypto::ring::default_provider();
        let tls = HttpsConnectorBuilder::new().with_provider_and_native_roots(crypto)?;
        get(tls.https_only().enable_http1().build(), url).await
    };
    runtime.block_on(async { tokio::time::timeout(TIMEOUT, download).await })?
}

async fn get<C>(connector: C, url: &Uri) -> Result<Bytes, BoxError>
where
    C: Connect + Clone + Send + Sync + 'static,
{
    let request = Request::get(url)
        .header(ACCEPT, "application/jwk-set+json, application/json")
        .header(USER_AGENT, concat!("tower-weir/", env!("CARGO_PKG_VERSION")))
        .body(Empty::<Bytes>::new())?;
    let response = Client::builder(TokioExecutor::new()).build(connector).request(request).await?;
    if !response.status().is_success() {
        return Err(format!("the server answered {}", response.status()).into());
    }
    Ok(Limited::new(response.into_body(), MAX_SIZE).collect().await?.to_bytes())
}
