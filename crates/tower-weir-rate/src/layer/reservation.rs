//! An estimate that has been charged, and can be corrected later.

use std::sync::Arc;

use http::Extensions;
use parking_lot::Mutex;
use smallvec::SmallVec;
use tower_weir_core::key::KeyId;

use super::Plan;
use crate::limiter::Receipt;

/// An estimate that has been charged to a key, to be settled at any later time, on any thread.
///
/// If it is dropped unsettled, the estimate stands. [`LayerLimiter::reserve`] makes one, and a
/// handler can [`take`](Self::take) its own request's.
///
/// ```
/// # use tower_weir_rate::{Rate, RateLimitLayer, Reservation};
/// let tokens = RateLimitLayer::builder(Rate::per_minute(10_000))
///     .cost(|_| 800)
///     .settle_in_handler()
///     .build()?;
///
/// # async fn generate() -> (String, u64) { (String::new(), 0) }
/// async fn complete(extensions: http::Extensions) -> String {
///     let reservation = Reservation::take(&extensions);
///     let (text, tokens_used) = generate().await;
///     if let Some(reservation) = reservation {
///         reservation.settle(tokens_used);
///     }
///     text
/// }
/// # Ok::<(), tower_weir_core::BuildError>(())
/// ```
///
/// [`LayerLimiter::reserve`]: crate::LayerLimiter::reserve
#[derive(Debug, Default)]
pub struct Reservation {
    /// One for each layer that charged. There is none if no layer counted the work.
    charges: SmallVec<[(Arc<Plan>, KeyId, Receipt); 1]>,
}

/// Holds a request's reservation in its extensions. They can be cloned, and a reservation cannot.
#[derive(Clone, Debug, Default)]
pub(super) struct ReservationCell(Arc<Mutex<Option<Reservation>>>);

impl ReservationCell {
    /// Adds a charge to the reservation that a request's handler can take.
    pub(super) fn add(
        extensions: &mut Extensions,
        plan: Arc<Plan>,
        key: KeyId,
        receipt: Receipt,
    ) -> Self {
        let cell = extensions.get_or_insert_default::<Self>();
        cell.0.lock().get_or_insert_default().add(plan, key, receipt);
        cell.clone()
    }

    pub(super) fn take(&self) -> Option<Reservation> {
        self.0.lock().take()
    }
}

impl Reservation {
    /// Takes what the request was charged by every layer in front of the handler that has
    /// [`settle_in_handler`](crate::RateLimitBuilder::settle_in_handler).
    ///
    /// Returns `None` if it has been taken already, or if no such layer charged the request: it may
    /// have been skipped or allowed, or be over the limit in shadow mode.
    pub fn take(extensions: &Extensions) -> Option<Self> {
        extensions.get::<ReservationCell>()?.take()
    }

    /// Corrects the estimate to the true `cost`, even past the limit. A cost of 0 refunds it all.
    pub fn settle(self, cost: u64) {
        for (plan, key, receipt) in self.charges {
            plan.backend.settle(key, receipt, cost);
        }
    }

    pub(super) fn add(&mut self, plan: Arc<Plan>, key: KeyId, receipt: Receipt) {
        self.charges.push((plan, key, receipt));
    }
}
