//! The in-memory limiter: each key's state and wait queue, behind sharded locks.
//!
//! A [`Limiter`] is settings, and its [`Counts`] are state. A reload makes a new limiter that
//! shares the old one's counts and has a higher *generation*. That has no effect on the old one.
//! Each shard converts its keys to the new limits when the new limiter first uses it, or is
//! activated. A request that then still reaches the old limiter is judged by the old limits, so
//! that it never meets a part of each policy.

mod fast_path;
mod own_limits;
mod shard;
mod states;
mod wait_queue;
mod waiter;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwap;
use tower_weir_core::key::KeyId;
use tower_weir_core::table::KeyTable;
use tower_weir_core::{Clock, Nanos, Reason, Refusal};

use self::fast_path::FastPath;
use self::shard::{KeyView, LimiterShard};
pub(crate) use self::waiter::Waiter;
use crate::algorithm::Attempt;
use crate::{Limits, Meter, Standing, Usage};

/// How many requests may wait in one limiter, over all keys, unless told otherwise.
pub(crate) const DEFAULT_MAX_QUEUE: usize = 100_000;
/// How long a key's own limits are kept after it has gone idle, so that `usage` and `reserve`,
/// which see no request, still find them.
pub(crate) const OWN_LIMITS_TTL: Nanos = 24 * 3_600 * 1_000_000_000;

/// What was charged and when, which is what a refund needs to know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Receipt {
    pub(crate) cost: u64,
    pub(crate) at: Nanos,
}

impl Receipt {
    pub(crate) const NONE: Self = Self { cost: 0, at: 0 };

    /// Spends the receipt on `units`, and returns the units that it does not cover.
    pub(crate) fn spend(&mut self, units: u64) -> u64 {
        let covered = units.min(self.cost);
        self.cost -= covered;
        units - covered
    }
}

/// A request for units.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Acquire<'a> {
    pub(crate) key: KeyId,
    pub(crate) cost: u64,
    /// The caller's bound on waiting. Without one, only a leaky bucket makes it wait.
    pub(crate) max_wait: Option<Nanos>,
    /// The key's own limits, already checked. With `None` it has the limiter's.
    pub(crate) limits: Option<&'a Limits>,
}

pub(crate) enum Decision {
    Admitted(Receipt),
    Queued(Waiter),
    Refused(Refusal),
}

impl Decision {
    /// Waits, if the request was queued.
    pub(crate) async fn verdict(self) -> Result<Receipt, Refusal> {
        match self {
            Self::Admitted(receipt) => Ok(receipt),
            Self::Queued(waiter) => waiter.wait().await,
            Self::Refused(refusal) => Err(refusal),
        }
    }
}

/// Bounds on what a limiter holds in memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bounds {
    /// `None` for a limiter without keys, whose one key is [`KeyId::EVERYONE`].
    pub(crate) max_keys: Option<usize>,
    pub(crate) max_queue: usize,
}

#[derive(Debug)]
pub(crate) struct Limiter {
    counts: Arc<Counts>,
    generation: u64,
    /// Requests use their shard's copy. This is the one that shards copy.
    meter: ArcSwap<Meter>,
    bounds: Bounds,
}

/// The state that outlives a reload.
#[derive(Debug)]
struct Counts {
    /// Only a limiter without keys has one.
    fast_path: Option<Box<FastPath>>,
    table: KeyTable<LimiterShard>,
    clock: Clock,
    waiting: AtomicUsize,
    last_generation: AtomicU64,
}

impl Limiter {
    pub(crate) fn new(limits: Limits, bounds: Bounds, clock: &Clock) -> Self {
        let meter = Arc::new(Meter::new(limits, clock.now(), clock.unix_start()));
        let max_keys = bounds.max_keys.unwrap_or(1);
        let counts = Counts {
            fast_path: bounds.max_keys.is_none().then(|| Box::new(FastPath::closed())),
            table: KeyTable::new(max_keys, |count| {
                LimiterShard::new(meter.clone(), clock.clone(), count)
            }),
            clock: clock.clone(),
            waiting: 0.into(),
            last_generation: 0.into(),
        };
        Self { counts: Arc::new(counts), generation: 0, meter: meter.into(), bounds }
    }

    /// A limiter that continues the counts of `old`, unless only one of the two has keys.
    pub(crate) fn replacing(
        old: Option<&Self>,
        limits: Limits,
        bounds: Bounds,
        clock: &Clock,
    ) -> Self {
        let Some(old) = old.filter(|old| old.has_keys() == bounds.max_keys.is_some()) else {
            return Self::new(limits, bounds, clock);
        };
        Self {
            counts: old.counts.clone(),
            generation: old.counts.last_generation.fetch_add(1, Relaxed) + 1,
            meter: old.meter_for(limits).into(),
            bounds,
        }
    }

