//! Telling an overload's timeouts from those of one impatient caller.

use tower_weir_core::key::KeyId;

use super::constants::*;

/// What one arrival or ending adds to a share. So `HARM` takes at least eight timeouts.
const EVENT: f64 = 1.0 / 128.0;

/// How long callers have been seen to wait before they give up.
#[derive(Clone, Copy, Debug)]
pub(super) struct Patience {
    pub(super) seconds: f64,
    /// The tenant that it is known of, if only one has timed out.
    pub(super) only: Option<KeyId>,
}

impl Patience {
    pub(super) fn applies_to(&self, tenant: KeyId) -> bool {
        self.only.is_none_or(|only| only == tenant)
    }
}

/// The share of recent events that were timeouts, for the tenant with the most and for all others.
///
/// That tenant, the suspect, is replaced whenever the others together have as many. Its timeouts then
/// join theirs, so that those of a crowd add up.
#[derive(Debug)]
pub(super) struct Timeouts {
    suspect: KeyId,
    /// The share of recent arrivals that were the suspect's.
    suspect_arrivals: f64,
    by_suspect: f64,
    by_others: f64,
    /// How long the last caller to time out had waited.
    last_age: f64,
    /// The longest that a caller has lately waited and then been answered.
    tolerated: f64,
}

impl Timeouts {
    pub(super) fn new() -> Self {
        Self {
            suspect: KeyId::EVERYONE,
            suspect_arrivals: 0.0,
            by_suspect: 0.0,
            by_others: 0.0,
            last_age: 0.0,
            tolerated: 0.0,
        }
    }

    /// One tenant's timeouts count only if most of the traffic is that tenant's.
    pub(super) fn are_harmful(&self) -> bool {
        self.by_others > HARM || (self.by_suspect > HARM && self.suspect_arrivals > 0.5)
    }

    pub(super) fn tolerated(&self) -> f64 {
        self.tolerated
    }

    pub(super) fn on_arrival(&mut self, tenant: KeyId) {
        let is_suspect = f64::from(tenant == self.suspect);
        self.suspect_arrivals += (is_suspect - self.suspect_arrivals) / SAMPLES;
        self.fade();
    }

    /// A caller who is answered after waiting longer than those who left cancels one of them out.
    pub(super) fn on_answer(&mut self, age: f64) {
        self.fade();
        self.tolerated = age.max(self.tolerated * (1.0 - EVENT));
        if age > self.last_age {
            self.by_suspect = (self.by_suspect - EVENT).max(0.0);
            self.by_others = (self.by_others - EVENT).max(0.0);
        }
    }

    pub(super) fn on_timeout(&mut self, tenant: KeyId, age: f64) {
        self.fade();
        self.last_age = age;
        if tenant != self.suspect && self.by_suspect <= self.by_others {
            self.suspect = tenant;
            self.suspect_arrivals = 0.0;
            self.by_others += std::mem::take(&mut self.by_suspect);
        }
        let share = if tenant == self.suspect { &mut self.by_suspect } else { &mut self.by_others };
        *share += EVENT;
    }

    /// Uses up the evidence of harm, and says whose patience it shows to be `seconds`.
    pub(super) fn take_patience(&mut self, seconds: f64) -> Patience {
        let only = (self.by_others <= HARM).then_some(self.suspect);
        self.by_suspect = 0.0;
        if only.is_none() {
            self.by_others = 0.0;
        }
        Patience { seconds, only }
    }

    fn fade(&mut self) {
        self.by_suspect *= 1.0 - EVENT;
        self.by_others *= 1.0 - EVENT;
    }
}
