//! Deciding without the store.

use parking_lot::Mutex;

use crate::limiter::Limiter;
use crate::{Algorithm, Limit, Limits, Rate};

/// What a shared limit does while its store cannot be reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnOutage {
    /// Each instance enforces the limit over the number of instances, rounded up.
    #[default]
    Local,
    /// Every request passes.
    Allow,
    /// Every request is refused, with 503 or `UNAVAILABLE`.
    Refuse,
}

/// This instance's share of the limits, with counts of its own.
pub(super) struct Share {
    limiter: Limiter,
    /// The whole limits, and what `limiter` has them divided by.
    division: Mutex<(Limits, u64)>,
}

impl Share {
    /// `make` gives a limiter of the divided limits.
    pub(super) fn new(whole: Limits, instances: u64, make: impl FnOnce(Limits) -> Limiter) -> Self {
        Self { limiter: make(divided(&whole, instances)), division: Mutex::new((whole, instances)) }
    }

    /// The limiter, whatever it was last divided by.
    pub(super) fn limiter(&self) -> &Limiter {
        &self.limiter
    }

    /// The limiter, holding to the share of one among `instances`.
    pub(super) fn among(&self, instances: u64) -> &Limiter {
        let (whole, divisor) = &mut *self.division.lock();
        if std::mem::replace(divisor, instances) != instances {
            self.limiter.set_limits(divided(whole, instances));
        }
        &self.limiter
    }

    pub(super) fn set_limits(&self, limits: Limits) {
        let (whole, divisor) = &mut *self.division.lock();
        self.limiter.set_limits(divided(&limits, *divisor));
        *whole = limits;
    }
}

fn divided(limits: &Limits, instances: u64) -> Limits {
    let part = |whole: u64| whole.div_ceil(instances);
    let divide = |limit: &Limit| {
        let rate = Rate::new(part(limit.rate().count()), limit.rate().period());
        match limit.algorithm() {
            Algorithm::TokenBucket { burst } => Limit::token_bucket(rate).burst(part(burst)),
            Algorithm::LeakyBucket { burst, delay } => {
                Limit::leaky_bucket(rate).burst(part(burst)).delay(part(delay))
            }
            Algorithm::FixedWindow { utc_offset_minutes } => {
                Limit::fixed_window(rate).utc_offset_minutes(utc_offset_minutes)
            }
            Algorithm::SlidingWindow { slices } => Limit::sliding_window(rate).slices(slices),
            Algorithm::CalendarMonth { .. }
            | Algorithm::SmoothBursty { .. }
            | Algorithm::SmoothWarmUp { .. } => *limit,
        }
    };
    limits.iter().map(divide).collect::<Vec<_>>().into()
}
