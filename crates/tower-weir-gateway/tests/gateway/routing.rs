//! Which route answers, and its filters.

use crate::harness::{Weir, echo};

#[tokio::test]
async fn the_first_route_that_matches_wins() {
    let weir = Weir::run(
        "route = [
            { prefix = '/api', headers = { x-beta = 'on' }, respond.body = 'beta' },
            { path = '/api/{id}', method = 'DELETE', respond.body = 'delete' },
            { host = 'other.test', respond.body = 'other' },
            { prefix = '/api', respond = { status = 418, body = 'api', headers.x-tea = 'yes' } },
        ]",
    )
    .await;
    for (line, headers, body) in [
        ("GET /api/1", "X-Beta: on\r\n", "beta"),
        ("DELETE /api/1", "", "delete"),
        ("GET http://OTHER.test:80/api", "", "other"),
        ("GET //x/../%61pi/1", "", "api"),
    ] {
        assert_eq!(weir.ask(line, headers, "").await.body, body, "{line}");
    }
    let answer = weir.get("/api").await;
    assert_eq!((answer.status, answer.header("x-tea")), (418, Some("yes")));
    assert_eq!(weir.get("/apiary").await.status, 404);
}

#[tokio::test]
async fn a_route_with_a_share_passes_the_rest_on() {
    let weir =
        Weir::run("route = [{ share = 0.2, respond.status = 201 }, { respond.status = 200 }]")
            .await;
    let (mut client, mut diverted) = (weir.connect().await, 0);
    for _ in 0..1000 {
        diverted += client.get("/").await.status - 200;
    }
    // Six standard deviations.
    assert!((124..=276).contains(&diverted), "{diverted}");
}

#[tokio::test]
async fn a_prefix_is_stripped_or_rewritten_however_it_is_spelled() {
    let upstream = echo().await;
    let weir = Weir::run(&format!(
        "route = [
            {{ prefix = ['/api', '/api/v1'], strip_prefix = true, upstream = '{upstream}' }},
            {{ prefix = '/old', rewrite_prefix = '/new/', upstream = '{upstream}/base/' }},
        ]"
    ))
    .await;
    for (asked, sent) in [
        ("/api/a%20b//c/?q=/api", "/a%20b//c/?q=/api"),
        ("/api", "/"),
        ("/api?q", "/?q"),
        ("/api/v1/a", "/a"),
        ("//%61pi/a", "/a"),
        ("/x/../api/a%3Fb", "/a%3Fb"),
        ("/old", "/base/new"),
        ("/old/", "/base/new/"),
        ("/old/a", "/base/new/a"),
        ("/old/../old/a", "/base/new/a"),
        ("/../old/a", "/base/new/a"),
        ("/old/%2e%2e/old/a", "/base/new/a"),
    ] {
        assert_eq!(weir.get(asked).await.echoed_line(), format!("GET {sent}"), "{asked}");
    }
}

#[tokio::test]
async fn no_path_climbs_out_of_an_upstreams_base() {
    let weir = Weir::to(&format!("{}/public", echo().await)).await;
    for asked in ["/../secret", "/%2e%2E/secret", "/a/../../secret", "/..%2Fsecret", "/..;/secret"]
    {
        let answer = weir.get(asked).await;
        assert!(answer.status == 400 || answer.echoed_line() == "GET /public/secret", "{answer:?}");
    }
}

#[tokio::test]
async fn headers_are_set_and_removed_before_and_after() {
    let weir = Weir::route(&format!(
        "upstream = '{}'
         request_headers = {{ set = {{ X-Env = 'live', Host = 'inner' }}, remove = ['Cookie'] }}
         response_headers = {{ set.x-frame-options = 'DENY', remove = 'content-type' }}",
        echo().await
    ))
    .await;
    let answer =
        weir.ask("GET /", "X-Env: forged\r\nCookie: a=1\r\nConnection: x-env\r\n", "").await;
    assert_eq!((answer.echoed("x-env"), answer.echoed("cookie")), (Some("live"), None));
    assert_eq!(answer.echoed("host"), Some("inner"));
    assert_eq!(answer.echoed("x-forwarded-host"), Some("shop.test"));
    assert_eq!(
        (answer.header("x-frame-options"), answer.header("content-type")),
        (Some("DENY"), None)
    );
}

#[tokio::test]
async fn the_upstream_can_be_given_its_own_name_as_host() {
    let upstream = echo().await.replace("127.0.0.1", "localhost");
    let weir = Weir::route(&format!("upstream = '{upstream}'\npreserve_host = false")).await;
    assert_eq!(weir.get("/").await.echoed("host"), upstream.strip_prefix("http://"));
}

#[tokio::test]
async fn one_failing_route_does_not_close_the_others() {
    let weir = Weir::run(
        "circuit_breaker = [{ name = 'b', consecutive_failures = 2, open_for = '1h' }]
         route = [{ headers.x-broken = 'yes', respond.status = 500 }, { respond.status = 200 }]",
    )
    .await;
    for status in [500, 500, 503] {
        assert_eq!(weir.ask("GET /", "X-Broken: yes\r\n", "").await.status, status);
    }
    assert_eq!(weir.get("/").await.status, 200);
}

#[tokio::test]
async fn limits_hold_across_threads_and_a_refused_post_keeps_its_connection() {
    let weir = Weir::run(
        "gateway.threads = 3
         rate_limit = [{ name = 'a', rate = '5/day', key = 'client-ip' }]
         route = [{ respond.status = 200 }]",
    )
    .await;
    let mut clients = Vec::new();
    for turn in 0..9 {
        let mut client = weir.connect().await;
        assert_eq!(client.get("/").await.status, if turn < 5 { 200 } else { 429 });
        clients.push(client);
    }
    let client = &mut clients[0];
    client.send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 27\r\n\r\n").await;
    assert_eq!(client.answer().await.status, 429);
    crate::harness::pause(300).await;
    client.send("GET /hidden HTTP/1.1\r\n\r\n123").await;
    assert_eq!(client.get("/").await.status, 429);

    let answer = client.ask("POST /", "", &"x".repeat(3_000_000)).await;
    assert_eq!((answer.status, answer.header("connection")), (429, Some("close")));
}
