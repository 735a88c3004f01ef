//! One server: its connections, its load and its health.

use std::fmt::{self, Display};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use http::header::{HOST, UPGRADE};
use http::request::Parts;
use http::uri::Scheme;
use http::{HeaderValue, Response, Uri};
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tower_weir_config::Protocol;

use super::affinity::{self, Owner};
use super::check::CheckState;
use super::dial::Dialer;
use super::health::Health;
use super::{Affinity, Failure, Settings, http1, http2};
use crate::headers::is_native_grpc;
use crate::request_body::Reader;
use crate::stream::Stream;
use crate::{ResponseBody, descriptors};

const SWEEP_EVERY: Duration = Duration::from_secs(2);
/// The time that the sweepers are given to free descriptors, when there are none left.
const SWEEP_WAIT: Duration = Duration::from_millis(20);
/// A connection that has had no request for this long is closed.
pub(super) const MAX_IDLE: Duration = Duration::from_secs(30);

pub(crate) struct Endpoint {
    /// The upstream's URL, and the address if that has a name.
    name: Arc<str>,
    pub(crate) health: Health,
    pub(super) check_state: Mutex<CheckState>,
    in_flight: AtomicUsize,
    dialer: Dialer,
    http1: http1::Pool,
    http2: http2::Pool,
    sweeper: Mutex<Option<JoinHandle<()>>>,
}

/// A connection that is ready for one request.
pub(crate) enum Checkout {
    Http1(Box<http1::Connection>),
    Http2(Arc<http2::Connection>),
}

/// What a request asks an endpoint for.
pub(crate) struct Target<'a> {
    pub(super) host: &'a HeaderValue,
    /// The path in the upstream's URL, which goes before the request's.
    pub(super) base: &'a str,
    uri: &'a Uri,
}

impl Target<'_> {
    /// The pieces of the path and query, in order.
    #[inline]
    pub(super) fn pieces(&self) -> [&str; 4] {
        let (mark, query) = self.uri.query().map_or(("", ""), |query| ("?", query));
        [self.base, self.uri.path(), mark, query]
    }
}

pub(crate) enum Received {
    Response(Response<ResponseBody>),
    /// A 101, and the connection that now speaks another protocol.
    Switched(Box<(Response<()>, Stream)>),
}

impl Endpoint {
    pub(super) fn new(
        settings: &Arc<Settings>,
        name: Arc<str>,
        addresses: Vec<SocketAddr>,
    ) -> Arc<Self> {
        Arc::new(Self {
            health: Health::new(settings.breakers.handle().breaker(&name), settings.slow_start),
            name,
            check_state: Mutex::default(),
            in_flight: AtomicUsize::new(0),
            dialer: Dialer::new(settings.clone(), addresses),
            http1: http1::Pool::default(),
            http2: http2::Pool::default(),
            sweeper: Mutex::default(),
        })
    }

    /// Closes the breaker of an endpoint that DNS no longer lists, as nothing else would.
    pub(super) fn retire(&self) {
        *self.check_state.lock() = CheckState::Retired;
        self.health.reset();
    }

    fn settings(&self) -> &Settings {
        &self.dialer.settings
    }

    pub(super) fn addresses(&self) -> &[SocketAddr] {
        &self.dialer.addresses
    }

    pub(crate) fn upstream_name(&self) -> &Arc<str> {
        &self.settings().name
    }

    pub(crate) fn warn(&self, problem: impl Display) {
        self.settings().warnings.warn(format_args!("{self}: {problem}"));
    }

    /// Its requests in flight, from every route that balances over it.
    pub(crate) fn load(&self) -> usize {
        self.in_flight.load(Relaxed)
    }

    pub(crate) fn add_load(&self) {
        self.in_flight.fetch_add(1, Relaxed);
    }

    pub(crate) fn remove_load(&self) {
        self.in_flight.fetch_sub(1, Relaxed);
    }

    fn protocol(&self, request: &Parts) -> Protocol {
        match self.settings().protocol {
            Some(Protocol::Http2) if !request.headers.contains_key(UPGRADE) => Protocol::Http2,
            None if is_native_grpc(request) => Protocol::Http2,
            _ => Protocol::Http1,
        }
    }

