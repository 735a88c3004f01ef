//! Exact mode: the promises, the round trips, and what is kept in Redis.

use std::time::{Duration, Instant, SystemTime};

use futures_util::future::join_all;
use http::StatusCode;
use tower_weir::{Clock, Limit, Rate, RateLimitLayer, Reason, RedisStore, Refusal};

use crate::proxy::Proxy;
use crate::support::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn three_instances_admit_one_limit_with_every_algorithm() {
    let server = RedisServer::start("");
    for (rule, algorithm) in ALGORITHMS.into_iter().enumerate() {
        let layer = |store| per_user(algorithm(quota(100))).shared(store, rule.to_string());
        let layers = instances::<3>(&patient(server.url()), layer).await;
        let rushes =
            layers.clone().map(|it| tokio::spawn(async move { admitted(&[it], "ann", 200).await }));
        assert_eq!(join_all(rushes).await.into_iter().map(Result::unwrap).sum::<usize>(), 100);
        assert_eq!(admitted(&layers, "bob", 20).await, 60);
    }
}

/// Each admission happened between its request and its response, whatever the machine's load.
#[tokio::test]
async fn no_period_has_more_than_a_sliding_windows_count_though_one_clock_is_ahead() {
    let server = RedisServer::start("");
    let (limit, period) = (Limit::sliding_window(Rate::new(20, millis(300))), millis(300));
    let layers = join_all([0, 0, 30].map(async |ahead| {
        let now = move || SystemTime::UNIX_EPOCH.elapsed().unwrap() + Duration::from_secs(ahead);
        let clock =
            Clock::from_fn(move || Duration::from_nanos(now().as_nanos() as u64 % (1 << 56)));
        let store = connected(patient(server.url())).await;
        per_user(limit).clock(clock).shared(store, "api").build().unwrap()
    }));
    let spans = join_all(layers.await.iter().map(async |layer| {
        let (start, mut spans) = (Instant::now(), Vec::new());
        while start.elapsed() < period * 5 || spans.is_empty() {
            let asked = Instant::now();
            if status(layer, "ann").await.is_success() {
                spans.push((asked, Instant::now()));
            }
            tokio::time::sleep(millis(1)).await;
        }
        spans
    }))
    .await
    .concat();
    assert!(spans.len() > 20);
    for &(start, _) in &spans {
        let within =
            spans.iter().filter(|&&(asked, answered)| asked >= start && answered < start + period);
        assert!(within.count() <= 20);
    }
}

#[tokio::test]
async fn limits_on_one_key_are_charged_all_or_none() {
    let server = RedisServer::start("");
    let store = connected(patient(server.url())).await;
    let both = [Limit::sliding_window(quota(10)), Limit::token_bucket(quota(1_000))];
    let layers = [per_user(both).shared(&store, "api").build().unwrap()];
    assert_eq!(admitted(&layers, "ann", 500).await, 10);
    let larger_alone = per_user(both[1]).shared(&store, "api").build().unwrap();
    assert_eq!(remaining(&larger_alone, "ann").await, 990);
}

#[tokio::test]
async fn requests_that_arrive_together_share_a_call_and_an_exhausted_key_makes_none() {
    let server = RedisServer::start("");
    let layer =
        |store| per_user(quota(100)).clock(Clock::from_fn(|| millis(0))).shared(store, "api");
    let layers = instances::<1>(&patient(server.url()), layer).await;
    assert_eq!(admitted(&layers, "ann", 500).await, 100);
    let calls = limit_calls(&server);
    assert!(calls <= 10, "{calls} calls");

    for _ in 0..100 {
        assert_eq!(status(&layers[0], "ann").await, StatusCode::TOO_MANY_REQUESTS);
    }
    assert_eq!(limit_calls(&server), calls);

    let users: Vec<_> = (0..500).map(|user| user.to_string()).collect();
    let statuses = join_all(users.iter().map(|user| status(&layers[0], user))).await;
    assert!(statuses.iter().all(StatusCode::is_success));
    assert!(limit_calls(&server) <= calls + 10);
}

#[tokio::test]
async fn a_retry_after_the_promised_time_is_admitted() {
    let server = RedisServer::start("");
    for (rule, algorithm) in ALGORITHMS.into_iter().enumerate() {
        let limit = algorithm(Rate::new(2, millis(300)));
        let layer = |store| per_user(limit).shared(store, rule.to_string());
        let [layer] = instances(&patient(server.url()), layer).await;
        let refusal = loop {
            let response = send(&layer, &[]).await;
            if let Some(refusal) = response.extensions().get::<Refusal>() {
                assert_eq!(response.headers()["retry-after"], "1");
                break refusal.clone();
            }
        };
        tokio::time::sleep(refusal.retry_after().unwrap() + millis(2)).await;
        assert_eq!(send(&layer, &[]).await.status(), StatusCode::OK);
    }
}

#[tokio::test]
async fn flushing_the_scripts_under_load_changes_no_decision() {
    let server = RedisServer::start("");
    let layer = |store| per_user(quota(500)).shared(store, "api");
    let layers = instances::<2>(&patient(server.url()), layer).await;
    let events = store_events(&layers[0]);
    let mut total = 0;
    for _ in 0..40 {
        let flush = async { server.query::<()>("SCRIPT FLUSH") };
        total += tokio::join!(admitted(&layers, "ann", 10), flush).0;
    }
    assert_eq!((total, events()), (500, vec![]));
}

