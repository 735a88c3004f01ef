use std::collections::VecDeque;
use std::sync::Arc;
use std::time::SystemTime;

use axum::{Json, Router};
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tower_weir::monitor::Condition;
use tower_weir::{EventKind, Monitor, PolicyLayer, Webhook, WebhookFormat};
use tower_weir_tests::serve;

use crate::support::{PATIENCE, call, drive, limit, next, program, read, start, until_it_has};

/// A webhook's far end. It answers with the statuses that it is given, and then with 200.
struct Receiver {
    address: String,
    posts: UnboundedReceiver<(HeaderMap, Value)>,
}

impl Receiver {
    async fn new<const N: usize>(statuses: [u16; N]) -> Self {
        let (sender, posts) = unbounded_channel();
        let statuses = Arc::new(Mutex::new(VecDeque::from(statuses)));
        let handler = async move |headers: HeaderMap, Json(body): Json<Value>| {
            let _ = sender.send((headers, body));
            StatusCode::from_u16(statuses.lock().pop_front().unwrap_or(200)).unwrap()
        };
        let app = Router::new().route("/s3cret", axum::routing::post(handler));
        Self { address: serve(app).await.replace("http://", ""), posts }
    }

    fn url(&self) -> String {
        format!("http://ops:s3cret@{}/s3cret", self.address)
    }

    fn webhook(&self, format: WebhookFormat) -> Webhook {
        Webhook::new(&self.url(), format).unwrap()
    }

    async fn next(&mut self) -> Value {
        let (headers, body) = next(&mut self.posts).await;
        assert_eq!(headers["authorization"], "Basic b3BzOnMzY3JldA==");
        body
    }
}

fn failure(cause: &str) -> EventKind {
    EventKind::ReloadFailed { cause: cause.into() }
}

#[tokio::test]
async fn a_rule_that_refuses_fires_once_and_resolves() {
    let (layer, mut receiver) = (limit("reports", 0), Receiver::new([]).await);
    // The monitor is dropped here, and goes on.
    Monitor::new().watch(&layer).alert_to(receiver.webhook(WebhookFormat::Json));
    drive(&layer, 20).await;

    let mut firing = receiver.next().await;
    let fields = ["status", "alert", "rule", "kind"].map(|field| firing[field].clone());
    assert_eq!(fields, ["firing", "refusing", "reports", "concurrency"]);
    assert!(firing["summary"].as_str().unwrap().ends_with("too many requests in flight"));

    layer.handle().set_max(1);
    drive(&layer, 100).await;
    let resolved = receiver.next().await;
    assert!(resolved["resolved_at"].as_str() > firing["started_at"].as_str());
    (firing["status"], firing["resolved_at"]) =
        (json!("resolved"), resolved["resolved_at"].clone());
    assert_eq!(resolved, firing);
}

#[test]
fn it_needs_no_runtime() {
    let (sender, alerts) = std::sync::mpsc::channel();
    let monitor = Monitor::new();
    monitor.on_alert(move |alert| drop(sender.send(alert.clone())));
    let source = monitor.source("weir.toml");
    source.report(&failure("line 3"));
    let alert = alerts.recv_timeout(PATIENCE).unwrap();
    assert_eq!(alert.condition, Condition::ReloadFailed);
    assert_eq!(alert.to_string(), "[firing] weir.toml: not reloaded: line 3");
    assert!(alert.started_at <= SystemTime::now());

    drop((monitor, source));
    while alerts.recv_timeout(PATIENCE).is_ok() {}
    assert_eq!(alerts.try_recv(), Err(std::sync::mpsc::TryRecvError::Disconnected));
}

#[tokio::test]
async fn receivers_that_hang_or_panic_hold_up_no_other() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let silent_url = format!("http://{}", silent.local_addr().unwrap());
    let (sender, mut alerts) = unbounded_channel();
    let monitor = Monitor::new();
    monitor.alert_to(Webhook::new(&silent_url, WebhookFormat::Json).unwrap());
    monitor.on_alert(|_| std::thread::sleep(PATIENCE * 2)).on_alert(move |alert| {
        let (sender, is_firing) = (sender.clone(), alert.is_firing());
        tokio::spawn(async move { sender.send(is_firing) });
        assert!(!is_firing, "a panic that the test means");
    });
    let source = monitor.source("weir.toml");
    source.report(&failure("line 3"));
    assert!(next(&mut alerts).await);
    source.report(&EventKind::Reloaded);
    assert!(!next(&mut alerts).await);
}

