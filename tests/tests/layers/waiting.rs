//! Rate limits that delay instead of refusing.

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};
use tower::Layer;
use tower_weir::rate_limit::RateLimitBuilder;
use tower_weir::*;
use tower_weir_tests::*;

fn builder(limits: impl Into<Limits>) -> RateLimitBuilder {
    RateLimitLayer::builder(limits).clock(Clock::tokio())
}

/// Sends requests at once, and gives the millisecond at which each was served, or `None` if it was
/// refused, which must be at once.
async fn served_at(layer: RateLimitBuilder, count: usize) -> Vec<Option<u128>> {
    let (service, start) = (layer.build().unwrap().layer(handler()), Instant::now());
    let call = async |_| {
        let served = status(&service, get("/", &[])).await == 200;
        assert!(served || start.elapsed().is_zero());
        served.then(|| start.elapsed().as_millis())
    };
    join_all((0..count).map(call)).await
}

fn times(served: &[u128], refused: usize) -> Vec<Option<u128>> {
    served.iter().copied().map(Some).chain(vec![None; refused]).collect()
}

/// A limiter of one a second, with its one token taken.
fn drained() -> RateLimiter {
    let limiter = RateLimiter::builder(Rate::per_second(1)).clock(Clock::tokio()).build().unwrap();
    limiter.try_acquire(1).unwrap();
    limiter
}

/// Joins the line, and ends with the millisecond of its verdict.
async fn waiter(limiter: &RateLimiter) -> JoinHandle<Result<u128, u128>> {
    let (limiter, start) = (limiter.clone(), Instant::now());
    let waiter = tokio::spawn(async move {
        let verdict = limiter.acquire(1, seconds(10)).await;
        let at = start.elapsed().as_millis();
        verdict.map(|_| at).map_err(|_| at)
    });
    tokio::task::yield_now().await;
    waiter
}

