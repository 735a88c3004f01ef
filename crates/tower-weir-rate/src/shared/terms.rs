//! One plan's limits, in the forms that sharing needs.

use std::sync::Weak;
use std::time::SystemTime;

use tower_weir_core::{Nanos, nanos};

use super::lease::LeaseTerms;
use super::{Shape, SharedLimiter};
use crate::limit::MAX_SPAN;
use crate::{Limits, Meter};

pub(super) struct Terms {
    pub(super) owner: Weak<SharedLimiter>,
    pub(super) rule: Box<str>,
    /// It keeps the store's time, less `origin`: Unix time does not fit its words.
    pub(super) meter: Meter,
    origin: Nanos,
    /// Without repeats, which would be charged twice. Empty if there is nothing to count.
    pub(super) shapes: Vec<Shape>,
    /// The position in `shapes` of each limit.
    pub(super) positions: Vec<usize>,
    /// The state of a key that has used nothing.
    pub(super) unused: Vec<u64>,
    pub(super) lease: Option<LeaseTerms>,
}

impl Terms {
    /// The meter keeps the time of the `former` one, so that it can inherit from it.
    pub(super) fn new(
        owner: Weak<SharedLimiter>,
        rule: &str,
        limits: Limits,
        leased: bool,
        former: Option<&Self>,
    ) -> Self {
        let all: Option<Vec<_>> = limits.iter().map(Shape::of).collect();
        let (mut shapes, mut positions) = (Vec::new(), Vec::new());
        for shape in all.unwrap_or_default() {
            positions.push(shapes.iter().position(|&other| other == shape).unwrap_or_else(|| {
                shapes.push(shape);
                shapes.len() - 1
            }));
        }
        let unix_time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let origin = former.map_or(nanos(unix_time.saturating_sub(MAX_SPAN)), |it| it.origin);
        let lease = leased.then(|| LeaseTerms::new(&shapes));
        let meter = Meter::new(limits, 0, origin);
        let unused = vec![0; meter.words()];
        Self { owner, rule: rule.into(), meter, origin, shapes, positions, unused, lease }
    }

    /// The meter's time at a Unix time of the store's.
    pub(super) fn meter_time(&self, unix: Nanos) -> Nanos {
        unix.saturating_sub(self.origin)
    }

    /// Whether `cost` could ever be admitted.
    pub(super) fn holds(&self, cost: u64) -> bool {
        self.meter.ready_at(&self.unused, 0, 0, cost).is_some()
    }
}
