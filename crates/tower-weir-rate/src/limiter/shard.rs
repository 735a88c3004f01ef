//! What one of the limiter's locks guards: some keys' states, and their wait queues.

use std::collections::BTreeMap;
use std::sync::Arc;

use tower_weir_core::key::KeyId;
use tower_weir_core::table::{KeyCount, Shard};
use tower_weir_core::{Clock, Nanos, Refusal};

use super::states::States;
use super::wait_queue::{WaitNode, WaitQueue};
use super::{Acquire, Receipt, refusal_for};
use crate::algorithm::{Attempt, Gcra};
use crate::{Limits, Meter, Standing};

pub(super) struct LimiterShard {
    /// The latest time that any caller has passed in.
    latest: Nanos,
    /// The generation of the limiter whose meter `states` has.
    generation: u64,
    /// Only keys that have waiters have a queue.
    queues: BTreeMap<KeyId, WaitQueue>,
    states: States,
    clock: Clock,
}

/// One key's state at one moment, for reading.
#[derive(Clone, Copy)]
pub(super) struct KeyView<'a> {
    pub(super) meter: &'a Meter,
    pub(super) state: &'a [u64],
    pub(super) now: Nanos,
    /// The units that are waiting in its queue.
    ahead: u64,
}

impl KeyView<'_> {
    pub(super) fn standing(self) -> Standing {
        self.meter.standing(self.state, self.now, self.ahead)
    }

    /// How long a new request would wait, if it could ever be admitted.
    pub(super) fn wait_for(self, cost: u64) -> Option<Nanos> {
        Some(self.meter.ready_at(self.state, self.now, self.ahead, cost)? - self.now)
    }
}

impl LimiterShard {
    pub(super) fn new(meter: Arc<Meter>, clock: Clock, count: &Arc<KeyCount>) -> Self {
        let states = States::new(meter, count);
        Self { latest: 0, generation: 0, queues: BTreeMap::new(), states, clock }
    }

    #[inline]
    pub(super) fn generation(&self) -> u64 {
        self.generation
    }

    pub(super) fn limits(&self) -> &Limits {
        self.states.meter().limits()
    }

    pub(super) fn own_limits(&mut self, key: KeyId) -> Option<Limits> {
        self.states.own_limits(key)
    }

    /// Returns the time to use in place of `now`. Callers read the clock before they take the
    /// lock, so their times can arrive out of order, and the algorithms need them in order.
    #[inline]
    pub(super) fn advance_time(&mut self, now: Nanos) -> Nanos {
        self.latest = self.latest.max(now);
        self.latest
    }

    /// Charges the key if it may be admitted now.
    #[inline]
    pub(super) fn try_acquire(&mut self, request: Acquire<'_>, now: Nanos) -> Attempt {
        let Acquire { key, cost, limits, .. } = request;
        let now = self.advance_time(now);
        if self.queues.is_empty()
            && let Some(attempt) = self.states.try_known_key(key, limits, now, cost)
        {
            return attempt;
        }
        self.try_any_key(key, limits, now, cost)
    }

    #[inline(never)]
    fn try_any_key(&mut self, key: KeyId, own: Option<&Limits>, now: Nanos, cost: u64) -> Attempt {
        self.assign(key, own, now);
        let ahead = self.units_waiting(key, now);
        self.states.update(key, now, |meter, state| meter.try_acquire(state, now, ahead, cost))
    }

    /// Judges the request by `limits`, which the shard no longer has, and charges it as usual.
    pub(super) fn try_acquire_under(
        &mut self,
        limits: &Limits,
        Acquire { key, cost, .. }: Acquire<'_>,
        now: Nanos,
    ) -> Attempt {
        let attempt = self.inspect(key, Some(limits), now, |key| {
            key.meter.try_acquire(&mut key.state.to_vec(), now, key.ahead, cost)
        });
        if let Attempt::Charged(_) = attempt {
            self.charge(key, now, cost);
        }
        attempt
    }

    /// How long the request would wait, or its refusal if that is longer than it may.
    pub(super) fn acceptable_wait(
        &mut self,
        request: Acquire<'_>,
        now: Nanos,
    ) -> Result<Nanos, Refusal> {
        self.assign(request.key, request.limits, now);
        let wait = self.inspect(request.key, None, now, |key| key.wait_for(request.cost));
        wait.filter(|&wait| wait <= self.max_wait(request)).ok_or_else(|| refusal_for(wait))
    }

    /// Puts the request at the back of its key's queue.
    pub(super) fn enqueue(&mut self, request: Acquire<'_>, now: Nanos) -> Arc<WaitNode> {
        let deadline = now.saturating_add(self.max_wait(request));
        self.queues.entry(request.key).or_default().push(request.cost, now, deadline)
    }

    pub(super) fn queue_length(&self, key: KeyId) -> usize {
        self.queues.get(&key).map_or(0, WaitQueue::len)
    }

    pub(super) fn is_first(&self, key: KeyId, node: &WaitNode) -> bool {
        self.queues.get(&key).is_some_and(|queue| queue.is_first(node))
    }

