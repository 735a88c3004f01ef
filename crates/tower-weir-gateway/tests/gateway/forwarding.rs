//! What reaches the upstream, and what comes back.

use crate::harness::{Scripted, Weir, echo, pause};

#[tokio::test]
async fn the_target_and_the_body_go_through_unchanged() {
    let weir = Weir::to(&echo().await).await;
    let answer = weir.ask("POST /a//b/../%6Cogin?q=%20&x", "X-Mine: 1\r\n", "hello").await;
    assert_eq!(answer.echoed_line(), "POST /a//b/../%6Cogin?q=%20&x");
    for (name, value) in [("host", "shop.test"), ("x-mine", "1"), ("body", "hello")] {
        assert_eq!(answer.echoed(name), Some(value));
    }
    assert_eq!(answer.echoed("via"), Some("1.1 weir"));
}

#[tokio::test]
async fn fields_for_one_hop_are_dropped_both_ways() {
    let weir = Weir::to(&echo().await).await;
    let headers = "Connection: x-private, host\r\nX-Private: 1\r\nKeep-Alive: 5\r\n\
                   TE: gzip, trailers\r\nUpgrade: websocket\r\nProxy-Connection: close\r\n";
    let answer = weir.ask("GET /", headers, "").await;
    for name in ["x-private", "keep-alive", "upgrade", "proxy-connection"] {
        assert_eq!(answer.echoed(name), None, "{name}");
    }
    assert_eq!((answer.echoed("te"), answer.echoed("host")), (Some("trailers"), Some("shop.test")));

    let reply = "HTTP/1.1 200 OK\r\nConnection: keep-alive, X-Private\r\nX-Private: 1\r\n\
                 Keep-Alive: timeout=5\r\nSet-Cookie: a=1\r\nSet-Cookie: b=2\r\nContent-Length: 0\r\n\r\n";
    let answer = Weir::to(&Scripted::new(reply).await.url).await.get("/").await;
    assert!(!answer.head.contains("private") && !answer.head.contains("alive"), "{answer:?}");
    assert!(answer.head.contains("set-cookie: a=1\r\nset-cookie: b=2\r\n"));
}

const FORWARDED: &str = "X-Forwarded-For: 1.2.3.4\r\nX-Forwarded-For: 203.0.113.7\r\n\
    X-Forwarded-Proto: https\r\nX-Forwarded-Host: bank.test\r\nX-Forwarded-Port: 1\r\n\
    X_Forwarded_For: 1.2.3.4\r\nForwarded: for=1.2.3.4\r\nX-Real-IP: 1.2.3.4\r\n";

#[tokio::test]
async fn forged_forwarding_headers_do_not_pass_as_ours() {
    let answer = Weir::to(&echo().await).await.ask("GET /", FORWARDED, "").await;
    assert_eq!(answer.echoed("x-forwarded-for"), Some("127.0.0.1"));
    assert_eq!(answer.echoed("x-forwarded-proto"), Some("http"));
    assert_eq!(answer.echoed("x-forwarded-host"), Some("shop.test"));
    assert!(!answer.body.contains("1.2.3.4") && !answer.body.contains("port"), "{answer:?}");
}

#[tokio::test]
async fn a_trusted_proxys_forwarding_headers_are_added_to() {
    let route = format!("[[route]]\nupstream = '{}'", echo().await);
    let weir = Weir::run(&format!("trusted_proxies = ['127.0.0.0/8']\n{route}")).await;
    let answer = weir.ask("GET /", FORWARDED, "").await;
    assert_eq!(answer.echoed("x-forwarded-for"), Some("1.2.3.4, 203.0.113.7, 127.0.0.1"));
    assert_eq!(answer.echoed("forwarded"), Some("for=1.2.3.4, for=127.0.0.1"));
    assert_eq!(answer.echoed("x-forwarded-proto"), Some("https"));
    assert_eq!(answer.echoed("x-forwarded-host"), Some("bank.test"));
}

#[tokio::test]
async fn requests_that_break_the_protocol_never_reach_the_upstream() {
    let upstream = Scripted::answering(200, "").await;
    let weir = Weir::to(&upstream.url).await;
    for (request, status) in [
        ("GET / HTTP/1.1\r\n", 400),
        ("GET http://a/ HTTP/1.1\r\nHost: a\r\nHost: b\r\n", 400),
        ("GET / HTTP/1.1\r\nHost: a/b\r\n", 400),
        ("GET / HTTP/1.1\r\nHost: a:b\r\n", 400),
        ("GET / HTTP/1.1\r\nHost:\r\n", 400),
        ("GET http://me@a/ HTTP/1.1\r\nHost: a\r\n", 400),
        ("GET a HTTP/1.1\r\nHost: a\r\n", 400),
        ("GET * HTTP/1.1\r\nHost: a\r\n", 400),
        ("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\nContent-Length: 2\r\n", 400),
        ("POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: gzip, chunked\r\n", 501),
        ("CONNECT a:443 HTTP/1.1\r\nHost: a:443\r\n", 501),
        ("\x16\x03\x01 nonsense\r\n", 400),
    ] {
        let mut client = weir.connect().await;
        client.send(format!("{request}\r\n")).await;
        assert_eq!(client.answer().await.status, status, "{request}");
    }
    assert_eq!(upstream.connections(), 0);
}

