//! A limit on how long a client may hold up a transfer.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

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
