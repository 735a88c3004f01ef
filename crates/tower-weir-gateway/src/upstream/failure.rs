//! The ways in which a try can end without a response.

use std::{fmt, io};

use axum::BoxError;
use http::StatusCode;
use tower_weir_core::Outcome;

use crate::problem::Problem;

#[derive(Debug)]
pub(crate) enum Failure {
    /// No connection could be made.
    Unreachable(io::Error),
    /// This process has no file descriptor to spare.
    OutOfDescriptors,
    /// HTTP/2 says that the upstream never began on the request.
    Declined,
    /// A kept connection closed without a byte of response. The request may have run.
    Stale,
    /// The response was cut off, or is not HTTP.
    Broken(BoxError),
    /// The route's time ran out, before or after the request was sent.
    Late { sent: bool },
    /// The deadline that the caller set has passed.
    CallerDeadline,
    /// The client did not deliver its request body.
    Upload(BadUpload),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum BadUpload {
    Stalled,
    Incomplete,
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

    /// Whether it is certain that the upstream did nothing with the request.
    pub(crate) fn never_ran(&self) -> bool {
        matches!(
            self,
            Self::Unreachable(_)
                | Self::OutOfDescriptors
                | Self::Declined
                | Self::Late { sent: false }
        )
    }

    pub(crate) fn is_the_clients(&self) -> bool {
        matches!(self, Self::CallerDeadline | Self::Upload(_))
    }

    /// What it says of the upstream's health.
    pub(crate) fn outcome(&self) -> Outcome {
        let is_blameless = self.is_the_clients() || matches!(self, Self::OutOfDescriptors);
        if is_blameless { Outcome::Neither } else { Outcome::Failure }
    }

    /// What the client is told, which says nothing of the upstream's address.
    pub(crate) fn problem(&self) -> Problem {
        use StatusCode as Status;
        let (status, detail) = match self {
            Self::Unreachable(_) => (Status::BAD_GATEWAY, "the upstream cannot be reached"),
            Self::OutOfDescriptors => {
                (Status::SERVICE_UNAVAILABLE, "the gateway is out of file descriptors")
            }
            Self::Declined => (Status::BAD_GATEWAY, "the upstream declined the request"),
            Self::Stale => (Status::BAD_GATEWAY, "the upstream closed the connection"),
            Self::Broken(_) => (Status::BAD_GATEWAY, "the upstream gave no valid response"),
            Self::Late { .. } => (Status::GATEWAY_TIMEOUT, "the upstream did not answer in time"),
            Self::CallerDeadline => (Status::GATEWAY_TIMEOUT, "the deadline of the call passed"),
            Self::Upload(BadUpload::Stalled) => {
                (Status::REQUEST_TIMEOUT, "the request body stalled")
            }
            Self::Upload(_) => (Status::BAD_REQUEST, "the request body is incomplete"),
        };
        Problem(status, detail)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.problem().1)?;
        match self {
            Self::Unreachable(cause) => write!(f, ": {cause}"),
            Self::Broken(cause) => write!(f, ": {cause}"),
            _ => Ok(()),
        }
    }
}
