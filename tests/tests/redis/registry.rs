//! Counting the instances, and what an idle one costs Redis.

use std::time::{Duration, Instant};

use tower_weir::{RateLimitLayer, RedisStore};

use crate::support::*;

fn layer(store: &RedisStore, rule: &str) -> RateLimitLayer {
    per_user(quota(12)).shared(store, rule).build().unwrap()
}

#[tokio::test]
async fn an_idle_instance_makes_one_call_in_ten_seconds_however_many_rules_it_has() {
    let server = RedisServer::start("");
    let store = connected(patient(server.url())).await;
    let _layers: Vec<_> = (0..5_000).map(|rule| layer(&store, &rule.to_string())).collect();
    let next_heartbeat = async || {
        let before = heartbeats(&server);
        eventually("it reports", async || heartbeats(&server) != before).await;
        (heartbeats(&server).into_values().sum::<f64>(), server.script_calls())
    };
    // The first few come quickly.
    let started = Instant::now();
    let mut last = next_heartbeat().await;
    loop {
        let next = next_heartbeat().await;
        if next.0 - last.0 >= 10.0 {
            return assert_eq!(next.1, last.1 + 1);
        }
        assert!(started.elapsed() < Duration::from_secs(60), "it never slows down");
        last = next;
    }
}

#[tokio::test]
async fn a_rule_is_divided_among_the_instances_that_have_it() {
    let mut server = RedisServer::start("");
    let mut stores = Vec::new();
    for _ in 0..3 {
        stores.push(connected(patient(server.url())).await);
    }
    let api = [layer(&stores[0], "api"), layer(&stores[1], "api")];
    let login = [layer(&stores[0], "login")];
    let other_service = layer(&stores[2], "search");
    counted(&server, &[api[0].clone(), api[1].clone(), other_service]).await;
    server.kill();
    assert_eq!((admitted(&api[..1], "ann", 20).await, admitted(&login, "ann", 20).await), (6, 12));
}

#[tokio::test]
async fn a_store_that_is_replaced_stops_counting_and_closes_once_it_is_dropped() {
    let server = RedisServer::start("");
    let store = || RedisStore::builder(server.url()).timeout(millis(2_000));
    let old = [layer(&connected(store()).await, "api")];
    counted(&server, &old).await;
    let before = heartbeats(&server);

    let new = per_user(quota(12)).shared(connected(store()).await, "api");
    let new = [new.replacing(&old[0].handle()).build().unwrap()];
    eventually("only the new store counts", async || {
        let now = heartbeats(&server);
        now.len() == 1 && now.keys().ne(before.keys())
    })
    .await;

    drop((old, new));
    let clients = || server.query::<String>("CLIENT LIST").lines().count() - 1;
    eventually("both leave", async || heartbeats(&server).is_empty() && clients() == 0).await;
}

#[tokio::test]
async fn an_idle_connection_that_the_server_closes_is_no_outage() {
    let server = RedisServer::start("timeout 1");
    let layers = [layer(&connected(patient(server.url())).await, "api")];
    let events = store_events(&layers[0]);
    assert_eq!(admitted(&layers, "ann", 5).await, 5);
    let probes = server.calls("eval");
    eventually("it connects again", async || server.calls("eval") >= probes + 4).await;
    assert_eq!(admitted(&layers, "ann", 20).await, 7);
    assert_eq!(events(), [""; 0]);
}
