//! Instances of an app, and ways to look at their Redis.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use http::{Response, StatusCode};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tower::Layer;
use tower_weir::rate_limit::RateLimitBuilder;
use tower_weir::redis::RedisStoreBuilder;
use tower_weir::{EventKind, Limit, Limits, Rate, RateLimitLayer, RedisStore, key};
pub(crate) use tower_weir_testkit::process::signal;
pub(crate) use tower_weir_testkit::redis_server::{RedisServer, query as try_query};
pub(crate) use tower_weir_tests::{eventually, millis};
use tower_weir_tests::{get, handler};

/// A timeout that a busy machine does not reach.
pub(crate) const PATIENT: Duration = Duration::from_secs(10);
pub(crate) const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
pub(crate) const ALGORITHMS: [fn(Rate) -> Limit; 4] =
    [Limit::token_bucket, Limit::fixed_window, Limit::sliding_window, |rate| {
        Limit::leaky_bucket(rate).burst(rate.count() - 1).nodelay()
    }];

/// A rate of which nothing comes back during a test.
pub(crate) fn quota(count: u64) -> Rate {
    Rate::new(count, YEAR)
}

pub(crate) fn patient(url: impl Into<String>) -> RedisStoreBuilder {
    RedisStore::builder(url).timeout(PATIENT)
}

pub(crate) async fn connected(builder: RedisStoreBuilder) -> RedisStore {
    let store = builder.build().unwrap();
    eventually("the store connects", async || store.connect().await.is_ok()).await;
    store
}

/// Limits on each `x-user`.
pub(crate) fn per_user(limits: impl Into<Limits>) -> RateLimitBuilder {
    RateLimitLayer::builder(limits).key(key::header("x-user"))
}

/// `N` instances, each with a store of its own.
pub(crate) async fn instances<const N: usize>(
    store: &RedisStoreBuilder,
    layer: impl Fn(RedisStore) -> RateLimitBuilder,
) -> [RateLimitLayer; N] {
    let stores = join_all([(); N].map(|()| connected(store.clone()))).await;
    std::array::from_fn(|index| layer(stores[index].clone()).build().unwrap())
}

/// A request through the layer to the usual handler, with its body read.
pub(crate) async fn send(layer: &RateLimitLayer, headers: &[(&str, &str)]) -> Response<()> {
    let response = tower_weir_tests::send(&layer.layer(handler()), get("/", headers)).await;
    let (head, body) = response.into_parts();
    body.collect().await.unwrap();
    Response::from_parts(head, ())
}

pub(crate) async fn status(layer: &RateLimitLayer, user: &str) -> StatusCode {
    send(layer, &[("x-user", user)]).await.status()
}

/// How many pass of `each` requests at once to each instance.
pub(crate) async fn admitted(layers: &[RateLimitLayer], user: &str, each: usize) -> usize {
    let requests = (0..each).flat_map(|_| layers).map(|layer| status(layer, user));
    join_all(requests).await.into_iter().filter(StatusCode::is_success).count()
}

/// Whether a new user's `quota` holds over all instances, and is counted in Redis.
pub(crate) async fn shares(layers: &[RateLimitLayer], quota: usize) -> bool {
    let user = fastrand::u64(..).to_string();
    let first = admitted(&layers[..1], &user, 2 * quota).await;
    (first, admitted(&layers[1..], &user, quota).await) == (quota, 0)
}

pub(crate) async fn remaining(layer: &RateLimitLayer, user: &str) -> u64 {
    layer.handle().fetch(user).await.unwrap().remaining
}

/// The cause of each `StoreDown`, and `up` for each `StoreUp`.
pub(crate) fn store_events(layer: &RateLimitLayer) -> impl Fn() -> Vec<String> + use<> {
    let events = Arc::new(Mutex::new(Vec::new()));
    let heard = events.clone();
    layer.handle().on_event(move |event| match &event.kind {
        EventKind::StoreDown { cause } => heard.lock().push(cause.clone()),
        EventKind::StoreUp => heard.lock().push("up".into()),
        _ => {}
    });
    move || events.lock().clone()
}

/// When each instance last reported, in each group of instances with the same rules.
pub(crate) fn heartbeats(server: &RedisServer) -> HashMap<String, f64> {
    let groups: Vec<String> = server.query("KEYS *:instances");
    let members =
        |key| server.query::<Vec<(String, f64)>>(&format!("ZRANGE {key} 0 -1 WITHSCORES"));
    groups.iter().flat_map(members).collect()
}

/// Waits until each of these instances has been told of all the others.
pub(crate) async fn counted(server: &RedisServer, layers: &[RateLimitLayer]) {
    let mut before = HashMap::new();
    // An instance reports again only when it has had its reply.
    for _ in 0..3 {
        eventually("each instance reports", async || {
            // A busy instance reports more often.
            join_all(layers.iter().map(async |layer| layer.handle().fetch("").await)).await;
            let now = heartbeats(server);
            now.len() == layers.len() && now.iter().all(|(id, at)| before.get(id) < Some(at))
        })
        .await;
        before = heartbeats(server);
    }
}

/// The calls of the limits script: heartbeats, which each run one `ZADD`, are left out.
pub(crate) fn limit_calls(server: &RedisServer) -> u64 {
    loop {
        let heartbeats = server.calls("zadd");
        let calls = server.calls("time");
        if server.calls("zadd") == heartbeats {
            return calls - heartbeats;
        }
    }
}

pub(crate) async fn until_known(layers: &[RateLimitLayer], up: bool) {
    let knows = |layer: &RateLimitLayer| layer.handle().stats().now.store_up == Some(up);
    eventually("all know the store's health", async || layers.iter().all(knows)).await;
}
