//! Which requests share an allowance.

use std::net::{IpAddr, SocketAddr};

use axum::body::Body;
use axum::extract::connect_info::MockConnectInfo;
use axum::{Router, routing};
use http::request::Parts;
use http::{HeaderValue, Request};
use tower::Layer;
use tower_weir::key::{Key, Otherwise, PeerAddr};
use tower_weir::*;
use tower_weir_tests::*;

fn once_for(key: impl Into<Key>) -> RateLimitLayer {
    RateLimitLayer::builder(Rate::per_day(1)).key(key).build().unwrap()
}

/// Requests of one group must share an allowance, and no two groups may.
async fn assert_groups(key: impl Into<Key>, groups: Vec<Vec<Request<Body>>>) {
    let service = once_for(key).layer(handler());
    for group in groups {
        for (index, request) in group.into_iter().enumerate() {
            let described = format!("{request:?}");
            assert_eq!(
                status(&service, request).await,
                if index == 0 { 200 } else { 429 },
                "{described}"
            );
        }
    }
}

fn with(name: &str, lines: &[&str]) -> Request<Body> {
    get("/", &lines.iter().map(|&line| (name, line)).collect::<Vec<_>>())
}

#[tokio::test]
async fn a_direct_clients_forwarding_headers_are_ignored() {
    for key in [key::client_ip(), key::client_ip().behind(["10.0.0.0/8"])] {
        let forged =
            ["1.1.1.1", "2.2.2.2", "10.0.0.1"].map(|claim| with("x-forwarded-for", &[claim]));
        assert_groups(key, vec![forged.into()]).await;
    }
}

#[tokio::test]
async fn addresses_are_grouped_by_client() {
    let from = |peers: &[&str]| peers.iter().map(|peer| from_peer(peer, "/", &[])).collect();
    let groups = vec![
        from(&["203.0.113.7:1", "203.0.113.7:2", "[::ffff:203.0.113.7]:3"]),
        from(&["203.0.113.8:1"]),
        from(&["[2001:db8:0:1::1]:1", "[2001:db8:0:1:ffff::2]:1"]),
        from(&["[2001:db8:0:2::1]:1"]),
    ];
    assert_groups(key::client_ip(), groups).await;
}

