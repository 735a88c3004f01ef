//! The calls of the Lua scripts, and their replies.

mod reply;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;
use std::time::Duration;

use redis::{Cmd, Script};
use tower_weir_rate::shared::{Errand, Shape, Step};

pub(crate) use self::reply::complete;
use crate::layout::{Group, Layout};

const LIMITS: &str = concat!(
    "local function arithmetic(...)\n",
    include_str!("limits.lua"),
    "end\n",
    include_str!("errands.lua")
);
const CENSUS: &str = include_str!("census.lua");
static LIMITS_SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(LIMITS));

const BUCKET: u8 = 1;
const FIXED_WINDOW: u8 = 2;
const SLIDING_WINDOW: u8 = 3;

/// How a call names its script.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum By {
    Hash,
    /// This also puts it in the server's cache.
    Text,
}

/// The call that runs `errands`.
pub(crate) fn run(by: By, layout: &Layout, errands: &[Errand]) -> Cmd {
    match by {
        By::Hash => call("EVALSHA", LIMITS_SCRIPT.get_hash(), layout, errands),
        By::Text => call("EVAL", LIMITS, layout, errands),
    }
}

fn call(command: &str, script: &str, layout: &Layout, errands: &[Errand]) -> Cmd {
    let mut call = Cmd::with_capacity(errands.len() + 6, 80 * errands.len() + 128);
    call.arg(command).arg(script).arg(errands.len());
    let (mut bytes, mut distinct) = (Vec::with_capacity(32 * errands.len() + 32), Vec::new());
    for errand in errands {
        bytes.clear();
        layout.write_count_key(&mut bytes, errand.rule(), errand.key());
        call.arg(&bytes);
    }
    bytes.clear();
    for errand in errands {
        let position = distinct.iter().position(|&shapes| shapes == errand.shapes());
        let position = position.unwrap_or_else(|| {
            distinct.push(errand.shapes());
            distinct.len() - 1
        });
        bytes.extend((position as u16 + 2).to_le_bytes());
        bytes.extend((errand.steps().len() as u16).to_le_bytes());
        errand.steps().iter().for_each(|&step| write_step(&mut bytes, step));
    }
    call.arg(&bytes);
    for shapes in distinct {
        bytes.clear();
        shapes.iter().for_each(|&shape| write_shape(&mut bytes, shape));
        call.arg(&bytes);
    }
    call
}

/// A call that works only where errands would: it runs the script, reads and writes.
pub(crate) fn probe(layout: &Layout, group: Group) -> Cmd {
    let write = "redis.call('TIME') redis.call('MGET', KEYS[1]) \
                 return redis.call('SET', KEYS[1], '', 'EX', 5)";
    let mut call = redis::cmd("EVAL");
    call.arg(write).arg(1).arg(layout.probe_key(group));
    call
}

/// Counts the instances of a rule that were heard from within `lapse`, this one included.
pub(crate) fn census(key: &str, instance: u64, lapse: Duration) -> Cmd {
    let mut call = redis::cmd("EVAL");
    call.arg(CENSUS).arg(1).arg(key).arg(instance).arg(lapse.as_secs());
    call
}

fn write_step(bytes: &mut Vec<u8>, step: Step) {
    // Unix time in nanoseconds is more than a double holds.
    let (tag, numbers) = match step {
        Step::Take { cost, count, longest_wait } => (1, [cost, count, longest_wait]),
        Step::Lease { units, .. } => (1, [1, units, 0]),
        Step::Charge { cost } => (2, [cost, 0, 0]),
        Step::Refund { cost, at } => (3, [cost, at / 1_000, at % 1_000]),
        Step::Leave { cost, at } => (4, [cost, at / 1_000, at % 1_000]),
        Step::Reset => (5, [0; 3]),
        Step::Peek => (6, [0; 3]),
    };
    write(bytes, tag, &numbers.map(|number| number as f64));
}

fn write_shape(bytes: &mut Vec<u8>, shape: Shape) {
    match shape {
        Shape::Bucket { period, interval, depth, free_level } => {
            write(bytes, BUCKET, &[period as f64, interval, depth as f64, free_level as f64]);
        }
        Shape::FixedWindow { period, count, phase } => {
            write(bytes, FIXED_WINDOW, &[period, count, phase, 0].map(|it| it as f64));
        }
        Shape::SlidingWindow { period, count, slice, entries } => {
            write(bytes, SLIDING_WINDOW, &[period, count, slice, entries].map(|it| it as f64));
        }
    }
}

fn write(bytes: &mut Vec<u8>, tag: u8, numbers: &[f64]) {
    bytes.push(tag);
    numbers.iter().for_each(|number| bytes.extend(number.to_le_bytes()));
}
