//! Rate limits that several instances share, and what a [`Store`] for them must do.
//!
//! A request that this instance cannot decide from its lease or its cached counts becomes a
//! [`StoreRequest`]. The store gathers those for one key into a [`Batch`] of [`Op`]s, runs it
//! atomically on its own clock, and hands back a [`BatchReply`]. Apps need only [`Sharing`],
//! [`OnOutage`] and, in tests, [`MemoryStore`].

mod admit;
mod batch;
mod counts;
mod digest;
mod key_state;
mod lease;
mod limit_set;
mod limiter;
mod maintenance;
mod memory;
mod outage;
mod params;
mod protocol;
mod query;
mod registration;
mod reply;
mod slots;
#[cfg(test)]
mod tests;

use std::fmt::Debug;
use std::sync::{Arc, Weak};

use tower_weir_core::{BuildError, Clock, Reporter};

pub(crate) use self::admit::SharedDecision;
pub use self::batch::{Batch, Batcher, StoreRequest};
pub use self::digest::Digest;
pub(crate) use self::limiter::{Settings, SharedLimiter};
pub use self::maintenance::Maintenance;
pub use self::memory::MemoryStore;
pub use self::outage::OnOutage;
pub use self::params::{LimitParams, LimitState};
pub use self::protocol::{BatchReply, Op, TakeResult};
pub use self::registration::Registration;
pub use self::slots::{SLOT_LEASE, SlotGrant, SlotReport};
use crate::Limits;

/// Where instances keep their counts. No method may block.
pub trait Store: Debug + Send + Sync + 'static {
    /// Takes a request, whose batch it must complete or fail within its timeout.
    fn submit(&self, request: StoreRequest<'_>) -> Result<(), SubmitError>;

    /// Takes a concurrency limit's report, and answers it within the timeout.
    fn report_slots(&self, report: SlotReport<'_>) -> SlotGrant;

    /// Whether the server that holds `key` is not known to be down.
    fn is_reachable(&self, key: u64) -> bool;

    /// A clock that is close to the store's own, for when that cannot be read.
    fn clock(&self) -> Clock;

    /// Keeps a layer told of outages and of the number of instances, for as long as it lives.
    fn register(&self, registration: Weak<Registration>);

    /// Runs `task` every [`Maintenance::INTERVAL`] until it is done.
    fn maintain(&self, task: Maintenance);

    /// Exchanges the blocks of the registered layers soon, since one of them has a change to send.
    fn sync_blocks(&self);
}

/// Why a [`Store`] did not take a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SubmitError {
    /// It cannot be reached.
    Down,
    /// Too many requests are waiting for their replies.
    Full,
}

/// A store and a way to use it, for [`RateLimitBuilder::shared`](crate::RateLimitBuilder::shared).
///
/// ```
/// # use tower_weir_rate::shared::{MemoryStore, OnOutage};
/// # use tower_weir_rate::{Rate, RateLimitLayer};
/// # let store = MemoryStore::new();
/// let sharing = store.leased().on_outage(OnOutage::Allow);
/// let layer = RateLimitLayer::builder(Rate::per_second(50_000)).shared(sharing, "api").build()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Sharing {
    store: Arc<dyn Store>,
    is_leased: bool,
    on_outage: OnOutage,
    assumed_instances: u64,
}

impl Sharing {
    /// The store decides each request. `instances` is assumed until the store has counted them.
    #[doc(hidden)]
    pub fn exact(store: Arc<dyn Store>, instances: u64) -> Self {
        let on_outage = OnOutage::default();
        Self { store, is_leased: false, on_outage, assumed_instances: instances.max(1) }
    }

    /// Each instance prefetches a few tokens, and decides from those.
    pub fn leased(self) -> Self {
        Self { is_leased: true, ..self }
    }

    /// What this limit does while the store cannot be reached.
    pub fn on_outage(self, on_outage: OnOutage) -> Self {
        Self { on_outage, ..self }
    }

    #[doc(hidden)]
    pub fn store(&self) -> &Arc<dyn Store> {
        &self.store
    }

    #[doc(hidden)]
    pub fn is_leased(&self) -> bool {
        self.is_leased
    }

    #[doc(hidden)]
    pub fn outage_mode(&self) -> OnOutage {
        self.on_outage
    }

    #[doc(hidden)]
    pub fn assumed_instances(&self) -> u64 {
        self.assumed_instances
    }

    /// The registration of a layer that replaces the one whose default plan is `old`.
    pub(crate) fn registration(
        &self,
        rule: &str,
        reporter: &Arc<Reporter>,
        old: Option<&SharedLimiter>,
    ) -> Arc<Registration> {
        Registration::replacing(
            old.map(|old| &old.settings.registration),
            &self.store,
            rule,
            reporter,
        )
    }

    /// Reports the first limit that cannot be shared in this way.
    fn check(&self, limits: &Limits) -> Result<(), BuildError> {
        for limit in limits.iter() {
            LimitParams::of(limit)?;
            if self.is_leased && !lease::supports(limit.algorithm()) {
                let problem = format!(
                    "a {} limit cannot be leased: share it in exact mode, or use a token bucket, \
                     a fixed window or a calendar month",
                    limit.algorithm().name()
                );
                return Err(BuildError::new("shared", problem));
            }
        }
        Ok(())
    }
}
