//! Counts and waiters: everything about a rate limit that is neither arithmetic nor HTTP.

mod lane;
mod ledger;
mod line;
mod place;
mod standalone;
mod states;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tower_weir_core::key::KeyId;
use tower_weir_core::table::KeyTable;
use tower_weir_core::{Clock, Nanos, Reason, Refusal};

use self::lane::Lane;
use self::ledger::Ledger;
pub(crate) use self::place::Place;
pub use self::standalone::{KeyedRateLimiter, RateLimiter, RateLimiterBuilder};
use crate::{Limits, Meter, Standing};

/// How many requests may wait in one limiter, over all keys, unless told otherwise.
pub(crate) const DEFAULT_QUEUE: usize = 100_000;

/// A receipt for an admission. `settle` takes it when the true cost is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Charge {
    pub(crate) cost: u64,
    pub(crate) at: Nanos,
}

impl Charge {
    pub(crate) const NONE: Self = Self { cost: 0, at: 0 };

    /// The units that were charged.
    pub fn cost(&self) -> u64 {
        self.cost
    }

    /// Uses the charge up to pay for `units`, and gives the units that it does not cover.
    pub(crate) fn cover(&mut self, units: u64) -> u64 {
        let covered = units.min(self.cost);
        self.cost -= covered;
        units - covered
    }
}

/// What a caller asks of a limiter.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ask {
    pub(crate) key: KeyId,
    pub(crate) cost: u64,
    /// The caller's bound on waiting. Without one, only a leaky bucket makes it wait.
    pub(crate) longest_wait: Option<Nanos>,
}

pub(crate) enum Taken {
    Now(Charge),
    Later(Place),
    Refused(Refusal),
}

#[derive(Debug)]
pub(crate) struct Limiter {
    /// Only a limiter without keys has one.
    lane: Option<Lane>,
    table: KeyTable<Ledger>,
    clock: Clock,
    created: Nanos,
    /// Locked while the shards are changed over, so that all end on the same limits.
    meter: Mutex<Arc<Meter>>,
    waiting: AtomicUsize,
    most_waiting: AtomicUsize,
}

impl Limiter {
    /// A limiter for up to `max_keys`, or with `None` for [`KeyId::EVERYONE`] alone.
    pub(crate) fn new(limits: Limits, max_keys: Option<usize>, clock: Clock) -> Arc<Self> {
        let created = clock.now();
        let meter = Arc::new(Meter::new(limits, created, clock.unix_start()));
        Arc::new(Self {
            lane: max_keys.is_none().then(Lane::closed),
            table: KeyTable::new(max_keys.unwrap_or(1), |census| {
                Ledger::new(meter.clone(), census)
            }),
            clock,
            created,
            meter: Mutex::new(meter),
            waiting: 0.into(),
            most_waiting: DEFAULT_QUEUE.into(),
        })
    }

    /// `old` under the new settings, or a new limiter if only one of the two has keys.
    pub(crate) fn replacing(
        old: Option<&Arc<Self>>,
        limits: Limits,
        max_keys: Option<usize>,
        clock: &Clock,
    ) -> Arc<Self> {
        let Some(old) = old.filter(|old| old.lane.is_none() == max_keys.is_some()) else {
            return Self::new(limits, max_keys, clock.clone());
        };
        old.table.set_max_keys(max_keys.unwrap_or(1));
        old.set_limits(limits);
        old.clone()
    }

    /// Charges the key if its turn is now.
    #[inline(always)]
    pub(crate) fn try_take(&self, key: KeyId, cost: u64) -> Result<Charge, Refusal> {
        match self.take_if_due(key, cost) {
            Turn::Now(at) => Ok(Charge { cost, at }),
            turn => Err(refusal_for(turn.wait())),
        }
    }

    /// Charges the key, or gives it a place in its line if the wait is short enough.
    #[inline(always)]
    pub(crate) fn take(self: &Arc<Self>, ask: Ask) -> Taken {
        match self.take_if_due(ask.key, ask.cost) {
            Turn::Now(at) => Taken::Now(Charge { cost: ask.cost, at }),
            turn => self.join_if_worth_it(ask, turn).map_or_else(Taken::Refused, Taken::Later),
        }
    }

    /// A place in the key's line for a request whose turn is not now, if it will wait that long.
    #[inline]
    pub(crate) fn join_if_worth_it(
        self: &Arc<Self>,
        ask: Ask,
        turn: Turn,
    ) -> Result<Place, Refusal> {
        let is_worth_it = match ask.longest_wait {
            Some(longest) => turn.wait().is_some_and(|wait| wait <= longest),
            None => matches!(turn, Turn::QueuedIn(_)),
        };
        if is_worth_it { Place::join(self, ask) } else { Err(refusal_for(turn.wait())) }
    }

