//! The rate limiters without tower, beside governor: time, memory and the worst single call.

use std::hash::Hash;
use std::hint::black_box;
use std::num::NonZeroU32;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use governor::{DefaultKeyedRateLimiter, Quota};
use tower_weir::{KeyedRateLimiter, Limit, Limits, Rate, RateLimiter};
use tower_weir_bench::timing::{print_heading, print_row, side_by_side, wanted};

const MILLION: usize = 1_000_000;
/// Slow to refill and deep, so that every call is admitted and no key ever goes idle.
const BURST: u32 = 50_000;

fn ours(max_keys: usize) -> KeyedRateLimiter {
    let limit = Limit::token_bucket(Rate::per_hour(1)).burst(BURST.into());
    KeyedRateLimiter::builder(limit).max_keys(max_keys.max(1 << 20)).build().unwrap()
}

fn theirs<K: Clone + Eq + Hash>() -> DefaultKeyedRateLimiter<K> {
    let quota = Quota::per_hour(NonZeroU32::MIN).allow_burst(NonZeroU32::new(BURST).unwrap());
    governor::RateLimiter::keyed(quota)
}

fn numbers(count: usize) -> Vec<u64> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..count).map(|_| random.u64(..)).collect()
}

fn tokens(count: usize) -> Vec<String> {
    numbers(count).into_iter().map(|number| format!("{number:016x}{:016x}", !number)).collect()
}

/// Visits the keys round and round, each round going on from where the last stopped.
fn visiting<K: Sync>(keys: &[K], visit: impl Fn(&K) + Sync) -> impl Fn(usize, u64) + Sync {
    keys.iter().for_each(&visit);
    let next = AtomicUsize::new(0);
    move |_, count| {
        let start = next.fetch_add(count as usize, Relaxed) % keys.len();
        keys[start..].iter().chain(keys.iter().cycle()).take(count as usize).for_each(&visit);
    }
}

fn unkeyed(case: &str, per_second: u32, threads: usize, target: Option<f64>) {
    if !wanted(case) {
        return;
    }
    let ours = RateLimiter::new(Rate::per_second(per_second.into()));
    let theirs = governor::RateLimiter::direct(Quota::per_second(per_second.try_into().unwrap()));
    let times = side_by_side(
        threads,
        [
            &|_, count| (0..count).for_each(|_| _ = black_box(ours.try_acquire(1).is_ok())),
            &|_, count| (0..count).for_each(|_| _ = black_box(theirs.check().is_ok())),
        ],
    );
    print_row(case, "governor", times, target);
}

fn keyed<K: Clone + Eq + Hash + Send + Sync>(
    case: &str,
    keys: impl FnOnce() -> Vec<K>,
    threads: usize,
    target: Option<f64>,
) {
    if !wanted(case) {
        return;
    }
    let keys = keys();
    let (ours, theirs) = (ours(keys.len()), theirs());
    let times = side_by_side(
        threads,
        [
            &visiting(&keys, |key| assert!(ours.try_acquire(key, 1).is_ok())),
            &visiting(&keys, |key| assert!(theirs.check_key(key).is_ok())),
        ],
    );
    print_row(case, "governor", times, target);
}

/// Runs in a process of its own, so that no freed memory is reused.
fn print_bytes_a_key<K: Clone + Eq + Hash>(whose: &str, keys: &[K]) {
    let resident = || memory_stats::memory_stats().expect("no memory statistics").physical_mem;
    let before = resident();
    let (ours, theirs) = (ours(keys.len()), theirs());
    for key in keys {
        assert!(match whose {
            "ours" => ours.try_acquire(key, 1).is_ok(),
            _ => theirs.check_key(key).is_ok(),
        });
    }
    print!("{}", (resident() - before) as f64 / keys.len() as f64);
}

fn memory(case: &str, kind: &str, target: f64) {
    let measure = |whose| {
        let mut child = Command::new(std::env::current_exe().unwrap());
        let output = child.args(["--bytes", kind, whose]).output().unwrap();
        String::from_utf8(output.stdout).unwrap().parse().unwrap()
    };
    print_row(case, "governor", ["ours", "theirs"].map(measure), Some(target));
}

