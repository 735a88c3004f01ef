//! What every builder and handle has.

use std::sync::Arc;

use parking_lot::Mutex;
use tower::Layer;
use tower_weir::circuit_breaker::CircuitBreakerHandle;
use tower_weir::load_shed::LoadShedHandle;
use tower_weir::*;
use tower_weir_tests::*;

macro_rules! every_refusing_layer {
    ($($name:ident: $builder:expr, $close:expr;)*) => {$(
        #[tokio::test]
        async fn $name() {
            let events = Arc::new(Mutex::new(Vec::new()));
            let log = events.clone();
            let layer = $builder
                .name("front")
                .skip(is_health_check)
                .allow(key::header("x-key").one_of(["ours"]))
                .on_event(move |event| log.lock().push(format!("{}: {}", event.layer, event.kind)))
                .build()
                .unwrap();
            let (handle, service) = (layer.handle(), layer.layer(handler()));
            let close: fn(&_) = $close;
            close(&handle);
            events.lock().clear();

            assert_eq!(admitted(&service, 2, || get("/", &[])).await, 0);
            assert_eq!(admitted(&service, 1, || get("/healthz", &[])).await, 1);
            assert_eq!(admitted(&service, 1, || get("/", &[("x-key", "ours")])).await, 1);
            handle.set_shadow(true);
            assert_eq!(admitted(&service, 3, || get("/", &[])).await, 3);
            handle.set_shadow(false);
            handle.set_enabled(false);
            assert_eq!(admitted(&service, 4, || get("/", &[])).await, 4);

            let stats = handle.stats();
            assert_eq!((stats.admitted, stats.refused, stats.would_refuse), (3, 2, 3));
            let events = events.lock();
            assert!(events[0].starts_with("front: refused") && events[4].starts_with("front: would refuse"));
        }
    )*};
}

every_refusing_layer! {
    on_a_rate_limit: RateLimitLayer::builder(Rate::per_day(0)), |_| ();
    on_a_concurrency_limit: ConcurrencyLayer::builder(0), |_| ();
    on_a_shedder: LoadShedLayer::builder(), |handle: &LoadShedHandle| handle.set_refuse_share(1.0).unwrap();
    on_a_breaker: CircuitBreakerLayer::builder(), |handle: &CircuitBreakerHandle| handle.force_open();
}

#[test]
fn a_bad_setting_is_named() {
    let rate = Rate::per_second(1);
    let limit = || RateLimitLayer::builder(rate);
    let breaker = CircuitBreakerLayer::builder;
    for (error, setting) in [
        (limit().name("a\"b").build().err(), "name"),
        (limit().refuse_share(50.0).build().err(), "refuse_share"),
        (limit().max_keys(0).build().err(), "max_keys"),
        (limit().key(key::header("x y")).build().err(), "key"),
        (
            limit().key(key::route().or(key::client_ip().behind(["10.0.0/8"]))).build().err(),
            "behind",
        ),
        (limit().key(key::client_ip().header("cf-connecting-ip")).build().err(), "header"),
        (limit().allow(key::client_ip().within(["everyone"])).build().err(), "allow"),
        (limit().plan("paid", rate).build().err(), "plan"),
        (RateLimitLayer::builder(Rate::new(1, seconds(0))).build().err(), "rate"),
        (RateLimitLayer::builder(Limit::fixed_window(rate).burst(5)).build().err(), "burst"),
        (RateLimitLayer::builder(Limit::sliding_window(rate).slices(0)).build().err(), "slices"),
        (breaker().failure_ratio(f64::NAN).build().err(), "failure_ratio"),
        (breaker().probes(0).build().err(), "probes"),
        (breaker().max_open_for(seconds(1)).build().err(), "max_open_for"),
        (BandwidthLayer::builder().build().err(), "download"),
    ] {
        assert!(
            error.unwrap().to_string().starts_with(&format!("invalid `{setting}`: ")),
            "{setting}"
        );
    }
}

#[tokio::test]
async fn a_replacement_hears_each_event_once_and_keeps_the_handles_listeners() {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    let heard = Arc::new([AtomicUsize::new(0), AtomicUsize::new(0)]);
    let listener = |index: usize| {
        let heard = heard.clone();
        move |_: &Event| _ = heard[index].fetch_add(1, Relaxed)
    };
    let builder = || RateLimitLayer::builder(Rate::per_day(0)).on_event(listener(0));
    let mut layer = builder().build().unwrap();
    layer.handle().on_event(listener(1));
    for _ in 0..3 {
        layer = builder().replacing(&layer.handle()).build().unwrap();
    }
    assert_eq!(status(&layer.layer(handler()), get("/", &[])).await, 429);
    assert_eq!(heard.each_ref().map(|count| count.load(Relaxed)), [1, 1]);
}
