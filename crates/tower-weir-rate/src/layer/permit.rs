//! What is left to do for an admitted request: settling its cost, and telling it what it has left.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use http::response::Parts;
use http::{Extensions, HeaderMap, HeaderName, Response};
use tower_weir_core::key::KeyId;
use tower_weir_core::{Nanos, Outcome, Permit, Refusal, Reporter, WantsTrailers, with_parts};

use super::ban::PendingStrike;
use super::reservation::ReservationCell;
use super::{Fields, Plan};
use crate::limiter::Receipt;

const WARNING_INTERVAL: Nanos = 10_000_000_000;

type CostFromHead = Box<dyn Fn(&Parts) -> Option<u64> + Send + Sync>;

/// Where a request's true cost comes from, once it has been admitted.
pub(super) enum TrueCost {
    FromHead(CostFromHead),
    FromHeader(HeaderName),
    FromTrailer(HeaderName),
    FromHandler,
    BodyBytes,
}

/// The settings that permits and refusals need. All of a layer's plans share them.
pub(super) struct Accounting {
    /// Boxed, since most layers have none and an idle one should stay small.
    pub(super) true_cost: Option<Box<TrueCost>>,
    /// Whether admitted responses get the fields too.
    pub(super) headers: bool,
    pub(super) fields: Fields,
    pub(super) reporter: Arc<Reporter>,
    pub(super) next_warning: AtomicU64,
}

impl Accounting {
    /// Logs a mistake that may recur on every request, at most once in ten seconds.
    #[cold]
    pub(super) fn warn(&self, message: fmt::Arguments<'_>) {
        let now = self.reporter.clock().now();
        let next = |due| (now >= due).then(|| now.saturating_add(WARNING_INTERVAL));
        if self.next_warning.fetch_update(Relaxed, Relaxed, next).is_ok() {
            tracing::warn!(target: "tower_weir", layer = self.reporter.name(), "{message}");
        }
    }

    pub(super) fn counts_bytes(&self) -> bool {
        matches!(self.true_cost.as_deref(), Some(TrueCost::BodyBytes))
    }

    /// The cost in the field `name`, if it is there and can be read.
    fn cost_in(&self, fields: &HeaderMap, name: &HeaderName) -> Option<u64> {
        let value = fields.get(name)?;
        let cost = value.to_str().ok().and_then(parse_cost);
        if cost.is_none() {
            self.warn(format_args!(
                "the response's `{name}` is {value:?}, which is not a number from zero up, so the \
                 request keeps its first cost"
            ));
        }
        cost
    }
}

/// Reads a number, rounding a fraction up.
fn parse_cost(text: &str) -> Option<u64> {
    let text = text.trim();
    // Whole numbers are read as such, since an `f64` loses the last digits of large ones.
    text.parse().ok().or_else(|| {
        let cost = text.parse::<f64>().ok().filter(|cost| cost.is_finite() && *cost >= 0.0)?;
        Some(cost.ceil() as u64)
    })
}

/// What a request holds from a [`RateLimitLayer`](crate::RateLimitLayer).
#[derive(Debug)]
pub struct RateLimitPermit {
    pub(super) key: KeyId,
    pub(super) receipt: Receipt,
    /// `None` stands for the default plan, in a layer that has nothing to do with the response.
    pub(super) plan: Option<Arc<Plan>>,
    /// Where the charge was left for the handler. Once it is there, it is settled only from there.
    reservation: Option<ReservationCell>,
    /// Set in a layer that bans for the responses that `count_if` counts.
    pub(super) strike: Option<Box<PendingStrike>>,
}

impl RateLimitPermit {
    #[inline]
    pub(super) fn new(key: KeyId, receipt: Receipt, plan: Option<Arc<Plan>>) -> Self {
        Self { key, receipt, plan, reservation: None, strike: None }
    }
}

impl Permit for RateLimitPermit {
    #[inline]
    fn is_noop(&self) -> bool {
        self.plan.is_none()
    }

    #[inline]
    fn on_request(&mut self, extensions: &mut Extensions) {
        let Some(plan) = &self.plan else { return };
        match plan.accounting.true_cost.as_deref() {
            Some(TrueCost::FromHandler) => {
                self.reservation =
                    Some(ReservationCell::add(extensions, plan.clone(), self.key, self.receipt));
            }
            Some(TrueCost::FromTrailer(_)) => _ = extensions.insert(WantsTrailers),
            Some(TrueCost::FromHead(_) | TrueCost::FromHeader(_) | TrueCost::BodyBytes) | None => {}
        }
    }

    fn on_head<B>(&mut self, response: &mut Response<B>, _: Outcome) -> bool {
        let Some(plan) = &self.plan else { return false };
        let Plan { backend, accounting, .. } = &**plan;
        // A request that a layer further in has refused did none of the work that was estimated.
        let was_refused = response.extensions().get::<Refusal>().is_some();
        let cost = match accounting.true_cost.as_deref() {
            Some(TrueCost::FromHead(cost)) => with_parts(response, cost),
            // A gRPC call that has no body sends its trailers in the head.
            Some(TrueCost::FromHeader(name) | TrueCost::FromTrailer(name)) => {
                accounting.cost_in(response.headers(), name).or(was_refused.then_some(0))
            }
            Some(TrueCost::FromHandler) if was_refused => match &self.reservation {
                Some(reservation) => {
                    reservation.take().unwrap_or_default().settle(0);
                    None
                }
                None => Some(0),
            },
            // Other limits keep the charge, since they also protect the layers further in.
            None if was_refused && backend.standing(self.key).1.is_billed() => Some(0),
            Some(TrueCost::FromHandler | TrueCost::BodyBytes) | None => None,
        };
        if let Some(cost) = cost {
            backend.settle(self.key, self.receipt, cost);
        } else if let Some(strike) = self.strike.take() {
            strike.apply();
        }
        if accounting.headers {
            let (standing, limits) = backend.standing(self.key);
            plan.fields().write(&limits, standing, response.headers_mut());
        }
        let awaits_trailer =
            matches!(accounting.true_cost.as_deref(), Some(TrueCost::FromTrailer(_)));
        accounting.counts_bytes() || (awaits_trailer && cost.is_none())
    }

    fn on_trailers(&mut self, trailers: &HeaderMap) {
        if let Some(Plan { backend, accounting, .. }) = self.plan.as_deref()
            && let Some(TrueCost::FromTrailer(name)) = accounting.true_cost.as_deref()
            && let Some(cost) = accounting.cost_in(trailers, name)
        {
            backend.settle(self.key, self.receipt, cost);
        }
    }

    fn on_data(&mut self, bytes: usize) {
        if let Some(plan) = self.plan.as_ref().filter(|plan| plan.accounting.counts_bytes()) {
            plan.backend.charge(self.key, self.receipt.spend(bytes as u64));
        }
    }

    // Refunds the bytes that were charged at admission and never sent.
    #[inline]
    fn on_outcome(&mut self, _: Outcome) {
        if let Some(plan) = self.plan.as_ref().filter(|plan| plan.accounting.counts_bytes()) {
            plan.backend.settle(self.key, self.receipt, 0);
        }
    }
}
