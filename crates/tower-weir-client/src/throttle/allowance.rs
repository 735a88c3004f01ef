//! Following one quota that a server reports.

use tower_weir_core::{Nanos, nanos};

use super::SECOND;
use super::in_flight::{CallRecord, InFlight};
use crate::fields::Quota;

/// Calls that were sent within this time of each other may reach the server in either order.
const REORDERING: Nanos = SECOND;
/// The weight of the newest sample in the mean cost of a call.
const COST_SMOOTHING: f64 = 0.25;

/// What is known of a quota: the server's latest figure, less the calls that it may not include.
#[derive(Debug)]
pub(super) struct Allowance {
    pub(super) name: Box<str>,
    /// The units that were left at `reported_at`.
    remaining: f64,
    reported_at: Nanos,
    limit: f64,
    /// Units a nanosecond. Zero unless the quota refills continuously.
    refill: f64,
    /// The units that a call takes.
    cost: f64,
    reset_at: Nanos,
    /// The longest time to a reset that has been reported, which estimates the quota's window.
    window: Nanos,
    /// The figure includes every call that was sent before this.
    includes_before: Nanos,
    /// The first call that was sent after the figure arrived. Only such a call can show that the
    /// quota has grown: a higher figure from any other may just be older.
    first_later_call: u64,
    /// The call that last showed the quota to have grown. Earlier calls' figures are out of date.
    raised_by: u64,
    /// The first call that was sent once the quota was known.
    first_paced_call: u64,
}

/// When an [`Allowance`] has room for another call.
pub(super) struct Shortage {
    pub(super) until: Nanos,
    /// If not, it is the calls in flight that take the room, and their answers may free it sooner.
    pub(super) is_certain: bool,
}

impl Allowance {
    /// An allowance that its first report will fill in.
    pub(super) fn new(name: &str, next_call: u64) -> Self {
        Self {
            name: name.into(),
            remaining: 0.0,
            reported_at: 0,
            limit: f64::INFINITY,
            refill: 0.0,
            cost: 1.0,
            reset_at: 0,
            window: SECOND,
            includes_before: 0,
            first_later_call: 0,
            raised_by: 0,
            first_paced_call: next_call,
        }
    }

    /// Takes in the figure in the answer to `call`, unless a newer one is known.
    pub(super) fn report(
        &mut self,
        quota: &Quota<'_>,
        call: CallRecord,
        next_call: u64,
        now: Nanos,
    ) {
        let has_reset = self.has_reset(now);
        let expected = self.level(now);
        let has_grown = has_reset || quota.remaining > expected;
        let is_stale = call.number < if has_grown { self.first_later_call } else { self.raised_by };
        if is_stale && !has_reset {
            return;
        }
        let reset = nanos(quota.reset);
        let reset_at = now.saturating_add(reset);
        if has_grown {
            self.raised_by = call.number;
        } else if !quota.counts_requests {
            self.cost += COST_SMOOTHING * ((expected - quota.remaining).max(1.0) - self.cost);
        }
        // Servers round a reset up, so of one window's reports the earliest is nearest the truth.
        let is_same_window = !has_grown && !quota.refills;
        self.reset_at = if is_same_window { self.reset_at.min(reset_at) } else { reset_at };
        self.window = self.window.max(reset);
        self.remaining = quota.remaining;
        self.reported_at = now;
        self.limit = quota.limit.unwrap_or(f64::INFINITY).max(quota.remaining).max(self.cost);
        self.refill = match quota.limit {
            Some(_) if quota.refills => (self.limit - quota.remaining) / reset.max(1) as f64,
            _ => 0.0,
        };
        self.includes_before = call.sent_at.saturating_sub(REORDERING);
        self.first_later_call = next_call;
    }

    /// Counts a call that ended with no figure for this quota, as the server may have counted it.
    pub(super) fn charge(&mut self) {
        self.remaining = (self.remaining - self.cost).max(0.0);
    }

    pub(super) fn has_paced(&self, call: CallRecord) -> bool {
        call.number >= self.first_paced_call
    }

    pub(super) fn has_reset(&self, now: Nanos) -> bool {
        now >= self.reset_at
    }

    /// When the figure arrived.
    pub(super) fn reported_at(&self) -> Nanos {
        self.reported_at
    }

    /// `None` if a call may go now.
    pub(super) fn shortage(&self, in_flight: &InFlight, now: Nanos) -> Option<Shortage> {
        let since = self.includes_before.max(now.saturating_sub(self.window));
        let needed = self.cost * (in_flight.sent_since(since) + 1) as f64;
        let level = self.level(now);
        if level >= needed {
            return None;
        }
        if self.has_reset(now) {
            let next_doubling = now + SECOND - (now - self.reset_at) % SECOND;
            return Some(Shortage { until: next_doubling, is_certain: false });
        }
        // With no refill the quotient is infinite, and the cast saturates.
        let refilled_at = now.saturating_add(((needed - level) / self.refill).ceil() as Nanos);
        let is_certain = level < self.cost && in_flight.sent_since(since) == 0;
        Some(Shortage { until: refilled_at.min(self.reset_at), is_certain })
    }

    /// The units that the server is thought to have left.
    fn level(&self, now: Nanos) -> f64 {
        if !self.has_reset(now) {
            return self.remaining + self.refill * now.saturating_sub(self.reported_at) as f64;
        }
        if self.refill > 0.0 {
            return self.limit;
        }
        // A reset promises only that there is some room. One call finds out how much, and in case
        // its answer is slow, the room that is assumed doubles every second.
        let doublings = ((now - self.reset_at) / SECOND) as f64;
        (self.remaining.max(self.cost) * doublings.exp2()).min(self.limit)
    }
}
