//! The life of one client's connection.
//!
//! Between requests an HTTP/1 connection is parked: hyper and its buffers are dropped, and only the
//! socket waits. Timeouts for heads and for idling are kept here, so requests do not pay for them.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::exchange::{App, Exchanges};
use super::seats::Seat;
use super::socket::Socket;
use super::{Shared, http1, http2};
use crate::stream::Stream;

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0";

/// How long a client that owes a request has left once its seat is wanted.
pub(super) const GRACE: Duration = Duration::from_secs(1);

pub(super) async fn serve(
    tcp: TcpStream,
    peer: SocketAddr,
    seat: Seat,
    app: impl App,
    shared: Arc<Shared>,
) -> Option<()> {
    let limits = &shared.limits;
    let mut owed_since = Some(Instant::now());
    let stream = match &shared.tls {
        None => Stream::plain(tcp),
        Some(tls) => {
            let handshake = Box::pin(tls.accept(tcp));
            Stream::tls(wait(handshake, owed_since, &shared).await?.ok()?)
        }
    };
    let mut socket = Socket::new(stream, seat, limits.stall_timeout);
    let exchanges = Exchanges::new(app, peer, &socket, &shared);
    while HTTP2_PREFACE.starts_with(&socket.stream.unread) {
        read_more(&mut socket, owed_since, &shared).await?;
    }
    if socket.stream.unread.starts_with(HTTP2_PREFACE) {
        Box::pin(http2::serve(socket, exchanges, &shared)).await;
        return None;
    }
    let mut is_brisk = false;
    loop {
        let served_before = socket.activity.served();
        // Boxed in one expression, so that a parked task has no room for it.
        socket = Box::pin(http1::serve_until_quiet(socket, exchanges.clone(), &shared, is_brisk))
            .await?;
        let parked = Instant::now();
        if socket.activity.served() == served_before {
            owed_since.get_or_insert(parked);
        } else {
            owed_since = (!socket.stream.unread.trim_ascii().is_empty()).then_some(parked);
        }
        read_more(&mut socket, owed_since, &shared).await?;
        is_brisk = parked.elapsed() < http1::BRISK;
    }
}

/// Waits for more of a request. `None` means that the connection is over.
async fn read_more(
    socket: &mut Socket,
    owed_since: Option<Instant>,
    shared: &Shared,
) -> Option<()> {
    const TIMED_OUT: &[u8] =
        b"HTTP/1.1 408 Request Timeout\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";
    if let Some(read) = wait(poll_fn(|cx| socket.stream.poll_more(cx)), owed_since, shared).await {
        return read.is_ok_and(|length| length > 0).then_some(());
    }
    let farewell = async {
        if !socket.stream.unread.trim_ascii().is_empty() {
            socket.write_all(TIMED_OUT).await?;
        }
        socket.shutdown().await
    };
    let _ = Box::pin(timeout(GRACE, farewell)).await;
    None
}

/// Waits for a client that is idle, or that has owed a request's head since the given time.
async fn wait<T>(
    client: impl Future<Output = T>,
    owed_since: Option<Instant>,
    shared: &Shared,
) -> Option<T> {
    let deadline = match owed_since {
        Some(since) => {
            Some(since + shared.limits.head_timeout).filter(|&at| at > Instant::now())?
        }
        None => Instant::now() + shared.limits.idle_timeout,
    };
    let mut client = pin!(client);
    tokio::select! {
        biased;
        done = &mut client => return Some(done),
        () = sleep_until(deadline) => return None,
        () = shared.seats.wanted() => {}
    }
    timeout_at(deadline.min(owed_since? + GRACE), client).await.ok()
}
