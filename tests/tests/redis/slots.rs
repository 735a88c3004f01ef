//! Concurrency limits that instances share.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::Router;
use axum::response::Response;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};
use tower_weir::concurrency::ConcurrencyBuilder;
use tower_weir::redis::Sharing;
use tower_weir::{Clock, ConcurrencyLayer, MemoryStore, OnOutage, PolicyLayer, Reason, key};
use tower_weir_tests::{get, handler, seconds, send};

use crate::support::{RedisServer, connected, eventually, millis, patient};

/// Three exports at a time for each `x-user`.
fn exports(store: impl Into<Sharing>) -> ConcurrencyBuilder {
    ConcurrencyLayer::builder(3).key(key::header("x-user")).shared(store, "exports")
}

fn app(layer: &ConcurrencyLayer) -> Router {
    Router::new().route_service("/", handler()).layer(layer.clone())
}

/// The response holds its slot until it is dropped.
async fn export(app: &Router, user: &str) -> Response {
    send(app, get("/", &[("x-user", user)])).await
}

/// Starts `each` exports at once on every instance, and keeps those that are admitted.
async fn admitted(apps: &[Router], user: &str, each: usize) -> Vec<Response> {
    let calls = (0..each).flat_map(|_| apps).map(|app| export(app, user));
    join_all(calls).await.into_iter().filter(|response| response.status() == 200).collect()
}

async fn redis_instances(server: &RedisServer, count: usize) -> Vec<ConcurrencyLayer> {
    let stores = join_all((0..count).map(|_| connected(patient(server.url())))).await;
    stores.iter().map(|store| exports(store).build().unwrap()).collect()
}

fn memory_instances<const N: usize>(
    layer: impl Fn(&MemoryStore) -> ConcurrencyBuilder,
) -> (MemoryStore, [ConcurrencyLayer; N]) {
    let store = MemoryStore::with_clock(Clock::tokio());
    let layers = [(); N].map(|()| layer(&store).clock(Clock::tokio()).build().unwrap());
    (store, layers)
}

