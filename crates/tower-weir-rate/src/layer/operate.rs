//! Looking a key up and resetting it, for a monitor's API.

use tower_weir_core::callers::{KeyUsage, LimitUsage, Operable, Pending};
use tower_weir_core::key::KeyRecord;

use super::RateLimitGuard;
use super::limiter::store_unavailable;
use crate::Usage;

impl Operable for RateLimitGuard {
    fn usage<'a>(&'a self, key: &'a KeyRecord) -> Option<Pending<'a, KeyUsage>> {
        let describe = |Usage { limit, used, quota, remaining, resets_in }| LimitUsage {
            limit: limit.to_string(),
            used,
            quota,
            remaining,
            resets_in: Some(resets_in),
        };
        Some(Box::pin(async move {
            let plan = self.plans.of_key(key);
            let usage = plan.backend.usage(plan.backend.key_of(key), None).await;
            let limits = usage.ok_or_else(store_unavailable)?.into_iter().map(describe).collect();
            Ok(KeyUsage { plan: plan.name.as_deref().map(Into::into), limits })
        }))
    }

    fn reset<'a>(&'a self, key: &'a KeyRecord) -> Option<Pending<'a, ()>> {
        Some(Box::pin(async move {
            let mut backends: Vec<_> = self.plans.iter().map(|plan| &plan.backend).collect();
            backends.extend(self.strikes.as_ref().map(|strikes| &strikes.counts));
            // Each is reset, even if the store cannot confirm it yet.
            let mut confirmed = Ok(());
            for backend in backends {
                confirmed = confirmed.and(backend.reset_and_confirm(backend.key_of(key)).await);
            }
            confirmed
        }))
    }
}
