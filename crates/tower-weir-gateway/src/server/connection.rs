//! The life of one client's connection.
//!
//! Between requests an HTTP/1 connection is parked: hyper and its buffers are dropped, and only the
//! socket waits. Timeouts for heads and for idling are kept here, so requests do not pay for them.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::connections::Registration;
use super::exchange::{App, Exchanges};
use super::socket::Socket;
use super::{Shared, http1, http2};
use crate::stream::Stream;

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0";

/// How long a connection that has not finished its request head is spared from eviction.
pub(super) const GRACE: Duration = Duration::from_secs(1);

/// What a client with no request under way is doing, and since when.
#[derive(Clone, Copy)]
enum Client {
    Idle(Instant),
    /// It has connected or begun a request, and the rest of the head is still to come.
    AwaitingHead(Instant),
}

/// Ends with the connection. It returns an `Option` only so that `?` can end it.
pub(super) async fn serve(
    tcp: TcpStream,
    peer: SocketAddr,
    registration: Registration,
    app: impl App,
    shared: Arc<Shared>,
) -> Option<()> {
    let mut client = Client::AwaitingHead(Instant::now());
    let stream = match &shared.tls {
        None => Stream::plain(tcp),
        Some(tls) => Stream::tls(wait(Box::pin(tls.accept(tcp)), client, &shared).await?.ok()?),
    };
    let mut socket = Socket::new(stream, registration, shared.limits.stall_timeout);
    let mut exchanges = Exchanges::new(app, peer, &socket, &shared);
    while HTTP2_PREFACE.starts_with(&socket.stream.unread) {
        read_more(&mut socket, client, &shared).await?;
    }
    if socket.stream.unread.starts_with(HTTP2_PREFACE) {
        Box::pin(http2::serve(socket, exchanges, &shared)).await;
        return None;
    }
    let mut is_hot = false;
    loop {
        let served_before = socket.activity.served();
        // Boxed in one expression, so that a parked task has no room for it.
        (socket, exchanges) =
            Box::pin(http1::serve_until_quiet(socket, exchanges, &shared, is_hot)).await?;
        let parked = Instant::now();
        let has_served = socket.activity.served() != served_before;
        client = match client {
            Client::AwaitingHead(since) if !has_served => Client::AwaitingHead(since),
            _ if has_served && !has_part_of_a_head(&socket) => Client::Idle(parked),
            _ => Client::AwaitingHead(parked),
        };
        read_more(&mut socket, client, &shared).await?;
        is_hot = parked.elapsed() < http1::HOT_INTERVAL;
    }
}

fn has_part_of_a_head(socket: &Socket) -> bool {
    !socket.stream.unread.trim_ascii().is_empty()
}

/// Waits for more of a request, and for its turn. `None` means that the connection is over.
async fn read_more(socket: &mut Socket, client: Client, shared: &Shared) -> Option<()> {
    while wait(poll_fn(|cx| socket.stream.poll_readable(cx)), client, shared).await.is_some() {
        shared.admission.admit().await;
        if let Some(read) = poll_fn(|cx| socket.stream.poll_more(cx)).now_or_never() {
            return read.is_ok_and(|length| length > 0).then_some(());
        }
    }
    let _ = Box::pin(timeout(GRACE, close(socket))).await;
    None
}

async fn close(socket: &mut Socket) -> std::io::Result<()> {
    const TIMED_OUT: &[u8] =
        b"HTTP/1.1 408 Request Timeout\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";
    if has_part_of_a_head(socket) {
        socket.write_all(TIMED_OUT).await?;
    }
    socket.shutdown().await
}

/// Waits for something that is up to the client, unless its time runs out or it is evicted.
async fn wait<T>(event: impl Future<Output = T>, client: Client, shared: &Shared) -> Option<T> {
    let deadline = match client {
        Client::Idle(since) => since + shared.limits.idle_timeout,
        Client::AwaitingHead(since) => since + shared.limits.head_timeout,
    };
    // A client that always has another byte ready would never meet the timer.
    if deadline <= Instant::now() {
        return None;
    }
    let mut event = pin!(event);
    tokio::select! {
        biased;
        done = &mut event => return Some(done),
        () = sleep_until(deadline) => return None,
        () = shared.connections.evicted() => {}
    }
    let Client::AwaitingHead(since) = client else { return None };
    timeout_at(deadline.min(since + GRACE), event).await.ok()
}
