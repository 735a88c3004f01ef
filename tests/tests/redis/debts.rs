//! An outage hands out only what was left, and what it admits is charged afterwards.

use std::ops::Range;
use std::time::Duration;

use tokio::time::advance;
use tower_weir::{Clock, Limit, Limits, MemoryStore, OnOutage, Rate, RateLimitLayer};

use crate::support::*;

async fn used(layer: &RateLimitLayer, user: &str) -> Option<Vec<u64>> {
    Some(layer.limiter().usage(user).await.ok()?.iter().map(|usage| usage.used).collect())
}

/// Two instances on tokio's clock.
fn in_memory(limits: impl Into<Limits>) -> (MemoryStore, [RateLimitLayer; 2]) {
    let limits = limits.into();
    let clock = Clock::tokio();
    let store = MemoryStore::with_clock(clock.clone());
    let layer = || per_user(limits.clone()).clock(clock.clone()).shared(&store, "api");
    let layers = [(); 2].map(|()| layer().build().unwrap());
    (store, layers)
}

#[tokio::test]
async fn a_quota_is_not_handed_out_again() {
    let mut server = RedisServer::start("");
    let limits = ALGORITHMS.map(|algorithm| algorithm(quota(50)));
    for (user, limit) in limits.into_iter().chain([Limit::calendar_month(50)]).enumerate() {
        let user = &user.to_string();
        let store = patient(server.url()).instances(2).prefix(user);
        server.query::<()>("FLUSHALL");
        let layers = instances::<2>(&store, |store| per_user(limit).shared(store, "api")).await;
        counted(&server, &layers).await;
        assert_eq!(admitted(&layers, user, 20).await, 40);
        for layer in &layers {
            assert_eq!(remaining(layer, user).await, 10);
        }

        server.query::<()>("SAVE");
        server.kill();
        assert_eq!(admitted(&layers, user, 50).await, 10, "{limit:?}");
        server.restart();
        // A third instance sees the charges, though the two get no more requests.
        let [third] = instances(&store, |store| per_user(limit).shared(store, "api")).await;
        eventually("it is charged", async || used(&third, user).await == Some(vec![50])).await;
        assert_eq!(admitted(&layers, user, 50).await, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_used_up_share_means_a_short_wait_and_a_used_up_quota_a_long_one() {
    let (store, layers) = in_memory(Limit::sliding_window(Rate::per_day(10)));
    advance(Duration::from_secs(11)).await;
    assert_eq!(admitted(&layers, "ann", 1).await, 2);
    assert_eq!(admitted(&layers[..1], "bob", 10).await, 10);
    store.set_reachable(false);
    assert!(admitted(&layers[..1], "ann", 10).await < 8);

    let waits = async |user| {
        let response = send(&layers[0], &[("x-user", user)]).await;
        let field = |name| response.headers()[name].to_str().unwrap().to_owned();
        let reset = field("ratelimit").rsplit('=').next().unwrap().to_owned();
        [field("retry-after"), reset].map(|seconds| seconds.parse::<u64>().unwrap())
    };
    assert_eq!(waits("ann").await, [1, 1]);
    assert!(waits("bob").await.iter().all(|&seconds| seconds >= 86_400));
}

#[tokio::test]
async fn what_is_settled_or_reset_in_an_outage_reaches_redis_afterwards() {
    let mut server = RedisServer::start("");
    let layer = |store| per_user(Limit::calendar_month(1_000)).shared(store, "api");
    let layers = instances::<1>(&patient(server.url()), layer).await;
    let limiter = layers[0].limiter();
    let before = [limiter.reserve("ann", 300).await, limiter.reserve("ann", 100).await];
    layers[0].handle().charge("bob", 70);
    assert_eq!(used(&layers[0], "bob").await, Some(vec![70]));
    server.query::<()>("SAVE");
    server.kill();
    until_known(&layers, false).await;

    let [too_high, too_low] = before.map(Result::unwrap);
    too_high.settle(10);
    too_low.settle(200);
    limiter.reserve("ann", 500).await.unwrap().settle(3);
    layers[0].handle().reset("bob");
    assert_eq!(admitted(&layers, "bob", 2).await, 2);

    server.restart();
    until_known(&layers, true).await;
    assert_eq!(used(&layers[0], "ann").await, Some(vec![213]));
    assert_eq!(used(&layers[0], "bob").await, Some(vec![2]));
}

#[tokio::test(start_paused = true)]
async fn a_store_that_fails_for_part_of_each_second_still_holds_the_rate() {
    for algorithm in ALGORITHMS {
        let limit = algorithm(Rate::per_second(40));
        let admitted_in_30_s = async |outage: Range<u32>| {
            let (store, layers) = in_memory(limit);
            let mut total = 0;
            for tick in 0..3_000 {
                store.set_reachable(!outage.contains(&(tick % 100)));
                total += admitted(&layers, "ann", 1).await;
                advance(millis(10)).await;
            }
            total
        };
        let healthy = admitted_in_30_s(0..0).await;
        for outage in [0..35, 30..65, 65..100] {
            let total = admitted_in_30_s(outage).await;
            assert!(total.abs_diff(healthy) <= healthy / 20, "{total} and {healthy}: {limit:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_outage_is_charged_to_each_limit_only_as_far_as_it_still_counts() {
    let per_minute = Limit::sliding_window(Rate::per_minute(200));
    let limits = [Rate::per_second(10).into(), per_minute, Limit::calendar_month(100_000)];
    let (store, layers) = in_memory(limits);
    advance(Duration::from_secs(31 * 24 * 3_600 - 100)).await;
    store.set_reachable(false);
    for _ in 0..400 {
        assert_eq!(admitted(&layers, "ann", 1).await, 2);
        advance(millis(1_000)).await;
    }
    store.set_reachable(true);
    // February began a hundred seconds into the outage.
    let [second, minute, month] = used(&layers[0], "ann").await.unwrap()[..] else { panic!() };
    assert_eq!((second, month), (0, 600));
    assert!((118..=130).contains(&minute), "{minute}");
}

#[tokio::test]
async fn what_is_allowed_in_an_outage_is_charged_too() {
    let store = MemoryStore::new();
    let sharing = store.exact().on_outage(OnOutage::Allow);
    let layers = [per_user(Limit::calendar_month(10)).shared(sharing, "api").build().unwrap()];
    store.set_reachable(false);
    assert_eq!(admitted(&layers, "ann", 25).await, 25);
    store.set_reachable(true);
    assert_eq!(used(&layers[0], "ann").await, Some(vec![25]));
}

#[tokio::test]
async fn a_debt_outlives_a_reload_that_changes_the_limit() {
    let store = MemoryStore::new();
    let layer = |count| per_user(Limit::calendar_month(count)).shared(&store, "api");
    let old = [layer(10).build().unwrap()];
    assert_eq!(admitted(&old, "ann", 4).await, 4);
    store.set_reachable(false);
    assert_eq!(admitted(&old, "ann", 4).await, 4);
    let new = [layer(12).replacing(&old[0].handle()).build().unwrap()];
    drop(old);
    assert_eq!(admitted(&new, "ann", 9).await, 4);
    store.set_reachable(true);
    assert_eq!(used(&layer(12).build().unwrap(), "ann").await, Some(vec![12]));
}

#[tokio::test]
async fn a_prepared_layer_leaves_the_running_one_alone() {
    let store = MemoryStore::new();
    let layers = [per_user(quota(10)).shared(&store, "api").build().unwrap()];
    let replacement = per_user(quota(2)).shared(&store, "other").replacing(&layers[0].handle());
    let _prepared = replacement.prepare().unwrap();
    let _second_instance = per_user(quota(10)).shared(&store, "api").build().unwrap();
    store.set_reachable(false);
    assert_eq!(admitted(&layers, "ann", 20).await, 5);
}
