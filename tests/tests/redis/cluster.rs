//! A Cluster of three primaries.

use futures_util::future::join_all;
use tower_weir::{Limit, RateLimitLayer};

use crate::support::*;

const COUNTS: &str = "KEYS *:api:????????????????";

async fn cluster() -> ([RedisServer; 3], [RateLimitLayer; 2]) {
    let nodes = RedisServer::cluster();
    let limits = [Limit::sliding_window(quota(10)), Limit::token_bucket(quota(100))];
    let layers = instances(&patient(nodes[0].url()), |it| per_user(limits).shared(it, "api")).await;
    (nodes, layers)
}

/// What each of `users` is admitted, of `each` requests to each instance.
async fn admissions(
    layers: &[RateLimitLayer],
    users: std::ops::Range<u32>,
    each: usize,
) -> Vec<usize> {
    join_all(users.map(async |user| admitted(layers, &user.to_string(), each).await)).await
}

#[tokio::test]
async fn two_limits_hold_on_keys_that_spread_over_the_nodes() {
    let (nodes, layers) = cluster().await;
    let events = store_events(&layers[0]);
    assert_eq!(admissions(&layers, 0..300, 8).await, [10; 300]);
    assert!(nodes.iter().all(|node| node.query::<Vec<String>>(COUNTS).len() > 60));
    assert_eq!(events(), [""; 0]);
}

#[tokio::test]
async fn a_migrating_slot_is_followed_and_takes_its_counts_along() {
    let (nodes, layers) = cluster().await;
    let events = store_events(&layers[0]);
    // Enough users that each slot has several, whose keys then meet in one call.
    let users = 0..1_000;
    assert_eq!(admissions(&layers, users.clone(), 1).await, [2; 1_000]);
    let [from, to, _] = &nodes;
    let slots = from.query::<Vec<String>>(COUNTS).into_iter();
    let slots = slots.map(|key| from.query::<u16>(&format!("CLUSTER KEYSLOT {key}")));
    let slots: std::collections::BTreeSet<_> = slots.take(12).collect();
    let [from_id, to_id] = [from, to].map(|node| node.query::<String>("CLUSTER MYID"));
    let migrate = |slot, most| {
        for key in from.query::<Vec<String>>(&format!("CLUSTER GETKEYSINSLOT {slot} {most}")) {
            from.query::<()>(&format!("MIGRATE 127.0.0.1 {} {key} 0 9000", to.port()));
        }
    };

    for slot in &slots {
        to.query::<()>(&format!("CLUSTER SETSLOT {slot} IMPORTING {from_id}"));
        from.query::<()>(&format!("CLUSTER SETSLOT {slot} MIGRATING {to_id}"));
        migrate(slot, 2);
    }
    let lookups = || nodes.each_ref().map(|node| node.calls("cluster|slots"));
    let before = lookups();
    assert_eq!(admissions(&layers, users.clone(), 2).await, [4; 1_000]);
    assert!(to.calls("asking") > 0);
    assert_eq!(lookups(), before, "ASK is no reason to look the routes up");

    for slot in &slots {
        migrate(slot, 100);
        for node in [to, from] {
            node.query::<()>(&format!("CLUSTER SETSLOT {slot} NODE {to_id}"));
        }
    }
    assert_eq!(admissions(&layers, users, 3).await, [4; 1_000]);
    assert_eq!(events(), [""; 0]);
}

#[tokio::test]
async fn only_a_dead_nodes_keys_are_decided_locally_until_its_replica_takes_over() {
    let (mut nodes, layers) = cluster().await;
    let replica = RedisServer::replica_in(&nodes);
    assert_eq!(admissions(&layers, 0..60, 3).await, [6; 60]);
    let held = nodes[0].query::<Vec<String>>(COUNTS).len();
    let is_known = |node: &RedisServer| node.query::<String>("CLUSTER NODES").contains("slave");
    eventually("the replica is in step", async || {
        replica.query::<Vec<String>>(COUNTS).len() == held && nodes.iter().all(is_known)
    })
    .await;

    // It is the only node whose URL the instances were given.
    nodes[0].kill();
    let reachable = async |layer: &RateLimitLayer| {
        let handle = layer.handle();
        let standings =
            join_all((0..60).map(async |user: u32| handle.fetch(&user.to_string()).await));
        standings.await.into_iter().flatten().count()
    };
    assert_eq!(reachable(&layers[0]).await, 60 - held);
    assert_eq!(admissions(&layers, 100..160, 1).await, [2; 60]);

    for layer in &layers {
        eventually("the replica takes over", async || reachable(layer).await == 60).await;
    }
    assert_eq!(admissions(&layers, 0..60, 10).await, [4; 60]);
}

#[tokio::test]
async fn a_cluster_that_poses_as_one_server_gets_calls_on_one_slot_each() {
    let node = RedisServer::start("cluster-enabled yes");
    node.query::<()>("CLUSTER ADDSLOTSRANGE 0 16383");
    node.query::<()>("ACL SETUSER default -cluster");
    let layers =
        instances::<2>(&patient(node.url()), |it| per_user(quota(10)).shared(it, "api")).await;
    assert_eq!(admissions(&layers, 0..50, 8).await, [10; 50]);
}
