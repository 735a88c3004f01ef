//! Quotas: each key's own limits, calendar months, reservations and usage.

use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use axum::body::{Body, Bytes};
use axum::{Router, routing};
use futures_util::future::join_all;
use http::request::Parts;
use http::{Extensions, HeaderMap, HeaderName, Request, Response};
use http_body_util::{BodyExt, Full};
use tokio::time::{Instant, advance};
use tower::{Layer, service_fn};
use tower_weir::rate_limit::RateLimitBuilder;
use tower_weir::*;
use tower_weir_tests::*;

const DAY: u64 = 24 * 3_600;
/// Midnight UTC at the start of 1 February 2028, a leap year.
const FEBRUARY: u64 = 1_832_976_000;
const COST: HeaderName = HeaderName::from_static("x-cost");

fn by_key(limits: impl Into<Limits>) -> RateLimitBuilder {
    RateLimitLayer::builder(limits).clock(Clock::tokio()).name("api").key(key::header("x-key"))
}

/// The limits in `x-limit`, with `,` between them.
fn brought(request: &Parts) -> Option<Limits> {
    let text = request.headers.get("x-limit")?.to_str().ok()?;
    Some(text.split(',').map(|limit| limit.parse::<Limit>().unwrap()).collect())
}

fn from(key: &str, limit: &str) -> Request<Body> {
    let headers = [("x-key", key), ("x-limit", limit)];
    get("/", &headers[..if limit.is_empty() { 1 } else { 2 }])
}

async fn used(layer: &RateLimitLayer, key: &str) -> Vec<(u64, u64)> {
    let usage = layer.limiter().usage(key).await.unwrap();
    usage.iter().map(|usage| (usage.used, usage.quota)).collect()
}

/// A clock at this Unix time, and what sets it.
fn clock_at(unix_seconds: u64) -> (Clock, Arc<AtomicU64>) {
    let time = Arc::new(AtomicU64::new(unix_seconds));
    let source = time.clone();
    (Clock::from_fn(move || seconds(source.load(Relaxed))), time)
}

/// Collects this thread's log at `level` and above.
fn capture_log(level: &str) -> (impl Sized + use<>, impl Fn() -> String + use<>) {
    struct Sink(Arc<Mutex<Vec<u8>>>);
    impl std::io::Write for Sink {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0.lock().unwrap().write(bytes)
        }
        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    let log = Arc::new(Mutex::new(Vec::new()));
    let written = log.clone();
    let subscriber = tracing_subscriber::fmt()
        .with_env_filter(format!("tower_weir={level}"))
        .with_writer(move || Sink(written.clone()));
    // While it has one subscriber, tracing lets the first thread to reach an event turn it off for all.
    let second = tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new());
    let guard = tracing::subscriber::set_default(subscriber.finish());
    ((guard, second), move || String::from_utf8(log.lock().unwrap().clone()).unwrap())
}

#[tokio::test(start_paused = true)]
async fn each_key_has_the_limits_that_its_requests_bring() {
    let layer = by_key(Rate::per_minute(2)).limit_from(brought).build().unwrap();
    let service = layer.layer(handler());
    for (key, limit, expected) in [
        ("ann", "5/min", 5),
        ("bob", "7/month", 7),
        ("cat", "9/min,4/month", 4),
        ("dan", "", 2),
        ("eve", "0/s", 0),
    ] {
        assert_eq!(admitted(&service, 20, || from(key, limit)).await, expected, "{key}");
    }
    assert_eq!(used(&layer, "cat").await, [(4, 9), (4, 4)]);
    assert_eq!(used(&layer, "nobody").await, [(0, 2)]);

    let refusal = send(&service, from("ann", "5/min")).await;
    assert_eq!(refusal.headers()["ratelimit-policy"], "\"api\";q=5;w=60");
    assert_eq!(refusal.headers()["ratelimit"], "\"api\";r=0;t=12");
    assert_eq!(refusal.headers()["retry-after"], "12");
}