#[tokio::test]
async fn a_reply_that_is_lost_is_not_charged_again() {
    let server = RedisServer::start("");
    let proxy = Proxy::to(&server).await;
    let layer = |store| per_user(quota(100)).shared(store, "api");
    let [layer] = instances(&patient(&proxy.url), layer).await;
    assert_eq!(status(&layer, "ann").await, StatusCode::OK);
    proxy.faults.lock().lose_next_reply = true;
    assert_eq!(status(&layer, "ann").await, StatusCode::OK);
    eventually("it reconnects", async || layer.handle().fetch("ann").await.is_some()).await;
    assert_eq!(remaining(&layer, "ann").await, 98);
}

#[tokio::test]
async fn every_key_has_the_prefix_and_an_expiry_that_outlasts_it_and_holds_no_secret() {
    let server = RedisServer::start("");
    let store = connected(patient(server.url()).prefix("shop")).await;
    let token = "sk-live-51H8xYzSecretToken";
    let (fast, slow) = (Limit::token_bucket(Rate::per_second(5_000)).burst(1), Rate::per_day(1));
    for (rule, limit) in [("slow", slow.into()), ("fast", fast), ("other", slow.into())] {
        let layer = per_user(limit).shared(&store, rule).build().unwrap();
        assert_eq!(status(&layer, token).await, StatusCode::OK, "{rule} has a count of its own");
    }
    let keys: Vec<String> = server.query("KEYS *");
    assert_eq!(
        keys.iter().filter(|key| key.contains(":slow:") && !key.ends_with("instances")).count(),
        1
    );
    for key in keys {
        assert!(key.starts_with("shop:v1:{"), "{key}");
        let (expiry, value): (i64, Option<Vec<u8>>) =
            (server.query(&format!("TTL {key}")), server.query(&format!("DUMP {key}")));
        assert_ne!(expiry, -1, "{key}");
        if key.contains(":slow:") && !key.ends_with("instances") {
            assert!((86_380..86_410).contains(&expiry), "{expiry}");
        }
        let stored = key + &String::from_utf8_lossy(&value.unwrap_or_default());
        assert!(!stored.contains("SecretToken"));
    }
}

#[tokio::test]
async fn a_value_that_something_else_wrote_is_replaced() {
    let server = RedisServer::start("");
    let store = connected(patient(server.url())).await;
    let layer = || [per_user(quota(5)).shared(&store, "api").build().unwrap()];
    admitted(&layer(), "ann", 1).await;
    let keys: Vec<String> = server.query("KEYS *:api:????????????????");
    let nonsense = "a-long-line-of-text-that-is-no-count-of-ours-".repeat(9);
    for write in [
        format!("SET {} 7", keys[0]),
        format!("SET {} {nonsense}", keys[0]),
        format!("LPUSH {} 7", keys[0]),
    ] {
        server.query::<()>(&format!("DEL {}", keys[0]));
        server.query::<()>(&write);
        assert_eq!(admitted(&layer(), "ann", 9).await, 5);
        assert_eq!(remaining(&layer()[0], "ann").await, 0);
    }
}

#[tokio::test]
async fn past_the_bound_on_pending_decisions_requests_are_refused_at_once() {
    let server = RedisServer::start("");
    let layer = |store| per_user(quota(100)).shared(store, "api");
    let [layer] = instances(&patient(server.url()).max_pending(10), layer).await;
    let responses = join_all((0..25).map(|_| send(&layer, &[]))).await;
    let refusals = responses.iter().filter_map(|response| response.extensions().get::<Refusal>());
    assert_eq!(refusals.map(Refusal::reason).collect::<Vec<_>>(), [Reason::QueueFull; 15]);
    assert_eq!(send(&layer, &[]).await.status(), StatusCode::OK);
}

#[test]
fn a_store_connects_only_when_used_outlives_a_runtime_and_ends_with_its_last_clone() {
    let server = RedisServer::start("");
    let clients = || server.query::<String>("CLIENT LIST").lines().count() - 1;
    let runtime = || tokio::runtime::Runtime::new().unwrap();
    let store = patient(server.url()).build().unwrap();
    let layers = [per_user(quota(10)).shared(store, "api").build().unwrap()];
    assert_eq!(clients(), 0);
    assert_eq!(runtime().block_on(admitted(&layers, "ann", 6)), 6);
    runtime().block_on(async {
        assert_eq!(admitted(&layers, "ann", 6).await, 4);
        drop(layers);
        eventually("the connection closes", async || clients() == 0).await;
    });
}

#[test]
fn what_cannot_be_shared_is_a_clear_error() {
    let store = RedisStore::new("redis://127.0.0.1:1").unwrap();
    let (rate, second) = (Rate::per_second(5), Duration::from_secs(1));
    let error = |limit: Limit, sharing| {
        RateLimitLayer::builder(limit).shared(sharing, "api").build().unwrap_err().to_string()
    };
    assert!(
        error(Limit::smooth_bursty(rate, second), store.exact())
            .contains("smooth-bursty limit cannot be shared")
    );
    assert!(
        error(Limit::sliding_window(rate), store.leased())
            .contains("sliding-window limit cannot be leased")
    );

    let layer = RateLimitLayer::builder(rate).shared(&store, "api").build().unwrap();
    assert!(layer.handle().set_limit(Limit::smooth_warm_up(rate, second)).is_err());
    assert_eq!(layer.handle().limits(), rate.into());
}
