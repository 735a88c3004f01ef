//! While Redis is away, and when it is back.

use futures_util::FutureExt;
use http::StatusCode;
use tower_weir::{OnOutage, Reason, RedisStore, Refusal};

use crate::proxy::Proxy;
use crate::support::*;

#[tokio::test]
async fn each_instance_enforces_its_share_and_sharing_resumes() {
    let mut server = RedisServer::start("");
    let layers =
        instances::<3>(&patient(server.url()), |it| per_user(quota(10)).shared(it, "api")).await;
    let events = store_events(&layers[0]);
    counted(&server, &layers).await;
    assert_eq!(admitted(&layers, "spent", 10).await, 10);
    assert_eq!(admitted(&layers, "spent", 1).await, 0);

    server.kill();
    assert_eq!(admitted(&layers[..1], "ann", 10).await, 4);
    until_known(&layers, false).await;
    assert_eq!(admitted(&layers, "ann", 10).await, 8);
    assert_eq!(admitted(&layers, "spent", 10).await, 0);

    server.restart();
    eventually("sharing resumes", async || shares(&layers, 10).await).await;
    until_known(&layers, true).await;
    let events = events();
    assert!(
        matches!(&events[..], [down, up] if down.contains("127.0.0.1") && up == "up"),
        "{events:?}"
    );
}

#[tokio::test]
async fn a_frozen_server_is_waited_for_once() {
    let server = RedisServer::start("");
    let timeout = millis(500);
    let store = RedisStore::builder(server.url()).timeout(timeout);
    let layers = instances::<2>(&store, |store| per_user(quota(10)).shared(store, "api")).await;
    counted(&server, &layers).await;

    signal(server.id(), "STOP").unwrap();
    assert_eq!(admitted(&layers, "ann", 10).await, 10);
    until_known(&layers, false).await;
    for _ in 0..20 {
        assert!(status(&layers[0], "bob").now_or_never().is_some());
        tokio::task::yield_now().await;
    }

    signal(server.id(), "CONT").unwrap();
    eventually("sharing resumes", async || shares(&layers, 10).await).await;
}

#[tokio::test]
async fn a_server_that_is_down_or_silent_from_the_start_leaves_the_configured_share() {
    for is_frozen in [false, true] {
        let mut server = RedisServer::start("");
        if is_frozen {
            signal(server.id(), "STOP").unwrap();
        } else {
            server.kill();
        }
        let store = RedisStore::builder(server.url()).instances(4).timeout(millis(300));
        let layers = [(); 2].map(|()| store.clone().build().unwrap());
        let layers = layers.map(|store| per_user(quota(10)).shared(store, "api").build().unwrap());

        assert_eq!(admitted(&layers, "ann", 10).await, 6);
        assert_eq!(status(&layers[0], "bob").now_or_never(), Some(StatusCode::OK));
        until_known(&layers, false).await;

        server.restart();
        eventually("sharing begins", async || shares(&layers, 10).await).await;
    }
}

#[tokio::test]
async fn allow_and_refuse_are_options() {
    let mut server = RedisServer::start("");
    let store = connected(patient(server.url()).on_outage(OnOutage::Refuse)).await;
    let refusing = per_user(quota(2)).shared(&store, "pay").build().unwrap();
    let allowing = per_user(quota(2)).shared(store.exact().on_outage(OnOutage::Allow), "feed");
    server.kill();
    assert_eq!(admitted(&[allowing.build().unwrap()], "ann", 10).await, 10);
    let response = send(&refusing, &[]).await;
    assert_eq!(response.status(), StatusCode::SERVICE_UNAVAILABLE);
    assert_eq!(response.extensions().get().map(Refusal::reason), Some(Reason::StoreUnavailable));
}

#[tokio::test]
async fn refunds_and_reloads_keep_to_the_share() {
    let mut server = RedisServer::start("");
    server.kill();
    let store = patient(server.url()).instances(2).build().unwrap();
    let layer = || per_user(quota(4)).count_if(|it| it.status == 401).shared(&store, "login");
    let old = layer().build().unwrap();
    for (answer, expected) in [("200", 200), ("200", 200), ("200", 200), ("401", 401), ("401", 401)]
    {
        assert_eq!(send(&old, &[("x-status", answer)]).await.status(), expected);
    }
    let new = layer().replacing(&old.handle()).build().unwrap();
    assert_eq!(send(&new, &[]).await.status(), StatusCode::TOO_MANY_REQUESTS);
}

#[tokio::test]
async fn an_exhausted_key_stays_so_when_its_rule_changes_in_an_outage() {
    for algorithm in ALGORITHMS {
        let mut server = RedisServer::start("");
        let store = connected(patient(server.url())).await;
        let layer = |count, store| per_user(algorithm(quota(count))).shared(store, "api");
        let mut layers = [layer(10, &store).build().unwrap()];
        assert_eq!(admitted(&layers, "spent", 11).await, 10);
        server.kill();
        until_known(&layers, false).await;

        layers[0].handle().set_limit(algorithm(quota(9))).unwrap();
        assert_eq!(admitted(&layers, "spent", 5).await, 0);
        let other_store = patient(server.url()).max_pending(99).build().unwrap();
        for (count, store, room) in [(9, &store, 0), (8, &other_store, 0), (20, &store, 5)] {
            layers = [layer(count, store).replacing(&layers[0].handle()).build().unwrap()];
            assert_eq!(admitted(&layers, "spent", 5).await, room, "{count}");
        }
    }
}

