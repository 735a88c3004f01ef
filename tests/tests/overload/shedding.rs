//! The shedder, before four workers that answer 200 requests a second.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tower_weir::load_shed::LoadShedBuilder;
use tower_weir::{Caller, EventKind, LoadShedLayer, Outcome, Reason};
use tower_weir_tests::millis;

use crate::support::{App, Backend, Job, all, answered, job, share_answered, shedder, with_header};

pub(crate) fn work(_: u64) -> Job {
    job("/", 20)
}

pub(crate) fn state(layer: &LoadShedLayer) -> &'static str {
    layer.handle().stats().now.state.unwrap()
}

/// A layer that has seen a second at half load.
pub(crate) async fn warmed(builder: LoadShedBuilder, backend: &Backend) -> (LoadShedLayer, App) {
    let layer = builder.build().unwrap();
    let app = backend.behind(&layer);
    app.load(0.1, millis(1_000), work).await;
    (layer, app)
}

/// A layer that has then seen two seconds at five times the capacity.
pub(crate) async fn overloaded(
    builder: LoadShedBuilder,
    backend: &Backend,
) -> (LoadShedLayer, App) {
    let (layer, app) = warmed(builder, backend).await;
    app.load(1.0, millis(2_000), work).await;
    assert_eq!(state(&layer), "shedding");
    (layer, app)
}

#[tokio::test(start_paused = true)]
async fn it_says_what_it_is_doing_and_why() {
    let changes = Arc::new(Mutex::new(Vec::new()));
    let (layer, app) = warmed(shedder(), &Backend::new(4)).await;
    let (handle, seen) = (layer.handle(), changes.clone());
    layer.handle().on_event(move |event| {
        if let EventKind::SheddingStarted { .. } | EventKind::SheddingStopped { .. } = event.kind {
            seen.lock().push((handle.stats().now.state.unwrap(), event.kind.to_string()));
        }
    });
    assert_eq!(state(&layer), "healthy");
    app.load(1.0, millis(3_000), work).await;
    let stats = layer.handle().stats();
    assert!((3.0..=8.0).contains(&stats.now.limit.unwrap()), "{stats:?}");
    assert!((millis(19)..millis(22)).contains(&stats.now.baseline.unwrap()), "{stats:?}");
    assert!(stats.refused > 1_000 && stats.refused_for(Reason::Overloaded) == stats.refused);
    sleep(millis(1_000)).await;
    assert_eq!(state(&layer), "healthy");
    let changes = changes.lock();
    let [("shedding", started), ("healthy", stopped)] = &changes[..] else { panic!("{changes:?}") };
    assert!(
        started.starts_with("shedding \"/\" above ") && started.contains("running out of time"),
        "{started}"
    );
    assert!(stopped.starts_with("no longer shedding \"/\": "));
}

#[tokio::test(start_paused = true)]
async fn over_ten_minutes_the_limit_neither_creeps_up_nor_collapses() {
    let layer = shedder().build().unwrap();
    let app = Backend::new(4).behind(&layer);
    let varied = |number| job("/", fastrand::Rng::with_seed(number).u64(25..=175));
    for minute in 0..10 {
        let calls = app.load(0.08, millis(60_000), varied).await;
        let limit = layer.handle().stats().now.limit.unwrap();
        assert!((2.0..=20.0).contains(&limit), "{limit} after minute {minute}");
        assert!(answered(&calls.calls().await) > 2_280, "minute {minute}");
    }
}

#[tokio::test(start_paused = true)]
async fn every_health_probe_passes_and_so_do_critical_requests_and_light_tenants() {
    let (_, app) = warmed(shedder(), &Backend::new(4)).await;
    let mix = |number: u64| match number % 20 {
        0 => job("/healthz", 0),
        1 => job("/critical", 20),
        2 => with_header(job("/light", 20), "tenant", &(number % 3).to_string()),
        3 => job("/low", 20),
        _ => work(number),
    };
    app.load(0.1, millis(5_000), mix).await;
    app.load(1.0, millis(3_000), mix).await;
    let calls = app.load(1.0, millis(5_000), mix).await.calls().await;
    let shares = ["/healthz", "/critical", "/light"].map(|path| share_answered(&calls, path));
    assert_eq!(shares, [1.0; 3]);
    // The shedder cannot know that the routes share their workers, so each keeps a trickle.
    assert!(share_answered(&calls, "/low") < 0.25);
}