/// The slowest call while `count` new keys arrive, in microseconds. It is the least of three runs,
/// so that a pause of the whole machine does not count.
fn worst_call<A: Fn(&u64)>(count: usize, acquirer: impl Fn() -> A) -> f64 {
    let keys = numbers(count);
    let runs = [(); 3].map(|()| {
        let acquire = acquirer();
        let mut last = Instant::now();
        let time = |key| {
            acquire(key);
            let now = Instant::now();
            (now - std::mem::replace(&mut last, now)).as_secs_f32() * 1e6
        };
        keys.iter().map(time).fold(0.0, f32::max)
    });
    runs.into_iter().fold(f32::MAX, f32::min).into()
}

fn worst_calls(case: &str, count: usize, max_keys: usize) {
    let ours = worst_call(count, || {
        let limiter = ours(max_keys);
        move |key| _ = limiter.try_acquire(key, 1)
    });
    let theirs = worst_call(count, || {
        let limiter = theirs();
        move |key| _ = limiter.check_key(key)
    });
    print_row(case, "governor", [ours, theirs], None);
    assert!(ours < 1_000.0, "a call took over a millisecond");
}

fn algorithms() {
    println!("\n| algorithm | no key, ns | 1,000 keys, ns | 1,000,000 keys, ns |");
    println!("| --- | ---: | ---: | ---: |");
    let (rate, second) = (Rate::per_day(1 << 40), Duration::from_secs(1));
    let (few, many) = (numbers(1_000), numbers(MILLION));
    let cases: [(&str, Limits); 7] = [
        ("token bucket", Limit::token_bucket(rate).into()),
        ("leaky bucket", Limit::leaky_bucket(rate).delay(1 << 39).into()),
        ("smooth bursty", Limit::smooth_bursty(rate, second).into()),
        ("smooth warm-up", Limit::smooth_warm_up(rate, second).into()),
        ("fixed window", Limit::fixed_window(rate).into()),
        ("sliding window", Limit::sliding_window(rate).into()),
        ("a bucket and a window", [Limit::token_bucket(rate), Limit::fixed_window(rate)].into()),
    ];
    for (name, limits) in cases {
        let one = RateLimiter::new(limits.clone());
        let [small, large] = [(); 2].map(|()| KeyedRateLimiter::new(limits.clone()));
        // A cost that keeps each key counting for some seconds.
        let [one, small, large] = side_by_side(
            1,
            [
                &visiting(&few, |_| _ = black_box(one.try_acquire(1))),
                &visiting(&few, |key| _ = black_box(small.try_acquire(key, 1 << 20))),
                &visiting(&many, |key| _ = black_box(large.try_acquire(key, 1 << 26))),
            ],
        );
        println!("| {name} | {one:.0} | {small:.0} | {large:.0} |");
    }
}

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["--bytes", "numbers", whose] => return print_bytes_a_key(whose, &numbers(MILLION)),
        ["--bytes", _, whose] => return print_bytes_a_key(whose, &tokens(MILLION)),
        _ => {}
    }
    print_heading("ns");
    unkeyed("no key", 1_000_000_000, 1, Some(1.0));
    unkeyed("no key, two threads", 1_000_000_000, 2, Some(1.5));
    unkeyed("no key, refusing", 1, 1, None);
    keyed("1,000 keys", || numbers(1_000), 1, Some(1.5));
    keyed("1,000 keys, two threads", || numbers(1_000), 2, None);
    keyed("1,000,000 `u64` keys", || numbers(MILLION), 1, Some(3.0));
    keyed("1,000,000 keys of 32 characters", || tokens(MILLION), 1, Some(3.0));
    keyed("ten million `u64` keys", || numbers(10 * MILLION), 1, None);
    if wanted("memory") {
        print_heading("bytes a key");
        memory("1,000,000 `u64` keys", "numbers", 1.0);
        memory("1,000,000 keys of 32 characters", "tokens", 2.0);
    }
    if wanted("worst call") {
        print_heading("worst call, µs");
        worst_calls("growing to ten million keys", 10 * MILLION, 10 * MILLION);
        worst_calls("three million keys through a table of one million", 3 * MILLION, MILLION);
    }
    if wanted("algorithms") {
        algorithms();
    }
}
