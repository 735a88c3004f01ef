//! Each key of a table reaches its layer.

use std::time::Duration;

use tokio::time::Instant;
use tower_weir::{Limit, Limits, Rate};
use tower_weir_tests::text;

use crate::support::{App, table};

fn rate_limit(keys: &str) -> App {
    App::new(&table("rate_limit", keys))
}

#[tokio::test(start_paused = true)]
async fn every_algorithm_and_its_settings() {
    let (rate, day, second) = (Rate::per_second(10), Rate::per_day(9), Duration::from_secs(1));
    let cases: [(&str, Limits); 9] = [
        ("burst = 3", Limit::token_bucket(rate).burst(3).into()),
        (
            "algorithm = 'Fixed_Window'; utc_offset = '-03:30'",
            Limit::fixed_window(rate).utc_offset_minutes(-210).into(),
        ),
        ("algorithm = 'sliding-window'; slices = 4", Limit::sliding_window(rate).slices(4).into()),
        (
            "algorithm = 'leaky-bucket'; burst = 5; delay = 2",
            Limit::leaky_bucket(rate).burst(5).delay(2).into(),
        ),
        ("algorithm = 'leaky-bucket'; nodelay = true", Limit::leaky_bucket(rate).nodelay().into()),
        ("algorithm = 'smooth-bursty'", Limit::smooth_bursty(rate, second).into()),
        (
            "algorithm = 'smooth-bursty'; max_burst = '2s'",
            Limit::smooth_bursty(rate, second * 2).into(),
        ),
        (
            "algorithm = 'smooth-warm-up'; warm_up = '1m'; cold_factor = 2",
            Limit::smooth_warm_up(rate, second * 60).cold_factor(2.0).into(),
        ),
        (
            "also = [{ rate = '9/day', algorithm = 'fixed-window' }]",
            [rate.into(), Limit::fixed_window(day)].into(),
        ),
    ];
    for (keys, limits) in cases {
        let app = rate_limit(&format!("name = 'a'; rate = '10/s'; {keys}"));
        assert_eq!(app.policy.handle().rate_limit("a").unwrap().limits(), limits, "{keys}");
    }
}

