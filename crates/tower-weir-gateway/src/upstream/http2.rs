//! HTTP/2 to an upstream, on connections that requests share.

use std::error::Error;
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use http::header::HOST;
use http::request::Parts;
use http::uri::{Authority, Scheme};
use http::{Request, Response, Uri};
use http_body_util::BodyExt;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use thread_local::ThreadLocal;
use tokio::time::timeout;

use super::dial::{Dialer, Speaking};
use super::{Failure, Target};
use crate::ResponseBody;
use crate::proxy::Reader;
use crate::stream::Stream;

type Driver = hyper::client::conn::http2::Connection<TokioIo<Stream>, Reader, TokioExecutor>;

#[derive(Default)]
pub(super) struct Pool(ThreadLocal<Local>);

#[derive(Default)]
struct Local {
    connections: Mutex<Vec<Arc<Connection>>>,
    /// Held while connecting, so that a burst of requests shares one new connection.
    connecting: tokio::sync::Mutex<()>,
}

/// Each stream holds one reference to it, and the pool another.
pub(crate) struct Connection {
    sender: SendRequest<Reader>,
    address: SocketAddr,
    max_streams: Arc<AtomicUsize>,
}

impl Pool {
    /// A connection with room for a stream. Long streams must not make other calls queue.
    pub(super) async fn get(&self, dialer: &Dialer) -> io::Result<Arc<Connection>> {
        let local = self.0.get_or_default();
        let has_room = |connection: &&Arc<Connection>| {
            Arc::strong_count(connection) <= connection.max_streams.load(Relaxed).max(1)
                && !connection.sender.is_closed()
        };
        let find = || local.connections.lock().iter().find(has_room).cloned();
        if let Some(connection) = find() {
            return Ok(connection);
        }
        let connecting = async {
            let _alone = local.connecting.lock().await;
            if let Some(connection) = find() {
                return Ok(connection);
            }
            let connection = Arc::new(Connection::open(dialer).await?);
            local.connections.lock().push(connection.clone());
            Ok(connection)
        };
        timeout(dialer.timeout, connecting).await?
    }

    /// Gives a connection no more requests. Its streams go on to their end.
    pub(super) fn retire(&self, connection: &Arc<Connection>) {
        self.0.get_or_default().connections.lock().retain(|kept| !Arc::ptr_eq(kept, connection));
    }

    /// Drops connections that are closed or misaddressed, and idle ones but for each thread's first.
    pub(super) fn sweep(&self, dialer: &Dialer) {
        for local in &self.0 {
            let mut is_first = true;
            local.connections.lock().retain(|connection| {
                !connection.sender.is_closed()
                    && dialer.is_current(connection.address)
                    && (std::mem::take(&mut is_first) || Arc::strong_count(connection) > 1)
            });
        }
    }
}

impl Connection {
    async fn open(dialer: &Dialer) -> io::Result<Self> {
        const STREAM_WINDOW: u32 = 512 << 10;
        const MOST_STREAMS: usize = 1024;

        let (stream, address) = dialer.dial(Speaking::Http2).await?;
        // The connection's window covers all its streams', so that no slow client stops another.
        let (sender, mut driver) = Builder::new(TokioExecutor::new())
            .initial_max_send_streams(0)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(STREAM_WINDOW * MOST_STREAMS as u32)
            .max_header_list_size(super::LARGEST_HEAD as u32)
            .max_send_buf_size(128 << 10)
            .handshake(TokioIo::new(stream))
            .await
            .map_err(io::Error::other)?;
        // Streams past the upstream's limit would be refused. hyper gives no signal when it comes.
        while driver.current_max_send_streams() == 0 {
            if timeout(Duration::from_millis(1), &mut driver).await.is_ok() {
                return Err(io::Error::other("it closed the connection, and may not speak HTTP/2"));
            }
        }
        let limit = |driver: &Driver| driver.current_max_send_streams().min(MOST_STREAMS);
        let max_streams = Arc::new(AtomicUsize::new(limit(&driver)));
        let published = max_streams.clone();
        tokio::spawn(poll_fn(move |cx| {
            published.store(limit(&driver), Relaxed);
            Pin::new(&mut driver).poll(cx)
        }));
        Ok(Self { sender, address, max_streams })
    }

    pub(super) async fn send(
        self: Arc<Self>,
        scheme: Scheme,
        head: &Parts,
        target: Target<'_>,
        body: Reader,
    ) -> Result<Response<ResponseBody>, Failure> {
        let authority = Authority::try_from(target.host.as_bytes()).map_err(Failure::broken)?;
        let uri = Uri::builder().scheme(scheme).authority(authority);
        let mut request = Request::new(body);
        *request.uri_mut() =
            uri.path_and_query(target.path.concat()).build().map_err(Failure::broken)?;
        *request.method_mut() = head.method.clone();
        *request.headers_mut() = head.headers.clone();
        request.headers_mut().remove(HOST);
        let response = self.sender.clone().try_send_request(request).await.map_err(|error| {
            let unsent = error.message().is_some();
            let error = error.into_error();
            if unsent || was_declined(&error) { Failure::Declined } else { Failure::broken(error) }
        })?;
        // The body owns this closure, and so the stream counts until the body is dropped.
        let holding_connection = move |error| {
            let _held = &self;
            error
        };
        Ok(response.map(|body| ResponseBody::streamed(body.map_err(holding_connection))))
    }
}

/// `REFUSED_STREAM`, or a stream past the last one that `GOAWAY` names (RFC 9113, section 8.7).
fn was_declined(error: &hyper::Error) -> bool {
    error.source().and_then(|cause| cause.downcast_ref::<h2::Error>()).is_some_and(|error| {
        error.is_remote()
            && (error.is_go_away() || error.reason() == Some(h2::Reason::REFUSED_STREAM))
    })
}
