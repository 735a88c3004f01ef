//! Leased mode: few calls, little waste, and the bounds.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tower_weir::rate_limit::RateLimitBuilder;
use tower_weir::{Clock, Limit, Rate, RedisStore};

use crate::support::*;

fn leased(layer: RateLimitBuilder, store: &RedisStore) -> RateLimitBuilder {
    layer.shared(store.leased(), "api")
}

/// The instances' clock, so that demand does not depend on the machine's speed.
fn hand_clock() -> (Clock, impl Fn(Duration)) {
    let nanos = Arc::new(AtomicU64::new(0));
    let read = nanos.clone();
    let clock = Clock::from_fn(move || Duration::from_nanos(read.load(Relaxed)));
    (clock, move |time: Duration| _ = nanos.fetch_add(time.as_nanos() as u64, Relaxed))
}

#[tokio::test]
async fn a_busy_key_makes_under_one_call_in_a_hundred_requests() {
    let server = RedisServer::start("");
    let (clock, _) = hand_clock();
    let layer = |store| leased(per_user(quota(1_000_000)).clock(clock.clone()), &store);
    let layers = instances::<1>(&patient(server.url()), layer).await;
    for _ in 0..10_000 {
        assert!(status(&layers[0], "ann").await.is_success());
    }
    assert!(limit_calls(&server) < 100, "{} calls", limit_calls(&server));
}

#[tokio::test]
async fn a_quiet_key_leases_nothing_and_unused_tokens_go_back() {
    let server = RedisServer::start("");
    let (clock, pass) = hand_clock();
    let layer = |store| leased(per_user(quota(10_000)).clock(clock.clone()), &store);
    let layers = instances::<1>(&patient(server.url()), layer).await;
    assert_eq!((admitted(&layers, "bob", 3).await, admitted(&layers, "ann", 300).await), (3, 300));
    assert_eq!(remaining(&layers[0], "bob").await, 9_997);
    assert!(remaining(&layers[0], "ann").await < 9_700);
    pass(Duration::from_secs(1));
    eventually("it goes back", async || remaining(&layers[0], "ann").await == 9_700).await;
}

#[tokio::test]
async fn a_layer_that_is_dropped_or_changed_gives_its_leases_back() {
    let server = RedisServer::start("");
    let (store, (clock, _)) = (connected(patient(server.url())).await, hand_clock());
    let layer = || [leased(per_user(quota(10_000)).clock(clock.clone()), &store).build().unwrap()];
    let (first, second) = (layer(), layer());
    admitted(&first, "ann", 300).await;
    admitted(&second, "ann", 300).await;
    assert!(remaining(&second[0], "ann").await < 9_400);
    drop(first);
    second[0].handle().set_limit(Limit::token_bucket(quota(10_000)).burst(9_000)).unwrap();
    assert_eq!(remaining(&second[0], "ann").await, 8_400);
}

/// One instance is busy, one is light, and one has a rush and then goes idle with its lease.
#[tokio::test]
async fn uneven_load_uses_nearly_all_of_a_limit_and_no_more() {
    let server = RedisServer::start("");
    for (user, algorithm) in [("ann", ALGORITHMS[0]), ("bob", ALGORITHMS[1])] {
        server.query::<()>("FLUSHALL");
        let (clock, _) = hand_clock();
        let layer = |store| leased(per_user(algorithm(quota(6_000))).clock(clock.clone()), &store);
        let layers = instances(&patient(server.url()), layer).await;
        counted(&server, &layers).await;
        let [busy, light, idle] = layers.map(|it| [it]);
        let mut total = 0;
        for round in 0..150 {
            total += admitted(&busy, user, 50).await + admitted(&light, user, 2).await;
            total += admitted(&idle, user, if round < 10 { 50 } else { 0 }).await;
        }
        assert!((5_700..=6_000).contains(&total), "{total}");
    }
}

#[tokio::test]
async fn a_lease_ends_with_its_window() {
    let server = RedisServer::start("");
    let period = millis(200);
    let limit = Limit::fixed_window(Rate::new(300, period));
    let layers = instances::<2>(&patient(server.url()), |it| leased(per_user(limit), &it)).await;
    let window = || std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() / period.as_millis();
    let mut admitted_in = std::collections::BTreeMap::<_, usize>::new();
    let first = window();
    while window() < first + 10 {
        // One window in two is only half used, and so ends with tokens in hand.
        let began = window();
        let is_sated = began % 2 == 0 && admitted_in.get(&began) > Some(&150);
        let count = admitted(&layers, "ann", if is_sated { 0 } else { 20 }).await;
        if window() == began {
            *admitted_in.entry(began).or_default() += count;
        }
        tokio::time::sleep(millis(1)).await;
    }
    assert!(admitted_in.values().all(|&count| count <= 300), "{admitted_in:?}");
    assert!(admitted_in.values().any(|&count| count > 0));
}

#[tokio::test]
async fn a_bucket_admits_at_most_a_tenth_of_its_burst_more() {
    let server = RedisServer::start("");
    let limit = Limit::token_bucket(Rate::per_second(2_000)).burst(600);
    let layers = instances::<3>(&patient(server.url()), |it| leased(per_user(limit), &it)).await;
    counted(&server, &layers).await;
    let rushes = join_all(layers.map(async |layer| {
        let (layer, mut rushes) = ([layer], Vec::new());
        for rush in 0..120 {
            let asked = Instant::now();
            let count = admitted(&layer, "ann", 20).await;
            rushes.push((asked, Instant::now(), count));
            // The bucket fills while the instances hold their leases.
            tokio::time::sleep(millis(if rush % 40 == 3 { 150 } else { 1 })).await;
        }
        rushes
    }))
    .await
    .concat();
    for (&(start, ..), &(_, end, _)) in
        rushes.iter().flat_map(|a| rushes.iter().map(move |b| (a, b))).step_by(7)
    {
        let within =
            rushes.iter().filter(|&&(asked, answered, _)| asked >= start && answered <= end);
        let most = 660.0 + 2_000.0 * end.saturating_duration_since(start).as_secs_f64();
        assert!(within.map(|&(.., count)| count).sum::<usize>() as f64 <= most);
    }
}

#[tokio::test]
async fn a_refund_goes_back_into_the_lease() {
    let server = RedisServer::start("");
    let (clock, pass) = hand_clock();
    let layer = || per_user(quota(10_000)).clock(clock.clone()).count_if(|_| false);
    let [layer] = instances(&patient(server.url()), |store| leased(layer(), &store)).await;
    for _ in 0..5_000 {
        assert!(status(&layer, "ann").await.is_success());
    }
    assert!(limit_calls(&server) < 50, "{} calls", limit_calls(&server));
    eventually("nothing is spent", async || {
        pass(Duration::from_secs(1));
        remaining(&layer, "ann").await == 10_000
    })
    .await;
}
