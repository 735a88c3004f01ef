//! The server: it accepts connections, holds clients to their limits, and drains at the end.

mod accept;
mod access_log;
mod activity;
mod admin;
mod admission;
mod connection;
mod connections;
mod exchange;
mod http1;
mod http2;
mod outgoing;
mod socket;
mod stall;
mod upload;
mod workers;

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io, thread};

use socket2::{Domain, Type};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tower_weir_config::{Gateway as Settings, LogFormat, Timeout};

use self::accept::Acceptor;
use self::access_log::AccessLog;
pub(crate) use self::admin::Admin;
use self::admission::AdmissionQueue;
use self::connections::Connections;
pub use self::exchange::App;
use self::workers::{Running, Worker};
use crate::descriptors::Descriptors;
use crate::stream;

const DEFAULT_ADDRESS: (Ipv4Addr, u16) = (Ipv4Addr::LOCALHOST, 8080);
/// The limit on open files should allow this many requests at once, whatever the policy says.
const MIN_PLANNED_IN_FLIGHT: usize = 256;

/// Serves a tower service over HTTP/1 and HTTP/2, on threads of its own.
///
/// [`Gateway::bind`](crate::Gateway::bind) makes one with the settings of a policy file.
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    threads: usize,
    limits: Limits,
    access_log: Option<LogFormat>,
    pub(crate) tls: Option<TlsAcceptor>,
    pub(crate) admin: Option<Box<Admin>>,
}

#[derive(Clone, Copy)]
struct Limits {
    max_connections: usize,
    max_header_size: usize,
    head_timeout: Duration,
    idle_timeout: Duration,
    stall_timeout: Duration,
    drain_delay: Duration,
    drain_timeout: Duration,
}

/// What the connections of one worker share.
struct Shared {
    limits: Limits,
    connections: Arc<Connections>,
    tls: Option<TlsAcceptor>,
    access_log: Option<AccessLog>,
    admission: AdmissionQueue,
}

impl Limits {
    fn new(settings: &Settings, descriptors: Descriptors) -> Self {
        let or_seconds = |set: Option<Timeout>, default| {
            set.map_or(Duration::from_secs(default), |Timeout(time)| time)
        };
        let max_connections = settings.max_connections.map(|max| max.get() as usize);
        Self {
            max_connections: max_connections.unwrap_or(descriptors.default_max_connections()),
            max_header_size: settings.max_header_size.map_or(32 << 10, |size| size.0),
            head_timeout: or_seconds(settings.head_timeout, 10),
            // Longer than the 60 s for which load balancers keep theirs, so that they close first.
            idle_timeout: or_seconds(settings.idle_timeout, 75),
            stall_timeout: or_seconds(settings.stall_timeout, 60),
            drain_delay: settings.drain_delay.map_or(Duration::ZERO, |time| time.0),
            drain_timeout: settings.drain_timeout.map_or(Duration::from_secs(20), |time| time.0),
        }
    }
}