#[tokio::test]
async fn a_failed_post_is_sent_again_before_later_ones() {
    let (monitor, mut receiver) = (Monitor::new(), Receiver::new([503, 429]).await);
    let source = monitor.source("weir.toml");
    source.replace([], [receiver.webhook(WebhookFormat::Json)]);
    source.report(&failure("line 3"));
    let first = receiver.next().await;
    source.report(&EventKind::Reloaded);
    assert_eq!([receiver.next().await, receiver.next().await], [first.clone(), first]);
    assert_eq!(receiver.next().await["status"], "resolved");
}

#[tokio::test]
async fn a_webhook_that_a_reload_keeps_is_not_told_twice() {
    let (monitor, mut receiver) = (Monitor::new(), Receiver::new([]).await);
    let (source, layer) = (monitor.source("weir.toml"), limit("reports", 0));
    source.replace([], [receiver.webhook(WebhookFormat::Json)]);
    source.report(&failure("line 3"));
    assert_eq!(receiver.next().await["alert"], "reload_failed");

    source.replace([(&layer).into()], [WebhookFormat::Json; 2].map(|it| receiver.webhook(it)));
    drive(&layer, 20).await;
    assert_eq!(receiver.next().await["alert"], "refusing");
    drive(&layer, 20).await;
    source.report(&EventKind::Reloaded);
    assert_eq!(receiver.next().await["status"], "resolved");
}

#[tokio::test]
async fn a_removed_webhook_is_not_tried_again() {
    let monitor = Monitor::new();
    let (mut removed, mut kept) = (Receiver::new([503; 9]).await, Receiver::new([503; 9]).await);
    let source = monitor.source("weir.toml");
    source.replace([], [&removed, &kept].map(|it| it.webhook(WebhookFormat::Json)));
    source.report(&failure("line 3"));
    removed.next().await;
    source.replace([], [kept.webhook(WebhookFormat::Json)]);

    // Both would be tried at 0, 1, 3 and 7 s. One post may have been under way.
    let before = removed.posts.len();
    for _ in 0..4 {
        kept.next().await;
    }
    assert!(removed.posts.len() <= before + 1);
}

#[tokio::test]
async fn slack_gets_text_that_stays_text() {
    let (monitor, mut receiver) = (Monitor::new(), Receiver::new([]).await);
    let source = monitor.alert_to(receiver.webhook(WebhookFormat::Slack)).source("weir.toml");
    source.report(&failure(&format!("<!channel> & \"{}\"", "é".repeat(100_000))));
    let message = receiver.next().await;
    let text = message["text"].as_str().unwrap();
    assert!(
        text.contains("[firing] weir.toml: not reloaded: &lt;!channel&gt; &amp; \"éé"),
        "{text}"
    );
    assert!(text.chars().count() < 1_500);
}

