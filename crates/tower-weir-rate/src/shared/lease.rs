//! Units that were paid for ahead, and when to ask for more.
//!
//! A batch is what the key asked of this instance lately, so an idle instance holds nothing. All
//! instances together hold at most a tenth of the limit.

use tower_weir_core::Nanos;

use super::{Answer, Count, Shape, Step};

const MILLISECOND: Nanos = 1_000_000;
const PARTS_OF_LIMIT: u64 = 10;
/// A batch for fewer requests than this would save the store nothing.
const LEAST_REQUESTS: u64 = 4;
/// A batch goes back after this many horizons.
const LIFE: u64 = 4;

#[derive(Clone, Copy)]
pub(super) struct LeaseTerms {
    /// A batch is the demand of this long.
    horizon: Nanos,
    /// The most that all instances hold.
    most: u64,
    /// How long to leave a limit that has run dry. No bucket fills up meanwhile.
    pause: Nanos,
}

impl LeaseTerms {
    pub(super) fn new(shapes: &[Shape]) -> Self {
        let capacity_and_refill = shapes.iter().map(|shape| match *shape {
            Shape::Bucket { interval, depth, .. } => ((depth as f64 / interval) as u64, depth / 16),
            Shape::FixedWindow { count, period, .. } => (count, period),
            Shape::SlidingWindow { .. } => (0, 0),
        });
        let least = capacity_and_refill.reduce(|a, b| (a.0.min(b.0), a.1.min(b.1)));
        let (capacity, refill) = least.unwrap_or_default();
        let horizon = (refill / 20).clamp(50 * MILLISECOND, 250 * MILLISECOND);
        let pause = (refill / PARTS_OF_LIMIT).min(50 * MILLISECOND);
        Self { horizon, most: capacity / PARTS_OF_LIMIT, pause }
    }
}

#[derive(Default)]
pub(super) struct Lease {
    stock: u64,
    /// The store's time of the last batch.
    paid_at: Nanos,
    good_until: Nanos,
    /// The units asked for in the horizon before this one, and in this one.
    demand: [u64; 2],
    horizon_ends: Nanos,
    /// The stock that it aims for.
    batch: u64,
    /// Until when a batch is expected. One that is lost is asked for again after that.
    awaited_until: Nanos,
    dry_until: Nanos,
}

impl Lease {
    /// Notes a request, and sizes the batch for one among `instances`.
    #[inline]
    pub(super) fn note(&mut self, terms: &LeaseTerms, instances: u64, now: Nanos, cost: u64) {
        if now >= self.horizon_ends {
            let follows = now - self.horizon_ends < terms.horizon;
            self.demand = [if follows { self.demand[1] } else { 0 }, 0];
            self.horizon_ends = now + terms.horizon;
        }
        self.demand[1] = self.demand[1].saturating_add(cost);
        let batch = self.demand[0].max(self.demand[1]).min(terms.most / instances);
        self.batch = if batch / LEAST_REQUESTS >= cost { batch } else { 0 };
    }

    /// Pays `cost` from the stock, and gives the store's time of the charge.
    #[inline]
    pub(super) fn draw(&mut self, now: Nanos, cost: u64) -> Option<Nanos> {
        (self.stock(now) >= cost).then(|| {
            self.stock -= cost;
            self.paid_at
        })
    }

    /// Takes back what was drawn from the present batch, if there is room for it.
    pub(super) fn put_back(&mut self, now: Nanos, paid_at: Nanos, units: u64) -> bool {
        let fits = self.batch.saturating_sub(self.stock) >= units;
        let taken = fits && paid_at == self.paid_at && now < self.good_until;
        self.stock += if taken { units } else { 0 };
        taken
    }

    /// The step that tops the stock up, if it is time.
    #[inline]
    pub(super) fn order(&mut self, terms: &LeaseTerms, now: Nanos) -> Option<Step> {
        let stock = self.stock(now);
        (stock < self.batch / 2 && now >= self.awaited_until.max(self.dry_until)).then(|| {
            self.awaited_until = now + LIFE * terms.horizon;
            Step::Lease { units: self.batch - stock, asked: now }
        })
    }

    /// Stocks a batch. Whatever had lapsed must have been given back.
    pub(super) fn receive(&mut self, terms: &LeaseTerms, now: Nanos, batch: Delivery<'_>) {
        // The store read its clock after we asked, so a window ends no sooner than this.
        let window_ends = batch.answer.counts.iter().filter_map(|count| match *count {
            Count::FixedWindow { ends, .. } => Some(batch.asked.saturating_add_signed(ends)),
            _ => None,
        });
        let window_ends = window_ends.min().unwrap_or(Nanos::MAX);
        if batch.granted > 0 {
            self.stock = self.stock.saturating_add(batch.granted);
            self.paid_at = batch.answer.now;
            self.good_until = window_ends.min(now + LIFE * terms.horizon);
        }
        self.awaited_until = 0;
        if batch.granted < batch.ordered {
            self.dry_until = window_ends.min(now + terms.pause);
        }
    }

    /// How much longer a busy key leaves the store alone, so that a batch can build up there.
    pub(super) fn dry_for(&self, now: Nanos) -> Nanos {
        if self.batch > 0 { self.dry_until.saturating_sub(now) } else { 0 }
    }

    /// Empties a stock that has lapsed into the step that gives it back.
    pub(super) fn lapse(&mut self, now: Nanos) -> Option<Step> {
        (self.stock > 0 && now >= self.good_until)
            .then(|| Step::Refund { cost: std::mem::take(&mut self.stock), at: self.paid_at })
    }

    #[inline]
    pub(super) fn stock(&self, now: Nanos) -> u64 {
        if now < self.good_until { self.stock } else { 0 }
    }

    /// Whether it has a batch, which may have lapsed or may yet take units back.
    pub(super) fn is_held(&self, now: Nanos) -> bool {
        self.stock > 0 || now < self.good_until
    }

    pub(super) fn is_in_demand(&self, now: Nanos) -> bool {
        now < self.horizon_ends
    }
}

/// What a [`Step::Lease`] brought.
#[derive(Clone, Copy)]
pub(super) struct Delivery<'a> {
    pub(super) asked: Nanos,
    pub(super) ordered: u64,
    pub(super) granted: u64,
    pub(super) answer: &'a Answer,
}
