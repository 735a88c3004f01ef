//! A request's way through a shared limit: the key's lease, its cached counts, then the store.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::oneshot;
use tower_weir_core::{Nanos, Reason, Refusal, nanos};

use super::key_state::KeyState;
use super::limiter::WhichLimits;
use super::reply::{Reply, Turn};
use super::{OnOutage, Op, SharedLimiter, SubmitError};
use crate::limiter::{Acquire, Receipt, refusal_for};

const RETRY_WITHOUT_STORE: Duration = Duration::from_secs(1);
/// How long cached counts are enough to refuse on. Another instance's refund shows after that.
const CACHE_TTL: Nanos = 1_000_000_000;
/// The same, for a limit whose refunds are usual: one that leases or settles.
const CACHE_TTL_WITH_REFUNDS: Nanos = 50_000_000;

/// The answer to a request, or the wait for it.
pub(crate) enum SharedDecision {
    Now(Result<Receipt, Refusal>),
    Later(Waiter),
}

/// What a request asks of the store.
#[derive(Clone, Copy)]
struct TakeRequest {
    key: u64,
    cost: u64,
    max_wait: Nanos,
}

impl SharedLimiter {
    /// Decides, or puts the request to the store. Its key is a digest, and `timeout` gives the time
    /// that its caller has left.
    #[inline]
    pub(crate) fn acquire(
        self: &Arc<Self>,
        request: Acquire<'_>,
        timeout: impl FnOnce() -> Option<Duration>,
    ) -> SharedDecision {
        let key = request.key.to_bits();
        let cost = request.cost;
        let mut refill = None;
        let flow =
            self.with_synced_key(key, WhichLimits::OfRequest(request.limits), |state, now| {
                if self.settings.sharing.is_leased && cost > 0 {
                    let lease = state.lease.get_or_insert_default();
                    lease.note(&state.set.lease, self.instances(), now, cost);
                    let charged_at = lease.spend(now, cost);
                    refill = lease.refill(&state.set.lease, now).map(|op| (state.set.clone(), op));
                    if let Some(at) = charged_at {
                        return Break(Ok(Receipt { cost, at }));
                    }
                }
                let max_wait =
                    self.bound_wait(state.set.meter.max_wait(request.max_wait, cost), timeout);
                let take = TakeRequest { key, cost, max_wait };
                match self.decide_from_cache(state, take, now) {
                    Some(decided) => Break(decided),
                    None => Continue((state.set.clone(), take)),
                }
            });
        if let Some((set, op)) = refill {
            // The lease asks again if no grant comes.
            _ = self.submit(key, set, op, None);
        }
        let (set, take) = match flow {
            Continue(undecided) => undecided,
            Break(decided) => return SharedDecision::Now(decided),
        };

        let (caller, reply) = oneshot::channel();
        let op = Op::Take { cost, count: 1, max_wait: take.max_wait };
        match self.submit(key, set, op, Some(caller)) {
            Ok(()) => SharedDecision::Later(Waiter::new(self.clone(), take, Stage::Asked(reply))),
            // The store still counts, so a share on top of it would break the limit.
            Err(SubmitError::Full) if self.settings.sharing.on_outage != OnOutage::Allow => {
                self.debug("refused: too many requests are waiting for the store");
                SharedDecision::Now(Err(Refusal::new(Reason::QueueFull, RETRY_WITHOUT_STORE)))
            }
            Err(SubmitError::Full | SubmitError::Down) => {
                match self.decide_without_store(take, cost) {
                    Ok(turn) if turn.wait > 0 => {
                        SharedDecision::Later(Waiter::new(self.clone(), take, Stage::Granted(turn)))
                    }
                    decided => SharedDecision::Now(decided.map(Turn::receipt)),
                }
            }
        }
    }

    /// A wait must end before the caller's timeout. It also needs a place in the queue beforehand,
    /// since a turn that has been given out cannot always be taken back.
    fn bound_wait(&self, max_wait: Nanos, timeout: impl FnOnce() -> Option<Duration>) -> Nanos {
        if max_wait == 0 || self.state.waiting.load(Relaxed) >= self.settings.bounds.max_queue {
            return 0;
        }
        timeout().map_or(max_wait, |timeout| max_wait.min(nanos(timeout).saturating_sub(1)))
    }

    /// Decides, if that needs no word from the store.
    fn decide_from_cache(
        &self,
        state: &KeyState,
        take: TakeRequest,
        now: Nanos,
    ) -> Option<Result<Receipt, Refusal>> {
        let Some(wait) = state.wait_for(now, take.cost) else {
            return Some(Err(refusal_for(None)));
        };
        if take.cost == 0 || state.set.params.is_empty() {
            return Some(Ok(Receipt::NONE));
        }
        let lease = state.lease.as_ref().filter(|_| take.max_wait == 0);
        let wait = wait.max(lease.map_or(0, |lease| lease.exhausted_for(now)));
        let is_exhausted =
            wait > take.max_wait && self.is_fresh(state, now) && self.is_reachable(take.key);
        is_exhausted.then(|| {
            self.debug("refused from the counts that the store last gave");
            Err(refusal_for(Some(wait)))
        })
    }

    /// Whether this instance's copy of the key's counts is too old to act on.
    pub(crate) fn has_stale_counts(&self, key: u64) -> bool {
        let age = self.with_known_key(key, |state, now| now.saturating_sub(state.cached.received));
        age.is_some_and(|age| age >= CACHE_TTL)
    }

