//! The decision of a rate limit that instances share.

use std::sync::Arc;

use tower_weir_core::key::KeyId;
use tower_weir_core::{Admission, Reason, Refusal, RefusalResponse, RequestHead};

use super::{Plan, RateLimitGuard, RateLimitPermit};
use crate::Limits;
use crate::shared::{SharedDecision, SharedLimiter};

impl RateLimitGuard {
    /// The permit's key is the store's digest, which is all that a refund needs.
    #[inline(never)]
    pub(super) fn admit_shared(
        &self,
        plan: &Arc<Plan>,
        shared: &Arc<SharedLimiter>,
        limits: Option<&Limits>,
        request: &RequestHead<'_>,
    ) -> Admission<RateLimitPermit> {
        let digest = match shared.key_in(request, self.key.as_ref()) {
            Ok(digest) => digest,
            Err(refusal) => return Admission::Refuse(refusal.into()),
        };
        if self.plans.remembers_keys()
            && let Ok(key) = self.key_id(request)
        {
            self.plans.remember(key, plan);
        }
        let key = KeyId::from_bits(digest);
        let acquire = self.acquire_for(request, key, limits);
        let cost = acquire.cost;
        match shared.acquire(acquire, || request.time_left()) {
            SharedDecision::Now(Ok(receipt)) => {
                Admission::Admit(self.permit(plan, acquire, receipt))
            }
            SharedDecision::Now(Err(refusal)) => {
                Admission::Refuse(refuse(plan, key, cost, refusal))
            }
            later @ SharedDecision::Later(_) => {
                let plan = plan.clone();
                Admission::Wait(Box::pin(async move {
                    match later.wait().await {
                        Ok(receipt) => Ok(RateLimitPermit::new(key, receipt, Some(plan))),
                        Err(refusal) => Err(refuse(&plan, key, cost, refusal)),
                    }
                }))
            }
        }
    }
}

/// Only a refusal for the rate says what is left: otherwise that is not known.
fn refuse(plan: &Plan, key: KeyId, cost: u64, refusal: Refusal) -> RefusalResponse {
    match refusal.reason() {
        Reason::RateLimited => plan.refuse(key, cost, refusal),
        _ => refusal.into(),
    }
}
