//! The operator's commands, against running gateways.

use serde_json::Value;
use tower_weir_testkit::redis_server::RedisServer;

use crate::harness::{Weir, command, eventually};

const POLICY: &str = "gateway.admin = '127.0.0.1:0'
    gateway.admin_token = 'the-token'
    gateway.access_log = 'json'
    trusted_proxies = ['127.0.0.1']
    route = [{ path = '/decide', decide = 'forward-auth' }, { respond = { status = 200 } }]
    [[rate_limit]]
    name = 'api'
    rate = '2/day'
    key = 'header:x-key'
    ban = { after = 3, within = '1h', for = '1h' }";

/// Whether the command succeeded, and all that it printed.
async fn run(weir: &Weir, token: &str, words: &str) -> (bool, String) {
    let admin = weir.address_after("the admin page is at").await.to_string();
    let mut command = command();
    command.args(words.split(' ')).args(["--admin", &admin]).env("WEIR_ADMIN_TOKEN", token);
    let output = command.output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

async fn operate(weir: &Weir, words: &str) -> String {
    let (succeeded, output) = run(weir, "the-token", words).await;
    assert!(succeeded, "{output}");
    output
}

async fn status(weir: &Weir, path: &str, key: &str) -> u16 {
    let headers = format!("X-Key: {key}\r\nX-Forwarded-Uri: /\r\nX-Forwarded-For: 192.0.2.1\r\n");
    weir.ask(&format!("GET {path}"), &headers, "").await.status
}

#[tokio::test]
async fn an_operator_finds_a_banned_caller_and_lets_it_back_in() {
    let weir = Weir::run(POLICY).await;
    for expected in [200, 200, 429, 429, 429] {
        assert_eq!(status(&weir, "/decide", "s3cret").await, expected);
    }
    let top = operate(&weir, "top").await;
    let fingerprint = top.split_whitespace().find(|word| word.starts_with("fp-")).unwrap();
    assert!(top.contains("3  100%") && top.contains("(banned)"), "{top}");
    weir.says(&format!("banned {fingerprint} for 3600s")).await;
    weir.says(&format!(r#""key":"{fingerprint}""#)).await;
    assert!(operate(&weir, "usage api s3cret").await.contains("2/day: 2 of 2 used"));

    let (succeeded, output) = run(&weir, "", "reset api s3cret").await;
    assert!(!succeeded && output.contains("set WEIR_ADMIN_TOKEN"), "{output}");
    assert!(operate(&weir, &format!("reset api {fingerprint}")).await.contains("blocked for"));
    assert_eq!(status(&weir, "/decide", "s3cret").await, 429);
    operate(&weir, "unblock api s3cret").await;
    assert_eq!(status(&weir, "/decide", "s3cret").await, 200);
    weir.says(&format!("an operator unblocked {fingerprint}")).await;
    assert!(!weir.has_said("s3cret"));
}

#[tokio::test]
async fn one_command_blocks_on_every_instance_and_each_shows_the_others_version() {
    let redis = RedisServer::start("");
    let policy =
        format!("redis.url = '{}'\nredis.timeout = '10s'\n{POLICY}\nshared = 'exact'", redis.url());
    let (first, second) = (Weir::run(&policy).await, Weir::run(&format!("{policy} # new")).await);
    operate(&first, "block api ann --for 10m").await;
    eventually("the second hears of both", async || {
        let top: Value = serde_json::from_str(&operate(&second, "top --json").await).unwrap();
        let instances = top["instances"].as_array().unwrap();
        top["rules"][0]["blocks"] == 1
            && matches!(&instances[..], [own, other] if own["version"] != other["version"])
    })
    .await;
    assert_eq!((status(&second, "/", "ann").await, status(&second, "/", "bob").await), (429, 200));
}

#[tokio::test]
async fn the_access_log_names_the_caller_and_plan_in_shadow_mode() {
    let plan = "plan = [{ name = 'free', keys = ['ann'], rate = '1/day' }]";
    let weir = Weir::run(&format!("{POLICY}\nshadow = true\n{plan}")).await;
    assert_eq!((status(&weir, "/", "ann").await, status(&weir, "/", "ann").await), (200, 200));
    let line = weir.says(r#""would_refuse":"api""#).await;
    assert!(line.contains(r#""plan":"free""#) && line.contains(r#""key":"fp-"#), "{line}");
}
