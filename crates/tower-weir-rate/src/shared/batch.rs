//! Requests to a store, and their gathering into one batch for each key.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;
use tokio::sync::oneshot;

use super::counts::Counts;
use super::limit_set::LimitSet;
use super::reply::{Reply, ReplyTo};
use super::{BatchReply, LimitParams, Op};

/// A batch takes no more requests than this, so that none holds the store up for long.
const MAX_REQUESTS: usize = 4_096;

/// One operation on one key, on its way into a [`Batcher`].
pub struct StoreRequest<'a> {
    pub(super) reply_to: &'a Arc<ReplyTo>,
    pub(super) set: Arc<LimitSet>,
    pub(super) key: u64,
    pub(super) op: Op,
    /// There is one for each operation that takes or reads, other than a prefetch.
    pub(super) caller: Option<oneshot::Sender<Reply>>,
}

impl StoreRequest<'_> {
    /// The [`Digest`](super::Digest) of the rule, the plan and the key's value.
    pub fn key(&self) -> u64 {
        self.key
    }

    /// Whether someone waits for the reply.
    pub fn is_awaited(&self) -> bool {
        self.caller.is_some()
    }
}

/// The operations on one key, to run in order and atomically.
///
/// The store calls [`complete`](Self::complete) or [`not_run`](Self::not_run), holding no lock of
/// its own, since either may submit more. If it does not know whether the batch ran, it drops it.
pub struct Batch {
    reply_to: Arc<ReplyTo>,
    pub(super) set: Arc<LimitSet>,
    pub(super) key: u64,
    pub(super) ops: SmallVec<[Op; 1]>,
    pub(super) callers: SmallVec<[oneshot::Sender<Reply>; 1]>,
    requests: usize,
    repeats_a_key: bool,
}

impl Batch {
    /// The name of the shared limit.
    pub fn rule(&self) -> &str {
        &self.set.rule
    }

    /// The [`Digest`](super::Digest) of the rule, the plan and the key's value.
    pub fn key(&self) -> u64 {
        self.key
    }

    /// The key's limits, no two alike.
    pub fn params(&self) -> &[LimitParams] {
        &self.set.params
    }

    /// Whether a request brought those limits, which the store must then remember.
    pub fn has_own_limits(&self) -> bool {
        self.set.is_own
    }

    /// What to do.
    pub fn ops(&self) -> &[Op] {
        &self.ops
    }

    /// How many requests went into it.
    pub fn requests(&self) -> usize {
        self.requests
    }

    /// Whether an earlier batch from the same [`Batcher::take`] has the same key.
    pub fn repeats_a_key(&self) -> bool {
        self.repeats_a_key
    }

    /// Hands out the store's reply.
    pub fn complete(self, reply: &BatchReply) {
        let counts = Counts::from_reply(&self.set, reply);
        self.complete_with(reply, counts);
    }

    pub(super) fn complete_with(self, reply: &BatchReply, counts: Option<Counts>) {
        if let Some(limiter) = self.reply_to.limiter() {
            limiter.on_reply(self, reply, counts);
        }
    }

    /// Says that it surely did not run, so that its charges can be made later.
    pub fn not_run(self) {
        if let Some(limiter) = self.reply_to.limiter() {
            limiter.on_not_run(self);
        }
    }

    fn push(&mut self, op: Op, caller: Option<oneshot::Sender<Reply>>) {
        self.requests += 1;
        self.callers.extend(caller);
        if !self.ops.last_mut().is_some_and(|last| last.absorb(op)) {
            self.ops.push(op);
        }
    }

    /// Takes out the takes and reads whose callers have left. Says whether any operation remains.
    fn drop_abandoned(&mut self) -> bool {
        if !self.callers.iter().any(oneshot::Sender::is_closed) {
            return true;
        }
        let mut callers = std::mem::take(&mut self.callers).into_iter();
        let staying = &mut self.callers;
        self.ops.retain(|op| {
            let before = staying.len();
            let awaiting = op.callers();
            staying.extend(callers.by_ref().take(awaiting).filter(|it| !it.is_closed()));
            if let Op::Take { count, .. } = op {
                *count = (staying.len() - before) as u64;
            }
            awaiting == 0 || staying.len() > before
        });
        !self.ops.is_empty()
    }
}

impl Op {
    /// How many callers wait for its result.
    pub(super) fn callers(self) -> usize {
        match self {
            Self::Take { count, .. } => count as usize,
            Self::Peek | Self::ReadLimits => 1,
            Self::Prefetch { .. }
            | Self::Charge { .. }
            | Self::Refund { .. }
            | Self::Cancel { .. }
            | Self::Import { .. }
            | Self::Reset => 0,
        }
    }

    /// Makes this one do the work of `next` too, if it can.
    pub(super) fn absorb(&mut self, next: Self) -> bool {
        match (self, next) {
            (
                Self::Take { cost, count, max_wait },
                Self::Take { cost: next_cost, count: more, max_wait: next_wait },
            ) if *cost == next_cost && *max_wait == next_wait => *count += more,
            (Self::Charge { cost }, Self::Charge { cost: more }) => {
                *cost = cost.saturating_add(more);
            }
            _ => return false,
        }
        true
    }
}

/// Requests that wait to be sent together.
#[derive(Debug, Default)]
pub struct Batcher {
    batches: Vec<Batch>,
    /// The position of each key's last batch.
    positions: HashMap<u64, usize, foldhash::fast::RandomState>,
}

impl Batcher {
    /// Adds a request to its key's batch.
    pub fn push(&mut self, request: StoreRequest<'_>) {
        let StoreRequest { reply_to, set, key, op, caller } = request;
        let end = self.batches.len();
        let position = self.positions.entry(key).or_insert(end);
        let fits = |batch: &Batch| {
            Arc::ptr_eq(&batch.set, &set)
                && Arc::ptr_eq(&batch.reply_to, reply_to)
                && batch.requests < MAX_REQUESTS
        };
        if !self.batches.get(*position).is_some_and(fits) {
            let repeats_a_key = *position != end;
            *position = end;
            self.batches.push(Batch {
                reply_to: reply_to.clone(),
                set,
                key,
                ops: SmallVec::new(),
                callers: SmallVec::new(),
                requests: 0,
                repeats_a_key,
            });
        }
        self.batches[*position].push(op, caller);
    }

    /// Empties it.
    pub fn take(&mut self) -> Vec<Batch> {
        // Clearing takes as long as the map is large, so it must not stay large after one rush.
        self.positions.clear();
        self.positions.shrink_to(4 * self.batches.len());
        // A request that another rule has refused must not take a turn from those behind it.
        self.batches.retain_mut(Batch::drop_abandoned);
        std::mem::take(&mut self.batches)
    }
}

impl fmt::Debug for StoreRequest<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StoreRequest").field(&self.set.rule).field(&self.op).finish()
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Batch").field(&self.set.rule).field(&self.ops).finish()
    }
}