#[tokio::test]
async fn an_absolute_target_outranks_host_and_old_clients_need_none() {
    let upstream = echo().await;
    let weir = Weir::to(&upstream).await;
    let answer = weir.ask("GET http://[::1]:81?q", "", "").await;
    assert_eq!((answer.echoed_line(), answer.echoed("host")), ("GET /?q", Some("[::1]:81")));

    let mut client = weir.connect().await;
    client.send("GET /old HTTP/1.0\r\n\r\n").await;
    assert_eq!(client.answer().await.echoed("host"), upstream.strip_prefix("http://"));
}

#[tokio::test]
async fn a_length_beside_chunks_is_dropped() {
    let weir = Weir::to(&echo().await).await;
    let mut client = weir.connect().await;
    let head = "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\nTransfer-Encoding: chunked\r\n";
    client.send(format!("{head}\r\n3\r\nabc\r\n2\r\nde\r\n0\r\n\r\n")).await;
    let answer = client.answer().await;
    assert_eq!((answer.echoed("content-length"), answer.echoed("body")), (None, Some("abcde")));
}

#[tokio::test]
async fn a_client_that_expects_100_is_asked_for_its_body() {
    let weir = Weir::to(&echo().await).await;
    let mut client = weir.connect().await;
    client
        .send("PUT / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n")
        .await;
    assert_eq!(client.head().await.status, 100);
    client.send("hi").await;
    assert_eq!(client.answer().await.echoed("body"), Some("hi"));
}

#[tokio::test]
async fn every_way_to_frame_a_response_is_relayed() {
    let upstream = Scripted::hanging().await;
    let weir = Weir::to(&upstream.url).await;
    let mut client = weir.connect().await;
    let hints = "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n";
    let chunked = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n";
    for (method, reply, status, body) in [
        ("GET", format!("{hints}{}", Scripted::status(200, "late")), 200, "late"),
        ("GET", format!("{chunked}\r\n1\r\na\r\n1;x\r\nb\r\n0\r\n\r\n"), 200, "ab"),
        ("HEAD", "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n".into(), 200, ""),
        ("GET", "HTTP/1.1 304 Same\r\nContent-Length: 9\r\n\r\n".into(), 304, ""),
        ("GET", "HTTP/1.1 204\r\nX-Empty:\r\nX-Spaced : 1\r\n\r\n".into(), 204, ""),
        ("GET", Scripted::status(200, &"x".repeat(300_000)), 200, &"x".repeat(300_000)),
        ("GET", "HTTP/1.0 200 OK\r\n\r\nto the end<close>".into(), 200, "to the end"),
    ] {
        upstream.set(&reply);
        let answer = client.ask(&format!("{method} /"), "", "").await;
        assert_eq!((answer.status, &*answer.body), (status, body), "{reply:.80}");
        assert!(method != "HEAD" || answer.header("content-length") == Some("9"));
    }
    assert_eq!(upstream.connections(), 1);

    upstream.set(format!("{chunked}Trailer: x-sum\r\n\r\n1\r\na\r\n0\r\nX-Sum: 7\r\n\r\n"));
    assert_eq!(client.ask("GET /", "TE: trailers\r\n", "").await.header("x-sum"), Some("7"));
}

#[tokio::test]
async fn an_invalid_response_is_a_502() {
    let upstream = Scripted::hanging().await;
    let weir = Weir::to(&upstream.url).await;
    for reply in [
        "<close>",
        "SSH-2.0-OpenSSH\r\n",
        "HTTP/1.1 200 OK\r\nContent-Le<close>",
        "HTTP/1.1 099 Low\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: +1\r\n\r\nx",
        "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nxx",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip\r\n\r\n",
        "HTTP/1.1 101 Unasked\r\nUpgrade: websocket\r\nConnection: upgrade\r\n\r\n",
        &format!("HTTP/1.1 200 OK\r\nX-Endless: {}", "x".repeat(100_000)),
    ] {
        upstream.set(reply);
        let answer = weir.get("/").await;
        assert_eq!(answer.status, 502, "{reply:.80}");
        assert_eq!(answer.header("content-type"), Some("application/problem+json"));
    }
}