    /// Brings every shard up to this limiter's settings, which reschedules its waiters.
    pub(crate) fn activate(&self) {
        self.set_max_keys(self.bounds.max_keys);
        self.update_every_shard();
    }

    pub(crate) fn set_max_keys(&self, max_keys: Option<usize>) {
        self.counts.table.set_max_keys(max_keys.unwrap_or(1));
    }

    /// Changes the limits, keeping what has been counted.
    pub(crate) fn set_limits(&self, limits: Limits) {
        self.meter.store(self.meter_for(limits));
        self.update_every_shard();
    }

    fn meter_for(&self, limits: Limits) -> Arc<Meter> {
        let created = self.meter.load().epoch().created;
        Arc::new(Meter::new(limits, created, self.counts.clock.unix_start()))
    }

    fn update_every_shard(&self) {
        if self.has_keys() {
            let now = self.counts.clock.now();
            self.counts.table.for_each(|shard| self.update(shard, now));
        } else {
            self.counts.with_shard(KeyId::EVERYONE, |shard, now| self.update(shard, now));
        }
    }

    /// The meter is read under the shard's lock, so that racing changes leave every shard with the
    /// last of them.
    fn update(&self, shard: &mut LimiterShard, now: Nanos) {
        if shard.generation() <= self.generation {
            shard.set_meter(self.meter.load_full(), self.generation, now);
        }
    }

    /// Charges the key if it may be admitted now.
    #[inline]
    pub(crate) fn try_acquire(&self, request: Acquire<'_>) -> Attempt {
        let Counts { fast_path, table, clock, .. } = &*self.counts;
        if let Some(fast_path) = fast_path {
            if let Some(attempt) = fast_path.try_acquire(request.cost, self.generation, clock) {
                return attempt;
            }
        } else {
            let now = clock.now();
            let mut shard = table.lock(request.key, now);
            if shard.generation() == self.generation {
                return shard.try_acquire(request, now);
            }
        }
        self.try_acquire_slowly(request.key, request.cost, request.limits)
    }

    #[inline(never)]
    fn try_acquire_slowly(&self, key: KeyId, cost: u64, limits: Option<&Limits>) -> Attempt {
        let request = Acquire { key, cost, max_wait: None, limits };
        self.with_shard(key, |shard, now| match self.replaced_limits(shard) {
            Some(old) if limits.is_none() => shard.try_acquire_under(&old, request, now),
            _ => shard.try_acquire(request, now),
        })
    }

    /// This limiter's limits, if a newer limiter has given the shard others.
    fn replaced_limits(&self, shard: &LimiterShard) -> Option<Limits> {
        let own = (shard.generation() > self.generation).then(|| self.limits());
        own.filter(|own| own != shard.limits())
    }

    /// Charges the key, or queues the request if its wait is short enough.
    pub(crate) fn acquire(&self, request: Acquire<'_>) -> Decision {
        match self.try_acquire(request) {
            Attempt::Charged(at) => Decision::Admitted(Receipt { cost: request.cost, at }),
            early => self.enqueue(request, early).map_or_else(Decision::Refused, Decision::Queued),
        }
    }

    /// Queues a request that `attempt` found to be early, if it is willing to wait that long.
    pub(crate) fn enqueue(
        &self,
        request: Acquire<'_>,
        attempt: Attempt,
    ) -> Result<Waiter, Refusal> {
        let will_wait = match request.max_wait {
            Some(max_wait) => attempt.wait().is_some_and(|wait| wait <= max_wait),
            None => matches!(attempt, Attempt::Queueable(_)),
        };
        if will_wait { Waiter::enqueue(self, request) } else { Err(refusal_for(attempt.wait())) }
    }

    /// For shadow mode, in which nothing is delayed. A request that would wait is admitted at once,
    /// and leaves an entry in the queue so that later ones are judged as they would have been.
    /// Also returns whether it would have waited.
    pub(crate) fn acquire_in_shadow(
        &self,
        request: Acquire<'_>,
    ) -> Result<(Receipt, bool), Refusal> {
        let Acquire { key, cost, .. } = request;
        self.with_shard(key, |shard, now| {
            let wait = shard.acceptable_wait(request, now)?;
            if wait == 0 {
                shard.charge(key, now, cost);
            } else if shard.queue_length(key) < self.bounds.max_queue {
                shard.enqueue(request, now);
            } else {
                return Err(refusal_for(Some(wait)));
            }
            Ok((Receipt { cost, at: now.saturating_add(wait) }, wait > 0))
        })
    }

