//! How a call went.

use http::header::RETRY_AFTER;
use http::response::Parts;
use http::{HeaderMap, StatusCode};

use crate::{Permit, Refusal, grpc};

/// What a call says about the health of the service behind it.
///
/// An `Outcome` in a response's extensions overrides the response's status. A handler that hides a
/// failure behind a stale answer can still report it:
///
/// ```
/// # use tower_weir_core::Outcome;
/// let stale = http::Response::builder().extension(Outcome::Failure).body("yesterday's prices")?;
/// assert_eq!(Outcome::of_head(&stale.into_parts().0), Outcome::Failure);
/// # Ok::<(), http::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    /// The service did its job, even if that was to say "not found".
    Success,
    /// The service is at fault.
    Failure,
    /// The call says nothing: it was refused, or its caller left.
    Neither,
}

impl Outcome {
    /// The default outcome of a response, as far as its head tells.
    pub fn of_head(head: &Parts) -> Self {
        struct DefaultClassifier;
        impl Permit for DefaultClassifier {
            fn needs_outcome(&self) -> bool {
                true
            }
        }
        Self::of_head_for(head, &DefaultClassifier)
    }

    /// The same, minding the permit's own classifier.
    #[doc(hidden)]
    pub fn of_head_for(head: &Parts, permit: &impl Permit) -> Self {
        Classification::of_head(head, permit).so_far()
    }
}

/// Something that an HTTP service gave back, for a user's classifier to judge.
///
/// ```
/// # use tower_weir_core::{Outcome, Reply};
/// fn timeouts_fail(reply: Reply<'_>) -> Option<Outcome> {
///     matches!(reply, Reply::Head(head) if head.status == 408).then_some(Outcome::Failure)
/// }
/// ```
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Reply<'a> {
    /// An HTTP response head. A gRPC call's status follows as [`Reply::GrpcStatus`].
    Head(&'a Parts),
    /// A gRPC status code, from headers or trailers.
    GrpcStatus(u8),
}

/// The outcome of a response, as far as it has been seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Classification {
    /// A success, unless the body breaks or its trailers say otherwise.
    Tentative,
    /// Native gRPC with its status still to come.
    AwaitingStatus,
    Final(Outcome),
}

impl Classification {
    #[inline]
    pub(crate) fn of_head(head: &Parts, permit: &impl Permit) -> Self {
        if !permit.needs_outcome() {
            return Self::Final(Outcome::Success);
        }
        // First, so that no classifier takes a fallback for the service's own answer.
        if head.extensions.get::<Refusal>().is_some() {
            return Self::Final(Outcome::Neither);
        }
        if let Some(&outcome) = head.extensions.get::<Outcome>() {
            return Self::Final(outcome);
        }
        match permit.classify(Reply::Head(head)).unwrap_or_else(|| of_http_status(head)) {
            // The response's content type decides: any caller can claim to speak gRPC.
            Outcome::Success => match grpc::flavor(&head.headers) {
                Some(flavor) => Self::of_grpc_head(head, flavor, permit),
                None => Self::Tentative,
            },
            other => Self::Final(other),
        }
    }

    fn of_grpc_head(head: &Parts, flavor: grpc::Flavor, permit: &impl Permit) -> Self {
        match of_grpc_status(&head.headers, permit) {
            Some(outcome) => Self::Final(outcome),
            None if flavor == grpc::Flavor::Native && head.status.is_success() => {
                Self::AwaitingStatus
            }
            None => Self::Tentative,
        }
    }

    #[inline]
    pub(crate) fn so_far(self) -> Outcome {
        self.or(Outcome::Success)
    }

    /// The outcome now that the body has ended, with these trailers or none.
    #[inline]
    pub(crate) fn at_end(self, trailers: Option<&HeaderMap>, permit: &impl Permit) -> Outcome {
        let status = || of_grpc_status(trailers?, permit);
        match self {
            Self::Tentative => status().unwrap_or(Outcome::Success),
            Self::AwaitingStatus => status().unwrap_or(Outcome::Failure),
            Self::Final(outcome) => outcome,
        }
    }

    /// `outcome`, unless the head had already decided.
    #[inline]
    pub(crate) fn or(self, outcome: Outcome) -> Outcome {
        if let Self::Final(decided) = self { decided } else { outcome }
    }
}

#[inline]
fn of_http_status(head: &Parts) -> Outcome {
    match head.status {
        StatusCode::TOO_MANY_REQUESTS => Outcome::Neither,
        StatusCode::SERVICE_UNAVAILABLE if head.headers.contains_key(RETRY_AFTER) => {
            Outcome::Neither
        }
        status if status.is_server_error() => Outcome::Failure,
        _ => Outcome::Success,
    }
}

fn of_grpc_status(fields: &HeaderMap, permit: &impl Permit) -> Option<Outcome> {
    use grpc::code::*;

    let code = grpc::status(fields)?;
    permit.classify(Reply::GrpcStatus(code)).or(Some(match code {
        CANCELLED | RESOURCE_EXHAUSTED => Outcome::Neither,
        UNAVAILABLE if fields.contains_key(grpc::PUSHBACK) => Outcome::Neither,
        _ if grpc::is_server_fault(code) => Outcome::Failure,
        _ => Outcome::Success,
    }))
}
