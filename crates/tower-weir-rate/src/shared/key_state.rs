//! What this instance knows of one shared key.

use std::sync::Arc;

use tower_weir_core::Nanos;
use tower_weir_core::table::{Retain, Retention};

use super::Op;
use super::counts::Counts;
use super::lease::Lease;
use super::limit_set::LimitSet;
use super::outage::Debt;
use crate::limiter::OWN_LIMITS_TTL;

pub(super) struct KeyState {
    /// The limits that the key last had.
    pub(super) set: Arc<LimitSet>,
    pub(super) cached: Cached,
    pub(super) lease: Option<Box<Lease>>,
    pub(super) debt: Option<Box<Debt>>,
    /// Whether it is in the limiter's maintenance queue.
    pub(super) is_queued: bool,
}

/// A copy of the key's counts. Others may have charged the key since, so while the store is up it
/// can show that a request must be refused, but never that one may go.
pub(super) struct Cached {
    pub(super) counts: Counts,
    /// When it was made, on this instance's clock and in the meter's time.
    pub(super) received: Nanos,
    pub(super) received_in_meter_time: Nanos,
    /// Whether it is this instance's guess, and not what the store said under these limits.
    pub(super) is_estimate: bool,
}

impl Cached {
    /// The meter's time when this instance's clock reads `now`.
    pub(super) fn time(&self, now: Nanos) -> Nanos {
        self.received_in_meter_time.saturating_add(now.saturating_sub(self.received))
    }
}

impl KeyState {
    /// A key that is taken to have used nothing. `unix_time` is that of `now`.
    pub(super) fn new(set: Arc<LimitSet>, now: Nanos, unix_time: Nanos) -> Self {
        let cached = Cached {
            counts: Counts::unused(&set),
            received: now,
            received_in_meter_time: set.meter_time(unix_time),
            is_estimate: true,
        };
        Self { set, cached, lease: None, debt: None, is_queued: false }
    }

    /// Moves to other limits, keeping what has been used.
    pub(super) fn change_limits(&mut self, new: Arc<LimitSet>) {
        if !self.set.counts_like(&new) {
            self.cached.counts = self.cached.counts.convert(&self.set, &new);
            self.cached.is_estimate = true;
            if let Some(debt) = &mut self.debt {
                debt.change_limits(&new);
            }
            self.expire_lease(Nanos::MAX);
            self.lease = None;
        }
        self.set = new;
    }

    /// Keeps an operation to send later.
    pub(super) fn defer(&mut self, op: Op) {
        self.debt.get_or_insert_default().defer(op);
    }

    /// Defers the refund of leased tokens that have expired by `now`.
    pub(super) fn expire_lease(&mut self, now: Nanos) {
        if let Some(refund) = self.lease.as_mut().and_then(|lease| lease.expire(now)) {
            self.defer(refund);
        }
    }

    /// How long `cost` would have to wait by the cached counts, if it could ever go.
    pub(super) fn wait_for(&self, now: Nanos, cost: u64) -> Option<Nanos> {
        self.cached.counts.wait_for(&self.set, self.cached.time(now), cost)
    }

    pub(super) fn leased_tokens(&self, now: Nanos) -> u64 {
        self.lease.as_ref().map_or(0, |lease| lease.tokens(now))
    }

    pub(super) fn needs_maintenance(&self, now: Nanos) -> bool {
        self.debt.is_some() || self.lease.as_ref().is_some_and(|lease| lease.is_held(now))
    }
}

impl Retain for KeyState {
    fn retention(&self, now: Nanos) -> Retention {
        let lease = self.lease.as_deref();
        if lease.is_some_and(|lease| lease.is_held(now)) {
            return Retention::Pinned;
        }
        let is_counting = lease.is_some_and(|lease| lease.is_in_demand(now))
            || self.debt.as_ref().is_some_and(|debt| debt.has_deferred())
            || (self.set.is_own && now.saturating_sub(self.cached.received) < OWN_LIMITS_TTL)
            || !self.cached.counts.is_idle(&self.set, self.cached.time(now));
        if is_counting { Retention::Evictable } else { Retention::Idle }
    }
}
