//! How a call went.

use http::header::RETRY_AFTER;
use http::response::Parts;
use http::{Extensions, HeaderMap, Response, StatusCode};

use crate::{Permit, Refusal, grpc, with_parts};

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
        Self::of_head_for(head, &())
    }

    /// The same for a response that has not been taken apart.
    #[inline]
    pub fn of_response<B>(response: &Response<B>) -> Self {
        Self::in_extensions(response.extensions()).unwrap_or_else(|| {
            Classification::of_fields(response.status(), response.headers(), None, &()).so_far()
        })
    }

    /// The same as [`of_head`](Self::of_head), minding the permit's own classifier.
    #[doc(hidden)]
    pub fn of_head_for(head: &Parts, permit: &impl Permit) -> Self {
        Self::in_extensions(&head.extensions).unwrap_or_else(|| {
            let own = permit.classify(Reply::Head(head));
            Classification::of_fields(head.status, &head.headers, own, permit).so_far()
        })
    }

    /// An outcome that no classifier may overrule, as it could take a fallback for the service's
    /// own answer.
    #[inline]
    fn in_extensions(extensions: &Extensions) -> Option<Self> {
        extensions.get::<Refusal>().map(|_| Self::Neither).or_else(|| extensions.get().copied())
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
    pub(crate) fn of_head<B>(response: &mut Response<B>, permit: &impl Permit) -> Self {
        if !permit.needs_outcome() {
            return Self::Final(Outcome::Success);
        }
        if let Some(outcome) = Outcome::in_extensions(response.extensions()) {
            return Self::Final(outcome);
        }
        let classify = |head: &Parts| permit.classify(Reply::Head(head));
        let own = if permit.has_classifier() { with_parts(response, classify) } else { None };
        Self::of_fields(response.status(), response.headers(), own, permit)
    }

    /// `own` is what the permit's classifier made of the head.
    #[inline]
    fn of_fields(
        status: StatusCode,
        headers: &HeaderMap,
        own: Option<Outcome>,
        permit: &impl Permit,
    ) -> Self {
        let outcome = own.unwrap_or_else(|| of_http_status(status, headers));
        if outcome != Outcome::Success {
            return Self::Final(outcome);
        }
        // The response's content type decides: any caller can claim to speak gRPC.
        let Some(flavor) = grpc::flavor(headers) else { return Self::Tentative };
        match of_grpc_status(headers, permit) {
            Some(outcome) => Self::Final(outcome),
            None if flavor == grpc::Flavor::Native && status.is_success() => Self::AwaitingStatus,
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
fn of_http_status(status: StatusCode, headers: &HeaderMap) -> Outcome {
    match status {
        StatusCode::TOO_MANY_REQUESTS => Outcome::Neither,
        StatusCode::SERVICE_UNAVAILABLE if headers.contains_key(RETRY_AFTER) => Outcome::Neither,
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
