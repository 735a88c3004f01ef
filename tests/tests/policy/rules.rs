//! Which rules a request meets, and how they work together.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use futures_util::FutureExt;
use http::Response;
use tokio::time::Instant;
use tower::{Layer, service_fn};
use tower_weir::{
    CircuitBreakerLayer, ConcurrencyLayer, Match, Outcome, PolicyLayer, Rate, RateLimitLayer, Reply,
};
use tower_weir_tests::{from_peer, get, send, status};

use crate::support::{App, table};

#[tokio::test(start_paused = true)]
async fn a_rule_applies_however_its_path_is_spelled() {
    let app = App::new(&table("rate_limit", "path = '/login'; prefix = '/api'; rate = '0/s'"));
    for path in [
        "/login",
        "/Login",
        "/API/x",
        "//login",
        "/%6Cogin",
        "/x/../login",
        "/login/",
        "/api/x",
        "/api/../x",
    ] {
        assert_eq!(app.status(path).await, 429, "{path}");
    }
    app.expect(&[("/apiary", 200), ("/login/help", 200)]).await;
}

#[tokio::test(start_paused = true)]
async fn an_exemption_is_by_path_or_by_address_and_never_by_respelling() {
    let exempt = "trusted_proxies = '10.0.0.0/8'
        exempt = { path = ['/healthz'], prefix = '/open', client_ip = ['192.0.2.0/24'] }\n";
    let app = App::new(&(exempt.to_owned() + &table("rate_limit", "rate = '0/s'")));
    app.expect(&[
        ("/healthz", 200),
        ("/open/a%20b", 200),
        ("/ peer=192.0.2.9", 200),
        ("/ peer=10.0.0.1 x-forwarded-for=192.0.2.9", 200),
        ("/ x-forwarded-for=192.0.2.9", 429),
    ])
    .await;
    for path in [
        "//healthz",
        "/Healthz",
        "/%68ealthz",
        "/x/../healthz",
        "/healthz/",
        "/open/../x",
        "/open/..%2Fx",
    ] {
        assert_eq!(app.status(path).await, 429, "{path}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_shedder_tells_addresses_apart_unless_its_tenant_is_none() {
    for (tenant, gets_a_place) in [("", true), ("; tenant = 'none'", false)] {
        let policy = table("load_shed", &format!("max_limit = 1; queue = 3{tenant}"));
        let hang = service_fn(|_| std::future::pending::<Result<Response<Body>, Infallible>>());
        let service = policy.parse::<PolicyLayer>().unwrap().layer(hang);
        let call = |peer| Box::pin(send(&service, from_peer(peer, "/", &[])));
        let mut greedy = ["192.0.2.1:1"; 4].map(call);
        assert!(greedy.iter_mut().all(|call| call.now_or_never().is_none()));
        assert_eq!(call("192.0.2.2:1").now_or_never().is_none(), gets_a_place);
    }
}

#[tokio::test(start_paused = true)]
async fn a_get_rule_covers_head() {
    let app = App::new(&table("rate_limit", "method = 'get'; rate = '0/s'"));
    app.expect(&[("GET /", 429), ("HEAD /", 429), ("POST /", 200)]).await;
}

#[tokio::test(start_paused = true)]
async fn a_request_that_one_rate_limit_refuses_is_charged_to_no_other() {
    let (day, second) =
        (table("rate_limit", "rate = '30/day'"), table("rate_limit", "rate = '10/s'"));
    for policy in [day.clone() + &second, second + &day] {
        let app = App::new(&policy);
        for expected in [10, 10, 10, 0] {
            assert_eq!(app.admitted("/").await, expected);
            tokio::time::advance(Duration::from_secs(1)).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_does_not_wait_for_another_limit_or_keep_its_turn() {
    let app = App::new(
        &(table("rate_limit", "rate = '1/s'; algorithm = 'leaky-bucket'; burst = 5")
            + &table("rate_limit", "path = '/closed'; rate = '0/s'")),
    );
    let started = Instant::now();
    app.expect(&[("/", 200), ("/closed", 429), ("/closed", 429)]).await;
    assert_eq!(started.elapsed(), Duration::ZERO);
    app.expect(&[("/", 200)]).await;
    assert_eq!(started.elapsed().as_secs(), 1);
}

#[tokio::test(start_paused = true)]
async fn kinds_apply_in_their_order_whatever_the_file_says() {
    let closed = [
        table("rate_limit", "rate = '0/s'"),
        table("concurrency", "max = 0"),
        table("load_shed", "refuse_share = 1"),
        table("circuit_breaker", "force = 'open'"),
    ];
    for (first, name) in
        ["rate_limit", "concurrency", "load_shed", "circuit_breaker"].iter().enumerate()
    {
        let app = App::new(&closed[first..].iter().rev().cloned().collect::<String>());
        assert_eq!(app.refuser("/").await.as_deref(), Some(*name));
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_goes_on_to_its_other_rules_after_each_wait() {
    let app = App::new(
        &(table("rate_limit", "rate = '10/s'; burst = 1; wait = '1s'")
            + &table("concurrency", "max = 1; queue = 1")
            + &table("circuit_breaker", "name = 'last'")),
    );
    let started = Instant::now();
    let statuses =
        tokio::join!(biased; app.status("/slow"), app.status("/slow"), app.status("/slow"));
    assert_eq!((statuses, started.elapsed().as_secs()), ((200, 200, 503), 2));
    assert_eq!(app.policy.handle().circuit_breaker("last").unwrap().stats().admitted, 2);
}

#[tokio::test(start_paused = true)]
async fn slots_last_until_the_body_ends_and_the_shedders_until_the_head() {
    let app = App::new(&(table("concurrency", "max = 1") + &table("load_shed", "")));
    let unread = app.send("/").await;
    let in_flight =
        || app.policy.handle().rules().into_iter().map(|rule| rule.stats().now.in_flight);
    assert!(in_flight().eq([Some(1), Some(0)]));
    app.expect(&[("/", 503)]).await;
    drop(unread);
    app.expect(&[("/", 200)]).await;
}

#[tokio::test(start_paused = true)]
async fn slots_come_back_when_a_later_rule_refuses_or_the_caller_leaves() {
    let many: String = (0..6).map(|_| table("concurrency", "max = 1")).collect();
    let app = App::new(&(many + &table("concurrency", "path = '/queue'; max = 0; queue = 1")));
    app.expect(&[("/queue", 503), ("/", 200)]).await;
    tokio::time::timeout(Duration::from_millis(1), app.send("/slow")).await.unwrap_err();
    app.expect(&[("/", 200)]).await;
}

#[tokio::test(start_paused = true)]
async fn each_breaker_judges_for_itself() {
    let breaker = |keys| table("circuit_breaker", &format!("consecutive_failures = 2; {keys}"));
    let app = App::new(
        &(breaker("name = 'lenient'; classify = { success = '5xx' }")
            + &breaker("name = 'plain'; shadow = true")
            + &breaker("name = 'strict'; classify = { failure = '4xx', neither = [404, 500] }")),
    );
    let states = || -> Vec<_> {
        app.policy.handle().rules().iter().map(|rule| rule.stats().now.state.unwrap()).collect()
    };
    app.expect(&[
        ("/status/404", 404),
        ("/status/404", 404),
        ("/status/500", 500),
        ("/status/500", 500),
    ])
    .await;
    assert_eq!(states(), ["closed", "open", "closed"]);
    app.expect(&[("/status/409", 409), ("/status/409", 409), ("/status/200", 503), ("/", 200)])
        .await;
    assert_eq!(states(), ["closed", "open", "open"]);
}

#[tokio::test(start_paused = true)]
async fn each_rule_measures_latency_without_the_waits() {
    let app = App::new(
        &(table("rate_limit", "rate = '9/s'") + &table("concurrency", "max = 1; queue = 1")),
    );
    let rules = app.policy.handle().rules();
    rules.iter().for_each(|rule| rule.measure_latency());
    tokio::join!(app.status("/slow"), app.status("/slow"));
    for rule in rules {
        assert_eq!(rule.stats().latencies.total, Duration::from_secs(2), "{}", rule.name());
    }
}

#[tokio::test(start_paused = true)]
async fn rules_made_in_code_stay_beside_a_files() {
    let teapots = |reply: Reply<'_>| match reply {
        Reply::Head(head) if head.status == 418 => Some(Outcome::Failure),
        _ => None,
    };
    let breaker = CircuitBreakerLayer::builder().consecutive_failures(1).classify(teapots);
    let writes = Match::any().prefix("/api").unwrap().method("post").unwrap();
    let policy = PolicyLayer::builder()
        .exempt(Match::any().header("x-probe", "1").unwrap())
        .rule(Match::any(), breaker.build().unwrap())
        .rule(Match::any().host("closed.test").unwrap(), ConcurrencyLayer::new(0))
        .rule(writes, RateLimitLayer::new(Rate::per_day(1)))
        .build();
    let app = App::behind(policy);
    app.expect(&[
        ("POST /api", 200),
        ("POST /api", 429),
        ("/api", 200),
        ("/ host=closed.test", 503),
    ])
    .await;
    app.reload(&table("rate_limit", "path = '/new'; rate = '0/s'"));
    app.expect(&[("POST /api", 429), ("/new", 429), ("/new x-probe=1", 200)]).await;
    app.expect(&[("/status/418", 418), ("/status/200", 503)]).await;
}

#[tokio::test(start_paused = true)]
async fn a_layer_that_is_given_for_two_matches_reports_each_event_once() {
    let (sender, events) = std::sync::mpsc::channel();
    let closed = ConcurrencyLayer::builder(0).build().unwrap();
    let policy = PolicyLayer::builder()
        .rule(Match::any().path("/a").unwrap(), closed.clone())
        .rule(Match::any().path("/b").unwrap(), closed)
        .on_event(move |_| sender.send(()).unwrap());
    App::behind(policy.build()).expect(&[("/a", 503)]).await;
    assert_eq!(events.try_iter().count(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_whole_policy_can_be_switched_off_or_shadowed() {
    let app = App::new(&table("concurrency", "max = 0; queue = 5"));
    app.policy.handle().set_enabled(false);
    app.expect(&[("/", 200)]).await;
    app.policy.handle().set_enabled(true);
    app.expect(&[("/", 503)]).await;
    app.policy.handle().set_shadow(true);
    app.expect(&[("/", 200)]).await;
}

#[test]
fn unnamed_rules_are_named_for_their_kind_and_path() {
    let rule = |keys| table("rate_limit", &format!("rate = '1/s'; {keys}"));
    let policy = ["", "prefix = '/api'", "", "name = 'rate_limit 2'"].map(rule).concat();
    let rules = policy.parse::<PolicyLayer>().unwrap().handle().rules();
    let names: Vec<_> = rules.iter().map(|rule| rule.name()).collect();
    assert_eq!(names, ["rate_limit", "rate_limit /api", "rate_limit 3", "rate_limit 2"]);
}

#[tokio::test(start_paused = true)]
async fn admitting_a_known_key_allocates_nothing() {
    let keys = "path = '/u/{id}'; rate = '9999/day'; key = ['param:id', 'host', 'client-ip']";
    let policy = "exempt = { path = '/healthz' }\n".to_owned()
        + &table("rate_limit", keys).repeat(3)
        + &table("concurrency", "max = 8; priority = { level = 'high', prefix = '/u' }")
        + &table("load_shed", "")
        + &table("circuit_breaker", "");
    let bare = service_fn(async |_| Ok::<_, Infallible>(Response::new(Body::empty())));
    let service = App::new(&policy).policy.layer(bare);
    let call = |request| assert_eq!(status(&service, request).now_or_never(), Some(200));
    let requests = || (0..500).map(|_| get("/u/7", &[("host", "a.test")]));
    requests().for_each(call);
    let known: Vec<_> = requests().collect();
    assert_eq!(allocation_counter::measure(|| known.into_iter().for_each(call)).count_total, 0);
}

#[tokio::test(start_paused = true)]
async fn respelling_gains_no_key_or_exemption_and_escapes_no_rule() {
    let once = |keys| App::new(&table("rate_limit", &format!("rate = '1/day'; {keys}")));
    let by_tenant = once("prefix = '/t/{id}'; key = 'param:id'; allow = ['free']");
    let tenants = [("/t/free/x", 200), ("/t/r1/../victim", 200), ("/t/r2/../victim", 429)];
    by_tenant.expect(&tenants).await;
    by_tenant.expect(&[("/t/free/../victim/x", 429), ("/t/victim;1", 429)]).await;

    let by_route = once("path = '/users/{id}'; key = 'route'");
    by_route.expect(&[("/users/1", 200)]).await;
    assert_eq!(by_route.admitted("/users/me content-type=application/grpc").await, 0);

    once("key = 'host'").expect(&[("/ host=a host=x", 200), ("/ host=b host=x", 429)]).await;
    once("method = 'POST'").expect(&[("POST /", 200), ("post /", 429)]).await;
    once("host = 'a.test'").expect(&[("/ host=a.test", 200), ("/ host=a.test:80:80", 429)]).await;
}

#[tokio::test(start_paused = true)]
async fn waits_in_several_rules_share_one_grpc_timeout() {
    let rate = table("rate_limit", "rate = '1/600ms'; wait = '5s'");
    let app = App::new(&(rate + &table("concurrency", "max = 1; queue = 1; wait = '5s'")));
    let (first, late) = tokio::join!(
        async { app.send("/slow").await.status() },
        app.status("/ grpc-timeout=800m"),
    );
    assert_eq!((first.as_u16(), late), (200, 503));
}

#[tokio::test(start_paused = true)]
async fn a_policy_in_shadow_mode_paces_nothing() {
    let app = App::new(&table("bandwidth", "upload = '1B/s'"));
    app.policy.handle().set_shadow(true);
    let start = Instant::now();
    assert_eq!(app.send_body("POST /", "some bytes").await.status(), 200);
    assert!(start.elapsed().is_zero());
}

#[tokio::test]
async fn blank_text_does_not_lift_the_rules() {
    let app = App::new(&table("rate_limit", "rate = '0/s'"));
    assert!(app.policy.handle().reload(" \n").unwrap_err().to_string().contains("is empty"));
    app.expect(&[("/", 429)]).await;
}

#[tokio::test(start_paused = true)]
async fn a_retry_after_the_stated_time_gets_past_every_rate_limit() {
    let rules = [
        "rate = '2/2s'",
        "rate = '2/h'",
        "rate = '1/day'; shadow = true",
        "rate = '1/day'; skip = { prefix = '/' }",
    ];
    let app = App::new(&rules.map(|keys| table("rate_limit", keys)).concat());
    app.expect(&[("/", 200), ("/", 200)]).await;
    assert_eq!(app.send("/").await.headers()["retry-after"], "1800");
    tokio::time::advance(Duration::from_secs(1_800)).await;
    app.expect(&[("/", 200)]).await;
}

#[tokio::test(start_paused = true)]
async fn the_debug_log_names_the_rules_that_matched() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_env_filter("tower_weir=debug").with_ansi(false);
    let _logging =
        tracing::subscriber::set_default(subscriber.with_writer(log.reopen().unwrap()).finish());
    let rule = |keys| table("concurrency", &format!("max = 1; {keys}"));
    let app = App::new(&[rule("name = 'all'"), rule("path = '/a'"), rule("path = '/b'")].concat());
    app.send("/a?token=SECRET").await;
    let log = std::fs::read_to_string(&log).unwrap();
    assert!(log.contains(r#"rules=["all", "concurrency /a"]"#) && !log.contains("SECRET"), "{log}");
}
