//! Writing a request, which may go on while its response arrives.

use std::fmt::Write;
use std::io::IoSlice;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use http::header::{CONTENT_LENGTH, HOST, TE, UPGRADE};
use http::request::Parts;
use http::{HeaderMap, Method};
use http_body::{Body, Frame};
use tokio::io::AsyncWrite;

use super::response::parse_length;
use crate::body::BadUpload;
use crate::request_body::Reader;
use crate::stream::Stream;
use crate::upstream::{Failure, Target};

const INCOMPLETE: Failure = Failure::Upload(BadUpload::Incomplete);

pub(super) struct RequestWriter {
    /// What goes before, and after, the piece of the body in `data`.
    before: BytesMut,
    data: Bytes,
    after: &'static [u8],
    /// `None` once all of it has been read.
    body: Option<Reader>,
    /// What is left of the announced length. Without one the body is sent in chunks.
    unsent: Option<u64>,
    state: State,
}

#[derive(PartialEq)]
enum State {
    Writing,
    Complete,
    /// The upstream stopped reading. It may still have sent a response that says why.
    Aborted,
}

impl RequestWriter {
    pub(super) fn new(request: &Parts, target: &Target<'_>, body: Reader) -> Self {
        let mut head = BytesMut::with_capacity(1024);
        let [base, path, mark, query] = target.pieces();
        for part in [request.method.as_str(), " ", base, path, mark, query, " HTTP/1.1\r\nhost: "] {
            head.extend_from_slice(part.as_bytes());
        }
        head.extend_from_slice(target.host.as_bytes());
        head.extend_from_slice(b"\r\n");
        let mut announced = None;
        let mut is_upgrade = false;
        let mut takes_trailers = false;
        for (name, value) in &request.headers {
            match *name {
                HOST => continue,
                CONTENT_LENGTH => {
                    announced = parse_length(value.as_bytes());
                    continue;
                }
                UPGRADE => is_upgrade = true,
                TE => takes_trailers = true,
                _ => {}
            }
            write_field(&mut head, name.as_str(), value.as_bytes());
        }
        match (is_upgrade, takes_trailers) {
            (true, true) => write_field(&mut head, "connection", b"upgrade, te"),
            (true, false) => write_field(&mut head, "connection", b"upgrade"),
            (false, true) => write_field(&mut head, "connection", b"te"),
            (false, false) => {}
        }

        let body = Some(body).filter(|body| !body.is_end_stream());
        let unsent = body.as_ref().map_or(Some(0), |body| body.size_hint().exact().or(announced));
        let expects_body = matches!(request.method, Method::POST | Method::PUT | Method::PATCH);
        match unsent {
            Some(0) if announced.is_none() && !expects_body => {}
            Some(length) => drop(write!(head, "content-length: {length}\r\n")),
            None => write_field(&mut head, "transfer-encoding", b"chunked"),
        }
        head.extend_from_slice(b"\r\n");
        Self { before: head, data: Bytes::new(), after: b"", body, unsent, state: State::Writing }
    }

    pub(super) fn is_complete(&self) -> bool {
        self.state == State::Complete
    }

    /// Writes what can be written now. It fails only if the client's body does.
    #[inline]
    pub(super) fn drive(&mut self, cx: &mut Context<'_>, to: &mut Stream) -> Result<(), Failure> {
        if self.state == State::Writing
            && let Poll::Ready(state) = self.poll_write(cx, Pin::new(to))?
        {
            self.state = state;
            self.body = None;
            self.before = BytesMut::new();
        }
        Ok(())
    }

    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        mut to: Pin<&mut Stream>,
    ) -> Poll<Result<State, Failure>> {
        loop {
            if self.data.is_empty()
                && self.after.is_empty()
                && let Some(body) = &mut self.body
                && let Poll::Ready(frame) = Pin::new(body).poll_frame(cx)
            {
                self.queue(frame.transpose().map_err(|_| INCOMPLETE)?)?;
                continue;
            }
            let parts = [&self.before[..], &self.data, self.after];
            let written = match parts {
                [[], [], []] => break,
                [head, [], []] => ready!(to.as_mut().poll_write(cx, head)),
                _ => ready!(to.as_mut().poll_write_vectored(cx, &parts.map(IoSlice::new))),
            };
            let Ok(written @ 1..) = written else { return Poll::Ready(Ok(State::Aborted)) };
            (&mut self.before).chain(&mut self.data).chain(&mut self.after).advance(written);
        }
        match ready!(to.poll_flush(cx)) {
            Err(_) => Poll::Ready(Ok(State::Aborted)),
            Ok(()) if self.body.is_none() => Poll::Ready(Ok(State::Complete)),
            Ok(()) => Poll::Pending,
        }
    }

    /// Frames the next piece of the body. One that breaks its announced length is an error, or
    /// else the upstream would take part of it for the next request.
    fn queue(&mut self, frame: Option<Frame<Bytes>>) -> Result<(), Failure> {
        match (frame.map(Frame::into_data), &mut self.unsent) {
            (Some(Ok(data)), Some(unsent)) => {
                *unsent = unsent.checked_sub(data.len() as u64).ok_or(INCOMPLETE)?;
                self.body.take_if(|_| *unsent == 0);
                self.data = data;
            }
            (Some(Ok(data)), None) if data.is_empty() => {}
            (Some(Ok(data)), None) => {
                let _ = write!(self.before, "{:x}\r\n", data.len());
                self.data = data;
                self.after = b"\r\n";
            }
            (_, Some(1..)) => return Err(INCOMPLETE),
            (_, Some(0)) => self.body = None,
            (last, None) => {
                let trailers = last.and_then(|last| last.err()?.into_trailers().ok());
                self.before.extend_from_slice(b"0\r\n");
                for (name, value) in trailers.iter().flat_map(HeaderMap::iter) {
                    write_field(&mut self.before, name.as_str(), value.as_bytes());
                }
                self.body = None;
                self.after = b"\r\n";
            }
        }
        Ok(())
    }
}

#[inline]
fn write_field(head: &mut BytesMut, name: &str, value: &[u8]) {
    head.extend_from_slice(name.as_bytes());
    head.extend_from_slice(b": ");
    head.extend_from_slice(value);
    head.extend_from_slice(b"\r\n");
}