    fn is_fresh(&self, state: &KeyState, now: Nanos) -> bool {
        let has_refunds = self.settings.sharing.is_leased || self.settings.settles;
        let ttl = if has_refunds { CACHE_TTL_WITH_REFUNDS } else { CACHE_TTL };
        !state.cached.is_estimate && now.saturating_sub(state.cached.received) < ttl
    }

    /// Decides without the store, which is owed `owed` of the cost if the request is admitted.
    #[cold]
    fn decide_without_store(&self, take: TakeRequest, owed: u64) -> Result<Turn, Refusal> {
        let TakeRequest { key, cost, max_wait } = take;
        let on_outage = self.settings.sharing.on_outage;
        let instances = self.instances();
        let unavailable = || Refusal::new(Reason::StoreUnavailable, RETRY_WITHOUT_STORE);
        let decided = self.with_key(key, WhichLimits::Last, |state, now| {
            let wait = match on_outage {
                OnOutage::Allow => 0,
                OnOutage::Refuse => return Err(unavailable()),
                // The whole limit holds this cost, so a retry can work once the store is back.
                OnOutage::Local => {
                    state.wait_in_share(now, cost, instances).ok_or_else(unavailable)?
                }
            };
            if wait > max_wait {
                // The store may be back at any moment, with more left than this share. Only counts
                // that it gave itself justify a longer wait.
                let known = state.wait_for(now, cost).filter(|_| !state.cached.is_estimate);
                let longest = known.unwrap_or(0).max(nanos(RETRY_WITHOUT_STORE));
                return Err(refusal_for(Some(wait.min(longest))));
            }
            let turn = state.cached.time(now).saturating_add(wait);
            state.charge_share(turn, cost, owed, instances);
            Ok(Turn { cost, at: state.set.unix_time(turn), wait })
        });
        tracing::debug!(
            rule = &**self.settings.registration.rule(),
            ?on_outage,
            instances,
            admitted = decided.is_ok(),
            "decided without the store"
        );
        decided
    }

    pub(crate) fn waiting(&self) -> u64 {
        self.state.waiting.load(Relaxed) as u64
    }

    fn debug(&self, decision: &str) {
        tracing::debug!(rule = &**self.settings.registration.rule(), "{decision}");
    }
}

impl SharedDecision {
    pub(crate) async fn wait(self) -> Result<Receipt, Refusal> {
        match self {
            Self::Now(decided) => decided,
            Self::Later(mut pending) => pending.wait().await,
        }
    }
}

/// A request that waits for the store's reply, and then for its turn.
///
/// One that may be delayed holds a place in the queue. Dropping it gives back what it was granted.
pub(crate) struct Waiter {
    limiter: Arc<SharedLimiter>,
    take: TakeRequest,
    stage: Stage,
}

enum Stage {
    Asked(oneshot::Receiver<Reply>),
    Granted(Turn),
    Done,
}

impl Waiter {
    fn new(limiter: Arc<SharedLimiter>, take: TakeRequest, stage: Stage) -> Self {
        if take.max_wait > 0 {
            limiter.state.waiting.fetch_add(1, Relaxed);
        }
        Self { limiter, take, stage }
    }

    async fn wait(&mut self) -> Result<Receipt, Refusal> {
        let turn = match &mut self.stage {
            Stage::Asked(reply) => {
                let reply = reply.await.ok();
                self.stage = Stage::Done;
                self.turn_from(reply.as_ref())?
            }
            Stage::Granted(turn) => *turn,
            Stage::Done => unreachable!("a request is waited for once"),
        };
        if turn.wait > 0 {
            self.stage = Stage::Granted(turn);
            let reporter = self.limiter.settings.registration.reporter();
            reporter.record_delayed();
            if !reporter.is_shadow() {
                // Boxed, to keep every other request's future small.
                Box::pin(tokio::time::sleep(Duration::from_nanos(turn.wait))).await;
            }
            self.stage = Stage::Done;
        }
        Ok(turn.receipt())
    }

    fn turn_from(&self, reply: Option<&Reply>) -> Result<Turn, Refusal> {
        let Self { limiter, take, .. } = self;
        match reply {
            Some(&Reply::Granted(turn)) => Ok(turn),
            Some(&Reply::Refused { retry_after }) => {
                // A prefetch in the same batch may have taken the last tokens.
                let spend = |state: &mut KeyState, now| state.lease.as_mut()?.spend(now, take.cost);
                if let Some(at) = limiter.with_known_key(take.key, spend).flatten() {
                    return Ok(Turn { cost: take.cost, at, wait: 0 });
                }
                limiter.debug("refused by the store");
                Err(refusal_for(Some(retry_after)))
            }
            Some(Reply::NotRun) => limiter.decide_without_store(*take, take.cost),
            // The store may have charged it, and no request is charged twice.
            Some(Reply::Read(_)) | None => limiter.decide_without_store(*take, 0),
        }
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        if self.take.max_wait > 0 {
            self.limiter.state.waiting.fetch_sub(1, Relaxed);
        }
        let turn = match &mut self.stage {
            Stage::Asked(reply) => {
                reply.close();
                let Ok(Reply::Granted(turn)) = reply.try_recv() else { return };
                turn
            }
            Stage::Granted(turn) => *turn,
            Stage::Done => return,
        };
        self.limiter.update(self.take.key, turn.give_back());
    }
}
