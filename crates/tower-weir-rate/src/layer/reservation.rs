//! An estimate that has been charged, and can be corrected later.

use std::sync::Arc;

use smallvec::SmallVec;
use tower_weir_core::key::KeyId;

use super::Plan;
use crate::limiter::Receipt;

/// An estimate that has been charged to a key, to be settled at any later time, on any thread.
///
/// If it is dropped unsettled, the estimate stands.
#[derive(Debug, Default)]
pub struct Reservation {
    /// One for each layer that charged. There is none if no layer counted the work.
    charges: SmallVec<[(Arc<Plan>, KeyId, Receipt); 1]>,
}

impl Reservation {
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
