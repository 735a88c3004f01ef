//! Waiting for a turn.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tower_weir_core::key::KeyId;
use tower_weir_core::{Nanos, Refusal};

use super::line::Ticket;
use super::{Ask, Charge, Limiter, Taken, refusal_for};

/// The first in line keeps the time for all. The others look this long after its turn, in case its
/// future is no longer being polled.
const BACKSTOP: Nanos = 1_000_000_000;

/// A place in a key's line. Dropping it gives the turn back.
pub(crate) struct Place {
    limiter: Arc<Limiter>,
    key: KeyId,
    ticket: Arc<Ticket>,
    expected_wait: Nanos,
    expected_turn: Nanos,
    served: bool,
}

impl Place {
    #[inline(never)]
    pub(super) fn join(limiter: &Arc<Limiter>, ask: Ask) -> Result<Self, Refusal> {
        limiter.with_ledger(ask.key, |ledger, now| {
            let expected_wait = ledger.wait_for(ask, now)?;
            if limiter.waiting.fetch_add(1, Relaxed) >= limiter.most_waiting.load(Relaxed) {
                limiter.waiting.fetch_sub(1, Relaxed);
                return Err(refusal_for(Some(expected_wait)));
            }
            let (limiter, ticket) = (limiter.clone(), ledger.join(ask, now));
            let expected_turn = now.saturating_add(expected_wait);
            Ok(Self { limiter, key: ask.key, ticket, expected_wait, expected_turn, served: false })
        })
    }

    pub(crate) fn expected_wait(&self) -> Duration {
        Duration::from_nanos(self.expected_wait)
    }

    pub(crate) async fn turn(mut self) -> Result<Charge, Refusal> {
        let Self { limiter, key, ticket, .. } = &self;
        loop {
            let (now, (next_turn, first)) =
                limiter.with_ledger(*key, |ledger, now| (now, ledger.check(*key, ticket, now)));
            if let Some(verdict) = ticket.verdict.get().cloned() {
                self.served = true;
                return verdict;
            }
            if now >= ticket.deadline {
                return Err(refusal_for(Some(next_turn.saturating_sub(now))));
            }
            let look_again = match first {
                true => next_turn,
                false if now < self.expected_turn => self.expected_turn,
                false => next_turn.saturating_add(BACKSTOP),
            };
            let nap = Duration::from_nanos(look_again.min(ticket.deadline).saturating_sub(now));
            let _rung = tokio::time::timeout(nap, ticket.bell.notified()).await;
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.limiter.waiting.fetch_sub(1, Relaxed);
        if !self.served {
            self.limiter
                .with_ledger(self.key, |ledger, now| ledger.leave(self.key, &self.ticket, now));
        }
    }
}

impl Taken {
    /// Waits, if there is a wait.
    pub(crate) async fn verdict(self) -> Result<Charge, Refusal> {
        match self {
            Self::Now(charge) => Ok(charge),
            Self::Later(place) => place.turn().await,
            Self::Refused(refusal) => Err(refusal),
        }
    }
}
