//! Bans: counting each key's strikes, and blocking the key that has too many.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::request::Parts;
use tower_weir_core::callers::BlockError;
use tower_weir_core::key::{Key, KeyRecord};
use tower_weir_core::{
    Admission, BuildError, Reason, RefusalResponse, Reporter, RequestHead, Wait,
};

use super::backend::Backend;
use super::{RateLimitGuard, RateLimitPermit};
use crate::{Limit, Limits, Rate};

/// When a rate limit shuts a key out, and for how long.
///
/// A *strike* is a refusal for the rate, or a response that
/// [`count_if`](crate::RateLimitBuilder::count_if) counts. A request that lacks the key gets none.
///
/// ```
/// # use std::time::Duration;
/// # use tower_weir_core::key;
/// # use tower_weir_rate::{Ban, Rate, RateLimitLayer};
/// let minute = Duration::from_secs(60);
/// RateLimitLayer::builder(Rate::per_second(10))
///     .key(key::client_ip())
///     .ban(Ban::new(20, minute, 10 * minute))
///     .build()?;
/// # Ok::<(), tower_weir_core::BuildError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ban {
    after: u64,
    within: Duration,
    duration: Duration,
}

impl Ban {
    /// A ban of `duration` for a key that has `after` strikes `within` a sliding window.
    pub const fn new(after: u64, within: Duration, duration: Duration) -> Self {
        Self { after, within, duration }
    }

    pub(super) fn limits(self) -> Limits {
        Limit::sliding_window(Rate::new(self.after, self.within)).into()
    }

    pub(super) fn check(self, has_key: bool) -> Result<(), BuildError> {
        if !has_key {
            return Err(BuildError::new("ban", "it would shut everyone out: give a `key`"));
        }
        if self.after == 0 || self.within.is_zero() || self.duration.is_zero() {
            return Err(BuildError::new("ban", "its count and both its times must be above zero"));
        }
        self.limits().check().map_err(|error| BuildError::new("ban", error.problem().to_owned()))
    }
}

/// Each key's strikes. They are counted as a rate limit counts requests, and shared if that is.
pub(super) struct Strikes {
    pub(super) counts: Backend,
    key: Key,
    duration: Duration,
    counts_responses: bool,
    reporter: Arc<Reporter>,
}

impl Strikes {
    pub(super) fn new(
        ban: Ban,
        key: Key,
        counts: Backend,
        counts_responses: bool,
        reporter: &Arc<Reporter>,
    ) -> Arc<Self> {
        let reporter = reporter.clone();
        Arc::new(Self { counts, key, duration: ban.duration, counts_responses, reporter })
    }

    fn add(self: &Arc<Self>, key: &KeyRecord) {
        let id = self.counts.key_of(key);
        self.counts.charge(id, 1);
        if self.counts.standing(id).0.remaining > 0 {
            return;
        }
        // Since this instance last heard, another may have banned the key and cleared its strikes.
        #[cfg(feature = "shared")]
        if self.counts.as_shared().is_some_and(|counts| counts.has_stale_counts(id.to_bits()))
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let (strikes, key) = (self.clone(), key.clone());
            runtime.spawn(async move {
                if strikes.counts.fetch(id).await.is_none_or(|standing| standing.remaining == 0) {
                    strikes.ban(&key);
                }
            });
            return;
        }
        self.ban(key);
    }

    fn ban(&self, key: &KeyRecord) {
        // So that a key whose ban has ended, or was lifted, starts afresh.
        self.counts.reset(self.counts.key_of(key));
        if self.reporter.callers().block(key, self.duration, true) == Err(BlockError::Full) {
            let layer = self.reporter.name();
            tracing::debug!(target: "tower_weir", layer, "not banned: too many keys are already");
        }
    }

    /// Gives a refused request its strike, and has an admitted one's response judged.
    fn judge(
        self: &Arc<Self>,
        request: &RequestHead<'_>,
        mut result: Result<RateLimitPermit, RefusalResponse>,
    ) -> Result<RateLimitPermit, RefusalResponse> {
        let caller = || self.key.record(request).filter(|key| !key.is_missing());
        match &mut result {
            Ok(permit) if self.counts_responses => {
                permit.strike =
                    caller().map(|key| Box::new(PendingStrike { key, strikes: self.clone() }));
            }
            // A full queue or an outage is not the caller's doing.
            Err(response) if response.refusal.reason() == Reason::RateLimited => {
                if let Some(key) = caller() {
                    self.add(&key);
                    // If that was the last strike, the caller must be told to wait out the ban.
                    if let Some(ban) = self.reporter.callers().refusal_for(&key) {
                        response.refusal.postpone_retry(ban.retry_after());
                    }
                }
            }
            Ok(_) | Err(_) => {}
        }
        result
    }
}

/// The strike that a caller gets if its response is counted.
pub(super) struct PendingStrike {
    key: KeyRecord,
    strikes: Arc<Strikes>,
}

impl PendingStrike {
    pub(super) fn apply(&self) {
        self.strikes.add(&self.key);
    }
}

impl fmt::Debug for PendingStrike {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PendingStrike").finish_non_exhaustive()
    }
}

impl RateLimitGuard {
    #[inline(never)]
    pub(super) fn admit_and_count_strikes(
        &self,
        strikes: &Arc<Strikes>,
        request: &RequestHead<'_>,
    ) -> Admission<RateLimitPermit> {
        match self.admit_by_limits(request) {
            Admission::Admit(permit) => strikes.judge(request, Ok(permit)).into(),
            Admission::Refuse(response) => strikes.judge(request, Err(response)).into(),
            Admission::Wait(wait) => {
                Admission::Wait(Box::pin(JudgedWait { wait, strikes: strikes.clone() }))
            }
            Admission::Pass => Admission::Pass,
        }
    }
}

struct JudgedWait {
    wait: Pin<Box<dyn Wait<Permit = RateLimitPermit>>>,
    strikes: Arc<Strikes>,
}

impl Wait for JudgedWait {
    type Permit = RateLimitPermit;

    fn poll_wait(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        request: &Parts,
    ) -> Poll<Result<RateLimitPermit, RefusalResponse>> {
        let result = ready!(self.wait.as_mut().poll_wait(cx, request));
        Poll::Ready(self.strikes.judge(&request.into(), result))
    }
}
