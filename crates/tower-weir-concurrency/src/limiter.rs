//! The concurrency limit without tower.

use std::hash::Hash;

use tower_weir_core::key::KeyId;
use tower_weir_core::{Reason, Refusal};

use crate::guard::Decision;
use crate::{Caller, ConcurrencyHandle, ConcurrencyLayer, ConcurrencyPermit};

/// A concurrency limit for any work. Clones share their slots.
///
/// For a queue or other settings, build a [`ConcurrencyLayer`] and take its
/// [`limiter`](ConcurrencyLayer::limiter).
///
/// ```
/// # use tower_weir_concurrency::ConcurrencyLimiter;
/// let limiter = ConcurrencyLimiter::new(1);
/// let permit = limiter.try_acquire()?;
/// assert!(limiter.try_acquire().is_err());
/// drop(permit);
/// assert!(limiter.try_acquire().is_ok());
/// # Ok::<(), tower_weir_core::Refusal>(())
/// ```
#[derive(Clone, Debug)]
pub struct ConcurrencyLimiter {
    handle: ConcurrencyHandle,
    key: KeyId,
    /// What stands for the key in the store, if the limit is shared and a key has been given.
    #[cfg(feature = "shared")]
    digest: Option<u64>,
}

impl ConcurrencyLimiter {
    /// At most `max` permits at once, with no queue.
    pub fn new(max: usize) -> Self {
        ConcurrencyLayer::new(max).limiter()
    }

    pub(crate) fn of_layer(handle: ConcurrencyHandle) -> Self {
        Self {
            handle,
            key: KeyId::EVERYONE,
            #[cfg(feature = "shared")]
            digest: None,
        }
    }

    /// The limiter of one key, if the layer has a key. Otherwise all keys share the one limit.
    #[must_use]
    pub fn for_key(&self, key: &(impl Hash + ?Sized)) -> Self {
        Self {
            handle: self.handle(),
            key: KeyId::of(key),
            #[cfg(feature = "shared")]
            digest: match (&self.handle.shared, &self.handle.key) {
                (Some(shared), Some(_)) => Some(shared.digest_of(key)),
                _ => None,
            },
        }
    }

    /// Takes a slot if one is free now.
    ///
    /// A shared limit cannot know that without asking its store, so it always refuses. Use
    /// [`acquire`](Self::acquire), which waits only for the store unless there is a queue.
    pub fn try_acquire(&self) -> Result<ConcurrencyPermit, Refusal> {
        let guard = &self.handle;
        let permit = guard.reporter().decide(|| {
            #[cfg(feature = "shared")]
            if guard.shared.is_some() {
                tracing::error!(
                    target: "tower_weir",
                    layer = guard.name(),
                    "`try_acquire` cannot ask a shared limit's store: use `acquire().await`"
                );
                return Err(Refusal::without_retry(Reason::StoreUnavailable));
            }
            match guard.try_acquire(self.key, guard.limits.load().slots()) {
                Ok(slot) => Ok(ConcurrencyPermit::new(slot)),
                Err(Some(_)) => Err(guard.refusal()(Reason::AtCapacity)),
                Err(None) => Err(guard.table_is_full()),
            }
        });
        permit.map(Option::unwrap_or_default)
    }

    /// Takes a slot, waiting for one if there is a queue.
    pub async fn acquire(&self) -> Result<ConcurrencyPermit, Refusal> {
        self.acquire_as(Caller::default()).await
    }

    /// Takes a slot, waiting for one with the caller's priority, tenant and timeout.
    pub async fn acquire_as(&self, caller: Caller) -> Result<ConcurrencyPermit, Refusal> {
        let reporter = self.handle.reporter();
        if !reporter.is_enabled() {
            return Ok(ConcurrencyPermit::default());
        }
        let answer = self.decide(caller).finish().await;
        reporter.decide(|| answer).map(Option::unwrap_or_default)
    }

    fn decide(&self, caller: Caller) -> Decision {
        #[cfg(feature = "shared")]
        if let Some(shared) = &self.handle.shared {
            let digest = self.digest.unwrap_or_else(|| shared.digest_of(&()));
            return shared.acquire(&self.handle, self.key, digest, caller);
        }
        self.handle.acquire(self.key, || caller)
    }

    /// A handle that reads this limiter's statistics and changes its settings as it runs.
    pub fn handle(&self) -> ConcurrencyHandle {
        self.handle.clone()
    }
}
