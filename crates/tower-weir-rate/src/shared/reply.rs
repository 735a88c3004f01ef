//! Taking in a store's reply to a batch, and passing each caller its part.

use std::sync::{Arc, Weak};

use tower_weir_core::Nanos;

use super::counts::Counts;
use super::key_state::Cached;
use super::lease::Grant;
use super::limit_set::LimitSet;
use super::limiter::{State, WhichLimits};
use super::{Batch, BatchReply, LimitParams, Op, SharedLimiter};
use crate::limiter::Receipt;

/// Who takes in the reply to a batch. It holds them weakly, since a limiter owns its store.
pub(super) struct ReplyTo {
    pub(super) sender: Weak<SharedLimiter>,
    pub(super) state: Weak<State>,
}

impl ReplyTo {
    /// The limiter that sent the batch or, if a reload has dropped it, the one that has its keys.
    pub(super) fn limiter(&self) -> Option<Arc<SharedLimiter>> {
        self.sender.upgrade().or_else(|| self.state.upgrade()?.maintenance.active_limiter())
    }
}

/// What became of one caller's request. A closed channel means that no one knows.
pub(super) enum Reply {
    Granted(Turn),
    Refused { retry_after: Nanos },
    Read(Box<Reading>),
    NotRun,
}

/// A charge at the Unix time `at`, which is `wait` from when it was granted.
#[derive(Clone, Copy)]
pub(super) struct Turn {
    pub(super) cost: u64,
    pub(super) at: Nanos,
    pub(super) wait: Nanos,
}

/// A key as the store has it.
pub(super) struct Reading {
    pub(super) counts: Counts,
    /// The store's time, as the meter's.
    pub(super) time: Nanos,
    pub(super) own_limits: Vec<LimitParams>,
}

impl Turn {
    pub(super) fn receipt(self) -> Receipt {
        Receipt { cost: self.cost, at: self.at }
    }

    pub(super) fn give_back(self) -> Op {
        let Self { cost, at, wait } = self;
        if wait == 0 { Op::Refund { cost, at } } else { Op::Cancel { cost, at } }
    }
}

impl SharedLimiter {
    /// `counts` are the key's after the batch, unless the reply made no sense.
    pub(super) fn on_reply(&self, batch: Batch, reply: &BatchReply, counts: Option<Counts>) {
        let Batch { set, key, ops, callers, .. } = batch;
        let Some(counts) = counts else { return };
        let time = set.meter_time(reply.now);
        self.with_key(key, WhichLimits::Unchanged(&set), |state, now| {
            // Counts that hold a debt know more than the store does.
            if state.debt.is_none() && state.set.counts_like(&set) {
                let counts = counts.clone();
                state.cached = Cached {
                    counts,
                    received: now,
                    received_in_meter_time: time,
                    is_estimate: false,
                };
            }
        });

        // Grants come first, so that a caller who is refused below can spend them.
        let takes = ops.iter().filter(|op| matches!(op, Op::Take { .. } | Op::Prefetch { .. }));
        for (op, result) in takes.zip(&reply.takes) {
            if let Op::Prefetch { units: requested, sent } = *op {
                // The store read its clock after `sent`, so the window ends no sooner than this.
                let window_left = set.meter.window_end(time).map(|end| end - time);
                let window_end = window_left.map_or(Nanos::MAX, |left| sent.saturating_add(left));
                let granted = result.at_once.min(requested);
                self.add_to_lease(
                    key,
                    &set,
                    Grant { requested, granted, charged_at: reply.now, window_end },
                );
            }
        }

        let mut callers = callers.into_iter();
        let mut results = reply.takes.iter();
        for op in ops {
            let its_callers = callers.by_ref().take(op.callers());
            match op {
                Op::Take { cost, .. } => {
                    let Some(result) = results.next() else { return };
                    let at_once = (0..result.at_once).map(|_| 0);
                    let mut waits = at_once.chain(result.delays.iter().copied());
                    for caller in its_callers {
                        let turn = |wait| Turn { cost, at: reply.now.saturating_add(wait), wait };
                        let refused = Reply::Refused { retry_after: result.retry_after };
                        let its_reply = waits.next().map(turn).map_or(refused, Reply::Granted);
                        if let Err(Reply::Granted(turn)) = caller.send(its_reply) {
                            self.update(key, turn.give_back());
                        }
                    }
                }
                Op::Prefetch { .. } => _ = results.next(),
                Op::Peek | Op::ReadLimits => {
                    for caller in its_callers {
                        let own_limits = reply.own_limits.clone();
                        let reading = Reading { counts: counts.clone(), time, own_limits };
                        _ = caller.send(Reply::Read(Box::new(reading)));
                    }
                }
                Op::Charge { .. }
                | Op::Refund { .. }
                | Op::Cancel { .. }
                | Op::Import { .. }
                | Op::Reset => {}
            }
        }
    }

    fn add_to_lease(&self, key: u64, set: &LimitSet, grant: Grant) {
        self.with_key(key, WhichLimits::Last, |state, now| {
            state.expire_lease(now);
            if state.set.counts_like(set) {
                state.lease.get_or_insert_default().receive(&set.lease, now, grant);
            } else {
                state.defer(Op::Refund { cost: grant.granted, at: grant.charged_at });
            }
        });
    }

    pub(super) fn on_not_run(&self, batch: Batch) {
        let is_owed = |op: &Op| op.callers() == 0 && !matches!(op, Op::Prefetch { .. });
        for op in batch.ops.into_iter().filter(is_owed) {
            self.with_key(batch.key, WhichLimits::Last, |state, _| state.defer(op));
        }
        for caller in batch.callers {
            _ = caller.send(Reply::NotRun);
        }
    }
}
