//! Serving HTTP/1 on a connection.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use hyper::server::conn::http1::Builder;
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;

use super::Shared;
use super::activity::IdleTimer;
use super::exchange::{App, Exchanges};
use super::socket::Socket;
use crate::problem;

/// A connection is hot if its requests come closer together than this. It is not parked between them.
pub(super) const HOT_INTERVAL: Duration = Duration::from_millis(50);
/// How long the rest of an unread request is discarded before the connection is closed.
const LINGER: Duration = Duration::from_secs(2);

/// Serves requests, and gives the connection back once they stop, unless it has closed.
pub(super) async fn serve_until_quiet<S: App>(
    socket: Socket,
    exchanges: Exchanges<S>,
    shared: &Shared,
    is_hot: bool,
) -> Option<(Socket, Exchanges<S>)> {
    let activity = socket.activity.clone();
    // A connection that is not hot is parked as soon as it is idle. It needs the timer only if its
    // request ends in another task, which does not wake this one.
    let period = if is_hot { HOT_INTERVAL } else { Duration::from_secs(1) };
    let mut idle_timer = IdleTimer::new(activity.clone(), period);
    // The count of requests served when the connection was last found idle.
    let mut served_when_idle = None;
    activity.is_http1.store(true, Relaxed);
    let mut drain = shared.connections.watch_for_drain();
    let mut connection = Builder::new()
        .max_header_size(shared.limits.max_header_size)
        .max_buf_size(shared.limits.max_header_size.max(64 << 10))
        .serve_connection(TokioIo::new(socket), exchanges)
        .with_upgrades();
    let closed = poll_fn(|cx| {
        loop {
            if let Poll::Ready(closed) = Pin::new(&mut connection).poll(cx) {
                return Poll::Ready(Some(closed));
            }
            // Only now, as hyper would drop a request that it had not begun to read.
            if drain.has_just_begun(cx) {
                Pin::new(&mut connection).graceful_shutdown();
            } else if !activity.is_idle() || (is_hot && !shared.admission.is_long()) {
                ready!(idle_timer.poll(cx));
                return Poll::Ready(None);
            } else if served_when_idle.replace(activity.served()) == Some(activity.served()) {
                // After one more poll, as hyper may have yielded with the response still in hand.
                return Poll::Ready(None);
            }
        }
    })
    .await;

    let parts = connection.into_parts()?;
    let mut socket = parts.io.into_inner();
    activity.is_http1.store(false, Relaxed);
    let mut is_mid_request = activity.body_abandoned.load(Relaxed);
    if let Some(Err(error)) = &closed
        && error.is_parse()
    {
        is_mid_request = true;
        _ = Box::pin(reject(&mut socket, error, parts.service.peer, shared)).await;
    }
    if is_mid_request {
        drop(parts.read_buf);
        let _ = tokio::time::timeout(LINGER, linger(socket)).await;
        return None;
    }
    // A copy, which does not keep hyper's buffer alive.
    socket.stream.unread = [parts.read_buf, socket.stream.unread].concat().into();
    closed.is_none().then_some((socket, parts.service))
}

/// Answers and logs a request whose head cannot be parsed.
async fn reject(
    socket: &mut Socket,
    error: &hyper::Error,
    peer: SocketAddr,
    shared: &Shared,
) -> io::Result<()> {
    tracing::debug!(%peer, %error, "a request cannot be parsed");
    let withheld = socket.withheld.take();
    let status = withheld.unwrap_or(StatusCode::BAD_REQUEST);
    if let Some(log) = &shared.access_log {
        log.unparsed(peer, status);
    }
    // hyper sent its own response along with that of a pipelined request.
    if withheld.is_none() {
        return Ok(());
    }
    let body = problem::json(status, &format!("the request cannot be parsed: {error}"));
    let response = format!(
        "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-type: application/problem+json\r\n\
         content-length: {}\r\n\r\n",
        body.len()
    );
    socket.write_all(&[response.as_bytes(), &body].concat()).await
}

/// Closing with bytes unread resets the connection, and the client may lose the response.
async fn linger(mut socket: Socket) {
    let _ = socket.shutdown().await;
    while let Ok(1..) = poll_fn(|cx| socket.stream.poll_more(cx)).await {
        socket.stream.unread = Bytes::new();
    }
}
