use std::time::Duration;

use axum::Router;
use axum::routing::get;
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::io::AsyncWriteExt;
use tower_weir::{
    CircuitBreakerLayer, ConcurrencyLayer, EventKind, LoadShedLayer, Monitor, Rate, RateLimitLayer,
    key,
};
use tower_weir_tests::{handler, serve, status, until};

use crate::support::{assert_has, call, drive, limit, program, read, start, until_it_has};

#[tokio::test]
async fn counts_and_gauges_are_current_when_scraped() {
    let layer = ConcurrencyLayer::builder(1).queue(1).name("api").build().unwrap();
    let monitor = Monitor::new();
    monitor.watch(&layer);
    drive(&layer, 3).await;
    let app = Router::new().route("/", get(std::future::pending::<()>)).layer(layer.clone());
    for _ in 0..2 {
        let app = app.clone();
        tokio::spawn(async move { call(&app, "/", 1).await });
    }
    until_it_has(r#"weir_queued{rule="api",kind="concurrency"} 1"#, async || monitor.prometheus())
        .await;
    drive(&layer, 2).await;

    assert_has(
        &monitor.prometheus(),
        &[
            r#"weir_admitted_total{rule="api",kind="concurrency"} 4"#,
            r#"weir_refused_total{rule="api",kind="concurrency",reason="queue_full"} 2"#,
            r#"weir_refused_total{rule="api",kind="concurrency",reason="waited_too_long"} 0"#,
            r#"weir_delayed_total{rule="api",kind="concurrency"} 1"#,
            r#"weir_in_flight{rule="api",kind="concurrency"} 1"#,
            r#"weir_limit{rule="api",kind="concurrency"} 1"#,
            r#"weir_latency_seconds_bucket{rule="api",kind="concurrency",le="+Inf"} 3"#,
            r#"weir_latency_seconds_count{rule="api",kind="concurrency"} 3"#,
        ],
    );
}

#[tokio::test]
async fn shadow_mode_is_counted_apart() {
    let layer = ConcurrencyLayer::builder(0).name("trial").shadow(true).build().unwrap();
    let monitor = Monitor::new();
    monitor.watch(&layer);
    drive(&layer, 5).await;
    assert_has(
        &monitor.prometheus(),
        &[
            r#"weir_would_refuse_total{rule="trial",kind="concurrency"} 5"#,
            r#"weir_refused_total{rule="trial",kind="concurrency",reason="at_capacity"} 0"#,
            r#"weir_enforced{rule="trial",kind="concurrency"} 0"#,
        ],
    );
}

#[tokio::test]
async fn mistakes_in_a_keys_set_up_are_counted() {
    let key = key::header("x-key").and(key::client_ip());
    let layer = RateLimitLayer::builder(Rate::per_day(9)).key(key).name("api").build().unwrap();
    let service = tower::Layer::layer(&layer, handler());
    status(&service, tower_weir_tests::get("/", &[("x-forwarded-for", "203.0.113.7")])).await;
    status(&service, tower_weir_tests::get("/", &[])).await;
    assert_has(
        &Monitor::new().watch(&layer).prometheus(),
        &[
            r#"weir_missing_key_total{rule="api",kind="rate_limit"} 2"#,
            r#"weir_unlisted_proxy_total{rule="api",kind="rate_limit"} 1"#,
        ],
    );
}

#[test]
fn each_layer_has_its_own_series_once() {
    let (first, second) = (ConcurrencyLayer::new(1), ConcurrencyLayer::new(2));
    let text = Monitor::new().watch(&first).watch(&second).watch(first.handle()).prometheus();
    assert_eq!(
        Vec::from_iter(text.lines().filter(|line| line.starts_with("weir_limit"))),
        [
            r#"weir_limit{rule="concurrency",kind="concurrency"} 1"#,
            r#"weir_limit{rule="concurrency-2",kind="concurrency"} 2"#,
        ]
    );
}

#[tokio::test]
async fn series_follow_the_rules_of_a_source() {
    let monitor = Monitor::new();
    let source = monitor.source("weir.toml");
    let (kept, removed) = (limit("kept", 1), limit("removed", 1));
    source.replace([(&kept).into(), (&removed).into()], []);
    drive(&kept, 2).await;
    let successor = ConcurrencyLayer::builder(7).replacing(&kept.handle()).build().unwrap();
    source.replace([(&successor).into()], []);

    let text = monitor.prometheus();
    assert_has(
        &text,
        &[
            r#"weir_admitted_total{rule="kept",kind="concurrency"} 2"#,
            r#"weir_limit{rule="kept",kind="concurrency"} 7"#,
        ],
    );
    assert!(!text.contains("removed"));
    drop(source);
    assert!(!monitor.prometheus().contains("kept"));
}

#[tokio::test]
async fn promtool_finds_no_fault() {
    let monitor = Monitor::new();
    let odd = limit("a {b}, c='d' # e", 1);
    monitor
        .watch(&odd)
        .watch(&LoadShedLayer::new())
        .watch(&CircuitBreakerLayer::new())
        .watch(&RateLimitLayer::new(Rate::per_day(1)));
    drive(&odd, 3).await;
    let source = monitor.source("C:\\new \"wéir\"\n.toml");
    source.report(&EventKind::ReloadFailed { cause: "line 1".into() });

    let mut promtool = program("promtool").args(["check", "metrics"]).spawn().unwrap();
    promtool.stdin.take().unwrap().write_all(monitor.prometheus().as_bytes()).await.unwrap();
    let output = promtool.wait_with_output().await.unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[tokio::test]
async fn prometheus_scrapes_and_queries_it() {
    let (monitor, closed, open) = (Monitor::new(), limit("closed", 0), limit("open", 1));
    monitor.watch(&closed).watch(&open);
    drive(&closed, 42).await;
    let slow = get(|| tokio::time::sleep(Duration::from_millis(30)));
    call(&Router::new().route("/", slow).layer(open), "/", 3).await;
    let target = serve(monitor.router()).await.replace("http://", "");

    let home = tempfile::tempdir().unwrap();
    let job =
        format!("{{job_name: weir, scrape_interval: 1s, static_configs: [targets: ['{target}']]}}");
    std::fs::write(home.path().join("config"), format!("scrape_configs: [{job}]")).unwrap();
    let mut prometheus = program("prometheus");
    prometheus.current_dir(&home).args(["--config.file=config", "--storage.tsdb.path=data"]);
    let (_server, url) = start(&mut prometheus).await;
    let query = async |query| read(&format!("{url}/api/v1/query?query={query}")).await;

    until_it_has(r#","42"]"#, async || query("sum(weir_refused_total)").await).await;
    let slower = query("histogram_quantile(0.5,weir_latency_seconds_bucket)%3E0.025").await;
    assert!(slower.contains(r#""rule":"open""#), "{slower}");
}

#[tokio::test]
async fn exporters_of_both_versions_of_the_metrics_facade_get_the_same_series() {
    let current = PrometheusBuilder::new().with_recommended_naming(true);
    let current = current.install_recorder().unwrap();
    let older = metrics_exporter_0_18::PrometheusBuilder::new().install_recorder().unwrap();
    let (monitor, layer) = (Monitor::new(), limit("exported", 3));
    let source = monitor.source("exported");
    source.replace([(&layer).into()], []);
    drive(&layer, 5).await;
    layer.handle().set_refuse_share(1.0).unwrap();
    drive(&layer, 2).await;

    let text = monitor.prometheus();
    let ours = text.lines().filter(|line| line.contains("exported") && !line.contains("_sum"));
    assert!(ours.clone().count() > 30);
    let has_all = |text: String| ours.clone().all(|line| text.lines().any(|it| it == line));
    until("both have every series", || has_all(current.render()) && has_all(older.render())).await;
    source.replace([], []);
    let unknown = r#"weir_limit{rule="exported",kind="concurrency"} NaN"#;
    until_it_has(unknown, async || current.render()).await;

    let returned = limit("exported", 3);
    source.replace([(&returned).into()], []);
    drive(&returned, 2).await;
    let in_all = r#"weir_admitted_total{rule="exported",kind="concurrency"} 7"#;
    until_it_has(in_all, async || current.render()).await;
}
