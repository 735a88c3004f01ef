//! Each algorithm against its promise and a plain model of it.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tower_weir_core::Nanos;

use crate::{Limit, Limits, Meter, Rate};

const MILLI: Nanos = 1_000_000;
const SECOND: Nanos = 1_000 * MILLI;

struct Key {
    meter: Meter,
    state: Vec<u64>,
}

fn key(limits: impl Into<Limits>) -> Key {
    let meter = Meter::new(limits.into(), 0, 0);
    Key { state: vec![0; meter.words()], meter }
}

impl Key {
    /// Charges the request when it is ready if it may wait that long, and gives the wait.
    fn reserve(&mut self, now: Nanos, cost: u64, bound: Option<Nanos>) -> Option<Nanos> {
        let ready = self.meter.ready_at(&self.state, now, 0, cost)?;
        (ready - now <= self.meter.max_wait(bound, cost)).then(|| {
            self.meter.charge(&mut self.state, ready, cost);
            ready - now
        })
    }

    fn admits(&mut self, now: Nanos, cost: u64) -> bool {
        self.reserve(now, cost, Some(0)).is_some()
    }

    fn waits_in_millis<const N: usize>(&mut self, calls: [(u64, u64); N]) -> [u64; N] {
        calls.map(|(at, cost)| self.reserve(at * MILLI, cost, Some(Nanos::MAX)).unwrap() / MILLI)
    }
}

/// Arrival times and costs: bursts, short gaps and long silences.
fn traffic() -> impl Strategy<Value = Vec<(Nanos, u64)>> {
    let gap = prop_oneof![4 => Just(0), 6 => 0..SECOND / 4, 1 => 0..4 * SECOND];
    let cost = prop_oneof![4 => Just(1), 1 => 1..8u64];
    prop::collection::vec((gap, cost), 1..150).prop_map(|mut steps| {
        (1..steps.len()).for_each(|step| steps[step].0 += steps[step - 1].0);
        steps
    })
}

fn any_limit() -> impl Strategy<Value = Limit> {
    (1..20u64, 0..6).prop_map(|(count, algorithm)| {
        let (rate, time) = (Rate::per_second(count), Duration::from_secs(2));
        match algorithm {
            0 => Limit::token_bucket(rate),
            1 => Limit::leaky_bucket(rate).delay(count / 2),
            2 => Limit::fixed_window(rate),
            3 => Limit::sliding_window(rate),
            4 => Limit::smooth_bursty(rate, time),
            _ => Limit::smooth_warm_up(rate, time),
        }
    })
}

/// Guava's limiter as its formulas go, in seconds. `warm_up` of 0 makes it the bursty one.
struct Guava {
    interval: f64,
    threshold: f64,
    cap: f64,
    refill: f64,
    stored: f64,
    next: f64,
    warms_up: bool,
}

impl Guava {
    fn new(rate: f64, seconds: f64, warms_up: bool) -> Self {
        let interval = 1.0 / rate;
        let threshold = seconds / (2.0 * interval);
        let cap =
            if warms_up { threshold + 2.0 * seconds / (4.0 * interval) } else { rate * seconds };
        let stored = if warms_up { cap } else { 0.0 };
        Self { interval, threshold, cap, refill: seconds / cap, stored, next: 0.0, warms_up }
    }

