//! Reading the scripts' replies.

use std::collections::HashMap;

use redis::Value;
use tower_weir_rate::shared::{Batch, BatchReply, LimitParams, LimitState, Op, TakeResult};

use super::{FIXED_WINDOW, GCRA, SLIDING_WINDOW};

const RESULTS_FOLLOW: f64 = -1.0;
const USUAL_VALUE_BYTES: usize = 100;

/// Gives `each` batch of a call of the limits script its reply. `None` if that is not the script's.
pub(crate) fn decode(
    batches: Vec<Batch>,
    pieces: &Value,
    mut each: impl FnMut(Batch, &BatchReply),
) -> Option<()> {
    let mut bytes = Vec::with_capacity(USUAL_VALUE_BYTES * batches.len());
    for piece in pieces.as_sequence()? {
        let Value::BulkString(piece) = piece else { return None };
        bytes.extend_from_slice(piece);
    }
    let mut reader = Reader(&bytes);
    let now = reader.whole()?.checked_mul(1_000)?;
    let mut reply = BatchReply { now, ..BatchReply::default() };
    for batch in batches {
        reply.takes.clear();
        let has_results = reader.skip(RESULTS_FOLLOW);
        for op in batch.ops() {
            match *op {
                Op::Take { count, .. } | Op::Prefetch { units: count, .. } if !has_results => {
                    reply.takes.push(TakeResult { at_once: count, ..TakeResult::default() });
                }
                Op::Take { count, max_wait, .. } => reply.takes.push(reader.take(count, max_wait)?),
                Op::Prefetch { units, .. } => reply.takes.push(reader.take(units, 0)?),
                Op::ReadLimits => {
                    let count = reader.byte()?;
                    reply.own_limits =
                        (0..count).map(|_| reader.params()).collect::<Option<_>>()?;
                }
                Op::Charge { .. }
                | Op::Refund { .. }
                | Op::Cancel { .. }
                | Op::Import { .. }
                | Op::Reset
                | Op::Peek => {}
            }
        }
        reader.value(&mut reply)?;
        if batch.has_own_limits() {
            reader.byte()?;
        }
        each(batch, &reply);
    }
    Some(())
}

/// Adds up the groups in a heartbeat's reply, to the number of instances for each rule's digest.
pub(crate) fn instances_by_rule(directory: &[u8]) -> Option<HashMap<u64, u64>> {
    let mut reader = Reader(directory);
    let mut instances = HashMap::<u64, u64>::new();
    while !reader.0.is_empty() {
        let _reported = reader.number()?;
        let group_size = reader.whole()?;
        for _ in 0..reader.whole()? / size_of::<u64>() as u64 {
            let count = instances.entry(u64::from_le_bytes(reader.bytes()?)).or_default();
            *count = count.saturating_add(group_size);
        }
    }
    Some(instances)
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn bytes<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (bytes, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*bytes)
    }

    /// Reads `number` if it comes next.
    fn skip(&mut self, number: f64) -> bool {
        let Some(rest) = self.0.strip_prefix(&number.to_le_bytes()) else { return false };
        self.0 = rest;
        true
    }

    fn byte(&mut self) -> Option<u8> {
        self.bytes().map(u8::from_le_bytes)
    }

    fn number(&mut self) -> Option<f64> {
        self.bytes().map(f64::from_le_bytes)
    }

    fn whole(&mut self) -> Option<u64> {
        self.number().map(|number| number as u64)
    }

    fn time(&mut self) -> Option<i64> {
        self.number().map(|number| number as i64)
    }

    fn take(&mut self, count: u64, max_wait: u64) -> Option<TakeResult> {
        let at_once = self.number()?;
        let mut result = TakeResult { at_once: at_once as u64, ..TakeResult::default() };
        // The script compared doubles, and so must we, to stop where it did.
        while at_once + (result.delays.len() as f64) < count as f64 {
            let wait = self.number()?;
            if wait > max_wait as f64 {
                result.retry_after = wait as u64;
                break;
            }
            result.delays.push(wait as u64);
        }
        Some(result)
    }

    fn value(&mut self, reply: &mut BatchReply) -> Option<()> {
        let _written = self.number()?;
        reply.queue_ends_in = self.whole()?;
        reply.states.clear();
        for _ in 0..self.byte()? {
            reply.states.push(self.state()?);
        }
        Some(())
    }

    fn params(&mut self) -> Option<LimitParams> {
        let kind = self.byte()?;
        let period = self.whole()?;
        let [a, b, c] = [self.number()?, self.number()?, self.number()?];
        let quota = a as u64;
        Some(match kind {
            GCRA => LimitParams::Gcra {
                period,
                emission_interval: a,
                max_backlog: b as u64,
                max_tolerance: c as u64,
            },
            FIXED_WINDOW if c == 1.0 => {
                LimitParams::CalendarMonth { period, quota, utc_offset: b as i64 }
            }
            FIXED_WINDOW => LimitParams::FixedWindow { period, quota, phase: b as u64 },
            SLIDING_WINDOW => {
                LimitParams::SlidingWindow { period, quota, slice: b as u64, max_entries: c as u64 }
            }
            _ => return None,
        })
    }

    fn state(&mut self) -> Option<LimitState> {
        let params = self.params()?;
        let _idle = self.number()?;
        Some(match params {
            LimitParams::Gcra { .. } => LimitState::Gcra { backlog: self.whole()? },
            LimitParams::FixedWindow { .. } | LimitParams::CalendarMonth { .. } => {
                LimitState::FixedWindow { ends: self.time()?, used: self.whole()? }
            }
            LimitParams::SlidingWindow { .. } => {
                let closes = self.time()?;
                let entries = (0..self.whole()?).map(|_| Some((self.time()?, self.whole()?)));
                LimitState::SlidingWindow { closes, entries: entries.collect::<Option<_>>()? }
            }
        })
    }
}
