//! One plan's limits, shared: its parts, and all that is done to it other than admitting.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::sync::oneshot;
use tower_weir_core::key::{Key, KeyId};
use tower_weir_core::table::KeyTable;
use tower_weir_core::{BuildError, Clock, Nanos, Refusal, RequestHead};

use super::account::{Account, Accounts};
use super::outage::Share;
use super::pending::{Reply, store_time};
use super::terms::Terms;
use super::{Digest, Member, OnOutage, Question, Sharing, Step, Store};
use crate::limiter::Receipt;
use crate::limiter::{Bounds, Limiter};
use crate::{Limits, Standing, Usage};

/// How long a view is enough to refuse on. Another instance's refund or reset shows after that.
const TRUST: Nanos = 1_000_000_000;
const TRUST_AMID_REFUNDS: Nanos = 50_000_000;

/// What the plans of a shared layer have in common.
pub(crate) struct Setup {
    pub(crate) sharing: Sharing,
    pub(crate) member: Arc<Member>,
    pub(crate) max_keys: Option<usize>,
    pub(crate) queue: usize,
    /// Whether costs are corrected after the response.
    pub(crate) settles: bool,
}

pub(crate) struct SharedLimiter {
    pub(super) sharing: Sharing,
    member: Arc<Member>,
    digest: Digest,
    /// The one key, if the layer has no keys.
    everyone: Option<u64>,
    accounts: KeyTable<Accounts>,
    share: Share,
    changing: parking_lot::Mutex<()>,
    pub(super) clock: Clock,
    pub(super) trust: Nanos,
    pub(super) waiting: AtomicUsize,
    pub(super) most_waiting: usize,
}

impl SharedLimiter {
    /// The store keeps the counts, so only what an outage needs is taken over from `old`.
    pub(crate) fn replacing(
        old: Option<&Arc<Self>>,
        setup: &Setup,
        plan: Option<&str>,
        limits: &Limits,
    ) -> Arc<Self> {
        let Setup { sharing, member, max_keys, queue, settles } = setup;
        let (clock, digest) = (member.reporter().clock(), Digest::new(member.rule(), plan));
        let share = Share::new(limits.clone(), member.instances(), |share| {
            let bounds = Bounds { max_keys: *max_keys, max_queue: *queue };
            Limiter::replacing(old.map(|old| old.share.limiter()), share, bounds, clock)
        });
        share.limiter().activate();
        let limiter = Arc::new_cyclic(|owner| {
            let old = old.filter(|old| old.everyone.is_none() == max_keys.is_some());
            let former = old.map(|old| old.terms());
            let (rule, limits) = (member.rule(), limits.clone());
            let terms = Terms::new(owner.clone(), rule, limits, sharing.leased, former.as_deref());
            let (terms, most_keys) = (Arc::new(terms), max_keys.unwrap_or(1));
            let accounts = match old.zip(former) {
                Some((old, former)) => {
                    let accounts = old.accounts.take(|n| Accounts::new(former.clone(), n));
                    accounts.set_max_keys(most_keys);
                    accounts.for_each(old.change_to(terms));
                    accounts
                }
                None => KeyTable::new(most_keys, |n| Accounts::new(terms.clone(), n)),
            };
            Self {
                sharing: sharing.clone(),
                member: member.clone(),
                everyone: max_keys.is_none().then(|| digest.finish()),
                digest,
                accounts,
                share,
                changing: Default::default(),
                clock: clock.clone(),
                trust: if sharing.leased || *settles { TRUST_AMID_REFUNDS } else { TRUST },
                waiting: 0.into(),
                most_waiting: *queue,
            }
        });
        if sharing.leased {
            member.add_lessee(&limiter);
        }
        limiter
    }

    #[inline]
    pub(crate) fn key_in(
        &self,
        request: &RequestHead<'_>,
        key: Option<&Key>,
    ) -> Result<u64, Refusal> {
        let Some(key) = key else { return Ok(self.key_of(&())) };
        let mut digest = self.digest.clone();
        key.write(request, &mut digest)?;
        Ok(digest.finish())
    }

    pub(crate) fn key_of(&self, value: &(impl Hash + ?Sized)) -> u64 {
        self.everyone.unwrap_or_else(|| self.digest.of(value))
    }

    pub(super) fn give_back_lapsed(&self) {
        let now = self.clock.now();
        self.accounts.for_each(|accounts| give_back(&*self.sharing.store, accounts, now));
    }

    fn terms(&self) -> Arc<Terms> {
        self.with_accounts(0, |accounts, _, _| accounts.terms.clone())
    }

    /// What moves accounts of this limiter's to `terms`.
    fn change_to(&self, terms: Arc<Terms>) -> impl Fn(&mut Accounts) + use<> {
        let (store, now) = (self.sharing.store.clone(), self.clock.now());
        move |accounts| {
            give_back(&*store, accounts, Nanos::MAX);
            accounts.change(terms.clone(), now);
        }
    }

    /// Charges or refunds the difference between what was charged and the true cost.
    pub(crate) fn settle(&self, key: u64, charge: Receipt, cost: u64) {
        match (charge.cost.checked_sub(cost), store_time(charge)) {
            (None, _) => self.charge(key, cost - charge.cost),
            (Some(0), _) => {}
            (Some(cost), Some(at)) => self.amend(key, Step::Refund { cost, at }),
            (Some(_), None) => {
                self.share.limiter().settle(self.id_in_share(key), charge, cost);
            }
        }
    }

    /// Counts `cost` whether or not it fits.
    pub(crate) fn charge(&self, key: u64, cost: u64) {
        if cost > 0 {
            self.amend(key, Step::Charge { cost });
        }
    }

