//! Telling a caller that sends slowly, or breaks off, from a service that is slow or broken.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use http::Request;

use crate::{Clock, Nanos};

/// The progress of a request's body.
///
/// A layer cannot change the type of the request, so it follows only the bodies that it can wrap
/// and hand on as the same type: axum's and tonic's.
#[derive(Clone, Debug)]
pub struct Upload(Option<Arc<Progress>>);

#[derive(Debug)]
struct Progress {
    /// When the body last gave something, or `AWAITED` while the service waits for more.
    last_read: AtomicU64,
    broken: AtomicBool,
}

const AWAITED: Nanos = Nanos::MAX;

impl Upload {
    /// The time from which a delay is the service's own doing. `None` while it is the caller's
    /// turn, and for an upload that cannot be followed.
    pub fn service_turn_since(&self) -> Option<Nanos> {
        Some(self.0.as_ref()?.last_read.load(Relaxed)).filter(|&since| since != AWAITED)
    }

    /// Whether reading the body failed.
    pub fn is_broken(&self) -> bool {
        self.0.as_ref().is_some_and(|progress| progress.broken.load(Relaxed))
    }

    /// Starts to follow the request's body, unless all of it is here already.
    #[inline]
    #[cfg_attr(not(any(feature = "axum", feature = "tonic")), expect(unused_variables))]
    pub(crate) fn follow<B: 'static>(request: &mut Request<B>, clock: &Clock) -> Option<Self> {
        let announced = |request: &Request<B>| {
            let length = request.headers().get(http::header::CONTENT_LENGTH);
            length.is_some_and(|length| length != "0")
        };
        #[cfg(feature = "axum")]
        if (request.body() as &dyn Any).is::<axum::body::Body>() {
            let announced = announced(request);
            return watched::wrap(request.body_mut(), announced, clock, axum::body::Body::new);
        }
        #[cfg(feature = "tonic")]
        if (request.body() as &dyn Any).is::<tonic::body::Body>() {
            let announced = announced(request);
            return watched::wrap(request.body_mut(), announced, clock, tonic::body::Body::new);
        }
        let in_memory = (request.body() as &dyn Any).is::<http_body_util::Full<bytes::Bytes>>();
        let chunked = || request.headers().contains_key(http::header::TRANSFER_ENCODING);
        (!in_memory && (announced(request) || chunked())).then_some(Self(None))
    }
}

#[cfg(any(feature = "axum", feature = "tonic"))]
mod watched {
    use std::pin::Pin;
    use std::task::{Context, Poll};

    use http_body::{Body, Frame, SizeHint};

    use super::*;

    #[inline]
    pub(super) fn wrap<B: Body + Default + 'static>(
        body: &mut dyn Any,
        length_announced: bool,
        clock: &Clock,
        erase: fn(Watched<B>) -> B,
    ) -> Option<Upload> {
        let body = body.downcast_mut::<B>()?;
        // A body from the network knows its size only from the header.
        if body.is_end_stream() || (!length_announced && body.size_hint().exact().is_some()) {
            return None;
        }
        let progress = Arc::new(Progress { last_read: 0.into(), broken: false.into() });
        let inner = std::mem::take(body);
        *body = erase(Watched { inner, progress: progress.clone(), clock: clock.clone() });
        Some(Upload(Some(progress)))
    }

    pub(super) struct Watched<B> {
        inner: B,
        progress: Arc<Progress>,
        clock: Clock,
    }

    impl<B: Body + Unpin> Body for Watched<B> {
        type Data = B::Data;
        type Error = B::Error;

        fn poll_frame(
            mut self: Pin<&mut Self>,
            cx: &mut Context<'_>,
        ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
            let frame = Pin::new(&mut self.inner).poll_frame(cx);
            let last_read = if frame.is_pending() { AWAITED } else { self.clock.now() };
            self.progress.last_read.store(last_read, Relaxed);
            if let Poll::Ready(Some(Err(_))) = frame {
                self.progress.broken.store(true, Relaxed);
            }
            frame
        }

        fn is_end_stream(&self) -> bool {
            self.inner.is_end_stream()
        }

        fn size_hint(&self) -> SizeHint {
            self.inner.size_hint()
        }
    }
}
