//! The instances that a drill involves, and whether Redis failed them meanwhile.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use axum::BoxError;
use tower_weir::rate_limit::LayerLimiter;
use tower_weir::{EventKind, Limit, RateLimitLayer, RedisStore, key};

use super::reservations::{QUOTA, RULE};
use super::{Upset, Verdict, require};
use crate::gateway::Gateway;

/// How long an instance waits for Redis.
pub(crate) const REDIS_TIMEOUT: Duration = Duration::from_millis(500);

pub(crate) struct Fleet<'a> {
    pub(super) gateways: [&'a Gateway; 2],
    /// A third instance of the rule with reservations, as a background job would have.
    pub(super) job: LayerLimiter,
    job_outages: Arc<AtomicU64>,
    redis_kills: &'a Cell<u64>,
}

impl<'a> Fleet<'a> {
    pub(crate) fn new(
        gateways: [&'a Gateway; 2],
        redis_url: &str,
        redis_kills: &'a Cell<u64>,
    ) -> Result<Self, BoxError> {
        let redis = RedisStore::builder(redis_url).timeout(REDIS_TIMEOUT).build()?;
        let job_outages = Arc::new(AtomicU64::new(0));
        let outages = job_outages.clone();
        let layer = RateLimitLayer::builder(Limit::sliding_window(QUOTA.parse()?))
            .key(key::header("x-user"))
            .shared(&redis, RULE)
            .on_event(move |event| {
                if matches!(event.kind, EventKind::StoreDown { .. }) {
                    outages.fetch_add(1, Relaxed);
                }
            })
            .build()?;
        Ok(Self { gateways, job: layer.limiter(), job_outages, redis_kills })
    }

    pub(super) fn either(&self) -> &'a Gateway {
        self.gateways[fastrand::usize(..2)]
    }

    pub(super) fn watch(&self) -> OutageWatch<'_> {
        OutageWatch {
            fleet: self,
            faults: self.faults(),
            log_lengths: self.gateways.map(Gateway::log_length),
        }
    }

    fn faults(&self) -> u64 {
        self.redis_kills.get() + self.job_outages.load(Relaxed)
    }
}

/// Tells whether an outage has begun since it was made. That can lose counts, or a call that is on
/// its way. An outage that had begun already loses nothing, and so excuses nothing.
pub(super) struct OutageWatch<'a> {
    fleet: &'a Fleet<'a>,
    faults: u64,
    log_lengths: [u64; 2],
}

impl OutageWatch<'_> {
    /// An instance takes a moment to announce an outage, so ask a second or more after the fact.
    pub(super) fn require_or_excuse(&self, holds: bool, or_else: String) -> Verdict {
        if !holds && self.has_outage_begun() {
            Err(Upset::Excused)
        } else {
            require(holds, or_else)
        }
    }

    /// The instances' own word is needed, since they also take a stall for an outage.
    fn has_outage_begun(&self) -> bool {
        let mut logs = self.fleet.gateways.iter().zip(self.log_lengths);
        self.fleet.faults() != self.faults
            || logs.any(|(gateway, from)| gateway.log_from(from).contains("shared store is down"))
    }
}