#[tokio::test(start_paused = true)]
async fn a_burst_after_an_overload_and_a_silence_is_not_shed() {
    let (_, app) = overloaded(shedder(), &Backend::new(4)).await;
    sleep(millis(1_000)).await;
    assert_eq!(all((0..150).map(|number| app.send(work(number)))).await, [Ok(()); 150]);
}

#[tokio::test(start_paused = true)]
async fn added_capacity_is_found() {
    let backend = Backend::new(4);
    let (layer, app) = overloaded(shedder(), &backend).await;
    backend.workers.add_permits(36);
    app.load(1.0, millis(2_000), work).await;
    assert_eq!(answered(&app.load(1.0, millis(1_000), work).await.calls().await), 1_000);
    assert_eq!(state(&layer), "healthy");
}

#[tokio::test(start_paused = true)]
async fn a_backend_that_freezes_under_overload_is_used_fully_again() {
    let backend = Backend::new(4);
    let (_, app) = overloaded(shedder(), &backend).await;
    let frozen = tokio::join!(backend.workers.acquire_many(4), app.load(1.0, millis(5_000), work));
    drop(frozen);
    app.load(1.0, millis(3_000), work).await;
    assert!(answered(&app.load(1.0, millis(5_000), work).await.calls().await) > 950);
}

