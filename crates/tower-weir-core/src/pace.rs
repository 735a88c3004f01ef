//! A body that gives its bytes no faster than it is allowed to.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

/// One of a call's two bodies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// The request's.
    Upload,
    /// The response's.
    Download,
}

/// A limit on a body's speed, which grants credit in bytes.
pub trait Pace: Send + Sync + 'static {
    /// Waits until some bytes may go, and says how many. `ready` bytes are waiting to be sent.
    fn poll_credit(&mut self, cx: &mut Context<'_>, ready: usize) -> Poll<usize>;

    /// This many bytes of the credit have gone.
    fn spend(&mut self, bytes: usize);
}

pin_project! {
    pub(crate) struct Paced<B> {
        #[pin]
        inner: B,
        pacers: Pacers,
    }
}

/// The limits on one body's speed. Usually there are none, and nothing is allocated.
#[derive(Default)]
pub struct Pacers(Option<Box<Pacing>>);

#[derive(Default)]
struct Pacing {
    paces: Vec<Box<dyn Pace>>,
    /// What is left of the last frame, which is cut up without copying.
    held: Bytes,
}

impl Pacers {
    /// Adds a limit.
    pub fn add(&mut self, pace: impl Pace) {
        self.0.get_or_insert_default().paces.push(Box::new(pace));
    }

    #[inline]
    pub(crate) fn of(permit: &mut impl crate::Permit, direction: Direction) -> Self {
        let mut pacers = Self::default();
        permit.pace(direction, &mut pacers);
        pacers
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }
}

impl fmt::Debug for Pacers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pacers").finish_non_exhaustive()
    }
}

impl Pacing {
    fn poll_release(&mut self, cx: &mut Context<'_>) -> Poll<Bytes> {
        let mut allowed = self.held.len();
        for pace in &mut self.paces {
            allowed = allowed.min(ready!(pace.poll_credit(cx, allowed)));
        }
        self.paces.iter_mut().for_each(|pace| pace.spend(allowed));
        Poll::Ready(self.held.split_to(allowed))
    }
}

impl<B> Paced<B> {
    #[inline]
    pub(crate) fn new(inner: B, pacers: Pacers) -> Self {
        Self { inner, pacers }
    }

    #[inline]
    fn held(&self) -> u64 {
        self.pacers.0.as_ref().map_or(0, |pacing| pacing.held.len() as u64)
    }
}

impl<B: Body<Data = Bytes>> Body for Paced<B> {
    type Data = Bytes;
    type Error = B::Error;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let this = self.project();
        let Some(pacing) = &mut this.pacers.0 else { return this.inner.poll_frame(cx) };
        if pacing.held.is_empty() {
            match ready!(this.inner.poll_frame(cx)) {
                Some(Ok(frame)) if frame.data_ref().is_some_and(|data| !data.is_empty()) => {
                    pacing.held = frame.into_data().unwrap_or_default();
                }
                other => return Poll::Ready(other),
            }
        }
        pacing.poll_release(cx).map(|data| Some(Ok(Frame::data(data))))
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        self.held() == 0 && self.inner.is_end_stream()
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        let inner = self.inner.size_hint();
        let mut hint = SizeHint::new();
        hint.set_lower(inner.lower().saturating_add(self.held()));
        if let Some(upper) = inner.upper() {
            hint.set_upper(upper.saturating_add(self.held()));
        }
        hint
    }
}
