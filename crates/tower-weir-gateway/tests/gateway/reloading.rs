//! A file that changes while it is served.

use tower_weir_testkit::redis_server::RedisServer;

use crate::harness::{Scripted, Weir, eventually};

#[tokio::test]
async fn routes_change_while_counts_and_connections_stay() {
    let upstream = Scripted::answering(200, "").await;
    let policy = |version: &str| {
        format!(
            "rate_limit = [{{ name = 'a', prefix = '/limited', rate = '1/day' }}]
             route = [{{ upstream = '{}', response_headers.set.version = '{version}' }}]",
            upstream.url
        )
    };
    let weir = Weir::run(&policy("1")).await;
    let mut client = weir.connect().await;
    assert_eq!(client.get("/limited").await.status, 200);
    weir.rewrite(&policy("2"));
    eventually("it is reloaded", async || {
        let answer = client.get("/").await;
        assert_eq!(answer.status, 200);
        answer.header("version") == Some("2")
    })
    .await;
    assert_eq!((client.get("/limited").await.status, upstream.connections()), (429, 1));
}

#[tokio::test]
async fn a_bad_route_keeps_the_whole_of_the_last_good_file() {
    let weir = Weir::route("respond.body = 'old'").await;
    let closed = "rate_limit = [{ name = 'a', rate = '0/s' }]";
    weir.rewrite(&format!("{closed}\nroute = [{{ mock = 'missing.yaml' }}]"));
    weir.says("missing.yaml").await;
    assert_eq!(weir.get("/").await.body, "old");
    weir.rewrite(closed);
    weir.says("has no `[[route]]`").await;
    assert_eq!(weir.get("/").await.body, "old");

    weir.rewrite(&format!(
        "gateway.response_headers.set.x-all = 1\n{closed}\nroute = [{{ respond = {{}} }}]"
    ));
    eventually("it is reloaded", async || weir.get("/").await.status == 429).await;
    assert_eq!(weir.get("/").await.header("x-all"), Some("1"));
}

#[tokio::test]
async fn a_change_to_redis_leaves_one_store() {
    let redis = RedisServer::start("");
    let policy = |seconds: u32| {
        format!(
            "redis = {{ url = '{}', timeout = '{seconds}s' }}
             rate_limit = [{{ name = 'a', rate = '9/day', shared = 'exact' }}]
             route = [{{ respond.body = 'ok' }}]",
            redis.url()
        )
    };
    let stores = || {
        let clients: String = redis.query("CLIENT LIST");
        let stores = clients.lines().filter(|client| client.contains("cmd=eval"));
        stores.filter_map(|client| client.split(' ').next()).map(String::from).collect::<Vec<_>>()
    };
    let weir = Weir::run(&policy(2)).await;
    let mut client = weir.connect().await;
    assert_eq!(client.get("/").await.status, 200);
    eventually("it connects", async || stores().len() == 1).await;
    let first = stores();
    weir.rewrite(&policy(3));
    eventually("only the new store is connected", async || {
        let now = stores();
        now.len() == 1 && now != first
    })
    .await;
}

#[tokio::test]
async fn a_change_that_needs_a_restart_says_so() {
    let weir = Weir::route("respond.body = 'old'").await;
    weir.rewrite("gateway.threads = 2\nroute = [{ respond.body = 'new' }]");
    weir.says("restart").await;
    assert_eq!(weir.get("/").await.body, "new");
}

#[tokio::test]
async fn an_open_breaker_stays_with_its_route_when_another_is_added() {
    let breaker = "circuit_breaker = [{ name = 'b', consecutive_failures = 1, open_for = '1h' }]";
    let weir = Weir::run(&format!("{breaker}\nroute = [{{ respond.status = 500 }}]")).await;
    assert_eq!(weir.get("/").await.status, 500);
    let added = "{ headers.x-new = 'yes', respond.status = 200 }";
    weir.rewrite(&format!("{breaker}\nroute = [{added}, {{ respond.status = 500 }}]"));
    let new_route = async || weir.ask("GET /", "X-New: yes\r\n", "").await.status == 200;
    eventually("it is reloaded", new_route).await;
    assert_eq!(weir.get("/").await.status, 503);
}
