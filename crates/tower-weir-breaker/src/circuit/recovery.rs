//! The way back from open: a wait, and then a round of probes.

use tower_weir_core::key::KeyId;
use tower_weir_core::{BreakerState, Nanos};

use crate::BreakerRules;

/// An open circuit that nobody has called this long after its time is up may be forgotten.
const FORGOTTEN_AFTER: Nanos = 600_000_000_000;

/// A circuit's open and half-open states, for one caller or for everyone.
#[derive(Debug)]
pub(super) struct Recovery {
    /// Who is refused: one caller, or [`KeyId::EVERYONE`].
    pub(super) target: KeyId,
    pub(super) first_opened: Nanos,
    /// It opened on calls that were still waiting, so an answer to one of them proves it wrong.
    pub(super) presumes_hang: bool,
    last_opened: Nanos,
    /// Rounds of probes that have failed in a row, for the exponential backoff.
    failed_rounds: u32,
    /// `Some` while half-open.
    round: Option<Round>,
}

#[derive(Debug, Default)]
struct Round {
    succeeded: u32,
    failed: u32,
    excused_one: bool,
}

impl Recovery {
    pub(super) fn new(target: KeyId, now: Nanos) -> Self {
        Self {
            target,
            first_opened: now,
            presumes_hang: false,
            last_opened: now,
            failed_rounds: 0,
            round: None,
        }
    }

    pub(super) fn state(&self) -> BreakerState {
        if self.round.is_some() { BreakerState::HalfOpen } else { BreakerState::Open }
    }

    /// Turns half-open if the open time is over, or gives the time that is left.
    pub(super) fn try_half_open(&mut self, rules: &BreakerRules, now: Nanos) -> Result<(), Nanos> {
        let left = self.open_until(rules).saturating_sub(now);
        if self.round.is_none() && left > 0 {
            return Err(left);
        }
        self.round.get_or_insert_default();
        Ok(())
    }

    /// Returns true once in each round, for a failed probe that is to be put down to its caller.
    pub(super) fn excuse_one(&mut self) -> bool {
        self.round.as_mut().is_some_and(|round| !std::mem::replace(&mut round.excused_one, true))
    }

    /// Counts a probe, and gives the state that follows.
    pub(super) fn count(&mut self, rules: &BreakerRules, now: Nanos, failed: bool) -> BreakerState {
        let Some(round) = &mut self.round else { return BreakerState::Open };
        round.failed += u32::from(failed);
        round.succeeded += u32::from(!failed);
        let needed = rules.probes_to_close();
        if round.failed > rules.probes - needed {
            self.round = None;
            self.last_opened = now;
            self.failed_rounds = self.failed_rounds.saturating_add(1);
        } else if round.succeeded >= needed {
            return BreakerState::Closed;
        }
        self.state()
    }

    pub(super) fn is_forgotten(&self, rules: &BreakerRules, now: Nanos) -> bool {
        now.saturating_sub(self.open_until(rules)) > FORGOTTEN_AFTER
    }

    fn open_until(&self, rules: &BreakerRules) -> Nanos {
        self.last_opened.saturating_add(rules.open_time(self.failed_rounds))
    }
}
