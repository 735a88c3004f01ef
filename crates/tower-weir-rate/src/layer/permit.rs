//! What is left to do for an admitted request.

use std::sync::Arc;

use http::response::Parts;
use tower_weir_core::key::KeyId;
use tower_weir_core::{Outcome, Permit};

use super::Plan;
use crate::Charge;

type CostFromHead = Arc<dyn Fn(&Parts) -> Option<u64> + Send + Sync>;

/// How a request's cost is corrected once it has been answered.
#[derive(Clone)]
pub(super) enum TrueCost {
    FromHead(CostFromHead),
    BodyBytes,
}

/// What a request holds from a [`RateLimitLayer`](crate::RateLimitLayer).
#[derive(Debug)]
pub struct RateLimitPermit {
    pub(super) key: KeyId,
    pub(super) charge: Charge,
    /// Left out for the layer's own plan when the response does not matter, which saves touching
    /// its reference count.
    pub(super) plan: Option<Arc<Plan>>,
}

impl Permit for RateLimitPermit {
    #[inline(always)]
    fn is_noop(&self) -> bool {
        self.plan.is_none()
    }

    #[inline]
    fn on_head(&mut self, head: &mut Parts, _: Outcome) -> bool {
        self.plan.as_ref().is_some_and(|plan| on_head(plan, self.key, self.charge, head))
    }

    fn on_data(&mut self, bytes: usize) {
        if let Some(plan) = &self.plan
            && let Some(TrueCost::BodyBytes) = plan.true_cost
        {
            let unpaid = self.charge.cover(bytes as u64);
            plan.count(self.key, unpaid);
        }
    }

    // Bytes that were paid for ahead and never sent.
    #[inline]
    fn on_outcome(&mut self, _: Outcome) {
        if let Some(plan) = &self.plan
            && let Some(TrueCost::BodyBytes) = plan.true_cost
        {
            plan.settle(self.key, self.charge, 0);
        }
    }
}

fn on_head(plan: &Plan, key: KeyId, charge: Charge, head: &mut Parts) -> bool {
    if let Some(TrueCost::FromHead(true_cost)) = &plan.true_cost
        && let Some(cost) = true_cost(head)
    {
        plan.settle(key, charge, cost);
    }
    if plan.headers {
        plan.write_fields(key, &mut head.headers);
    }
    matches!(plan.true_cost, Some(TrueCost::BodyBytes))
}
