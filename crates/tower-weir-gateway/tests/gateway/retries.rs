//! Several upstreams: retries, ejection and fallbacks.

use std::io::Write;
use std::time::{Duration, Instant};

use tokio::io::AsyncWriteExt;

use crate::harness::{Dead, Scripted, Weir, echo, eventually, pause};

pub(crate) async fn between(first: &str, second: &str, keys: &str) -> Weir {
    Weir::route(&format!("upstream = ['{first}', '{second}']\n{keys}")).await
}

#[tokio::test]
async fn upstreams_take_turns_on_kept_connections() {
    let (a, b) = (Scripted::answering(200, "a").await, Scripted::answering(200, "b").await);
    let weir = between(&a.url, &b.url, "").await;
    let mut order = String::new();
    for _ in 0..6 {
        order += &weir.get("/").await.body;
    }
    assert_eq!((&*order, a.connections(), b.connections()), ("ababab", 1, 1));
}

#[tokio::test]
async fn a_post_goes_on_from_an_upstream_that_refuses_connections() {
    let dead = Dead::new();
    let weir = between(&dead.url, &echo().await, "retry_budget = 0").await;
    let body = "x".repeat(200_000);
    for _ in 0..12 {
        assert_eq!(weir.ask("POST /", "", &body).await.echoed("body"), Some(&*body));
    }
    weir.says(&format!("{}: the upstream cannot be reached", dead.url)).await;
}

#[tokio::test]
async fn a_post_that_was_sent_is_never_sent_again() {
    for (reply, status) in [("", 504), ("<close>", 502), (&Scripted::status(503, ""), 503)] {
        let (first, second) = (Scripted::new(reply).await, Scripted::answering(200, "").await);
        let keys = format!("try_timeout = '1s'\nfallback.upstream = '{}'", second.url);
        let weir = between(&first.url, &second.url, &keys).await;
        assert_eq!(weir.ask("POST /", "", "pay").await.status, status);
        assert_eq!((first.requests(), second.requests()), (1, 0));
    }
}

#[tokio::test]
async fn an_idempotent_request_goes_on_with_its_body() {
    for reply in ["", "<close>", &Scripted::status(502, "")] {
        let first = Scripted::new(reply).await;
        let weir = between(&first.url, &echo().await, "try_timeout = '1s'").await;
        assert_eq!(weir.ask("PUT /", "", "same").await.echoed("body"), Some("same"), "{reply}");
        assert_eq!(first.requests(), 1);
    }
}

#[tokio::test]
async fn a_body_too_large_to_keep_is_not_sent_again_in_part() {
    let (first, second) = (Scripted::answering(502, "").await, Scripted::answering(200, "").await);
    let weir = between(&first.url, &second.url, "").await;
    assert_eq!(weir.ask("PUT /", "", &"x".repeat(200_000)).await.status, 502);
    assert_eq!(second.connections(), 0);
}

#[tokio::test]
async fn the_timeout_covers_all_tries() {
    let hanging = Scripted::hanging().await;
    let urls: Vec<_> = (0..30).map(|base| format!("{}/{base}", hanging.url)).collect();
    let weir =
        Weir::route(&format!("upstream = {urls:?}\ntimeout = '1s'\ntry_timeout = '400ms'")).await;
    let started = Instant::now();
    assert_eq!(weir.get("/").await.status, 504);
    assert!(started.elapsed() >= Duration::from_secs(1));
    assert!(hanging.requests() <= 3, "{}", hanging.requests());
}

#[tokio::test]
async fn retries_cannot_multiply_an_overload() {
    let overloaded = "HTTP/1.1 503 Busy\r\nRetry-After: 1\r\nContent-Length: 0\r\n\r\n";
    let (a, b) = (Scripted::new(overloaded).await, Scripted::new(overloaded).await);
    let weir = between(&a.url, &b.url, "").await;
    let (mut client, started) = (weir.connect().await, Instant::now());
    for _ in 0..500 {
        assert_eq!(client.get("/").await.status, 503);
    }
    let allowance = 10 * (started.elapsed().as_secs() as usize + 2);
    let retries = a.requests() + b.requests() - 500;
    assert!((100..=100 + allowance).contains(&retries), "{retries}");
}

#[tokio::test]
async fn an_upstream_that_keeps_failing_is_ejected_and_probed_back_in() {
    let (sick, well) = (Scripted::answering(500, "").await, Scripted::answering(200, "").await);
    let weir = between(
        &sick.url,
        &well.url,
        "health = { failures = 3, open_for = '2s', slow_start = '0s' }",
    )
    .await;
    let (mut client, started) = (weir.connect().await, Instant::now());
    for _ in 0..60 {
        assert_eq!(client.get("/").await.status, 200);
    }
    assert!(sick.requests() <= 3 + started.elapsed().as_secs() as usize / 2);
    sick.set(Scripted::status(200, "back"));
    for _ in 0..5 {
        eventually("it is back", async || client.get("/").await.body == "back").await;
    }
}

