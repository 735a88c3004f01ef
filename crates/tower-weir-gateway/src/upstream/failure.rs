//! The ways in which a try can end without a whole response.

use std::{fmt, io};

use axum::BoxError;
use h2::Reason;
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use tower_weir_core::grpc::{self, code};

use super::Observation;
use crate::ResponseBody;
use crate::body::BadUpload;
use crate::problem::Problem;

#[derive(Debug)]
pub(crate) enum Failure {
    /// No name of the route's upstreams has an address.
    Unresolved,
    /// No connection could be made.
    Unreachable(io::Error),
    /// This process has no file descriptor to spare.
    OutOfDescriptors,
    /// HTTP/2 says that the upstream never began on the request.
    Declined,
    /// The upstream reset the HTTP/2 stream for any other reason.
    Reset(Reason),
    /// A kept connection closed without a byte of response. The request may have run.
    Stale,
    /// The response was cut off, or is not HTTP.
    Broken(BoxError),
    /// The route's time ran out, before or after the request was sent.
    TimedOut { sent: bool },
    /// The deadline that the caller set has passed.
    CallerDeadline,
    /// The client did not deliver its request body.
    Upload(BadUpload),
}

impl Failure {
    pub(crate) fn broken(cause: impl Into<BoxError>) -> Self {
        Self::Broken(cause.into())
    }

    pub(super) fn of_connecting(error: io::Error) -> Self {
        const ENFILE: i32 = 23;
        const EMFILE: i32 = 24;
        match error.raw_os_error() {
            Some(ENFILE | EMFILE) if cfg!(unix) => Self::OutOfDescriptors,
            _ => Self::Unreachable(error),
        }
    }

    pub(super) fn of_stream(error: h2::Error) -> Self {
        match error.reason().filter(|_| error.is_remote()) {
            // Only a stream past the last one that GOAWAY names gets this (RFC 9113, section 8.7).
            Some(_) if error.is_go_away() => Self::Declined,
            Some(Reason::REFUSED_STREAM) => Self::Declined,
            Some(reason) => Self::Reset(reason),
            None => Self::broken(error),
        }
    }

    /// Whether it is certain that the upstream did nothing with the request.
    pub(crate) fn never_ran(&self) -> bool {
        matches!(
            self,
            Self::Unresolved
                | Self::Unreachable(_)
                | Self::OutOfDescriptors
                | Self::Declined
                | Self::TimedOut { sent: false }
        )
    }

    pub(crate) fn is_the_clients(&self) -> bool {
        matches!(self, Self::CallerDeadline | Self::Upload(_))
    }

    /// What it says of the endpoint's health.
    pub(crate) fn observation(&self) -> Observation {
        match self {
            Self::Unresolved | Self::Unreachable(_) | Self::TimedOut { sent: false } => {
                Observation::Unreachable
            }
            Self::Reset(Reason::ENHANCE_YOUR_CALM) => Observation::Refused,
            // gRPC servers cancel a stream whose deadline has passed, and the caller chose that.
            Self::Reset(Reason::CANCEL) => Observation::Inconclusive,
            Self::Declined | Self::Reset(_) | Self::Stale | Self::Broken(_) => Observation::Broken,
            Self::TimedOut { sent: true } => Observation::TimedOut,
            Self::OutOfDescriptors | Self::CallerDeadline | Self::Upload(_) => {
                Observation::Inconclusive
            }
        }
    }

    /// The response to the request with these headers. It says nothing of the upstream's address.
    pub(crate) fn answer(&self, request: &HeaderMap) -> Response<ResponseBody> {
        let mut response = self.problem().answer(request);
        if response.headers().contains_key(grpc::STATUS) {
            response.headers_mut().extend(self.grpc_trailers());
        }
        response
    }

    /// The status of a gRPC call that ends this way. Resets follow the table under "Errors" in
    /// gRPC's `PROTOCOL-HTTP2.md`, so a client sees what it would with no gateway.
    pub(super) fn grpc_trailers(&self) -> HeaderMap {
        let problem = self.problem();
        let status = match self {
            Self::Reset(Reason::CANCEL) => code::CANCELLED,
            Self::Reset(Reason::ENHANCE_YOUR_CALM) => code::RESOURCE_EXHAUSTED,
            Self::Reset(Reason::INADEQUATE_SECURITY) => code::PERMISSION_DENIED,
            Self::Reset(_) => code::INTERNAL,
            _ => problem.grpc_status(),
        };
        let message = HeaderValue::from_static(problem.1);
        HeaderMap::from_iter([(grpc::STATUS, u16::from(status).into()), (grpc::MESSAGE, message)])
    }

    fn problem(&self) -> Problem {
        use StatusCode as Status;
        let (status, detail) = match self {
            Self::Unresolved => (Status::BAD_GATEWAY, "the name of the upstream has no address"),
            Self::Unreachable(_) => (Status::BAD_GATEWAY, "the upstream cannot be reached"),
            Self::OutOfDescriptors => {
                (Status::SERVICE_UNAVAILABLE, "the gateway is out of file descriptors")
            }
            Self::Declined => (Status::BAD_GATEWAY, "the upstream declined the request"),
            Self::Reset(_) => (Status::BAD_GATEWAY, "the upstream reset the stream"),
            Self::Stale => (Status::BAD_GATEWAY, "the upstream closed the connection"),
            Self::Broken(_) => (Status::BAD_GATEWAY, "the upstream gave no valid response"),
            Self::TimedOut { .. } => {
                (Status::GATEWAY_TIMEOUT, "the upstream did not answer in time")
            }
            Self::CallerDeadline => (Status::GATEWAY_TIMEOUT, "the deadline of the call passed"),
            Self::Upload(upload) => return upload.problem(),
        };
        Problem(status, detail)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.problem().1)?;
        match self {
            Self::Unreachable(cause) => write!(f, ": {cause}"),
            Self::Reset(reason) => write!(f, ": {reason:?}"),
            Self::Broken(cause) => write!(f, ": {cause}"),
            _ => Ok(()),
        }
    }
}