#[tokio::test]
async fn alertmanager_takes_an_alert_and_its_resolution() {
    let home = tempfile::tempdir().unwrap();
    let config = "{route: {receiver: nobody}, receivers: [name: nobody]}";
    std::fs::write(home.path().join("config"), config).unwrap();
    let mut alertmanager = program("prometheus-alertmanager");
    alertmanager.current_dir(&home).args(["--config.file=config", "--storage.path=data"]);
    let (_server, url) = start(alertmanager.arg("--cluster.listen-address=")).await;
    let active = async || read(&format!("{url}/api/v2/alerts")).await;

    let monitor = Monitor::new();
    monitor.alert_to(Webhook::new(&url, WebhookFormat::Alertmanager).unwrap());
    let source = monitor.source("weir.toml");
    source.report(&failure("line 3"));
    let alerts: Value = until_it_has("WeirReloadFailed", active).await.parse().unwrap();
    assert_eq!(alerts[0]["labels"]["rule"], "weir.toml");
    assert_eq!(alerts[0]["annotations"]["summary"], "not reloaded: line 3");
    source.report(&EventKind::Reloaded);
    until_it_has("<[]>", async || format!("<{}>", active().await.trim())).await;
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl std::io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn failures_are_logged_and_shown_without_the_url() {
    let log = Log::default();
    let writer = log.clone();
    let logger = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE);
    logger.with_writer(move || writer.clone()).init();
    let read_log = async || String::from_utf8_lossy(&log.0.lock()).into_owned();

    let (monitor, receiver) = (Monitor::new(), Receiver::new([404]).await);
    let not_tls = format!("https://{}/s3cret", receiver.address);
    monitor.alert_to(receiver.webhook(WebhookFormat::Slack));
    monitor.alert_to(Webhook::new(&not_tls, WebhookFormat::Alertmanager).unwrap());
    let source = monitor.source("weir.toml");
    source.report(&failure("line 3"));

    let lost = "1 not delivered to the Slack webhook: it answered 404 Not Found";
    let data_url = format!("{}/?data", serve(monitor.router()).await);
    let data = until_it_has(lost, async || read(&data_url).await).await;
    until_it_has(lost, read_log).await;
    let log = until_it_has("will try the Alertmanager webhook again", read_log).await;
    assert!(!data.contains("s3cret") && !log.contains("s3cret"), "{data}\n{log}");
    assert!(monitor.prometheus().contains("weir_alerts_lost_total 1\n"));
}

#[tokio::test]
async fn a_policy_file_alone_sets_up_alerts_that_outlast_its_reloads() {
    let (home, mut receiver) = (tempfile::tempdir().unwrap(), Receiver::new([]).await);
    let (path, url) = (home.path().join("weir.toml"), receiver.url());
    let write = |open_for: &str| {
        let breaker = format!("name = 'orders'\nconsecutive_failures = 3\nopen_for = '{open_for}'");
        let text = format!("[[circuit_breaker]]\n{breaker}\n[[alert]]\nurl = '{url}'\n");
        std::fs::write(&path, text).unwrap();
    };
    let mut expect = async |status, alert| {
        let post = receiver.next().await;
        assert_eq!([&post["status"], &post["alert"]], [status, alert], "{post}");
        assert!(!post.to_string().contains("s3cret"), "{post}");
        post
    };
    write("1h");
    let app = Router::new().route("/", axum::routing::get(StatusCode::BAD_GATEWAY));
    let app = app.layer(PolicyLayer::watch(&path).unwrap());

    call(&app, "/", 50).await;
    assert_eq!(expect("firing", "breaker_open").await["rule"], "orders");
    write("a while");
    assert!(expect("firing", "reload_failed").await["summary"].to_string().contains("a while"));
    write("2h");
    expect("resolved", "reload_failed").await;
    std::fs::write(&path, format!("[[alert]]\nurl = '{url}'\n")).unwrap();
    expect("resolved", "breaker_open").await;
}

#[tokio::test]
async fn redis_going_away_is_one_alert_for_all_its_rules() {
    let (home, mut receiver) = (tempfile::tempdir().unwrap(), Receiver::new([]).await);
    let socket = home.path().join("redis").display().to_string();
    let rule = |name| format!("[[rate_limit]]\nname = '{name}'\nrate = '9/s'\nshared = 'exact'\n");
    let (rules, url) = (["logins", "searches"].map(rule).concat(), receiver.url());
    let text = format!("[redis]\nurl = 'unix://{socket}'\n{rules}[[alert]]\nurl = '{url}'\n");
    std::fs::write(home.path().join("weir.toml"), text).unwrap();
    let policy = PolicyLayer::watch(home.path().join("weir.toml")).unwrap();
    let monitor = policy.monitor();
    let app = Router::new().route("/", axum::routing::get(())).layer(policy);

    call(&app, "/", 3).await;
    let firing = receiver.next().await;
    assert_eq!([&firing["status"], &firing["alert"]], ["firing", "store_down"]);
    let metrics = async || monitor.prometheus();
    until_it_has(r#"weir_store_up{rule="searches",kind="rate_limit"} 0"#, metrics).await;

    let mut redis = program("redis-server");
    redis.current_dir(&home).args(["--port", "0", "--save", "", "--unixsocket", &socket]);
    let _redis = redis.spawn().unwrap();
    let resolved = receiver.next().await;
    assert_eq!([&resolved["status"], &resolved["alert"]], ["resolved", "store_down"]);
}
