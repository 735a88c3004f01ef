//! Where a plan keeps its counts: in this process, or in a store that instances share.

use std::hash::Hash;
#[cfg(feature = "shared")]
use std::sync::Arc;

use tower_weir_core::key::KeyId;
use tower_weir_core::{BuildError, Clock, Nanos, Refusal, Reporter};

use super::limiter::store_unavailable;
use crate::limiter::{Acquire, Bounds, Decision, Limiter, Receipt};
#[cfg(feature = "shared")]
use crate::shared::{self, SharedLimiter};
use crate::{Limits, Standing, Usage};

/// Keeps shared strikes apart from the counts of any plan that a user could name.
#[cfg(feature = "shared")]
const STRIKES_PLAN: &str = "\0strikes";

/// Makes the backends of one layer. Each continues the counts of `old` if it can.
pub(super) struct BackendFactory<'a> {
    pub(super) bounds: Bounds,
    pub(super) clock: &'a Clock,
    #[cfg(feature = "shared")]
    pub(super) shared: Option<shared::Settings>,
}

impl BackendFactory<'_> {
    pub(super) fn for_plan(
        &self,
        #[cfg_attr(not(feature = "shared"), expect(unused_variables))] name: Option<&str>,
        limits: Limits,
        old: Option<&Backend>,
    ) -> Result<Backend, BuildError> {
        #[cfg(feature = "shared")]
        if let Some(settings) = self.shared.clone() {
            let old = old.and_then(Backend::as_shared);
            return SharedLimiter::replacing(old, settings, name, &limits).map(Backend::Shared);
        }
        Ok(self.local(limits, old))
    }

    pub(super) fn for_strikes(
        &self,
        limits: Limits,
        old: Option<&Backend>,
    ) -> Result<Backend, BuildError> {
        #[cfg(feature = "shared")]
        if let Some(settings) = &self.shared {
            let old = old.and_then(Backend::as_shared);
            return SharedLimiter::replacing(
                old,
                settings.for_strikes(),
                Some(STRIKES_PLAN),
                &limits,
            )
            .map(Backend::Shared);
        }
        Ok(self.local(limits, old))
    }

    fn local(&self, limits: Limits, old: Option<&Backend>) -> Backend {
        let old = old.and_then(Backend::as_local);
        Backend::Local(Limiter::replacing(old, limits, self.bounds, self.clock))
    }
}

/// A [`KeyId`] given to a shared backend holds the store's digest of the key.
pub(super) enum Backend {
    Local(Limiter),
    #[cfg(feature = "shared")]
    Shared(Arc<SharedLimiter>),
}

impl Backend {
    /// The id under which this backend counts a key's value.
    pub(super) fn key_of(&self, value: &(impl Hash + ?Sized)) -> KeyId {
        match self {
            Self::Local(limiter) if limiter.has_keys() => KeyId::of(value),
            Self::Local(_) => KeyId::EVERYONE,
            #[cfg(feature = "shared")]
            Self::Shared(shared) => KeyId::from_bits(shared.key_of(value)),
        }
    }

    pub(super) fn activate(&self) {
        match self {
            Self::Local(limiter) => limiter.activate(),
            #[cfg(feature = "shared")]
            Self::Shared(shared) => shared.activate(),
        }
    }

    pub(super) fn limits(&self) -> Limits {
        match self {
            Self::Local(limiter) => limiter.limits(),
            #[cfg(feature = "shared")]
            Self::Shared(shared) => shared.limits(),
        }
    }

    pub(super) fn set_limits(&self, limits: Limits) -> Result<(), BuildError> {
        limits.check()?;
        match self {
            Self::Local(limiter) => limiter.set_limits(limits),
            #[cfg(feature = "shared")]
            Self::Shared(shared) => shared.set_limits(&limits)?,
        }
        Ok(())
    }

    /// Whether a key can have these limits as its own.
    #[inline]
    pub(super) fn check_own_limits(&self, limits: &Limits) -> Result<(), BuildError> {
        match self {
            Self::Local(_) => limits.check(),
            #[cfg(feature = "shared")]
            Self::Shared(shared) => limits.check().and_then(|()| shared.check(limits)),
        }
    }

    /// The limits that the key's last request brought, if any.
    pub(super) async fn own_limits(&self, key: KeyId) -> Option<Limits> {
        match self {
            Self::Local(limiter) => limiter.own_limits(key),
            #[cfg(feature = "shared")]
            Self::Shared(shared) => shared.own_limits(key.to_bits()).await,
        }
    }

