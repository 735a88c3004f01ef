//! Reading a shared key without charging it.

use std::sync::Arc;

use tokio::sync::oneshot;
use tower_weir_core::Nanos;

use super::counts::Counts;
use super::limit_set::LimitSet;
use super::limiter::WhichLimits;
use super::reply::{Reading, Reply};
use super::{OnOutage, Op, SharedLimiter};
use crate::limiter::Acquire;
use crate::{Limits, Rate, Standing, Usage};

impl SharedLimiter {
    /// Where the key stands as far as this instance knows, and against which limits.
    pub(crate) fn standing(&self, key: u64) -> (Standing, Limits) {
        let sharers = self.sharers(key);
        self.with_key(key, WhichLimits::Last, |state, now| {
            let standing = state.cached.counts.standing(&state.set, state.cached.time(now));
            let remaining = standing.remaining.div_ceil(sharers);
            let remaining = remaining.saturating_add(state.leased_tokens(now));
            (Standing { remaining, ..standing }, state.set.meter.limits().clone())
        })
    }

    /// How long `cost` would have to wait as far as this instance knows, if it could ever go.
    pub(crate) fn wait_for(&self, request: Acquire<'_>) -> Option<Nanos> {
        let Acquire { key, cost, limits, max_wait: _ } = request;
        self.with_key(key.to_bits(), WhichLimits::OfRequest(limits), |state, now| {
            if state.leased_tokens(now) >= cost.max(1) {
                Some(0)
            } else {
                state.wait_for(now, cost)
            }
        })
    }

    /// Among how many instances what the key has left is divided: one, except in an outage.
    fn sharers(&self, key: u64) -> u64 {
        let is_alone =
            self.settings.sharing.on_outage == OnOutage::Local && !self.is_reachable(key);
        if is_alone { self.instances() } else { 1 }
    }

    /// Where the key stands in the store, or `None` if the store does not answer.
    pub(crate) async fn fetch(&self, key: u64) -> Option<Standing> {
        let (set, Reading { counts, time, .. }) = self.peek(key, None).await?;
        Some(counts.standing(&set, time))
    }

    /// What the store has counted against `limits`, or else against those that the key last had.
    pub(crate) async fn usage(&self, key: u64, limits: Option<&Limits>) -> Option<Vec<Usage>> {
        let (set, Reading { counts, time, .. }) = self.peek(key, limits).await?;
        Some(set.meter.usage(&counts.words, counts.effective(time)))
    }

    async fn peek(&self, key: u64, limits: Option<&Limits>) -> Option<(Arc<LimitSet>, Reading)> {
        let limits = match limits {
            Some(limits) => Some(limits.clone()),
            None => self.own_limits(key).await,
        };
        let set = match limits {
            Some(limits) => self.own_set(&limits)?,
            None => self.limits.load_full(),
        };
        let reading = self.read(key, set.clone(), Op::Peek).await?;
        Some((set, reading))
    }

    /// The limits that the key's last request brought, to whichever instance it went.
    ///
    /// The store knows while it holds counts for the key. Otherwise this instance's memory decides.
    pub(crate) async fn own_limits(&self, key: u64) -> Option<Limits> {
        let last = self.with_key(key, WhichLimits::Last, |state, _| state.set.clone());
        let remembered = last.is_own.then(|| last.meter.limits().clone());
        // Limits that count nothing, such as a rate of zero, never reach the store.
        if !self.settings.has_limit_from || (last.is_own && last.params.is_empty()) {
            return remembered;
        }
        // Any limit will do to read with, but there must be one.
        let any = Limits::from(Rate::per_day(1));
        let set = if last.params.is_empty() { last.with(&any, false).ok()? } else { last };
        let Some(reading) = self.read(key, set.clone(), Op::ReadLimits).await else {
            return remembered;
        };
        if reading.own_limits.is_empty() {
            return remembered.filter(|_| reading.counts.is_idle(&set, reading.time));
        }
        let stored: Limits = reading.own_limits.iter().map(|params| params.to_limit()).collect();
        stored.check().is_ok().then_some(stored)
    }

    async fn read(&self, key: u64, set: Arc<LimitSet>, op: Op) -> Option<Reading> {
        let time =
            self.with_synced_key(key, WhichLimits::Last, |state, now| state.cached.time(now));
        if set.params.is_empty() {
            return Some(Reading { counts: Counts::unused(&set), time, own_limits: Vec::new() });
        }
        let (caller, reply) = oneshot::channel();
        self.submit(key, set, op, Some(caller)).ok()?;
        match reply.await.ok()? {
            Reply::Read(reading) => Some(*reading),
            Reply::Granted(_) | Reply::Refused { .. } | Reply::NotRun => None,
        }
    }
}
