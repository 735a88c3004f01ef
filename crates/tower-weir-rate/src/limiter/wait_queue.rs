//! The first-in, first-out queue of requests that wait for one key.
//!
//! A waiter is charged only when it is admitted. So one that leaves has nothing to refund, and
//! those behind it move up by themselves.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use tokio::sync::Notify;
use tower_weir_core::{Nanos, Refusal};

use super::{Receipt, refusal_for};
use crate::Meter;

#[derive(Default)]
pub(super) struct WaitQueue {
    /// By sequence number. It is a map so that a waiter can leave from the middle.
    nodes: BTreeMap<u64, Arc<WaitNode>>,
    /// The sum of the waiters' costs.
    units: u128,
    /// The first waiter cannot be admitted as of any time before this.
    not_before: Nanos,
}

/// What a [`Waiter`](super::Waiter) and its queue share.
pub(super) struct WaitNode {
    sequence: u64,
    cost: u64,
    pub(super) deadline: Nanos,
    pub(super) verdict: OnceLock<Result<Receipt, Refusal>>,
    /// Notified when there is a verdict, or the waiter must set its timer again.
    pub(super) changed: Notify,
}

impl WaitQueue {
    pub(super) fn units(&self) -> u64 {
        self.units.try_into().unwrap_or(u64::MAX)
    }

    pub(super) fn len(&self) -> usize {
        self.nodes.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    pub(super) fn is_first(&self, node: &WaitNode) -> bool {
        self.nodes.keys().next() == Some(&node.sequence)
    }

    pub(super) fn push(&mut self, cost: u64, now: Nanos, deadline: Nanos) -> Arc<WaitNode> {
        let sequence = self.nodes.keys().next_back().map_or(0, |last| last + 1);
        let node =
            WaitNode { sequence, cost, deadline, verdict: OnceLock::new(), changed: Notify::new() };
        self.units += u128::from(cost);
        self.not_before = now;
        self.nodes.entry(sequence).or_insert(Arc::new(node)).clone()
    }

    /// Removes a waiter that has no verdict yet.
    pub(super) fn cancel(&mut self, node: &WaitNode, now: Nanos) {
        let was_first = self.is_first(node);
        self.remove(node);
        if was_first {
            self.reschedule(now);
        }
    }

    /// Has the first waiter work out again when it is due, which will be `now` or later.
    pub(super) fn reschedule(&mut self, now: Nanos) {
        self.not_before = now;
        self.notify_first();
    }

    /// Admits the waiters that are due, and refuses those that cannot be by their deadline.
    /// Returns when the next one is due.
    ///
    /// Each is charged as of when it was due, not of now, so that late timers do not lower the rate.
    pub(super) fn serve(&mut self, meter: &Meter, state: &mut [u64], now: Nanos) -> Nanos {
        let mut first_is_new = false;
        while let Some(first) = self.nodes.values().next().cloned() {
            let verdict = match meter.ready_at(state, self.not_before, 0, first.cost) {
                Some(due) if due <= now.min(first.deadline) => {
                    meter.charge(state, due, first.cost);
                    self.not_before = due;
                    Ok(Receipt { cost: first.cost, at: due })
                }
                Some(due) if due <= first.deadline => {
                    if first_is_new {
                        self.notify_first();
                    }
                    return due;
                }
                due => Err(refusal_for(due.map(|due| due.saturating_sub(now)))),
            };
            self.remove(&first);
            first.verdict.get_or_init(|| verdict);
            first.changed.notify_one();
            first_is_new = true;
        }
        now
    }

    fn remove(&mut self, node: &WaitNode) {
        if self.nodes.remove(&node.sequence).is_some() {
            self.units -= u128::from(node.cost);
        }
    }

    fn notify_first(&self) {
        if let Some(first) = self.nodes.values().next() {
            first.changed.notify_one();
        }
    }
}
