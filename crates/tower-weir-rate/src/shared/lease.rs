//! Leased mode: tokens that were prefetched from the store, and when to fetch more.
//!
//! Each instance prefetches as many tokens as the key used there in the last interval, so an idle
//! instance holds none. All instances together hold at most a tenth of the limit.

use tower_weir_core::{Nanos, nanos};

use super::Op;
use crate::{Algorithm, Limit, Limits};

const MILLISECOND: Nanos = 1_000_000;
/// All leases together hold at most the limit's burst or count divided by this.
const MAX_HELD_DIVISOR: u64 = 10;
/// The interval is the limit's time to refill divided by this, clamped to the next two bounds.
const INTERVALS_PER_REFILL: u64 = 20;
const MIN_INTERVAL: Nanos = 50 * MILLISECOND;
const MAX_INTERVAL: Nanos = 250 * MILLISECOND;
/// A lease for fewer requests than this would save the store nothing.
const MIN_REQUESTS: u64 = 4;
/// Unused tokens go back after this many intervals.
const LIFETIME_INTERVALS: u64 = 4;

/// Whether tokens that are taken early and used late keep the algorithm's promise, or nearly.
pub(super) fn supports(algorithm: Algorithm) -> bool {
    match algorithm {
        Algorithm::TokenBucket { .. }
        | Algorithm::FixedWindow { .. }
        | Algorithm::CalendarMonth { .. } => true,
        Algorithm::LeakyBucket { .. }
        | Algorithm::SlidingWindow { .. }
        | Algorithm::SmoothBursty { .. }
        | Algorithm::SmoothWarmUp { .. } => false,
    }
}

#[derive(Clone, Copy)]
pub(super) struct LeaseConfig {
    /// The span over which demand is measured.
    interval: Nanos,
    /// The most tokens that all instances hold. Zero if the limits cannot be leased.
    max_held: u64,
    /// How long to leave the store alone once it has run out. No bucket fills up meanwhile.
    backoff: Nanos,
}

impl LeaseConfig {
    pub(super) fn new(limits: &Limits) -> Self {
        let capacity_of = |limit: &Limit| match limit.algorithm() {
            Algorithm::TokenBucket { burst } => burst,
            other if supports(other) => limit.rate().count(),
            _ => 0,
        };
        let refill_time_of = |limit: &Limit| {
            let periods = capacity_of(limit) as f64 / limit.rate().count() as f64;
            (nanos(limit.rate().period()) as f64 * periods) as Nanos
        };
        let refill_time = limits.iter().map(refill_time_of).min().unwrap_or(0);
        Self {
            interval: (refill_time / INTERVALS_PER_REFILL).clamp(MIN_INTERVAL, MAX_INTERVAL),
            max_held: limits.iter().map(capacity_of).min().unwrap_or(0) / MAX_HELD_DIVISOR,
            backoff: (refill_time / MAX_HELD_DIVISOR).min(MIN_INTERVAL),
        }
    }

    fn lifetime(&self) -> Nanos {
        LIFETIME_INTERVALS * self.interval
    }
}

/// What an [`Op::Prefetch`] brought.
#[derive(Clone, Copy)]
pub(super) struct Grant {
    pub(super) requested: u64,
    pub(super) granted: u64,
    /// The store's time of the charge.
    pub(super) charged_at: Nanos,
    /// When the first fixed window ends, on this instance's clock.
    pub(super) window_end: Nanos,
}

#[derive(Default)]
pub(super) struct Lease {
    tokens: u64,
    /// The store's time of the last grant.
    charged_at: Nanos,
    expires: Nanos,
    /// How many tokens it aims to hold.
    target: u64,
    /// The units that requests have asked for in this interval, and in the one before.
    demand: u64,
    last_demand: u64,
    interval_ends: Nanos,
    /// Until when a grant is expected. If none comes, it prefetches again.
    refill_pending_until: Nanos,
    exhausted_until: Nanos,
}

impl Lease {
    /// Notes a request, and sets the target for one among `instances`.
    #[inline]
    pub(super) fn note(&mut self, config: &LeaseConfig, instances: u64, now: Nanos, cost: u64) {
        if now >= self.interval_ends {
            let is_next_interval = now - self.interval_ends < config.interval;
            self.last_demand = if is_next_interval { self.demand } else { 0 };
            self.demand = 0;
            self.interval_ends = now + config.interval;
        }
        self.demand = self.demand.saturating_add(cost);
        let target = self.demand.max(self.last_demand).min(config.max_held / instances);
        self.target = if target / MIN_REQUESTS >= cost { target } else { 0 };
    }

    /// Pays `cost` in tokens, and gives the store's time of their charge.
    #[inline]
    pub(super) fn spend(&mut self, now: Nanos, cost: u64) -> Option<Nanos> {
        self.tokens = self.tokens(now).checked_sub(cost)?;
        Some(self.charged_at)
    }

    /// Takes back what was spent from the present grant, if there is room for it.
    pub(super) fn put_back(&mut self, now: Nanos, charged_at: Nanos, units: u64) -> bool {
        let has_room = self.target.saturating_sub(self.tokens) >= units;
        let fits = has_room && charged_at == self.charged_at && now < self.expires;
        if fits {
            self.tokens += units;
        }
        fits
    }

    /// The operation that refills it, once it is down to half of its target.
    #[inline]
    pub(super) fn refill(&mut self, config: &LeaseConfig, now: Nanos) -> Option<Op> {
        let tokens = self.tokens(now);
        if tokens >= self.target / 2 || now < self.refill_pending_until.max(self.exhausted_until) {
            return None;
        }
        self.refill_pending_until = now + config.lifetime();
        Some(Op::Prefetch { units: self.target - tokens, sent: now })
    }

    /// Adds a grant. Tokens that had expired must have been given back.
    pub(super) fn receive(&mut self, config: &LeaseConfig, now: Nanos, grant: Grant) {
        if grant.granted > 0 {
            self.tokens = self.tokens.saturating_add(grant.granted);
            self.charged_at = grant.charged_at;
            self.expires = grant.window_end.min(now + config.lifetime());
        }
        self.refill_pending_until = 0;
        if grant.granted < grant.requested {
            self.exhausted_until = grant.window_end.min(now + config.backoff);
        }
    }

    /// How much longer a busy key leaves the store alone, so that tokens can build up there.
    pub(super) fn exhausted_for(&self, now: Nanos) -> Nanos {
        if self.target > 0 { self.exhausted_until.saturating_sub(now) } else { 0 }
    }

    /// Empties tokens that have expired into the operation that gives them back.
    pub(super) fn expire(&mut self, now: Nanos) -> Option<Op> {
        (self.tokens > 0 && now >= self.expires)
            .then(|| Op::Refund { cost: std::mem::take(&mut self.tokens), at: self.charged_at })
    }

    #[inline]
    pub(super) fn tokens(&self, now: Nanos) -> u64 {
        if now < self.expires { self.tokens } else { 0 }
    }

    /// Whether it has tokens, even expired ones, or may yet have some put back.
    pub(super) fn is_held(&self, now: Nanos) -> bool {
        self.tokens > 0 || now < self.expires
    }

    pub(super) fn is_in_demand(&self, now: Nanos) -> bool {
        now < self.interval_ends
    }
}
