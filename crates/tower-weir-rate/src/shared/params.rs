//! A limit and its state as plain numbers, for a store that does the arithmetic itself.

use std::time::Duration;

use tower_weir_core::{BuildError, Nanos, nanos};

use crate::algorithm::TICKS_PER_NANO;
use crate::{Algorithm, Limit, Meter, Rate};

const MINUTE: i64 = 60_000_000_000;
const MINUTES_A_DAY: i32 = 24 * 60;

/// What a store must know of one limit. A tick is a sixteenth of a nanosecond.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LimitParams {
    /// A token bucket or a leaky bucket, as the generic cell rate algorithm.
    Gcra {
        /// The rate's period.
        period: Nanos,
        /// The ticks by which one unit moves the theoretical arrival time (TAT).
        emission_interval: f64,
        /// The most ticks that the TAT may be ahead of the present.
        max_backlog: u64,
        /// The most ticks that it may be ahead for a request to go without waiting.
        max_tolerance: u64,
    },
    /// A count for each window of a fixed length.
    FixedWindow {
        /// The length of a window.
        period: Nanos,
        /// The units in each.
        quota: u64,
        /// How far into a window the Unix epoch falls.
        phase: Nanos,
    },
    /// A count for each month of the calendar.
    CalendarMonth {
        /// A month's nominal length.
        period: Nanos,
        /// The units in each.
        quota: u64,
        /// Nanoseconds east of UTC.
        utc_offset: i64,
    },
    /// A log of charges, in which those of one slice share an entry.
    SlidingWindow {
        /// How long an entry counts after its last charge.
        period: Nanos,
        /// The units that may count at once.
        quota: u64,
        /// How long an entry takes more charges.
        slice: Nanos,
        /// The most entries in the log.
        max_entries: u64,
    },
}

/// What one limit has counted for a key. Times are nanoseconds from the store's present.
#[derive(Clone, Debug, PartialEq)]
pub enum LimitState {
    /// The state of a bucket.
    Gcra {
        /// The ticks by which the TAT is ahead.
        backlog: u64,
    },
    /// The state of a fixed window or a month.
    FixedWindow {
        /// When the window that was last charged ends.
        ends: i64,
        /// The units charged in it.
        used: u64,
    },
    /// The state of a sliding window.
    SlidingWindow {
        /// When the newest entry takes no more charges.
        closes: i64,
        /// Each entry's last charge and sum, oldest first.
        entries: Vec<(i64, u64)>,
    },
}

impl LimitParams {
    /// `None` for a rate of zero, which needs no store, and an error if no store can count it.
    pub(super) fn of(limit: &Limit) -> Result<Option<Self>, BuildError> {
        let period = nanos(limit.rate().period());
        let quota = limit.rate().count();
        let params = match limit.algorithm() {
            Algorithm::TokenBucket { .. } | Algorithm::LeakyBucket { .. } => {
                Meter::new((*limit).into(), 0, 0).sole_gcra().map(|gcra| {
                    let (emission_interval, max_backlog, max_tolerance) = gcra.params_in_ticks();
                    Self::Gcra { period, emission_interval, max_backlog, max_tolerance }
                })
            }
            Algorithm::FixedWindow { utc_offset_minutes } => {
                let phase = (i64::from(utc_offset_minutes) * MINUTE).rem_euclid(period as i64);
                Some(Self::FixedWindow { period, quota, phase: phase as Nanos })
            }
            Algorithm::CalendarMonth { utc_offset_minutes } => {
                let utc_offset = i64::from(utc_offset_minutes) * MINUTE;
                Some(Self::CalendarMonth { period, quota, utc_offset })
            }
            Algorithm::SlidingWindow { slices } => {
                let slice = period.div_ceil(slices.into());
                let max_entries = quota.min(u64::from(slices) + 1);
                Some(Self::SlidingWindow { period, quota, slice, max_entries })
            }
            Algorithm::SmoothBursty { .. } | Algorithm::SmoothWarmUp { .. } => {
                let problem = format!(
                    "a {} limit cannot be shared: use a token bucket, a leaky bucket or a window",
                    limit.algorithm().name()
                );
                return Err(BuildError::new("shared", problem));
            }
        };
        Ok(params.filter(|_| quota > 0))
    }