#[test]
fn a_runtime_that_stands_still_holds_up_no_other() {
    let server = RedisServer::start("");
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (first, second) = (runtime(), runtime());
    let layers = [per_user(quota(10))
        .shared(patient(server.url()).build().unwrap(), "api")
        .build()
        .unwrap()];
    let mut begun = Box::pin(status(&layers[0], "bob"));
    first.block_on(async {
        assert_eq!(admitted(&layers, "ann", 6).await, 6);
        assert_eq!(begun.as_mut().now_or_never(), None);
    });

    let elsewhere = async { tokio::time::timeout(PATIENT, admitted(&layers, "ann", 6)).await };
    assert_eq!(second.block_on(elsewhere), Ok(4));
    assert_eq!(first.block_on(begun), StatusCode::OK);
    assert_eq!(first.block_on(remaining(&layers[0], "bob")), 9);
}

#[test]
fn a_store_started_outside_a_runtime_connects_once_for_all_runtimes() {
    let server = RedisServer::start("");
    let runtime = || tokio::runtime::Runtime::new().unwrap();
    let store = patient(server.url()).build().unwrap();
    let layers = [per_user(quota(10)).shared(&store, "api").build().unwrap()];
    store.start();
    runtime().block_on(eventually("it reports", async || heartbeats(&server).len() == 1));
    server.query::<()>("CONFIG SET maxclients 1");
    assert_eq!(runtime().block_on(admitted(&layers, "ann", 6)), 6);
    assert_eq!(runtime().block_on(remaining(&layers[0], "ann")), 4);
}

#[test]
fn an_outage_does_not_seem_to_end_when_the_store_moves_to_its_own_thread() {
    let mut server = RedisServer::start("");
    let runtime = || tokio::runtime::Runtime::new().unwrap();
    let (first, store) = (runtime(), patient(server.url()));
    let layers = first.block_on(instances::<1>(&store, |it| per_user(quota(10)).shared(it, "api")));
    let events = store_events(&layers[0]);
    server.kill();
    first.block_on(until_known(&layers, false));

    assert_eq!(runtime().block_on(admitted(&layers, "ann", 1)), 1);
    server.restart();
    first.block_on(eventually("sharing resumes", async || {
        layers[0].handle().fetch("").await.is_some()
    }));
    first.block_on(until_known(&layers, true));
    assert_eq!(events().len(), 2, "{:?}", events());
}

#[tokio::test]
async fn a_listener_that_panics_does_not_end_the_sharing() {
    let mut server = RedisServer::start("");
    let layers =
        instances::<2>(&patient(server.url()), |it| per_user(quota(10)).shared(it, "api")).await;
    layers[0].handle().reporter().on_change(|_| panic!("on purpose"));
    server.kill();
    until_known(&layers, false).await;
    server.restart();
    until_known(&layers, true).await;
    eventually("sharing resumes", async || shares(&layers, 10).await).await;
}

#[tokio::test]
async fn a_server_that_takes_no_writes_is_one_outage() {
    let server = RedisServer::start("");
    let elsewhere = RedisServer::start("");
    let layers =
        instances::<2>(&patient(server.url()), |it| per_user(quota(10)).shared(it, "api")).await;
    let events = store_events(&layers[0]);
    let demote = format!("REPLICAOF 127.0.0.1 {}", elsewhere.port());
    let faults = [
        (&*demote, "REPLICAOF NO ONE", "replica"),
        ("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0", "maxmemory"),
    ];
    for (fault, remedy, cause) in faults {
        let earlier = events().len();
        server.query::<()>(fault);
        assert!(status(&layers[0], cause).await.is_success());
        until_known(&layers, false).await;
        // Each attempt to reconnect probes the server, for longer than an outage lasts at least.
        let probes = server.calls("eval");
        eventually("it tries again", async || server.calls("eval") >= probes + 12).await;
        server.query::<()>(remedy);
        until_known(&layers, true).await;
        assert!(shares(&layers, 10).await);
        let events = &events()[earlier..];
        assert!(matches!(events, [down, _] if down.contains(cause)), "{events:?}");
    }
}

#[tokio::test]
async fn an_app_that_stalls_does_not_blame_redis() {
    let server = RedisServer::start("");
    let store = RedisStore::builder(server.url()).timeout(millis(500));
    let layers = instances::<1>(&store, |store| per_user(quota(10)).shared(store, "api")).await;
    assert_eq!(admitted(&layers, "ann", 5).await, 5);
    for turns in 0..3 {
        let stall = async {
            for _ in 0..turns {
                tokio::task::yield_now().await;
            }
            std::thread::sleep(millis(700));
        };
        tokio::join!(status(&layers[0], "ann"), stall);
    }
    assert_eq!(admitted(&layers, "ann", 10).await, 2);
}

#[tokio::test]
async fn a_server_that_keeps_answering_but_too_late_is_not_waited_for() {
    let server = RedisServer::start("");
    let proxy = Proxy::to(&server).await;
    let store = RedisStore::builder(&proxy.url).timeout(millis(300));
    let [layer] = instances(&store, |store| per_user(quota(1_000_000)).shared(store, "api")).await;
    let mut waiting = Vec::new();
    eventually("a request is decided at once", async || {
        let delay = proxy.faults.lock().delay;
        proxy.faults.lock().delay = millis(500).min(delay + millis(10));
        let mut request = Box::pin(status(&layer, "ann"));
        let decided = request.as_mut().now_or_never().is_some();
        waiting.push(request);
        decided
    })
    .await;
}