#[tokio::test]
async fn each_key_has_its_slots_over_all_instances_and_leaves_nothing_behind() {
    let server = RedisServer::start("");
    let layers = redis_instances(&server, 3).await;
    let apps: Vec<_> = layers.iter().map(app).collect();
    let held = [admitted(&apps, "ann", 5).await, admitted(&apps, "bob", 5).await];
    assert_eq!(held.each_ref().map(Vec::len), [3, 3]);
    assert_eq!(export(&apps[0], "ann").await.status(), 429);
    assert!(layers[0].limiter().for_key("ann").acquire().await.is_err());
    drop(held);
    eventually("the keys are gone", async || {
        server.query::<Vec<String>>("KEYS *:slots").is_empty()
    })
    .await;
    assert_eq!(admitted(&apps[1..], "ann", 5).await.len(), 3);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn racing_instances_never_exceed_the_limit_or_lose_a_slot() {
    let server = RedisServer::start("");
    let layers = redis_instances(&server, 3).await;
    let (inside, most) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    let callers = (0..12).map(|caller| {
        let limiter = layers[caller % 3].limiter().for_key("ann");
        let (inside, most) = (inside.clone(), most.clone());
        tokio::spawn(async move {
            for call in 0..100 {
                let permit = tokio::select! {
                    permit = limiter.acquire() => permit,
                    () = tokio::task::yield_now(), if call % 4 == 0 => continue,
                };
                if permit.is_ok() {
                    most.fetch_max(inside.fetch_add(1, SeqCst) + 1, SeqCst);
                    sleep(millis(2)).await;
                    inside.fetch_sub(1, SeqCst);
                }
            }
        })
    });
    join_all(callers).await.into_iter().for_each(Result::unwrap);
    assert!((1..=3).contains(&most.load(SeqCst)), "{most:?}");
    eventually("the key is gone", async || server.query::<Vec<String>>("KEYS *:slots").is_empty())
        .await;
}

#[tokio::test]
async fn redis_frees_the_slots_of_a_holder_whose_lease_has_run_out() {
    let server = RedisServer::start("");
    let apps: Vec<_> = redis_instances(&server, 2).await.iter().map(app).collect();
    let _first = export(&apps[0], "ann").await;
    let key = server.query::<Vec<String>>("KEYS *:slots").remove(0);
    assert!((1..=24).contains(&server.query::<i64>(&format!("TTL {key}"))));
    let (now, _): (u64, u64) = server.query("TIME");
    let mut connection = redis::Client::open(server.url()).unwrap().get_connection().unwrap();
    let leases = format!("7 2 {}\n8 1 {}", (now - 1) * 1_000, (now + 3_600) * 1_000);
    redis::cmd("SET").arg(&key).arg(leases).exec(&mut connection).unwrap();
    assert_eq!(admitted(&apps[1..], "ann", 5).await.len(), 2);
}

#[tokio::test]
async fn slots_taken_while_redis_is_down_count_once_it_is_back() {
    let mut server = RedisServer::start("");
    let layers = redis_instances(&server, 1).await;
    server.kill();
    let held = admitted(&[app(&layers[0])], "ann", 5).await;
    assert_eq!(held.len(), 3);
    eventually("it knows", async || layers[0].handle().stats().now.store_up == Some(false)).await;
    server.restart();
    eventually("they are reported", async || {
        !server.query::<Vec<String>>("KEYS *:slots").is_empty()
    })
    .await;
    let newcomer = app(&redis_instances(&server, 1).await[0]);
    assert_eq!(export(&newcomer, "ann").await.status(), 429);
}

#[tokio::test]
async fn a_policy_shares_its_slots_with_a_layer_of_the_same_name() {
    let server = RedisServer::start("");
    let rule = "[[concurrency]]\nname = 'exports'\nmax = 3\nkey = 'header:x-user'\nshared = true";
    let text = format!("[redis]\nurl = '{}'\ntimeout = '10s'\n{rule}", server.url());
    let policy: PolicyLayer = text.parse().unwrap();
    let apps = [
        Router::new().route_service("/", handler()).layer(policy.clone()),
        app(&redis_instances(&server, 1).await[0]),
    ];
    let held = admitted(&apps, "ann", 5).await;
    policy.handle().reload(&text.replace("max = 3", "max = 4")).unwrap();
    assert_eq!((held.len(), admitted(&apps[..1], "ann", 5).await.len()), (3, 1));
    assert!(rule.parse::<PolicyLayer>().unwrap_err().cause().contains("[redis]"));
}

#[tokio::test(start_paused = true)]
async fn a_slot_lasts_as_long_as_its_instance_and_under_30_s_longer() {
    let (store, [living]) = memory_instances(|store| exports(store));
    let _held = export(&app(&living), "ann").await;
    let limiter = exports(&store).build().unwrap().limiter().for_key("ann");
    // The other instance takes two slots, and its runtime stops before it can give them back.
    let dying = std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        runtime.block_on(async { [limiter.acquire().await, limiter.acquire().await] })
    });
    drop(dying.join().unwrap().map(Result::unwrap));
    let others = [app(&exports(&store).build().unwrap())];
    assert_eq!(admitted(&others, "ann", 3).await.len(), 0);
    for wait in [30, 3_600] {
        sleep(seconds(wait)).await;
        assert_eq!(admitted(&others, "ann", 3).await.len(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_gets_the_slot_that_another_instance_frees() {
    let (_, layers) = memory_instances::<2>(|store| exports(store).wait(seconds(5)));
    let mut held = admitted(&[app(&layers[0])], "ann", 3).await;
    let limiter = layers[1].limiter().for_key("ann");
    let started = Instant::now();
    assert_eq!(limiter.acquire().await.unwrap_err().reason(), Reason::WaitedTooLong);
    assert_eq!(started.elapsed(), seconds(5));
    let (permit, ()) = tokio::join!(limiter.acquire(), async {
        sleep(seconds(2)).await;
        held.pop();
    });
    assert!(permit.is_ok() && started.elapsed() < seconds(8));
    assert_eq!(layers[1].handle().stats().delayed, 2);
}

#[tokio::test(start_paused = true)]
async fn an_outage_goes_as_for_rate_limits() {
    for (mode, expected, status) in
        [(OnOutage::Local, 3, 429), (OnOutage::Allow, 15, 200), (OnOutage::Refuse, 0, 503)]
    {
        let (store, layers) = memory_instances::<3>(|store| exports(store.exact().on_outage(mode)));
        let apps = layers.each_ref().map(app);
        store.set_reachable(false);
        let held = admitted(&apps, "ann", 5).await;
        assert_eq!(held.len(), expected, "{mode:?}");
        assert_eq!(export(&apps[0], "ann").await.status(), status, "{mode:?}");
        store.set_reachable(true);
        sleep(seconds(1)).await;
        assert_eq!(admitted(&apps, "ann", 5).await.len(), 3_usize.saturating_sub(expected));
    }
}

#[tokio::test(start_paused = true)]
async fn a_slot_freed_during_an_outage_is_free_soon_after_it_and_then_all_is_quiet() {
    let (store, layers) = memory_instances::<2>(|store| exports(store));
    let held = admitted(&[app(&layers[0])], "ann", 3).await;
    store.set_reachable(false);
    drop(held);
    sleep(seconds(2)).await;
    store.set_reachable(true);
    sleep(seconds(1)).await;
    assert_eq!(admitted(&[app(&layers[1])], "ann", 3).await.len(), 3);
    sleep(seconds(1)).await;
    // Only a key's task calls the store.
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
}

#[test]
fn what_a_shared_limit_cannot_do_is_said() {
    let store = MemoryStore::new();
    assert_eq!(exports(store.leased()).build().unwrap_err().setting(), "shared");
    let refusal = exports(&store).build().unwrap().limiter().try_acquire().unwrap_err();
    assert_eq!((refusal.reason(), refusal.retry_after()), (Reason::StoreUnavailable, None));
}
