//! The response body of a layer that may answer in its inner service's place.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

pin_project! {
    /// The inner service's body, or that of the answer which says that the time is up.
    #[derive(Debug)]
    pub struct DeadlineBody<B> {
        #[pin]
        inner: Option<B>,
        local: Bytes,
    }
}

impl<B> DeadlineBody<B> {
    pub(crate) fn inner(body: B) -> Self {
        Self { inner: Some(body), local: Bytes::new() }
    }

    pub(crate) fn local(local: Bytes) -> Self {
        Self { inner: None, local }
    }
}

impl<B> Default for DeadlineBody<B> {
    fn default() -> Self {
        Self::local(Bytes::new())
    }
}

impl<B: Body<Data = Bytes>> Body for DeadlineBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let this = self.project();
        match this.inner.as_pin_mut() {
            Some(inner) => inner.poll_frame(cx),
            None if this.local.is_empty() => Poll::Ready(None),
            None => Poll::Ready(Some(Ok(Frame::data(std::mem::take(this.local))))),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.inner.as_ref().map_or(self.local.is_empty(), B::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let local = || SizeHint::with_exact(self.local.len() as u64);
        self.inner.as_ref().map_or_else(local, B::size_hint)
    }
}
