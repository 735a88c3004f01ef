//! A rate, and the algorithm that holds callers to it.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use tower_weir_core::{BuildError, nanos};

use crate::{ParseRateError, Rate};

/// The longest period, burst or warm-up. The algorithms count sixteenths of a nanosecond in 64
/// bits, which is 36 years and must also hold the uptime.
pub(crate) const MAX_SPAN: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
pub(crate) const MAX_SLICES: u32 = 1_000;
/// What stands for a calendar month where a period of fixed length is needed.
const NOMINAL_MONTH: Duration = Duration::from_secs(30 * 24 * 3600);

/// A rate and its algorithm. A [`Rate`] converts into a token bucket.
///
/// ```
/// # use tower_weir_rate::{Limit, Rate};
/// let steady = Limit::token_bucket(Rate::per_second(100)).burst(20);
/// let in_delhi = Limit::calendar_month(1_000).utc_offset_minutes(330);
///
/// // Text gives a calendar month, or else a token bucket.
/// assert_eq!("1,000/month".parse(), Ok(Limit::calendar_month(1_000)));
/// assert_eq!("100/s".parse(), Ok(Limit::token_bucket(Rate::per_second(100))));
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Limit {
    rate: Rate,
    algorithm: Algorithm,
    /// A method that was called on an algorithm without such a setting.
    misapplied: Option<&'static str>,
}

/// A [`Limit`]'s algorithm, with the settings that the methods of the same names give it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(missing_docs, reason = "the methods of `Limit` describe each variant and field")]
#[non_exhaustive]
pub enum Algorithm {
    TokenBucket { burst: u64 },
    FixedWindow { utc_offset_minutes: i32 },
    CalendarMonth { utc_offset_minutes: i32 },
    SlidingWindow { slices: u32 },
    LeakyBucket { burst: u64, delay: u64 },
    SmoothBursty { max_burst: Duration },
    SmoothWarmUp { warm_up: Duration, cold_factor: f64 },
}

impl Limit {
    /// At most `burst + rate × T` in any span `T`. The burst is the rate's count unless set.
    pub const fn token_bucket(rate: Rate) -> Self {
        Self::new(rate, Algorithm::TokenBucket { burst: rate.count() })
    }

    /// The rate's count in each window. Windows line up with midnight UTC.
    pub const fn fixed_window(rate: Rate) -> Self {
        Self::new(rate, Algorithm::FixedWindow { utc_offset_minutes: 0 })
    }

    /// `count` in each month of the calendar, starting again at midnight UTC on the 1st.
    pub const fn calendar_month(count: u64) -> Self {
        let rate = Rate::new(count, NOMINAL_MONTH);
        Self::new(rate, Algorithm::CalendarMonth { utc_offset_minutes: 0 })
    }

    /// Never more than the rate's count in any span of one period.
    pub const fn sliding_window(rate: Rate) -> Self {
        Self::new(rate, Algorithm::SlidingWindow { slices: 12 })
    }

    /// nginx's `limit_req`: requests leave evenly spaced, and up to `burst` wait their turn. The
    /// burst is the rate's count unless set.
    pub const fn leaky_bucket(rate: Rate) -> Self {
        Self::new(rate, Algorithm::LeakyBucket { burst: rate.count(), delay: 0 })
    }

    /// Guava's `SmoothBursty`: starts empty, and saves up to `max_burst` of unused time. A request
    /// of any cost may go when earlier ones are paid for.
    pub const fn smooth_bursty(rate: Rate, max_burst: Duration) -> Self {
        Self::new(rate, Algorithm::SmoothBursty { max_burst })
    }

    /// Guava's `SmoothWarmingUp`: after idleness it starts slowly, and reaches the full rate after
    /// `warm_up` of steady use.
    pub const fn smooth_warm_up(rate: Rate, warm_up: Duration) -> Self {
        Self::new(rate, Algorithm::SmoothWarmUp { warm_up, cold_factor: 3.0 })
    }

    pub(crate) const fn new(rate: Rate, algorithm: Algorithm) -> Self {
        Self { rate, algorithm, misapplied: None }
    }

    /// How many a token bucket admits at once, or how many may wait in a leaky bucket.
    pub const fn burst(mut self, size: u64) -> Self {
        match &mut self.algorithm {
            Algorithm::TokenBucket { burst } | Algorithm::LeakyBucket { burst, .. } => {
                *burst = size;
            }
            _ => self.misapplied = Some("burst"),
        }
        self
    }

    /// How many of a leaky bucket's burst go without waiting, as nginx's `delay=`.
    pub const fn delay(mut self, unpaced: u64) -> Self {
        match &mut self.algorithm {
            Algorithm::LeakyBucket { delay, .. } => *delay = unpaced,
            _ => self.misapplied = Some("delay"),
        }
        self
    }

