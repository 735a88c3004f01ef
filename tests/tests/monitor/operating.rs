//! Seeing callers and acting on them, through the API and the page of a monitor inside an app.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use http::Request;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::mpsc::unbounded_channel;
use tower::Layer;
use tower_weir::{Monitor, PolicyLayer, Rate, RateLimitLayer, key};
use tower_weir_tests::{admitted, get, handler, send, serve, status, text};

use crate::browser::Browser;
use crate::support::next;

const TOKEN: &str = "a-long-admin-token";
const ADMIN: &[(&str, &str)] = &[("authorization", "Bearer a-long-admin-token")];
const POLICY: &str = "
    rate_limit = [
        { name = 'api', path = '/', rate = '2/day', key = 'header:x-key | client-ip' },
        { name = 'trial', path = '/trial', rate = '1/day', key = 'header:x-key', shadow = true, reveal = true },
    ]
    circuit_breaker = [{ name = 'api' }]";

struct App {
    policy: PolicyLayer,
}

impl App {
    fn new() -> Self {
        let app = Self { policy: POLICY.parse().unwrap() };
        app.policy.monitor().set_admin_token(TOKEN).unwrap();
        app
    }

    async fn drive(&self, path: &str, key: &str, count: usize) -> usize {
        admitted(&self.policy.layer(handler()), count, || get(path, &[("x-key", key)])).await
    }

    async fn call(&self, name: &str, headers: &[(&str, &str)], body: Value) -> (u16, Value) {
        call(&self.policy.monitor(), name, headers, body).await
    }

    async fn act(&self, name: &str, body: Value) -> Value {
        let (status, answer) = self.call(name, ADMIN, body).await;
        assert_eq!(status, 200, "{answer}");
        answer
    }
}

async fn call(
    monitor: &Monitor,
    name: &str,
    headers: &[(&str, &str)],
    body: Value,
) -> (u16, Value) {
    let method = if body.is_null() { "GET" } else { "POST" };
    let request = Request::builder().method(method).uri(format!("/api/{name}"));
    let request =
        headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
    let request = request.body(Body::from(body.to_string())).unwrap();
    let response = send(&monitor.router::<()>(), request).await;
    (response.status().as_u16(), serde_json::from_str(&text(response).await).unwrap())
}

#[tokio::test]
async fn callers_are_ranked_and_shown_only_as_far_as_is_allowed() {
    let app = App::new();
    app.drive("/", "secret", 12).await;
    app.drive("/", "", 7).await;
    app.drive("/trial", "ann", 4).await;
    app.drive("/trial", "", 2).await;

    let (_, guest) = app.call("top", &[], Value::Null).await;
    let admin = app.act("top", Value::Null).await;
    let listed = |top: &Value, rule: usize, list: &str| -> Value {
        let callers = top["rules"][rule][list].as_array().unwrap().iter();
        callers.map(|it| json!([it["value"], it["count"]])).collect()
    };
    assert_eq!(listed(&guest, 0, "refused"), json!([[null, 10], [null, 5]]));
    assert_eq!(listed(&admin, 0, "busiest"), json!([[null, 12], ["192.0.2.1", 7]]));
    assert_eq!(listed(&guest, 1, "refused"), json!([["ann", 3], ["(no key)", 1]]));
    assert!(!admin.to_string().contains("secret"));

    // Another instance with the same token gives the same fingerprint.
    let looked_up = App::new().act("usage", json!({ "rule": "api", "key": "secret" })).await;
    assert_eq!(looked_up["fingerprint"], guest["rules"][0]["refused"][0]["fingerprint"]);
}

#[tokio::test]
async fn a_key_of_the_apps_own_type_is_read_as_that_of_other_callers() {
    let id = key::from_fn(|request| request.uri.query()?.parse::<u64>().ok());
    let layer = RateLimitLayer::builder(Rate::per_day(9)).name("api").key(id).build().unwrap();
    let monitor = Monitor::new();
    monitor.watch(&layer);
    monitor.set_admin_token(TOKEN).unwrap();
    let service = layer.layer(handler());
    let block = async |key| {
        call(&monitor, "block", ADMIN, json!({ "rule": "api", "key": key, "for": "1h" })).await.0
    };

    assert_eq!(block("7").await, 404, "nothing shows whether it is a number");
    assert_eq!(status(&service, get("/?8", &[])).await, 200);
    assert_eq!([block("7").await, block("seven").await], [200, 404]);
    assert_eq!(status(&service, get("/?7", &[])).await, 429);
}

#[tokio::test]
async fn an_alert_names_the_callers() {
    let app = App::new();
    let (sender, mut alerts) = unbounded_channel();
    app.policy.monitor().on_alert(move |alert| _ = sender.send(alert.clone()));
    app.drive("/", "secret", 40).await;
    let usage = app.act("usage", json!({ "rule": "api", "key": "secret" })).await;
    let named = format!("most refused: {} (100%)", usage["fingerprint"].as_str().unwrap());
    let summary = next(&mut alerts).await.summary;
    assert!(summary.ends_with(&named), "{summary}");
}

