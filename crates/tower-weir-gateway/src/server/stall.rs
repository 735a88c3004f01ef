//! A limit on how long a client may hold up a transfer.

use std::cell::Cell;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use hyper::rt::Executor;
use tokio::time::{Sleep, sleep};

/// Has a timer only while the transfer is held up.
pub(super) struct Stall {
    limit: Duration,
    timer: Option<Pin<Box<Sleep>>>,
}

impl Stall {
    pub(super) fn new(limit: Duration) -> Self {
        Self { limit, timer: None }
    }

    pub(super) fn progressed(&mut self) {
        self.timer = None;
    }

    pub(super) fn poll_expired(&mut self, cx: &mut Context<'_>) -> Poll<io::Error> {
        ready!(self.timer.get_or_insert_with(|| Box::pin(sleep(self.limit))).as_mut().poll(cx));
        Poll::Ready(io::Error::new(io::ErrorKind::TimedOut, "the client stalled"))
    }

    /// Passes on the result of one poll of the transfer, or fails if it has been pending too long.
    #[inline]
    pub(super) fn watch<T>(&mut self, cx: &mut Context<'_>, poll: Poll<T>) -> Poll<io::Result<T>> {
        let Poll::Ready(value) = poll else { return self.poll_expired(cx).map(Err) };
        self.progressed();
        Poll::Ready(Ok(value))
    }
}

thread_local! {
    /// Whether the response body had data when it was last asked, in this poll of its stream.
    static BODY_HAD_DATA: Cell<Option<bool>> = const { Cell::new(None) };
}

/// An HTTP/2 stream that is left pending after its body gave data is waiting for the client's
/// window. hyper does not say so, and does not poll the body meanwhile, so the body has to tell the
/// stream's task.
#[inline]
pub(super) fn note_body_poll(had_data: bool) {
    BODY_HAD_DATA.set(Some(had_data));
}

/// Runs each HTTP/2 stream in a task, and resets one whose client grants it no window.
#[derive(Clone)]
pub(super) struct StreamExecutor {
    pub(super) stall_timeout: Duration,
}

impl<F: Future<Output = ()> + Send + 'static> Executor<F> for StreamExecutor {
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