    fn reserve(&mut self, now: f64, permits: f64) -> f64 {
        if now > self.next {
            self.stored = self.cap.min(self.stored + (now - self.next) / self.refill);
            self.next = now;
        }
        let wait = self.next - now;
        let taken = permits.min(self.stored);
        let above = (self.stored - self.threshold).clamp(0.0, taken);
        let slope = 2.0 * self.interval / (self.cap - self.threshold);
        let price_at = |level: f64| self.interval + slope * (level - self.threshold);
        let dear = above * (price_at(self.stored) + price_at(self.stored - above)) / 2.0;
        let cost = if self.warms_up { dear + (taken - above) * self.interval } else { 0.0 };
        self.stored -= taken;
        self.next += cost + (permits - taken) * self.interval;
        wait
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_token_bucket_matches_counting_tokens(count in 1..30u64, burst in 0..12u64, steps in traffic()) {
        let mut key = key(Limit::token_bucket(Rate::per_second(count)).burst(burst));
        let (mut billionths, mut last, mut admitted) = (burst * SECOND, 0, Vec::new());
        for (now, cost) in steps {
            (billionths, last) = ((billionths + (now - last) * count).min(burst * SECOND), now);
            prop_assert_eq!(key.meter.standing(&key.state, now, 0).remaining, billionths / SECOND);
            let fits = billionths >= cost * SECOND;
            prop_assert_eq!(key.admits(now, cost), fits);
            if fits {
                billionths -= cost * SECOND;
                admitted.push((now, cost));
            }
        }
        for (first, &(start, _)) in admitted.iter().enumerate() {
            let mut sum = 0;
            for &(end, cost) in &admitted[first..] {
                sum += cost;
                prop_assert!(sum * SECOND <= burst * SECOND + count * (end - start));
            }
        }
    }

    #[test]
    fn a_fixed_window_matches_a_count_for_each_window(count in 1..12u64, steps in traffic()) {
        let mut key = key(Limit::fixed_window(Rate::per_second(count)));
        let mut windows = std::collections::HashMap::new();
        for (now, cost) in steps {
            let used = windows.entry(now / SECOND).or_insert(0);
            let fits = *used + cost <= count;
            prop_assert_eq!(key.admits(now, cost), fits);
            *used += if fits { cost } else { 0 };
        }
    }

    #[test]
    fn a_sliding_window_lies_between_a_log_of_one_period_and_one_a_slice_longer(
        count in 1..30u64,
        slices in 1..20u32,
        steps in traffic(),
    ) {
        let mut key = key(Limit::sliding_window(Rate::per_second(count)).slices(slices));
        let mut log: Vec<(Nanos, u64)> = Vec::new();
        for (now, cost) in steps {
            let within = |span| log.iter().filter(|(at, _)| now - at < span).map(|e| e.1).sum::<u64>();
            if key.admits(now, cost) {
                prop_assert!(within(SECOND) + cost <= count);
                log.push((now, cost));
            } else {
                prop_assert!(within(SECOND + SECOND.div_ceil(slices.into())) + cost > count);
            }
        }
    }

    #[test]
    fn a_sliding_window_never_refuses_a_steady_client_at_nine_tenths(count in 1..400u64, start in 0..SECOND) {
        let mut key = key(Limit::sliding_window(Rate::per_second(count)));
        prop_assert!((0..5 * count).all(|n| key.admits(start + n * SECOND * 10 / (9 * count), 1)));
    }

    #[test]
    fn a_leaky_bucket_matches_nginx(count in 1..30u64, burst in 0..8u64, delay in 0..10u64, steps in traffic()) {
        let mut key = key(Limit::leaky_bucket(Rate::per_second(count)).burst(burst).delay(delay));
        let mut stored: Option<(u64, Nanos)> = None;
        for (now, _) in steps {
            let excess = stored.map_or(0, |(e, at)| (e + SECOND).saturating_sub((now - at) * count));
            let expected = (excess <= burst * SECOND).then(|| excess.saturating_sub(delay * SECOND) / count);
            stored = expected.map(|_| (excess, now)).or(stored);
            let wait = key.reserve(now, 1, None);
            prop_assert_eq!(wait.is_some(), expected.is_some());
            prop_assert!(wait.unwrap_or(0).abs_diff(expected.unwrap_or(0)) < 1_000);
        }
    }

    #[test]
    fn the_smooth_limiters_match_guava(count in 1..30u64, seconds in 1..5u64, warms_up: bool, steps in traffic()) {
        let make = if warms_up { Limit::smooth_warm_up } else { Limit::smooth_bursty };
        let mut key = key(make(Rate::per_second(count), Duration::from_secs(seconds)));
        let mut guava = Guava::new(count as f64, seconds as f64, warms_up);
        for (now, cost) in steps {
            let expected = guava.reserve(now as f64 / 1e9, cost as f64) * 1e9;
            let wait = key.reserve(now, cost, Some(Nanos::MAX)).unwrap();
            prop_assert!((wait as f64 - expected).abs() < 1_000.0, "{} for {}", wait, expected);
        }
    }

    #[test]
    fn ready_at_is_the_first_moment_that_admits(limit in any_limit(), steps in traffic()) {
        let mut key = key(limit);
        for (now, cost) in steps {
            let ready = |at| key.meter.ready_at(&key.state, at, 0, cost);
            if let Some(due) = ready(now).filter(|&due| due > now) {
                prop_assert_eq!((ready(due - 1), ready(due)), (Some(due), Some(due)));
            }
            key.admits(now, cost);
        }
    }

    #[test]
    fn the_wait_behind_a_queue_is_foreseen(limit in any_limit(), ahead in 0..50u64, steps in traffic()) {
        let mut key = key(limit);
        steps.iter().for_each(|&(now, cost)| _ = key.admits(now, cost));
        let mut now = steps[steps.len() - 1].0;
        let foreseen = key.meter.ready_at(&key.state, now, ahead, 1).unwrap();
        (0..=ahead).for_each(|_| now += key.reserve(now, 1, Some(Nanos::MAX)).unwrap());
        // A sliding window may hold each period's charges one slice longer.
        let slack = if limit.algorithm().name() == "sliding-window" { now / 12 } else { 1_000 };
        prop_assert!(now.abs_diff(foreseen) <= slack, "{} for {}", now, foreseen);
    }

    #[test]
    fn a_refund_at_once_leaves_what_was_left(limit in any_limit(), steps in traffic()) {
        let mut key = key(limit);
        for (step, (now, cost)) in steps.into_iter().enumerate() {
            let before = key.meter.standing(&key.state, now, 0).remaining;
            if key.admits(now, cost) && step % 2 == 0 {
                key.meter.refund(&mut key.state, now, now, cost);
                prop_assert_eq!(key.meter.standing(&key.state, now, 0).remaining, before);
            }
        }
    }

    #[test]
    fn trying_agrees_with_asking_and_then_charging(limit in any_limit(), steps in traffic()) {
        let (mut tried, mut asked) = (key(limit), key(limit));
        for (now, cost) in steps {
            let wait = asked.meter.ready_at(&asked.state, now, 0, cost).map(|ready| ready - now);
            asked.admits(now, cost);
            let attempt = tried.meter.try_acquire(&mut tried.state, now, 0, cost);
            prop_assert_eq!(attempt.wait(), wait);
        }
    }

    #[test]
    fn an_idle_key_can_be_forgotten(limit in any_limit(), steps in traffic()) {
        let (mut kept, mut forgotten) = (key(limit), key(limit));
        for (now, cost) in steps {
            if forgotten.meter.is_idle(&forgotten.state, now) {
                forgotten.state.fill(0);
            }
            prop_assert_eq!(kept.admits(now, cost), forgotten.admits(now, cost));
        }
    }

    #[test]
    fn extreme_numbers_do_not_overflow(
        algorithm in any_limit(),
        count in prop_oneof![Just(1), Just(u64::MAX), any::<u64>()],
        period in prop_oneof![Just(Duration::ZERO), Just(Duration::MAX), any::<u64>().prop_map(Duration::from_nanos)],
        costs in prop::collection::vec(prop_oneof![Just(0), Just(1), Just(u64::MAX), any::<u64>()], 8),
    ) {
        let rate = Rate::new(count, period);
        let limits = [
            Limit::token_bucket(rate),
            Limit::leaky_bucket(rate).burst(u64::MAX),
            Limit::fixed_window(rate),
            Limit::calendar_month(count).utc_offset_minutes(count as i32),
            Limit::sliding_window(rate),
            Limit::smooth_bursty(rate, period),
            Limit::smooth_warm_up(rate, period),
        ];
        for limit in limits {
            let (mut key, mut heir) = (key(limit), key(algorithm));
            for (now, &cost) in (0..).step_by(SECOND as usize).zip(&costs) {
                prop_assert!(key.meter.ready_at(&key.state, now, cost, cost).is_none_or(|ready| ready >= now));
                key.meter.charge(&mut key.state, now, cost);
                key.meter.standing(&key.state, now, 0);
                key.meter.usage(&key.state, now);
                heir.meter.inherit(&mut heir.state, &key.meter, &key.state, now);
                key.meter.refund(&mut key.state, now, now, cost / 2);
            }
        }
    }
}

#[test]
fn rates_hold_when_offered_ten_times_as_much() {
    for (rate, periods) in
        [(Rate::per_second(1_500), 5), (Rate::per_second(7), 500), (Rate::per_day(1), 1_000)]
    {
        let period = rate.period().as_nanos() as u64;
        let offered = 10 * rate.count();
        let second = Duration::from_secs(1);
        for (limit, least) in [
            (Limit::token_bucket(rate), 0.998),
            (Limit::fixed_window(rate), 0.998),
            (Limit::sliding_window(rate), 0.9),
            (Limit::leaky_bucket(rate).burst(2), 0.998),
            (Limit::smooth_bursty(rate, rate.period().max(second)), 0.998),
        ] {
            let mut key = key(limit);
            let mut run = |periods: std::ops::Range<u64>| {
                let times = periods
                    .flat_map(|p| (0..offered).map(move |n| p * period + n * period / offered));
                times.filter(|&now| key.reserve(now, 1, None).is_some()).count() as f64
            };
            run(0..2);
            let share = run(2..2 + periods) / (rate.count() * periods) as f64;
            assert!((least..=1.002).contains(&share), "{limit:?} admitted {share}");
        }
    }
}

#[test]
fn a_period_refills_the_whole_count() {
    for count in [3, 7, 1_500, 30_011] {
        let mut key = key(Rate::per_second(count));
        for now in [0, SECOND] {
            assert_eq!((0..count + 5).filter(|_| key.admits(now, 1)).count() as u64, count);
        }
    }
}

#[test]
fn a_day_can_start_at_another_midnight() {
    let hour = 3_600 * SECOND;
    let unix_start = 20_000 * 24 * hour + 17 * hour;
    for (offset, next_day) in [(0, 7 * hour), (330, 3 * hour / 2), (-8 * 60, 15 * hour)] {
        let limit = Limit::fixed_window(Rate::per_day(1)).utc_offset_minutes(offset);
        let (meter, mut state) = (Meter::new(limit.into(), 0, unix_start), [0; 2]);
        meter.charge(&mut state, 0, 1);
        assert_eq!(meter.ready_at(&state, 0, 0, 1), Some(next_day));
    }
}

#[test]
fn later_callers_pay_for_a_smooth_limiters_large_requests() {
    let mut key = key(Limit::smooth_bursty(Rate::per_second(4), Duration::from_secs(1)));
    // Nothing is saved at first. By 10 s the store holds 4, so 6 permits leave 2 to pay for.
    let calls = [(0, 8), (0, 1), (10_000, 6), (10_000, 1)];
    assert_eq!(key.waits_in_millis(calls), [0, 2_000, 0, 500]);
}

#[test]
fn warming_up_prices_permits_down_a_line() {
    // The store holds 8, of which the top 4 cost from 1.5 s down to 0.5 s each.
    let mut key = key(Limit::smooth_warm_up(Rate::per_second(2), Duration::from_secs(4)));
    assert_eq!(key.waits_in_millis([(0, 1); 6]), [0, 1_375, 2_500, 3_375, 4_000, 4_500]);
    // Light traffic leaves it cold, yet each request goes at once.
    assert!((10..100).all(|n| key.admits(n * 2 * SECOND, 1)));
}
