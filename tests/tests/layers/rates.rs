//! What rate limits count.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures_util::future::join_all;
use tokio::time::advance;
use tower::Layer;
use tower_weir::rate_limit::RateLimitBuilder;
use tower_weir::*;
use tower_weir_tests::*;

fn every_algorithm(rate: Rate) -> [Limit; 6] {
    [
        Limit::token_bucket(rate),
        Limit::fixed_window(rate),
        Limit::sliding_window(rate),
        Limit::leaky_bucket(rate),
        Limit::smooth_bursty(rate, seconds(1)),
        Limit::smooth_warm_up(rate, seconds(1)),
    ]
}

/// The algorithms that admit a whole period's count at once.
fn counting(rate: Rate) -> [Limit; 3] {
    [Limit::token_bucket(rate), Limit::fixed_window(rate), Limit::sliding_window(rate)]
}

fn builder(limits: impl Into<Limits>) -> RateLimitBuilder {
    RateLimitLayer::builder(limits).clock(Clock::tokio())
}

#[tokio::test(start_paused = true)]
async fn a_rate_of_zero_admits_nothing_and_makes_nobody_wait() {
    for limit in every_algorithm(Rate::per_second(0))
        .into_iter()
        .chain([Limit::token_bucket(Rate::per_second(0)).burst(5)])
    {
        let service =
            builder(limit).wait(std::time::Duration::MAX).build().unwrap().layer(handler());
        assert_eq!(admitted(&service, 3, || get("/", &[])).await, 0);
        assert!(KeyedRateLimiter::new(limit).try_acquire("a", 0).is_err());
    }
}

#[test]
fn a_clock_that_steps_back_or_stands_still_gives_nothing_and_takes_nothing() {
    for limit in every_algorithm(Rate::per_second(5)) {
        let time = Arc::new(AtomicU64::new(100));
        let source = time.clone();
        let clock = Clock::from_fn(move || seconds(source.load(Relaxed)));
        let limiter = RateLimiter::builder(limit).clock(clock).build().unwrap();
        let [first, still, back, forward] = [100, 100, 95, 96].map(|second| {
            time.store(second, Relaxed);
            (0..20).filter(|_| limiter.try_acquire(1).is_ok()).count()
        });
        assert!(first > 0 && still == 0 && back == 0 && (1..=5).contains(&forward), "{limit:?}");
    }
}

