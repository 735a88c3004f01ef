//! Limits that requests bring, months, reservations and usage: in Redis, and in the store that
//! stands in for it.

use std::time::Duration;

use http::StatusCode;
use tower_weir::rate_limit::{LayerLimiter, RateLimitBuilder};
use tower_weir::{Clock, Limit, Limits, MemoryStore, RateLimitLayer};

use crate::support::*;

/// Runs `test` on two instances of `layer`, once in each kind of store.
async fn in_each_store(
    layer: impl Fn() -> RateLimitBuilder,
    test: impl AsyncFn(&[RateLimitLayer; 2]),
) {
    let server = RedisServer::start("");
    test(&instances(&patient(server.url()), |store| layer().shared(store, "api")).await).await;
    let memory = MemoryStore::new();
    test(&[(); 2].map(|()| layer().shared(&memory, "api").build().unwrap())).await;
}

/// Each request's `x-quota` is its user's own limit.
fn with_own_limits(algorithm: fn(u64) -> Limit) -> RateLimitBuilder {
    per_user(algorithm(3)).headers(true).limit_from(move |request| {
        Some(algorithm(request.headers.get("x-quota")?.to_str().ok()?.parse().ok()?).into())
    })
}

async fn admitted_under(layers: &[RateLimitLayer], user: &str, quota: &str, each: usize) -> usize {
    let mut admitted = 0;
    for layer in (0..each).flat_map(|_| layers) {
        let response = send(layer, &[("x-user", user), ("x-quota", quota)]).await;
        admitted += usize::from(response.status().is_success());
    }
    admitted
}

async fn used_of_quota(limiter: &LayerLimiter, user: &str) -> Vec<(u64, u64)> {
    limiter.usage(user).await.unwrap().iter().map(|usage| (usage.used, usage.quota)).collect()
}

const OF_COUNT: [fn(u64) -> Limit; 4] = [
    |count| Limit::token_bucket(quota(count)),
    |count| Limit::fixed_window(quota(count)),
    |count| Limit::sliding_window(quota(count)),
    Limit::calendar_month,
];

#[tokio::test]
async fn each_key_has_the_limit_that_its_requests_bring_and_keeps_its_use_when_that_changes() {
    for algorithm in OF_COUNT {
        in_each_store(
            || with_own_limits(algorithm),
            async |layers| {
                assert_eq!(admitted_under(layers, "ann", "10", 9).await, 10);
                assert_eq!(admitted_under(layers, "bob", "none", 9).await, 3);
                assert_eq!(admitted_under(layers, "eve", "0", 9).await, 0);
                assert_eq!(admitted_under(layers, "ann", "15", 9).await, 5);
                assert_eq!(admitted_under(layers, "bob", "7", 9).await, 4);
                assert_eq!(admitted_under(layers, "bob", "none", 9).await, 0);

                let response = send(&layers[1], &[("x-user", "cy"), ("x-quota", "40")]).await;
                let field = |name| response.headers()[name].to_str().unwrap();
                assert!(field("ratelimit-policy").contains("q=40"), "{response:?}");
                assert!(field("ratelimit").contains("r=39"), "{response:?}");
            },
        )
        .await;
    }
}

#[tokio::test]
async fn an_instance_that_has_not_seen_a_key_goes_by_the_limit_that_it_last_had() {
    for algorithm in OF_COUNT {
        in_each_store(
            || with_own_limits(algorithm),
            async |layers| {
                let [first, second] = layers.each_ref().map(RateLimitLayer::limiter);
                assert_eq!(admitted_under(&layers[..1], "ann", "100", 4).await, 4);
                assert_eq!(used_of_quota(&second, "ann").await, [(4, 100)]);
                assert_eq!(used_of_quota(&second, "bob").await, [(0, 3)]);
                drop(second.reserve("ann", 90).await.unwrap());

                // Reading under another limit changes nothing.
                let other = second.with_limits(algorithm(500)).unwrap();
                assert_eq!(used_of_quota(&other, "ann").await, [(94, 500)]);
                assert_eq!(used_of_quota(&first, "ann").await, [(94, 100)]);

                assert_eq!(admitted_under(&layers[..1], "ann", "200", 1).await, 1);
                assert_eq!(used_of_quota(&second, "ann").await, [(95, 200)]);
                second.reset("ann").await.unwrap();
                assert_eq!(first.usage("ann").await.unwrap()[0].used, 0);
            },
        )
        .await;
    }
}

#[tokio::test]
async fn a_reservation_is_settled_for_all_instances_and_stands_if_it_is_dropped() {
    let limits = [Limit::calendar_month(1_000), Limit::sliding_window(quota(5_000))];
    in_each_store(
        || per_user(limits),
        async |layers| {
            let [first, second] = layers.each_ref().map(RateLimitLayer::limiter);
            let reservation = first.reserve("ann", 800).await.unwrap();
            assert!(second.reserve("ann", 800).await.is_err());
            reservation.settle(312);
            assert_eq!(used_of_quota(&first, "ann").await, [(312, 1_000), (312, 5_000)]);

            drop(first.reserve("ann", 100).await.unwrap());
            first.reserve("ann", 100).await.unwrap().settle(700);
            assert_eq!(used_of_quota(&first, "ann").await, [(1_112, 1_000), (1_112, 5_000)]);
            assert_eq!(status(&layers[1], "ann").await, StatusCode::TOO_MANY_REQUESTS);
        },
    )
    .await;
}

#[tokio::test]
async fn a_limit_that_cannot_be_shared_gives_way_to_the_layers_own() {
    let smooth = Limits::from(Limit::smooth_bursty(quota(100), YEAR));
    let layer = || {
        let smooth = smooth.clone();
        per_user(quota(3)).limit_from(move |_| Some(smooth.clone()))
    };
    in_each_store(layer, async |layers| assert_eq!(admitted(layers, "ann", 9).await, 3)).await;
}

#[tokio::test(start_paused = true)]
async fn the_memory_store_follows_a_virtual_clock_to_the_end_of_a_month() {
    let clock = Clock::tokio();
    let store = MemoryStore::with_clock(clock.clone());
    let layer = || per_user(Limit::calendar_month(10)).clock(clock.clone()).shared(&store, "api");
    let layers = [(); 2].map(|()| layer().build().unwrap());
    assert_eq!(admitted(&layers, "ann", 9).await, 10);
    let january = Duration::from_secs(31 * 24 * 3_600);
    assert_eq!(layers[1].limiter().usage("ann").await.unwrap()[0].resets_in, january);

    tokio::time::advance(january - millis(1)).await;
    assert_eq!(admitted(&layers, "ann", 9).await, 0);
    tokio::time::advance(millis(1)).await;
    assert_eq!(admitted(&layers, "ann", 9).await, 10);
}
