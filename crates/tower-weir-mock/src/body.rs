//! The body of a mock's answer, and of what passes through a [`MockLayer`](crate::MockLayer).

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, io, mem};

use bytes::{Bytes, BytesMut};
use http::{HeaderMap, StatusCode};
use http_body::{Body, Frame, SizeHint};
use http_body_util::{BodyExt, Empty};

use crate::problem::Problem;

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;

const MAX_REQUEST_BYTES: usize = 8 << 20;

/// A mock's answer, or a body of type `B` that passes through unchanged.
pub struct MockBody<B = Empty<Bytes>> {
    /// The mock's own response, or the start of a body that was buffered to match a rule.
    data: Bytes,
    /// What has not been read yet of a wrapped body.
    rest: Option<B>,
    /// The trailers or the error that follow the data.
    ending: Option<Box<Result<HeaderMap, BoxError>>>,
}

impl<B> MockBody<B> {
    pub(crate) fn full(data: Bytes) -> Self {
        Self { data, rest: None, ending: None }
    }

    pub(crate) fn wrap(body: B) -> Self {
        Self { data: Bytes::new(), rest: Some(body), ending: None }
    }

    /// Fails at once, which makes a server close the connection or reset the stream.
    pub(crate) fn dropped() -> Self {
        let error =
            io::Error::new(io::ErrorKind::ConnectionReset, "the mock dropped the connection");
        Self { ending: Some(Box::new(Err(error.into()))), ..Self::default() }
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin> MockBody<B> {
    /// Reads the body into memory, up to the limit, and returns it. What was read is replayed to
    /// whoever polls the body afterwards, so it can still be passed through.
    pub(crate) async fn buffer(&mut self) -> Result<Bytes, Problem> {
        let mut read = BytesMut::from(mem::take(&mut self.data));
        while let Some(rest) = &mut self.rest {
            let known = rest.size_hint().lower().saturating_add(read.len() as u64);
            if known > MAX_REQUEST_BYTES as u64 {
                break;
            }
            match rest.frame().await.map(|frame| frame.map(Frame::into_data).map_err(Into::into)) {
                Some(Ok(Ok(data))) => read.extend_from_slice(&data),
                Some(Ok(Err(frame))) => {
                    self.ending = frame.into_trailers().ok().map(Ok).map(Box::new);
                }
                Some(Err(error)) => (self.rest, self.ending) = (None, Some(Box::new(Err(error)))),
                None => self.rest = None,
            }
        }
        self.data = read.freeze();
        match (&self.rest, self.ending.as_deref()) {
            (Some(_), _) => {
                let detail =
                    format!("the body is past the limit of {} MiB", MAX_REQUEST_BYTES >> 20);
                Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail))
            }
            (_, Some(Err(error))) => {
                Err(Problem::new(StatusCode::BAD_REQUEST, format!("the body broke off: {error}")))
            }
            _ => Ok(self.data.clone()),
        }
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin> Body for MockBody<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if !self.data.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(mem::take(&mut self.data)))));
        }
        Poll::Ready(match &mut self.rest {
            Some(rest) => {
                ready!(Pin::new(rest).poll_frame(cx)).map(|frame| frame.map_err(Into::into))
            }
            None => self.ending.take().map(|ending| ending.map(Frame::trailers)),
        })
    }

    fn is_end_stream(&self) -> bool {
        self.data.is_empty()
            && self.ending.is_none()
            && self.rest.as_ref().is_none_or(B::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        // With an exact size of 0, a server would never poll for the ending.
        let end = if self.ending.is_some() { SizeHint::new() } else { SizeHint::with_exact(0) };
        let rest = self.rest.as_ref().map_or(end, B::size_hint);
        let ahead = self.data.len() as u64;
        let mut hint = SizeHint::new();
        hint.set_lower(rest.lower().saturating_add(ahead));
        if let Some(upper) = rest.upper() {
            hint.set_upper(upper.saturating_add(ahead));
        }
        hint
    }
}

impl<B> Default for MockBody<B> {
    fn default() -> Self {
        Self::full(Bytes::new())
    }
}

impl<B> fmt::Debug for MockBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MockBody").finish_non_exhaustive()
    }
}