#[tokio::test]
async fn each_change_takes_effect_and_is_an_event() {
    let app = App::new();
    let events = Arc::new(Mutex::new(Vec::new()));
    for rule in app.policy.handle().rules() {
        let events = events.clone();
        rule.on_event(move |event| events.lock().push(event.kind.to_string()));
    }
    assert_eq!(app.drive("/", "ann", 3).await, 2);
    let usage = app.act("usage", json!({ "rule": "api", "key": "ann" })).await;
    assert_eq!(usage["limits"][0]["used"], 2);
    let by_fingerprint = json!({ "rule": "api", "key": usage["fingerprint"], "for": "1h" });

    app.act("reset", by_fingerprint.clone()).await;
    app.act("block", by_fingerprint.clone()).await;
    app.policy.handle().reload(&POLICY.replace("2/day", "9/day")).unwrap();
    assert_eq!((app.drive("/", "ann", 1).await, app.drive("/", "bob", 1).await), (0, 1));
    assert_eq!(app.act("unblock", by_fingerprint).await["was_blocked"], true);
    assert_eq!(app.drive("/", "ann", 10).await, 9);

    // An address that has never called, and a caller who sends that address as its name.
    app.act("block", json!({ "rule": "api", "key": "192.0.2.1", "for": "1h" })).await;
    assert_eq!((app.drive("/", "", 1).await, app.drive("/", "192.0.2.1", 1).await), (0, 1));

    let other = async || status(&app.policy.layer(handler()), get("/other", &[])).await;
    for (action, body, expected) in [
        ("force", json!({ "rule": "api", "state": "open" }), 503),
        ("force", json!({ "rule": "api", "state": "auto" }), 200),
        ("refuse-share", json!({ "rule": "circuit_breaker/api", "share": 1 }), 503),
    ] {
        app.act(action, body).await;
        assert_eq!(other().await, expected);
    }
    let events = events.lock();
    let verbs = events.iter().filter_map(|it| it.strip_prefix("an operator ")?.split(' ').next());
    let expected = ["reset", "blocked", "unblocked", "blocked", "forced", "stopped", "set"];
    assert_eq!(Vec::from_iter(verbs), expected);
}

#[tokio::test]
async fn nothing_changes_without_the_token_from_another_site_or_on_bad_input() {
    let app = App::new();
    let body = json!({ "rule": "api", "key": "ann", "for": "1h", "state": "open", "share": 1 });
    let tokenless = POLICY.parse::<PolicyLayer>().unwrap();
    for action in ["usage", "reset", "block", "unblock", "force", "refuse-share"] {
        for (headers, expected) in [
            (&[][..], 401),
            (&[("authorization", "Bearer a-long-admin-toke")], 401),
            (&[ADMIN[0], ("sec-fetch-site", "cross-site")], 403),
            (&[ADMIN[0], ("origin", "http://other.test"), ("host", "app.test")], 403),
        ] {
            assert_eq!(app.call(action, headers, body.clone()).await.0, expected, "{action}");
        }
        assert_eq!(call(&tokenless.monitor(), action, ADMIN, body.clone()).await.0, 403);
    }
    for (action, member, value, cause) in [
        ("block", "rule", json!("apj"), "[api, trial]"),
        ("block", "for", json!("10"), "its unit"),
        ("block", "for", json!("999999999years"), "up to a year"),
        ("block", "key", json!("fp-000000000000"), "not seen"),
        ("block", "key", json!(7), "as a string"),
        ("force", "rule", json!("trial"), "not a circuit breaker"),
        ("refuse-share", "share", json!(1), "rate_limit/api or circuit_breaker/api"),
    ] {
        let mut body = body.clone();
        body[member] = value;
        let (_, answer) = app.call(action, ADMIN, body).await;
        assert!(answer["detail"].as_str().unwrap().contains(cause), "{answer}");
    }
    assert_eq!(app.drive("/", "ann", 1).await, 1);
}

#[tokio::test]
async fn the_page_blocks_and_unblocks_on_a_phone_in_the_dark() {
    let app = App::new();
    let url = serve(Router::new().nest_service("/weir", app.policy.monitor().router())).await;
    let mut browser = Browser::open(&format!("{url}/weir")).await;
    let phone = json!({ "width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": true });
    browser.send("Emulation.setDeviceMetricsOverride", phone).await;
    let dark = json!({ "features": [{ "name": "prefers-color-scheme", "value": "dark" }] });
    browser.send("Emulation.setEmulatedMedia", dark).await;
    browser.see("#instances", "(this instance)").await;
    app.drive("/", "ann", 1).await;
    app.drive("/trial", "<b>ann</b>", 3).await;
    browser.see("#callers", "<b>ann</b>").await;

    let sign_in = format!("token.value = '{TOKEN}'; token.dispatchEvent(new Event('change'))");
    browser.evaluate(&sign_in).await;
    let click = |action| {
        format!("document.querySelector('[data-action={action}][data-rule$=api]').click()")
    };
    browser.see("#callers", "Block 1h").await;
    browser.evaluate(&click("block")).await;
    browser.see("#callers", "blocked, 60 min left").await;
    assert_eq!(app.drive("/", "ann", 1).await, 0);
    browser.evaluate("document.querySelector('#act').open = true").await;
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth").await, 360);

    browser.evaluate(&click("unblock")).await;
    browser.see("#outcome", "unblocked").await;
    assert_eq!(app.drive("/", "ann", 1).await, 1);
    browser.close().await;
}
