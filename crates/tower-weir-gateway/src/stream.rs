//! A connection's bytes, with or without TLS.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;

/// The most that [`Stream::poll_more`] reads at once.
pub(crate) const SMALL_READ: usize = 16 << 10;

pub(crate) struct Stream {
    transport: Transport,
    /// Read from the transport and not yet used. Reading gives these first.
    pub(crate) unread: Bytes,
}

enum Transport {
    Plain(TcpStream),
    Tls(Box<TlsStream<TcpStream>>),
}

macro_rules! on_transport {
    ($stream:expr, $method:ident($($argument:expr),*)) => {
        match &mut $stream.transport {
            Transport::Plain(tcp) => Pin::new(tcp).$method($($argument),*),
            Transport::Tls(tls) => Pin::new(tls).$method($($argument),*),
        }
    };
}

/// Streams and tunnels have no timeout, so the kernel has to notice a peer that vanished.
pub(crate) fn tune(socket: &SockRef<'_>) -> io::Result<()> {
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(60)))
}

impl Stream {
    pub(crate) fn plain(tcp: TcpStream) -> Self {
        Self { transport: Transport::Plain(tcp), unread: Bytes::new() }
    }

    pub(crate) fn tls(tls: impl Into<TlsStream<TcpStream>>) -> Self {
        Self { transport: Transport::Tls(Box::new(tls.into())), unread: Bytes::new() }
    }

    fn tcp(&self) -> &TcpStream {
        match &self.transport {
            Transport::Plain(tcp) => tcp,
            Transport::Tls(tls) => tls.get_ref().0,
        }
    }

    /// Ready when [`Self::poll_more`] is worth a try. It reads nothing.
    pub(crate) fn poll_readable(&self, cx: &mut Context<'_>) -> Poll<()> {
        match &self.transport {
            // TLS has read ahead.
            Transport::Tls(tls) if !tls.get_ref().1.wants_read() => Poll::Ready(()),
            _ => self.tcp().poll_read_ready(cx).map(drop),
        }
    }

    /// Adds to `unread` and says how much, 0 at the end. It holds no buffer while it waits.
    pub(crate) fn poll_more(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let mut scratch = [MaybeUninit::uninit(); SMALL_READ];
        let mut read = ReadBuf::uninit(&mut scratch);
        ready!(on_transport!(self, poll_read(cx, &mut read)))?;
        self.unread = [&self.unread, read.filled()].concat().into();
        Poll::Ready(Ok(read.filled().len()))
    }

    /// Whether, as far as the runtime has heard, nothing has come. What has come is lost.
    pub(crate) fn is_silent(&mut self) -> bool {
        match &self.transport {
            Transport::Plain(tcp) => tcp.try_read(&mut [0]).is_err_and(|error| would_block(&error)),
            Transport::Tls(_) => {
                self.poll_more(&mut Context::from_waker(Waker::noop())).is_pending()
            }
        }
    }

    /// Asks the kernel, which may know of a close that the runtime has not yet heard of.
    pub(crate) fn has_nothing_to_read(&self) -> bool {
        let peeked = SockRef::from(self.tcp()).peek(&mut [MaybeUninit::uninit()]);
        peeked.is_err_and(|error| would_block(&error))
    }
}

fn would_block(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::WouldBlock
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            return on_transport!(self, poll_read(cx, buffer));
        }
        let length = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread.split_to(length));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        on_transport!(self, poll_write(cx, data))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        // For a small message, a copy and `send` cost less than `writev`.
        let mut scratch = [MaybeUninit::uninit(); 2048];
        if parts.iter().map(|part| part.len()).sum::<usize>() > scratch.len() {
            return on_transport!(self, poll_write_vectored(cx, parts));
        }
        let mut joined = ReadBuf::uninit(&mut scratch);
        parts.iter().for_each(|part| joined.put_slice(part));
        self.poll_write(cx, joined.filled())
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        on_transport!(self, poll_flush(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        on_transport!(self, poll_shutdown(cx))
    }
}
