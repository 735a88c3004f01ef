//! The concurrency limit without tower.

use std::hash::Hash;

use tower_weir_core::Refusal;
use tower_weir_core::key::KeyId;

use crate::gate::{acquire, try_acquire};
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
}

impl ConcurrencyLimiter {
    /// At most `max` permits at once, with no queue.
    pub fn new(max: usize) -> Self {
        ConcurrencyLayer::new(max).limiter()
    }

    pub(crate) fn sharing(handle: ConcurrencyHandle) -> Self {
        Self { handle, key: KeyId::EVERYONE }
    }

    /// The limiter of one key, if the layer has a key. Otherwise all keys share the one limit.
    #[must_use]
    pub fn for_key(&self, key: &(impl Hash + ?Sized)) -> Self {
        Self { handle: self.handle(), key: KeyId::of(key) }
    }

    /// Takes a slot if one is free now.
    pub fn try_acquire(&self) -> Result<ConcurrencyPermit, Refusal> {
        try_acquire(&self.handle, || {
            self.handle.with_gate(self.key, |gate| gate.try_enter()).flatten()
        })
    }

    /// Takes a slot, waiting for one if there is a queue.
    pub async fn acquire(&self) -> Result<ConcurrencyPermit, Refusal> {
        self.acquire_as(Caller::default()).await
    }

    /// Takes a slot, waiting for one with the caller's priority, tenant and timeout.
    pub async fn acquire_as(&self, caller: Caller) -> Result<ConcurrencyPermit, Refusal> {
        acquire(&self.handle, || self.handle.enter(self.key, || caller)).await
    }

    /// A handle that reads this limiter's statistics and changes its settings as it runs.
    pub fn handle(&self) -> ConcurrencyHandle {
        self.handle.clone()
    }
}
