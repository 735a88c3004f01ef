//! What a store is asked to do to a key, and what it replies.

use tower_weir_core::Nanos;

use super::{LimitParams, LimitState};

/// One operation on a key, and on all of its limits unless it says otherwise.
///
/// A request that must wait is given a *turn*: a later time, as of which it is charged at once.
/// A key's queue ends at the last turn given out, or else at the present, and every operation acts
/// as of that end. `at` is the Unix time of a charge, on the store's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum Op {
    /// Up to `count` times, charges `cost` as of its turn, while that is within `max_wait`.
    Take { cost: u64, count: u64, max_wait: Nanos },
    /// Takes as many of `units` as may go now. The store ignores `sent`, a time on the caller's clock.
    Prefetch { units: u64, sent: Nanos },
    /// Counts `cost`, whether or not it fits.
    Charge { cost: u64 },
    /// Takes back `cost`.
    Refund { cost: u64, at: Nanos },
    /// Takes back the `cost` of a turn that went unused, as far as later turns do not rest on it.
    Cancel { cost: u64, at: Nanos },
    /// Counts `units` that were admitted in an outage, against the limit at one position alone. It
    /// leaves a bucket no worse than empty.
    Import { limit: usize, units: u64, at: Nanos },
    /// Forgets what the key has used.
    Reset,
    /// Changes nothing.
    Peek,
    /// Changes nothing, and fills in [`BatchReply::own_limits`].
    ReadLimits,
}

/// How an [`Op::Take`] or an [`Op::Prefetch`] went.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TakeResult {
    /// How many may go now.
    pub at_once: u64,
    /// How long each of the next must wait.
    pub delays: Vec<Nanos>,
    /// How long the rest, if any, would have had to wait.
    pub retry_after: Nanos,
}

/// What became of a [`Batch`](super::Batch).
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BatchReply {
    /// The store's Unix time.
    pub now: Nanos,
    /// One for each operation that takes.
    pub takes: Vec<TakeResult>,
    /// The time until the key's queue ends.
    pub queue_ends_in: Nanos,
    /// One for each of the batch's limits, after the last operation.
    pub states: Vec<LimitState>,
    /// The limits that the key's last request brought with it, if it brought any.
    pub own_limits: Vec<LimitParams>,
}