    /// Charges the key for something other than a request, waiting if it must and may.
    pub(super) async fn acquire(
        &self,
        request: Acquire<'_>,
        reporter: &Reporter,
    ) -> Result<Receipt, Refusal> {
        match self {
            Self::Local(limiter) if reporter.is_shadow() => {
                limiter.acquire_in_shadow(request).map(|(receipt, _)| receipt)
            }
            Self::Local(limiter) => {
                let decision = limiter.acquire(request);
                if let Decision::Queued(_) = decision {
                    reporter.record_delayed();
                }
                decision.verdict().await
            }
            #[cfg(feature = "shared")]
            Self::Shared(shared) => shared.acquire(request, || None).wait().await,
        }
    }

    /// How long the request would have to wait, if it could ever be admitted. It charges nothing,
    /// and a shared backend goes by what it last heard.
    pub(super) fn wait_for(&self, request: Acquire<'_>) -> Option<Nanos> {
        match self {
            Self::Local(limiter) => limiter.wait_for(request),
            #[cfg(feature = "shared")]
            Self::Shared(shared) => shared.wait_for(request),
        }
    }

    /// Counts `cost` whether or not it fits.
    pub(super) fn charge(&self, key: KeyId, cost: u64) {
        match self {
            Self::Local(limiter) => limiter.charge(key, cost),
            #[cfg(feature = "shared")]
            Self::Shared(shared) => shared.charge(key.to_bits(), cost),
        }
    }

    /// Charges or refunds the difference between what was charged and the true cost.
    pub(super) fn settle(&self, key: KeyId, receipt: Receipt, cost: u64) {
        match self {
            Self::Local(limiter) => limiter.settle(key, receipt, cost),
            #[cfg(feature = "shared")]
            Self::Shared(shared) => shared.settle(key.to_bits(), receipt, cost),
        }
    }

    /// Forgets what the key has used. A shared backend tells its store in the background.
    pub(super) fn reset(&self, key: KeyId) {
        match self {
            Self::Local(limiter) => limiter.reset(key),
            #[cfg(feature = "shared")]
            Self::Shared(shared) => shared.reset(key.to_bits()),
        }
    }

    /// The same, but fails if a shared backend's store does not answer.
    pub(super) async fn reset_and_confirm(&self, key: KeyId) -> Result<(), Refusal> {
        self.reset(key);
        // A store takes one key's operations in order, so its answer means that the reset is done.
        self.fetch(key).await.map(drop).ok_or_else(store_unavailable)
    }

    /// Where the key stands, and against which limits. A shared backend goes by what it last heard.
    pub(super) fn standing(&self, key: KeyId) -> (Standing, Limits) {
        match self {
            Self::Local(limiter) => limiter.standing(key),
            #[cfg(feature = "shared")]
            Self::Shared(shared) => shared.standing(key.to_bits()),
        }
    }

    /// Where the key stands, or `None` if the store does not answer.
    pub(super) async fn fetch(&self, key: KeyId) -> Option<Standing> {
        match self {
            Self::Local(limiter) => Some(limiter.standing(key).0),
            #[cfg(feature = "shared")]
            Self::Shared(shared) => shared.fetch(key.to_bits()).await,
        }
    }

    /// What the key has used of `limits`, or else of those that it last had. Returns `None` if the
    /// store does not answer.
    pub(super) async fn usage(&self, key: KeyId, limits: Option<&Limits>) -> Option<Vec<Usage>> {
        match self {
            Self::Local(limiter) => Some(limiter.usage(key, limits)),
            #[cfg(feature = "shared")]
            Self::Shared(shared) => shared.usage(key.to_bits(), limits).await,
        }
    }

    /// How many keys it holds, if it has keys.
    pub(super) fn keys(&self) -> Option<u64> {
        match self {
            Self::Local(limiter) => limiter.keys(),
            #[cfg(feature = "shared")]
            Self::Shared(shared) => shared.keys(),
        }
    }

    pub(super) fn waiting(&self) -> u64 {
        match self {
            Self::Local(limiter) => limiter.waiting(),
            #[cfg(feature = "shared")]
            Self::Shared(shared) => shared.waiting(),
        }
    }

    fn as_local(&self) -> Option<&Limiter> {
        match self {
            Self::Local(limiter) => Some(limiter),
            #[cfg(feature = "shared")]
            Self::Shared(_) => None,
        }
    }

    /// Whether its store is up, if it has one.
    pub(super) fn is_store_up(&self) -> Option<bool> {
        match self {
            Self::Local(_) => None,
            #[cfg(feature = "shared")]
            Self::Shared(shared) => Some(shared.is_store_up()),
        }
    }

    #[cfg(feature = "shared")]
    pub(super) fn as_shared(&self) -> Option<&SharedLimiter> {
        if let Self::Shared(shared) = self { Some(shared) } else { None }
    }
}
