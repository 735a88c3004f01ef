//! A primary and a replica under a Sentinel.

use tower_weir::{RateLimitLayer, RedisStore};

use crate::support::*;

const SECRETS: &str = "requirepass data-secret\nmasterauth data-secret\nrepl-diskless-sync-delay 0";

struct Group {
    primary: RedisServer,
    replica: RedisServer,
    sentinel: RedisServer,
    layers: [RateLimitLayer; 2],
}

fn url(password: &str, server: &RedisServer) -> String {
    format!("redis://:{password}@127.0.0.1:{}", server.port())
}

async fn group() -> Group {
    let primary = RedisServer::start(SECRETS);
    let replica = RedisServer::start(&format!("{SECRETS}\nreplicaof 127.0.0.1 {}", primary.port()));
    let replication = || try_query::<String>(&url("data-secret", &primary), "INFO replication");
    eventually("the replica is in step", async || replication().unwrap().contains("state=online"))
        .await;
    let sentinel = RedisServer::start(&format!(
        "requirepass watch-secret\nsentinel monitor main 127.0.0.1 {} 1\n\
         sentinel auth-pass main data-secret\nsentinel down-after-milliseconds main 2000\n\
         sentinel failover-timeout main 5000",
        primary.port()
    ));
    let mut gone = RedisServer::start("");
    gone.kill();
    let store = patient(url("data-secret", &gone))
        .url(url("data-secret", &sentinel))
        .sentinel("main")
        .sentinel_password("watch-secret");
    let layers = instances(&store, |store| per_user(quota(10)).shared(store, "api")).await;
    assert_eq!(admitted(&layers, "ann", 3).await, 6);
    eventually("the replica has the count", async || counts(&replica) == 1).await;
    Group { primary, replica, sentinel, layers }
}

fn counts(server: &RedisServer) -> usize {
    let keys = try_query::<Vec<String>>(&url("data-secret", server), "KEYS *:api:????????????????");
    keys.map_or(0, |keys| keys.len())
}

/// Requests are served all along, and in the end both instances count on the replica.
async fn moves_to_replica(Group { replica, layers, .. }: &Group) {
    let promoted = || try_query::<String>(&url("data-secret", replica), "INFO replication");
    for layer in layers {
        eventually("the instance moves", async || {
            let is_primary = promoted().is_ok_and(|info| info.contains("role:master"));
            let before = counts(replica);
            assert!(status(layer, &fastrand::u64(..).to_string()).await.is_success());
            is_primary && counts(replica) > before
        })
        .await;
    }
    assert!(shares(layers, 10).await);
    assert_eq!(admitted(layers, "ann", 10).await, 4);
}

#[tokio::test]
async fn a_dead_primary_is_replaced_and_the_count_survives() {
    let mut group = group().await;
    group.primary.kill();
    moves_to_replica(&group).await;
}

#[tokio::test]
async fn a_failover_by_hand_is_followed_while_the_old_primary_still_takes_writes() {
    let group = group().await;
    let fail_over =
        || try_query::<()>(&url("watch-secret", &group.sentinel), "SENTINEL FAILOVER main");
    eventually("the Sentinel agrees", async || fail_over().is_ok()).await;
    moves_to_replica(&group).await;
}

#[tokio::test]
async fn sharing_outlives_the_sentinels_and_a_wrong_name_is_named() {
    let mut group = group().await;
    let wrong = RedisStore::builder(group.sentinel.url()).timeout(PATIENT).sentinel("mian");
    let error =
        wrong.sentinel_password("watch-secret").build().unwrap().connect().await.unwrap_err();
    assert!(error.to_string().contains("no primary named \"mian\""), "{error}");

    group.sentinel.kill();
    // Busy instances ask the Sentinel at each heartbeat.
    let heartbeats = || {
        let statistics =
            try_query::<String>(&url("data-secret", &group.primary), "INFO commandstats");
        statistics.unwrap().lines().find(|line| line.starts_with("cmdstat_zadd")).map(String::from)
    };
    for _ in 0..4 {
        let before = heartbeats();
        eventually("a heartbeat", async || {
            shares(&group.layers, 10).await && heartbeats() != before
        })
        .await;
    }
    assert!(shares(&group.layers, 10).await);
}
