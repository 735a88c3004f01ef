//! The body of the gateway's responses.

use std::pin::Pin;
use std::task::{Context, Poll};

use axum::BoxError;
use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

/// The body of a response from the gateway.
#[derive(Debug)]
pub struct ResponseBody(Kind);

#[derive(Debug)]
enum Kind {
    Whole(Bytes),
    Streamed(axum::body::Body),
}

impl ResponseBody {
    pub(crate) fn whole(data: impl Into<Bytes>) -> Self {
        Self(Kind::Whole(data.into()))
    }

    pub(crate) fn is_streamed(&self) -> bool {
        matches!(&self.0, Kind::Streamed(body) if !body.is_end_stream())
    }

    pub(crate) fn streamed(
        body: impl Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    ) -> Self {
        Self(Kind::Streamed(axum::body::Body::new(body)))
    }
}

impl Default for ResponseBody {
    fn default() -> Self {
        Self::whole(Bytes::new())
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = axum::Error;

    #[inline]
    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        match &mut self.0 {
            Kind::Whole(data) if data.is_empty() => Poll::Ready(None),
            Kind::Whole(data) => Poll::Ready(Some(Ok(Frame::data(std::mem::take(data))))),
            Kind::Streamed(body) => Pin::new(body).poll_frame(cx),
        }
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        match &self.0 {
            Kind::Whole(data) => data.is_empty(),
            Kind::Streamed(body) => body.is_end_stream(),
        }
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Kind::Whole(data) => SizeHint::with_exact(data.len() as u64),
            Kind::Streamed(body) => body.size_hint(),
        }
    }
}
