//! The shedder's window for each route, and what routes share.

use axum::Router;
use axum::body::Body;
use axum::routing::get;
use http::Request;
use tokio::time::sleep;
use tower::ServiceExt;
use tower_weir::{LoadShedLayer, Reason, key};
use tower_weir_tests::millis;

use crate::shedding::{overloaded, state, warmed, work};
use crate::support::{Backend, Call, answered, job, share_answered, shedder, with_header};

fn limited_routes(layer: &LoadShedLayer) -> Vec<String> {
    let routes = layer.handle().stats().now.routes;
    routes.iter().map(|route| format!("{} {}", route.name, route.state)).collect()
}

fn word(number: u64) -> String {
    let mut random = fastrand::Rng::with_seed(number);
    std::iter::repeat_with(|| random.lowercase()).take(8).collect()
}

fn timed_out(calls: &[Call]) -> usize {
    calls.iter().filter(|call| call.answer.is_none()).count()
}

#[tokio::test(start_paused = true)]
async fn an_overloaded_route_is_named_and_its_neighbour_is_untouched() {
    let ids: [fn(u64) -> String; 2] = [|number| number.to_string(), word];
    for id in ids {
        let layer = shedder().build().unwrap();
        let app = Backend::new(4).behind(&layer);
        let mix = |number| match number % 2 {
            0 => job(&format!("/poll/{}", id(number)), 30),
            _ => job(&format!("/users/{}/posts", id(number)), 20),
        };
        app.load(0.2, millis(1_000), mix).await;
        let calls = app.load(2.0, millis(4_000), mix).await;
        assert_eq!(limited_routes(&layer), ["/users/*/posts shedding"]);
        let calls = calls.calls().await;
        let (free, limited): (Vec<_>, Vec<_>) =
            calls.iter().partition(|it| it.path.starts_with("/poll"));
        assert_eq!(answered(free), 4_000);
        assert!(answered(limited) > 720);
    }
}

#[tokio::test(start_paused = true)]
async fn axums_route_names_the_window_and_a_standing_queue_is_not_healthy() {
    let layer = shedder().build().unwrap();
    let stuck = get(std::future::pending::<()>).post(std::future::pending::<()>);
    let app = Router::new().route("/orders/{id}", stuck).layer(layer.clone());
    for number in 0..100 {
        let request = Request::post(format!("/orders/{}", word(number))).body(Body::empty());
        tokio::spawn(app.clone().oneshot(request.unwrap()));
    }
    sleep(millis(10)).await;
    assert_eq!(limited_routes(&layer), ["POST /orders/{id} probing"]);
}

#[tokio::test(start_paused = true)]
async fn invented_paths_buy_no_way_round() {
    for repeats in [1, 10] {
        let (_, app) = warmed(shedder(), &Backend::new(4)).await;
        let invent = |number| job(&format!("/{}", word(number / repeats)), 20);
        app.load(1.0, millis(5_000), invent).await;
        let later = |number| invent(number + 5_000);
        let calls = app.load(1.0, millis(5_000), later).await.calls().await;
        assert!(answered(&calls) > 900 && timed_out(&calls) < 50, "{}", answered(&calls));
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_takes_the_place_of_the_route_and_its_values_are_not_shown() {
    let layer = shedder().key(key::header("database")).build().unwrap();
    let app = Backend::new(4).behind(&layer);
    let mix = |number| match number % 2 {
        0 => with_header(job("/poll", 20), "database", "roomy"),
        _ => with_header(job(["/a", "/b"][number as usize / 2 % 2], 20), "database", "secret"),
    };
    let calls = app.load(2.0, millis(3_000), mix).await;
    assert_eq!(limited_routes(&layer), ["key 2 shedding"]);
    assert_eq!(share_answered(&calls.calls().await, "/poll"), 1.0);
}

#[tokio::test(start_paused = true)]
async fn a_quiet_tenant_beats_one_that_floods_many_routes() {
    let (_, app) = warmed(shedder(), &Backend::new(4)).await;
    let mix = |number: u64| match number % 11 {
        10 => with_header(job("/quiet", 20), "tenant", "quiet"),
        route => with_header(job(&format!("/r{route}"), 20), "tenant", "greedy"),
    };
    app.load(1.0, millis(5_000), mix).await;
    let calls = app.load(1.0, millis(5_000), mix).await.calls().await;
    assert_eq!(share_answered(&calls, "/quiet"), 1.0);
}

#[tokio::test(start_paused = true)]
async fn one_route_cannot_take_every_place_in_the_queue() {
    let app = Backend::wide().behind(&shedder().max_limit(1).queue(10).build().unwrap());
    let mut crowd: Vec<_> = (0..30).map(|_| app.send(job("/1", 100))).collect();
    assert_eq!(app.send(job("/", 100)).await.unwrap(), Ok(()));
    assert_eq!(crowd.pop().unwrap().await.unwrap(), Err(Reason::QueueFull));
}

#[tokio::test(start_paused = true)]
async fn reading_statistics_changes_no_decision() {
    let run = async |reads: bool| {
        let (layer, app) = overloaded(shedder(), &Backend::new(4)).await;
        let read = |number| {
            assert!(!reads || state(&layer) == "shedding");
            work(number)
        };
        let calls = app.load(1.0, millis(2_000), read).await.calls().await;
        calls.iter().map(|call| (call.answer, call.took)).collect::<Vec<_>>()
    };
    assert!(run(true).await == run(false).await);
}

#[tokio::test(start_paused = true)]
async fn a_lower_priority_gives_way_only_if_it_shares_the_bottleneck() {
    let (_, app) = warmed(shedder(), &Backend::new(4)).await;
    let mix =
        |number: u64| job(["/browse", "/poll", "/critical", "/critical"][number as usize % 4], 20);
    app.load(0.1, millis(2_000), mix).await;
    app.load(0.36, millis(12_000), mix).await;
    let calls = app.load(0.36, millis(5_000), mix).await.calls().await;
    let [browse, unrelated, critical] =
        ["/browse", "/poll", "/critical"].map(|it| share_answered(&calls, it));
    assert!(
        critical >= 0.99 && unrelated == 1.0 && browse < 0.3,
        "{critical} {unrelated} {browse}"
    );
}
