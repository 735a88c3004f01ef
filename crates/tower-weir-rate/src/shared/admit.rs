//! A request's way through a shared limit: the key's lease, what is known of it, then the store.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::oneshot;
use tower_weir_core::{Nanos, Reason, Refusal, RequestHead, nanos};

use super::account::{Account, View};
use super::pending::{Asked, Pending, Reply, receipt};
use super::terms::Terms;
use super::{OnOutage, Question, SharedLimiter, Step, Unasked};
use crate::limiter::Receipt;
use crate::limiter::{Acquire, Decision, refusal_for};

const RETRY_WITHOUT_STORE: Duration = Duration::from_secs(1);

/// What a request asks for.
#[derive(Clone, Copy)]
pub(super) struct Claim {
    pub(super) key: u64,
    cost: u64,
    pub(super) longest_wait: Nanos,
}

impl SharedLimiter {
    /// Decides, or puts the request to the store. `wait` is the layer's bound on delaying it.
    #[inline]
    pub(crate) fn take(
        self: &Arc<Self>,
        key: u64,
        cost: u64,
        wait: Option<Nanos>,
        request: &RequestHead<'_>,
    ) -> Asked {
        if self.sharing.leased
            && cost > 0
            && let Some(at) = self.take_from_lease(key, cost)
        {
            return Asked::Here(Decision::Admitted(receipt(cost, at)));
        }
        self.take_exactly(key, cost, wait, request)
    }

    /// Gives the store's time of the charge, if the lease covers it. It also keeps the lease stocked.
    #[inline]
    fn take_from_lease(&self, key: u64, cost: u64) -> Option<Nanos> {
        let mut order = None;
        let paid_at = self.with_accounts(key, |accounts, id, now| {
            let (terms, account) = match accounts.find(id) {
                (_, None) => accounts.open(id, now),
                found => found,
            };
            let (lease, terms) = (account?.lease.get_or_insert_default(), terms.lease.as_ref()?);
            lease.note(terms, self.member().instances(), now, cost);
            let paid_at = lease.draw(now, cost);
            order = lease.order(terms, now);
            paid_at
        });
        if let Some(step) = order {
            self.amend(key, step);
        }
        paid_at
    }

    #[inline(never)]
    fn take_exactly(
        self: &Arc<Self>,
        key: u64,
        cost: u64,
        wait: Option<Nanos>,
        request: &RequestHead<'_>,
    ) -> Asked {
        let decided = self.with_accounts(key, |accounts, id, now| {
            let (terms, account) = accounts.find(id);
            let longest_wait = within_timeout(terms.meter.max_wait(wait, cost), request);
            // A turn that has been given out cannot always be taken back, so the queue comes first.
            let may_wait = longest_wait > 0 && self.waiting.load(Relaxed) < self.most_waiting;
            let claim = Claim { key, cost, longest_wait: if may_wait { longest_wait } else { 0 } };
            match self.consult(terms, account.as_deref(), claim, now) {
                Some(taken) => Ok(taken),
                None => Err((claim, self.ask_store(terms, claim))),
            }
        });
        match decided {
            Ok(taken) => Asked::Here(taken),
            Err((claim, Ok(reply))) => Asked::Store(Pending::new(self.clone(), claim, reply)),
            // The store still counts, so a share on top of it would break the limit.
            Err((_, Err(Unasked::Full))) if self.sharing.on_outage != OnOutage::Allow => {
                Asked::Here(Decision::Refused(Refusal::new(Reason::QueueFull, RETRY_WITHOUT_STORE)))
            }
            Err((claim, Err(_))) => Asked::Here(self.without_store(claim)),
        }
    }