#[test]
fn behind_proxies_the_client_is_the_nearest_untrusted_hop() {
    const XFF: &str = "x-forwarded-for";
    let cases: [(&str, &[&str], &str); 17] = [
        (XFF, &["1.2.3.4, 203.0.113.7"], "203.0.113.7"),
        (XFF, &["1.2.3.4", "203.0.113.7, 10.0.0.9"], "203.0.113.7"),
        (XFF, &["::ffff:203.0.113.7"], "203.0.113.7"),
        (XFF, &["203.0.113.7:51234,, ::ffff:10.0.0.9"], "203.0.113.7"),
        (XFF, &["[2001:db8::9]:4711"], "2001:db8::9"),
        (XFF, &["<\", 203.0.113.7"], "203.0.113.7"),
        (XFF, &["1.2.3.4, unknown, 10.0.0.9"], "10.0.0.9"),
        (XFF, &["10.0.0.8, 10.0.0.9"], "10.0.0.8"),
        (XFF, &[], "192.0.2.1"),
        ("forwarded", &["for=1.2.3.4, proto=https; FOR=203.0.113.7"], "203.0.113.7"),
        ("forwarded", &["for=\"1.2.3.4, for=\"[2001:db8::9]:4711\""], "2001:db8::9"),
        ("forwarded", &["for=\"[2001:db8::9]\";by=10.0.0.1"], "2001:db8::9"),
        ("forwarded", &["for=1.2.3.4, for=_hidden"], "192.0.2.1"),
        ("forwarded", &["host=\"a;for=1.2.3.4;\";for=203.0.113.7"], "203.0.113.7"),
        ("forwarded", &["for=203.0.113.7;host=\"a,for=1.2.3.4;b\""], "203.0.113.7"),
        ("forwarded", &[r#"for=203.0.113.7;host="a,for=1.2.3.4;\"b\\""#], "203.0.113.7"),
        ("CF-Connecting-IP", &["203.0.113.7"], "203.0.113.7"),
    ];
    for (header, lines, client) in cases {
        let key = key::client_ip().behind(["10.0.0.0/8", " ::ffff:192.0.2.1 "]).header(header);
        let found = key.find(&with(header, lines).into_parts().0);
        assert_eq!(found, Some(client.parse().unwrap()), "{lines:?}");
    }
}

#[tokio::test]
async fn the_peer_may_come_from_a_mock_or_our_own_extension() {
    let peer: SocketAddr = "203.0.113.7:1".parse().unwrap();
    let request = || Request::get("/");
    let same = [request().extension(MockConnectInfo(peer)), request().extension(PeerAddr(peer))];
    assert_groups(key::client_ip(), vec![same.map(|r| r.body(Body::empty()).unwrap()).into()])
        .await;
}

#[tokio::test]
async fn a_header_that_is_missing_empty_ambiguous_or_not_text_is_still_limited() {
    let key = |lines| with("x-key", lines);
    let bytes = || {
        let mut request = key(&[]);
        request.headers_mut().insert("x-key", HeaderValue::from_bytes(b"\xff\xfe").unwrap());
        request
    };
    let groups = vec![
        vec![key(&["a"]), key(&[" a "]), key(&["a", "a"])],
        vec![key(&["b"])],
        vec![key(&[]), key(&[""]), key(&["c", "a"]), key(&["a", "d"])],
        vec![bytes(), bytes()],
    ];
    assert_groups(key::header("X-Key"), groups).await;
}

#[tokio::test]
async fn respelling_a_cookie_or_a_query_value_buys_nothing() {
    let cookies = |all: &[&[&str]]| all.iter().map(|lines| with("cookie", lines)).collect();
    let groups = vec![
        cookies(&[&["id=abc"], &["x=1; id = \"abc\""], &["x=1", "%69d=%61bc"]]),
        cookies(&[&["id=abd; xid=abc"]]),
        cookies(&[&[], &["id="], &["id=new; id=abc"]]),
    ];
    assert_groups(key::cookie("id"), groups).await;

    let uris = |all: &[&str]| all.iter().map(|uri| get(uri, &[])).collect();
    let groups = vec![
        uris(&["/?k=a+b", "/x?y=1&%6b=a%20b"]),
        uris(&["/?k=c&kk=a+b"]),
        uris(&["/", "/?k", "/?k=new&k=c"]),
    ];
    assert_groups(key::query("k"), groups).await;
}

#[tokio::test]
async fn keys_combine() {
    let pair = |a, b| get("/", &[("a", a), ("b", b)]);
    let groups = vec![
        vec![pair("x", "yz"), pair("x", "yz")],
        vec![pair("xy", "z")],
        vec![pair("x", "")],
        vec![pair("", "x")],
    ];
    assert_groups(key::header("a").and(key::header("b")), groups).await;

    let groups = vec![vec![pair("x", "1"), pair("x", "2")], vec![pair("", "x"), pair("", "x")]];
    assert_groups(key::header("a").or(key::header("b")), groups).await;
}

#[tokio::test]
async fn a_key_can_be_an_extension_or_a_closure() {
    #[derive(Clone, Hash)]
    struct User(u32);
    let signed_in = |user| {
        let mut request = get("/", &[]);
        request.extensions_mut().insert(User(user));
        request
    };
    let groups = || {
        vec![
            vec![signed_in(1), signed_in(1)],
            vec![signed_in(2)],
            vec![get("/", &[]), get("/", &[])],
        ]
    };
    assert_groups(key::extension::<User>().or(key::client_ip()), groups()).await;
    assert_groups(|request: &Parts| request.extensions.get::<User>().map(|user| user.0), groups())
        .await;
}

#[tokio::test]
async fn a_route_is_one_key_whatever_its_parameters_or_content_type() {
    let app = Router::new()
        .route("/users/{id}", routing::get(()))
        .route("/files/{*rest}", routing::get(()));
    let app = app.layer(once_for(key::route()));
    for (path, expected) in
        [("/users/1", 200), ("/users/2", 429), ("/files/a", 200), ("/files/b", 429)]
    {
        let response = send(&app, get(path, &[("content-type", "application/grpc")])).await;
        assert_eq!(response.extensions().get::<Refusal>().map_or(200, |_| 429), expected, "{path}");
    }
}

#[tokio::test]
async fn a_handle_finds_a_key_by_its_value() {
    let layer = once_for(key::header("x-key").or(key::client_ip().and(key::query("q"))));
    let (handle, service) = (layer.handle(), layer.layer(handler()));
    status(&service, with("x-key", &["ann"])).await;
    status(&service, get("/?q=1", &[])).await;
    let anonymous = Otherwise((key::group_of(IpAddr::from([192, 0, 2, 1])), "1"));
    assert_eq!(
        [handle.peek("ann"), handle.peek(&anonymous), handle.peek("bob")].map(|s| s.remaining),
        [0, 0, 1]
    );
    handle.reset("ann");
    assert_eq!(status(&service, with("x-key", &["ann"])).await, 200);
}

#[tokio::test]
async fn listed_networks_pass() {
    let networks = ["203.0.113.0/25", "2001:db8::/32", "198.51.100.7", "203.0.113.0/26"];
    let layer = RateLimitLayer::builder(Rate::per_day(0)).allow(key::client_ip().within(networks));
    let service = layer.build().unwrap().layer(handler());
    for (peer, expected) in [
        ("203.0.113.127:1", 200),
        ("203.0.113.128:1", 429),
        ("[::ffff:198.51.100.7]:1", 200),
        ("[2001:db8:1::1]:1", 200),
        ("1.1.1.1:1", 429),
    ] {
        let request = from_peer(peer, "/", &[("x-forwarded-for", "198.51.100.7")]);
        assert_eq!(status(&service, request).await, expected, "{peer}");
    }
}

#[tokio::test]
async fn clients_behind_a_translator_are_told_apart() {
    let from = |peers: &[&str]| peers.iter().map(|peer| from_peer(peer, "/", &[])).collect();
    let groups = vec![
        from(&["192.0.2.1:1", "[64:ff9b::192.0.2.1]:1", "[::192.0.2.1]:1"]),
        from(&["198.51.100.9:1", "[64:ff9b::198.51.100.9]:1", "[::ffff:0:198.51.100.9]:1"]),
        // Teredo, through one server.
        from(&["192.0.2.45:1", "[2001:0:4136:e378:8000:63bf:3fff:fdd2]:1"]),
        from(&["[2001:0:4136:e378:8000:63bf:3fff:fdd3]:1"]),
        from(&["[64:ff9b:1::192.0.2.1]:1"]),
        from(&["[64:ff9b:1::192.0.2.2]:1"]),
        from(&["[2001:db8:64::192.0.2.1]:1"]),
        from(&["[2001:db8:64::192.0.2.2]:1"]),
    ];
    assert_groups(key::client_ip().ungrouped(["2001:db8:64::/96"]), groups).await;
}

#[test]
fn addresses_are_read_as_proxies_write_them() {
    for (header, written, client) in [
        ("x-forwarded-for", "2001:db8:1:2:3:4:5:6:46532", "2001:db8:1:2:3:4:5:6"),
        ("x-forwarded-for", "::ffff:203.0.113.7:46532", "203.0.113.7"),
        ("x-forwarded-for", "fe80::1%eth0", "fe80::1"),
        ("x-forwarded-for", "[fe80::1%25eth0]:80", "fe80::1"),
        ("forwarded", "for=\"203.0.113.7:_hidden\"", "203.0.113.7"),
        ("cloudfront-viewer-address", "2001:db8::1:2:3:4:5:443", "2001:db8:0:1:2:3:4:5"),
        ("cloudfront-viewer-address", "203.0.113.7:443", "203.0.113.7"),
    ] {
        let request = from_peer("10.0.0.1:1", "/", &[(header, written)]);
        let found = key::client_ip().behind(["10.0.0.0/8"]).header(header).find(&request);
        assert_eq!(found, client.parse().ok(), "{written}");
    }
}

#[test]
fn a_listed_network_never_matches_a_headers_text() {
    let key = || key::header("x-key").or(key::client_ip());
    assert!(key().one_of(["127.0.0.0/8"]).check().unwrap_err().problem().contains("within"));
    let list = key().one_of(["ours"]);
    assert!(list.contains(&with("x-key", &["ours"])));
    assert!(!list.contains(&with("x-key", &["ours2"])) && !list.contains(&with("x-key", &[])));
}

#[tokio::test]
async fn a_key_can_borrow_from_the_request() {
    let token = key::from_ref(|request| request.headers.get("x-key")?.to_str().ok()?.get(..1));
    let groups =
        vec![vec![with("x-key", &["a1"]), with("x-key", &["a2"])], vec![with("x-key", &["b1"])]];
    assert_groups(token, groups).await;
}
