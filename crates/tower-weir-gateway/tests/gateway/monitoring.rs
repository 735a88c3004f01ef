//! What an operator sees: metrics, the page's data, the access log, and the files for Prometheus.

use std::fs;
use std::net::SocketAddr;
use std::process::{Command, Stdio};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use tonic::service::Routes;
use tower_weir_examples::stock::{BROKEN, Item, StockClient, StockServer, Warehouse};

use crate::harness::{Client, Dead, Port, Scripted, Weir, echo, eventually, program, serve};

const ADMIN: &str = "gateway.admin = '127.0.0.1:0'";
const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy");

async fn read(address: SocketAddr, path: &str) -> String {
    Client::connect(address).await.get(path).await.body
}

async fn admin(weir: &Weir, path: &str) -> String {
    read(weir.address_after("admin page").await, path).await
}

/// The page's data, once it is as wanted.
async fn page_when(weir: &Weir, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
    let mut data = Value::Null;
    eventually(what, async || {
        data = admin(weir, "/?data").await.parse().unwrap();
        holds(&data)
    })
    .await;
    data
}

async fn assert_metrics(weir: &Weir, lines: &[String]) {
    let metrics = admin(weir, "/metrics").await;
    for line in lines {
        assert!(metrics.lines().any(|it| it == line), "no line {line} in:\n{metrics}");
    }
}

fn requests(route: &str, upstream: &str, status: u16, count: usize) -> String {
    format!(
        r#"weir_requests_total{{route="{route}",upstream="{upstream}",status="{status}"}} {count}"#
    )
}

#[tokio::test]
async fn a_dead_upstream_shows_in_metrics_in_an_alert_and_on_the_page() {
    let (dead, pager) = (Dead::new(), Scripted::answering(200, "").await);
    let weir = Weir::run(&format!(
        "{ADMIN}\nalert = [{{ url = '{}' }}]
         route = [{{ name = 'shop', prefix = '/shop', upstream = '{}' }}]",
        pager.url, dead.url
    ))
    .await;
    for n in 0..20 {
        assert_eq!(weir.get(&format!("/shop/{n}")).await.status, 502);
        weir.get(&format!("/elsewhere/{n}")).await;
    }
    assert_metrics(
        &weir,
        &[requests("shop", &dead.url, 502, 20), requests("(no route)", "", 404, 20)],
    )
    .await;
    let data = page_when(&weir, "the route is failing", |data| data["failingCount"] == 1).await;
    let text = data["failing"][0]["condition"]["text"].as_str().unwrap();
    assert!(text.contains("502") && text.contains(&dead.url), "{text}");
    eventually("the pager is called", async || pager.requests() == 1).await;

    weir.rewrite(&format!(
        "{ADMIN}\nalert = [{{ url = '{}' }}]\nroute = [{{ respond = {{}} }}]",
        pager.url
    ));
    eventually("the alert is resolved", async || pager.requests() == 2).await;
    assert!(!admin(&weir, "/metrics").await.contains("shop"));
}

