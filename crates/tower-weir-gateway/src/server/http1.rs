//! Serving HTTP/1 on a connection.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use hyper::server::conn::http1::Builder;
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;

use super::Shared;
use super::activity::Lull;
use super::exchange::{App, Exchanges};
use super::socket::Socket;

/// A connection whose requests come closer together than this is not parked between them.
pub(super) const BRISK: Duration = Duration::from_millis(50);
const LINGER: Duration = Duration::from_secs(2);

/// Serves requests, and gives the connection back once they stop, unless it has closed.
pub(super) async fn serve_until_quiet<S: App>(
    socket: Socket,
    exchanges: Exchanges<S>,
    shared: &Shared,
    is_brisk: bool,
) -> Option<(Socket, Exchanges<S>)> {
    let activity = socket.activity.clone();
    // One that is not brisk is parked at once, unless its request ends in another task.
    let period = if is_brisk { BRISK } else { Duration::from_secs(1) };
    let mut lull = Lull::new(activity.clone(), period);
    let mut idle_at = None;
    let mut drain = shared.seats.watch_for_drain();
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
            } else if !activity.is_idle() || (is_brisk && !shared.turnstile.has_long_line()) {
                ready!(lull.poll(cx));
                return Poll::Ready(None);
            } else if idle_at.replace(activity.served()) == Some(activity.served()) {
                // After one more poll, as hyper may have yielded with the response still in hand.
                return Poll::Ready(None);
            }
        }
    })
    .await;

    let parts = connection.into_parts()?;
    let mut socket = parts.io.into_inner();
    let is_mid_request = activity.body_abandoned.load(Relaxed)
        || matches!(&closed, Some(Err(error)) if error.is_parse());
    if is_mid_request {
        drop(parts.read_buf);
        let _ = tokio::time::timeout(LINGER, linger(socket)).await;
        return None;
    }
    // A copy, which does not keep hyper's buffer alive.
    socket.stream.unread = [parts.read_buf, socket.stream.unread].concat().into();
    closed.is_none().then_some((socket, parts.service))
}

/// Closing with bytes unread resets the connection, and the client may lose the response.
async fn linger(mut socket: Socket) {
    let _ = socket.shutdown().await;
    while let Ok(1..) = poll_fn(|cx| socket.stream.poll_more(cx)).await {
        socket.stream.unread = Bytes::new();
    }
}
