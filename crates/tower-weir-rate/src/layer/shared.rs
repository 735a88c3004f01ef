//! The decision of a rate limit that instances share.

use std::sync::Arc;

use tower_weir_core::key::KeyId;
use tower_weir_core::{Admission, Reason, Refusal, RefusalResponse, RequestHead};

use super::{Plan, RateLimitGuard, RateLimitPermit};
use crate::Limits;
use crate::limiter::{Acquire, Decision};
use crate::shared::{Asked, SharedLimiter};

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
        let Acquire { key, cost, max_wait, limits: _ } =
            self.acquire_for(request, KeyId::from_bits(digest), limits);
        match shared.take(digest, cost, max_wait, request) {
            Asked::Here(Decision::Admitted(receipt)) => {
                Admission::Admit(self.permit(plan, key, receipt))
            }
            Asked::Here(Decision::Refused(refusal)) => {
                Admission::Refuse(refuse(plan, key, cost, refusal))
            }
            asked => {
                let plan = plan.clone();
                Admission::Wait(Box::pin(async move {
                    match asked.verdict().await {
                        Ok(receipt) => Ok(RateLimitPermit { key, receipt, plan: Some(plan) }),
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
