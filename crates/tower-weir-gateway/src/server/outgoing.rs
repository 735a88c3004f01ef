//! A response's body on its way to the client.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use axum::BoxError;
use bytes::Bytes;
use futures_util::task::AtomicWaker;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use super::access_log::PendingLine;
use super::activity::Busy;
use super::stall;
use crate::body::has_io_cause;

/// Lasts from a request's head to the end of its response.
pub(super) struct InFlight {
    pub(super) busy: Busy,
    pub(super) log_line: Option<Box<PendingLine>>,
    pub(super) is_http2: bool,
}

pin_project! {
    /// When a body fails, hyper throws away what it has buffered. This holds the error back until
    /// that has been written, so that the client gets all that the upstream sent, and then the break.
    pub(super) struct Outgoing<B> {
        #[pin]
        body: Option<B>,
        in_flight: Option<InFlight>,
        error: Option<BoxError>,
        // HTTP/2 only. Each chunk that hyper still holds has a reference to it.
        unwritten: Option<Arc<AtomicWaker>>,
    }
}

impl<B> Outgoing<B> {
    pub(super) fn new(body: Option<B>, in_flight: Option<InFlight>) -> Self {
        Self { body, in_flight, error: None, unwritten: None }
    }
}

/// Data that wakes its body's task when the connection has written it.
struct Chunk {
    data: Bytes,
    unwritten: Option<Arc<AtomicWaker>>,
}

impl AsRef<[u8]> for Chunk {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        // The reference goes before the wake, as the task counts references.
        if let Some(waker) = self.unwritten.take().and_then(|unwritten| unwritten.take()) {
            waker.wake();
        }
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> Body for Outgoing<B> {
    type Data = Bytes;
    type Error = BoxError;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.project();
        let (Some(mut body), Some(in_flight)) = (this.body.as_pin_mut(), this.in_flight) else {
            return Poll::Ready(None);
        };
        if this.error.is_some() {
            // A blocked HTTP/1 socket wakes this task by itself.
            let is_buffered = match this.unwritten {
                Some(unwritten) => {
                    unwritten.register(cx.waker());
                    Arc::strong_count(unwritten) > 1
                }
                None => {
                    !in_flight.is_http2 && in_flight.busy.activity().write_blocked.load(Relaxed)
                }
            };
            return if is_buffered {
                Poll::Pending
            } else {
                Poll::Ready(this.error.take().map(Err))
            };
        }
        let polled = body.as_mut().poll_frame(cx);
        stall::note_body_poll(polled.is_ready());
        let mut frame = match ready!(polled) {
            None => return Poll::Ready(None),
            Some(Ok(frame)) => frame,
            Some(Err(error)) => {
                let error = error.into();
                // A body that fails this way, as a mock's `drop` does, asks for just that.
                if has_io_cause(&*error, io::ErrorKind::ConnectionReset) {
                    return Poll::Ready(Some(Err(error)));
                }
                *this.error = Some(error);
                // Yields once, so that the connection tries to flush.
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
        };
        if let Some(line) = &mut in_flight.log_line
            && let Some(trailers) = frame.trailers_ref()
        {
            line.ended_with(trailers);
        }
        if let Some(data) = frame.data_mut() {
            if let Some(line) = &mut in_flight.log_line {
                line.sent(data.len());
            }
            if in_flight.is_http2 && !body.is_end_stream() {
                let unwritten = Some(this.unwritten.get_or_insert_default().clone());
                *data = Bytes::from_owner(Chunk { data: std::mem::take(data), unwritten });
            }
        }
        Poll::Ready(Some(Ok(frame)))
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        self.error.is_none() && self.body.as_ref().is_none_or(B::is_end_stream)
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map_or(SizeHint::with_exact(0), B::size_hint)
    }
}
