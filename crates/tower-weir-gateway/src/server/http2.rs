//! Serving HTTP/2 on a connection.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::task::{Poll, ready};
use std::time::Duration;

use hyper::rt::Executor;
use hyper::server::conn::http2::Builder;
use hyper_util::rt::TokioIo;

use super::Shared;
use super::activity::Lull;
use super::connection::GRACE;
use super::exchange::{App, Exchanges};
use super::socket::Socket;
use super::stall::Stall;

const MAX_STREAMS: u32 = 256;
const STREAM_WINDOW: u32 = 256 << 10;

pub(super) async fn serve(socket: Socket, exchanges: Exchanges<impl App>, shared: &Shared) {
    let limits = &shared.limits;
    let period = Duration::from_secs(1).min(limits.idle_timeout);
    let activity = socket.activity.clone();
    let mut lull = Lull::new(activity.clone(), period);
    let mut drain = shared.seats.watch_for_drain();
    // The connection's window covers all its streams', so that no held upload stops another.
    let mut connection = pin!(
        Builder::new(Streams { stall_timeout: limits.stall_timeout })
            .max_concurrent_streams(MAX_STREAMS)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS)
            .max_send_buf_size(128 << 10)
            .max_header_list_size(limits.max_header_size.try_into().unwrap_or(u32::MAX))
            .serve_connection(TokioIo::new(socket), exchanges)
    );
    let mut give_up_after = None;
    poll_fn(|cx| {
        while connection.as_mut().poll(cx).is_pending() {
            let quiet_for =
                if drain.has_just_begun(cx) { Duration::ZERO } else { ready!(lull.poll(cx)) };
            let is_unused = activity.served() == 0 && activity.is_idle();
            let is_crowded = shared.seats.are_all_taken();
            let patience = if is_unused {
                limits.head_timeout.min(limits.idle_timeout)
            } else {
                limits.idle_timeout
            };
            let should_close = quiet_for.is_zero() || quiet_for >= patience || is_crowded;
            match give_up_after {
                Some(limit) if quiet_for >= limit => break,
                None if should_close => {
                    // The end of the last response may still be on its way to a slow reader.
                    let wait = if is_unused || is_crowded { GRACE } else { limits.stall_timeout };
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

thread_local! {
    /// Whether the response body had data when it was last asked, in this poll of its stream.
    static BODY_HAD_DATA: Cell<Option<bool>> = const { Cell::new(None) };
}

/// A stream that is left pending after its body gave data is waiting for the client's window.
/// hyper does not tell, and does not poll the body meanwhile, so the body tells the stream's task.
#[inline]
pub(super) fn note_body_poll(had_data: bool) {
    BODY_HAD_DATA.set(Some(had_data));
}

/// Runs each stream in a task, and resets one whose client grants it no window.
#[derive(Clone)]
struct Streams {
    stall_timeout: Duration,
}

impl<F: Future<Output = ()> + Send + 'static> Executor<F> for Streams {
    fn execute(&self, stream: F) {
        let mut stream = Box::pin(stream);
        let mut stall = Stall::new(self.stall_timeout);
        let mut needs_window = false;
        tokio::spawn(poll_fn(move |cx| {
            BODY_HAD_DATA.set(None);
            if stream.as_mut().poll(cx).is_ready() {
                return Poll::Ready(());
            }
            if let Some(had_data) = BODY_HAD_DATA.get() {
                needs_window = had_data;
                stall.progressed();
            }
            if needs_window { stall.poll_expired(cx).map(drop) } else { Poll::Pending }
        }));
    }
}
