//! The task that drives one HTTP/2 connection, and makes round trips on it for two purposes.
//!
//! - **Noticing a frozen upstream.** Its kernel goes on acknowledging TCP, and a stream may have no
//!   deadline.
//! - **Cancelling safely.** Against the Rapid Reset attack (CVE-2023-44487), servers close a
//!   connection on which many streams are reset before they have been read: tonic and axum at 20.
//!   That would end other clients' calls, so a reset waits until the server has read the stream.
//!
//! A round trip is a SETTINGS frame that changes nothing, which the peer must acknowledge (RFC 9113,
//! section 6.5.3). PING would not do: gRPC servers hang up on more than one in five minutes.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use h2::client::{Builder, ResponseFuture};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::time::sleep;

use super::Connection;
use crate::upstream::http1::MAX_HEAD;

pub(super) const MAX_STREAMS: usize = 1024;
const STREAM_WINDOW: u32 = 512 << 10;

const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(10);
const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(30);
/// The time between round trips while resets wait. Servers limit the rate of control frames too.
const CANCEL_INTERVAL: Duration = Duration::from_millis(50);

/// A stream that is reset when this is dropped, and until then counts as one of its connection's.
pub(super) type Cancelled = (ResponseFuture, Arc<Connection>);

/// Makes the handshake, and spawns the connection's task.
pub(super) async fn start(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> io::Result<Connection> {
    let (sender, mut connection) = Builder::new()
        .enable_push(false)
        .initial_max_send_streams(0)
        .initial_window_size(STREAM_WINDOW)
        // Both cover all the streams' windows, so that no slow client stops or ends another's call.
        .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS as u32)
        .data_frame_budget(usize::MAX / 2)
        .max_header_list_size(MAX_HEAD as u32)
        .max_send_buffer_size(128 << 10)
        .handshake(stream)
        .await
        .map_err(io::Error::other)?;
    // Streams past the upstream's limit would be refused, so wait for the SETTINGS that give it.
    poll_fn(|cx| match Pin::new(&mut connection).poll(cx) {
        Poll::Ready(_) => Poll::Ready(Err(io::Error::other("it may not speak HTTP/2"))),
        Poll::Pending if connection.max_concurrent_send_streams() > 0 => Poll::Ready(Ok(())),
        Poll::Pending => Poll::Pending,
    })
    .await?;
    let (cancellations, receiver) = unbounded_channel();
    tokio::spawn(drive(connection, receiver));
    Ok(Connection { sender, cancellations })
}

/// Returning drops the connection, which fails every stream on it.
async fn drive(
    mut connection: h2::client::Connection<impl AsyncRead + AsyncWrite + Unpin, Bytes>,
    mut cancellations: UnboundedReceiver<Cancelled>,
) {
    let mut in_this_round_trip = Vec::new();
    let mut for_next_round_trip = Vec::new();
    // A sum of pauses and not a reading of the clock, so that a stall of our own counts only once.
    let mut unacknowledged_for = Duration::ZERO;
    loop {
        let resets_wait = !in_this_round_trip.is_empty() || !for_next_round_trip.is_empty();
        let pause = if resets_wait { CANCEL_INTERVAL } else { KEEPALIVE_INTERVAL };
        tokio::select! {
            // First, so that a cancelled stream's HEADERS are written before the SETTINGS.
            biased;
            _ = &mut connection => return,
            Some(stream) = cancellations.recv(), if !resets_wait => for_next_round_trip.push(stream),
            () = sleep(pause) => unacknowledged_for += pause,
        }
        for_next_round_trip.extend(std::iter::from_fn(|| cancellations.try_recv().ok()));
        // This fails for as long as the last SETTINGS frame is unacknowledged.
        if connection.set_initial_window_size(STREAM_WINDOW).is_ok() {
            in_this_round_trip = std::mem::take(&mut for_next_round_trip);
            unacknowledged_for = Duration::ZERO;
        } else if unacknowledged_for >= KEEPALIVE_TIMEOUT {
            tracing::warn!(
                "closing an HTTP/2 connection to an upstream that has stopped answering"
            );
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use http::Request;
    use tokio::time::{Instant, timeout};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_silent_stream_lasts_until_its_server_freezes() {
        const ALIVE_FOR: Duration = Duration::from_secs(600);
        let (ours, theirs) = tokio::io::duplex(1 << 16);
        tokio::spawn(async move {
            let mut server = h2::server::handshake(theirs).await.unwrap();
            let _unanswered = server.accept().await;
            _ = timeout(ALIVE_FOR, server.accept()).await;
            std::future::pending::<()>().await;
        });
        let started = Instant::now();
        let mut connection = start(ours).await.unwrap();
        let request = Request::get("http://a/").body(()).unwrap();
        connection.sender.send_request(request, true).unwrap().0.await.unwrap_err();
        let noticed_after = started.elapsed() - ALIVE_FOR;
        assert!(
            (KEEPALIVE_TIMEOUT..=KEEPALIVE_TIMEOUT + KEEPALIVE_INTERVAL).contains(&noticed_after)
        );
    }
}
