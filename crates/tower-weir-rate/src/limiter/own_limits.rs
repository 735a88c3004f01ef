//! A key's own limits, packed into words beside its state.
//!
//! Every customer may have a different limit, so there may be no meter to share. A [`Limits`] alone
//! is over 60 bytes, where a token bucket or a window packed with its state is 40.

use std::num::NonZeroU64;
use std::time::Duration;

use tower_weir_core::table::Retention;
use tower_weir_core::{Nanos, nanos};

use crate::algorithm::AnyArithmetic;
use crate::{Algorithm, Limit, Limits, Meter, Rate};

/// The algorithm's number goes in the low bits of the period, which is at most 59 bits long.
const ALGORITHM_BITS: u32 = 3;

pub(super) enum OwnLimits {
    /// The usual case, which needs no allocation: a token bucket, a fixed window or a month.
    One { limit: Packed, state: [u64; 2] },
    /// The words of each packed limit, which end at `split`, and then the state.
    Other { split: u8, words: Box<[u64]> },
}

/// A limit, but for the second setting that two of the algorithms have.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Packed {
    /// The period and the algorithm. It is never zero, which leaves room for the enum's tag.
    header: NonZeroU64,
    count: u64,
    setting: u64,
}

impl OwnLimits {
    /// `limits` must have passed their check, which bounds their number and their periods.
    pub(super) fn new(limits: &Limits, state: &[u64]) -> Self {
        if let [limit] = &**limits
            && let (limit, None) = pack(limit)
            && let [first] | [first, _] = *state
        {
            return Self::One { limit, state: [first, state.get(1).copied().unwrap_or(0)] };
        }
        let packed: Vec<u64> = limits.iter().flat_map(to_words).collect();
        Self::Other { split: packed.len() as u8, words: [&packed, state].concat().into() }
    }

    pub(super) fn limits(&self) -> Limits {
        match self {
            Self::One { limit, .. } => unpack(*limit, || 0).into(),
            Self::Other { split, words } => {
                let mut words = words[..usize::from(*split)].iter().copied();
                std::iter::from_fn(|| from_words(&mut words)).collect()
            }
        }
    }

    #[inline]
    pub(super) fn state(&mut self) -> &mut [u64] {
        match self {
            Self::One { state, .. } => state,
            Self::Other { split, words } => &mut words[usize::from(*split)..],
        }
    }

    /// The state, if these are the limits that it is kept under.
    #[inline]
    pub(super) fn state_if_under(&mut self, limits: &Limits) -> Option<&mut [u64]> {
        let is_same = match (&*self, &**limits) {
            (Self::One { limit: stored, .. }, [limit]) => (*stored, None) == pack(limit),
            (Self::One { .. }, _) => false,
            (Self::Other { split, words }, limits) => {
                let stored = words[..usize::from(*split)].iter().copied();
                limits.iter().flat_map(to_words).eq(stored)
            }
        };
        is_same.then(|| self.state())
    }

    /// Idle if the state was idle by the given time. `meter` only supplies the clock's epoch.
    pub(super) fn retention(&self, meter: &Meter, idle_by: Nanos) -> Retention {
        let is_idle = match self {
            Self::One { limit, state } => {
                AnyArithmetic::new(&unpack(*limit, || 0), meter.epoch()).is_idle(state, idle_by)
            }
            Self::Other { split, words } => {
                meter.with_limits(self.limits()).is_idle(&words[usize::from(*split)..], idle_by)
            }
        };
        if is_idle { Retention::Idle } else { Retention::Evictable }
    }
}

/// Also returns the algorithm's second setting, if it has one.
#[inline]
fn pack(limit: &Limit) -> (Packed, Option<u64>) {
    let (algorithm, setting, second) = match limit.algorithm() {
        Algorithm::TokenBucket { burst } => (0, burst, None),
        Algorithm::FixedWindow { utc_offset_minutes } => (1, utc_offset_minutes as u64, None),
        Algorithm::CalendarMonth { utc_offset_minutes } => (2, utc_offset_minutes as u64, None),
        Algorithm::SlidingWindow { slices } => (3, slices.into(), None),
        Algorithm::LeakyBucket { burst, delay } => (4, burst, Some(delay)),
        Algorithm::SmoothBursty { max_burst } => (5, nanos(max_burst), None),
        Algorithm::SmoothWarmUp { warm_up, cold_factor } => {
            (6, nanos(warm_up), Some(cold_factor.to_bits()))
        }
    };
    let header = NonZeroU64::new(nanos(limit.rate().period()) << ALGORITHM_BITS | algorithm);
    let header = header.expect("a checked limit's period is above zero");
    (Packed { header, count: limit.rate().count(), setting }, second)
}

/// `second` is called only for an algorithm that has a second setting.
fn unpack(Packed { header, count, setting }: Packed, second: impl FnOnce() -> u64) -> Limit {
    let algorithm = match header.get() % (1 << ALGORITHM_BITS) {
        0 => Algorithm::TokenBucket { burst: setting },
        1 => Algorithm::FixedWindow { utc_offset_minutes: setting as i32 },
        2 => Algorithm::CalendarMonth { utc_offset_minutes: setting as i32 },
        3 => Algorithm::SlidingWindow { slices: setting as u32 },
        4 => Algorithm::LeakyBucket { burst: setting, delay: second() },
        5 => Algorithm::SmoothBursty { max_burst: Duration::from_nanos(setting) },
        6 => Algorithm::SmoothWarmUp {
            warm_up: Duration::from_nanos(setting),
            cold_factor: f64::from_bits(second()),
        },
        other => unreachable!("`pack` gives no algorithm the number {other}"),
    };
    Limit::new(Rate::new(count, Duration::from_nanos(header.get() >> ALGORITHM_BITS)), algorithm)
}

#[inline]
fn to_words(limit: &Limit) -> impl Iterator<Item = u64> {
    let (Packed { header, count, setting }, second) = pack(limit);
    [header.get(), count, setting].into_iter().chain(second)
}

fn from_words(words: &mut impl Iterator<Item = u64>) -> Option<Limit> {
    let header = NonZeroU64::new(words.next()?)?;
    let packed = Packed { header, count: words.next()?, setting: words.next()? };
    Some(unpack(packed, || words.next().unwrap_or(0)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limit::MAX_SPAN;

    #[test]
    fn limits_read_back_and_match_only_themselves() {
        let rate = Rate::new(u64::MAX, MAX_SPAN);
        let every = [
            Limit::token_bucket(rate).burst(7),
            Limit::fixed_window(rate).utc_offset_minutes(-330),
            Limit::calendar_month(9).utc_offset_minutes(60),
            Limit::sliding_window(rate).slices(3),
            Limit::leaky_bucket(rate).burst(5).delay(2),
            Limit::smooth_bursty(rate, MAX_SPAN),
            Limit::smooth_warm_up(rate, MAX_SPAN).cold_factor(1.5),
        ];
        let mut lists: Vec<Limits> = every.map(Into::into).into();
        lists.extend([every.into(), Limits::default()]);
        for limits in &lists {
            let mut stored = OwnLimits::new(limits, &[1, 2]);
            assert_eq!(stored.limits(), *limits);
            for other in &lists {
                let state = stored.state_if_under(other).map(|state| state.to_vec());
                assert_eq!(state, (other == limits).then(|| vec![1, 2]));
            }
        }
    }
}
