//! One key's counts, and the operations on them. The Lua script does the same in Redis.

use std::time::Duration;

use smallvec::{SmallVec, smallvec};
use tower_weir_core::Nanos;

use super::limit_set::LimitSet;
use super::{BatchReply, Op};
use crate::Standing;

/// Every `now` here is a time of the set's meter.
#[derive(Clone)]
pub(super) struct Counts {
    pub(super) words: SmallVec<[u64; 2]>,
    /// The last turn that has been given out, or else the time of the last change.
    queue_end: Nanos,
}

impl Counts {
    pub(super) fn unused(set: &LimitSet) -> Self {
        Self { words: smallvec![0; set.meter.words()], queue_end: 0 }
    }

    /// `None` if the reply does not fit the limits.
    pub(super) fn from_reply(set: &LimitSet, reply: &BatchReply) -> Option<Self> {
        let now = set.meter_time(reply.now);
        let mut words = SmallVec::new();
        for &position in &set.positions {
            set.params[position].write_words(reply.states.get(position)?, now, &mut words)?;
        }
        Some(Self { words, queue_end: now.saturating_add(reply.queue_ends_in) })
    }

    /// The time as of which an operation acts.
    pub(super) fn effective(&self, now: Nanos) -> Nanos {
        now.max(self.queue_end)
    }

    /// The same use under other limits, as if they had applied since the last change.
    pub(super) fn convert(&self, old: &LimitSet, new: &LimitSet) -> Self {
        let mut converted = Self { queue_end: self.queue_end, ..Self::unused(new) };
        new.meter.inherit(&mut converted.words, &old.meter, &self.words, self.queue_end);
        converted
    }

    pub(super) fn is_idle(&self, set: &LimitSet, now: Nanos) -> bool {
        self.queue_end <= now && set.meter.is_idle(&self.words, now)
    }

    /// How long `cost` would have to wait, if it could ever go.
    pub(super) fn wait_for(&self, set: &LimitSet, now: Nanos, cost: u64) -> Option<Nanos> {
        Some(set.meter.ready_at(&self.words, self.effective(now), 0, cost)? - now)
    }

    pub(super) fn standing(&self, set: &LimitSet, now: Nanos) -> Standing {
        let standing = set.meter.standing(&self.words, self.effective(now), 0);
        if self.queue_end <= now {
            return standing;
        }
        let more_in = Duration::from_nanos(self.wait_for(set, now, 1).unwrap_or(0));
        Standing { remaining: 0, more_in, ..standing }
    }

    /// Counts `cost` as of `turn`, or of the queue's end if that is later.
    pub(super) fn charge(&mut self, set: &LimitSet, turn: Nanos, cost: u64) {
        self.queue_end = self.effective(turn);
        set.meter.charge(&mut self.words, self.queue_end, cost);
    }

    /// Runs an operation that needs no reply, and ignores any other.
    pub(super) fn apply(&mut self, set: &LimitSet, now: Nanos, op: Op) {
        match op {
            Op::Charge { cost } => self.charge(set, now, cost),
            Op::Cancel { at, .. } if set.meter_time(at) < self.queue_end => {}
            Op::Refund { cost, at } | Op::Cancel { cost, at } => {
                set.meter.refund(&mut self.words, now, set.meter_time(at), cost);
            }
            Op::Import { limit, units, at } => {
                self.queue_end = self.effective(now);
                let at = set.meter_time(at).min(self.queue_end);
                for index in (0..set.positions.len()).filter(|&it| set.positions[it] == limit) {
                    set.meter.import(index, &mut self.words, now, at, units as f64);
                }
            }
            Op::Reset => *self = Self::unused(set),
            Op::Take { .. } | Op::Prefetch { .. } | Op::Peek | Op::ReadLimits => {}
        }
    }
}