#[tokio::test]
async fn when_all_are_ejected_all_are_tried() {
    let (a, b) = (Scripted::answering(500, "").await, Scripted::answering(500, "").await);
    let weir = between(&a.url, &b.url, "health = { failures = 1, open_for = '1h' }").await;
    for _ in 0..4 {
        assert_eq!(weir.get("/broken").await.status, 500);
    }
    a.set(Scripted::status(200, ""));
    b.set(Scripted::status(200, ""));
    assert_eq!(weir.get("/fine").await.status, 200);
}

#[tokio::test]
async fn an_upstream_that_closes_kept_connections_causes_no_502() {
    let upstream = Scripted::new(Scripted::status(200, "") + Scripted::CLOSE).await;
    let weir = Weir::to(&upstream.url).await;
    let mut client = weir.connect().await;
    for _ in 0..200 {
        assert_eq!(client.get("/").await.status, 200);
    }
    for _ in 0..10 {
        pause(20).await;
        assert_eq!(client.ask("POST /", "", "x").await.status, 200);
    }
    assert_eq!(upstream.requests(), 210);
}

#[tokio::test]
async fn the_fallback_answers_for_a_dead_late_or_failing_upstream_and_never_for_a_4xx() {
    let fallback = "timeout = '1s'\nfallback = { body = 'Back soon' }";
    let dead = Dead::new();
    let weir = Weir::route(&format!("upstream = '{}'\n{fallback}", dead.url)).await;
    let answer = weir.ask("POST /", "", "x").await;
    assert_eq!(answer.status, 503);
    assert_eq!(answer.body, "Back soon");

    let upstream = Scripted::hanging().await;
    let weir = Weir::route(&format!("upstream = '{}'\n{fallback}", upstream.url)).await;
    assert_eq!(weir.get("/").await.body, "Back soon");
    for (status, body) in [(500, "Back soon"), (404, "own"), (429, "own")] {
        upstream.set(Scripted::status(status, "own"));
        assert_eq!(weir.get("/").await.body, body);
    }
}

#[tokio::test]
async fn a_failed_write_does_not_look_as_if_it_had_worked() {
    let dead = Dead::new();
    let route = |extra| format!("upstream = '{}'\nfallback = {{ status = 200{extra} }}", dead.url);
    let weir = Weir::route(&route("")).await;
    for (line, status) in [("GET /", 200), ("HEAD /", 200), ("POST /", 502), ("DELETE /", 502)] {
        assert_eq!(weir.ask(line, "", "").await.status, status, "{line}");
    }
    let weir = Weir::route(&route(", method = 'POST'")).await;
    assert_eq!(weir.ask("POST /", "", "").await.status, 200);
}

#[tokio::test]
async fn another_upstream_can_be_the_fallback_and_has_its_own_time() {
    let (late, spare) = (Scripted::hanging().await, echo().await);
    let keys = format!("upstream = '{}'\ntimeout = '1s'\nfallback.upstream = '{spare}'", late.url);
    let answer = Weir::route(&keys).await.ask("PUT /a", "", "same").await;
    assert_eq!((answer.echoed_line(), answer.echoed("body")), ("PUT /a", Some("same")));
    assert_eq!(answer.echoed("x-forwarded-for"), Some("127.0.0.1"));
}

#[tokio::test]
async fn a_policys_breaker_sees_the_failures_behind_a_fallback() {
    let failing = Scripted::answering(500, "").await;
    let weir = Weir::run(&format!(
        "[[circuit_breaker]]\nname = 'b'\nconsecutive_failures = 3\nopen_for = '1h'\n\
         [[route]]\nupstream = '{}'\nfallback = {{ status = 200, body = '[]' }}",
        failing.url
    ))
    .await;
    for status in [200, 200, 200, 503, 503] {
        assert_eq!(weir.get("/").await.status, status);
    }
    assert_eq!(failing.requests(), 3);
}

#[tokio::test]
async fn an_upstream_that_hangs_is_ejected_though_its_callers_give_up_first() {
    let (hanging, well) = (Scripted::hanging().await, Scripted::answering(200, "").await);
    let weir = between(&hanging.url, &well.url, "health = { failures = 1, open_for = '1h' }").await;
    let mut impatient = weir.connect().await;
    impatient.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n").await;
    eventually("it is sent", async || hanging.requests() == 1).await;
    pause(1100).await;
    drop(impatient);
    weir.says("open").await;
    for _ in 0..4 {
        assert_eq!(weir.get("/").await.status, 200);
    }
}

