//! One call of a script, from the queue to its reply.

use std::fmt;

use redis::{Cmd, Value};
use tokio::sync::oneshot;
use tokio::time::Instant;
use tower_weir_rate::shared::Batch;

use crate::layout::{HashTag, Layout, hash_tag_of};
use crate::script::{self, Invocation};

/// A call or a pipeline takes no more past this many operations. Redis then works on one while we
/// hand out the replies of the last, and no call holds it up for long.
pub(crate) const MAX_OPS: usize = 128;

pub(crate) struct Call {
    pub(crate) work: Work,
    pub(crate) options: SendOptions,
}

pub(crate) enum Work {
    /// Operations on rate limits, for the limits script.
    Limits(Vec<Batch>),
    /// Any other script, and who waits for its reply.
    Script(Invocation, oneshot::Sender<Result<Value, EvalError>>),
    /// A check that the server still takes writes.
    Probe(HashTag),
}

/// How a call is to be sent, which changes with what servers have said to it.
#[derive(Clone, Copy)]
pub(crate) struct SendOptions {
    /// When its callers must be told to do without Redis.
    pub(crate) deadline: Instant,
    /// Whether to send the script's source and not its hash, after `NOSCRIPT`.
    pub(crate) with_source: bool,
    /// Whether to send `ASKING` first, after `ASK`.
    pub(crate) asking: bool,
    pub(crate) redirects: u8,
}

/// Why a script gave no reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EvalError {
    /// It was never sent, or the server refused it.
    NotRun,
    /// It was sent, and may have run or may yet.
    NoReply,
}

impl Call {
    pub(crate) fn new(work: Work, deadline: Instant) -> Self {
        let options = SendOptions { deadline, with_source: false, asking: false, redirects: 0 };
        Self { work, options }
    }

    /// The hash tag of its first key.
    pub(crate) fn hash_tag(&self) -> HashTag {
        match &self.work {
            Work::Limits(batches) => batches.first().map_or(0, |it| hash_tag_of(it.key())),
            Work::Script(invocation, _) => invocation.hash_tag,
            Work::Probe(hash_tag) => *hash_tag,
        }
    }

    /// Its batches, if it is a call of the limits script.
    pub(crate) fn batches(&self) -> &[Batch] {
        match &self.work {
            Work::Limits(batches) => batches,
            Work::Script(..) | Work::Probe(_) => &[],
        }
    }

    /// How much work it is for Redis.
    pub(crate) fn ops(&self) -> usize {
        self.batches().iter().map(|batch| batch.ops().len()).sum::<usize>().max(1)
    }

    /// How much it counts against `max_pending`.
    pub(crate) fn requests(&self) -> usize {
        self.batches().iter().map(Batch::requests).sum::<usize>().max(1)
    }

    /// Splits it into calls of a bounded size, in each of which all keys have the same `class` and
    /// none comes twice.
    pub(crate) fn split<C: Ord>(self, class: impl Fn(u64) -> C) -> Vec<Self> {
        let Self { work: Work::Limits(mut batches), options } = self else { return vec![self] };
        batches.sort_by_key(|batch| class(batch.key()));
        let mut batches = batches.into_iter().peekable();
        let mut calls = Vec::new();
        while let Some(first) = batches.next() {
            let own_class = class(first.key());
            let mut ops = first.ops().len();
            let mut chunk = vec![first];
            while let Some(next) = batches.next_if(|next| {
                ops < MAX_OPS && class(next.key()) == own_class && !next.repeats_a_key()
            }) {
                ops += next.ops().len();
                chunk.push(next);
            }
            calls.push(Self { work: Work::Limits(chunk), options });
        }
        calls
    }

    pub(crate) fn command(&self, layout: &Layout) -> Cmd {
        let with_source = self.options.with_source;
        match &self.work {
            Work::Limits(batches) => script::limits(layout, batches, with_source),
            Work::Script(invocation, _) => invocation.command(with_source),
            Work::Probe(hash_tag) => script::probe(layout, *hash_tag),
        }
    }

    /// Hands out the reply. `None` if it is not one that the script gives.
    pub(crate) fn complete(self, reply: Value) -> Option<()> {
        match (self.work, reply) {
            (Work::Limits(batches), reply) => script::decode(batches, &reply, Batch::complete)?,
            (Work::Script(_, caller), reply) => _ = caller.send(Ok(reply)),
            (Work::Probe(_), _) => {}
        }
        Some(())
    }

    /// Tells its callers that it did not run. Dropping it instead tells them that it may have.
    pub(crate) fn not_run(self) {
        match self.work {
            Work::Limits(batches) => batches.into_iter().for_each(Batch::not_run),
            Work::Script(_, caller) => _ = caller.send(Err(EvalError::NotRun)),
            Work::Probe(_) => {}
        }
    }
}

impl fmt::Display for EvalError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotRun => "Redis could not run the script",
            Self::NoReply => "Redis did not reply in time",
        })
    }
}
