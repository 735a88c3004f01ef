//! Bans, and listeners that see the refused request.

use std::sync::Arc;

use parking_lot::Mutex;
use tower::Layer;
use tower_weir::rate_limit::{Ban, RateLimitBuilder};
use tower_weir::{Clock, MemoryStore, Rate, RateLimitLayer, Reason, Refusal, key};
use tower_weir_tests::{get, handler, seconds, send};

/// Three strikes in a minute earn ten minutes.
fn banning(rate: Rate) -> RateLimitBuilder {
    let builder = RateLimitLayer::builder(rate).key(key::header("x-user")).clock(Clock::tokio());
    builder.ban(Ban::new(3, seconds(60), seconds(600)))
}

async fn refusal(layer: &RateLimitLayer, headers: &[(&str, &str)]) -> Option<Refusal> {
    send(&layer.layer(handler()), get("/", headers)).await.extensions_mut().remove()
}

async fn reason(layer: &RateLimitLayer, headers: &[(&str, &str)]) -> Option<Reason> {
    refusal(layer, headers).await.map(|refusal| refusal.reason())
}

const ANN: &[(&str, &str)] = &[("x-user", "ann")];

#[tokio::test(start_paused = true)]
async fn a_key_that_keeps_being_refused_is_shut_out_across_a_reload_and_then_starts_afresh() {
    let layer = banning(Rate::per_second(1)).build().unwrap();
    for wait in [None, Some(1), Some(1), Some(600)] {
        let told = refusal(&layer, ANN).await.and_then(|it| it.retry_after());
        assert_eq!(told, wait.map(seconds));
    }
    let layer = banning(Rate::per_second(1)).replacing(&layer.handle()).build().unwrap();
    tokio::time::sleep(seconds(599)).await;
    assert_eq!(reason(&layer, ANN).await, Some(Reason::Blocked));
    assert_eq!(reason(&layer, &[("x-user", "bob")]).await, None);
    tokio::time::sleep(seconds(1)).await;
    for expected in [None, Some(Reason::RateLimited), Some(Reason::RateLimited)] {
        assert_eq!(reason(&layer, ANN).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn strikes_far_apart_and_requests_without_the_key_earn_no_ban() {
    let layer = banning(Rate::per_second(1)).build().unwrap();
    for _ in 0..6 {
        assert_eq!(reason(&layer, ANN).await, None);
        assert_eq!(reason(&layer, ANN).await, Some(Reason::RateLimited));
        for _ in 0..10 {
            assert_ne!(reason(&layer, &[]).await, Some(Reason::Blocked));
        }
        tokio::time::sleep(seconds(40)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn failing_count_if_earns_a_ban_even_under_the_rate() {
    let layer = banning(Rate::per_second(100)).count_if(|it| it.status == 401).build().unwrap();
    for status in ["200", "401", "200", "200", "401", "401"] {
        assert_eq!(reason(&layer, &[ANN[0], ("x-status", status)]).await, None);
    }
    assert_eq!(reason(&layer, ANN).await, Some(Reason::Blocked));
}

#[tokio::test(start_paused = true)]
async fn strikes_and_bans_are_shared() {
    let clock = Clock::tokio();
    let store = MemoryStore::with_clock(clock.clone());
    let instance = || banning(Rate::per_day(1)).clock(clock.clone()).shared(&store, "api").build();
    let layers = [instance().unwrap(), instance().unwrap()];
    for turn in 0..4 {
        assert_ne!(reason(&layers[turn % 2], ANN).await, Some(Reason::Blocked));
    }
    for layer in layers.iter().chain([&instance().unwrap()]) {
        assert_eq!(reason(layer, ANN).await, Some(Reason::Blocked));
    }
}

#[test]
fn a_ban_needs_a_key_and_numbers_above_zero() {
    let ban = Ban::new(3, seconds(1), seconds(1));
    let unkeyed = RateLimitLayer::builder(Rate::per_day(1)).ban(ban);
    let never = banning(Rate::per_day(1)).ban(Ban::new(0, seconds(1), seconds(1)));
    for builder in [unkeyed, never] {
        assert_eq!(builder.build().unwrap_err().setting(), "ban");
    }
}

#[tokio::test(start_paused = true)]
async fn a_listener_sees_the_refused_request_in_shadow_mode_too() {
    for shadow in [false, true] {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let paths = seen.clone();
        let builder = RateLimitLayer::builder(Rate::per_day(1)).shadow(shadow);
        let builder =
            builder.on_refusal(move |_, request| paths.lock().push(request.uri.to_string()));
        let service = builder.build().unwrap().layer(handler());
        for path in ["/first", "/second"] {
            send(&service, get(path, &[])).await;
        }
        assert_eq!(*seen.lock(), ["/second"]);
    }
}
