//! One upstream server: its connections and its health.

mod dial;
mod failure;
mod http1;
mod http2;
mod registry;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Weak};
use std::time::Duration;

use http::header::{HOST, UPGRADE};
use http::request::Parts;
use http::uri::Scheme;
use http::{HeaderValue, Version};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};
use tower_weir::{AnyHandle, CircuitBreaker};
use tower_weir_config::{Protocol, UpstreamUrl};
use tower_weir_core::grpc;

use self::dial::{Dialer, Speaking};
pub(crate) use self::failure::{BadUpload, Failure};
pub(crate) use self::http1::Reply;
pub(crate) use self::registry::Registry;
use crate::proxy::Reader;
use crate::sparse_log::SparseLog;

/// Of a response, and of its trailers.
const LARGEST_HEAD: usize = 64 << 10;
const TIDY_EVERY: Duration = Duration::from_secs(2);

/// The limit on descriptors is the process's, so every upstream of every gateway hears of it.
static DESCRIPTORS_WANTED: Notify = Notify::const_new();

/// Frees the descriptors that idle HTTP/1 connections to upstreams hold.
pub(crate) fn close_idle_connections() {
    DESCRIPTORS_WANTED.notify_waiters();
}

pub(crate) struct Upstream {
    pub(crate) name: Arc<str>,
    pub(crate) health: CircuitBreaker,
    pub(crate) health_report: AnyHandle,
    /// When the first request began that was given up since the last answer.
    pub(crate) unanswered_since: Mutex<Option<Instant>>,
    pub(crate) warnings: SparseLog,
    url: UpstreamUrl,
    own_host: HeaderValue,
    protocol: Option<Protocol>,
    dialer: Dialer,
    http1: http1::Pool,
    http2: http2::Pool,
    tidying: Mutex<Option<JoinHandle<()>>>,
}

/// A connection that is ready for one request.
pub(crate) enum Link {
    Http1(Box<http1::Connection>),
    Http2(Arc<http2::Connection>),
}

/// What a request asks this upstream for.
struct Target<'a> {
    host: &'a HeaderValue,
    /// The pieces of its path and query.
    path: [&'a str; 4],
}

impl Upstream {
    fn speaking(&self, request: &Parts) -> Speaking {
        let is_grpc = || {
            request.version == Version::HTTP_2
                && grpc::flavor(&request.headers) == Some(grpc::Flavor::Native)
        };
        match self.protocol {
            Some(Protocol::Http2) if !request.headers.contains_key(UPGRADE) => Speaking::Http2,
            None if is_grpc() => Speaking::Http2,
            _ => Speaking::Http1,
        }
    }

    /// An idle HTTP/1 connection, if one suits the request.
    #[inline]
    pub(crate) fn idle_link(&self, request: &Parts, can_resend: bool) -> Option<Link> {
        let is_http1 = self.speaking(request) == Speaking::Http1;
        is_http1.then(|| self.http1.take(can_resend))?.map(Link::Http1)
    }

    /// A new HTTP/1 connection, or a share of an HTTP/2 one.
    pub(crate) async fn link(self: &Arc<Self>, request: &Parts) -> Result<Link, Failure> {
        self.keep_tidying();
        let link = self.connect(request).await;
        if let Err(Failure::OutOfDescriptors) = link {
            close_idle_connections();
            sleep(Duration::from_millis(20)).await;
            return self.connect(request).await;
        }
        link
    }

    async fn connect(&self, request: &Parts) -> Result<Link, Failure> {
        let link = match self.speaking(request) {
            Speaking::Http2 => self.http2.get(&self.dialer).await.map(Link::Http2),
            Speaking::Http1 => {
                let dialed = self.dialer.dial(Speaking::Http1).await;
                dialed.map(|(stream, address)| Link::Http1(http1::Connection::new(stream, address)))
            }
        };
        link.map_err(Failure::of_connecting)
    }

    pub(crate) async fn send(
        self: &Arc<Self>,
        link: Link,
        request: &Parts,
        preserve_host: Option<bool>,
        body: Reader,
    ) -> Result<Reply, Failure> {
        // A server reached by TLS is nearly always one that knows itself by that name.
        let preserves = preserve_host.unwrap_or(self.url.scheme == Scheme::HTTP);
        let host = request.headers.get(HOST).filter(|_| preserves).unwrap_or(&self.own_host);
        let base = if request.uri.path() == "*" { "" } else { &self.url.base };
        let (mark, query) = request.uri.query().map_or(("", ""), |query| ("?", query));
        let target = Target { host, path: [base, request.uri.path(), mark, query] };
        match link {
            Link::Http1(connection) => http1::send(self, connection, request, target, body).await,
            Link::Http2(connection) => {
                let sending =
                    connection.clone().send(self.url.scheme.clone(), request, target, body);
                let response = Box::pin(sending).await;
                if let Err(Failure::Declined) = response {
                    self.http2.retire(&connection);
                }
                response.map(Reply::Response)
            }
        }
    }

    fn keep(&self, connection: Box<http1::Connection>) {
        if self.dialer.is_current(connection.address) {
            self.http1.put(connection);
        }
    }

    /// It starts with the first connection, as upstreams are made where there is no runtime.
    fn keep_tidying(self: &Arc<Self>) {
        let mut tidying = self.tidying.lock();
        if tidying.as_ref().is_none_or(JoinHandle::is_finished) {
            *tidying = Some(tokio::spawn(tidy(Arc::downgrade(self))));
        }
    }
}

/// Follows the upstream's name, and closes connections that are stale or lead elsewhere.
async fn tidy(upstream: Weak<Upstream>) {
    loop {
        let is_urgent = timeout(TIDY_EVERY, DESCRIPTORS_WANTED.notified()).await.is_ok();
        let Some(upstream) = upstream.upgrade() else { return };
        if is_urgent {
            upstream.http1.clear();
            continue;
        }
        if let Err(error) = upstream.dialer.refresh().await {
            upstream.warnings.warn(format_args!("{}: {error}", upstream.name));
        }
        upstream.http1.sweep(&upstream.dialer);
        upstream.http2.sweep(&upstream.dialer);
    }
}
