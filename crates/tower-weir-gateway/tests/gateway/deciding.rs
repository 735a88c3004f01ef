//! `decide` routes, and the manual's recipes for them on real proxies.

use std::net::SocketAddr;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::harness::{Client, Port, Weir, echo, nginx, program};

/// The first block in this language, in the manual's section on deciding.
fn recipe(language: &str) -> &'static str {
    let manual = include_str!("../../../../docs/gateway.md");
    let (_, section) = manual.split_once("## Deciding for another proxy").unwrap();
    let (_, block) = section.split_once(&format!("```{language}\n")).unwrap();
    block.split_once("```").unwrap().0
}

/// The manual's policy with a low rate, and its recipe for a proxy with our addresses in it.
async fn set_up(language: &str) -> (Weir, String) {
    let weir = Weir::run(&recipe("toml").replace("100/s", "2/day")).await;
    let config = recipe(language).replace("127.0.0.1:8080", &weir.address.to_string());
    (weir, config.replace("127.0.0.1:3000", &echo().await["http://".len()..]))
}

async fn assert_is_limited(proxy: SocketAddr) {
    let mut client = Client::connect(proxy).await;
    for _ in 0..2 {
        assert_eq!(client.ask("POST /api/a?b", "", "hi").await.echoed("body"), Some("hi"));
    }
    for forged in [
        "",
        "X-Forwarded-For: 192.0.2.1\r\nX-Forwarded-Uri: /free\r\n",
        "Content-Type: application/grpc\r\n",
    ] {
        let answer = Client::connect(proxy).await.ask("GET //%61pi?\"", forged, "").await;
        assert!(answer.status == 429 && answer.head.contains("Retry-After: "), "{answer:?}");
    }
    assert_eq!(client.get("/free").await.status, 200);
}

#[tokio::test]
async fn the_recipe_for_nginx_works() {
    let ((_weir, config), port) = (set_up("nginx").await, Port::reserve());
    let config = config.replace("listen 80", &format!("listen {}", port.address));
    let folder = TempDir::new().unwrap();
    let _nginx = port.start(&mut nginx(folder.path(), &config)).await;
    assert_is_limited(port.address).await;
}

#[tokio::test]
async fn the_recipe_for_caddy_works() {
    let ((_weir, config), port) = (set_up("caddyfile").await, Port::reserve());
    let site = format!(":{} {{\nbind 127.0.0.1", port.address.port());
    let folder = TempDir::new().unwrap();
    let config = format!("{{\nadmin off\n}}\n{}", config.replace(":80 {", &site));
    std::fs::write(folder.path().join("Caddyfile"), config).unwrap();
    let mut caddy = Command::new(program("caddy"));
    caddy.arg("run").current_dir(&folder).stderr(Stdio::null());
    caddy.envs(["HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"].map(|name| (name, folder.path())));
    let _caddy = port.start(&mut caddy).await;
    assert_is_limited(port.address).await;
}

#[tokio::test]
async fn only_rate_limits_judge_the_request_that_is_described() {
    let weir = Weir::run(
        "trusted_proxies = ['127.0.0.1']
         route = [{ path = '/d', decide = 'forward-auth' }, { path = '/n', decide = 'nginx' }]
         circuit_breaker = [{ name = 'b', force = 'open' }]
         [[rate_limit]]
         name = 'a'
         host = 'api.test'
         method = 'POST'
         rate = '1/day'
         key = ['client-ip', 'query:user']
         fallback = { status = 200, method = 'POST' }",
    )
    .await;
    for (path, method, host, client, user, status) in [
        ("/d", "POST", "api.test", 1, 1, 200),
        ("/d", "POST", "api.test", 1, 1, 429),
        ("/n", "POST", "api.test", 1, 1, 403),
        ("/d", "GET", "api.test", 1, 1, 200),
        ("/d", "POST", "www.test", 1, 1, 200),
        ("/d", "POST", "api.test", 2, 1, 200),
        ("/n", "POST", "api.test", 1, 2, 200),
        ("/n", "POST", "no/host", 1, 1, 400),
    ] {
        let described = format!(
            "X-Forwarded-Method: {method}\r\nX-Forwarded-Host: {host}\r\nContent-Type: application/grpc\r\n\
             X-Forwarded-For: 192.0.2.{client}\r\nX-Forwarded-Uri: /?user={user}\r\n"
        );
        let answer = weir.ask(&format!("GET {path}"), &described, "").await;
        assert_eq!(answer.status, status, "{described}");
    }
}

#[tokio::test]
async fn a_stranger_cannot_spend_another_clients_allowance() {
    let weir = Weir::run(&recipe("toml").replace("\"127.0.0.1\"", "\"10.0.0.1\"")).await;
    let described = "X-Forwarded-For: 192.0.2.1\r\nX-Forwarded-Uri: /api\r\n";
    assert_eq!(weir.ask("GET /decide", described, "").await.status, 400);
    weir.says("add it to `trusted_proxies`").await;
}
