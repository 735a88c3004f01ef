//! What a client library's error says about its request.

use std::any::Any;
use std::error::Error;
use std::io;

use crate::BoxError;

/// Why a try ended without a response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// No connection could be made.
    Unreachable,
    /// The connection or stream was turned down before the server began on the request.
    #[cfg_attr(not(feature = "hyper"), expect(dead_code))]
    Declined,
    /// The request may have run. This is what an error of an unknown type is taken for.
    Broken,
    /// The request itself is wrong, and another try would end the same way.
    #[cfg_attr(not(feature = "reqwest"), expect(dead_code))]
    Invalid,
}

impl Cause {
    /// A service's error need not implement `Error`, as `BoxError` does not. So it is recognised by
    /// its type.
    pub(super) fn of(error: &dyn Any) -> Self {
        #[cfg(feature = "reqwest")]
        if let Some(failed) = error.downcast_ref::<crate::middleware::Failed>() {
            return failed.cause;
        }
        as_error(error).map_or(Self::Broken, Self::of_chain)
    }

    pub(crate) fn of_chain(error: &(dyn Error + 'static)) -> Self {
        let mut chain = std::iter::successors(Some(error), |&error| error.source());
        chain.find_map(Self::of_link).unwrap_or(Self::Broken)
    }

    fn of_link(error: &(dyn Error + 'static)) -> Option<Self> {
        #[cfg(feature = "reqwest")]
        if error
            .downcast_ref::<reqwest::Error>()
            .is_some_and(|it| it.is_builder() || it.is_redirect())
        {
            return Some(Self::Invalid);
        }
        #[cfg(feature = "tonic")]
        if error.is::<tonic::ConnectError>() {
            return Some(Self::Unreachable);
        }
        #[cfg(feature = "hyper")]
        {
            use hyper_util::client::legacy;
            if error.downcast_ref().is_some_and(legacy::Error::is_connect) {
                return Some(Self::Unreachable);
            }
            // hyper cancels only a request that it has not begun to write.
            if error.downcast_ref().is_some_and(hyper::Error::is_canceled)
                || error.downcast_ref().is_some_and(was_not_processed)
            {
                return Some(Self::Declined);
            }
        }
        let kind = error.downcast_ref().map(io::Error::kind);
        (kind == Some(io::ErrorKind::ConnectionRefused)).then_some(Self::Unreachable)
    }
}

/// The two cases in which HTTP/2 promises that a request was not processed (RFC 9113, 8.7).
#[cfg(feature = "hyper")]
fn was_not_processed(error: &h2::Error) -> bool {
    let reason = error.reason().filter(|_| error.is_remote());
    (error.is_reset() && reason == Some(h2::Reason::REFUSED_STREAM))
        || (error.is_go_away() && reason == Some(h2::Reason::NO_ERROR))
}

fn as_error(error: &dyn Any) -> Option<&(dyn Error + 'static)> {
    fn known<E: Error + 'static>(error: &dyn Any) -> Option<&(dyn Error + 'static)> {
        Some(error.downcast_ref::<E>()?)
    }
    if let Some(boxed) = error.downcast_ref::<BoxError>() {
        return Some(&**boxed);
    }
    let types = [
        known::<io::Error>,
        #[cfg(feature = "hyper")]
        known::<hyper::Error>,
        #[cfg(feature = "hyper")]
        known::<hyper_util::client::legacy::Error>,
        #[cfg(feature = "tonic")]
        known::<tonic::transport::Error>,
        #[cfg(feature = "reqwest")]
        known::<reqwest::Error>,
    ];
    types.iter().find_map(|known| known(error))
}
