//! Changing a policy while it serves.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::routing::post;
use futures_util::FutureExt;
use parking_lot::Mutex;
use tower_weir::policy::PolicyFile;
use tower_weir::{EventKind, PolicyLayer};
use tower_weir_tests::{eventually, serve, until};

use crate::support::{App, table};

#[tokio::test(start_paused = true)]
async fn counts_slots_and_breakers_are_kept_by_name() {
    let policy = |number: u32| {
        table(
            "rate_limit",
            &format!("name = 'a'; path = '/day'; rate = '{number}/day'; key = 'client-ip'"),
        ) + &table(
            "concurrency",
            &format!("name = 'a'; path = '/held'; max = 1; max_keys = {number}000"),
        ) + &table("circuit_breaker", &format!("name = 'a'; consecutive_failures = {number}"))
    };
    let app = App::new(&policy(2));
    let _held = app.send("/held").await;
    app.expect(&[("/day", 200), ("/day", 200), ("/status/500", 500), ("/status/500", 500)]).await;
    let in_front = table("rate_limit", "rate = '100/s'");
    for next in [policy(2), in_front + &policy(2), policy(1)] {
        app.reload(&next);
        app.expect(&[("/day", 429), ("/held", 503), ("/status/200", 503)]).await;
    }
    app.reload(&policy(5));
    app.expect(&[("/held", 503), ("/status/200", 503)]).await;
    assert_eq!(app.admitted("/day peer=::2").await, 5);
    assert_eq!(app.policy.handle().rate_limit("a").unwrap().stats().admitted, 7);

    app.reload(&policy(5).replace("'a'", "'b'"));
    app.expect(&[("/day", 200), ("/held", 200), ("/status/200", 200)]).await;
}

