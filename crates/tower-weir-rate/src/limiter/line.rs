//! The requests that wait for one key.
//!
//! A waiter is charged only when its turn comes, so one that leaves has nothing to give back, and
//! those behind it move up by themselves.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use tokio::sync::Notify;
use tower_weir_core::{Nanos, Refusal};

use super::{Charge, refusal_for};
use crate::Meter;

#[derive(Default)]
pub(super) struct Line {
    /// By order of arrival.
    waiters: BTreeMap<u64, Arc<Ticket>>,
    /// The sum of the waiters' costs.
    owed: u128,
    /// When the first waiter's turn was last found to be, or when the line began.
    as_of: Nanos,
}

pub(super) struct Ticket {
    pub(super) number: u64,
    pub(super) cost: u64,
    pub(super) deadline: Nanos,
    pub(super) verdict: OnceLock<Result<Charge, Refusal>>,
    /// Rung when there is a verdict, or the holder must look at the time again.
    pub(super) bell: Notify,
}

impl Line {
    pub(super) fn owed(&self) -> u64 {
        self.owed.try_into().unwrap_or(u64::MAX)
    }

    pub(super) fn len(&self) -> usize {
        self.waiters.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiters.is_empty()
    }

    pub(super) fn is_first(&self, ticket: &Ticket) -> bool {
        self.waiters.keys().next() == Some(&ticket.number)
    }

    pub(super) fn join(&mut self, cost: u64, now: Nanos, deadline: Nanos) -> Arc<Ticket> {
        let number = self.waiters.keys().next_back().map_or(0, |last| last + 1);
        let (verdict, bell) = Default::default();
        let ticket = Arc::new(Ticket { number, cost, deadline, verdict, bell });
        self.waiters.insert(number, ticket.clone());
        self.owed += u128::from(cost);
        self.as_of = now;
        ticket
    }

    /// Takes out a ticket that has no verdict yet.
    pub(super) fn leave(&mut self, ticket: &Ticket, now: Nanos) {
        if self.is_first(ticket) {
            self.remove(ticket);
            self.rethink(now);
        } else {
            self.remove(ticket);
        }
    }

    /// The first waiter's turn may have moved, though not into the past.
    pub(super) fn rethink(&mut self, now: Nanos) {
        self.as_of = now;
        self.ring_first();
    }

    /// Gives verdicts to the waiters whose turn has come or never will. Returns the next turn.
    ///
    /// Each is charged as of its turn, not of now, so that late timers do not lower the rate.
    pub(super) fn advance(&mut self, meter: &Meter, state: &mut [u64], now: Nanos) -> Nanos {
        let mut moved = false;
        while let Some(first) = self.waiters.values().next().cloned() {
            let verdict = match meter.turn(state, self.as_of, 0, first.cost) {
                Some(turn) if turn <= now.min(first.deadline) => {
                    meter.charge(state, turn, first.cost);
                    self.as_of = turn;
                    Ok(Charge { cost: first.cost, at: turn })
                }
                Some(turn) if turn <= first.deadline => {
                    if moved {
                        self.ring_first();
                    }
                    return turn;
                }
                turn => Err(refusal_for(turn.map(|turn| turn.saturating_sub(now)))),
            };
            self.remove(&first);
            first.verdict.get_or_init(|| verdict);
            first.bell.notify_one();
            moved = true;
        }
        now
    }

    fn remove(&mut self, ticket: &Ticket) {
        if self.waiters.remove(&ticket.number).is_some() {
            self.owed -= u128::from(ticket.cost);
        }
    }

    fn ring_first(&self) {
        if let Some(first) = self.waiters.values().next() {
            first.bell.notify_one();
        }
    }
}