    /// For shadow mode: a request that would wait goes on, and leaves a stand-in in the line. Also
    /// says whether it would have waited.
    pub(crate) fn take_without_waiting(&self, ask: Ask) -> Result<(Charge, bool), Refusal> {
        self.with_ledger(ask.key, |ledger, now| {
            let wait = ledger.wait_for(ask, now)?;
            if wait == 0 {
                ledger.charge(ask.key, now, ask.cost);
            } else if ledger.line_length(ask.key) < self.most_waiting.load(Relaxed) {
                ledger.join(ask, now);
            } else {
                return Err(refusal_for(Some(wait)));
            }
            Ok((Charge { cost: ask.cost, at: now.saturating_add(wait) }, wait > 0))
        })
    }

    #[inline(always)]
    pub(crate) fn take_if_due(&self, key: KeyId, cost: u64) -> Turn {
        let Some(lane) = &self.lane else {
            let now = self.clock.now();
            return self.table.lock(key, now).take(key, now, cost);
        };
        lane.take(cost, &self.clock).unwrap_or_else(|| self.take_beside_lane(cost))
    }

    #[inline(never)]
    fn take_beside_lane(&self, cost: u64) -> Turn {
        self.with_ledger(KeyId::EVERYONE, |ledger, now| ledger.take(KeyId::EVERYONE, now, cost))
    }

    /// Charges or refunds the difference between what was charged and the true cost.
    pub(crate) fn settle(&self, key: KeyId, charge: Charge, cost: u64) {
        if cost > charge.cost {
            self.charge(key, cost - charge.cost);
        } else if cost < charge.cost {
            self.with_ledger(key, |ledger, now| {
                ledger.refund(key, now, charge.at, charge.cost - cost);
            });
        }
    }

    /// Counts `cost` whether or not it fits.
    pub(crate) fn charge(&self, key: KeyId, cost: u64) {
        self.with_ledger(key, |ledger, now| ledger.charge(key, now, cost));
    }

    pub(crate) fn standing(&self, key: KeyId) -> Standing {
        let in_lane = self.lane.as_ref().and_then(Lane::read);
        match in_lane {
            Some((bucket, word)) => Standing::against(&bucket, &[word], self.clock.now(), 0),
            None => self.with_ledger(key, |ledger, now| ledger.standing(key, now)),
        }
    }

    pub(crate) fn reset(&self, key: KeyId) {
        self.with_ledger(key, |ledger, now| ledger.reset(key, now));
    }

    pub(crate) fn limits(&self) -> Limits {
        self.meter.lock().limits().clone()
    }

    pub(crate) fn set_limits(&self, limits: Limits) {
        let mut meter = self.meter.lock();
        if *meter.limits() == limits {
            return;
        }
        *meter = Arc::new(Meter::new(limits, self.created, self.clock.unix_start()));
        if self.lane.is_some() {
            self.with_ledger(KeyId::EVERYONE, |ledger, now| ledger.change(meter.clone(), now));
        } else {
            let (meter, now) = (meter.clone(), self.clock.now());
            self.table.update_all(move |ledger| ledger.change(meter.clone(), now));
        }
    }

    pub(crate) fn set_queue(&self, most_waiting: usize) {
        self.most_waiting.store(most_waiting, Relaxed);
    }

    /// How many keys it holds, if it has keys.
    pub(crate) fn keys(&self) -> Option<u64> {
        self.lane.is_none().then(|| self.table.keys() as u64)
    }

    pub(crate) fn waiting(&self) -> u64 {
        self.waiting.load(Relaxed) as u64
    }

    /// Runs `act` under the key's lock. The lane, if any, hands its word to the ledger meanwhile.
    fn with_ledger<T>(&self, key: KeyId, act: impl FnOnce(&mut Ledger, Nanos) -> T) -> T {
        let now = self.clock.now();
        self.table.with(key, now, |ledger| {
            let now = ledger.catch_up(now);
            let Some(lane) = &self.lane else { return act(ledger, now) };
            let closed = lane.close();
            if let Some(word) = closed {
                ledger.set_word(key, now, word);
            }
            let result = act(ledger, now);
            if let Some((bucket, word)) = ledger.lone_word(key) {
                lane.open(bucket, word, closed);
            }
            result
        })
    }
}

/// When a request's turn is. It fits two registers, where a `Result` would go through memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Turn {
    /// It has been charged, at this time.
    Now(Nanos),
    /// It is this much too early.
    In(Nanos),
    /// The same, for a limit that has a queue of its own.
    QueuedIn(Nanos),
    Never,
}

impl Turn {
    #[inline]
    fn early(by: Nanos, queues: bool) -> Self {
        if queues { Self::QueuedIn(by) } else { Self::In(by) }
    }

    #[inline]
    fn wait(self) -> Option<Nanos> {
        match self {
            Self::Now(_) => Some(0),
            Self::In(wait) | Self::QueuedIn(wait) => Some(wait),
            Self::Never => None,
        }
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
