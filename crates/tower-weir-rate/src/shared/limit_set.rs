//! Some limits of one rule, in the forms that sharing needs.

use std::sync::Arc;

use smallvec::SmallVec;
use tower_weir_core::{BuildError, Nanos};

use super::LimitParams;
use super::lease::LeaseConfig;
use crate::{Limits, Meter};

pub(super) struct LimitSet {
    pub(super) rule: Arc<str>,
    /// Its time is the store's Unix time less `origin`, since Unix time in ticks overflows a word.
    pub(super) meter: Meter,
    pub(super) origin: Nanos,
    /// Without repeats, which would be charged twice. Empty if there is nothing to count.
    pub(super) params: SmallVec<[LimitParams; 1]>,
    /// The position in `params` of each of the meter's limits.
    pub(super) positions: SmallVec<[usize; 2]>,
    pub(super) lease: LeaseConfig,
    /// Whether a request brought these limits, as against their being the plan's.
    pub(super) is_own: bool,
}

impl LimitSet {
    /// A plan's limits, unless one of them cannot be shared.
    pub(super) fn new(rule: Arc<str>, origin: Nanos, limits: Limits) -> Result<Self, BuildError> {
        let each: Option<Vec<_>> = limits.iter().map(LimitParams::of).collect::<Result<_, _>>()?;
        let mut params = SmallVec::<[LimitParams; 1]>::new();
        let mut positions = SmallVec::new();
        for limit in each.unwrap_or_default() {
            let position = params.iter().position(|&other| other == limit).unwrap_or(params.len());
            if position == params.len() {
                params.push(limit);
            }
            positions.push(position);
        }
        let lease = LeaseConfig::new(&limits);
        let meter = Meter::new(limits, 0, origin);
        Ok(Self { rule, meter, origin, params, positions, lease, is_own: false })
    }

    /// Other limits for the same rule.
    pub(super) fn with(&self, limits: &Limits, is_own: bool) -> Result<Arc<Self>, BuildError> {
        Ok(Arc::new(Self { is_own, ..Self::new(self.rule.clone(), self.origin, limits.clone())? }))
    }

    /// Whether counts under one mean the same under the other.
    pub(super) fn counts_like(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || self.meter.limits() == other.meter.limits()
    }

    /// The meter's time at a Unix time.
    pub(super) fn meter_time(&self, unix: Nanos) -> Nanos {
        unix.saturating_sub(self.origin)
    }

    /// The Unix time at a time of the meter's.
    pub(super) fn unix_time(&self, time: Nanos) -> Nanos {
        time.saturating_add(self.origin)
    }
}
