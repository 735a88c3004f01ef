//! The response body, which holds the permit until it ends.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{HeaderMap, Response};
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use super::observer::Observer;
use crate::pace::Paced;
use crate::{Direction, Pacers, Permit};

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
        Inner { #[pin] body: Paced<B>, observer: Observer<P> },
        Buffered { body: BufferedBody },
    }
}

/// A body that is all in memory.
#[derive(Clone, Debug, Default)]
pub struct BufferedBody {
    pub(crate) data: Bytes,
    pub(crate) trailers: Option<Box<HeaderMap>>,
}

impl BufferedBody {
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
    pub(super) fn buffered(body: BufferedBody) -> Self {
        Self { kind: Kind::Buffered { body } }
    }

    #[inline]
    pub(super) fn inner(body: B, BodyHooks { pacers, observer }: BodyHooks<P>) -> Self {
        Self { kind: Kind::Inner { body: Paced::new(body, pacers), observer } }
    }
}

/// What a permit leaves to be done while the response's body is read.
#[expect(missing_debug_implementations, reason = "it is not exported, which seals `Mode`")]
pub struct BodyHooks<P: Permit> {
    pacers: Pacers,
    observer: Observer<P>,
}

impl<P: Permit> BodyHooks<P> {
    /// Shows the permit the response, and takes the permit unless that settles it.
    #[inline]
    pub(super) fn of(response: &mut Response<impl Body>, permit: &mut Option<P>) -> Self {
        let Some(held) = permit else { return Self::none() };
        let pacers = Pacers::of(held, Direction::Download);
        Self { pacers, observer: Observer::new(response, permit) }
    }

    #[inline]
    pub(super) fn none() -> Self {
        Self { pacers: Pacers::default(), observer: Observer::idle() }
    }
}

impl<B: Body<Data = Bytes>, P: Permit> Body for ResponseBody<B, P> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let (mut body, observer) = match self.project().kind.project() {
            KindProjection::Inner { body, observer } => (body, observer),
            KindProjection::Buffered { body } => return Poll::Ready(body.next_frame().map(Ok)),
        };
        observer.before_poll();
        let frame = ready!(body.as_mut().poll_frame(cx));
        match &frame {
            None => observer.on_end(None),
            Some(Err(_)) => observer.on_error(),
            Some(Ok(frame)) => {
                if let Some(data) = frame.data_ref() {
                    observer.on_data(data.len());
                }
                if frame.is_trailers() || body.is_end_stream() {
                    observer.on_end(frame.trailers_ref());
                }
            }
        }
        Poll::Ready(frame)
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        match &self.kind {
            Kind::Inner { body, .. } => body.is_end_stream(),
            Kind::Buffered { body } => body.data.is_empty() && body.trailers.is_none(),
        }
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        match &self.kind {
            Kind::Inner { body, .. } => body.size_hint(),
            // An exact size becomes `Content-Length`, after which HTTP/1.1 cannot send trailers.
            Kind::Buffered { body } if body.trailers.is_some() => SizeHint::new(),
            Kind::Buffered { body } => SizeHint::with_exact(body.data.len() as u64),
        }
    }
}

impl<B, P: Permit> Default for ResponseBody<B, P> {
    fn default() -> Self {
        Self::buffered(BufferedBody::default())
    }
}

impl<B, P: Permit> fmt::Debug for ResponseBody<B, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}
