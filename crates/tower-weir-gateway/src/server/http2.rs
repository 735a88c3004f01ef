//! Serving HTTP/2 on a connection.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use hyper::server::conn::http2::Builder;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, ReadBuf, ReadHalf, join, split};

use super::Shared;
use super::activity::IdleTimer;
use super::connection::GRACE;
use super::exchange::{App, Exchanges};
use super::socket::Socket;
use super::stall::StreamExecutor;

const MAX_STREAMS: u32 = 256;
const STREAM_WINDOW: u32 = 256 << 10;

/// h2 closes a connection on which too many streams were reset before it handed them over, as that
/// is how the Rapid Reset attack looks. A stall of ours makes any client with deadlines look the
/// same. So the connection reads only this much in one poll, and then hands its streams over.
const READ_QUOTA: usize = 16 << 10;
/// More streams than can be opened and reset in what is read in one poll.
const MAX_UNACCEPTED_RESETS: usize = 2048;

pub(super) async fn serve(socket: Socket, exchanges: Exchanges<impl App>, shared: &Shared) {
    let limits = &shared.limits;
    let period = Duration::from_secs(1).min(limits.idle_timeout);
    let activity = socket.activity.clone();
    let mut idle_timer = IdleTimer::new(activity.clone(), period);
    let mut drain = shared.connections.watch_for_drain();
    let quota = AtomicUsize::new(0);
    let (reader, writer) = split(socket);
    // The connection's window covers all its streams', so that no held upload stops another.
    let mut connection = pin!(
        Builder::new(StreamExecutor { stall_timeout: limits.stall_timeout })
            .max_concurrent_streams(MAX_STREAMS)
            .max_pending_accept_reset_streams(MAX_UNACCEPTED_RESETS)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS)
            .max_send_buf_size(128 << 10)
            .max_header_list_size(limits.max_header_size.try_into().unwrap_or(u32::MAX))
            .serve_connection(
                TokioIo::new(join(QuotaReader { reader, quota: &quota }, writer)),
                exchanges
            )
    );
    // Set when GOAWAY is sent: the silence after which the connection is dropped.
    let mut give_up_after = None;
    poll_fn(|cx| {
        quota.store(READ_QUOTA, Relaxed);
        while connection.as_mut().poll(cx).is_pending() {
            let is_draining = drain.has_just_begun(cx);
            let quiet_for = if is_draining { Duration::ZERO } else { ready!(idle_timer.poll(cx)) };
            let is_unused = activity.served() == 0 && activity.is_idle();
            let is_full = shared.connections.is_full();
            let idle_limit = if is_unused {
                limits.head_timeout.min(limits.idle_timeout)
            } else {
                limits.idle_timeout
            };
            let should_close = is_draining || quiet_for >= idle_limit || is_full;
            match give_up_after {
                Some(limit) if quiet_for >= limit => break,
                None if should_close => {
                    // The end of the last response may still be on its way to a slow reader.
                    let wait = if is_unused || is_full { GRACE } else { limits.stall_timeout };
                    give_up_after = Some(quiet_for + wait);
                    connection.as_mut().graceful_shutdown();
                }
                _ => {}
            }
        }
        Poll::Ready(())
    })
    .await;
}

/// Counts down [`READ_QUOTA`] while h2 reads.
struct QuotaReader<'a> {
    reader: ReadHalf<Socket>,
    quota: &'a AtomicUsize,
}

impl AsyncRead for QuotaReader<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let quota = self.quota.load(Relaxed);
        if quota == 0 {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let start = buffer.filled().len();
        ready!(Pin::new(&mut self.reader).poll_read(cx, buffer))?;
        self.quota.store(quota.saturating_sub(buffer.filled().len() - start), Relaxed);
        Poll::Ready(Ok(()))
    }
}
