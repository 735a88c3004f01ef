//! A request's body as it comes from the client.

use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::BoxError;
use bytes::Bytes;
use http::Version;
use http::header::EXPECT;
use http::request::Parts;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::body::Incoming;

use super::activity::Busy;
use super::stall::Stall;
use crate::headers::is_native_grpc;

/// Up to this much of an unwanted body is read and thrown away, to keep the connection.
const MAX_DISCARD: u64 = 256 << 10;

pub(super) struct Upload {
    /// `None` once it has ended.
    source: Option<(Incoming, Busy)>,
    stall: Option<Stall>,
    stall_timeout: Duration,
    is_http1: bool,
    /// False if the client waits to be asked, or has failed to deliver.
    will_arrive: bool,
}

impl Upload {
    pub(super) fn new(head: &Parts, body: Incoming, busy: Busy, stall_timeout: Duration) -> Self {
        let is_http1 = head.version < Version::HTTP_2;
        // A gRPC client may have nothing to say for hours.
        let may_be_silent = is_native_grpc(head);
        Self {
            source: Some((body, busy)),
            stall: (!may_be_silent).then(|| Stall::new(stall_timeout)),
            stall_timeout,
            is_http1,
            will_arrive: !head.headers.contains_key(EXPECT),
        }
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Self { source, stall, will_arrive, .. } = self.get_mut();
        let Some((body, _)) = source else { return Poll::Ready(None) };
        let polled = Pin::new(&mut *body).poll_frame(cx);
        let frame = match ready!(match stall {
            Some(stall) => stall.watch(cx, polled),
            None => polled.map(Ok),
        }) {
            Ok(frame) => frame.map(|frame| frame.map_err(BoxError::from)),
            Err(stalled) => Some(Err(stalled.into())),
        };
        *will_arrive = !matches!(frame, Some(Err(_)));
        let is_last = |frame: &Frame<Bytes>| frame.is_trailers() || body.is_end_stream();
        if frame.as_ref().is_none_or(|frame| frame.as_ref().is_ok_and(is_last)) {
            *source = None;
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.source.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        self.source.as_ref().map_or(SizeHint::with_exact(0), |(body, _)| body.size_hint())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        let Some((mut body, busy)) = self.source.take().filter(|_| self.is_http1) else { return };
        let is_small = body.size_hint().exact().is_some_and(|left| left <= MAX_DISCARD);
        let runtime = tokio::runtime::Handle::try_current();
        let Some(runtime) = runtime.ok().filter(|_| is_small && self.will_arrive) else {
            return busy.activity().body_abandoned.store(true, Relaxed);
        };
        let limit = self.stall_timeout;
        runtime.spawn(async move {
            let discard = async { while let Some(Ok(_)) = body.frame().await {} };
            let _ = tokio::time::timeout(limit, discard).await;
            busy.activity().body_abandoned.fetch_or(!body.is_end_stream(), Relaxed);
        });
    }
}
