//! Telling an upstream's breaker how a try went.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Response};
use http_body::{Body, Frame, SizeHint};
use tokio::time::Instant;
use tower_weir::BreakerState;
use tower_weir::circuit_breaker::BreakerPermit;
use tower_weir_core::Outcome;

use super::Replay;
use crate::ResponseBody;
use crate::upstream::Upstream;

/// Callers that give up count against an upstream that has answered no one for this long. Otherwise
/// one that hangs would stay in for as long as callers are less patient than the route.
const SUSPICIOUS_SILENCE: Duration = Duration::from_secs(1);

/// A try that counts toward its upstream's health. Dropping it says that the caller gave up.
pub(super) struct Trial<'a> {
    upstream: &'a Upstream,
    body: &'a Replay,
    permit: Option<(BreakerPermit, Instant)>,
}

impl<'a> Trial<'a> {
    pub(super) fn new(
        upstream: &'a Arc<Upstream>,
        body: &'a Replay,
        permit: Option<BreakerPermit>,
    ) -> Self {
        Self { upstream, body, permit: permit.map(|permit| (permit, Instant::now())) }
    }

    /// A response that streams is judged at its end. A probe is not, as a stream may never end.
    pub(super) fn settle(mut self, outcome: Outcome, response: &mut ResponseBody) {
        let Some((permit, _)) = self.permit.take() else { return };
        *self.upstream.unanswered_since.lock() = None;
        if outcome == Outcome::Success
            && response.is_streamed()
            && self.upstream.health.state() == BreakerState::Closed
        {
            let (body, request) = (std::mem::take(response), self.body.clone());
            *response = ResponseBody::streamed(Judged { body, request, permit: Some(permit) });
        } else {
            permit.settle(outcome);
        }
    }
}

impl Drop for Trial<'_> {
    fn drop(&mut self) {
        let Some((permit, started)) = self.permit.take() else { return };
        let progress = self.body.progress();
        if progress.awaits_client || self.body.failure().is_some() {
            return permit.settle(Outcome::Neither);
        }
        let since = progress.last_read.map_or(started, |last_read| last_read.max(started));
        let earliest = *self.upstream.unanswered_since.lock().get_or_insert(since);
        if earliest.min(since).elapsed() >= SUSPICIOUS_SILENCE {
            permit.settle(Outcome::Failure);
        }
    }
}

struct Judged {
    body: ResponseBody,
    request: Replay,
    permit: Option<BreakerPermit>,
}

impl Body for Judged {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        let outcome = match &frame {
            None => Some(Outcome::Success),
            Some(Err(_)) => {
                Some(self.request.failure().map_or(Outcome::Failure, |_| Outcome::Neither))
            }
            Some(Ok(frame)) => match frame.trailers_ref() {
                Some(trailers) => Some(outcome_of(trailers)),
                None => self.body.is_end_stream().then_some(Outcome::Success),
            },
        };
        if let Some(outcome) = outcome
            && let Some(permit) = self.permit.take()
        {
            permit.settle(outcome);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// Trailers are judged as the trailers-only response that says the same.
fn outcome_of(trailers: &HeaderMap) -> Outcome {
    let (mut head, ()) = Response::new(()).into_parts();
    head.headers = trailers.clone();
    head.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    Outcome::of_head(&head)
}
