//! What one shard's lock guards: its keys' states, and their lines.

use std::collections::BTreeMap;
use std::sync::Arc;

use tower_weir_core::key::KeyId;
use tower_weir_core::table::{KeyCount, Shard};
use tower_weir_core::{Nanos, Refusal};

use super::line::{Line, Ticket};
use super::states::States;
use super::{Ask, Turn, refusal_for};
use crate::algorithm::{Bucket, Price};
use crate::{Meter, Standing};

pub(super) struct Ledger {
    /// The latest time that any caller has brought.
    latest: Nanos,
    states: States,
    /// A copy of the meter, if that is one bucket, and its price for one unit.
    bucket: Option<(Bucket, Price)>,
    lines: BTreeMap<KeyId, Line>,
    meter: Arc<Meter>,
}

impl Ledger {
    pub(super) fn new(meter: Arc<Meter>, census: &Arc<KeyCount>) -> Self {
        let (states, bucket) = (States::new(&meter, census), priced_bucket(&meter));
        Self { latest: 0, states, bucket, lines: BTreeMap::new(), meter }
    }

    /// The clock is read before the lock is taken, so a caller's time may be older than the last.
    #[inline(always)]
    pub(super) fn catch_up(&mut self, now: Nanos) -> Nanos {
        self.latest = self.latest.max(now);
        self.latest
    }

    /// Charges the key if its turn is now.
    #[inline(always)]
    pub(super) fn take(&mut self, key: KeyId, now: Nanos, cost: u64) -> Turn {
        let now = self.catch_up(now);
        if let (Some((bucket, unit)), States::One(states)) = (&self.bucket, &mut self.states)
            && self.lines.is_empty()
            && let Some([word]) = states.touch(key)
        {
            let price = if cost == 1 { Some(*unit) } else { bucket.price(cost) };
            return match price.map(|price| price.pour(bucket.empty_at(*word), now)) {
                Some(Ok(poured)) => {
                    *word = poured;
                    Turn::Now(now)
                }
                Some(Err(by)) => Turn::early(by, bucket.queues()),
                None => Turn::Never,
            };
        }
        self.take_by_meter(key, now, cost)
    }

    #[inline(never)]
    fn take_by_meter(&mut self, key: KeyId, now: Nanos, cost: u64) -> Turn {
        let ahead = self.serve_line(key, now);
        let meter = &*self.meter;
        self.states.ask(key, meter, now, |state| match meter.turn(state, now, ahead, cost) {
            Some(turn) if turn > now => Turn::early(turn - now, meter.longest_wait(None, cost) > 0),
            Some(_) => {
                meter.charge(state, now, cost);
                Turn::Now(now)
            }
            None => Turn::Never,
        })
    }

    /// How long the request would wait, if it may wait that long.
    pub(super) fn wait_for(&mut self, ask: Ask, now: Nanos) -> Result<Nanos, Refusal> {
        let ahead = self.serve_line(ask.key, now);
        let meter = &*self.meter;
        let turn =
            self.states.ask(ask.key, meter, now, |state| meter.turn(state, now, ahead, ask.cost));
        let wait = turn.map(|turn| turn - now);
        let longest = meter.longest_wait(ask.longest_wait, ask.cost);
        wait.filter(|&wait| wait <= longest).ok_or_else(|| refusal_for(wait))
    }

    /// Puts the request at the end of its key's line.
    pub(super) fn join(&mut self, ask: Ask, now: Nanos) -> Arc<Ticket> {
        let deadline = now.saturating_add(self.meter.longest_wait(ask.longest_wait, ask.cost));
        self.lines.entry(ask.key).or_default().join(ask.cost, now, deadline)
    }

    pub(super) fn line_length(&self, key: KeyId) -> usize {
        self.lines.get(&key).map_or(0, Line::len)
    }

    /// Serves the key's line. Gives the next turn in it, and whether that is this ticket's.
    pub(super) fn check(&mut self, key: KeyId, ticket: &Ticket, now: Nanos) -> (Nanos, bool) {
        let next_turn = self.advance(key, now);
        (next_turn, self.lines.get(&key).is_some_and(|line| line.is_first(ticket)))
    }