impl Server {
    /// Listens on this address, with the default limits.
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        let listen = Some(tower_weir_config::Address(address));
        Self::with_settings(&Settings { listen, ..Settings::default() }, 0)
    }

    /// `in_flight` is how many requests at once the policy provides for.
    pub(crate) fn with_settings(settings: &Settings, in_flight: usize) -> io::Result<Self> {
        let descriptors = Descriptors::raise();
        let planned = settings.max_connections.map(|max| max.get() as usize);
        descriptors.expect_in_flight(planned.unwrap_or(in_flight.max(MIN_PLANNED_IN_FLIGHT)));
        let wanted = settings.listen.map_or(DEFAULT_ADDRESS.into(), |address| address.0);
        let listener = listen(wanted).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot listen on {wanted}: {error}"))
        })?;
        let cores = || thread::available_parallelism().map_or(1, usize::from);
        Ok(Self {
            address: listener.local_addr()?,
            listener,
            threads: settings.threads.map_or_else(cores, |threads| threads.get().into()),
            limits: Limits::new(settings, descriptors),
            access_log: settings.access_log,
            tls: None,
            admin: None,
        })
    }

    /// Writes a line for each request to standard output.
    #[must_use]
    pub fn access_log(self, format: LogFormat) -> Self {
        Self { access_log: Some(format), ..self }
    }

    /// Where it listens, with the port that was chosen for it if it asked for 0.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `shutdown` ends. Then it fails its health check for `drain_delay`, stops
    /// accepting, and gives requests and tunnels that are under way `drain_timeout` to finish.
    ///
    /// Each request has the client's address in a [`PeerAddr`](tower_weir::key::PeerAddr).
    pub async fn serve(mut self, app: impl App, shutdown: impl Future) -> io::Result<()> {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        let address = self.address;
        let admin = self.admin.take().map(|admin| admin.start()).transpose()?;
        let mut serving = self.start(app)?;
        tracing::info!("listening on {scheme}://{address}");
        tokio::select! {
            _ = shutdown => {}
            failed = &mut serving.acceptor => return failed?,
        }
        if let Some(admin) = &admin {
            admin.report_draining();
        }
        serving.drain().await
    }

    pub(crate) fn start(self, app: impl App) -> io::Result<Serving> {
        let Self { listener, limits, tls, .. } = self;
        let (access_log, log_written) = self.access_log.map(AccessLog::start).transpose()?.unzip();
        let connections = Arc::new(Connections::new(limits.max_connections));
        let started = (0..self.threads).map(|index| {
            let shared = Shared {
                limits,
                connections: connections.clone(),
                tls: tls.clone(),
                access_log: access_log.clone(),
                admission: AdmissionQueue::new(),
            };
            Worker::start(index, shared)
        });
        let (workers, threads): (Vec<_>, _) = started.collect::<io::Result<_>>()?;
        let (stop, stopped) = oneshot::channel();
        let first = workers[0].runtime.clone();
        let acceptor = Acceptor { workers, app, connections: connections.clone() };
        let acceptor = first.spawn(acceptor.run(listener, stopped));
        Ok(Serving { stop, acceptor, connections, limits, threads, log_written })
    }
}

/// A server that has started. Dropping it closes every connection.
pub(crate) struct Serving {
    stop: oneshot::Sender<()>,
    acceptor: tokio::task::JoinHandle<io::Result<()>>,
    connections: Arc<Connections>,
    limits: Limits,
    threads: Vec<Running>,
    log_written: Option<oneshot::Receiver<()>>,
}

impl Serving {
    async fn drain(self) -> io::Result<()> {
        let Limits { drain_delay, drain_timeout, .. } = self.limits;
        let connections = &self.connections;
        connections.end_keep_alive();
        if !drain_delay.is_zero() {
            tracing::info!("stopping in {drain_delay:?}, and failing the health check until then");
            sleep(drain_delay).await;
        }
        tracing::info!("draining {} connections", connections.count());
        drop(self.stop);
        self.acceptor.await??;
        let closing = async {
            // A busy proxy in front uses up its idle connections in this time, and is told to close
            // each. If we closed them first, we could cross with a request that it cannot retry.
            _ = timeout(connection::GRACE, connections.all_closed()).await;
            connections.begin_drain();
            connections.all_closed().await;
        };
        if timeout(drain_timeout, closing).await.is_err() {
            tracing::warn!("closing {} connections at `drain_timeout`", self.connections.count());
        }
        drop(self.threads);
        if let Some(written) = self.log_written {
            let _ = timeout(Duration::from_secs(2), written).await;
        }
        Ok(())
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    // On Windows this would let two servers share the port.
    socket.set_reuse_address(cfg!(unix))?;
    // Accepted connections inherit these.
    stream::tune(&(&socket).into())?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(i32::from(u16::MAX))?;
    Ok(socket.into())
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("address", &self.address).finish_non_exhaustive()
    }
}
