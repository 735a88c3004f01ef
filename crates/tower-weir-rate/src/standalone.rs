//! Rate limiters for use without tower.

use std::hash::Hash;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tower_weir_core::key::KeyId;
use tower_weir_core::table::{DEFAULT_MAX_KEYS, check_max_keys};
use tower_weir_core::{BuildError, Clock, Refusal, nanos};

use crate::algorithm::Attempt;
use crate::limiter::{Acquire, Bounds, DEFAULT_MAX_QUEUE, Limiter, Receipt, refusal_for};
use crate::{Limits, Standing};

/// What a limiter charged for one admission. `settle` takes it when the true cost is known.
///
/// It cannot be copied, so it is settled at most once, and it remembers its limiter and its key.
///
/// ```compile_fail,E0382
/// # use tower_weir_rate::{Rate, RateLimiter};
/// let limiter = RateLimiter::new(Rate::per_minute(10));
/// let charge = limiter.try_acquire(5).unwrap();
/// limiter.settle(charge, 0);
/// limiter.settle(charge, 0);
/// ```
#[derive(Debug, PartialEq, Eq)]
pub struct Charge {
    limiter: u64,
    key: KeyId,
    receipt: Receipt,
}

impl Charge {
    /// The units that were charged.
    pub fn cost(&self) -> u64 {
        self.receipt.cost
    }
}

/// What both public limiters wrap.
#[derive(Debug)]
struct Standalone {
    /// Unique in the process, to tell this limiter's charges from another's.
    id: u64,
    limiter: Limiter,
}

impl Standalone {
    fn new(limits: Limits, bounds: Bounds, clock: &Clock) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let limiter = Limiter::new(limits, bounds, clock);
        Arc::new(Self { id: NEXT_ID.fetch_add(1, Relaxed), limiter })
    }

    #[inline]
    fn try_acquire(&self, key: KeyId, cost: u64) -> Result<Charge, Refusal> {
        match self.limiter.try_acquire(Acquire { key, cost, max_wait: None, limits: None }) {
            Attempt::Charged(at) => {
                Ok(Charge { limiter: self.id, key, receipt: Receipt { cost, at } })
            }
            refused => Err(refusal_for(refused.wait())),
        }
    }

    async fn acquire(&self, key: KeyId, cost: u64, max_wait: Duration) -> Result<Charge, Refusal> {
        let request = Acquire { key, cost, max_wait: Some(nanos(max_wait)), limits: None };
        let receipt = self.limiter.acquire(request).verdict().await?;
        Ok(Charge { limiter: self.id, key, receipt })
    }

    fn settle(&self, key: KeyId, charge: &Charge, cost: u64) {
        if charge.limiter != self.id {
            return tracing::warn!(
                target: "tower_weir",
                "`settle` was given another limiter's charge, and ignored it"
            );
        }
        if charge.key != key {
            tracing::warn!(
                target: "tower_weir",
                "`settle` was given another key's charge, and settled it for the key that was charged"
            );
        }
        self.limiter.settle(charge.key, charge.receipt, cost);
    }
}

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
pub struct RateLimiter(Arc<Standalone>);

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
pub struct KeyedRateLimiter(Arc<Standalone>);

/// Writes the methods of both limiters, which differ only in taking a key.
macro_rules! limiter_methods {
    ($max_keys:expr, [$($key:ident)?] => $id:expr) => {
        /// A limiter with the default settings.
        pub fn new(limits: impl Into<Limits>) -> Self {
            let bounds = Bounds { max_keys: $max_keys, max_queue: DEFAULT_MAX_QUEUE };
            Self(Standalone::new(limits.into(), bounds, &Clock::system()))
        }

        /// A builder, which also checks the limits.
        pub fn builder(limits: impl Into<Limits>) -> RateLimiterBuilder<Self> {
            let bounds = Bounds { max_keys: $max_keys, max_queue: DEFAULT_MAX_QUEUE };
            let clock = Clock::system();
            RateLimiterBuilder { limits: limits.into(), clock, bounds, builds: PhantomData }
        }

        /// Takes `cost` units if the limits admit them right now. A refusal costs nothing.
        #[inline]
        pub fn try_acquire(&self, $($key: &(impl Hash + ?Sized),)? cost: u64) -> Result<Charge, Refusal> {
            self.0.try_acquire($id, cost)
        }

        /// Takes `cost` units, waiting in order of arrival. It refuses at once if the wait would be
        /// over `max_wait`, or a leaky bucket is full. Dropping the future leaves the queue.
        pub async fn acquire(
            &self,
            $($key: &(impl Hash + ?Sized),)?
            cost: u64,
            max_wait: Duration,
        ) -> Result<Charge, Refusal> {
            self.0.acquire($id, cost, max_wait).await
        }

        /// Corrects a charge to its true `cost`, even past the limit. A cost of 0 refunds it all.
        pub fn settle(&self, $($key: &(impl Hash + ?Sized),)? charge: Charge, cost: u64) {
            self.0.settle($id, &charge, cost);
        }

        /// What is left, without taking any.
        pub fn peek(&self, $($key: &(impl Hash + ?Sized))?) -> Standing {
            self.0.limiter.standing($id).0
        }

        /// Forgets what has been counted.
        pub fn reset(&self, $($key: &(impl Hash + ?Sized))?) {
            self.0.limiter.reset($id);
        }

        /// The limits in force.
        pub fn limits(&self) -> Limits {
            self.0.limiter.limits()
        }

        /// Changes the limits, keeping what has been counted.
        pub fn set_limit(&self, limits: impl Into<Limits>) -> Result<(), BuildError> {
            let limits = limits.into();
            limits.check().map(|()| self.0.limiter.set_limits(limits))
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
        self.0.limiter.keys().unwrap_or(0)
    }
}

/// Settings for a [`RateLimiter`] or a [`KeyedRateLimiter`].
#[derive(Debug)]
#[must_use]
pub struct RateLimiterBuilder<L> {
    limits: Limits,
    clock: Clock,
    bounds: Bounds,
    builds: PhantomData<L>,
}

impl<L> RateLimiterBuilder<L> {
    /// Reads the time from `clock`. `Clock::tokio()` follows tokio's paused time.
    pub fn clock(self, clock: Clock) -> Self {
        Self { clock, ..self }
    }

    /// How many calls of `acquire` may wait at once, 100,000 by default.
    pub fn queue(self, queue: usize) -> Self {
        Self { bounds: Bounds { max_queue: queue, ..self.bounds }, ..self }
    }

    fn limiter(self) -> Result<Arc<Standalone>, BuildError> {
        self.limits.check()?;
        self.bounds.max_keys.map(check_max_keys).transpose()?;
        Ok(Standalone::new(self.limits, self.bounds, &self.clock))
    }
}

impl RateLimiterBuilder<RateLimiter> {
    /// The limiter, or the setting that cannot work.
    pub fn build(self) -> Result<RateLimiter, BuildError> {
        self.limiter().map(RateLimiter)
    }
}

impl RateLimiterBuilder<KeyedRateLimiter> {
    /// The most keys to hold, 1,048,576 by default. When full, it drops the least used.
    pub fn max_keys(self, max_keys: usize) -> Self {
        Self { bounds: Bounds { max_keys: Some(max_keys), ..self.bounds }, ..self }
    }

    /// The limiter, or the setting that cannot work.
    pub fn build(self) -> Result<KeyedRateLimiter, BuildError> {
        self.limiter().map(KeyedRateLimiter)
    }
}