#[tokio::test(start_paused = true)]
async fn a_key_whose_limits_change_keeps_what_it_has_used() {
    for unit in ["h", "month"] {
        let own: Limit = format!("3/{unit}").parse().unwrap();
        let layer = by_key(own).limit_from(brought).build().unwrap();
        let service = layer.layer(handler());
        let limit = |count| format!("{count}/{unit}");
        assert_eq!(admitted(&service, 2, || from("ann", "")).await, 2);
        assert_eq!(admitted(&service, 20, || from("ann", &limit(10))).await, 8);
        assert_eq!(admitted(&service, 20, || from("ann", &limit(15))).await, 5);
        let two = format!("100/s,{}", limit(16));
        assert_eq!(admitted(&service, 20, || from("ann", &two)).await, 1);
        assert_eq!(admitted(&service, 20, || from("ann", "")).await, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn own_limits_outlast_idleness_a_reset_a_reload_and_a_flood() {
    let builder = |count| by_key(Rate::per_hour(count)).limit_from(brought).max_keys(200);
    let old = builder(1).build().unwrap();
    assert_eq!(admitted(&old.layer(handler()), 9, || from("ann", "3/s")).await, 3);
    assert_eq!(admitted(&old.layer(handler()), 1, || from("bob", "5/month")).await, 1);
    advance(seconds(3_600)).await;
    let layer = builder(2).replacing(&old.handle()).build().unwrap();
    for anonymous in 0..2_000 {
        status(&layer.layer(handler()), from(&anonymous.to_string(), "")).await;
    }
    assert!(layer.handle().stats().now.keys <= Some(200));
    assert_eq!([used(&layer, "ann").await, used(&layer, "bob").await], [[(0, 3)], [(1, 5)]]);
    layer.limiter().reset("bob").await.unwrap();
    assert_eq!(used(&layer, "bob").await, [(0, 5)]);

    advance(seconds(40 * DAY)).await;
    assert_eq!(used(&layer, "ann").await, [(0, 2)]);
    assert_eq!(layer.handle().stats().now.keys, Some(0));
}

#[tokio::test(start_paused = true)]
async fn requests_wait_under_their_own_limit() {
    let layer = by_key(Rate::per_hour(1)).limit_from(brought).wait(seconds(1)).build().unwrap();
    let service = layer.layer(handler());
    let start = Instant::now();
    let statuses = join_all((0..9).map(|_| status(&service, from("ann", "4/s")))).await;
    assert_eq!(statuses, [200, 200, 200, 200, 200, 200, 200, 200, 429]);
    assert_eq!(start.elapsed(), seconds(1));
}

#[tokio::test(start_paused = true)]
async fn mistakes_in_own_limits_are_reported() {
    let keyless = RateLimitLayer::builder(Rate::per_second(1)).limit_from(brought).build();
    assert!(keyless.unwrap_err().to_string().contains("needs a `key`"));

    let (_guard, log) = capture_log("warn");
    let broken = |_: &Parts| Some(Rate::new(9, seconds(0)).into());
    let layer = by_key(Rate::per_second(2)).limit_from(broken).build().unwrap();
    assert_eq!(admitted(&layer.layer(handler()), 9, || from("ann", "")).await, 2);
    assert_eq!(log().matches("its period must be above zero").count(), 1, "{}", log());
}

#[test]
fn a_second_way_to_settle_is_not_ignored() {
    let both = by_key(Rate::per_second(1)).count_if(|_| true).settle_in_handler().build();
    assert!(both.unwrap_err().to_string().contains("give only one of"));
}

#[tokio::test]
async fn a_month_ends_at_midnight_on_the_first() {
    for offset_minutes in [0, 330, -480] {
        let first = FEBRUARY.saturating_add_signed(-60 * i64::from(offset_minutes));
        let (clock, time) = clock_at(first - 10);
        let limit = Limit::calendar_month(3).utc_offset_minutes(offset_minutes);
        let layer = by_key(limit).clock(clock).build().unwrap();
        let service = layer.layer(handler());
        for (now, expected, left, days) in [
            (first - 10, 3, 10, 31),
            (first, 3, 29 * DAY, 29),
            (first + 29 * DAY - 1, 0, 1, 29),
            (first + 29 * DAY, 3, 31 * DAY, 31),
        ] {
            time.store(now, Relaxed);
            let usage = layer.limiter().usage("ann").await.unwrap();
            assert_eq!((usage[0].remaining, usage[0].resets_in), (expected, seconds(left)));
            assert_eq!(admitted(&service, 9, || from("ann", "")).await as u64, expected);
            let refusal = send(&service, from("ann", "")).await;
            assert_eq!(refusal.headers()["retry-after"], left.to_string());
            assert_eq!(
                refusal.headers()["ratelimit-policy"],
                format!("\"api\";q=3;w={}", days * DAY)
            );
        }
    }
}

#[tokio::test]
async fn windows_follow_a_date_that_is_corrected_while_the_process_runs() {
    let (clock, time) = clock_at(FEBRUARY + 9 * DAY);
    let layer = by_key(Limit::calendar_month(1)).clock(clock).build().unwrap();
    let limiter = layer.limiter();
    limiter.reserve("ann", 1).await.unwrap();
    for now in [FEBRUARY, FEBRUARY + 60] {
        time.store(now, Relaxed);
        assert!(limiter.reserve("ann", 1).await.is_err());
    }
    limiter.reserve("bob", 1).await.unwrap();
    let refusal = limiter.reserve("bob", 1).await.unwrap_err();
    assert_eq!(refusal.retry_after(), Some(seconds(29 * DAY - 60)));
}

#[tokio::test]
async fn last_months_refund_does_not_come_off_this_month() {
    let (clock, time) = clock_at(FEBRUARY - 1);
    let layer = by_key(Limit::calendar_month(100)).clock(clock).build().unwrap();
    let old = layer.limiter().reserve("ann", 60).await.unwrap();
    time.store(FEBRUARY, Relaxed);
    drop(layer.limiter().reserve("ann", 70).await.unwrap());
    old.settle(0);
    assert_eq!(used(&layer, "ann").await, [(70, 100)]);
}

#[tokio::test(start_paused = true)]
async fn parallel_reservations_overshoot_only_by_what_their_estimates_were_short() {
    let layer = by_key([Rate::per_minute(1_000).into(), Limit::calendar_month(5_000)]);
    let layer = layer.build().unwrap();
    let limiter = layer.limiter();
    let reserved = join_all((0..10).map(|_| limiter.reserve("ann", 300))).await;
    let [short, long, dropped] = Vec::from_iter(reserved.into_iter().flatten()).try_into().unwrap();
    short.settle(500);
    std::thread::spawn(|| long.settle(250)).join().unwrap();
    drop(dropped);
    assert_eq!(used(&layer, "ann").await, [(1_050, 1_000), (1_050, 5_000)]);
    assert_eq!(status(&layer.layer(handler()), from("ann", "")).await, 429);

    let never = limiter.reserve("bob", 1_001).await.unwrap_err();
    assert_eq!((never.layer(), never.retry_after()), (Some("api"), None));
    layer.handle().set_shadow(true);
    limiter.reserve("ann", 300).await.unwrap().settle(9);
    assert_eq!(layer.handle().stats().would_refuse, 1);
}

#[tokio::test(start_paused = true)]
async fn a_limiter_goes_by_the_last_plan_or_limits_unless_it_names_others() {
    let layer = by_key(Rate::per_hour(5))
        .plan("paid", Rate::per_hour(20))
        .choose_plan_ref(|request| request.uri.query())
        .limit_from(brought);
    let layer = layer.build().unwrap();
    let (service, limiter, handle) = (layer.layer(handler()), layer.limiter(), layer.handle());
    assert_eq!(admitted(&service, 2, || from("ann", "")).await, 2);
    assert_eq!(admitted(&service, 50, || get("/?paid", &[("x-key", "ann")])).await, 20);
    assert_eq!((handle.peek("ann").remaining, limiter.plan_name("ann")), (0, Some("paid")));
    assert!(limiter.reserve("ann", 1).await.is_err());
    assert_eq!(admitted(&service, 1, || from("ann", "")).await, 1);
    assert_eq!((handle.peek("ann").remaining, limiter.plan_name("ann")), (2, None));
    handle.reset("ann");
    assert_eq!(handle.plan("paid").unwrap().peek("ann").remaining, 20);

    limiter.with_plan("paid").unwrap().reserve("bob", 7).await.unwrap();
    assert_eq!(used(&layer, "bob").await, [(7, 20)]);
    assert!(limiter.with_plan("gold").is_none());

    assert_eq!(admitted(&service, 3, || from("cat", "50/h")).await, 3);
    limiter.reserve("cat", 40).await.unwrap();
    let upgraded = limiter.with_limits(Rate::per_hour(90)).unwrap();
    assert_eq!(upgraded.usage("cat").await.unwrap()[0].remaining, 47);
    assert_eq!(used(&layer, "cat").await, [(43, 50)]);
    upgraded.reserve("cat", 40).await.unwrap();
    assert_eq!(used(&layer, "cat").await, [(83, 90)]);
}

#[tokio::test(start_paused = true)]
async fn a_handler_takes_its_reservation_once_and_settles_every_layer() {
    let build = |limit| by_key(limit).cost(|_| 800).settle_in_handler().build().unwrap();
    let minute = build(Limit::fixed_window(Rate::per_minute(2_000)));
    let month = build(Limit::calendar_month(9_000));
    let stream = |extensions: Extensions| async move {
        let reservation = Reservation::take(&extensions).unwrap();
        assert!(Reservation::take(&extensions).is_none());
        Body::from_stream(futures_util::stream::once(async {
            reservation.settle(312);
            Ok::<_, Infallible>("done")
        }))
    };
    let app = Router::new().route("/", routing::get(stream)).layer((minute.clone(), month.clone()));

    let response = send(&app, from("ann", "")).await;
    assert_eq!(used(&minute, "ann").await, [(800, 2_000)]);
    assert_eq!(text(response).await, "done");
    let left_early = send(&app, from("ann", "")).await;
    drop(left_early);
    assert_eq!(used(&minute, "ann").await, [(1_112, 2_000)]);
    assert_eq!(used(&month, "ann").await, [(1_112, 9_000)]);
}

#[tokio::test(start_paused = true)]
async fn an_estimate_is_refunded_once_if_an_inner_layer_refuses() {
    let builder = || by_key(Limit::calendar_month(5_000)).cost(|_| 800);
    let layers = [
        builder().settle_in_handler(),
        builder().settle_from_trailer(COST),
        builder().settle_in_handler(),
    ];
    let layers = layers.map(|layer| layer.build().unwrap());
    let [a, b, c] = layers.clone();
    let service = (a, b, c, ConcurrencyLayer::new(0)).layer(handler());
    layers.iter().for_each(|layer| layer.handle().charge("ann", 2_000));
    assert_eq!(status(&service, from("ann", "")).await, 503);
    for layer in &layers {
        assert_eq!(used(layer, "ann").await, [(2_000, 5_000)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_month_is_not_billed_for_what_an_inner_layer_refuses() {
    let minute = || by_key(Rate::per_minute(9));
    let [plain, changed, own] =
        [minute(), minute(), minute().limit_from(brought)].map(|layer| layer.build().unwrap());
    let monthly = by_key(Limit::calendar_month(9)).build().unwrap();
    changed.handle().set_limit(Limit::calendar_month(9)).unwrap();
    for (layer, kept) in [(plain, 2), (monthly, 1), (changed, 1), (own, 1)] {
        assert_eq!(status(&layer.layer(handler()), from("ann", "9/month")).await, 200);
        let full = (layer.clone(), ConcurrencyLayer::new(0)).layer(handler());
        assert_eq!(status(&full, from("ann", "9/month")).await, 503);
        assert_eq!(used(&layer, "ann").await, [(kept, 9)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cost_in_a_header_or_a_trailer_is_rounded_up_or_reported() {
    let echo = service_fn(|request: Request<Body>| async move {
        let cost = HeaderMap::from_iter([(COST, request.headers()[COST].clone())]);
        let in_head = request.uri().path() == "/head";
        let trailers = (!in_head).then(|| Ok(cost.clone()));
        let body = Full::new(Bytes::from("ok")).with_trailers(async { trailers });
        let mut response = Response::new(Body::new(body));
        if in_head {
            response.headers_mut().extend(cost);
        }
        Ok::<_, Infallible>(response)
    });
    let builder = || by_key(Limit::calendar_month(5_000)).cost(|_| 10);
    for (builder, path) in [
        (builder().settle_from_header(COST), "/head"),
        (builder().settle_from_trailer(COST), "/trailer"),
        (builder().settle_from_trailer(COST), "/head"),
    ] {
        let (_guard, log) = capture_log("warn");
        let layer = builder.build().unwrap();
        for (value, cost) in [
            ("4.5", 5),
            ("0", 0),
            ("0.001", 1),
            ("1e3", 1_000),
            ("9007199254740993", 9_007_199_254_740_993),
            ("-3", 10),
            ("NaN", 10),
            ("lots", 10),
        ] {
            let request = get(path, &[("x-key", value), ("x-cost", value)]);
            text(send(&layer.layer(echo), request).await).await;
            assert_eq!(used(&layer, value).await[0].0, cost, "{value} in {path}");
        }
        assert_eq!(log().matches("`x-cost` is \"-3\"").count(), 1, "{}", log());
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_names_the_policies_that_it_violates() {
    let (_guard, log) = capture_log("debug");
    let limits = [Rate::per_minute(2).into(), Rate::per_hour(9).into(), Limit::calendar_month(2)];
    let service = by_key(limits).build().unwrap().layer(handler());
    assert_eq!(admitted(&service, 2, || from("a-secret", "")).await, 2);
    let refusal = send(&service, from("a-secret", "")).await;
    assert_eq!(
        refusal.headers()["ratelimit-policy"],
        r#""api 2/min";q=2;w=60, "api 9/h";q=9;w=3600, "api 2/month";q=2;w=2678400"#
    );
    let body = text(refusal).await;
    assert!(body.ends_with(r#""violated-policies":["api 2/min","api 2/month"]}"#), "{body}");
    assert!(log().contains("2/month") && !log().contains("a-secret"), "{}", log());
}

#[test]
fn a_charge_is_never_settled_for_another_key_or_limiter() {
    let (_guard, log) = capture_log("warn");
    let [limiter, other] = [(); 2].map(|()| KeyedRateLimiter::new(Rate::per_day(4)));
    let [first, second] = [(); 2].map(|()| limiter.try_acquire("ann", 2).unwrap());
    limiter.try_acquire("bob", 4).unwrap();
    other.try_acquire("ann", 4).unwrap();
    limiter.settle("bob", first, 0);
    other.settle("ann", second, 0);
    let left = [limiter.peek("ann"), limiter.peek("bob"), other.peek("ann")].map(|it| it.remaining);
    assert_eq!(left, [2, 0, 0]);
    assert!(log().contains("another key's") && log().contains("another limiter's"), "{}", log());
}

#[tokio::test(start_paused = true)]
async fn a_prepared_layer_changes_nothing_and_each_layer_keeps_its_own_limits() {
    let unkeyed = |count| RateLimitLayer::builder(Rate::per_hour(count)).clock(Clock::tokio());
    let keyed = |count| by_key(Rate::per_hour(count));
    for builder in [&unkeyed as &dyn Fn(u64) -> RateLimitBuilder, &keyed] {
        let old = builder(4).build().unwrap();
        let send_to = async |layer: &RateLimitLayer, count| {
            admitted(&layer.layer(handler()), count, || from("ann", "")).await
        };
        drop(builder(0).replacing(&old.handle()).prepare().unwrap());
        assert_eq!(send_to(&old, 2).await, 2);

        // Requests can reach the new layer before it is activated, and the old one after.
        let new = builder(10).replacing(&old.handle()).prepare().unwrap();
        assert_eq!(send_to(&new, 1).await, 1);
        new.handle().activate();
        assert_eq!(send_to(&old, 20).await, 1);
        assert_eq!(send_to(&new, 20).await, 6);
    }
}
