//! A response body that is still arriving.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use axum::BoxError;
use bytes::{Buf, Bytes, BytesMut};
use http::{HeaderMap, HeaderName, HeaderValue};
use http_body::{Body, Frame, SizeHint};
use httparse::Status;

use super::head::MOST_FIELDS;
use super::{Connection, Sending};
use crate::stream::{SMALL_READ, Stream};
use crate::upstream::{LARGEST_HEAD, Upstream};

const LARGE_READ: usize = 120 << 10;

/// What comes next on the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Framing {
    /// This many more bytes. `Length(0)` is the end of any body.
    Length(u64),
    UntilClose,
    ChunkSize,
    Chunk(u64),
    Trailers,
}

impl Framing {
    const END: Self = Self::Length(0);

    /// Takes the next frame off `unread`. `None` is the end of the body, or a need for more bytes.
    fn decode(&mut self, unread: &mut Bytes) -> Result<Option<Frame<Bytes>>, BoxError> {
        while !unread.is_empty() {
            match self {
                Self::Length(0) => break,
                Self::Chunk(0) => match unread[..] {
                    [b'\r'] => break,
                    [b'\r', b'\n', ..] => {
                        unread.advance(2);
                        *self = Self::ChunkSize;
                    }
                    _ => return Err("a chunk is longer than its size".into()),
                },
                Self::Length(left) | Self::Chunk(left) => {
                    let data = unread.split_to((*left).min(unread.len() as u64) as usize);
                    *left -= data.len() as u64;
                    return Ok(Some(Frame::data(data)));
                }
                Self::UntilClose => return Ok(Some(Frame::data(std::mem::take(unread)))),
                Self::ChunkSize => {
                    let line = httparse::parse_chunk_size(unread).ok();
                    let line = line.filter(|_| unread[0].is_ascii_hexdigit());
                    let Status::Complete((used, size)) = line.ok_or("a bad chunk size")? else {
                        break;
                    };
                    unread.advance(used);
                    *self = if size == 0 { Self::Trailers } else { Self::Chunk(size) };
                }
                Self::Trailers => {
                    let Some(trailers) = take_trailers(unread)? else { break };
                    *self = Self::END;
                    return Ok((!trailers.is_empty()).then(|| Frame::trailers(trailers)));
                }
            }
        }
        if *self != Self::END && unread.len() > LARGEST_HEAD {
            return Err("a chunk's size line or the trailers are over 64 KiB".into());
        }
        Ok(None)
    }
}

fn take_trailers(unread: &mut Bytes) -> Result<Option<HeaderMap>, BoxError> {
    let room = if unread.starts_with(b"\r\n") { 0 } else { MOST_FIELDS };
    let mut fields = vec![httparse::EMPTY_HEADER; room];
    let Status::Complete((used, fields)) = httparse::parse_headers(unread, &mut fields)? else {
        return Ok(None);
    };
    let mut trailers = HeaderMap::new();
    for field in fields {
        trailers.append(field.name.parse::<HeaderName>()?, HeaderValue::from_bytes(field.value)?);
    }
    unread.advance(used);
    Ok(Some(trailers))
}

pub(super) struct Download {
    /// `None` once the body has ended.
    connection: Option<Box<Connection>>,
    framing: Framing,
    sending: Sending,
    /// Whose pool takes the connection afterwards.
    home: Option<Arc<Upstream>>,
    /// Whether the last read was a large one, so that the next is worth a buffer of its own.
    is_gushing: bool,
}

impl Download {
    pub(super) fn new(
        connection: Box<Connection>,
        framing: Framing,
        sending: Sending,
        home: Option<Arc<Upstream>>,
    ) -> Self {
        let is_gushing = connection.stream.unread.len() > SMALL_READ / 2;
        Self { connection: Some(connection), framing, sending, home, is_gushing }
    }

    fn finish(&mut self) {
        if let (Some(mut connection), Some(home)) = (self.connection.take(), self.home.take())
            && self.sending.is_complete()
            && std::mem::take(&mut connection.stream.unread).is_empty()
        {
            home.keep(connection);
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
            this.sending.drive(cx, stream).map_err(|failure| failure.to_string())?;
            let frame = this.framing.decode(&mut stream.unread)?;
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
            let read = match ready!(if this.is_gushing && stream.unread.is_empty() {
                poll_large_read(cx, stream)
            } else {
                stream.poll_more(cx)
            }) {
                // Many servers close TLS without saying so first.
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => 0,
                read => read?,
            };
            this.is_gushing = read > SMALL_READ / 2;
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

#[cfg(test)]
mod tests {
    use super::*;

    /// The data and the trailers of a chunked body that arrives in pieces of this size.
    fn decode(wire: &[u8], piece: usize) -> Result<(Vec<u8>, HeaderMap, Framing), BoxError> {
        let (mut framing, mut unread) = (Framing::ChunkSize, Bytes::new());
        let (mut data, mut trailers) = (Vec::new(), HeaderMap::new());
        for piece in wire.chunks(piece) {
            unread = [&unread, piece].concat().into();
            while let Some(frame) = framing.decode(&mut unread)? {
                data.extend(frame.data_ref().into_iter().flatten());
                trailers.extend(frame.into_trailers().unwrap_or_default());
            }
        }
        Ok((data, trailers, framing))
    }

    #[test]
    fn chunks_decode_wherever_the_reads_fall() {
        let wire = b"5;note=x\r\nhello\r\nB\r\n, \r\n0\r\nweir\r\n0\r\nX-Sum: 7\r\n\r\n";
        for piece in 1..=wire.len() {
            let (data, trailers, framing) = decode(wire, piece).unwrap();
            assert_eq!((&data[..], framing), (&b"hello, \r\n0\r\nweir"[..], Framing::END));
            assert_eq!(trailers["x-sum"], "7");
        }
    }

    #[test]
    fn bad_chunks_are_errors() {
        let endless = format!("1;{}", "x".repeat(2 * LARGEST_HEAD));
        for wire in ["\r\n\r\n", "-1\r\n", "2\r\nabc\r\n", "11111111111111111\r\n", &endless] {
            assert!(decode(wire.as_bytes(), 4096).is_err(), "{wire:.20}");
        }
    }
}
