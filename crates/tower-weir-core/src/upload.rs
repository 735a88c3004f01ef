//! Telling a caller that sends slowly, or breaks off, from a service that is slow or broken.

use std::any::{Any, type_name};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Once};

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderMap, Request};
use http_body_util::Full;

use crate::pace::Pacers;
use crate::{Clock, Direction, Nanos, Permit};

/// The progress of a request's body.
///
/// A layer cannot change the type of the request, so it observes only the bodies that it can wrap
/// and hand on as the same type: axum's and tonic's. Any other streamed body gives an `Upload` that
/// cannot be observed.
#[derive(Clone, Debug)]
pub struct Upload(Option<Arc<Progress>>);

#[derive(Debug)]
struct Progress {
    /// When the body last yielded a frame or ended, or `WAITING_FOR_CALLER` while the service waits for
    /// more. It is 0 until the body is first polled.
    last_read: AtomicU64,
    broken: AtomicBool,
}

const WAITING_FOR_CALLER: Nanos = Nanos::MAX;

impl Upload {
    /// When the service last got part of the body. Any delay since then is the service's own. `None`
    /// while the service is waiting for the caller, and for an upload that cannot be observed.
    /// It is `Some(0)` until the service first tries to read.
    pub fn service_turn_since(&self) -> Option<Nanos> {
        Some(self.0.as_ref()?.last_read.load(Relaxed)).filter(|&since| since != WAITING_FOR_CALLER)
    }

    /// Whether reading the body failed.
    pub fn is_broken(&self) -> bool {
        self.0.as_ref().is_some_and(|progress| progress.broken.load(Relaxed))
    }
}

/// Wraps the request's body to observe its progress and limit its bandwidth, if the permit asks.
#[inline]
pub(crate) fn wrap<B: 'static>(request: &mut Request<B>, permit: &mut impl Permit, clock: &Clock) {
    let pacers = Pacers::of(permit, Direction::Upload);
    if pacers.is_empty() && !permit.watches_upload() {
        return;
    }
    #[cfg(feature = "axum")]
    if let Some(request) = (request as &mut dyn Any).downcast_mut() {
        return wrapped::wrap(request, permit, clock, pacers, axum::body::Body::new);
    }
    #[cfg(feature = "tonic")]
    if let Some(request) = (request as &mut dyn Any).downcast_mut() {
        return wrapped::wrap(request, permit, clock, pacers, tonic::body::Body::new);
    }
    let _ = clock;
    if !announces_body(request.headers()) {
        return;
    }
    if !pacers.is_empty() {
        static LOGGED: Once = Once::new();
        LOGGED.call_once(|| {
            tracing::error!(
                target: "tower_weir",
                "uploads of type {} cannot be paced: map them to axum's or tonic's `Body` first",
                type_name::<B>()
            );
        });
    }
    // A `Full` body is already in memory, so the service never waits for the caller.
    if !(request.body() as &dyn Any).is::<Full<Bytes>>() {
        permit.on_upload(&Upload(None));
    }
}

#[inline]
pub(crate) fn announces_body(headers: &HeaderMap) -> bool {
    let length = headers.get(CONTENT_LENGTH);
    length.is_some_and(|length| length != "0") || headers.contains_key(TRANSFER_ENCODING)
}

#[cfg(any(feature = "axum", feature = "tonic"))]
mod wrapped {
    use std::pin::Pin;
    use std::task::{Context, Poll};

    use http_body::{Body, Frame, SizeHint};

    use super::*;
    use crate::pace::Paced;

    #[inline]
    pub(super) fn wrap<B: Body<Data = Bytes> + Default>(
        request: &mut Request<B>,
        permit: &mut impl Permit,
        clock: &Clock,
        pacers: Pacers,
        into_body: fn(Observed<Paced<B>>) -> B,
    ) {
        let body = request.body();
        // A body from the network knows its size only from the header.
        let in_memory = || body.size_hint().exact().is_some() && !announces_body(request.headers());
        if body.is_end_stream() || (pacers.is_empty() && in_memory()) {
            return;
        }
        let progress = Arc::new(Progress { last_read: 0.into(), broken: false.into() });
        let inner = Paced::new(std::mem::take(request.body_mut()), pacers);
        *request.body_mut() =
            into_body(Observed { inner, progress: progress.clone(), clock: clock.clone() });
        permit.on_upload(&Upload(Some(progress)));
    }

    pub(super) struct Observed<B> {
        inner: B,
        progress: Arc<Progress>,
        clock: Clock,
    }

    impl<B: Body + Unpin> Body for Observed<B> {
        type Data = B::Data;
        type Error = B::Error;

        fn poll_frame(
            mut self: Pin<&mut Self>,
            cx: &mut Context<'_>,
        ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
            let frame = Pin::new(&mut self.inner).poll_frame(cx);
            let last_read = if frame.is_pending() { WAITING_FOR_CALLER } else { self.clock.now() };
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
