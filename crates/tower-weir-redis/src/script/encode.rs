//! Writing the arguments of the limits script. limits.lua describes them.

use redis::Cmd;
use tower_weir_rate::shared::{Batch, LimitParams, Op};

use super::{FIXED_WINDOW, GCRA, SLIDING_WINDOW};
use crate::layout::Layout;

/// The position in ARGV of the first list of parameters.
const FIRST_PARAMS: usize = 2;

pub(super) fn keys_and_args(command: &mut Cmd, layout: &Layout, batches: &[Batch]) {
    let mut bytes = Vec::with_capacity(128);
    command.arg(batches.len());
    for batch in batches {
        bytes.clear();
        layout.write_count_key(&mut bytes, batch.rule(), batch.key());
        command.arg(&bytes);
    }

    bytes.clear();
    let mut distinct = Vec::new();
    for run in batches.chunk_by(|a, b| a.ops() == b.ops() && limits_of(a) == limits_of(b)) {
        let first = &run[0];
        let known = distinct.iter().position(|&limits| limits == limits_of(first));
        let position = known.unwrap_or_else(|| {
            distinct.push(limits_of(first));
            distinct.len() - 1
        });
        for number in [run.len(), FIRST_PARAMS + position, first.ops().len()] {
            bytes.extend((number as u16).to_le_bytes());
        }
        first.ops().iter().for_each(|&op| write_op(&mut bytes, op));
    }
    command.arg(&bytes);

    for (params, are_keys_own) in distinct {
        bytes.clear();
        params.iter().for_each(|&limit| write_params(&mut bytes, limit));
        bytes.extend(are_keys_own.then_some(params.len() as u8));
        command.arg(&bytes);
    }
}

fn limits_of(batch: &Batch) -> (&[LimitParams], bool) {
    (batch.params(), batch.has_own_limits())
}

fn write_op(bytes: &mut Vec<u8>, op: Op) {
    // Unix time in nanoseconds is more than a double holds, so it goes as microseconds and the rest.
    let (tag, numbers) = match op {
        Op::Take { cost, count, max_wait } => (1, [cost, count, max_wait]),
        Op::Prefetch { units, .. } => (1, [1, units, 0]),
        Op::Charge { cost } => (2, [cost, 0, 0]),
        Op::Refund { cost, at } => (3, [cost, at / 1_000, at % 1_000]),
        Op::Cancel { cost, at } => (4, [cost, at / 1_000, at % 1_000]),
        Op::Reset => (5, [0; 3]),
        Op::Peek => (6, [0; 3]),
        // Lua counts from 1.
        Op::Import { limit, units, at } => (7, [units, at.div_ceil(1_000), limit as u64 + 1]),
        Op::ReadLimits => (8, [0; 3]),
    };
    write(bytes, tag, &numbers.map(|number| number as f64));
}

fn write_params(bytes: &mut Vec<u8>, params: LimitParams) {
    match params {
        LimitParams::Gcra { period, emission_interval, max_backlog, max_tolerance } => {
            let numbers =
                [period as f64, emission_interval, max_backlog as f64, max_tolerance as f64];
            write(bytes, GCRA, &numbers);
        }
        LimitParams::FixedWindow { period, quota, phase } => {
            write(bytes, FIXED_WINDOW, &[period, quota, phase, 0].map(|it| it as f64));
        }
        // A month is a fixed window with a flag, and no kind of its own: an instance of release
        // 0.1.0 would replace a value that has an unknown kind.
        LimitParams::CalendarMonth { period, quota, utc_offset } => {
            write(bytes, FIXED_WINDOW, &[period as f64, quota as f64, utc_offset as f64, 1.0]);
        }
        LimitParams::SlidingWindow { period, quota, slice, max_entries } => {
            write(bytes, SLIDING_WINDOW, &[period, quota, slice, max_entries].map(|it| it as f64));
        }
    }
}

pub(super) fn write(bytes: &mut Vec<u8>, tag: u8, numbers: &[f64]) {
    bytes.push(tag);
    numbers.iter().for_each(|number| bytes.extend(number.to_le_bytes()));
}
