//! The answer to a request whose time is up.

use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use tower_weir_core::{BuildError, Deadline, Reason, Refusal, Reporter, grpc};

use crate::DeadlineBody;

/// What must be kept of a request to answer it later: the content type, if it is a gRPC call.
#[derive(Clone, Debug)]
pub(crate) struct Protocol(Option<HeaderValue>);

impl Protocol {
    pub(crate) fn of(headers: &HeaderMap) -> Self {
        Self(grpc::flavor(headers).and_then(|_| headers.get(CONTENT_TYPE).cloned()))
    }

    pub(crate) fn is_grpc(&self) -> bool {
        self.0.is_some()
    }

    /// The response that carries `refusal`.
    pub(crate) fn refuse<B>(&self, refusal: Refusal) -> Response<DeadlineBody<B>> {
        refusal.into_response_for(self.0.clone()).map(DeadlineBody::local)
    }

    /// Counts a deadline that has passed, and answers with 504 or `DEADLINE_EXCEEDED`.
    pub(crate) fn deadline_exceeded<B>(&self, reporter: &Reporter) -> Response<DeadlineBody<B>> {
        let mut refusal = Refusal::without_retry(Reason::DeadlineExceeded);
        reporter.record_refusal(&mut refusal, false);
        self.refuse(refusal)
    }

    /// The same, for a service that had all the time that it is meant to need. The response has no
    /// [`Refusal`] in its extensions, so that a breaker counts it as a failure.
    pub(crate) fn too_slow<B>(&self, reporter: &Reporter) -> Response<DeadlineBody<B>> {
        let mut response = self.deadline_exceeded(reporter);
        response.extensions_mut().remove::<Refusal>();
        response
    }
}

/// Whether a response only says that the `deadline` which its request carried has passed. The server
/// may say so up to a millisecond early, as `x-request-timeout-ms` is rounded down.
pub fn echoes_deadline(status: StatusCode, deadline: Deadline) -> bool {
    status == StatusCode::GATEWAY_TIMEOUT && deadline.remaining() <= Duration::from_millis(1)
}

/// Blames `setting` for a timeout in which nothing could be done.
pub(crate) fn check(setting: &'static str, timeout: Duration) -> Result<(), BuildError> {
    if timeout.is_zero() {
        return Err(BuildError::new(setting, "with no time at all, every request would fail"));
    }
    Ok(())
}
