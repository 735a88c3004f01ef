//! `[redis]` and `shared`, against a real server.

use std::fs;

use tower_weir::PolicyLayer;
use tower_weir_testkit::redis_server::RedisServer;
use tower_weir_tests::eventually;

use crate::support::{App, table};

fn policy(redis: &RedisServer, keys: &str) -> String {
    format!("[redis]\nurl = '{}'\ntimeout = '10s'\n{}", redis.url(), table("rate_limit", keys))
}

fn instance(policy: &str) -> App {
    App::behind(policy.parse().unwrap())
}

#[tokio::test]
async fn instances_share_a_count_and_keep_it_over_a_reload() {
    let redis = RedisServer::start("");
    let text = policy(&redis, "name = 'a'; rate = '5/day'; key = 'header:k'; shared = 'exact'");
    let (first, second) = (instance(&text), instance(&text));
    first.expect(&[("/ k=1", 200), ("/ k=1", 200)]).await;
    assert_eq!(second.admitted("/ k=1").await, 3);

    for next in [text.replace("10s", "9s"), text.replace("'5/day'", "'5/day'\nburst = 4")] {
        first.reload(&next);
        first.expect(&[("/ k=1", 429), ("/ k=2", 200)]).await;
    }
    assert_eq!(instance(&text.replace("'a'", "'b'")).admitted("/ k=1").await, 5);
}

#[tokio::test]
async fn leases_keep_to_the_total() {
    let redis = RedisServer::start("");
    let text = policy(&redis, "rate = '20/day'; shared = 'leased'");
    assert_eq!(instance(&text).admitted("/").await, 20);
    assert_eq!(instance(&text).admitted("/").await, 0);
}

#[tokio::test]
async fn a_shared_limit_is_not_charged_for_what_another_refuses() {
    let redis = RedisServer::start("");
    let text = policy(&redis, "rate = '3/day'; shared = 'exact'")
        + &table("rate_limit", "path = '/shared'; rate = '1/day'; shared = 'exact'")
        + &table("rate_limit", "path = '/local'; rate = '0/s'");
    let app = instance(&text);
    app.expect(&[("/shared", 200), ("/shared", 429), ("/local", 429), ("/local", 429)]).await;
    for _ in 0..2 {
        eventually("given back", async || app.status("/").await == 200).await;
    }
    app.expect(&[("/", 429)]).await;
}

#[test]
fn a_file_loads_outside_a_runtime_while_redis_is_down() {
    let mut redis = RedisServer::start("");
    redis.kill();
    let rule = |keys| table("rate_limit", &format!("rate = '4/day'; shared = 'exact'; {keys}"));
    let text = format!("[redis]\nurl = '{}'\ninstances = 2\n", redis.url())
        + &[
            "path = '/local'",
            "path = '/a'; on_outage = 'allow'",
            "path = '/r'; on_outage = 'refuse'",
        ]
        .map(rule)
        .concat();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    let app = App::behind(PolicyLayer::watch(&file).unwrap());
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        assert_eq!([app.admitted("/local").await, app.admitted("/a").await], [2, 100]);
        app.expect(&[("/r", 503)]).await;
    });
}

#[tokio::test]
async fn the_retry_time_covers_every_shared_limit_that_is_used_up() {
    let redis = RedisServer::start("");
    let text = policy(&redis, "rate = '2/10min'; shared = 'exact'")
        + &table("rate_limit", "rate = '2/day'; shared = 'exact'");
    let app = instance(&text);
    app.expect(&[("/", 200), ("/", 200)]).await;
    // The second instance has heard nothing of either count.
    for app in [app, instance(&text)] {
        let refusal = app.send("/").await;
        let seconds: u64 = refusal.headers()["retry-after"].to_str().unwrap().parse().unwrap();
        assert!(seconds > 40_000, "{seconds}");
    }
}

#[tokio::test]
async fn instances_share_a_listed_callers_own_rate() {
    let redis = RedisServer::start("");
    let callers = tempfile::NamedTempFile::new().unwrap();
    fs::write(&callers, "a = '5/month'").unwrap();
    let keys = "rate = '1/day'; key = 'header:k'; shared = 'exact'";
    let text = policy(&redis, &format!("{keys}; callers = '{}'", callers.path().display()));
    instance(&text).expect(&[("/ k=a", 200), ("/ k=a", 200)]).await;
    let second = instance(&text);
    assert_eq!([second.admitted("/ k=a").await, second.admitted("/ k=b").await], [3, 1]);
}
