//! Observing a response, from its head to the end of its body, to settle a permit with its outcome.

use http::header::CONTENT_LENGTH;
use http::{HeaderMap, Response};
use http_body::Body;

use crate::guard::settle;
use crate::outcome::Classification;
use crate::{Outcome, Permit};

/// Stands for the length of a body that declares none, or one that does not fit in a `u32`.
const UNKNOWN_LENGTH: u32 = u32::MAX;

/// Holds a permit while a response body is read.
// This field order leaves no padding between the observer and the body beside it. With padding,
// each outer layer copies the two separately.
#[repr(C)]
pub(super) struct Observer<P: Permit> {
    classification: Classification,
    /// Whether dropping the body now would mean that its reader left in the middle.
    is_mid_body: bool,
    /// What is left of the `Content-Length`. hyper stops polling a body when this reaches zero.
    remaining: u32,
    permit: Option<P>,
}

impl<P: Permit> Observer<P> {
    /// An observer with no permit to settle.
    #[inline]
    pub(super) fn idle() -> Self {
        let classification = Classification::Tentative;
        Self { classification, is_mid_body: false, remaining: UNKNOWN_LENGTH, permit: None }
    }

    /// Shows the permit the response's head. The permit is settled now, unless it asks to stay and
    /// there is a body to come.
    #[inline]
    pub(super) fn new(response: &mut Response<impl Body>, permit: &mut Option<P>) -> Self {
        let mut classification = Classification::Tentative;
        let mut remaining = UNKNOWN_LENGTH;
        if let Some(held) = permit {
            classification = Classification::of_head(response, held);
            if !held.on_head(response, classification.so_far()) {
                settle(permit, classification.so_far());
            } else if response.body().is_end_stream() {
                let outcome = classification.at_end(None, held);
                settle(permit, outcome);
            } else if classification == Classification::Tentative {
                remaining = content_length(response.headers()).unwrap_or(UNKNOWN_LENGTH);
            }
        }
        Self { classification, is_mid_body: false, remaining, permit: permit.take() }
    }

    #[inline]
    pub(super) fn before_poll(&mut self) {
        self.is_mid_body = self.remaining > 0;
    }

    pub(super) fn on_data(&mut self, bytes: usize) {
        if self.remaining != UNKNOWN_LENGTH {
            self.remaining = self.remaining.saturating_sub(bytes.try_into().unwrap_or(u32::MAX));
        }
        self.is_mid_body = self.remaining > 0;
        if let Some(permit) = &mut self.permit {
            permit.on_data(bytes);
        }
    }

    #[inline]
    pub(super) fn on_end(&mut self, trailers: Option<&HeaderMap>) {
        if let Some(permit) = &mut self.permit {
            if let Some(trailers) = trailers {
                permit.on_trailers(trailers);
            }
            let outcome = self.classification.at_end(trailers, permit);
            settle(&mut self.permit, outcome);
        }
    }

    pub(super) fn on_error(&mut self) {
        settle(&mut self.permit, self.classification.or(Outcome::Failure));
    }
}

impl<P: Permit> Drop for Observer<P> {
    // A body that nobody began to read was not abandoned: its caller wanted only the head.
    #[inline]
    fn drop(&mut self) {
        let abandoned = self.is_mid_body || self.classification == Classification::AwaitingStatus;
        let outcome = if abandoned { Outcome::Neither } else { Outcome::Success };
        settle(&mut self.permit, self.classification.or(outcome));
    }
}

#[inline]
fn content_length(headers: &HeaderMap) -> Option<u32> {
    headers.get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}
