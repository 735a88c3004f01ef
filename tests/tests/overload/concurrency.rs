//! Slots: overall, for each key, changed while running, and without tower.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use axum::body::Body;
use axum::extract::ws::WebSocketUpgrade;
use axum::response::Response;
use axum::{Router, routing::any};
use http::Request;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};
use tower_weir::concurrency::UpgradePermit;
use tower_weir::{
    Caller, Clock, ConcurrencyLayer, ConcurrencyLimiter, PolicyLayer, Priority, Reason, key,
};
use tower_weir_tests::{client, from_peer, handler, millis, send, serve, text, until};

use crate::support::{Backend, Job, all, concurrency, job, with_header};

fn from_user(user: &str) -> Job {
    with_header(job("/", 100), "user", user)
}

#[tokio::test(start_paused = true)]
async fn without_a_queue_the_excess_is_refused_at_once() {
    let app = Backend::wide().behind(&ConcurrencyLayer::new(2));
    let answers = all([(); 3].map(|()| app.send(job("/", 100)))).await;
    assert_eq!(answers, [Ok(()), Ok(()), Err(Reason::AtCapacity)]);
    assert_eq!(app.send(job("/", 1)).await.unwrap(), Ok(()));
}

#[tokio::test(start_paused = true)]
async fn a_limit_of_zero_refuses_at_once_even_with_a_queue() {
    let app = Backend::wide().behind(&concurrency(0).queue(10).build().unwrap());
    let start = Instant::now();
    assert_eq!(app.send(job("/", 1)).await.unwrap(), Err(Reason::AtCapacity));
    assert_eq!(start.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn the_largest_settings_are_no_limit() {
    let layer = concurrency(usize::MAX).queue(usize::MAX).wait(Duration::MAX).build().unwrap();
    let app = Backend::wide().behind(&layer);
    let first = app.send(job("/", 10));
    layer.handle().set_max(1);
    assert_eq!(all([first, app.send(job("/", 10))]).await, [Ok(()); 2]);
}

#[tokio::test(start_paused = true)]
async fn each_key_has_its_own_slots_and_queue() {
    let layer = concurrency(1).key(key::header("user")).queue(1).build().unwrap();
    let app = Backend::wide().behind(&layer);
    let calls = ["ann", "ann", "ann", "bob"].map(|user| app.send(from_user(user)));
    let now = layer.handle().stats().now;
    assert_eq!((now.in_flight, now.queued, now.keys), (Some(2), Some(1), Some(2)));
    assert_eq!(all(calls).await, [Ok(()), Ok(()), Err(Reason::QueueFull), Ok(())]);
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_keys_stays_bounded_and_frees_no_held_slot() {
    let layer = concurrency(1).key(key::header("user")).max_keys(100).build().unwrap();
    let limiter = layer.limiter();
    let _held = limiter.for_key("ann").try_acquire().unwrap();
    assert!((0..10_000).all(|user| limiter.for_key(&user).try_acquire().is_ok()));
    assert!(layer.handle().stats().now.keys <= Some(100));
    let app = Backend::wide().behind(&layer);
    assert_eq!(app.send(from_user("ann")).await.unwrap(), Err(Reason::AtCapacity));
}

#[tokio::test(start_paused = true)]
async fn a_higher_limit_admits_waiters_and_a_lower_one_lets_requests_finish() {
    for layer in [concurrency(1), concurrency(1).key(key::header("user"))] {
        let (layer, backend) = (layer.queue(10).build().unwrap(), Backend::wide());
        let app = backend.behind(&layer);
        let calls = [(); 5].map(|()| app.send(from_user("ann")));
        layer.handle().set_max(3);
        layer.handle().set_max(1);
        sleep(millis(50)).await;
        assert_eq!(backend.started().len(), 3);
        sleep(millis(100)).await;
        assert_eq!(backend.started().len(), 4);
        assert_eq!(all(calls).await, [Ok(()); 5]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_replacement_takes_over_slots_waiters_and_counts() {
    for builder in [concurrency, |max| concurrency(max).key(key::header("user"))] {
        let (old, backend) = (builder(1).queue(5).build().unwrap(), Backend::wide());
        let calls = [(); 3].map(|()| backend.behind(&old).send(from_user("ann")));
        let new = builder(2).replacing(&old.handle()).build().unwrap();
        let late = backend.behind(&new).send(from_user("ann"));
        sleep(millis(50)).await;
        assert_eq!(backend.started().len(), 2);
        assert_eq!(late.await.unwrap(), Err(Reason::AtCapacity));
        assert_eq!(all(calls).await, [Ok(()); 3]);
        assert_eq!(new.handle().stats().admitted, 3);
    }
}

#[test]
fn a_permit_that_outlives_its_limiter_counts_against_no_other() {
    let orphans: Vec<_> =
        (0..50).map(|_| ConcurrencyLimiter::new(1).try_acquire().unwrap()).collect();
    let limiters: Vec<_> = (0..100).map(|_| ConcurrencyLimiter::new(1)).collect();
    let _held: Vec<_> = limiters.iter().map(|limiter| limiter.try_acquire().unwrap()).collect();
    drop(orphans);
    assert!(limiters.iter().all(|limiter| limiter.try_acquire().is_err()));
}

#[test]
fn a_bad_setting_is_named() {
    let blamed = |builder: tower_weir::concurrency::ConcurrencyBuilder| {
        builder.build().unwrap_err().setting()
    };
    let builder = || ConcurrencyLayer::builder(1);
    assert_eq!(blamed(builder().key(key::header("a b"))), "key");
    assert_eq!(blamed(builder().tenant(key::header("a b"))), "tenant");
    assert_eq!(blamed(builder().max_keys(0)), "max_keys");
}

#[tokio::test(start_paused = true)]
async fn a_limiter_queues_by_priority_and_minds_a_timeout() {
    let limiter = concurrency(1).queue(5).build().unwrap().limiter();
    let held = limiter.acquire().await.unwrap();
    let wait =
        async |caller| limiter.acquire_as(caller).await.map(|permit| (Instant::now(), permit));
    let served_at = async |caller| {
        let (at, _permit) = wait(caller).await.unwrap();
        sleep(millis(10)).await;
        at
    };
    let (normal, high, hasty, ()) = tokio::join!(
        served_at(Caller::default()),
        served_at(Caller::default().priority(Priority::High)),
        wait(Caller::default().timeout(millis(5))),
        async {
            sleep(millis(20)).await;
            drop(held);
        },
    );
    assert!(high < normal);
    assert_eq!(hasty.unwrap_err().reason(), Reason::WaitedTooLong);
}

#[tokio::test(start_paused = true)]
async fn a_wait_ends_even_if_the_clock_stands_still() {
    let stopped = Clock::from_fn(|| Duration::ZERO);
    let limiter = concurrency(1).clock(stopped).wait(millis(50)).build().unwrap().limiter();
    let _held = limiter.try_acquire().unwrap();
    let answer = timeout(millis(60), limiter.acquire()).await.unwrap();
    assert_eq!(answer.unwrap_err().reason(), Reason::WaitedTooLong);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn racing_callers_who_give_up_never_exceed_the_limit_or_lose_a_slot() {
    let layer = ConcurrencyLayer::builder(3).queue(64).wait(Duration::from_secs(600));
    let (limiter, inside) = (layer.build().unwrap().limiter(), Arc::new(AtomicUsize::new(0)));
    let callers = (0..16).map(|caller| {
        let (limiter, inside) = (limiter.clone(), inside.clone());
        tokio::spawn(async move {
            for call in 0..2_000 {
                let gives_up = (caller + call) % 3 == 0;
                let _permit = tokio::select! {
                    permit = limiter.acquire() => permit.unwrap(),
                    () = tokio::task::yield_now(), if gives_up => continue,
                };
                assert!(inside.fetch_add(1, SeqCst) < 3);
                tokio::task::yield_now().await;
                inside.fetch_sub(1, SeqCst);
            }
        })
    });
    all(callers).await;
    let now = limiter.handle().stats().now;
    assert_eq!((now.in_flight, now.queued), (Some(0), Some(0)));
}

/// Opens up to `count` streams from one address, and keeps those that are admitted.
async fn streams(
    app: &Router,
    peer: &str,
    headers: &[(&str, &str)],
    count: usize,
) -> Vec<Response> {
    let mut open = Vec::new();
    for _ in 0..count {
        open.push(send(app, from_peer(peer, "/", headers)).await);
    }
    open.retain(|response| response.status() == 200);
    open
}

fn app() -> Router {
    Router::new().route_service("/", handler())
}

#[tokio::test]
async fn a_key_over_its_own_limit_gets_429_and_a_full_server_503() {
    let keyed = || ConcurrencyLayer::builder(1).key(key::client_ip());
    for (layer, other_peer, http, grpc) in [
        (keyed(), "192.0.2.1:2", 429, "8"),
        (keyed().wait(millis(1)), "192.0.2.1:2", 429, "8"),
        (keyed().max_keys(1), "192.0.2.2:1", 503, "14"),
        (ConcurrencyLayer::builder(1), "192.0.2.1:2", 503, "14"),
    ] {
        let app = app().layer(layer.build().unwrap());
        let _held = streams(&app, "192.0.2.1:1", &[], 1).await;
        let refused = send(&app, from_peer(other_peer, "/", &[])).await;
        assert_eq!(refused.status(), http);
        assert_eq!(refused.headers()["retry-after"], "1");
        assert!(text(refused).await.contains(&format!("\"status\":{http}")));
        let call = from_peer(other_peer, "/", &[("content-type", "application/grpc")]);
        assert_eq!(send(&app, call).await.headers()["grpc-status"], grpc);
    }
}

#[tokio::test]
async fn one_address_cannot_take_every_slot_of_a_large_limit() {
    let layer = ConcurrencyLayer::new(512);
    let app = app().layer(layer.clone());
    for _ in 0..2 {
        let mut open = streams(&app, "192.0.2.1:1", &[], 600).await;
        assert_eq!(open.len(), 477);
        for other in 2..100 {
            open.extend(streams(&app, &format!("192.0.2.{other}:1"), &[], 1).await);
        }
        assert_eq!(open.len(), 512);
    }
    assert_eq!(layer.handle().stats().now.in_flight, Some(0));
}

#[tokio::test]
async fn a_lone_caller_has_all_of_a_small_limit_or_of_one_with_no_tenants() {
    for (layer, max) in
        [(ConcurrencyLayer::builder(128), 128), (ConcurrencyLayer::builder(512).one_tenant(), 512)]
    {
        let app = app().layer(layer.build().unwrap());
        assert_eq!(streams(&app, "192.0.2.1:1", &[], 600).await.len(), max);
    }
}

#[tokio::test]
async fn a_policy_shares_slots_among_the_clients_of_its_proxies() {
    let policy = "trusted_proxies = ['192.0.2.1']\n[[concurrency]]\nmax = 512";
    let app = app().layer(policy.parse::<PolicyLayer>().unwrap());
    let _held = streams(&app, "192.0.2.1:1", &[("x-forwarded-for", "203.0.113.9")], 600).await;
    let other = streams(&app, "192.0.2.1:1", &[("x-forwarded-for", "203.0.113.1")], 1).await;
    assert_eq!(other.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_tenant_that_waits_for_its_share_holds_up_nobody() {
    let limiter =
        concurrency(200).tenant(key::header("user")).queue(500).build().unwrap().limiter();
    let ask = |tenant: u32| {
        let limiter = limiter.clone();
        tokio::spawn(async move { limiter.acquire_as(Caller::default().tenant(&tenant)).await })
    };
    let greedy: Vec<_> = (0..300).map(|_| ask(0)).collect();
    let mut others: Vec<_> = (1..=20).map(ask).collect();
    sleep(millis(1)).await;
    let served = |calls: &[JoinHandle<_>]| calls.iter().filter(|call| call.is_finished()).count();
    assert_eq!((served(&greedy), served(&others)), (191, 9));
    others.drain(..9);
    sleep(millis(1)).await;
    assert_eq!((served(&greedy), served(&others)), (191, 9));
}

#[tokio::test]
async fn a_websocket_that_takes_its_permit_holds_a_slot_until_it_closes() {
    let chat = async |upgrade: WebSocketUpgrade, permit: UpgradePermit| {
        upgrade.on_upgrade(async move |mut socket| {
            let _permit = permit;
            while let Some(Ok(_)) = socket.recv().await {}
        })
    };
    let layer = ConcurrencyLayer::new(2);
    let policy: PolicyLayer = "[[concurrency]]\nmax = 10".parse().unwrap();
    let url =
        serve(Router::new().route("/", any(chat)).layer((policy.clone(), layer.clone()))).await;
    let mut sockets = Vec::new();
    for _ in 0..20 {
        let request = Request::get(&url)
            .header("connection", "upgrade")
            .header("upgrade", "websocket")
            .header("sec-websocket-version", "13")
            .header("sec-websocket-key", "AAAAAAAAAAAAAAAAAAAAAA==");
        let response = client().request(request.body(Body::empty()).unwrap()).await.unwrap();
        sockets.extend(hyper::upgrade::on(response).await);
    }
    assert_eq!(sockets.len(), 2);
    assert_eq!(policy.handle().rules()[0].stats().now.in_flight, Some(2));
    drop(sockets);
    until("the slots are free", || layer.handle().stats().now.in_flight == Some(0)).await;
}