#[tokio::test(start_paused = true)]
async fn a_fixed_number_of_callers_is_never_refused_or_slowed() {
    for callers in [32, 256] {
        let app = Backend::new(4).behind(&shedder().build().unwrap());
        let start = Instant::now();
        let caller = async |_| {
            for number in 0..4_096 / callers {
                assert_eq!(app.send(work(number)).await.unwrap(), Ok(()));
            }
        };
        join_all((0..callers).map(caller)).await;
        assert!(start.elapsed() < millis(4_096 * 5).mul_f64(1.04), "{:?}", start.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn a_fixed_number_of_callers_is_not_held_back_for_long_by_a_service_that_got_slower() {
    for callers in [20, 32, 200] {
        let app = Backend::wide().behind(&shedder().build().unwrap());
        let time_calls = async |count, time_ms| {
            let start = Instant::now();
            let caller = async |_| {
                for _ in 0..count {
                    assert_eq!(app.send(job("/", time_ms)).await.unwrap(), Ok(()));
                }
            };
            join_all((0..callers).map(caller)).await;
            start.elapsed()
        };
        time_calls(20, 20).await;
        time_calls(20, 200).await;
        assert_eq!(time_calls(5, 200).await, millis(1_000), "{callers} callers");
    }
}

#[tokio::test(start_paused = true)]
async fn a_crowd_of_long_polls_neither_holds_up_short_calls_nor_hides_an_overload() {
    let (_, app) = warmed(shedder(), &Backend::new(4)).await;
    let polls: Vec<_> = (0..2_000).map(|_| app.send(job("/poll", 60_000))).collect();
    app.load(0.1, millis(2_000), work).await;
    let calls = app.load(0.1, millis(1_000), work).await.calls().await;
    assert!(calls.iter().all(|call| call.took == millis(20)));
    app.load(1.0, millis(3_000), work).await;
    assert!(answered(&app.load(1.0, millis(5_000), work).await.calls().await) > 950);
    assert_eq!(all(polls).await, [Ok(()); 2_000]);
}

#[tokio::test(start_paused = true)]
async fn a_burst_at_a_slow_wide_service_is_hardly_delayed() {
    let app = Backend::wide().behind(&shedder().build().unwrap());
    for burst in [500, 1, 1, 1, 10_000] {
        let start = Instant::now();
        assert!(all((0..burst).map(|_| app.send(job("/", 5_000)))).await.iter().all(Result::is_ok));
        assert!(start.elapsed() < millis(7_000), "{burst}: {:?}", start.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn a_service_that_takes_no_time_and_then_some_is_refused_nothing() {
    let app = Backend::wide().behind(&shedder().build().unwrap());
    for time_ms in [0, 1, 0, 100] {
        let calls = app.load(20.0, millis(300), |_| job("/", time_ms)).await.calls().await;
        assert_eq!(answered(&calls), 6_000, "{time_ms} ms");
    }
}

#[tokio::test(start_paused = true)]
async fn the_limit_stays_within_the_operators_bounds() {
    let backend = Backend::new(4);
    let (layer, app) = overloaded(shedder().min_limit(12).max_limit(40), &backend).await;
    for _ in 0..50 {
        app.load(1.0, millis(100), work).await;
        assert!((12.0..=40.0).contains(&layer.handle().stats().now.limit.unwrap()));
    }
    assert_eq!(state(&layer), "shedding");
}

#[tokio::test(start_paused = true)]
async fn the_greatest_limit_counts_as_the_services_capacity() {
    let (_, app) = overloaded(shedder().max_limit(4), &Backend::wide()).await;
    let calls = app.load(1.0, millis(5_000), work).await.calls().await;
    assert!((950..=1_060).contains(&answered(&calls)), "{}", answered(&calls));
    assert!(calls.iter().all(|call| call.took < millis(300)));
    let closed = Backend::wide().behind(&shedder().max_limit(0).build().unwrap());
    assert_eq!(closed.send(work(0)).await.unwrap(), Err(Reason::AtCapacity));
}

#[tokio::test(start_paused = true)]
async fn the_longest_wait_holds_with_no_overload() {
    let app = Backend::wide().behind(&shedder().max_limit(1).wait(millis(300)).build().unwrap());
    let (_first, start) = (app.send(job("/", 5_000)), Instant::now());
    assert_eq!(app.send(work(0)).await.unwrap(), Err(Reason::WaitedTooLong));
    assert!((millis(300)..millis(310)).contains(&start.elapsed()));
}

#[test]
fn a_bad_setting_is_named_and_changes_nothing() {
    let blamed = |builder: LoadShedBuilder| builder.build().unwrap_err().setting();
    assert_eq!(blamed(LoadShedLayer::builder().min_limit(5).max_limit(4)), "min_limit");
    assert_eq!(blamed(LoadShedLayer::builder().queue(0)), "queue");
    assert_eq!(blamed(LoadShedLayer::builder().wait(Duration::ZERO)), "wait");
    let handle = LoadShedLayer::builder().min_limit(50).build().unwrap().handle();
    assert!(handle.set_limits(2, 1).is_err());
    assert_eq!(handle.stats().now.limit, Some(50.0));
}

#[tokio::test(start_paused = true)]
async fn a_replacement_goes_on_shedding_at_once() {
    let backend = Backend::new(4);
    let (old, _) = overloaded(shedder(), &backend).await;
    let new = shedder().max_limit(100).replacing(&old.handle()).build().unwrap();
    let calls = backend.behind(&new).load(1.0, millis(500), work).await.calls().await;
    assert!(calls.iter().all(|call| call.took < millis(300)));
    assert!(answered(&calls) >= 90);
}

#[tokio::test(start_paused = true)]
async fn it_sheds_without_tower_too() {
    let (shedder, backend) = (shedder().build().unwrap().shedder(), Backend::new(4));
    let mut calls = Vec::new();
    for _ in 0..5_000 {
        let (shedder, workers) = (shedder.clone(), backend.workers.clone());
        calls.push(tokio::spawn(async move {
            let permit = shedder
                .acquire_as(Caller::default().timeout(millis(1_000)))
                .await
                .map_err(|refusal| refusal.reason())?;
            let _worker = workers.acquire().await;
            sleep(millis(20)).await;
            permit.finish(Outcome::Success);
            Ok(())
        }));
        sleep(millis(1)).await;
    }
    let answers = all(calls).await;
    let count = |answer| answers.iter().filter(|&&given| given == answer).count();
    assert!(count(Ok(())) > 950 && count(Err(Reason::Overloaded)) > 3_900);
}

#[tokio::test(start_paused = true)]
async fn much_slower_requests_straight_after_an_overload_are_soon_let_in() {
    for further_ms in (0..3_000).step_by(400) {
        let (_, app) = overloaded(shedder(), &Backend::new(4)).await;
        app.load(1.0, millis(further_ms), work).await;
        let slow = |_| job("/poll", 400);
        app.load(0.1, millis(2_000), slow).await;
        let calls = app.load(0.1, millis(10_000), slow).await.calls().await;
        assert_eq!(answered(&calls), 1_000, "after {further_ms} ms more of overload");
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_during_an_overload_does_not_end_the_shedding() {
    let backend = Backend::new(4);
    let (layer, app) = overloaded(shedder(), &backend).await;
    let pause = async {
        let _every_worker = backend.workers.acquire_many(4).await;
        sleep(millis(600)).await;
    };
    tokio::join!(pause, app.load(1.0, millis(2_000), work));
    let calls = app.load(1.0, millis(2_000), work).await.calls().await;
    assert!(answered(&calls) > 360 && state(&layer) == "shedding", "{}", answered(&calls));
}