#[test]
fn threads_together_get_exactly_the_allowance() {
    let year = seconds(365 * 24 * 3_600);
    for limit in [
        Limit::token_bucket(Rate::new(20_000, year)),
        Limit::sliding_window(Rate::new(20_000, year)),
    ] {
        let (one, keyed) = (RateLimiter::new(limit), KeyedRateLimiter::new(limit));
        let (from_one, from_keyed) = (AtomicU64::new(0), AtomicU64::new(0));
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    for call in 0..6_000 {
                        from_one.fetch_add(one.try_acquire(1).is_ok().into(), Relaxed);
                        from_keyed.fetch_add(keyed.try_acquire("a", 1).is_ok().into(), Relaxed);
                        if call % 7 == 0 {
                            one.settle(one.try_acquire(0).unwrap(), 0);
                            one.peek();
                        }
                    }
                });
            }
        });
        assert_eq!([from_one.into_inner(), from_keyed.into_inner()], [20_000; 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn several_limits_are_charged_all_or_none() {
    let layer = builder([Rate::per_second(10), Rate::per_day(1_000)])
        .key(key::client_ip())
        .build()
        .unwrap();
    let service = layer.layer(handler());
    assert_eq!(admitted(&service, 500, || get("/", &[])).await, 10);
    layer.handle().set_limit(Rate::per_day(1_000)).unwrap();
    assert_eq!(admitted(&service, 1_000, || get("/", &[])).await, 990);
}

#[tokio::test(start_paused = true)]
async fn the_request_picks_its_plan() {
    let layer = builder(Rate::per_second(2))
        .key(key::header("x-key"))
        .plan("paid", Rate::per_second(20))
        .plan("internal", Limits::default())
        .choose_plan(|request| Some(request.uri.query()?.to_owned()))
        .headers(true);
    let layer = layer.build().unwrap();
    let service = layer.layer(handler());
    for (uri, key, expected) in
        [("/", "a", 2), ("/?unknown", "a", 0), ("/?paid", "b", 20), ("/?internal", "c", 50)]
    {
        assert_eq!(admitted(&service, 50, || get(uri, &[("x-key", key)])).await, expected, "{uri}");
    }
    layer.handle().plan("paid").unwrap().set_limit(Rate::per_second(25)).unwrap();
    assert_eq!(admitted(&service, 50, || get("/?paid", &[("x-key", "b")])).await, 5);
}

#[tokio::test(start_paused = true)]
async fn only_failed_logins_count_and_parallel_guesses_get_no_extra_tries() {
    for limit in counting(Rate::per_hour(5)) {
        let layer =
            builder(limit).key(key::client_ip()).count_if(|response| response.status == 401);
        let service = layer.build().unwrap().layer(handler());
        assert_eq!(admitted(&service, 50, || get("/", &[("x-delay", "50")])).await, 50);
        let guesses =
            (0..50).map(|_| status(&service, get("/", &[("x-status", "401"), ("x-delay", "50")])));
        assert_eq!(join_all(guesses).await.iter().filter(|&&status| status == 401).count(), 5);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cost_known_only_afterwards_is_settled() {
    for limit in counting(Rate::per_day(10)) {
        let service = builder(limit).settle(|_| Some(4)).build().unwrap().layer(handler());
        assert_eq!(admitted(&service, 9, || get("/", &[])).await, 3);

        let layer = builder(limit).count_bytes().build().unwrap();
        for left in [8, 6, 4, 2, 0] {
            assert_eq!(text(send(&layer.layer(handler()), get("/", &[])).await).await, "ok");
            assert_eq!(layer.handle().peek(&()).remaining, left);
        }
        assert_eq!(status(&layer.layer(handler()), get("/", &[])).await, 429);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refund_of_a_charge_that_has_run_out_gives_nothing() {
    for limit in counting(Rate::per_second(2)) {
        let limiter = RateLimiter::builder(limit).clock(Clock::tokio()).build().unwrap();
        let old = limiter.try_acquire(2).unwrap();
        advance(millis(1_001)).await;
        limiter.try_acquire(2).unwrap();
        limiter.settle(old, 0);
        assert_eq!(limiter.peek().remaining, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_of_rate_or_algorithm_keeps_what_was_counted() {
    for (old, new) in counting(Rate::per_minute(10))
        .into_iter()
        .flat_map(|old| counting(Rate::per_hour(30)).map(|new| (old, new)))
    {
        for keyed in [builder(old), builder(old).key(key::client_ip())] {
            let layer = keyed.build().unwrap();
            let service = layer.layer(handler());
            assert_eq!(admitted(&service, 50, || get("/", &[])).await, 10);
            layer.handle().set_limit(Rate::per_second(0)).unwrap();
            assert_eq!(admitted(&service, 50, || get("/", &[])).await, 0);
            layer.handle().set_limit(new).unwrap();
            assert_eq!(admitted(&service, 50, || get("/", &[])).await, 20, "{old:?} to {new:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn counts_grow_old_while_the_rate_is_zero() {
    for limit in counting(Rate::per_minute(10)) {
        let limiter = RateLimiter::builder(limit).clock(Clock::tokio()).build().unwrap();
        limiter.try_acquire(10).unwrap();
        limiter.set_limit(Rate::per_second(0)).unwrap();
        advance(seconds(60)).await;
        limiter.set_limit(limit).unwrap();
        assert_eq!(limiter.peek().remaining, 10, "{limit:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_lower_rate_leaves_a_bucket_empty_but_not_in_debt() {
    let limiter =
        RateLimiter::builder(Rate::per_second(1_000)).clock(Clock::tokio()).build().unwrap();
    limiter.try_acquire(1_000).unwrap();
    limiter.set_limit(Rate::per_second(1)).unwrap();
    assert_eq!(limiter.try_acquire(1).unwrap_err().retry_after(), Some(seconds(1)));
}

#[test]
fn a_flood_of_new_keys_neither_frees_an_offender_nor_locks_out_a_newcomer() {
    for limit in [Limit::token_bucket(Rate::per_day(2)), Limit::sliding_window(Rate::per_day(2))] {
        let limiter = KeyedRateLimiter::builder(limit).max_keys(10_000).build().unwrap();
        assert_eq!((0..5).filter(|_| limiter.try_acquire("offender", 1).is_ok()).count(), 2);
        assert!((0..100_000u64).all(|key| limiter.try_acquire(&key, 1).is_ok()));
        assert!(limiter.keys() <= 10_000);
        assert!(limiter.try_acquire("offender", 1).is_err());
        assert_eq!((0..5).filter(|_| limiter.try_acquire("newcomer", 1).is_ok()).count(), 2);
    }
}
