//! The body of the gateway's responses, and the ways in which a request's body can fail.

use std::error::Error;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use axum::BoxError;
use bytes::Bytes;
use http::StatusCode;
use http_body::{Body, Frame, SizeHint};
use http_body_util::LengthLimitError;

use crate::problem::Problem;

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

/// Why a client's request body could not be read to its end.
#[derive(Clone, Copy, Debug)]
pub(crate) enum BadUpload {
    Stalled,
    TooLarge,
    Incomplete,
}

impl BadUpload {
    pub(crate) fn of(error: &(dyn Error + 'static)) -> Self {
        if causes(error).any(|cause| cause.is::<LengthLimitError>()) {
            Self::TooLarge
        } else if has_io_cause(error, io::ErrorKind::TimedOut) {
            Self::Stalled
        } else {
            Self::Incomplete
        }
    }

    pub(crate) fn problem(self) -> Problem {
        match self {
            Self::Stalled => Problem(StatusCode::REQUEST_TIMEOUT, "the request body stalled"),
            Self::TooLarge => {
                Problem(StatusCode::PAYLOAD_TOO_LARGE, "the request body is too large")
            }
            Self::Incomplete => Problem(StatusCode::BAD_REQUEST, "the request body is incomplete"),
        }
    }
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

pub(crate) fn has_io_cause(error: &(dyn Error + 'static), kind: io::ErrorKind) -> bool {
    causes(error).any(|cause| cause.downcast_ref().map(io::Error::kind) == Some(kind))
}
