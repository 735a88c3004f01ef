//! The decision on each request.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use crossbeam_utils::atomic::AtomicCell;
use http::Method;
use http::header::UPGRADE;
use parking_lot::Mutex;
use tower_weir_core::callers::{KeyUsage, LimitUsage, Operable, Pending};
use tower_weir_core::key::{Key, KeyId, KeyRecord};
use tower_weir_core::{Admission, Gauges, Guard, Priority, Reason, Refusal, Reporter, RequestHead};

use crate::keyed::Semaphores;
use crate::limits::Limits;
use crate::semaphore::{AcquireResult, Semaphore, Slot, uncounted_slots};
#[cfg(feature = "shared")]
use crate::shared::SharedSlots;
use crate::{Caller, ConcurrencyPermit};

/// Nobody knows when a slot will be free, so a refusal names the least that `Retry-After` can say.
pub(crate) const RETRY_AFTER: Duration = Duration::from_secs(1);

/// What decides the requests of a [`ConcurrencyLayer`](crate::ConcurrencyLayer).
#[derive(Debug)]
pub struct ConcurrencyGuard {
    pub(crate) key: Option<Key>,
    pub(crate) tenant: Option<Key>,
    pub(crate) max_keys: usize,
    /// The limits that arrivals meet. Waiters are served under the copy in `semaphores`.
    pub(crate) limits: AtomicCell<Limits>,
    /// The slots in `limits`, which is all that most requests read. Loading the whole takes a seqlock.
    pub(crate) slots: AtomicU32,
    /// Held while the copies are changed.
    pub(crate) updating: Mutex<()>,
    pub(crate) semaphores: Arc<Semaphores>,
    #[cfg(feature = "shared")]
    pub(crate) shared: Option<Arc<SharedSlots>>,
}

/// The guard's answer, for the layer and the limiter alike.
pub(crate) enum Decision {
    Now(Result<ConcurrencyPermit, Refusal>),
    Later(Pin<Box<dyn Future<Output = Result<ConcurrencyPermit, Refusal>> + Send>>),
}

impl Decision {
    pub(crate) async fn finish(self) -> Result<ConcurrencyPermit, Refusal> {
        match self {
            Self::Now(answer) => answer,
            Self::Later(wait) => wait.await,
        }
    }

    fn into_admission(self, is_upgrade: bool) -> Admission<ConcurrencyPermit> {
        let finish = move |permit: ConcurrencyPermit| permit.upgradable_if(is_upgrade);
        match self {
            Self::Now(answer) => answer.map(finish).into(),
            Self::Later(wait) => Admission::Wait(Box::pin(async move { wait.await.map(finish) })),
        }
    }
}

impl ConcurrencyGuard {
    pub(crate) fn update_limits(&self, update: impl FnOnce(&mut Limits)) {
        let updating = self.updating.lock();
        let mut limits = self.limits.load();
        update(&mut limits);
        self.limits.store(limits);
        self.slots.store(limits.slots(), Relaxed);
        self.semaphores.common.limits.store(limits);
        drop(updating);
        self.semaphores.in_use().iter().for_each(|semaphore| semaphore.serve_waiters());
    }

    /// Takes a slot if fewer than `limit` are held, or else gives the key's semaphore.
    #[inline]
    pub(crate) fn try_acquire(
        &self,
        key: KeyId,
        limit: u32,
    ) -> Result<Slot, Option<Arc<Semaphore>>> {
        let attempt = self.semaphores.with(key, |semaphore| {
            semaphore.try_acquire(limit).ok_or_else(|| Some(semaphore.clone()))
        });
        attempt.unwrap_or(Err(None))
    }

    /// Takes a slot if they are so plentiful that it does not matter who asks.
    #[inline]
    fn try_acquire_uncounted(&self, key: KeyId) -> Result<Slot, Option<Arc<Semaphore>>> {
        let slots = self.slots.load(Relaxed);
        self.try_acquire(key, if self.tenant.is_some() { uncounted_slots(slots) } else { slots })
    }

    pub(crate) fn acquire(&self, key: KeyId, caller: impl FnOnce() -> Caller) -> Decision {
        match self.try_acquire_uncounted(key) {
            Ok(slot) => Decision::Now(Ok(ConcurrencyPermit::new(slot))),
            Err(semaphore) => self.acquire_slowly(semaphore, caller),
        }
    }

    #[inline(never)]
    fn acquire_slowly(
        &self,
        semaphore: Option<Arc<Semaphore>>,
        caller: impl FnOnce() -> Caller,
    ) -> Decision {
        let Some(semaphore) = semaphore else { return Decision::Now(Err(self.table_is_full())) };
        let limits = self.limits.load();
        let acquire = if self.reporter().is_shadow() {
            self.acquire_without_waiting(&semaphore, limits, caller)
        } else {
            semaphore.acquire(&limits, caller)
        };
        let refusal = self.refusal();
        match acquire {
            AcquireResult::Admitted(slot) => Decision::Now(Ok(ConcurrencyPermit::new(slot))),
            AcquireResult::Queued(waiter) => {
                self.reporter().record_delayed();
                self.explain(&semaphore, limits, "waiting for a slot");
                let wait =
                    async move { waiter.wait().await.map(ConcurrencyPermit::new).map_err(refusal) };
                Decision::Later(Box::pin(wait))
            }
            AcquireResult::Refused(reason) => {
                let over_share = semaphore.held() < limits.slots();
                let why = if over_share {
                    "the free slots are kept for other tenants"
                } else {
                    reason.describe()
                };
                self.explain(&semaphore, limits, why);
                Decision::Now(Err(refusal(reason)))
            }
        }
    }

