//! `weir proxy`, `weir check`, and what the commands say.

use std::process::Stdio;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::harness::{Client, PATIENCE, Scripted, Weir, command, echo};

/// The exit code, and all that it printed.
fn finish(arguments: &[&str], policy: &str) -> (i32, String) {
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("weir.toml"), policy).unwrap();
    let mut weir = command();
    weir.args(arguments).current_dir(&folder).stdout(Stdio::piped()).stderr(Stdio::piped());
    let (mut weir, started) = (weir.spawn().unwrap(), Instant::now());
    while weir.try_wait().unwrap().is_none() && started.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_millis(5));
    }
    let _ = weir.kill();
    let output = weir.wait_with_output().unwrap();
    (
        output.status.code().expect("it ends"),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

async fn proxy(arguments: &[&str]) -> Weir {
    let mut weir = command();
    weir.args(["proxy", "--listen", "0"]).args(arguments);
    Weir::start(TempDir::new().unwrap(), weir).await
}

#[tokio::test]
async fn proxy_needs_no_file_and_takes_a_rate() {
    let weir = proxy(&[&echo().await, "--rate", "2/day"]).await;
    assert!(weir.address.ip().is_loopback());
    for status in [200, 200, 429] {
        assert_eq!(weir.get("/").await.status, status);
    }
}

#[tokio::test]
async fn the_admin_page_has_its_own_address() {
    let (a, b) = (Scripted::answering(404, "").await, Scripted::answering(404, "").await);
    let weir = proxy(&[&a.url, &b.url, "--admin", "0"]).await;
    assert_eq!(weir.get("/metrics").await.status, 404);
    let mut admin = Client::connect(weir.address_after("admin page").await).await;
    assert_eq!(admin.get("/healthz").await.status, 200);
    assert!(admin.get("/").await.body.contains("<html"));
    let metrics = admin.get("/metrics").await.body;
    assert!(metrics.contains("load_shed") && metrics.contains(&b.url), "{metrics}");
}

#[tokio::test]
async fn the_access_log_has_a_line_for_each_request_and_no_query() {
    let upstream = Scripted::answering(201, "four").await;
    let weir = proxy(&[&upstream.url, "--access-log", "json", "--rate", "1/day"]).await;
    weir.get("/a\"b\\?token=secret").await;
    weir.get("/second").await;
    let line: serde_json::Value = weir.says(r#""bytes":4"#).await.parse().unwrap();
    assert_eq!((&line["path"], &line["bytes"]), (&"/a\"b\\".into(), &4.into()));
    assert_eq!(line["upstream"], upstream.url);
    assert!(weir.says("/second").await.contains(r#""refused_by":"rate""#));

    let weir = proxy(&[&upstream.url, "--access-log", "text"]).await;
    weir.get("/pets?token=secret").await;
    weir.says("127.0.0.1 GET \"/pets\" HTTP/1.1 201 4B").await;
}

#[test]
fn a_bad_argument_or_a_taken_port_is_named() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    for (arguments, cause) in [
        (["proxy", "ftp://a", "--listen", "0"], "\"ftp\""),
        (["proxy", &address, "--rate", "100"], "100/s"),
        (["proxy", &address, "--listen", &address], &format!("cannot listen on {address}")),
    ] {
        let (code, said) = finish(&arguments, "");
        assert!(code == 1 && said.contains(cause), "{said}");
    }
}

#[test]
fn check_names_the_line_and_the_cause() {
    let upstream = "upstream = 'https://a'";
    for (route, line, cause) in [
        ("upstrem = 'http://a'", 3, "`upstream`"),
        ("prefix = '/a'", 2, "exactly one of"),
        ("upstream = 'http://a'\nrespond.status = 200", 2, "exactly one of"),
        ("respond.status = 200\ntimeout = '1s'", 4, "only a route with an `upstream`"),
        ("upstream = 'http://a'\nstrip_prefix = true", 4, "`prefix`"),
        ("upstream = 'http://a'\nprefix = '/a'\nrewrite_prefix = 'b?c'", 5, "a path such as"),
        ("upstream = 'http://a'\nfallback = {}", 4, "exactly one of"),
        ("upstream = 'http://a'\nrequest_headers.set.content-length = 1", 4, "itself"),
        (&format!("{upstream}\ntimeout = '0s'"), 4, "every request"),
        (&format!("{upstream}\nca = 'missing.pem'"), 4, "missing.pem"),
        (&format!("{upstream}\nca = 'weir.toml'"), 4, "no PEM certificate"),
        ("decide = 'nginx'\nbuffer_body = '1MiB'", 4, "no body"),
        ("decide = 'nginx'\nupstream = 'http://a'", 2, "exactly one of"),
        (&format!("{upstream}\nbuffer_body = '1GiB'"), 4, "256MiB"),
        (&format!("{upstream}\nmax_body_size = 0"), 4, "leave the key out"),
        (&format!("{upstream}\nhealth.every = '1s'"), 4, "`path`"),
        (&format!("{upstream}\nhealth.path = 'healthz'"), 4, "not a path"),
        (&format!("name = 'a'\n{upstream}\n[[route]]\nname = 'a'\n{upstream}"), 6, "line 2"),
        ("mock = 'missing.yaml'", 3, "missing.yaml"),
        ("respond.status = 200\n[gateway]\ntls = { cert = 'c.pem', key = 'k.pem' }", 5, "c.pem"),
        ("respond.status = 200\n[[rate_limit]]\nname = 'a'\nrate = '100'", 6, "100/s"),
    ] {
        for verb in ["check", "run"] {
            let (code, said) = finish(&[verb], &format!("\n[[route]]\n{route}"));
            let place = format!("weir.toml:{line}:");
            assert!(code == 1 && said.contains(&place) && said.contains(cause), "{route}\n{said}");
        }
    }
}

#[test]
fn check_reports_routes_that_can_never_match() {
    let route = |keys| format!("[[route]]\n{keys}\nrespond.status = 200\n");
    let (code, said) = finish(&["check"], &(route("prefix = '/a'") + &route("path = '/a/{id}'")));
    assert!(code == 1 && said.contains("weir.toml:4:") && said.contains("line 1"), "{said}");
    for first in ["path = '/a/b'", "share = 0.5", "method = 'GET'"] {
        let (code, said) = finish(&["check"], &(route(first) + &route("prefix = '/a'")));
        assert_eq!((code, &*said), (0, "weir.toml is valid\n"));
    }
}

#[test]
fn a_file_without_routes_is_valid_but_cannot_be_run() {
    let rules = "[[concurrency]]\nname = 'a'\nmax = 1";
    assert_eq!(finish(&["check"], rules).0, 0);
    assert!(matches!(finish(&["run"], rules), (1, said) if said.contains("[[route]]")));
}

#[tokio::test]
async fn init_writes_a_policy_that_works_and_overwrites_nothing() {
    let (folder, upstream) = (TempDir::new().unwrap(), echo().await);
    let init = |url| command().args(["init", "--upstream", url]).current_dir(&folder).output();
    assert!(init(&upstream).unwrap().status.success());
    assert!(!init("http://127.0.0.1:1").unwrap().status.success());
    let file = folder.path().join("weir.toml");
    let policy = std::fs::read_to_string(&file).unwrap();
    // Its keys that are commented out must be sound too.
    let is_key = |line: &&str| line.split(' ').nth(1) == Some("=");
    let uncommented =
        policy.lines().map(|line| line.strip_prefix("# ").filter(is_key).unwrap_or(line));
    assert_eq!(
        finish(&["check"], &Vec::from_iter(uncommented).join("\n")).1,
        "weir.toml is valid\n"
    );

    std::fs::write(&file, policy.replace(":8080", ":0").replace(":9901", ":0")).unwrap();
    let mut weir = command();
    weir.arg("run").current_dir(&folder).env("RUST_LOG", "tower_weir=debug");
    let weir = Weir::start(folder, weir).await;
    assert_eq!(weir.get("/a").await.echoed_line(), "GET /a");
    weir.says(r#"path="/a" route="app""#).await;
}

#[test]
fn check_reads_api_descriptions() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("api.YML");
    let check = |description: &str| {
        std::fs::write(&file, description).unwrap();
        finish(&["check", file.to_str().unwrap()], "")
    };
    assert!(matches!(check(crate::mocks::PETS), (0, said) if said.contains("is valid")));
    let flawed = crate::mocks::PETS.replace("example: [rex]", "schema: { $ref: '#/nowhere' }");
    assert!(check(&flawed).1.contains("nowhere"));
    assert!(matches!(check("paths: [\n"), (1, said) if said.contains("api.YML")));
}

#[test]
fn completions_know_the_commands() {
    for shell in ["bash", "zsh", "fish"] {
        let output = command().args(["completions", shell]).output().unwrap();
        assert!(String::from_utf8(output.stdout).unwrap().contains("access-log"), "{shell}");
    }
}
