//! A client's connection as hyper sees it. It fails if the client stops reading.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::StatusCode;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::activity::Activity;
use super::connections::Registration;
use super::stall::Stall;
use crate::stream::Stream;
use crate::target;

pub(super) struct Socket {
    pub(super) stream: Stream,
    pub(super) activity: Arc<Activity>,
    /// hyper answers a head that it cannot parse with a bare status. That response is held back
    /// here, so that one that gives the reason can take its place.
    pub(super) withheld: Option<StatusCode>,
    /// [`Activity::served`] as of the last flush.
    flushed: usize,
    stall: Stall,
    _registration: Registration,
}

impl Socket {
    pub(super) fn new(stream: Stream, registration: Registration, stall_timeout: Duration) -> Self {
        Self {
            stream,
            activity: Arc::new(Activity::new(registration.connections.clone())),
            withheld: None,
            flushed: 0,
            stall: Stall::new(stall_timeout),
            _registration: registration,
        }
    }

    /// When every response has been sent, whatever hyper writes is its own.
    #[inline]
    fn withholds(&mut self, data: &[u8]) -> bool {
        if self.flushed == self.activity.served() && self.activity.awaits_http1_head() {
            let code = data.strip_prefix(b"HTTP/1.").and_then(|rest| rest.get(2..5));
            self.withheld = code.and_then(|code| StatusCode::from_bytes(code).ok());
        }
        self.withheld.is_some()
    }

    #[inline]
    fn write<T>(
        &mut self,
        cx: &mut Context<'_>,
        write: impl FnOnce(Pin<&mut Stream>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let written = write(Pin::new(&mut self.stream), cx);
        self.activity.write_blocked.store(written.is_pending(), Relaxed);
        self.stall.watch(cx, written).map(|watched| watched?)
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        // Between requests the first line read is part of a head, so no body is ever changed.
        if self.activity.awaits_http1_head()
            && let Some(mended) = target::mend_request_line(&buffer.filled()[start..])
        {
            self.stream.unread = [&mended[..], &self.stream.unread].concat().into();
            buffer.set_filled(start);
            return Pin::new(&mut self.stream).poll_read(cx, buffer);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        if self.withholds(data) {
            return Poll::Ready(Ok(data.len()));
        }
        self.write(cx, |stream, cx| stream.poll_write(cx, data))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if let [only] = parts {
            return self.poll_write(cx, only);
        }
        self.write(cx, |stream, cx| stream.poll_write_vectored(cx, parts))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.write(cx, Stream::poll_flush))?;
        self.flushed = self.activity.served();
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.withheld.is_some() {
            return Poll::Ready(Ok(()));
        }
        self.write(cx, Stream::poll_shutdown)
    }
}