    /// In shadow mode those who would have waited run, so only the rest would have been refused.
    fn acquire_without_waiting(
        &self,
        semaphore: &Arc<Semaphore>,
        limits: Limits,
        caller: impl FnOnce() -> Caller,
    ) -> AcquireResult {
        let max = limits.max.saturating_add(limits.max_queued());
        let would_wait = semaphore.held() >= limits.slots();
        match semaphore.acquire(&Limits { max, queue: None, wait: None }, caller) {
            AcquireResult::Refused(_) if max > limits.max => {
                AcquireResult::Refused(Reason::QueueFull)
            }
            AcquireResult::Admitted(slot) if would_wait => {
                self.reporter().record_delayed();
                AcquireResult::Admitted(slot)
            }
            other => other,
        }
    }

    /// Makes this layer's refusals. A key that has used its own slots is told so with a 429, as
    /// the server is fine.
    pub(crate) fn refusal(&self) -> impl Fn(Reason) -> Refusal + Copy + use<> {
        let is_keyed = self.key.is_some();
        move |reason| {
            let refusal = Refusal::new(reason, RETRY_AFTER);
            if is_keyed { refusal.of_own_limit() } else { refusal }
        }
    }

    #[cold]
    pub(crate) fn table_is_full(&self) -> Refusal {
        let layer = self.reporter().name();
        tracing::debug!(target: "tower_weir", layer, "`max_keys` keys hold slots already");
        Refusal::new(Reason::AtCapacity, RETRY_AFTER)
    }

    fn explain(&self, semaphore: &Semaphore, limits: Limits, why: &str) {
        tracing::debug!(
            target: "tower_weir",
            layer = self.reporter().name(),
            max = limits.max,
            in_flight = semaphore.held(),
            queued = semaphore.queued(),
            "{why}"
        );
    }

    fn reporter(&self) -> &Reporter {
        &self.semaphores.common.reporter
    }
}

impl Operable for ConcurrencyGuard {
    fn usage<'a>(&'a self, key: &'a KeyRecord) -> Option<Pending<'a, KeyUsage>> {
        let used = self.semaphores.with(KeyId::of(key), |it| it.held()).map_or(0, u64::from);
        let quota = self.limits.load().max as u64;
        let limit = format!("{quota} at once");
        let remaining = quota.saturating_sub(used);
        let limits = vec![LimitUsage { limit, used, quota, remaining, resets_in: None }];
        Some(Box::pin(std::future::ready(Ok(KeyUsage { plan: None, limits }))))
    }
}

impl Guard for ConcurrencyGuard {
    type Permit = ConcurrencyPermit;

    #[inline]
    fn key(&self) -> Option<&Key> {
        self.key.as_ref()
    }

    fn operable(&self) -> &dyn Operable {
        self
    }

    #[inline]
    fn admit(&self, request: &RequestHead<'_>, priority: Priority) -> Admission<ConcurrencyPermit> {
        let key = match self.key.as_ref().map_or(Ok(KeyId::EVERYONE), |key| key.id_in(request)) {
            Ok(key) => key,
            Err(refusal) => return Admission::Refuse(refusal.into()),
        };
        // Over HTTP/2, a WebSocket begins with CONNECT (RFC 8441).
        let is_upgrade = request.headers.contains_key(UPGRADE) || request.method == Method::CONNECT;
        let caller = || Caller::of(request, priority, self.tenant.as_ref());
        #[cfg(feature = "shared")]
        if let Some(shared) = &self.shared {
            let digest = shared.digest_of_request(self.key.as_ref(), request);
            return shared.acquire(self, key, digest, caller()).into_admission(is_upgrade);
        }
        match self.try_acquire_uncounted(key) {
            Ok(slot) => Admission::Admit(ConcurrencyPermit::new(slot).upgradable_if(is_upgrade)),
            Err(semaphore) => self.acquire_slowly(semaphore, caller).into_admission(is_upgrade),
        }
    }

    fn activate(&self) {
        self.semaphores.set_max_keys(self.max_keys);
        self.update_limits(|_| {});
        #[cfg(feature = "shared")]
        if let Some(shared) = &self.shared {
            shared.registration.activate();
        }
    }

    fn gauges(&self) -> Gauges {
        let semaphores = self.semaphores.in_use();
        Gauges {
            in_flight: Some(semaphores.iter().map(|each| u64::from(each.held())).sum()),
            queued: Some(semaphores.iter().map(|each| each.queued() as u64).sum()),
            limit: Some(self.limits.load().max as f64),
            keys: self.semaphores.keys().map(|keys| keys as u64),
            #[cfg(feature = "shared")]
            on_outage: self.shared.as_ref().map(|shared| shared.sharing.outage_mode().as_str()),
            #[cfg(feature = "shared")]
            store_up: self.shared.as_ref().map(|shared| shared.registration.is_store_up()),
            ..Gauges::default()
        }
    }
}
