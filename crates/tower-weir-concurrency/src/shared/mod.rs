//! A concurrency limit that several instances share through a store.
//!
//! A request first takes a slot of the local semaphore, which orders this instance's waiters and
//! refuses what could not fit even with no other instance. It then asks for a [`Lease`] on one of
//! the store's slots. The store keeps no queue, so a request that may wait asks again.

mod leases;

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tower_weir_core::key::{Key, KeyId};
use tower_weir_core::{BuildError, Reason, Refusal, Reporter, RequestHead};
use tower_weir_rate::shared::{Digest, OnOutage, Registration, Sharing};

pub(crate) use self::leases::Lease;
use self::leases::{Allowance, Denied, Leases};
use crate::guard::{Decision, RETRY_AFTER};
use crate::limits::Limits;
use crate::{Caller, ConcurrencyGuard, ConcurrencyPermit};

/// A waiter asks the store again after a pause that doubles from the first of these to the second.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(10);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(250);

/// A guard's part in a shared limit.
#[derive(Debug)]
pub(crate) struct SharedSlots {
    pub(crate) sharing: Sharing,
    name: String,
    leases: Arc<Leases>,
    pub(crate) registration: Arc<Registration>,
}

impl SharedSlots {
    pub(crate) fn new(
        sharing: Sharing,
        name: String,
        reporter: &Arc<Reporter>,
        old: Option<&Self>,
    ) -> Result<Self, BuildError> {
        if sharing.is_leased() {
            let problem = "slots are not prefetched: share a concurrency limit in exact mode";
            return Err(BuildError::new("shared", problem));
        }
        let store = sharing.store();
        // Under a name of its own, so that a rate limit of the same name adds no instances.
        let rule = format!("{name}:slots");
        let registration =
            Registration::replacing(old.map(|old| &old.registration), store, &rule, reporter);
        let leases = match old {
            Some(old) if Arc::ptr_eq(&old.registration, &registration) => old.leases.clone(),
            _ => Leases::new(store.clone(), &name),
        };
        Ok(Self { sharing, name, leases, registration })
    }

    /// What stands for a key's value in the store.
    pub(crate) fn digest_of(&self, value: &(impl Hash + ?Sized)) -> u64 {
        Digest::new(&self.name, None).of(value)
    }

    pub(crate) fn digest_of_request(&self, key: Option<&Key>, request: &RequestHead<'_>) -> u64 {
        let mut digest = Digest::new(&self.name, None);
        if let Some(key) = key {
            // The guard has refused any request for which this fails.
            _ = key.write(request, &mut digest);
        }
        digest.finish()
    }

    fn allowance(&self, max: u32) -> Allowance {
        let instances = self.registration.instances().unwrap_or(self.sharing.assumed_instances());
        let in_outage = match self.sharing.outage_mode() {
            OnOutage::Local => max.div_ceil(instances.try_into().unwrap_or(u32::MAX)),
            OnOutage::Allow => u32::MAX,
            OnOutage::Refuse => 0,
        };
        Allowance { max, in_outage }
    }

    /// Adds a lease to a slot of the key's local semaphore.
    pub(crate) fn acquire(
        self: &Arc<Self>,
        guard: &ConcurrencyGuard,
        key: KeyId,
        digest: u64,
        caller: Caller,
    ) -> Decision {
        let admits_all = self.sharing.outage_mode() == OnOutage::Allow
            && !self.leases.store.is_reachable(digest);
        let local = if admits_all {
            Decision::Now(Ok(ConcurrencyPermit::default()))
        } else {
            guard.acquire(key, || caller)
        };
        if let Decision::Now(Err(_)) = local {
            return local;
        }
        let wait = LeaseWait {
            slots: self.clone(),
            digest,
            limits: guard.limits.load(),
            timeout: caller.timeout,
            has_waited: matches!(local, Decision::Later(_)),
        };
        let refusal = guard.refusal();
        let reporter = guard.semaphores.common.reporter.clone();
        Decision::Later(Box::pin(async move {
            let started = Instant::now();
            let permit = local.finish().await?;
            match wait.run(started, &reporter).await {
                Ok(lease) => Ok(permit.with_lease(lease)),
                Err(reason @ Reason::StoreUnavailable) => Err(Refusal::new(reason, RETRY_AFTER)),
                Err(reason) => Err(refusal(reason)),
            }
        }))
    }
}

/// One request's wait for a lease.
struct LeaseWait {
    slots: Arc<SharedSlots>,
    digest: u64,
    limits: Limits,
    timeout: Option<Duration>,
    /// Whether it has been counted as delayed.
    has_waited: bool,
}

impl LeaseWait {
    /// Gives no lease in shadow mode to a request that would have waited.
    async fn run(mut self, started: Instant, reporter: &Reporter) -> Result<Option<Lease>, Reason> {
        let slots = &self.slots;
        let max_wait = Duration::from_nanos(self.limits.max_wait());
        let max_wait = self.timeout.map_or(max_wait, |timeout| timeout.min(max_wait));
        let mut interval = MIN_POLL_INTERVAL;
        loop {
            let allowance = slots.allowance(self.limits.slots());
            let denied = match slots.leases.acquire(self.digest, allowance).await {
                Ok(lease) => return Ok(Some(lease)),
                Err(denied) => denied,
            };
            let layer = reporter.name();
            tracing::debug!(target: "tower_weir", layer, ?denied, ?allowance, "no shared slot is free");
            if denied == Denied::InOutage && slots.sharing.outage_mode() == OnOutage::Refuse {
                return Err(Reason::StoreUnavailable);
            }
            if self.limits.max_queued() == 0 {
                return Err(Reason::AtCapacity);
            }
            if !std::mem::replace(&mut self.has_waited, true) {
                reporter.record_delayed();
            }
            if reporter.is_shadow() {
                return Ok(None);
            }
            sleep(interval.min(max_wait.saturating_sub(started.elapsed()))).await;
            if started.elapsed() >= max_wait {
                return Err(Reason::WaitedTooLong);
            }
            interval = MAX_POLL_INTERVAL.min(interval * 2);
        }
    }
}