    /// Takes a waiter out of its line, or gives back the turn that it never used.
    pub(super) fn leave(&mut self, key: KeyId, ticket: &Ticket, now: Nanos) {
        match (ticket.verdict.get(), self.lines.get_mut(&key)) {
            (Some(Ok(charge)), _) => self.refund(key, now, charge.at, charge.cost),
            (None, Some(line)) => {
                line.leave(ticket, now);
                self.advance(key, now);
            }
            _ => {}
        }
    }

    pub(super) fn charge(&mut self, key: KeyId, now: Nanos, cost: u64) {
        let meter = &*self.meter;
        self.states.ask(key, meter, now, |state| meter.charge(state, now, cost));
    }

    pub(super) fn refund(&mut self, key: KeyId, now: Nanos, charged: Nanos, cost: u64) {
        self.amend(key, now, |states, meter| {
            if let Some(state) = states.get(key) {
                meter.refund(state, now, charged, cost);
            }
        });
    }

    pub(super) fn reset(&mut self, key: KeyId, now: Nanos) {
        self.amend(key, now, |states, _| states.remove(key));
    }

    pub(super) fn standing(&mut self, key: KeyId, now: Nanos) -> Standing {
        let ahead = self.serve_line(key, now);
        match (self.states.get(key), &self.bucket) {
            (Some(state), Some((bucket, _))) => Standing::against(bucket, state, now, ahead),
            (Some(state), None) => self.meter.standing(state, now, ahead),
            (None, _) => self.meter.standing(&vec![0; self.meter.words()], now, ahead),
        }
    }

    /// Moves to new limits, keeping what has been counted.
    pub(super) fn change(&mut self, meter: Arc<Meter>, now: Nanos) {
        let now = self.catch_up(now);
        self.serve_every_line(now);
        self.states.convert(&self.meter, &meter, now);
        (self.bucket, self.meter) = (priced_bucket(&meter), meter);
        self.lines.values_mut().for_each(|line| line.rethink(now));
    }

    /// The key's bucket and state, if that is all there is to know about it.
    pub(super) fn lone_word(&mut self, key: KeyId) -> Option<(Bucket, u64)> {
        let (bucket, _) = self.bucket.filter(|_| self.lines.is_empty())?;
        Some((bucket, self.states.get(key).map_or(0, |state| state[0])))
    }

    pub(super) fn set_word(&mut self, key: KeyId, now: Nanos, word: u64) {
        self.states.ask(key, &self.meter, now, |state| state[0] = word);
    }

    /// Changes a key's state in a way that may bring its waiters' turns forward.
    fn amend(&mut self, key: KeyId, now: Nanos, change: impl FnOnce(&mut States, &Meter)) {
        self.advance(key, now);
        change(&mut self.states, &self.meter);
        if let Some(line) = self.lines.get_mut(&key) {
            line.rethink(now);
        }
    }

    /// Serves the key's line, and gives the units that still wait in it.
    #[inline]
    fn serve_line(&mut self, key: KeyId, now: Nanos) -> u64 {
        if self.lines.is_empty() {
            return 0;
        }
        self.advance(key, now);
        self.lines.get(&key).map_or(0, Line::owed)
    }

    fn serve_every_line(&mut self, now: Nanos) {
        for key in self.lines.keys().copied().collect::<Vec<_>>() {
            self.advance(key, now);
        }
    }

    fn advance(&mut self, key: KeyId, now: Nanos) -> Nanos {
        let Some(line) = self.lines.get_mut(&key) else { return now };
        let meter = &*self.meter;
        let next_turn = self.states.ask(key, meter, now, |state| line.advance(meter, state, now));
        if line.is_empty() {
            self.lines.remove(&key);
        }
        next_turn
    }
}

fn priced_bucket(meter: &Meter) -> Option<(Bucket, Price)> {
    let bucket = meter.sole_bucket()?;
    Some((bucket, bucket.price(1)?))
}

impl Shard for Ledger {
    fn sweep(&mut self, now: Nanos) -> usize {
        // A state looks idle just before its waiter is charged, so waiters come first.
        let now = self.catch_up(now);
        self.serve_every_line(now);
        self.states.sweep(&self.meter, now)
    }
}