    /// Decides, if that needs no word from the store.
    fn consult(
        &self,
        terms: &Terms,
        account: Option<&Account>,
        claim: Claim,
        now: Nanos,
    ) -> Option<Decision> {
        if !terms.holds(claim.cost) {
            return Some(Decision::Refused(refusal_for(None)));
        }
        if claim.cost == 0 || terms.shapes.is_empty() {
            return Some(Decision::Admitted(Receipt::NONE));
        }
        let Account { view: Some(view), lease } = account? else { return None };
        let dry = lease.as_ref().filter(|_| claim.longest_wait == 0);
        let dry_for = dry.map_or(0, |lease| lease.dry_for(now));
        let wait = view.wait_for(&terms.meter, now, claim.cost).max(dry_for);
        let is_exhausted = wait > claim.longest_wait && self.trusts(view, claim.key, now);
        is_exhausted.then(|| Decision::Refused(refusal_for(Some(wait))))
    }

    /// In an outage, a key that was exhausted does not get a fresh share.
    fn trusts(&self, view: &View, key: u64, now: Nanos) -> bool {
        match self.sharing.store.reaches(key) {
            true => !view.is_inherited && now.saturating_sub(view.received) < self.trust,
            false => self.sharing.on_outage == OnOutage::Local,
        }
    }

    fn ask_store(
        &self,
        terms: &Arc<Terms>,
        Claim { key, cost, longest_wait }: Claim,
    ) -> Result<oneshot::Receiver<Reply>, Unasked> {
        let (caller, reply) = oneshot::channel();
        let step = Step::Take { cost, count: 1, longest_wait };
        self.sharing.store.ask(Question { terms, key, step, caller: Some(caller) })?;
        Ok(reply)
    }

    /// Decides a request that the store took and never answered.
    pub(super) fn after_silence(&self, claim: Claim) -> Decision {
        let wait = self.with_accounts(claim.key, |accounts, id, now| {
            let (terms, account) = accounts.find(id);
            Some(account?.view.as_ref()?.wait_for(&terms.meter, now, claim.cost))
        });
        if wait > Some(claim.longest_wait) && self.sharing.on_outage == OnOutage::Local {
            return Decision::Refused(refusal_for(wait));
        }
        self.without_store(claim)
    }

    fn without_store(&self, Claim { key, cost, longest_wait }: Claim) -> Decision {
        let unavailable = || Refusal::new(Reason::StoreUnavailable, RETRY_WITHOUT_STORE);
        let share = match self.sharing.on_outage {
            OnOutage::Allow => return Decision::Admitted(Receipt::NONE),
            OnOutage::Refuse => return Decision::Refused(unavailable()),
            OnOutage::Local => self.own_share(),
        };
        let ask = Acquire {
            key: self.id_in_share(key),
            cost,
            max_wait: Some(longest_wait),
            limits: None,
        };
        let reporter = self.member().reporter();
        let (taken, delayed) = if reporter.is_shadow() {
            let taken = share.acquire_in_shadow(ask);
            taken.map_or_else(
                |no| (Decision::Refused(no), false),
                |(it, late)| (Decision::Admitted(it), late),
            )
        } else {
            let taken = share.acquire(ask);
            let delayed = matches!(taken, Decision::Queued(_));
            (taken, delayed)
        };
        if delayed {
            reporter.record_delayed();
        }
        match taken {
            // The whole limit holds this cost, so a retry can work once the store is back.
            Decision::Refused(no) if no.retry_after().is_none() => Decision::Refused(unavailable()),
            taken => taken,
        }
    }

    /// Pays for the claim from the key's lease.
    pub(super) fn draw(&self, Claim { key, cost, .. }: Claim) -> Option<Receipt> {
        self.with_accounts(key, |accounts, id, now| {
            Some(receipt(cost, accounts.find(id).1?.lease.as_mut()?.draw(now, cost)?))
        })
    }
}

/// A wait must end before the request's own deadline.
fn within_timeout(longest_wait: Nanos, request: &RequestHead<'_>) -> Nanos {
    let timeout = (longest_wait > 0).then(|| request.time_left()).flatten();
    timeout.map_or(longest_wait, |timeout| longest_wait.min(nanos(timeout).saturating_sub(1)))
}