    /// A limit with these parameters. They come from a store, so it is yet to be checked.
    pub(super) fn to_limit(self) -> Limit {
        let rate = |count, period| Rate::new(count, Duration::from_nanos(period));
        match self {
            Self::Gcra { period, emission_interval, max_backlog, max_tolerance } => {
                let units = |ticks: f64| (ticks / emission_interval).round() as u64;
                let burst = units(max_backlog as f64);
                let period_ticks = period as f64 * TICKS_PER_NANO as f64;
                // The interval was rounded, so a high count has neighbours that give the same one.
                let burst_is_count = (period_ticks / burst as f64 - emission_interval).abs() < 1.0;
                let rate = rate(if burst_is_count { burst } else { units(period_ticks) }, period);
                if max_tolerance == max_backlog {
                    return Limit::token_bucket(rate).burst(burst);
                }
                let delay = units(max_tolerance as f64);
                Limit::leaky_bucket(rate).burst(burst.saturating_sub(1)).delay(delay)
            }
            Self::FixedWindow { period, quota, phase } => {
                let gives_phase = |&minutes: &i32| {
                    (i64::from(minutes) * MINUTE).checked_rem_euclid(period as i64)
                        == Some(phase as i64)
                };
                let offset = (0..MINUTES_A_DAY).flat_map(|it| [it, -it]).find(gives_phase);
                Limit::fixed_window(rate(quota, period)).utc_offset_minutes(offset.unwrap_or(0))
            }
            Self::CalendarMonth { quota, utc_offset, .. } => {
                Limit::calendar_month(quota).utc_offset_minutes((utc_offset / MINUTE) as i32)
            }
            Self::SlidingWindow { period, quota, slice, .. } => {
                let slices = (period as f64 / slice as f64).round() as u32;
                Limit::sliding_window(rate(quota, period)).slices(slices)
            }
        }
    }

    /// Appends the words that a [`Meter`] would hold for `state` at `now`. `None` if the state is
    /// not one of this limit's.
    pub(super) fn write_words(
        self,
        state: &LimitState,
        now: Nanos,
        words: &mut impl Extend<u64>,
    ) -> Option<()> {
        let at = |time: i64| now.saturating_add_signed(time);
        match self {
            Self::Gcra { .. } => {
                let LimitState::Gcra { backlog } = *state else { return None };
                words.extend([now.saturating_mul(TICKS_PER_NANO).saturating_add(backlog)]);
            }
            Self::FixedWindow { .. } | Self::CalendarMonth { .. } => {
                let LimitState::FixedWindow { ends, used } = *state else { return None };
                words.extend([at(ends), used]);
            }
            Self::SlidingWindow { max_entries, .. } => {
                let LimitState::SlidingWindow { closes, entries } = state else { return None };
                let total =
                    entries.iter().try_fold(0, |total, &(_, sum)| sum.checked_add(total))?;
                let unused = max_entries.checked_sub(entries.len() as u64)?;
                words.extend([entries.len() as u64, total, at(*closes)]);
                words.extend(entries.iter().flat_map(|&(last, sum)| [at(last), sum]));
                words.extend((0..2 * unused).map(|_| 0));
            }
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_is_rebuilt_from_its_parameters() {
        let rates = [Rate::per_second(3), Rate::per_second(9_000_000), Rate::per_day(1_000)];
        let mut limits = vec![Limit::calendar_month(1_000).utc_offset_minutes(-300)];
        limits.extend(rates.map(Limit::token_bucket));
        limits.extend(rates.map(|rate| Limit::sliding_window(rate).slices(7)));
        limits.push(Limit::token_bucket(rates[2]).burst(20));
        limits.push(Limit::leaky_bucket(rates[0]).burst(20).delay(5));
        limits.push(Limit::fixed_window(rates[2]).utc_offset_minutes(-330));
        for limit in limits {
            assert_eq!(LimitParams::of(&limit).unwrap().unwrap().to_limit(), limit);
        }
    }
}
