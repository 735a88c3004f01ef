//! Deciding without the store, and charging it afterwards.
//!
//! An instance cannot see what the others admit, so it assumes that each admits as much as it does:
//! it goes on from its cached counts, and charges them every cost times the number of instances.
//! That gives it an equal share of what the key was known to have left, and of what refills. The
//! true costs are kept as a [`Debt`], which is sent when the store is back.

use smallvec::{SmallVec, smallvec};
use tower_weir_core::Nanos;

use super::Op;
use super::key_state::{Cached, KeyState};
use super::limit_set::LimitSet;

/// Deferred operations come from requests that were in flight as the outage began. Past this many
/// for one key, more are dropped.
const MAX_DEFERRED: usize = 4_096;

/// What a shared limit does while its store cannot be reached.
///
/// Whatever it admits meanwhile is charged when the store is back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnOutage {
    /// Each instance admits an equal share of what it knew a key to have left, rounded up.
    #[default]
    Local,
    /// Every request passes.
    Allow,
    /// Every request is refused, with 503 or `UNAVAILABLE`.
    Refuse,
}

impl OnOutage {
    /// Its name in a policy file: `local`, `allow` or `refuse`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Local => "local",
            Self::Allow => "allow",
            Self::Refuse => "refuse",
        }
    }
}

/// What the store has yet to be told of a key.
#[derive(Default)]
pub(super) struct Debt {
    /// Operations that could not be sent, in order.
    deferred: Vec<Op>,
    admitted: Option<Admitted>,
}

/// What was charged to the cached counts alone.
struct Admitted {
    /// The Unix time of the first such charge.
    since: Nanos,
    /// What the costs were multiplied by.
    instances: u64,
    /// The true units, for each of the set's `params`.
    units: SmallVec<[u64; 2]>,
}

impl Debt {
    pub(super) fn defer(&mut self, op: Op) {
        let is_absorbed = self.deferred.last_mut().is_some_and(|last| last.absorb(op));
        if !is_absorbed && self.deferred.len() < MAX_DEFERRED {
            self.deferred.push(op);
        }
    }

    pub(super) fn has_deferred(&self) -> bool {
        !self.deferred.is_empty()
    }

    /// Each new limit is owed the most that an old one was. Its own counts will trim that.
    pub(super) fn change_limits(&mut self, new: &LimitSet) {
        if let Some(Admitted { units, .. }) = &mut self.admitted {
            *units = smallvec![units.iter().copied().max().unwrap_or(0); new.params.len()];
        }
    }
}

impl KeyState {
    /// How long `cost` would have to wait to fit in the share of one among `instances`. `None` if it
    /// is more than a share can ever be.
    pub(super) fn wait_in_share(&self, now: Nanos, cost: u64, instances: u64) -> Option<Nanos> {
        // The least that must be left for a share of it, rounded up, to be `cost`.
        let needed = cost.saturating_sub(1).saturating_mul(instances).saturating_add(1);
        self.wait_for(now, needed)
    }

    /// Charges the share as of `turn`, a time of the meter's. The store is owed `owed` of the cost.
    pub(super) fn charge_share(&mut self, turn: Nanos, cost: u64, owed: u64, instances: u64) {
        let Self { set, cached, debt, .. } = self;
        let admitted = debt.get_or_insert_default().admitted.get_or_insert_with(|| Admitted {
            since: set.unix_time(turn),
            instances,
            units: smallvec![0; set.params.len()],
        });
        for (limit, units) in admitted.units.iter_mut().enumerate() {
            // What has left the limit's window since it was admitted is no longer owed.
            let counting = own_charges(set, cached, limit, turn, admitted.instances);
            let counting = counting.iter().fold(0, |sum, &(_, units)| units.saturating_add(sum));
            *units = counting.min(*units).saturating_add(owed);
        }
        cached.counts.charge(set, turn, cost.saturating_mul(admitted.instances));
        cached.is_estimate = true;
    }

    /// Takes back `cost` of a charge at the Unix time `at`, if that was made to the share.
    pub(super) fn refund_share(&mut self, now: Nanos, cost: u64, at: Nanos) -> bool {
        let admitted = self.debt.as_mut().and_then(|debt| debt.admitted.as_mut());
        let Some(admitted) = admitted.filter(|admitted| admitted.since <= at) else { return false };
        admitted.units.iter_mut().for_each(|units| *units = units.saturating_sub(cost));
        let refund = Op::Refund { cost: cost.saturating_mul(admitted.instances), at };
        self.cached.counts.apply(&self.set, self.cached.time(now), refund);
        true
    }

    /// Empties the debt into the operations that pay it.
    pub(super) fn take_debt(&mut self, now: Nanos) -> Vec<Op> {
        let Some(debt) = self.debt.take() else { return Vec::new() };
        let Debt { deferred: mut ops, admitted } = *debt;
        let Some(Admitted { instances, units, .. }) = admitted else { return ops };
        let time = self.cached.time(now);
        for (limit, mut owed) in units.into_iter().enumerate() {
            // The outage's charges are the newest. The store needs them oldest first.
            let start = ops.len();
            let charges = own_charges(&self.set, &self.cached, limit, time, instances);
            for (at, units) in charges.into_iter().rev() {
                let units = units.min(owed);
                owed -= units;
                if units > 0 {
                    ops.insert(start, Op::Import { limit, units, at: self.set.unix_time(at) });
                }
            }
        }
        ops
    }
}

/// This instance's part of what one limit still counts, as times and units, oldest first.
fn own_charges(
    set: &LimitSet,
    cached: &Cached,
    limit: usize,
    time: Nanos,
    instances: u64,
) -> SmallVec<[(Nanos, u64); 16]> {
    let mut charges = SmallVec::new();
    if let Some(index) = set.positions.iter().position(|&position| position == limit) {
        let mut note =
            |at, units: f64| charges.push((at, (units / instances as f64).ceil() as u64));
        set.meter.export(index, &cached.counts.words, cached.counts.effective(time), &mut note);
    }
    charges
}
