//! One try's claim on an endpoint, which counts toward its load and reports to its health.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Response};
use http_body::{Body, Frame, SizeHint};
use parking_lot::Mutex;
use tokio::time::Instant;
use tower_weir::circuit_breaker::BreakerPermit;
use tower_weir_core::Outcome;

use crate::ResponseBody;
use crate::request_body::RequestBody;
use crate::upstream::{Endpoint, Observation};

/// A route's endpoints at one time.
pub(super) struct EndpointList {
    /// The sum of the upstreams' versions, which grows whenever DNS changes one.
    pub(super) version: u64,
    pub(super) endpoints: Vec<Arc<Endpoint>>,
    /// The index of the endpoint that last served a request, until the balancer takes it.
    pub(super) last_freed: Mutex<Option<usize>>,
}

impl EndpointList {
    pub(super) fn new(version: u64, endpoints: Vec<Arc<Endpoint>>) -> Arc<Self> {
        Arc::new(Self { version, endpoints, last_freed: Mutex::new(None) })
    }
}

/// Dropping it unfinished says that the caller gave up.
pub(super) struct Assignment {
    list: Arc<EndpointList>,
    index: usize,
    /// `None` once health has been told, and for an endpoint that has no peer to be compared with.
    report: Option<Report>,
}

/// What it takes to tell an endpoint's health about a try.
struct Report {
    /// `None` if the endpoint is ejected, and is used as a last resort.
    permit: Option<BreakerPermit>,
    started: Instant,
    upload: RequestBody,
    has_head: bool,
}

impl Assignment {
    #[inline]
    pub(super) fn new(
        list: Arc<EndpointList>,
        index: usize,
        permit: Option<BreakerPermit>,
        upload: &RequestBody,
    ) -> Self {
        let mut assignment = Self { list, index, report: None };
        if assignment.has_peers() {
            assignment.endpoint().add_load();
            let upload = upload.clone();
            assignment.report =
                Some(Report { permit, started: Instant::now(), upload, has_head: false });
        }
        assignment
    }

    pub(super) fn endpoint(&self) -> &Arc<Endpoint> {
        &self.list.endpoints[self.index]
    }

    fn has_peers(&self) -> bool {
        self.list.endpoints.len() > 1
    }

    /// Takes the result at the response head. A body that streams keeps the claim until it ends.
    #[inline]
    pub(super) fn finish(mut self, observation: Observation, body: &mut ResponseBody) {
        if !self.has_peers() {
            return;
        }
        if !body.is_streamed() {
            return self.report(observation);
        }
        // A probe is judged at its head, as a stream may never end.
        if observation != Observation::Success || self.endpoint().health.is_ejected() {
            self.report(observation);
        } else if let Some(report) = &mut self.report {
            report.has_head = true;
            if let Some(permit) = &mut report.permit {
                permit.answered();
            }
            self.endpoint().health.note_response();
        }
        *body = ResponseBody::streamed(Tracked { body: std::mem::take(body), assignment: self });
    }

    fn report(&mut self, observation: Observation) {
        let Some(Report { permit, .. }) = self.report.take() else { return };
        if observation == Observation::Success {
            *self.list.last_freed.lock() = Some(self.index);
        }
        let endpoint = self.endpoint();
        let peers = self.list.endpoints.iter().filter(|peer| !Arc::ptr_eq(peer, endpoint));
        endpoint.health.record(observation, permit, peers.map(|peer| &peer.health));
    }
}

impl Drop for Assignment {
    fn drop(&mut self) {
        if !self.has_peers() {
            return;
        }
        self.endpoint().remove_load();
        let Some(Report { started, upload, has_head, .. }) = &self.report else { return };
        let progress = upload.progress();
        let was_the_upstreams_turn =
            !has_head && !progress.awaits_client && upload.failure().is_none();
        let since = progress.last_read.map_or(*started, |last_read| last_read.max(*started));
        let hangs = was_the_upstreams_turn && self.endpoint().health.note_abandoned(since);
        self.report(if hangs { Observation::TimedOut } else { Observation::Inconclusive });
    }
}

/// A response body that reports how it ended.
struct Tracked {
    body: ResponseBody,
    assignment: Assignment,
}

impl Body for Tracked {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let Self { body, assignment } = self.get_mut();
        let frame = ready!(Pin::new(&mut *body).poll_frame(cx));
        let upload_failed =
            || assignment.report.as_ref().is_some_and(|report| report.upload.failure().is_some());
        let end = match &frame {
            None => Some(Observation::Success),
            Some(Err(_)) if upload_failed() => Some(Observation::Inconclusive),
            Some(Err(_)) => Some(Observation::Broken),
            Some(Ok(frame)) => match frame.trailers_ref() {
                Some(trailers) => Some(Observation::of_response(outcome_of(trailers))),
                None => body.is_end_stream().then_some(Observation::Success),
            },
        };
        if let Some(observation) = end {
            assignment.report(observation);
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
    let mut response = Response::new(());
    *response.headers_mut() = trailers.clone();
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    Outcome::of_response(&response)
}
