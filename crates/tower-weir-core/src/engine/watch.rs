//! Following a response, from its head to the end of its body, on behalf of a permit.

use http::header::CONTENT_LENGTH;
use http::{HeaderMap, Response};
use http_body::Body;

use super::head;
use crate::guard::settle;
use crate::outcome::Verdict;
use crate::{Direction, Outcome, Permit, Throttle};

/// The length of a body that declares none, or one too great to count down.
const UNKNOWN_LENGTH: u32 = u32::MAX;

/// What a response's head leaves for its body to do.
#[derive(Debug)]
pub struct Seen {
    verdict: Verdict,
    unsent: u32,
    throttle: Throttle,
}

impl Seen {
    /// Shows the permit the response's head, and settles it unless it wants to stay.
    #[inline(always)]
    pub(super) fn of(response: &mut Response<impl Body>, permit: &mut Option<impl Permit>) -> Self {
        let Some(held) = permit else { return Self::default() };
        let ended = response.body().is_end_stream();
        let head = head::of_response(response);
        let throttle = Throttle::of(held, Direction::Download);
        let verdict = Verdict::of_head(head, held);
        let mut unsent = UNKNOWN_LENGTH;
        if !held.on_head(head, verdict.so_far()) {
            settle(permit, verdict.so_far());
        } else if ended {
            let outcome = verdict.at_end(None, held);
            settle(permit, outcome);
        } else if verdict == Verdict::Promising {
            unsent = declared_length(&head.headers).unwrap_or(UNKNOWN_LENGTH);
        }
        Self { verdict, unsent, throttle }
    }

    #[inline(always)]
    pub(super) fn into_watch<P: Permit>(self, permit: Option<P>) -> (Watch<P>, Throttle) {
        let Self { verdict, unsent, throttle } = self;
        (Watch { verdict, midway: false, unsent, permit }, throttle)
    }
}

impl Default for Seen {
    #[inline]
    fn default() -> Self {
        Self { verdict: Verdict::Promising, unsent: UNKNOWN_LENGTH, throttle: Throttle::default() }
    }
}

#[inline]
fn declared_length(headers: &HeaderMap) -> Option<u32> {
    headers.get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}

// In this order, no padding lies between a watch and the body around which it goes. Such padding
// costs each outer layer a second, misaligned copy.
#[repr(C)]
pub(super) struct Watch<P: Permit> {
    verdict: Verdict,
    /// Whether dropping the body now would mean that its reader left in the middle.
    midway: bool,
    /// What is left of a declared length. hyper stops polling when it reaches zero.
    unsent: u32,
    permit: Option<P>,
}

impl<P: Permit> Watch<P> {
    /// The body is about to be polled.
    #[inline]
    pub(super) fn reading(&mut self) {
        self.midway = self.unsent > 0;
    }

    pub(super) fn data(&mut self, bytes: usize) {
        if self.unsent != UNKNOWN_LENGTH {
            self.unsent = self.unsent.saturating_sub(bytes.try_into().unwrap_or(u32::MAX));
        }
        self.reading();
        if let Some(permit) = &mut self.permit {
            permit.on_data(bytes);
        }
    }

    #[inline]
    pub(super) fn end(&mut self, trailers: Option<&HeaderMap>) {
        if let Some(permit) = &self.permit {
            let outcome = self.verdict.at_end(trailers, permit);
            settle(&mut self.permit, outcome);
        }
    }

    pub(super) fn fail(&mut self) {
        settle(&mut self.permit, self.verdict.or(Outcome::Failure));
    }
}

impl<P: Permit> Drop for Watch<P> {
    // A body that nobody began to read was not left early: the head was all that was wanted.
    #[inline]
    fn drop(&mut self) {
        let left_early = self.midway || self.verdict == Verdict::AwaitingStatus;
        let outcome = if left_early { Outcome::Neither } else { Outcome::Success };
        settle(&mut self.permit, self.verdict.or(outcome));
    }
}