#[tokio::test]
async fn a_body_that_is_cut_short_does_not_look_whole() {
    let reply = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n<close>";
    let weir = Weir::to(&Scripted::new(reply).await.url).await;
    let mut client = weir.connect().await;
    client.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n").await;
    assert!(!client.rest().await.ends_with("0\r\n\r\n"));
}

#[tokio::test]
async fn bytes_after_a_response_reach_no_one() {
    let reply = Scripted::status(200, "mine") + &Scripted::status(200, "someone else's");
    let weir = Weir::to(&Scripted::new(reply).await.url).await;
    for _ in 0..3 {
        assert_eq!(weir.get("/").await.body, "mine");
    }
}

#[tokio::test]
async fn any_number_of_requests_sent_together_are_all_answered() {
    let weir = Weir::route("respond.body = 'hi'").await;
    for count in 1..=70 {
        let mut client = weir.connect().await;
        client
            .send("GET / HTTP/1.1\r\nHost: a\r\n\r\n".repeat(count - 1) + "GET / HTTP/1.0\r\n\r\n")
            .await;
        assert_eq!(client.rest().await.matches("200 OK").count(), count);
    }
}

#[tokio::test]
async fn requests_may_be_pipelined_split_or_far_apart() {
    let weir = Weir::to(&echo().await).await;
    let mut client = weir.connect().await;
    let request = |path| format!("GET /{path} HTTP/1.1\r\nHost: a\r\n\r\n");
    client.send((0..40).map(request).collect::<String>() + "GET /40 HT").await;
    pause(300).await;
    client.send("TP/1.1\r\nHost: a\r\n\r\n\r\n").await;
    for path in 0..=40 {
        assert_eq!(client.answer().await.echoed_line(), format!("GET /{path}"));
    }
    pause(300).await;
    assert_eq!(client.get("/later").await.echoed_line(), "GET /later");
}

#[tokio::test]
async fn a_426_keeps_its_upgrade_and_its_reason() {
    let reply = "HTTP/1.1 426 Use Chat\r\nUpgrade: chat/2\r\nContent-Length: 0\r\n\r\n";
    let answer = Weir::to(&Scripted::new(reply).await.url).await.get("/").await;
    assert!(answer.head.starts_with("HTTP/1.1 426 Use Chat"));
    assert_eq!(answer.header("upgrade"), Some("chat/2"));
}

#[tokio::test]
async fn characters_that_should_have_been_encoded_are_and_a_body_is_left_alone() {
    let weir = Weir::to(&echo().await).await;
    let mut client = weir.connect().await;
    let body = "GET /?\"< HTTP/1.1\r\n";
    for (asked, sent) in [
        (r#"/?ids=["1"]"#, "/?ids=[%221%22]"),
        ("/a<b`?q=a<b%20", "/a%3Cb%60?q=a%3Cb%20"),
        (r#"/"é"?`"#, r#"/"é"?`"#),
    ] {
        let head = format!("PUT {asked} HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\n");
        client.send(format!("{head}Content-Length: {}\r\n\r\n", body.len())).await;
        assert_eq!(client.head().await.status, 100);
        client.send(body).await;
        let answer = client.answer().await;
        assert_eq!(answer.echoed_line(), format!("PUT {sent}"));
        assert!(answer.body.contains(body));
    }
}

#[tokio::test]
async fn a_request_that_cannot_be_parsed_is_told_why_and_is_logged() {
    let weir = Weir::run("gateway.access_log = 'text'\nroute = [{ respond.status = 200 }]").await;
    let mut client = weir.connect().await;
    assert_eq!(client.get("/").await.status, 200);
    let answer = client.ask("GET /", "Bad Name: 1\r\n", "").await;
    assert!(answer.status == 400 && answer.body.contains("invalid HTTP header"), "{answer:?}");
    weir.says(" 400 ").await;
}

#[tokio::test]
async fn flaws_in_a_head_that_browsers_get_past_are_mended() {
    let flaws = "X-Folded: a\r\n  b\r\nX[1]: a\r\nno colon\r\nX-Bell: \x07\r\n\
                 Transfer-Encoding: identity\r\nContent-Length: 2, 2\r\n";
    let upstream = Scripted::new(format!("HTTP/1.1 200 OK\r\n{flaws}\r\nhi")).await;
    let answer = Weir::to(&upstream.url).await.get("/").await;
    assert_eq!((answer.header("x-folded"), &*answer.body), (Some("a b"), "hi"));
}
