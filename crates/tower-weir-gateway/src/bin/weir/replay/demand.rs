//! The least count with which a limit would never have refused a caller, found in one pass.

use std::collections::VecDeque;

use tower_weir_core::{Nanos, nanos};
use tower_weir_rate::{Algorithm, Limit, Meter, Rate};

/// A count that no caller reaches, so that a window's meter only counts.
const UNREACHED: u64 = 1 << 56;

/// Finds the count that one of a rule's limits would need, given its algorithm and period.
pub(super) struct Sizer {
    limit: Limit,
    period: Nanos,
    kind: Kind,
}

enum Kind {
    /// A token bucket whose burst is its count. It also stands in for the algorithms that pace.
    Bucket,
    /// Windows that follow the calendar, which the real arithmetic keeps.
    Fixed(Box<Meter>),
    Sliding {
        slice: Nanos,
    },
}

/// What a [`Sizer`] remembers of one caller.
#[derive(Default)]
pub(super) struct Demand {
    /// The least count so far.
    pub(super) peak: u64,
    /// A fixed window's state.
    words: Vec<u64>,
    /// Times, oldest first, each with the `total` that was reached before it.
    marks: VecDeque<(Nanos, u64)>,
    /// When a sliding window's newest slice ends.
    slice_end: Nanos,
    /// The units used since the log began.
    total: u64,
}

impl Sizer {
    /// Times are counted from `unix_start`.
    pub(super) fn new(limit: Limit, unix_start: Nanos) -> Self {
        let period = limit.rate().period();
        let fixed = |window: Limit, minutes| {
            let limits = window.utc_offset_minutes(minutes).into();
            Kind::Fixed(Box::new(Meter::new(limits, 0, unix_start)))
        };
        let kind = match limit.algorithm() {
            Algorithm::FixedWindow { utc_offset_minutes } => {
                fixed(Limit::fixed_window(Rate::new(UNREACHED, period)), utc_offset_minutes)
            }
            Algorithm::CalendarMonth { utc_offset_minutes } => {
                fixed(Limit::calendar_month(UNREACHED), utc_offset_minutes)
            }
            Algorithm::SlidingWindow { slices } => {
                Kind::Sliding { slice: nanos(period).div_ceil(slices.into()) }
            }
            _ => Kind::Bucket,
        };
        Self { limit, period: nanos(period), kind }
    }

    /// The algorithm that its counts are for.
    pub(super) fn algorithm(&self) -> &'static str {
        match self.kind {
            Kind::Bucket => "token-bucket",
            Kind::Fixed(_) | Kind::Sliding { .. } => self.limit.algorithm().name(),
        }
    }

    /// `count` in this limit's period, as a policy file has it.
    pub(super) fn rate(&self, count: u64) -> String {
        match self.limit.algorithm() {
            Algorithm::CalendarMonth { .. } => format!("{count}/month"),
            _ => Rate::new(count, self.limit.rate().period()).to_string(),
        }
    }

    /// Takes in a request that needs `cost` units to be admitted, and then uses `true_cost`.
    pub(super) fn observe(&self, demand: &mut Demand, now: Nanos, cost: u64, true_cost: u64) {
        let Demand { peak, words, marks, slice_end, total } = demand;
        let needed = match &self.kind {
            Kind::Bucket => bucket_size(marks, (now, *total), cost, self.period),
            Kind::Fixed(meter) => {
                words.resize(meter.words(), 0);
                let used = UNREACHED - meter.standing(words, now, 0).remaining;
                meter.charge(words, now, true_cost);
                used.saturating_add(cost)
            }
            Kind::Sliding { slice } => {
                while marks.front().is_some_and(|&(time, _)| now - time >= self.period) {
                    marks.pop_front();
                }
                // As in the limiter, a slice's units all expire with its last one.
                match marks.back_mut() {
                    _ if true_cost == 0 => {}
                    Some((time, _)) if now < *slice_end => *time = now,
                    _ => {
                        marks.push_back((now, *total));
                        *slice_end = now + slice;
                    }
                }
                marks.front().map_or(0, |&(_, before)| *total - before).saturating_add(cost)
            }
        };
        *peak = needed.max(*peak);
        *total = total.saturating_add(true_cost);
    }
}

/// A bucket of `n` that refills in `period` admits `n × (1 + span / period)` units in any span.
///
/// So the `n` that a request needs is the steepest slope from an earlier point (time, total) to
/// (now + period, total + cost). Only the points' lower convex hull can give it, and a point that is
/// passed over can never again set a record (Chung and Lu, "An optimal algorithm for the
/// maximum-density segment problem", 2005).
fn bucket_size(
    hull: &mut VecDeque<(Nanos, u64)>,
    point @ (now, total): (Nanos, u64),
    cost: u64,
    period: Nanos,
) -> u64 {
    // Whether `middle` is on or above the line between the other two.
    let is_above = |from: (Nanos, u64), middle: (Nanos, u64), to: (Nanos, u64)| {
        u128::from(middle.1 - from.1) * u128::from(to.0 - from.0)
            >= u128::from(to.1 - from.1) * u128::from(middle.0 - from.0)
    };
    if hull.back().is_none_or(|&(time, _)| time < now) {
        while hull.len() > 1 && is_above(hull[hull.len() - 2], hull[hull.len() - 1], point) {
            hull.pop_back();
        }
        hull.push_back(point);
    }
    let end = (now + period, total.saturating_add(cost));
    while hull.len() > 1 && !is_above(hull[0], hull[1], end) {
        hull.pop_front();
    }
    let (since, before) = hull[0];
    let size = (u128::from(end.1 - before) * u128::from(period)).div_ceil((end.0 - since).into());
    // The span is at least a period, so this is at most the units in it.
    size as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refuses(limit: Limit, times: &[Nanos]) -> bool {
        let meter = Meter::new(limit.into(), 0, 0);
        let mut state = vec![0; meter.words()];
        times.iter().any(|&now| {
            let is_refused = meter.ready_at(&state, now, 0, 1) != Some(now);
            meter.charge(&mut state, now, 1);
            is_refused
        })
    }

    #[test]
    fn the_peak_is_the_least_count_that_the_real_limiter_admits_everything_with() {
        let mut random = fastrand::Rng::with_seed(1);
        for algorithm in [Limit::token_bucket, Limit::fixed_window, Limit::sliding_window] {
            for _ in 0..100 {
                let seconds = random.u64(1..600);
                let times =
                    (0..random.usize(2..300)).map(|_| random.u64(..seconds * 10) * 100_000_000);
                let mut times: Vec<_> = times.collect();
                times.sort_unstable();
                let limit = |count| algorithm(Rate::per_minute(count));
                let sizer = Sizer::new(limit(1), 0);
                let mut demand = Demand::default();
                times.iter().for_each(|&now| sizer.observe(&mut demand, now, 1, 1));
                assert!(!refuses(limit(demand.peak), &times), "{}", limit(demand.peak));
                assert!(refuses(limit(demand.peak - 1), &times), "{}", limit(demand.peak));
            }
        }
    }
}
