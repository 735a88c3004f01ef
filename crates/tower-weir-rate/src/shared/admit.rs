//! A request's way through a shared limit: the key's lease, what is known of it, then the store.

use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use tokio::sync::oneshot;
use tower_weir_core::{Nanos, Reason, Refusal, grpc, nanos};

use super::account::{Account, View};
use super::pending::{Asked, Pending, receipt};
use super::terms::Terms;
use super::{OnOutage, Question, SharedLimiter, Step, Unasked};
use crate::Charge;
use crate::limiter::{Ask, Taken, refusal_for};

const RETRY_WITHOUT_STORE: Duration = Duration::from_secs(1);

/// What a request asks for.
#[derive(Clone, Copy)]
pub(super) struct Claim {
    pub(super) key: u64,
    cost: u64,
    longest_wait: Nanos,
}

/// What a key's account says to a request.
enum Finding {
    Paid(Charge),
    Refused(Option<Nanos>),
    Unknown(Arc<Terms>, Claim),
}

impl SharedLimiter {
    /// Decides, or puts the request to the store. `wait` is the layer's bound on delaying it.
    #[inline]
    pub(crate) fn take(
        self: &Arc<Self>,
        key: u64,
        cost: u64,
        wait: Option<Nanos>,
        request: &Parts,
    ) -> Asked {
        let (finding, order) = self.with_accounts(key, |accounts, id, now| {
            let (terms, mut account) = match self.sharing.leased {
                true => accounts.open(id, now),
                false => accounts.find(id),
            };
            let (mut paid_at, mut order) = (None, None);
            if let (Some(lease_terms), Some(account), 1..) = (&terms.lease, &mut account, cost) {
                let lease = account.lease.get_or_insert_default();
                lease.note(lease_terms, self.member().instances(), now, cost);
                paid_at = lease.draw(now, cost);
                order = lease.order(lease_terms, now).map(|step| (terms.clone(), step));
            }
            let finding = paid_at.map(|at| Finding::Paid(receipt(cost, at))).unwrap_or_else(|| {
                let longest_wait = within_timeout(terms.meter.longest_wait(wait, cost), request);
                self.consult(terms, account.as_deref(), Claim { key, cost, longest_wait }, now)
            });
            (finding, order)
        });
        let asked = match finding {
            Finding::Paid(charge) => Asked::Here(Taken::Now(charge)),
            Finding::Refused(wait) => Asked::Here(Taken::Refused(refusal_for(wait))),
            Finding::Unknown(terms, claim) => self.ask_store(&terms, claim),
        };
        if let Some((terms, step)) = order {
            self.tell(&terms, key, step);
        }
        asked
    }

    fn consult(
        &self,
        terms: &Arc<Terms>,
        account: Option<&Account>,
        claim: Claim,
        now: Nanos,
    ) -> Finding {
        if !terms.holds(claim.cost) {
            return Finding::Refused(None);
        }
        if claim.cost == 0 || terms.shapes.is_empty() {
            return Finding::Paid(Charge::NONE);
        }
        if let Some(Account { view: Some(view), lease }) = account {
            let dry = lease.as_ref().filter(|_| claim.longest_wait == 0);
            let dry_for = dry.map_or(0, |lease| lease.dry_for(now));
            let wait = view.wait_for(&terms.meter, now, claim.cost).max(dry_for);
            if wait > claim.longest_wait && self.trusts(view, claim.key, now) {
                return Finding::Refused(Some(wait));
            }
        }
        Finding::Unknown(terms.clone(), claim)
    }

    /// In an outage, a key that was exhausted does not get a fresh share.
    fn trusts(&self, view: &View, key: u64, now: Nanos) -> bool {
        match self.sharing.store.reaches(key) {
            true => now.saturating_sub(view.received) < self.trust,
            false => self.sharing.on_outage == OnOutage::Local,
        }
    }

    fn ask_store(self: &Arc<Self>, terms: &Arc<Terms>, claim: Claim) -> Asked {
        let Claim { key, cost, longest_wait } = claim;
        let (step, (caller, reply)) =
            (Step::Take { cost, count: 1, longest_wait }, oneshot::channel());
        match self.sharing.store.ask(Question { terms, key, step, caller: Some(caller) }) {
            Ok(()) => Asked::Store(Pending::new(self.clone(), claim, reply)),
            // The store still counts, so a share on top of it would break the limit.
            Err(Unasked::Full) if self.sharing.on_outage != OnOutage::Allow => {
                Asked::Here(Taken::Refused(Refusal::new(Reason::QueueFull, RETRY_WITHOUT_STORE)))
            }
            Err(_) => Asked::Here(self.without_store(claim)),
        }
    }

    /// Decides a request that the store took and never answered.
    pub(super) fn after_silence(&self, claim: Claim) -> Taken {
        let wait = self.with_accounts(claim.key, |accounts, id, now| {
            let (terms, account) = accounts.find(id);
            Some(account?.view.as_ref()?.wait_for(&terms.meter, now, claim.cost))
        });
        if wait > Some(claim.longest_wait) && self.sharing.on_outage == OnOutage::Local {
            return Taken::Refused(refusal_for(wait));
        }
        self.without_store(claim)
    }

    fn without_store(&self, Claim { key, cost, longest_wait }: Claim) -> Taken {
        let unavailable = || Refusal::new(Reason::StoreUnavailable, RETRY_WITHOUT_STORE);
        let share = match self.sharing.on_outage {
            OnOutage::Allow => return Taken::Now(Charge::NONE),
            OnOutage::Refuse => return Taken::Refused(unavailable()),
            OnOutage::Local => self.own_share(),
        };
        let ask = Ask { key: self.id_in_share(key), cost, longest_wait: Some(longest_wait) };
        let reporter = self.member().reporter();
        let (taken, delayed) = if reporter.is_shadow() {
            let taken = share.take_without_waiting(ask);
            taken.map_or_else(|no| (Taken::Refused(no), false), |(it, late)| (Taken::Now(it), late))
        } else {
            let taken = share.take(ask);
            let delayed = matches!(taken, Taken::Later(_));
            (taken, delayed)
        };
        if delayed {
            reporter.delayed();
        }
        match taken {
            // The whole limit holds this cost, so a retry can work once the store is back.
            Taken::Refused(no) if no.retry_after().is_none() => Taken::Refused(unavailable()),
            taken => taken,
        }
    }

    /// Pays for the claim from the key's lease.
    pub(super) fn draw(&self, Claim { key, cost, .. }: Claim) -> Option<Charge> {
        self.with_accounts(key, |accounts, id, now| {
            Some(receipt(cost, accounts.find(id).1?.lease.as_mut()?.draw(now, cost)?))
        })
    }
}

/// A wait must end before the request's own deadline.
fn within_timeout(longest_wait: Nanos, request: &Parts) -> Nanos {
    let timeout = (longest_wait > 0).then(|| grpc::timeout(&request.headers)).flatten();
    timeout.map_or(longest_wait, |timeout| longest_wait.min(nanos(timeout).saturating_sub(1)))
}