#[tokio::test(start_paused = true)]
async fn every_kind_of_key_tells_callers_apart() {
    for (key, first, same, other) in [
        ("'client-ip'", "/u/a", "/u/b x-forwarded-for=1.2.3.4", "/u/a peer=203.0.113.2"),
        ("'Header: X-Key'", "/u/a x-key=1", "/u/b x-key=1", "/u/a x-key=2"),
        ("'query:k'", "/u/a?k=1", "/u/b?k=%31", "/u/a?k=2"),
        ("'cookie:c'", "/u/a cookie=c=1", "/u/b cookie=d=2;c=1", "/u/a cookie=c=2"),
        ("'param:id'", "/u/a", "//u/%61/", "/u/b"),
        ("'host'", "/u/a host=a.test", "/u/a host=A.test:80", "/u/a host=b.test"),
        ("'route'", "/u/a", "/u/b", "/v/a"),
        ("'grpc-method'", "/u/a", "/u/b", "/a.B/C content-type=application/grpc"),
        ("['param:id', 'header:k']", "/u/a k=1", "/v/a k=1", "/u/a k=2"),
        ("'header:k | client-ip'", "/u/a", "/u/b", "/u/a k=1"),
    ] {
        let app = rate_limit(&format!(
            "path = ['/u/{{id}}', '/v/{{id}}', '/a.B/{{id}}']; rate = '1/day'; key = {key}"
        ));
        let admitted =
            [app.admitted(first).await, app.admitted(same).await, app.admitted(other).await];
        assert_eq!(admitted, [1, 0, 1], "{key}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_client_is_read_from_the_named_header() {
    let proxies = "trusted_proxies = ['203.0.113.1']\nclient_ip_header = 'X-Real-IP'\n";
    let app =
        App::new(&(proxies.to_owned() + &table("rate_limit", "rate = '1/day'; key = 'client-ip'")));
    app.expect(&[
        ("/ x-real-ip=1.1.1.1", 200),
        ("/ x-real-ip=1.1.1.1", 429),
        ("/ x-real-ip=2.2.2.2", 200),
    ])
    .await;
}

#[tokio::test(start_paused = true)]
async fn addresses_in_an_ungrouped_network_are_separate_clients() {
    let rule = table("rate_limit", "rate = '1/day'; key = 'client-ip'");
    let app = App::new(&format!("ungrouped_networks = '2001:db8:64::/96'\n{rule}"));
    app.expect(&[
        ("/ peer=2001:db8:64::1", 200),
        ("/ peer=2001:db8:64::2", 200),
        ("/ peer=2001:db8:65::1", 200),
        ("/ peer=2001:db8:65::2", 429),
    ])
    .await;
}

#[tokio::test(start_paused = true)]
async fn plans_are_picked_by_key_network_or_header() {
    let plan = |keys| table("rate_limit.plan", keys);
    let app = App::new(
        &(table("rate_limit", "rate = ['2/s', '1/day']; key = 'header:k'")
            + &plan("name = 'paid'; keys = ['a', 'b']; rate = '5/s'")
            + &plan(
                "name = 'office'; client_ip = '192.0.2.0/24'; headers = { x-staff = true }; rate = 'unlimited'",
            )),
    );
    for (request, admitted) in [
        ("/ k=a", 5),
        ("/ k=b", 5),
        ("/ k=c", 1),
        ("/ k=d x-staff=1", 1),
        ("/ k=e peer=192.0.2.1", 1),
        ("/ k=f peer=192.0.2.1 x-staff=1", 100),
    ] {
        assert_eq!(app.admitted(request).await, admitted, "{request}");
    }
}

#[tokio::test(start_paused = true)]
async fn what_a_request_costs() {
    let by_path = "cost = [{ path = '/search', cost = 4 }, { prefix = '/free', cost = 0 }, 2]";
    for (keys, request, admitted) in [
        ("cost = 3", "/", 4),
        (by_path, "/", 6),
        (by_path, "/search", 3),
        (by_path, "//search/", 3),
        (by_path, "/free", 100),
        (by_path, "/x/../free", 6),
        ("count_if = [401, '5xx']", "/status/401", 12),
        ("count_if = [401, '5xx']", "/status/502", 12),
        ("count_if = [401, '5xx']", "/status/404", 100),
        ("settle = 'header:x-cost'", "/status/200", 4),
    ] {
        let app = rate_limit(&format!("rate = '12/day'; {keys}"));
        assert_eq!(app.admitted(request).await, admitted, "{keys} {request}");
    }
    let app = rate_limit("rate = '12/day'; count_bytes = true");
    text(app.send_body("POST /", "twelve bytes").await).await;
    app.expect(&[("/", 429)]).await;
}

#[tokio::test(start_paused = true)]
async fn response_fields_reach_admitted_responses_and_later_refusals() {
    for (keys, field) in [
        ("headers = true", "ratelimit"),
        ("headers = { x = '1' }; send_headers = true; fields = 'legacy'", "x-ratelimit-remaining"),
    ] {
        let closed = table("concurrency", "path = '/closed'; max = 0");
        let app = App::new(&(table("rate_limit", &format!("rate = '9/s'; {keys}")) + &closed));
        assert!(app.send("/ x=1").await.headers().contains_key(field), "{keys}");
        assert!(app.send("/closed x=1").await.headers().contains_key(field), "{keys}");
    }
}

#[tokio::test(start_paused = true)]
async fn ways_to_pass_a_closed_rule() {
    for (keys, passes, stopped) in [
        ("skip = { path = '/a', method = 'GET' }", "/a", "POST /a"),
        ("skip = [{ host = 'a' }, { client_ip = '::1' }]", "/ peer=::1", "/ host=b"),
        ("allow = '192.0.2.0/24'", "/ peer=192.0.2.1", "/"),
        ("key = 'header:k | client-ip'; allow = ['staff']", "/ k=staff", "/ k=guest"),
        ("key = 'host'; allow = ['a.test']", "/ host=A.test", "/ host=b.test"),
    ] {
        rate_limit(&format!("rate = '0/s'; {keys}")).expect(&[(passes, 200), (stopped, 429)]).await;
    }
    for (keys, would_refuse) in [("shadow = true", 1), ("enabled = false", 0)] {
        let app = rate_limit(&format!("rate = '0/s'; {keys}"));
        app.expect(&[("/", 200)]).await;
        assert_eq!(app.policy.handle().rules()[0].stats().would_refuse, would_refuse);
    }
}

#[tokio::test(start_paused = true)]
async fn a_fixed_success_answers_only_reads_unless_told() {
    let fallback = "status = 200, body = '[]', headers = { Content-Type = 'application/json' }";
    let app = rate_limit(&format!("rate = '0/s'; fallback = {{ {fallback} }}"));
    let response = app.send("/").await;
    assert_eq!(response.headers()["content-type"], "application/json");
    assert_eq!(text(response).await, "[]");
    app.expect(&[("HEAD /", 200), ("POST /", 429)]).await;
    let app = rate_limit("rate = '0/s'; fallback = { status = 202, method = 'post' }");
    app.expect(&[("POST /", 202), ("GET /", 429)]).await;
}

#[tokio::test(start_paused = true)]
async fn a_fallback_without_a_status_has_the_refusals() {
    let app = rate_limit("rate = '0/s'; fallback = { body = 'Slow down' }");
    app.expect(&[("GET /", 429)]).await;
    assert_eq!(text(app.send("POST /").await).await, "Slow down");
    let app = App::new(&table("concurrency", "max = 0; fallback = { body = 'Busy' }"));
    app.expect(&[("GET /", 503)]).await;
}

#[tokio::test(start_paused = true)]
async fn priority_orders_the_queue_and_is_not_gained_by_respelling() {
    let levels = "[{ level = 'critical', headers = { x-pay = true }, path = '/slow' }]";
    for (late, served_first) in [("/slow x-pay=1", true), ("//slow x-pay=1", false)] {
        let app =
            App::new(&table("concurrency", &format!("max = 1; queue = 1; priority = {levels}")));
        let (_, early, late) =
            tokio::join!(biased; app.status("/slow"), app.status("/"), app.status(late));
        assert_eq!((early == 200, late == 200), (!served_first, served_first));
    }
}

#[tokio::test(start_paused = true)]
async fn bandwidth_paces_both_bodies() {
    for (keys, seconds) in [("download = '80kbit/s'", 10), ("upload = '20kB/s'", 5)] {
        let app = App::new(&table("bandwidth", keys));
        let started = Instant::now();
        assert_eq!(text(app.send_body("POST /", "x".repeat(100_000)).await).await.len(), 100_000);
        assert_eq!(started.elapsed().as_secs_f64().round(), f64::from(seconds), "{keys}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_breaker_opens_for_its_scope_and_closes_by_its_probes() {
    for (scope, other_route) in [("", 200), ("one_for_all = true", 503), ("key = 'header:k'", 503)]
    {
        let keys =
            "failure_ratio = '50%'; min_calls = 2; window_calls = 4; open_for = '30s'; probes = 1";
        let app = App::new(&table("circuit_breaker", &format!("{keys}; {scope}")));
        app.expect(&[
            ("/status/200", 200),
            ("/status/500", 500),
            ("/status/200", 503),
            ("/", other_route),
        ])
        .await;
        tokio::time::advance(Duration::from_secs(29)).await;
        app.expect(&[("/status/200", 503)]).await;
        tokio::time::advance(Duration::from_secs(2)).await;
        assert_eq!(app.admitted("/status/200").await, 100);
    }
    let app = App::new(&table("circuit_breaker", "consecutive_failures = 1; slow_call = '0.5s'"));
    app.expect(&[("/slow", 200), ("/slow", 503)]).await;
}

#[tokio::test(start_paused = true)]
async fn a_listed_network_is_for_addresses_and_a_listed_key_for_its_value() {
    let listed = "['192.0.2.0/24', '198.51.100.7', 'staff']";
    let closed = table("rate_limit", "rate = '0/s'; key = 'header:k | client-ip'");
    let plan =
        table("rate_limit.plan", &format!("name = 'a'; rate = 'unlimited'; keys = {listed}"));
    for policy in [format!("{closed}allow = {listed}"), closed.clone() + &plan] {
        let passing =
            ["/ peer=192.0.2.9", "/ peer=192.0.2.9 k=a", "/ peer=198.51.100.7", "/ k=staff"];
        let refused = ["/", "/ k=192.0.2.0/24", "/ k=198.51.100.7", "/ k=Staff"];
        let app = App::new(&policy);
        app.expect(&passing.map(|line| (line, 200))).await;
        app.expect(&refused.map(|line| (line, 429))).await;
    }
    let by_header = rate_limit("rate = '0/s'; key = 'header:k'; allow = '192.0.2.0/24'");
    by_header.expect(&[("/ peer=192.0.2.9", 200), ("/ k=192.0.2.0/24", 429)]).await;
}