    /// Takes a waiter out of its queue, or refunds it if it was admitted and never found out.
    pub(super) fn cancel(&mut self, key: KeyId, node: &WaitNode, now: Nanos) {
        match (node.verdict.get(), self.queues.get_mut(&key)) {
            (Some(&Ok(receipt)), _) => self.refund(key, now, receipt),
            (None, Some(queue)) => {
                queue.cancel(node, now);
                self.serve_queue(key, now);
            }
            _ => {}
        }
    }

    pub(super) fn charge(&mut self, key: KeyId, now: Nanos, cost: u64) {
        self.states.update(key, now, |meter, state| meter.charge(state, now, cost));
    }

    pub(super) fn refund(&mut self, key: KeyId, now: Nanos, Receipt { cost, at }: Receipt) {
        self.amend(key, now, |states| {
            states.with(key, |meter, state| meter.refund(state, now, at, cost));
        });
    }

    pub(super) fn reset(&mut self, key: KeyId, now: Nanos) {
        self.amend(key, now, |states| states.reset(key));
    }

    /// Shows `read` the key as it would be under `limits`, or else under those that it last had.
    pub(super) fn inspect<T>(
        &mut self,
        key: KeyId,
        limits: Option<&Limits>,
        now: Nanos,
        read: impl FnOnce(KeyView<'_>) -> T,
    ) -> T {
        let ahead = self.units_waiting(key, now);
        let Some(limits) = limits else {
            return self
                .states
                .with(key, |meter, state| read(KeyView { meter, state, now, ahead }));
        };
        let meter = &self.states.meter().with_limits(limits.clone());
        read(KeyView { meter, state: &self.states.converted(key, meter, now), now, ahead })
    }

    /// Moves to a limiter's meter, keeping what has been counted.
    pub(super) fn set_meter(&mut self, meter: Arc<Meter>, generation: u64, now: Nanos) {
        self.generation = generation;
        if meter.limits() == self.limits() {
            return;
        }
        let now = self.advance_time(now);
        self.serve_every_queue(now);
        self.states.set_meter(meter, now);
        for queue in self.queues.values_mut() {
            queue.reschedule(now);
        }
    }

    /// The key's GCRA and its one word of state, if those are all that the fast path would need.
    pub(super) fn sole_word(&mut self, key: KeyId) -> Option<(Gcra, u64)> {
        let gcra = self.states.meter().sole_gcra().filter(|_| self.queues.is_empty())?;
        Some((gcra, self.states.with(key, |_, state| state[0])))
    }

    pub(super) fn set_word(&mut self, key: KeyId, now: Nanos, word: u64) {
        self.states.update(key, now, |_, state| state[0] = word);
    }

    /// Admits the key's waiters that are due. Returns when the next one will be.
    pub(super) fn serve_queue(&mut self, key: KeyId, now: Nanos) -> Nanos {
        let Some(queue) = self.queues.get_mut(&key) else { return now };
        let next_due = self.states.update(key, now, |meter, state| queue.serve(meter, state, now));
        if queue.is_empty() {
            self.queues.remove(&key);
        }
        next_due
    }

    fn serve_every_queue(&mut self, now: Nanos) {
        for key in self.queues.keys().copied().collect::<Vec<_>>() {
            self.serve_queue(key, now);
        }
    }

    /// The units still in the key's queue, once those that are due have been admitted.
    fn units_waiting(&mut self, key: KeyId, now: Nanos) -> u64 {
        if self.queues.is_empty() {
            return 0;
        }
        self.serve_queue(key, now);
        self.queues.get(&key).map_or(0, WaitQueue::units)
    }

    fn max_wait(&mut self, request: Acquire<'_>) -> Nanos {
        self.states.with(request.key, |meter, _| meter.max_wait(request.max_wait, request.cost))
    }

    /// Gives the key its own limits, or with `None` the shard's.
    fn assign(&mut self, key: KeyId, own: Option<&Limits>, now: Nanos) {
        if !self.states.has_limits(key, own) {
            self.amend(key, now, |states| states.assign(key, own, now));
        }
    }

    /// Makes a change to a key's state that may move its waiters' admission times.
    fn amend(&mut self, key: KeyId, now: Nanos, change: impl FnOnce(&mut States)) {
        self.serve_queue(key, now);
        change(&mut self.states);
        if let Some(queue) = self.queues.get_mut(&key) {
            queue.reschedule(now);
        }
    }
}

impl Shard for LimiterShard {
    fn empty_copy(&self) -> Self {
        let mut states = self.states.empty_copy();
        states.set_date(self.clock.unix_start());
        Self { queues: BTreeMap::new(), states, clock: self.clock.clone(), ..*self }
    }

    fn sweep(&mut self, now: Nanos) -> usize {
        // A key whose waiter is due but not yet charged would look idle, so waiters go first.
        let now = self.advance_time(now);
        self.serve_every_queue(now);
        self.states.set_date(self.clock.unix_start());
        self.states.sweep(now)
    }
}