    /// An idle HTTP/1 connection, if one suits the request.
    #[inline]
    pub(crate) fn idle_connection(
        self: &Arc<Self>,
        request: &Parts,
        can_resend: bool,
    ) -> Option<Checkout> {
        if self.protocol(request) != Protocol::Http1 {
            return None;
        }
        let pinned = request.extensions.get::<Affinity>().and_then(|it| it.take(self, request));
        pinned.or_else(|| self.http1.take(can_resend)).map(Checkout::Http1)
    }

    /// A new HTTP/1 connection, or a share of an HTTP/2 one.
    pub(crate) async fn connect(self: &Arc<Self>, request: &Parts) -> Result<Checkout, Failure> {
        let is_private = affinity::signs_in_connection(&request.headers);
        let connection = self.open(request, is_private).await;
        if let Err(Failure::OutOfDescriptors) = connection {
            descriptors::EXHAUSTED.notify_waiters();
            sleep(SWEEP_WAIT).await;
            return self.open(request, is_private).await;
        }
        connection
    }

    /// A private connection is a new one, in HTTP/2 too.
    pub(super) async fn open(
        self: &Arc<Self>,
        request: &Parts,
        is_private: bool,
    ) -> Result<Checkout, Failure> {
        let dialer = &self.dialer;
        let connection = match self.protocol(request) {
            Protocol::Http2 if is_private => {
                http2::Connection::open(dialer).await.map(Checkout::Http2)
            }
            Protocol::Http2 => self.http2.get(dialer).await.map(Checkout::Http2),
            Protocol::Http1 => {
                let stream = dialer.dial(Protocol::Http1).await;
                stream.map(|stream| Checkout::Http1(http1::Connection::new(stream)))
            }
        };
        self.keep_sweeping();
        connection.map_err(Failure::of_connecting)
    }

    #[inline]
    pub(crate) fn target<'a>(
        &'a self,
        request: &'a Parts,
        preserve_host: Option<bool>,
    ) -> Target<'a> {
        let Settings { url, own_host, .. } = self.settings();
        // A server reached by TLS is nearly always one that knows itself by that name.
        let preserves = preserve_host.unwrap_or(url.scheme == Scheme::HTTP);
        let host = request.headers.get(HOST).filter(|_| preserves).unwrap_or(own_host);
        let base = if request.uri.path() == "*" { "" } else { &url.base };
        Target { host, base, uri: &request.uri }
    }

    pub(crate) async fn send(
        self: &Arc<Self>,
        connection: Checkout,
        request: &Parts,
        target: Target<'_>,
        body: Reader,
    ) -> Result<Received, Failure> {
        match connection {
            Checkout::Http1(mut connection) => {
                if affinity::signs_in_connection(&request.headers) {
                    connection.owner = Owner::of(request);
                }
                http1::send(self, connection, request, target, body).await
            }
            Checkout::Http2(connection) => {
                let scheme = self.settings().url.scheme.clone();
                let response = Box::pin(connection.send(scheme, request, target, body)).await;
                if let Err(Failure::Declined) = response {
                    self.http2.retire(&connection);
                }
                response.map(Received::Response)
            }
        }
    }

    /// Takes back an HTTP/1 connection whose exchange is complete.
    #[inline]
    pub(super) fn release(self: &Arc<Self>, mut connection: Box<http1::Connection>) {
        connection.is_reused = true;
        match std::mem::take(&mut connection.owner) {
            Owner::Pool => self.http1.put(connection),
            Owner::Client(affinity) => affinity.pin(self, connection),
            Owner::Request => drop(connection),
        }
    }

    /// Starts [`sweep`] unless it runs. This waits for the first connection, so that an endpoint that
    /// is never used costs no task.
    fn keep_sweeping(self: &Arc<Self>) {
        let mut sweeper = self.sweeper.lock();
        if sweeper.as_ref().is_none_or(JoinHandle::is_finished) {
            *sweeper = Some(tokio::spawn(sweep(Arc::downgrade(self))));
        }
    }
}

impl Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// Closes pooled connections that are dead or have idled too long, or all when descriptors run out.
async fn sweep(endpoint: Weak<Endpoint>) {
    loop {
        let is_urgent = timeout(SWEEP_EVERY, descriptors::EXHAUSTED.notified()).await.is_ok();
        let Some(endpoint) = endpoint.upgrade() else { return };
        if is_urgent {
            endpoint.http1.clear();
        }
        endpoint.http1.sweep();
        endpoint.http2.sweep();
    }
}
