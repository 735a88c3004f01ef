//! Rate limiters for use without tower.

use std::hash::Hash;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use tower_weir_core::key::KeyId;
use tower_weir_core::table::{DEFAULT_MAX_KEYS, check_max_keys};
use tower_weir_core::{BuildError, Clock, Refusal, nanos};

use super::{Ask, Charge, DEFAULT_QUEUE, Limiter};
use crate::{Limits, Standing};

/// One allowance, shared by its clones.
///
/// ```
/// # use tower_weir_rate::{Rate, RateLimiter};
/// let emails = RateLimiter::new(Rate::per_minute(2));
/// assert!(emails.try_acquire(2).is_ok());
/// let refusal = emails.try_acquire(1).unwrap_err();
/// println!("next in {:?}", refusal.retry_after());
/// ```
#[derive(Clone, Debug)]
pub struct RateLimiter(Arc<Limiter>);

/// An allowance for each key, shared by its clones. A key is anything that can be hashed; equal
/// values of different types, such as `1u32` and `1u64`, may be different keys.
///
/// ```
/// # use tower_weir_rate::{KeyedRateLimiter, Rate};
/// let logins = KeyedRateLimiter::new(Rate::per_minute(1));
/// assert!(logins.try_acquire("ann", 1).is_ok());
/// assert!(logins.try_acquire("ann", 1).is_err());
/// assert!(logins.try_acquire("bob", 1).is_ok());
/// ```
#[derive(Clone, Debug)]
pub struct KeyedRateLimiter(Arc<Limiter>);

/// Writes the methods of both limiters, which differ only in taking a key.
macro_rules! limiter_methods {
    ($max_keys:expr, [$($key:ident)?] => $id:expr) => {
        /// A limiter with the default settings.
        pub fn new(limits: impl Into<Limits>) -> Self {
            Self(Limiter::new(limits.into(), $max_keys, Clock::system()))
        }

        /// A builder, which also checks the limits.
        pub fn builder(limits: impl Into<Limits>) -> RateLimiterBuilder<Self> {
            let (limits, clock) = (limits.into(), Clock::system());
            RateLimiterBuilder { limits, clock, max_keys: $max_keys, queue: DEFAULT_QUEUE, made: PhantomData }
        }

        /// Takes `cost` units if they can go right now. A refusal costs nothing.
        #[inline(always)]
        pub fn try_acquire(&self, $($key: &(impl Hash + ?Sized),)? cost: u64) -> Result<Charge, Refusal> {
            self.0.try_take($id, cost)
        }

        /// Takes `cost` units, waiting in order of arrival. It refuses at once if the wait would be
        /// over `longest_wait`, or a leaky bucket is full. Dropping the future gives its turn back.
        pub async fn acquire(
            &self,
            $($key: &(impl Hash + ?Sized),)?
            cost: u64,
            longest_wait: Duration,
        ) -> Result<Charge, Refusal> {
            self.0.take(Ask { key: $id, cost, longest_wait: Some(nanos(longest_wait)) }).verdict().await
        }

        /// Corrects a charge to its true `cost`, even past the limit. A cost of 0 refunds it all.
        pub fn settle(&self, $($key: &(impl Hash + ?Sized),)? charge: Charge, cost: u64) {
            self.0.settle($id, charge, cost);
        }

        /// What is left, without taking any.
        pub fn peek(&self, $($key: &(impl Hash + ?Sized))?) -> Standing {
            self.0.standing($id)
        }

        /// Forgets what has been counted.
        pub fn reset(&self, $($key: &(impl Hash + ?Sized))?) {
            self.0.reset($id);
        }

        /// The limits in force.
        pub fn limits(&self) -> Limits {
            self.0.limits()
        }

        /// Changes the limits, keeping what has been counted.
        pub fn set_limit(&self, limits: impl Into<Limits>) -> Result<(), BuildError> {
            let limits = limits.into();
            limits.check().map(|()| self.0.set_limits(limits))
        }
    };
}

impl RateLimiter {
    limiter_methods!(None, [] => KeyId::EVERYONE);
}

impl KeyedRateLimiter {
    limiter_methods!(Some(DEFAULT_MAX_KEYS), [key] => KeyId::of(key));

    /// How many keys are in memory.
    pub fn keys(&self) -> u64 {
        self.0.keys().unwrap_or(0)
    }
}

/// Settings for a [`RateLimiter`] or a [`KeyedRateLimiter`].
#[derive(Debug)]
#[must_use]
pub struct RateLimiterBuilder<L> {
    limits: Limits,
    clock: Clock,
    max_keys: Option<usize>,
    queue: usize,
    made: PhantomData<L>,
}

impl<L> RateLimiterBuilder<L> {
    /// Reads the time from `clock`. `Clock::tokio()` follows tokio's paused time.
    pub fn clock(self, clock: Clock) -> Self {
        Self { clock, ..self }
    }

    /// How many calls of `acquire` may wait at once, 100,000 by default.
    pub fn queue(self, queue: usize) -> Self {
        Self { queue, ..self }
    }

    fn limiter(self) -> Result<Arc<Limiter>, BuildError> {
        self.limits.check()?;
        let max_keys = self.max_keys.map(check_max_keys).transpose()?;
        let limiter = Limiter::new(self.limits, max_keys, self.clock);
        limiter.set_queue(self.queue);
        Ok(limiter)
    }
}

impl RateLimiterBuilder<RateLimiter> {
    /// The limiter, or the setting that cannot work.
    pub fn build(self) -> Result<RateLimiter, BuildError> {
        self.limiter().map(RateLimiter)
    }
}

impl RateLimiterBuilder<KeyedRateLimiter> {
    /// The most keys to hold, 1,048,576 by default. When full, it drops those that asked least.
    pub fn max_keys(self, max_keys: usize) -> Self {
        Self { max_keys: Some(max_keys), ..self }
    }

    /// The limiter, or the setting that cannot work.
    pub fn build(self) -> Result<KeyedRateLimiter, BuildError> {
        self.limiter().map(KeyedRateLimiter)
    }
}