#[tokio::test]
async fn each_upstream_has_its_own_counts_which_a_reload_keeps() {
    let (good, bad) = (Scripted::answering(200, "").await, Scripted::answering(500, "").await);
    let policy = |more: &str| {
        format!(
            "{ADMIN}\n{more}\nrate_limit = [{{ name = 'closed', prefix = '/closed', rate = '0/s' }}]
             route = [{{ name = 'shop', upstream = ['{}', '{}'] }}]",
            good.url, bad.url
        )
    };
    let weir = Weir::run(&policy("")).await;
    for _ in 0..4 {
        assert_eq!(weir.get("/").await.status, 200);
    }
    weir.get("/closed").await;
    weir.rewrite(&policy(
        "gateway.max_connections = 99\nconcurrency = [{ name = 'new', max = 9 }]",
    ));
    let said = "reloaded: added new; restart to apply gateway.max_connections";
    let data = page_when(&weir, said, |data| data["events"].to_string().contains(said)).await;
    assert_eq!(data["needsRestart"], json!(["gateway.max_connections"]));
    assert_eq!(data["routes"][0]["upstreams"].as_array().unwrap().len(), 2);
    let labels = format!(r#"route="shop",upstream="{}""#, bad.url);
    let failed = format!("weir_failed_tries_total{{{labels}}} {}", bad.requests());
    assert_metrics(
        &weir,
        &[requests("shop", &good.url, 200, 4), requests("shop", "", 429, 1), failed],
    )
    .await;
}

#[tokio::test]
async fn the_trouble_of_a_deleted_route_ends() {
    let rest =
        format!("{ADMIN}\ncircuit_breaker = [{{ consecutive_failures = 1, open_for = '1h' }}]");
    let route = |name| format!("{{ name = '{name}', path = '/{name}', respond.status = 500 }}");
    let weir = Weir::run(&format!("{rest}\nroute = [{}, {}]", route("kept"), route("gone"))).await;
    weir.get("/kept").await;
    weir.get("/gone").await;
    let conditions = |data: &Value| data["flagged"][0]["conditions"].as_array().map(Vec::len);
    page_when(&weir, "both are open", |data| conditions(data) == Some(2)).await;
    weir.rewrite(&format!("{rest}\nroute = [{}]", route("kept")));
    let data = page_when(&weir, "one is open", |data| conditions(data) == Some(1)).await;
    assert!(data["events"].to_string().contains("reloaded: removed route gone"), "{data}");
    assert_eq!(weir.get("/kept").await.status, 503);
}

#[tokio::test]
async fn a_request_id_is_made_or_kept_and_is_passed_on_returned_and_logged() {
    let weir = Weir::run(&format!(
        "gateway.access_log = 'json'\ntrusted_proxies = ['127.0.0.1']
         rate_limit = [{{ prefix = '/closed', rate = '0/s' }}]
         route = [{{ name = 'shop', upstream = '{}' }}]",
        echo().await
    ))
    .await;
    let too_long = format!("X-Request-Id: {}\r\n", "x".repeat(201));
    for unfit in ["", "X-Request-Id:\r\n", "X-Request-Id: é\r\n", &too_long] {
        let answer = weir.ask("GET /", unfit, "").await;
        let id = answer.header("x-request-id").unwrap();
        assert_eq!((id.len(), answer.echoed("x-request-id")), (32, Some(id)));
        weir.says(id).await;
    }
    let fields = "X-Request-Id: a\"b\r\nX-Forwarded-For: 203.0.113.7\r\n";
    assert_eq!(weir.ask("GET /closed", fields, "").await.header("x-request-id"), Some("a\"b"));
    let line: Value = weir.says(r#""status":429"#).await.parse().unwrap();
    let logged = ["client", "peer", "route", "request_id"].map(|field| line[field].as_str());
    assert_eq!(logged, ["203.0.113.7", "127.0.0.1", "shop", "a\"b"].map(Some));
    assert!(line["host"].is_string() && line["grpc_status"].is_null(), "{line}");
}

#[tokio::test]
async fn a_grpc_call_is_logged_and_counted_by_its_own_status() {
    let url = serve(Routes::new(StockServer::new(Warehouse)).into_axum_router()).await;
    let route = format!("route = [{{ name = 'stock', upstream = '{url}' }}]");
    let weir = Weir::run(&format!("{ADMIN}\ngateway.access_log = 'json'\n{route}")).await;
    let mut client = StockClient::connect(format!("http://{}", weir.address)).await.unwrap();
    client.check(Item { name: "kettle".into() }).await.unwrap();
    let code = client.check(Item { name: BROKEN.into() }).await.unwrap_err().code() as u8;
    weir.says(r#""grpc_status":0"#).await;
    weir.says(&format!(r#""grpc_status":{code}"#)).await;
    assert_metrics(&weir, &[requests("stock", &url, 200, 1), requests("stock", &url, 503, 1)])
        .await;
}

/// The gateway has every trouble that a test can bring about quickly.
#[tokio::test]
async fn prometheus_runs_the_alert_rules_and_the_dashboards_queries() {
    let dead = Dead::new();
    let policy = format!(
        "{ADMIN}\nredis.url = '{}'\nload_shed = [{{}}]
         circuit_breaker = [{{ prefix = '/broken', consecutive_failures = 1, open_for = '1h' }}]
         rate_limit = [
           {{ prefix = '/closed', rate = '0/s' }},
           {{ prefix = '/shared', rate = '9/s', shared = 'exact' }},
           {{ prefix = '/paced', rate = '2/s', burst = 1, wait = '9s' }},
         ]
         route = [{{ name = 'shop', prefix = '/shop', upstream = '{}' }}, {{ respond.status = 500 }}]",
        dead.url.replace("http", "redis"),
        dead.url,
    );
    let weir = Weir::run(&policy).await;
    weir.rewrite(&format!("gateway.max_connections = 99\n{policy}"));
    weir.says("restart").await;
    weir.rewrite("mistake");

    let (port, target) = (Port::reserve(), weir.address_after("admin page").await);
    let config = format!(
        "global: {{ scrape_interval: 1s, evaluation_interval: 1s }}
rule_files: ['{DEPLOY}/prometheus-alerts.yaml']
scrape_configs: [{{ job_name: weir, static_configs: [targets: ['{target}']] }}]"
    );
    fs::write(weir.folder.path().join("prometheus.yml"), config).unwrap();
    let mut command = Command::new(program("prometheus"));
    command.current_dir(&weir.folder).stderr(Stdio::null());
    command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
    let _prometheus =
        port.start(command.arg(format!("--web.listen-address={}", port.address))).await;

    let dashboard = fs::read_to_string(format!("{DEPLOY}/grafana-dashboard.json")).unwrap();
    let dashboard: Value = dashboard.parse().unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let targets = panels.flat_map(|panel| panel["targets"].as_array().unwrap());
    let of_panels = targets.map(|target| {
        target["expr"]
            .as_str()
            .unwrap()
            .replace("$instance", ".*")
            .replace("$__rate_interval", "1m")
    });
    let alerts = [
        "RouteFailing",
        "UpstreamFailing",
        "BreakerOpen",
        "Refusing",
        "StoreDown",
        "ReloadFailed",
        "RestartNeeded",
    ];
    let of_alerts = alerts.map(|name| format!("ALERTS{{alertname='Weir{name}'}}"));
    // The other two rules' own expressions, with the value that they have when all is well.
    let of_quiet_alerts =
        ["weir_shedding == 0 and weir_enforced == 1", "increase(weir_alerts_lost_total[10m]) == 0"];
    for query in of_panels.chain(of_alerts).chain(of_quiet_alerts.map(String::from)) {
        let path = format!("/api/v1/query?query={}", utf8_percent_encode(&query, NON_ALPHANUMERIC));
        eventually(&format!("{query} has a result"), async || {
            if read(port.address, &path).await.contains(r#""value":["#) {
                return true;
            }
            for path in ["/shop", "/broken", "/closed", "/shared", "/paced"] {
                weir.get(path).await;
            }
            false
        })
        .await;
    }
    let rules = read(port.address, "/api/v1/rules").await;
    assert_eq!(
        rules.matches(r#""health":"ok""#).count(),
        alerts.len() + of_quiet_alerts.len(),
        "{rules}"
    );
}
