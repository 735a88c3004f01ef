//! The response body, which holds the permit until it ends.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{HeaderMap, Response};
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use super::watch::{Seen, Watch};
use crate::Permit;
use crate::pace::Paced;

pin_project! {
    /// The body of a guarded service's response: the inner service's, or a refusal's.
    pub struct ResponseBody<B, P: Permit> {
        #[pin]
        kind: Kind<B, P>,
    }
}

pin_project! {
    #[project = KindProjection]
    enum Kind<B, P: Permit> {
        Inner { #[pin] body: Paced<B>, watch: Watch<P> },
        Local { body: Whole },
    }
}

/// A body that is all in memory.
#[derive(Clone, Debug, Default)]
pub struct Whole {
    pub(crate) data: Bytes,
    pub(crate) trailers: Option<Box<HeaderMap>>,
}

impl Whole {
    pub(crate) fn new(data: Bytes) -> Self {
        Self { data, trailers: None }
    }

    fn next_frame(&mut self) -> Option<Frame<Bytes>> {
        if self.data.is_empty() {
            return self.trailers.take().map(|trailers| Frame::trailers(*trailers));
        }
        Some(Frame::data(std::mem::take(&mut self.data)))
    }
}

impl<B, P: Permit> ResponseBody<B, P> {
    pub(super) fn local(body: Whole) -> Self {
        Self { kind: Kind::Local { body } }
    }

    /// Leaves the permit, if it has stayed, with the response's body.
    #[inline(always)]
    pub(super) fn follow(
        response: Response<B>,
        seen: Seen,
        permit: &mut Option<P>,
    ) -> Response<Self> {
        let (head, body) = response.into_parts();
        let (watch, throttle) = seen.into_watch(permit.take());
        let body = Paced::new(body, throttle);
        Response::from_parts(head, Self { kind: Kind::Inner { body, watch } })
    }
}

impl<B: Body<Data = Bytes>, P: Permit> Body for ResponseBody<B, P> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let (mut body, watch) = match self.project().kind.project() {
            KindProjection::Inner { body, watch } => (body, watch),
            KindProjection::Local { body } => return Poll::Ready(body.next_frame().map(Ok)),
        };
        watch.reading();
        let frame = ready!(body.as_mut().poll_frame(cx));
        match &frame {
            None => watch.end(None),
            Some(Err(_)) => watch.fail(),
            Some(Ok(frame)) => {
                if let Some(data) = frame.data_ref() {
                    watch.data(data.len());
                }
                if frame.is_trailers() || body.is_end_stream() {
                    watch.end(frame.trailers_ref());
                }
            }
        }
        Poll::Ready(frame)
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        match &self.kind {
            Kind::Inner { body, .. } => body.is_end_stream(),
            Kind::Local { body } => body.data.is_empty() && body.trailers.is_none(),
        }
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        match &self.kind {
            Kind::Inner { body, .. } => body.size_hint(),
            // An exact size becomes `Content-Length`, after which HTTP/1.1 cannot send trailers.
            Kind::Local { body } if body.trailers.is_some() => SizeHint::new(),
            Kind::Local { body } => SizeHint::with_exact(body.data.len() as u64),
        }
    }
}

impl<B, P: Permit> Default for ResponseBody<B, P> {
    fn default() -> Self {
        Self::local(Whole::default())
    }
}

impl<B, P: Permit> fmt::Debug for ResponseBody<B, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}
