//! A rate, and the algorithm that holds callers to it.

use std::ops::Deref;
use std::time::Duration;

use tower_weir_core::BuildError;

use crate::Rate;

/// The arithmetic counts sixteenths of a nanosecond in 64 bits, which must also hold the uptime.
pub(crate) const LONGEST_SPAN: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
const MOST_LIMITS: usize = 16;
pub(crate) const MOST_SLICES: u32 = 1_000;

/// A rate and its algorithm. A [`Rate`] converts into a token bucket.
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
pub enum Algorithm {
    TokenBucket { burst: u64 },
    FixedWindow { utc_offset_minutes: i32 },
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

    const fn new(rate: Rate, algorithm: Algorithm) -> Self {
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

    /// Lines a fixed window up with midnight this many minutes east of UTC: 330 for +05:30.
    pub const fn utc_offset_minutes(mut self, minutes: i32) -> Self {
        match &mut self.algorithm {
            Algorithm::FixedWindow { utc_offset_minutes } => *utc_offset_minutes = minutes,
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

    /// The rate.
    pub const fn rate(&self) -> Rate {
        self.rate
    }

    /// The algorithm and its settings.
    pub const fn algorithm(&self) -> Algorithm {
        self.algorithm
    }

    fn check(&self) -> Result<(), BuildError> {
        let fail = |setting, problem: &str| Err(BuildError::new(setting, problem));
        if let Some(setting) = self.misapplied {
            return fail(
                setting,
                &format!("a {} limit has no such setting", self.algorithm.name()),
            );
        }
        if self.rate.period().is_zero() || self.rate.period() > LONGEST_SPAN {
            return fail("rate", "its period must be above zero and at most ten years");
        }
        let refillable = self.rate.as_per_second() * LONGEST_SPAN.as_secs_f64();
        match self.algorithm {
            Algorithm::TokenBucket { burst } | Algorithm::LeakyBucket { burst, .. }
                if self.rate.count() > 0 && burst as f64 > refillable =>
            {
                fail("burst", "it would take over ten years to refill at this rate")
            }
            Algorithm::FixedWindow { utc_offset_minutes: minutes }
                if minutes.unsigned_abs() >= 24 * 60 =>
            {
                fail("utc_offset_minutes", "it must be less than a day either way")
            }
            Algorithm::SlidingWindow { slices } if !(1..=MOST_SLICES).contains(&slices) => {
                fail("slices", &format!("{slices} is not from 1 to {MOST_SLICES}"))
            }
            Algorithm::SmoothBursty { max_burst } if max_burst > LONGEST_SPAN => {
                fail("max_burst", "it must be at most ten years")
            }
            Algorithm::SmoothWarmUp { warm_up, .. } if warm_up > LONGEST_SPAN => {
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

/// Up to 16 limits that are charged all or none. With none, everything is admitted.
///
/// A [`Rate`], a [`Limit`], or an array or `Vec` of either converts into it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Limits(Vec<Limit>);

impl Limits {
    /// Reports the first setting that cannot work.
    pub fn check(&self) -> Result<(), BuildError> {
        if self.len() > MOST_LIMITS {
            let problem = format!("{} limits on one request are over {MOST_LIMITS}", self.len());
            return Err(BuildError::new("limits", problem));
        }
        self.iter().try_for_each(Limit::check)
    }
}

impl Deref for Limits {
    type Target = [Limit];

    fn deref(&self) -> &[Limit] {
        &self.0
    }
}

impl From<Rate> for Limits {
    fn from(rate: Rate) -> Self {
        Limit::from(rate).into()
    }
}

impl From<Limit> for Limits {
    fn from(limit: Limit) -> Self {
        Self(vec![limit])
    }
}

impl<L: Into<Limit>> From<Vec<L>> for Limits {
    fn from(limits: Vec<L>) -> Self {
        Self(limits.into_iter().map(Into::into).collect())
    }
}

impl<L: Into<Limit>, const N: usize> From<[L; N]> for Limits {
    fn from(limits: [L; N]) -> Self {
        Vec::from(limits).into()
    }
}