    pub(crate) fn reset(&self, key: u64) {
        self.share.limiter().reset(self.id_in_share(key));
        self.amend(key, Step::Reset);
    }

    /// Changes the key's count in the background.
    pub(super) fn amend(&self, key: u64, step: Step) {
        let terms = self.with_accounts(key, |accounts, id, now| {
            let (terms, account) = accounts.find(id);
            let Some(Account { view, lease }) = account else { return Some(terms.clone()) };
            if let (Step::Refund { cost, at }, Some(lease)) = (step, &mut *lease)
                && lease.put_back(now, at, cost)
            {
                return None;
            }
            // The store is about to forget that the stock was paid for.
            lease.take_if(|_| step == Step::Reset);
            view.iter_mut().for_each(|view| view.foresee(terms, now, step));
            Some(terms.clone())
        });
        if let (Some(false), Step::Charge { cost }) =
            (terms.map(|terms| tell(&*self.sharing.store, &terms, key, step)), step)
        {
            let share = self.own_share();
            share.charge(self.id_in_share(key), cost);
        }
    }

    /// Where the key stands, as far as this instance has heard.
    pub(crate) fn standing(&self, key: u64) -> Standing {
        let heard = self.with_accounts(key, |accounts, id, now| {
            let (terms, account) = accounts.find(id);
            let known = account.and_then(|account| account.standing(&terms.meter, now));
            known.unwrap_or_else(|| terms.meter.standing(&terms.unused, 0, 0))
        });
        if self.sharing.on_outage != OnOutage::Local || self.sharing.store.reaches(key) {
            return heard;
        }
        let share = self.own_share();
        let own = share.standing(self.id_in_share(key)).0;
        if heard.remaining == 0 { heard } else { own }
    }

    /// Where the key stands in the store, or `None` if the store does not answer.
    pub(crate) async fn fetch(&self, key: u64) -> Option<Standing> {
        let terms = self.terms();
        if terms.shapes.is_empty() {
            return Some(self.standing(key));
        }
        let (caller, reply) = oneshot::channel();
        let question = Question { terms: &terms, key, step: Step::Peek, caller: Some(caller) };
        self.sharing.store.ask(question).ok()?;
        if let Ok(Reply::Standing(standing)) = reply.await { Some(standing) } else { None }
    }

    /// What the key has used in the store, or `None` if the store does not answer.
    pub(crate) async fn usage(&self, key: u64) -> Option<Vec<Usage>> {
        self.fetch(key).await?;
        self.with_accounts(key, |accounts, id, now| {
            let (terms, account) = accounts.find(id);
            Some(match account.and_then(|account| account.view.as_ref()) {
                Some(view) => view.usage(&terms.meter, now),
                None => terms.meter.usage(&terms.unused, 0),
            })
        })
    }

    /// How long `cost` would have to wait, as far as this instance has heard.
    pub(crate) fn wait_for(&self, key: u64, cost: u64) -> Option<Nanos> {
        self.with_accounts(key, |accounts, id, now| {
            let (terms, account) = accounts.find(id);
            let view = account.and_then(|account| account.view.as_ref());
            terms.holds(cost).then(|| view.map_or(0, |view| view.wait_for(&terms.meter, now, cost)))
        })
    }

    pub(crate) fn limits(&self) -> Limits {
        self.terms().meter.limits().clone()
    }

    /// Changes the limits.
    pub(crate) fn set_limits(self: &Arc<Self>, limits: &Limits) -> Result<(), BuildError> {
        self.sharing.check(limits)?;
        let _one_at_a_time = self.changing.lock();
        let (owner, rule) = (Arc::downgrade(self), self.member.rule());
        let former = self.terms();
        let terms = Terms::new(owner, rule, limits.clone(), self.sharing.leased, Some(&former));
        self.accounts.for_each(self.change_to(Arc::new(terms)));
        self.share.set_limits(limits.clone());
        Ok(())
    }

    #[inline]
    pub(crate) fn member(&self) -> &Arc<Member> {
        &self.member
    }

    pub(crate) fn keys(&self) -> Option<u64> {
        self.share.limiter().keys().map(|in_share| in_share.max(self.accounts.keys() as u64))
    }

    pub(crate) fn waiting(&self) -> u64 {
        self.waiting.load(Relaxed) as u64 + self.share.limiter().waiting()
    }

    pub(super) fn own_share(&self) -> &Limiter {
        self.share.among(self.member.instances())
    }

    pub(super) fn id_in_share(&self, key: u64) -> KeyId {
        if self.everyone.is_some() { KeyId::EVERYONE } else { KeyId::of(&key) }
    }

    /// Anyone can work a digest out, so it is hashed again before it picks a place in the table.
    #[inline(always)]
    pub(super) fn with_accounts<T>(
        &self,
        key: u64,
        act: impl FnOnce(&mut Accounts, KeyId, Nanos) -> T,
    ) -> T {
        let (id, now) = (KeyId::of(&key), self.clock.now());
        self.accounts.with(id, now, |accounts| act(accounts, id, now))
    }
}

/// Sends a step that no one waits for, and says whether the store took it.
fn tell(store: &dyn Store, terms: &Arc<Terms>, key: u64, step: Step) -> bool {
    terms.shapes.is_empty() || store.ask(Question { terms, key, step, caller: None }).is_ok()
}

fn give_back(store: &dyn Store, accounts: &mut Accounts, now: Nanos) {
    accounts.lapse(now, |terms, key, step| _ = tell(store, terms, key, step));
}

impl Drop for SharedLimiter {
    fn drop(&mut self) {
        self.accounts.for_each(|accounts| give_back(&*self.sharing.store, accounts, Nanos::MAX));
    }
}

impl fmt::Debug for SharedLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SharedLimiter").field(&self.sharing).finish()
    }
}
