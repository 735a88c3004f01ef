//! The response body, which holds the permit until it ends.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::{HeaderMap, Response};
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use super::head;
use crate::outcome::Verdict;
use crate::pace::{Paced, Throttle};
use crate::{Direction, Outcome, Permit};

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

struct Watch<P: Permit> {
    permit: Option<P>,
    verdict: Verdict,
    /// Whether dropping the body now would mean that its reader left in the middle.
    midway: bool,
    /// What is left of a declared length. hyper stops polling when it reaches zero.
    unsent: u64,
}

impl<P: Permit> Watch<P> {
    #[inline]
    fn settle(&mut self, outcome: impl FnOnce(Verdict, &P) -> Outcome) {
        if let Some(permit) = self.permit.take() {
            let outcome = outcome(self.verdict, &permit);
            permit.settle(outcome);
        }
    }

    #[inline]
    fn end(&mut self, trailers: Option<&HeaderMap>) {
        self.settle(|verdict, permit| verdict.at_end(trailers, permit));
    }

    fn data(&mut self, bytes: usize) {
        self.unsent = self.unsent.saturating_sub(bytes as u64);
        self.midway = self.unsent > 0;
        if let Some(permit) = &mut self.permit {
            permit.on_data(bytes);
        }
    }
}

impl<P: Permit> Drop for Watch<P> {
    // A body that nobody began to read was not left early: the head was all that was wanted.
    #[inline]
    fn drop(&mut self) {
        let left_early = self.midway || self.verdict == Verdict::AwaitingStatus;
        let outcome = if left_early { Outcome::Neither } else { Outcome::Success };
        self.settle(|verdict, _| verdict.or(outcome));
    }
}

impl<B, P: Permit> ResponseBody<B, P> {
    pub(super) fn local(body: Whole) -> Self {
        Self { kind: Kind::Local { body } }
    }
}

impl<B: Body, P: Permit> ResponseBody<B, P> {
    /// Shows the permit the response's head, and leaves it with the body if it wants to stay.
    #[inline(always)]
    pub(super) fn follow(mut response: Response<B>, permit: &mut Option<P>) -> Response<Self> {
        let (mut verdict, mut unsent, mut throttle) = (Verdict::Promising, u64::MAX, None);
        if let Some(held) = permit {
            let ended = response.body().is_end_stream();
            let head = head::of_response(&mut response);
            throttle = Throttle::of(held, Direction::Download);
            verdict = Verdict::of_head(head, held);
            let stays = held.on_head(head, verdict.so_far());
            if ended || !stays {
                let outcome = if stays { verdict.at_end(None, held) } else { verdict.so_far() };
                permit.take().into_iter().for_each(|permit| permit.settle(outcome));
            } else if verdict == Verdict::Promising {
                unsent = declared_length(&head.headers).unwrap_or(u64::MAX);
            }
        }
        let (head, body) = response.into_parts();
        let watch = Watch { permit: permit.take(), verdict, midway: false, unsent };
        Response::from_parts(
            head,
            Self { kind: Kind::Inner { body: Paced::new(body, throttle), watch } },
        )
    }
}

#[inline]
fn declared_length(headers: &HeaderMap) -> Option<u64> {
    headers.get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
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
        watch.midway = watch.unsent > 0;
        let frame = ready!(body.as_mut().poll_frame(cx));
        match &frame {
            None => watch.end(None),
            Some(Err(_)) => watch.settle(|verdict, _| verdict.or(Outcome::Failure)),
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
