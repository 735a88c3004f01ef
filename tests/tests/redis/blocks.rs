//! Blocks, bans and policy versions across instances.

use axum::body::Body;
use http::Request;
use serde_json::{Value, json};
use tokio::time::sleep;
use tower::Layer;
use tower_weir::{PolicyLayer, Reason, Refusal};
use tower_weir_tests::{get, handler, millis, seconds, send, text};

use crate::support::{RedisServer, eventually};

fn instance(server: &RedisServer, comment: &str) -> PolicyLayer {
    let policy = format!(
        "redis = {{ url = '{}', timeout = '10s' }} # {comment}
         [[rate_limit]]
         name = 'api'
         rate = '1/day'
         key = 'header:x-user'
         shared = 'exact'
         ban = {{ after = 4, within = '1h', for = '1h' }}",
        server.url()
    );
    let policy: PolicyLayer = policy.parse().unwrap();
    policy.monitor().set_admin_token("token").unwrap();
    policy
}

async fn call(policy: &PolicyLayer, request: http::request::Builder, body: Value) -> Value {
    let request =
        request.header("authorization", "Bearer token").body(Body::from(body.to_string()));
    let response = send(&policy.monitor().router::<()>(), request.unwrap()).await;
    assert_eq!(response.status(), 200);
    serde_json::from_str(&text(response).await).unwrap()
}

async fn act(policy: &PolicyLayer, action: &str, key: &str) -> Value {
    let body = json!({ "rule": "api", "key": key, "for": "1h" });
    call(policy, Request::post(format!("/api/{action}")), body).await
}

async fn blocks(policy: &PolicyLayer) -> u64 {
    let top = call(policy, Request::get("/api/top"), Value::Null).await;
    top["rules"][0]["blocks"].as_u64().unwrap_or(0)
}

async fn is_blocked(policy: &PolicyLayer, user: &str) -> bool {
    let response = send(&policy.layer(handler()), get("/", &[("x-user", user)])).await;
    response.extensions().get::<Refusal>().is_some_and(|it| it.reason() == Reason::Blocked)
}

/// An instance connects at its first request.
async fn started(server: &RedisServer, comment: &str) -> PolicyLayer {
    let policy = instance(server, comment);
    send(&policy.layer(handler()), get("/", &[])).await;
    policy
}

#[tokio::test]
async fn a_block_holds_on_every_instance_and_any_can_lift_it() {
    let server = RedisServer::start("");
    let (first, second) = (started(&server, "").await, started(&server, "").await);
    let block = act(&first, "block", "ann").await;
    eventually("the second hears", async || blocks(&second).await == 1).await;
    drop(first);

    let restarted = started(&server, "").await;
    eventually("the new one hears", async || blocks(&restarted).await == 1).await;
    let lifted = act(&restarted, "unblock", block["fingerprint"].as_str().unwrap()).await;
    assert_eq!(lifted["was_blocked"], true);
    eventually("it is lifted everywhere", async || blocks(&second).await == 0).await;
    assert!(!is_blocked(&second, "ann").await);

    act(&restarted, "block", "ann").await;
    eventually("it is blocked again", async || blocks(&second).await == 1).await;
    assert!(is_blocked(&second, "ann").await);
}

#[tokio::test]
async fn a_ban_holds_on_every_instance_and_outlasts_the_loss_of_redis_data() {
    let server = RedisServer::start("");
    let first = started(&server, "").await;
    eventually("the key is banned", async || is_blocked(&first, "ann").await).await;
    let is_stored = async || server.query::<bool>("EXISTS weir:v1:{00}:blocks");
    eventually("the ban is stored", is_stored).await;
    server.query::<()>("FLUSHALL");
    let second = started(&server, "").await;
    eventually("the second hears", async || blocks(&second).await == 1).await;
    assert!(is_blocked(&second, "ann").await);
    assert!(!is_blocked(&second, "bob").await);
}

#[tokio::test]
async fn a_key_whose_ban_was_lifted_starts_afresh_on_every_instance() {
    let server = RedisServer::start("");
    let (first, second) = (started(&server, "").await, started(&server, "").await);
    // One request passes, and three are strikes.
    for _ in 0..4 {
        assert!(!is_blocked(&second, "ann").await);
    }
    eventually("the first bans it", async || is_blocked(&first, "ann").await).await;
    eventually("the second hears", async || blocks(&second).await == 1).await;
    act(&first, "unblock", "ann").await;
    eventually("it is lifted", async || blocks(&second).await == 0).await;

    // An instance trusts what it has heard for a second.
    sleep(seconds(1)).await;
    for _ in 0..3 {
        assert!(!is_blocked(&second, "ann").await);
        sleep(millis(100)).await;
    }
    eventually("it is banned again", async || is_blocked(&second, "ann").await).await;
}

#[tokio::test]
async fn a_reset_in_an_outage_is_pending_and_holds_here() {
    let mut server = RedisServer::start("");
    let policy = started(&server, "").await;
    let status =
        async || send(&policy.layer(handler()), get("/", &[("x-user", "ann")])).await.status();
    assert_eq!([status().await, status().await], [200, 429]);
    server.kill();
    assert_eq!(act(&policy, "reset", "ann").await["pending"], true);
    assert_eq!(status().await, 200);
}

#[tokio::test]
async fn a_long_log_is_rewritten_and_loses_nothing() {
    const BANS: u64 = 400;
    let server = RedisServer::start("");
    let (first, second) = (started(&server, "").await, started(&server, "").await);
    act(&first, "block", "ann").await;
    act(&first, "unblock", "ann").await;
    for user in 0..BANS {
        while !is_blocked(&first, &user.to_string()).await {}
    }
    eventually("the second hears", async || blocks(&second).await == BANS).await;
    // The two versions of the first entry have become one.
    assert_eq!(server.query::<u64>("STRLEN weir:v1:{00}:blocks"), 49 * (BANS + 1));
}

#[tokio::test]
async fn each_instance_tells_its_policy_version() {
    let server = RedisServer::start("");
    let _instances = [started(&server, "old").await, started(&server, "new").await];
    eventually("both are listed", async || {
        let lines = server.query::<Option<String>>("GET weir:v1:{00}:versions").unwrap_or_default();
        let versions = Vec::from_iter(lines.lines().map(|line| line.split(' ').nth(3)));
        versions.len() == 2 && versions[0] != versions[1]
    })
    .await;
}
