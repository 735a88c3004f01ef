//! A response body that is still arriving.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use axum::BoxError;
use bytes::{Bytes, BytesMut};
use http_body::{Body, Frame, SizeHint};

use super::Connection;
use super::request::RequestWriter;
use super::response::Framing;
use crate::headers;
use crate::stream::{SMALL_READ, Stream};
use crate::upstream::Endpoint;

const LARGE_READ: usize = 120 << 10;

pub(super) struct Download {
    /// `None` once the body has ended.
    connection: Option<Box<Connection>>,
    framing: Framing,
    writer: RequestWriter,
    /// The endpoint that takes the connection back, unless it is to be closed.
    return_to: Option<Arc<Endpoint>>,
    /// Whether the last read was a large one, so that the next is worth a buffer of its own.
    reads_are_large: bool,
}

impl Download {
    pub(super) fn new(
        connection: Box<Connection>,
        framing: Framing,
        writer: RequestWriter,
        return_to: Option<Arc<Endpoint>>,
    ) -> Self {
        let reads_are_large = connection.stream.unread.len() > SMALL_READ / 2;
        Self { connection: Some(connection), framing, writer, return_to, reads_are_large }
    }

    fn finish(&mut self) {
        if let (Some(mut connection), Some(endpoint)) =
            (self.connection.take(), self.return_to.take())
            && self.writer.is_complete()
            && std::mem::take(&mut connection.stream.unread).is_empty()
        {
            endpoint.release(connection);
        }
    }
}

fn poll_large_read(cx: &mut Context<'_>, stream: &mut Stream) -> Poll<io::Result<usize>> {
    let mut buffer = BytesMut::with_capacity(LARGE_READ);
    let read = ready!(tokio_util::io::poll_read_buf(Pin::new(&mut *stream), cx, &mut buffer))?;
    stream.unread = buffer.freeze();
    Poll::Ready(Ok(read))
}

impl Body for Download {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        while let Some(connection) = &mut this.connection {
            let stream = &mut connection.stream;
            this.writer.drive(cx, stream).map_err(|failure| failure.to_string())?;
            let mut frame = this.framing.decode(&mut stream.unread)?;
            if let Some(trailers) = frame.as_mut().and_then(Frame::trailers_mut) {
                headers::clean_trailers(trailers);
            }
            if this.framing == Framing::END {
                this.finish();
                return Poll::Ready(frame.map(Ok));
            } else if frame.is_some() {
                return Poll::Ready(frame.map(Ok));
            }
            if stream.unread.is_empty() {
                // Even an empty rest keeps its buffer, and a stream may now be silent for hours.
                stream.unread = Bytes::new();
            }
            let read = match ready!(if this.reads_are_large && stream.unread.is_empty() {
                poll_large_read(cx, stream)
            } else {
                stream.poll_more(cx)
            }) {
                // Many servers close TLS without saying so first.
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => 0,
                read => {
                    read.map_err(|error| format!("the upstream's connection broke: {error}"))?
                }
            };
            this.reads_are_large = read > SMALL_READ / 2;
            match (read, this.framing) {
                (0, Framing::UntilClose) => this.connection = None,
                (0, _) => return Poll::Ready(Some(Err("the upstream cut its body short".into()))),
                _ => {}
            }
        }
        Poll::Ready(None)
    }

    fn is_end_stream(&self) -> bool {
        self.connection.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        match self.framing {
            Framing::Length(left) => SizeHint::with_exact(left),
            _ => SizeHint::new(),
        }
    }
}