    /// Lets all of a leaky bucket's burst go without waiting, as nginx's `nodelay`.
    pub const fn nodelay(self) -> Self {
        self.delay(u64::MAX)
    }

    /// How finely a sliding window remembers, 12 by default. A request is counted for up to one
    /// slice longer than the period, and each slice takes 16 bytes a key.
    pub const fn slices(mut self, count: u32) -> Self {
        match &mut self.algorithm {
            Algorithm::SlidingWindow { slices } => *slices = count,
            _ => self.misapplied = Some("slices"),
        }
        self
    }

    /// Starts a fixed window or a month at midnight this many minutes east of UTC: 330 for +05:30.
    pub const fn utc_offset_minutes(mut self, minutes: i32) -> Self {
        match &mut self.algorithm {
            Algorithm::FixedWindow { utc_offset_minutes }
            | Algorithm::CalendarMonth { utc_offset_minutes } => *utc_offset_minutes = minutes,
            _ => self.misapplied = Some("utc_offset_minutes"),
        }
        self
    }

    /// How many times slower than its rate a cold warm-up limiter is, 3 by default.
    pub const fn cold_factor(mut self, factor: f64) -> Self {
        match &mut self.algorithm {
            Algorithm::SmoothWarmUp { cold_factor, .. } => *cold_factor = factor,
            _ => self.misapplied = Some("cold_factor"),
        }
        self
    }

    /// The rate. A calendar month's period is given as 30 days.
    pub const fn rate(&self) -> Rate {
        self.rate
    }

    /// The algorithm and its settings.
    pub const fn algorithm(&self) -> Algorithm {
        self.algorithm
    }

    #[inline]
    pub(crate) fn check(&self) -> Result<(), BuildError> {
        let fail = |setting, problem: &str| Err(BuildError::new(setting, problem));
        if let Some(setting) = self.misapplied {
            return fail(
                setting,
                &format!("a {} limit has no such setting", self.algorithm.name()),
            );
        }
        if self.rate.period().is_zero() || self.rate.period() > MAX_SPAN {
            return fail("rate", "its period must be above zero and at most ten years");
        }
        // burst × period / count > MAX_SPAN, without dividing.
        let refills_too_slowly = |burst: u64| {
            u128::from(burst) * u128::from(nanos(self.rate.period()))
                > u128::from(self.rate.count()) * MAX_SPAN.as_nanos()
        };
        match self.algorithm {
            Algorithm::TokenBucket { burst } | Algorithm::LeakyBucket { burst, .. }
                if self.rate.count() > 0 && refills_too_slowly(burst) =>
            {
                fail("burst", "it would take over ten years to refill at this rate")
            }
            Algorithm::FixedWindow { utc_offset_minutes: minutes }
            | Algorithm::CalendarMonth { utc_offset_minutes: minutes }
                if minutes.unsigned_abs() >= 24 * 60 =>
            {
                fail("utc_offset_minutes", "it must be less than a day either way")
            }
            Algorithm::SlidingWindow { slices } if !(1..=MAX_SLICES).contains(&slices) => {
                fail("slices", &format!("{slices} is not from 1 to {MAX_SLICES}"))
            }
            Algorithm::SmoothBursty { max_burst } if max_burst > MAX_SPAN => {
                fail("max_burst", "it must be at most ten years")
            }
            Algorithm::SmoothWarmUp { warm_up, .. } if warm_up > MAX_SPAN => {
                fail("warm_up", "it must be at most ten years")
            }
            Algorithm::SmoothWarmUp { cold_factor, .. } if !(1.0..=1e6).contains(&cold_factor) => {
                fail("cold_factor", &format!("{cold_factor} is not from 1 to a million"))
            }
            _ => Ok(()),
        }
    }
}

impl Algorithm {
    /// Its name, such as `token-bucket`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::TokenBucket { .. } => "token-bucket",
            Self::FixedWindow { .. } => "fixed-window",
            Self::CalendarMonth { .. } => "calendar-month",
            Self::SlidingWindow { .. } => "sliding-window",
            Self::LeakyBucket { .. } => "leaky-bucket",
            Self::SmoothBursty { .. } => "smooth-bursty",
            Self::SmoothWarmUp { .. } => "smooth-warm-up",
        }
    }
}

impl From<Rate> for Limit {
    fn from(rate: Rate) -> Self {
        Self::token_bucket(rate)
    }
}

impl FromStr for Limit {
    type Err = ParseRateError;

    fn from_str(text: &str) -> Result<Self, ParseRateError> {
        match Rate::parse_monthly(text) {
            Some(count) => count.map(Self::calendar_month),
            None => text.parse().map(Self::token_bucket),
        }
    }
}

/// Writes the rate alone, such as `100/s` or `1000/month`.
impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.algorithm {
            Algorithm::CalendarMonth { .. } => write!(f, "{}/month", self.rate.count()),
            _ => self.rate.fmt(f),
        }
    }
}
