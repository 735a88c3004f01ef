//! A key's own limits, packed into words beside its state.
//!
//! Every customer may have a different limit, so there may be no meter to share. A [`Limits`] alone
//! is over 70 bytes, where a token bucket or a window packed with its state is 48.

use std::time::Duration;

use tower_weir_core::table::Retention;
use tower_weir_core::{Nanos, nanos};

use crate::{Algorithm, Limit, Limits, Meter, Rate};

/// Enough for one token bucket, leaky bucket, fixed window or month.
const INLINE_WORDS: usize = 5;

/// The algorithm's number goes in the low bits of the period, which is at most 59 bits long.
const ALGORITHM_BITS: u32 = 3;

/// The packed limits, which take `split` words, and then the state.
pub(super) enum OwnLimits {
    Inline { split: u8, end: u8, words: [u64; INLINE_WORDS] },
    Boxed { split: u8, words: Box<[u64]> },
}

impl OwnLimits {
    /// `limits` must have passed their check, which bounds their number and their periods.
    pub(super) fn new(limits: &Limits, state: &[u64]) -> Self {
        let mut all = Vec::new();
        for (words, length) in limits.iter().map(pack) {
            all.extend(&words[..length]);
        }
        let split = all.len() as u8;
        all.extend(state);
        if all.len() > INLINE_WORDS {
            return Self::Boxed { split, words: all.as_slice().into() };
        }
        let mut words = [0; INLINE_WORDS];
        words[..all.len()].copy_from_slice(&all);
        Self::Inline { split, end: all.len() as u8, words }
    }

    pub(super) fn limits(&self) -> Limits {
        let mut packed = self.parts().0.iter().copied();
        std::iter::from_fn(|| unpack(&mut packed)).collect()
    }

    #[inline]
    pub(super) fn state(&mut self) -> &mut [u64] {
        match self {
            Self::Inline { split, end, words } => {
                &mut words[usize::from(*split)..usize::from(*end)]
            }
            Self::Boxed { split, words } => &mut words[usize::from(*split)..],
        }
    }

    /// The state, if these are the limits that it is kept under.
    #[inline]
    pub(super) fn state_if_under(&mut self, limits: &Limits) -> Option<&mut [u64]> {
        let mut stored = self.parts().0.iter();
        let same = |(words, length): ([u64; 4], usize)| {
            words[..length].iter().all(|word| stored.next() == Some(word))
        };
        (limits.iter().map(pack).all(same) && stored.next().is_none()).then(|| self.state())
    }

    /// Idle if the state was idle by the given time. `meter` only supplies the clock's epoch.
    pub(super) fn retention(&self, meter: &Meter, idle_by: Nanos) -> Retention {
        let is_idle = meter.with_limits(self.limits()).is_idle(self.parts().1, idle_by);
        if is_idle { Retention::Idle } else { Retention::Evictable }
    }

    #[inline]
    fn parts(&self) -> (&[u64], &[u64]) {
        match self {
            Self::Inline { split, end, words } => {
                words[..usize::from(*end)].split_at((*split).into())
            }
            Self::Boxed { split, words } => words.split_at((*split).into()),
        }
    }
}

/// A limit as its period and algorithm, its count, and one or two settings; and how many words
/// that is.
#[inline]
fn pack(limit: &Limit) -> ([u64; 4], usize) {
    let (algorithm, first, second) = match limit.algorithm() {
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
    let header = nanos(limit.rate().period()) << ALGORITHM_BITS | algorithm;
    ([header, limit.rate().count(), first, second.unwrap_or(0)], 3 + usize::from(second.is_some()))
}

fn unpack(words: &mut impl Iterator<Item = u64>) -> Option<Limit> {
    let header = words.next()?;
    let rate = Rate::new(words.next()?, Duration::from_nanos(header >> ALGORITHM_BITS));
    let first = words.next()?;
    let algorithm = match header % (1 << ALGORITHM_BITS) {
        0 => Algorithm::TokenBucket { burst: first },
        1 => Algorithm::FixedWindow { utc_offset_minutes: first as i32 },
        2 => Algorithm::CalendarMonth { utc_offset_minutes: first as i32 },
        3 => Algorithm::SlidingWindow { slices: first as u32 },
        4 => Algorithm::LeakyBucket { burst: first, delay: words.next()? },
        5 => Algorithm::SmoothBursty { max_burst: Duration::from_nanos(first) },
        6 => Algorithm::SmoothWarmUp {
            warm_up: Duration::from_nanos(first),
            cold_factor: f64::from_bits(words.next()?),
        },
        other => unreachable!("`pack` gives no algorithm the number {other}"),
    };
    Some(Limit::new(rate, algorithm))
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
