//! Taking in the store's answer.

use std::sync::Arc;

use super::account::View;
use super::lease::Delivery;
use super::pending::{Reply, Turn};
use super::terms::Terms;
use super::{Answer, Errand, SharedLimiter, Step};

impl SharedLimiter {
    /// Keeps what the store said of the key, and passes its verdicts on.
    pub(super) fn complete(&self, errand: Errand, answer: &Answer) {
        let Errand { terms, key, steps, callers, .. } = errand;
        let view = View::new(&terms, answer, self.clock.now());
        let peeked = view.as_ref().filter(|_| steps.contains(&Step::Peek));
        let standing = peeked.map(|view| view.standing(&terms.meter, view.received));
        self.with_accounts(key, |accounts, id, now| match accounts.open(id, now) {
            (current, Some(account)) if Arc::ptr_eq(current, &terms) => account.view = view,
            _ => {}
        });

        let takes =
            steps.iter().filter(|step| matches!(step, Step::Take { .. } | Step::Lease { .. }));
        for (step, verdict) in takes.zip(&answer.verdicts) {
            if let Step::Lease { units: ordered, asked } = *step {
                let granted = verdict.at_once.min(ordered);
                self.stock(&terms, key, Delivery { asked, ordered, granted, answer });
            }
        }

        let (mut callers, mut verdicts) = (callers.into_iter(), answer.verdicts.iter());
        for step in steps {
            match step {
                Step::Take { cost, count, .. } => {
                    let Some(verdict) = verdicts.next() else { return };
                    let at_once = (0..verdict.at_once).map(|_| 0);
                    let mut waits = at_once.chain(verdict.delayed.iter().copied());
                    for caller in callers.by_ref().take(count as usize) {
                        let turn = |wait| Turn { cost, at: answer.now.saturating_add(wait), wait };
                        let refused = Reply::Refused { wait: verdict.refused_for };
                        let reply = waits.next().map(turn).map_or(refused, Reply::Granted);
                        if let Err(Reply::Granted(turn)) = caller.send(reply) {
                            self.amend(key, turn.unused());
                        }
                    }
                }
                Step::Lease { .. } => drop(verdicts.next()),
                Step::Peek => {
                    if let Some((caller, standing)) = callers.next().zip(standing) {
                        caller.send(Reply::Standing(standing)).ok();
                    }
                }
                _ => {}
            }
        }
    }

    fn stock(&self, terms: &Arc<Terms>, key: u64, batch: Delivery<'_>) {
        let surplus = self.with_accounts(key, |accounts, id, now| {
            let (current, account) = accounts.open(id, now);
            let account = account.filter(|_| Arc::ptr_eq(current, terms));
            let Some((account, lease_terms)) = account.zip(terms.lease) else {
                return Some(Step::Refund { cost: batch.granted, at: batch.answer.now });
            };
            let lease = account.lease.get_or_insert_default();
            let lapsed = lease.lapse(now);
            lease.receive(&lease_terms, now, batch);
            accounts.lessees.insert(key);
            lapsed
        });
        surplus.inspect(|&step| self.amend(key, step));
    }
}