    /// Charges or refunds the difference between what was charged and the true cost.
    pub(crate) fn settle(&self, key: KeyId, receipt: Receipt, cost: u64) {
        if cost > receipt.cost {
            self.charge(key, cost - receipt.cost);
        } else if cost < receipt.cost {
            let refund = Receipt { cost: receipt.cost - cost, ..receipt };
            self.with_shard(key, |shard, now| shard.refund(key, now, refund));
        }
    }

    /// Counts `cost` whether or not it fits.
    pub(crate) fn charge(&self, key: KeyId, cost: u64) {
        self.with_shard(key, |shard, now| shard.charge(key, now, cost));
    }

    /// Forgets what the key has used.
    pub(crate) fn reset(&self, key: KeyId) {
        self.with_shard(key, |shard, now| shard.reset(key, now));
    }

    /// Where the key stands, and against which limits: those that it last had.
    pub(crate) fn standing(&self, key: KeyId) -> (Standing, Limits) {
        let fast_path = self.counts.fast_path.as_ref();
        if let Some((gcra, word)) = fast_path.and_then(|fast_path| fast_path.read(self.generation))
        {
            return (Standing::against(&gcra, &[word], self.counts.clock.now(), 0), self.limits());
        }
        self.inspect(key, None, |key| (key.standing(), key.meter.limits().clone()))
    }

    /// What the key has used of `limits`, or else of those that it last had.
    pub(crate) fn usage(&self, key: KeyId, limits: Option<&Limits>) -> Vec<Usage> {
        self.inspect(key, limits, |key| key.meter.usage(key.state, key.now))
    }

    /// How long the request would have to wait, if it could ever be admitted. It charges nothing.
    pub(crate) fn wait_for(&self, request: Acquire<'_>) -> Option<Nanos> {
        let limits = request.limits.cloned().unwrap_or_else(|| self.limits());
        self.inspect(request.key, Some(&limits), |key| key.wait_for(request.cost))
    }

    /// The limits that the key's last request brought, if any.
    pub(crate) fn own_limits(&self, key: KeyId) -> Option<Limits> {
        self.has_keys().then(|| self.with_shard(key, |shard, _| shard.own_limits(key)))?
    }

    pub(crate) fn limits(&self) -> Limits {
        self.meter.load().limits().clone()
    }

    pub(crate) fn has_keys(&self) -> bool {
        self.bounds.max_keys.is_some()
    }

    /// How many keys it holds, if it has keys.
    pub(crate) fn keys(&self) -> Option<u64> {
        self.has_keys().then(|| self.counts.table.keys() as u64)
    }

    pub(crate) fn waiting(&self) -> u64 {
        self.counts.waiting.load(Relaxed) as u64
    }

    fn inspect<T>(
        &self,
        key: KeyId,
        limits: Option<&Limits>,
        read: impl FnOnce(KeyView<'_>) -> T,
    ) -> T {
        self.with_shard(key, |shard, now| {
            let replaced = self.replaced_limits(shard).filter(|_| shard.own_limits(key).is_none());
            shard.inspect(key, limits.or(replaced.as_ref()), now, read)
        })
    }

    /// Runs `act` under the key's lock, on a shard of this generation or a newer one.
    fn with_shard<T>(&self, key: KeyId, act: impl FnOnce(&mut LimiterShard, Nanos) -> T) -> T {
        self.counts.with_shard(key, |shard, now| {
            if shard.generation() < self.generation {
                self.update(shard, now);
            }
            act(shard, now)
        })
    }
}

impl Counts {
    /// Runs `act` under the key's lock. The fast path, if any, is closed meanwhile, and its state
    /// is moved into the shard.
    fn with_shard<T>(&self, key: KeyId, act: impl FnOnce(&mut LimiterShard, Nanos) -> T) -> T {
        let now = self.clock.now();
        let mut shard = self.table.lock(key, now);
        let now = shard.advance_time(now);
        let Some(fast_path) = &self.fast_path else { return act(&mut shard, now) };
        let closed = fast_path.close();
        if let Some(word) = closed {
            shard.set_word(key, now, word);
        }
        let result = act(&mut shard, now);
        if let Some((gcra, word)) = shard.sole_word(key) {
            fast_path.open(gcra, shard.generation(), word, closed);
        }
        result
    }
}

/// A refusal for a request that would have to wait this long, or for ever.
#[inline]
pub(crate) fn refusal_for(wait: Option<Nanos>) -> Refusal {
    match wait {
        Some(wait) => Refusal::new(Reason::RateLimited, Duration::from_nanos(wait)),
        None => Refusal::without_retry(Reason::RateLimited),
    }
}
