//! Timing short operations beside one another.

use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use crate::table;

const ROUNDS: usize = 21;

/// Runs an operation so many times. The first argument is the thread's number.
pub type Work<'a> = &'a (dyn Fn(usize, u64) + Sync);

/// Nanoseconds an operation, as each of `threads` sees it, for each piece of work.
///
/// The pieces take turns in short rounds, so that a change in the machine's mood touches all
/// alike, and each result is the median of its rounds.
pub fn side_by_side<const N: usize>(threads: usize, pieces: [Work<'_>; N]) -> [f64; N] {
    let times = in_turns(threads, 20_000, Duration::from_millis(8), &pieces);
    std::array::from_fn(|piece| times[piece])
}

/// [`side_by_side`] in rounds of this `length`, each sized by a `trial` of so many operations.
pub fn in_turns(threads: usize, trial: u64, length: Duration, pieces: &[Work<'_>]) -> Vec<f64> {
    let size = |&work| {
        round(threads, trial, work);
        (work, (length.as_nanos() as f64 / round(threads, trial, work)) as u64 + 1)
    };
    let pieces: Vec<_> = pieces.iter().map(size).collect();
    let mut times = vec![Vec::new(); pieces.len()];
    for _ in 0..ROUNDS {
        for (times, &(work, count)) in times.iter_mut().zip(&pieces) {
            times.push(round(threads, count, work));
        }
    }
    times.into_iter().map(median).collect()
}

/// The middle value.
pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The slowest thread's time counts: a thread that finishes early has done so at another's cost.
fn round(threads: usize, count: u64, work: Work<'_>) -> f64 {
    let start = Barrier::new(threads);
    let time_one = |thread| {
        start.wait();
        let began = Instant::now();
        work(thread, count);
        began.elapsed()
    };
    let slowest = thread::scope(|scope| {
        let running: Vec<_> = (0..threads).map(|n| scope.spawn(move || time_one(n))).collect();
        running.into_iter().map(|thread| thread.join().expect("the work panicked")).max()
    });
    slowest.unwrap_or_default().as_nanos() as f64 / count as f64
}

/// Whether the command line asks for this case: it names a part of it, or nothing at all.
pub fn wanted(case: &str) -> bool {
    std::env::args().nth(1).is_none_or(|part| case.contains(&part))
}

/// Starts a table whose rows come from [`print_row`].
pub fn print_heading(unit: &str) {
    table::start(&format!("case | peer | peer's {unit}: | ours: | ratio: | target"));
}

/// Prints the peer's cost over ours, beside the ratio to reach, if there is one.
pub fn print_row(case: &str, peer: &str, [ours, theirs]: [f64; 2], target: Option<f64>) {
    let ratio = theirs / ours;
    let verdict = |target| format!("{target}x, {}", table::verdict(ratio >= target));
    let verdict = target.map(verdict).unwrap_or_default();
    println!("| {case} | {peer} | {theirs:.1} | {ours:.1} | {ratio:.2}x | {verdict} |");
}
