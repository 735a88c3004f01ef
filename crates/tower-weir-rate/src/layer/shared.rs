//! The decision of a rate limit that instances share.

use std::sync::Arc;

use tower_weir_core::key::KeyId;
use tower_weir_core::{Admission, Reason, Refusal, RefusalResponse, RequestHead};

use super::guard::deny;
use super::{Plan, RateLimitGuard, RateLimitPermit};
use crate::limiter::Taken;
use crate::shared::Asked;

impl RateLimitGuard {
    /// The permit's key is the store's digest, which is all that a refund needs.
    #[inline(never)]
    pub(super) fn admit_shared(&self, request: &RequestHead<'_>) -> Admission<RateLimitPermit> {
        let (plan, follows, cost) = self.plan_and_cost(request);
        let shared = plan.shared.as_ref().expect("a layer shares all of its plans or none");
        let digest = match shared.key_in(request, self.key.as_ref()) {
            Ok(digest) => digest,
            Err(refusal) => return Admission::Refuse(refusal.into()),
        };
        let key = KeyId::from_bits(digest);
        match shared.take(digest, cost, self.wait.get(), request) {
            Asked::Here(Taken::Now(charge)) => {
                let plan = follows.then(|| plan.clone());
                Admission::Admit(RateLimitPermit { key, charge, plan })
            }
            Asked::Here(Taken::Refused(refusal)) => Admission::Refuse(denial(plan, key, refusal)),
            asked => {
                let plan = plan.clone();
                Admission::Wait(Box::pin(async move {
                    match asked.verdict().await {
                        Ok(charge) => Ok(RateLimitPermit { key, charge, plan: Some(plan) }),
                        Err(refusal) => Err(denial(&plan, key, refusal)),
                    }
                }))
            }
        }
    }
}

/// Only a refusal for the rate says what is left: otherwise that is not known.
fn denial(plan: &Arc<Plan>, key: KeyId, refusal: Refusal) -> RefusalResponse {
    if refusal.reason() == Reason::RateLimited { deny(plan, key, refusal) } else { refusal.into() }
}