#[tokio::test(start_paused = true)]
async fn a_mistake_late_in_the_file_changes_nothing_before_it() {
    let app = App::new(&table("concurrency", "max = 0"));
    for mistake in [table("circuit_breaker", "probes = 0"), table("alert", "url = 'ftp://a'")] {
        app.policy.handle().reload(&(table("concurrency", "max = 9") + &mistake)).unwrap_err();
        app.expect(&[("/", 503)]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiting_request_is_served_by_the_raised_limit() {
    let app = App::new(&table("concurrency", "max = 1; queue = 1; wait = '1h'"));
    let _held = app.send("/").await;
    let raise = async { app.reload(&table("concurrency", "max = 2")) };
    assert_eq!(tokio::join!(biased; app.status("/"), raise).0, 200);
}

#[tokio::test(start_paused = true)]
async fn new_proxies_reach_rules_that_did_not_change() {
    let rule = table("rate_limit", "rate = '1/day'; key = 'client-ip'");
    let app = App::new(&rule);
    app.expect(&[("/ x-forwarded-for=1.1.1.1", 200), ("/ x-forwarded-for=2.2.2.2", 429)]).await;
    app.reload(&format!("trusted_proxies = '203.0.113.1'\n{rule}"));
    app.expect(&[("/ x-forwarded-for=2.2.2.2", 200), ("/", 429)]).await;
}

#[tokio::test(start_paused = true)]
async fn a_forced_state_lasts_while_the_file_has_it() {
    let app = App::new(&table("circuit_breaker", "force = 'open'"));
    app.expect(&[("/", 503)]).await;
    app.reload(&table("circuit_breaker", ""));
    app.expect(&[("/", 200)]).await;
    app.policy.handle().circuit_breaker("circuit_breaker").unwrap().force_open();
    app.reload(&table("circuit_breaker", "probes = 1"));
    app.expect(&[("/", 503)]).await;
}

#[tokio::test(start_paused = true)]
async fn an_unnamed_rule_keeps_its_counts_when_others_come_and_go() {
    let rule = |method, rate| {
        table("rate_limit", &format!("path = '/d'; method = '{method}'; rate = '{rate}'"))
    };
    let app = App::new(&rule("POST", "1/day"));
    app.expect(&[("POST /d", 200)]).await;
    app.reload(&(rule("GET", "2/day") + &rule("POST", "1/day")));
    app.expect(&[("POST /d", 429), ("GET /d", 200), ("GET /d", 200)]).await;
    app.reload(&(rule("PUT", "1/day") + &rule("POST", "1/2day") + &rule("GET", "2/day")));
    app.expect(&[("POST /d", 429), ("GET /d", 429), ("PUT /d", 200)]).await;
    app.reload(&(rule("GET", "9/s") + &rule("GET", "2/day")));
    assert_eq!(app.refuser("GET /d").await.as_deref(), Some("rate_limit /d 2"));
}

#[tokio::test]
async fn no_request_sees_half_a_policy() {
    // In each version, one rule refuses everything and the other nothing.
    for (kind, closed, open) in [
        ("concurrency", "max = 0", "max = 0; shadow = true"),
        ("concurrency", "max = 0", "max = 0; enabled = false"),
        ("concurrency", "max = 0", "max = 9"),
        ("load_shed", "refuse_share = 1", ""),
        ("circuit_breaker", "force = 'open'", ""),
        ("rate_limit", "rate = '0/s'", "rate = '1000000/s'"),
    ] {
        let version = move |turn: usize| {
            let rule = |name, keys| table(kind, &format!("name = '{name}'; {keys}"));
            rule("a", [closed, open][turn % 2]) + &rule("b", [open, closed][turn % 2])
        };
        let app = App::new(&version(0));
        let reloaded = app.clone();
        let reloader =
            std::thread::spawn(move || (0..200).for_each(|turn| reloaded.reload(&version(turn))));
        while !reloader.is_finished() {
            assert!(app.refuser("/").await.is_some(), "{closed} and {open}");
        }
        reloader.join().unwrap();

        // The same two moments, held still: before the activation, and after it on the old rules.
        let old = App::new(&version(0));
        let next = old.policy.prepare(&version(1).parse().unwrap()).unwrap();
        assert_eq!(
            App::behind(next.layer().clone()).refuser("/").await.as_deref(),
            Some("b"),
            "{open}"
        );
        next.commit();
        assert_eq!(old.refuser("/").await.as_deref(), Some("a"), "{closed} and {open}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_listener_may_read_the_rules_and_reload() {
    let app = App::new(&table("rate_limit", "rate = '0/s'"));
    let handle = app.policy.handle();
    app.policy.handle().rules()[0].on_event(move |_| {
        assert_eq!(handle.rules().len(), 1);
        handle.reload("# no rules").unwrap();
    });
    app.expect(&[("/", 429), ("/", 200)]).await;
}

#[test]
fn requests_are_served_while_a_reload_is_held_up_by_a_listener() {
    let app = App::behind(table("circuit_breaker", "").parse().unwrap());
    let (heard, (sender, statuses)) = (app.clone(), std::sync::mpsc::channel());
    app.policy.handle().rules()[0].on_event(move |event| {
        let EventKind::BreakerChanged { .. } = event.kind else { return };
        let (app, (answer, answered)) = (heard.clone(), std::sync::mpsc::channel());
        std::thread::spawn(move || answer.send(app.status("/").now_or_never()));
        sender.send(answered.recv_timeout(Duration::from_secs(30))).unwrap();
        heard.reload("# no rules");
    });
    app.reload(&table("circuit_breaker", "force = 'open'"));
    assert_eq!(statuses.try_recv(), Ok(Ok(Some(503))));
    assert_eq!(app.status("/").now_or_never(), Some(200));
}

#[tokio::test(start_paused = true)]
async fn a_listeners_reload_outlasts_the_one_that_called_it() {
    let policy = |max, force| {
        table("circuit_breaker", &format!("path = '/b'; {force}"))
            + &table("circuit_breaker", &format!("name = 'last'; refuse_share = {max}"))
    };
    let app = App::new(&policy("0", ""));
    let handle = app.policy.handle();
    app.policy.handle().rules()[0]
        .on_event(move |_| handle.reload(&policy("0.25", "force = 'open'")).unwrap());
    app.reload(&policy("0.5", "force = 'open'"));
    assert_eq!(app.policy.handle().circuit_breaker("last").unwrap().refuse_share(), 0.25);
}

#[tokio::test(start_paused = true)]
async fn a_prepared_version_changes_nothing_until_it_is_committed() {
    let old = App::new(&table("rate_limit", "rate = '2/day'"));
    let file: PolicyFile = table("rate_limit", "rate = '1/day'").parse().unwrap();
    let prepared = old.policy.prepare(&file).unwrap();
    assert_eq!(old.admitted("/").await, 2);
    App::behind(prepared.commit()).expect(&[("/", 429)]).await;
}

/// A policy on disk, and how each reload of it ended.
struct Watched {
    app: App,
    path: PathBuf,
    reloads: Arc<Mutex<Vec<Option<String>>>>,
}

fn closing(path: &str) -> String {
    table("rate_limit", &format!("path = '{path}'; rate = '0/s'"))
}

impl Watched {
    fn new(path: &Path) -> Self {
        let reloads = Arc::<Mutex<Vec<_>>>::default();
        let seen = reloads.clone();
        let policy = PolicyLayer::builder().on_event(move |event| match &event.kind {
            EventKind::Reloaded => seen.lock().push(None),
            EventKind::ReloadFailed { cause } => seen.lock().push(Some(cause.clone())),
            _ => {}
        });
        Self { app: App::behind(policy.watch(path).unwrap()), path: path.into(), reloads }
    }

    async fn closes(&self, path: &str) {
        eventually(path, async || self.app.status(path).await == 429).await;
    }

    async fn fails_with(&self, words: &str) {
        let failed = || self.reloads.lock().iter().flatten().any(|cause| cause.contains(words));
        until(words, failed).await;
    }
}

#[tokio::test]
async fn a_file_is_followed_however_it_is_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name| folder.path().join(name);
    fs::write(at("weir.toml"), closing("/first")).unwrap();
    let watched = Watched::new(&at("weir.toml"));

    fs::write(&watched.path, closing("/in-place")).unwrap();
    watched.closes("/in-place").await;

    fs::write(at("new"), closing("/renamed")).unwrap();
    fs::rename(at("new"), &watched.path).unwrap();
    watched.closes("/renamed").await;

    fs::rename(&watched.path, at("backup")).unwrap();
    fs::write(&watched.path, closing("/recreated")).unwrap();
    watched.closes("/recreated").await;
    watched.app.expect(&[("/first", 200), ("/renamed", 200)]).await;
}

#[cfg(unix)]
#[tokio::test]
async fn a_link_to_a_folder_is_followed_as_kubernetes_swaps_it() {
    use std::os::unix::fs::symlink;
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    let publish = |version: &str| {
        fs::create_dir(at(version)).unwrap();
        fs::write(at(version).join("weir.toml"), closing(&format!("/{version}"))).unwrap();
        symlink(version, at("..next")).unwrap();
        fs::rename(at("..next"), at("..data")).unwrap();
    };
    publish("v1");
    symlink("..data/weir.toml", at("weir.toml")).unwrap();
    let watched = Watched::new(&at("weir.toml"));
    publish("v2");
    watched.closes("/v2").await;
}

#[tokio::test]
async fn the_last_good_policy_serves_until_the_next_good_one() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("weir.toml");
    fs::write(&path, closing("/good")).unwrap();
    let watched = Watched::new(&path);
    for (bad, cause) in [
        (
            Some("[[rate_limit]]\npath = '/half'\n"),
            "weir.toml:1:1: this table needs the key `rate`",
        ),
        (Some(""), "is empty"),
        (None, "cannot be read"),
    ] {
        bad.map_or_else(|| fs::remove_file(&path), |text| fs::write(&path, text)).unwrap();
        watched.fails_with(cause).await;
        watched.app.expect(&[("/good", 429), ("/", 200)]).await;
    }
    fs::write(&path, closing("/next")).unwrap();
    watched.closes("/next").await;
}

#[tokio::test]
async fn a_failed_reload_raises_an_alert_and_a_good_one_resolves_it() {
    let posts = Arc::<Mutex<Vec<String>>>::default();
    let received = posts.clone();
    let webhook =
        Router::new().route("/", post(async move |body: String| received.lock().push(body)));
    let good = table("alert", &format!("url = '{}/'", serve(webhook).await));
    let posted = |words: &str| posts.lock().iter().any(|post| post.contains(words));

    let policy: PolicyLayer = good.parse().unwrap();
    policy.handle().reload(&table("rate_limit", "brust = 5")).unwrap_err();
    until("it fires", || posted("did you mean `burst`")).await;
    policy.handle().reload(&(good + &table("load_shed", "name = 'added'"))).unwrap();
    until("it is resolved", || posted("resolved")).await;
    assert!(policy.monitor().prometheus().contains("\"added\""));
}

#[test]
fn dropping_the_layer_ends_the_watching() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let (kept_by_listener, ended) = std::sync::mpsc::channel();
    let listener = move |_: &_| kept_by_listener.send(()).unwrap();
    drop(PolicyLayer::builder().on_event(listener).watch(&file).unwrap());
    let disconnected = std::sync::mpsc::RecvTimeoutError::Disconnected;
    assert_eq!(ended.recv_timeout(Duration::from_secs(30)), Err(disconnected));
}
