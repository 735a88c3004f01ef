//! Opening a connection and logging in.

use std::fmt::Display;
use std::io;
use std::time::Duration;

use futures_util::future::BoxFuture;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, ConnectionAddr, RedisConnectionInfo, Value};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use crate::tls::Tls;

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub(crate) const CLOSED: &str = "the connection was closed";

/// Connecting takes up to this many round trips: DNS, TCP, TLS and the login.
const ROUND_TRIPS_TO_CONNECT: u32 = 6;
const MIN_CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// A longer timeout for requests overrides this.
const MAX_CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) struct Connector {
    tls: Option<Tls>,
    login: RedisConnectionInfo,
    /// How long connecting may take.
    pub(crate) timeout: Duration,
}

pub(crate) struct Connection {
    pub(crate) commands: MultiplexedConnection,
    /// Reads and writes the socket while it is polled, and ends when that closes.
    pub(crate) io: BoxFuture<'static, ()>,
}

impl Connector {
    pub(crate) fn new(
        tls: Option<Tls>,
        login: RedisConnectionInfo,
        request_timeout: Duration,
    ) -> Self {
        let timeout = (request_timeout * ROUND_TRIPS_TO_CONNECT)
            .clamp(MIN_CONNECT_TIMEOUT, MAX_CONNECT_TIMEOUT.max(request_timeout));
        Self { tls, login: login.set_skip_set_lib_name(), timeout }
    }

    pub(crate) async fn connect(&self, address: &ConnectionAddr) -> Result<Connection, BoxError> {
        within(self.timeout, self.open(address)).await
    }

    async fn open(&self, address: &ConnectionAddr) -> Result<Connection, BoxError> {
        match (address, &self.tls) {
            (ConnectionAddr::Tcp(host, port), Some(tls)) => {
                self.log_in(tls.connect(host, *port).await?).await
            }
            (ConnectionAddr::Tcp(host, port), None) => {
                self.log_in(connect_tcp(host, *port).await?).await
            }
            #[cfg(unix)]
            (ConnectionAddr::Unix(path), _) => {
                self.log_in(tokio::net::UnixStream::connect(path).await?).await
            }
            _ => Err("this kind of address is not supported".into()),
        }
    }

    async fn log_in(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> Result<Connection, BoxError> {
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let (commands, io) =
            MultiplexedConnection::new_with_config(&self.login, stream, config).await?;
        Ok(Connection { commands, io: Box::pin(io) })
    }

    /// Words an error for logs and alerts, without the password.
    pub(crate) fn describe(&self, address: &ConnectionAddr, error: impl Display) -> String {
        let error = error.to_string();
        // A server that does not know a command quotes its arguments, and may cut them short.
        let error = error.split(", with args beginning with").next().unwrap_or_default();
        match self.login.password().filter(|password| !password.is_empty()) {
            Some(password) => format!("{address}: {}", error.replace(password, "***")),
            None => format!("{address}: {error}"),
        }
    }
}

impl Connection {
    /// The reply, which may be the server's error.
    pub(crate) async fn call(
        &mut self,
        command: &Cmd,
        timeout: Duration,
    ) -> Result<Value, BoxError> {
        let reply = async {
            tokio::select! {
                biased;
                reply = self.commands.send_packed_command(command) => Ok(reply?),
                () = &mut self.io => Err(CLOSED.into()),
            }
        };
        within(timeout, reply).await
    }
}

pub(crate) async fn connect_tcp(host: &str, port: u16) -> io::Result<TcpStream> {
    let stream = TcpStream::connect((host, port)).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

async fn within<T>(
    timeout: Duration,
    work: impl Future<Output = Result<T, BoxError>>,
) -> Result<T, BoxError> {
    tokio::time::timeout(timeout, work).await.map_err(|_| timed_out(timeout))?
}

pub(crate) fn timed_out(timeout: Duration) -> BoxError {
    format!("no answer within {timeout:?}").into()
}