#[tokio::test]
async fn an_upstream_that_cuts_its_bodies_short_is_ejected() {
    let cutting = Scripted::new("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nab<close>").await;
    let well = Scripted::answering(200, "").await;
    let weir = between(&cutting.url, &well.url, "health = { failures = 2, open_for = '1h' }").await;
    for _ in 0..10 {
        let mut client = weir.connect().await;
        client.send("GET / HTTP/1.0\r\n\r\n").await;
        client.rest().await;
    }
    assert_eq!(cutting.requests(), 2);
}

#[tokio::test]
async fn short_grpc_deadlines_are_kept_and_still_find_out_a_hung_upstream() {
    let (hanging, well) = (Scripted::hanging().await, Scripted::answering(200, "fine").await);
    let weir = between(&hanging.url, &well.url, "health = { failures = 1, open_for = '1h' }").await;
    let headers = "Content-Type: application/grpc-web\r\nGrpc-Timeout: 400m\r\n";
    assert_eq!(weir.ask("POST /a.B/C", headers, "").await.header("grpc-status"), Some("4"));
    let mut fine_in_a_row = 0;
    eventually("it is ejected", async || {
        let is_fine = weir.ask("POST /a.B/C", headers, "").await.body == "fine";
        fine_in_a_row = if is_fine { fine_in_a_row + 1 } else { 0 };
        fine_in_a_row == 4
    })
    .await;
}

#[tokio::test]
async fn an_upload_that_is_given_up_is_no_fault_of_the_upstream() {
    let (first, second) = (echo().await, Scripted::answering(200, "").await);
    let weir = between(&first, &second.url, "health = { failures = 1, open_for = '1h' }").await;
    let mut client = weir.connect().await;
    client.send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nabc").await;
    pause(1300).await;
    client.0.shutdown().await.unwrap();
    client.rest().await;
    let bodies = weir.get("/").await.body + &weir.get("/").await.body;
    assert!(bodies.contains("GET /"), "{bodies}");
}

#[tokio::test]
async fn informational_responses_without_end_do_not_put_off_the_timeout() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let route = format!("upstream = '{}'\ntimeout = '300ms'", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let (mut tcp, _) = listener.accept().unwrap();
        let hints = "HTTP/1.1 103 Early Hints\r\n\r\n".repeat(10_000);
        while tcp.write_all(hints.as_bytes()).is_ok() {}
    });
    assert_eq!(Weir::route(&route).await.get("/").await.status, 504);
}

#[tokio::test]
async fn a_failure_is_retried_at_one_level_only() {
    let (a, b) = (Scripted::answering(500, "").await, Scripted::answering(500, "").await);
    let weir = between(&a.url, &b.url, "").await;
    assert_eq!(weir.get("/").await.header("x-should-retry"), Some("false"));
    assert_eq!(a.requests() + b.requests(), 2);

    let retried = "HTTP/1.1 500 Oops\r\nx-should-retry: false\r\nContent-Length: 0\r\n\r\n";
    a.set(retried);
    b.set(retried);
    assert_eq!(weir.get("/").await.status, 500);
    assert_eq!(a.requests() + b.requests(), 3);
}

#[tokio::test]
async fn a_callers_deadline_is_honoured_and_passed_on_and_a_strangers_priority_is_not() {
    let hanging = Scripted::hanging().await;
    let weir = Weir::to(&hanging.url).await;
    assert_eq!(weir.ask("GET /", "x-request-timeout-ms: 0\r\n", "").await.status, 504);
    assert_eq!(hanging.requests(), 0);
    let late = weir.ask("GET /", "x-request-timeout-ms: 100\r\n", "").await;
    assert!(late.status == 504 && late.body.contains("deadline"), "{}", late.body);

    let fields = "x-request-timeout-ms: 90000\r\nx-request-priority: critical\r\n";
    let answer = Weir::to(&echo().await).await.ask("GET /", fields, "").await;
    assert!(answer.echoed("x-request-timeout-ms").unwrap().parse::<u32>().unwrap() < 90_000);
    assert_eq!(answer.echoed("x-request-priority"), None);
}

#[tokio::test]
async fn a_routes_timeout_bounds_a_wait_in_a_rule() {
    let rule = "timeout = '30s'\n[[rate_limit]]\nrate = '1/h'\nwait = '2h'";
    let weir = Weir::route(&format!("upstream = '{}'\n{rule}", echo().await)).await;
    assert_eq!([weir.get("/").await.status, weir.get("/").await.status], [200, 429]);
}