#[tokio::test(start_paused = true)]
async fn every_algorithm_waits_in_order_up_to_the_bound() {
    let rate = Rate::per_second(2);
    for (limit, expected) in [
        (Limit::token_bucket(rate), times(&[0, 0, 500, 1_000, 1_500, 2_000], 2)),
        (Limit::fixed_window(rate), times(&[0, 0, 1_000, 1_000, 2_000, 2_000], 2)),
        (Limit::sliding_window(rate), times(&[0, 0, 1_000, 1_000, 2_000, 2_000], 2)),
        (Limit::leaky_bucket(rate).burst(20), times(&[0, 500, 1_000, 1_500, 2_000], 3)),
        (Limit::smooth_bursty(rate, seconds(1)), times(&[0, 500, 1_000, 1_500, 2_000], 3)),
        (Limit::smooth_warm_up(rate, seconds(4)), times(&[0, 1_375], 6)),
    ] {
        for keyed in [false, true] {
            let layer = builder(limit).wait(seconds(2));
            let layer = if keyed { layer.key(key::client_ip()) } else { layer };
            assert_eq!(served_at(layer, 8).await, expected, "{limit:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_leaky_bucket_waits_by_itself_and_overflows() {
    let leaky = Limit::leaky_bucket(Rate::per_second(10)).burst(3);
    assert_eq!(served_at(builder(leaky), 6).await, times(&[0, 100, 200, 300], 2));
    assert_eq!(served_at(builder(leaky.delay(2)), 6).await, times(&[0, 0, 0, 100], 2));
    assert_eq!(served_at(builder(leaky.nodelay()), 6).await, times(&[0; 4], 2));
    assert_eq!(served_at(builder(leaky.burst(0)), 6).await, times(&[0], 5));
    assert_eq!(served_at(builder(leaky).wait(seconds(60)), 6).await, times(&[0, 100, 200, 300], 2));
    assert_eq!(served_at(builder(leaky).queue(1), 6).await, times(&[0, 100], 4));
    assert_eq!(served_at(builder(leaky).shadow(true), 6).await, times(&[0; 6], 0));
}

#[tokio::test(start_paused = true)]
async fn shadow_mode_reports_what_waiting_would_do() {
    let rate = Rate::per_second(10);
    for limit in [Limit::token_bucket(rate), Limit::fixed_window(rate), Limit::sliding_window(rate)]
    {
        let layer = builder(limit).wait(seconds(1)).shadow(true).build().unwrap();
        assert_eq!(admitted(&layer.layer(handler()), 100, || get("/", &[])).await, 100);
        let stats = layer.handle().stats();
        assert_eq!((stats.delayed, stats.would_refuse), (10, 80), "{limit:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn timers_that_tick_in_milliseconds_do_not_lower_a_high_rate() {
    let served =
        served_at(builder(Limit::leaky_bucket(Rate::per_second(1_500)).burst(3_000)), 3_001).await;
    assert_eq!(served[3_000], Some(2_000));
    assert!(served.is_sorted() && served[0].is_some());
}

#[tokio::test(start_paused = true)]
async fn those_behind_a_waiter_that_leaves_move_up() {
    for leaver in 0..3 {
        let limiter = drained();
        let mut line = vec![waiter(&limiter).await, waiter(&limiter).await, waiter(&limiter).await];
        line.remove(leaver).abort();
        tokio::task::yield_now().await;
        line.push(waiter(&limiter).await);
        let verdicts: Vec<_> = join_all(line).await.into_iter().map(Result::unwrap).collect();
        assert_eq!(verdicts, [Ok(1_000), Ok(2_000), Ok(3_000)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cheap_newcomer_does_not_overtake() {
    let limiter = RateLimiter::builder(Rate::per_second(10)).clock(Clock::tokio()).build().unwrap();
    limiter.try_acquire(5).unwrap();
    let mut dear = Box::pin(limiter.acquire(10, seconds(1)));
    assert!(dear.as_mut().now_or_never().is_none());
    assert_eq!(limiter.try_acquire(1).unwrap_err().retry_after(), Some(millis(600)));
    drop(dear);
    assert!(limiter.try_acquire(5).is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_is_no_longer_polled_blocks_nobody_and_gives_its_turn_back() {
    let limiter = drained();
    let mut stalled = Box::pin(limiter.acquire(1, seconds(10)));
    assert!(stalled.as_mut().now_or_never().is_none());
    assert_eq!(waiter(&limiter).await.await.unwrap(), Ok(2_000));
    drop(stalled);
    assert!(limiter.try_acquire(1).is_ok());
}

#[tokio::test(start_paused = true)]
async fn waiters_follow_a_change_of_rate() {
    for (rate, expected) in [
        (Rate::new(1, millis(100)), [Ok(550), Ok(650)]),
        (Rate::new(1, seconds(8)), [Ok(4_500), Err(4_500)]),
        (Rate::per_second(0), [Err(500), Err(500)]),
    ] {
        let limiter = drained();
        let line = [waiter(&limiter).await, waiter(&limiter).await];
        sleep(millis(500)).await;
        limiter.set_limit(rate).unwrap();
        let verdicts: Vec<_> = join_all(line).await.into_iter().map(Result::unwrap).collect();
        assert_eq!(verdicts, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_would_outwait_its_grpc_timeout_is_refused_at_once() {
    let layer = builder(Rate::per_second(1)).wait(seconds(10)).build().unwrap();
    let service = layer.layer(handler());
    for (timeout, expected) in [("1n", 200), ("900m", 429), ("1100m", 200)] {
        assert_eq!(status(&service, get("/", &[("grpc-timeout", timeout)])).await, expected);
    }
    assert_eq!(layer.handle().stats().delayed, 1);
}

#[tokio::test(start_paused = true)]
async fn a_wait_is_taken_off_the_grpc_timeout() {
    let layer =
        |per_second| builder(Limit::leaky_bucket(Rate::per_second(per_second))).build().unwrap();
    let service = (layer(2), layer(1)).layer(handler());
    status(&service, get("/", &[])).await;
    assert_eq!(status(&service, get("/", &[("grpc-timeout", "800m")])).await, 429);
}
