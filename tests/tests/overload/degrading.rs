//! The settings that all layers share, on the concurrency limit and the shedder.

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::routing::get;
use http::{Request, Response, StatusCode};
use tokio::time::Instant;
use tower::ServiceExt;
use tower_weir::{AnyHandle, Reason};
use tower_weir_tests::millis;

use crate::support::{Backend, all, answered, concurrency, job, share_answered, shedder};

#[tokio::test(start_paused = true)]
async fn the_operators_share_is_taken_from_the_lowest_priorities() {
    fastrand::seed(1);
    let (limit, shed) = (concurrency(100).build().unwrap(), shedder().build().unwrap());
    let backend = Backend::wide();
    let layers: [(AnyHandle, _); 2] =
        [((&limit).into(), backend.behind(&limit)), ((&shed).into(), backend.behind(&shed))];
    for (handle, app) in layers {
        let mix = |number| job(["/low", "/", "/", "/critical"][number as usize % 4], 1);
        handle.set_refuse_share(0.5).unwrap();
        let calls = app.load(4.0, millis(1_000), mix).await.calls().await;
        assert!(share_answered(&calls, "/low") < 0.02);
        assert!((share_answered(&calls, "/") - 0.5).abs() < 0.05);
        assert_eq!(share_answered(&calls, "/critical"), 1.0);
        handle.set_refuse_share(0.0).unwrap();
        assert_eq!(answered(&app.load(4.0, millis(100), mix).await.calls().await), 400);
    }
}

#[tokio::test(start_paused = true)]
async fn health_probes_pass_a_shedder_that_refuses_everything() {
    let app = Backend::wide().behind(&shedder().refuse_share(1.0).build().unwrap());
    let answers = all(["/", "/healthz"].map(|path| app.send(job(path, 1)))).await;
    assert_eq!(answers, [Err(Reason::RandomShare), Ok(())]);
}

#[tokio::test(start_paused = true)]
async fn a_fallback_answers_for_a_request_that_waited_too_long() {
    let stale = || Response::new("stale");
    let app = || Router::new().route("/", get(std::future::pending::<()>));
    let limit = concurrency(1).wait(millis(50)).fallback(stale()).build().unwrap();
    let shed = shedder().max_limit(1).wait(millis(50)).fallback(stale()).build().unwrap();
    for app in [app().layer(limit), app().layer(shed)] {
        let call = || app.clone().oneshot(Request::new(Body::empty()));
        let response = tokio::select! {
            biased;
            _ = call() => panic!("the handler never answers"),
            response = call() => response.unwrap(),
        };
        assert_eq!(response.status(), StatusCode::OK);
        assert_eq!(to_bytes(response.into_body(), 100).await.unwrap(), "stale");
    }
}

#[tokio::test(start_paused = true)]
async fn a_shadow_limit_delays_nobody_and_counts_those_beyond_its_queue() {
    let layer = concurrency(2).queue(3).shadow(true).build().unwrap();
    let (app, start) = (Backend::wide().behind(&layer), Instant::now());
    assert_eq!(all([(); 8].map(|()| app.send(job("/", 100)))).await, [Ok(()); 8]);
    let stats = layer.handle().stats();
    assert_eq!((start.elapsed(), stats.would_refuse, stats.refused), (millis(100), 3, 0));
}

#[tokio::test(start_paused = true)]
async fn a_shadow_shedder_delays_nobody_and_tells_overload_from_a_surge() {
    for (backend, is_overloaded) in [(Backend::new(4), true), (Backend::wide(), false)] {
        let layer = shedder().shadow(true).build().unwrap();
        let app = backend.behind(&layer);
        app.load(0.1, millis(1_000), |_| job("/", 20)).await;
        app.load(1.0, millis(3_000), |_| job("/", 40)).await;
        let stats = layer.handle().stats();
        assert_eq!((stats.admitted, stats.delayed, stats.refused), (3_100, 0, 0));
        assert_eq!(stats.would_refuse > 0, is_overloaded, "{stats:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_health_checks_can_be_replaced() {
    let layer = shedder().refuse_share(1.0).health_checks(|request| request.uri.path() == "/up");
    let app = Backend::wide().behind(&layer.build().unwrap());
    let answers = all(["/live", "/up"].map(|path| app.send(job(path, 1)))).await;
    assert_eq!(answers, [Err(Reason::RandomShare), Ok(())]);
}
