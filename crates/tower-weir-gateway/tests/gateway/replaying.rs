//! `weir replay`.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::net::TcpListener;
use std::process::Output;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::command;

const BY_ADDRESS: &str = "[[rate_limit]]\nname = 'api'\nrate = '2/min'\nkey = 'client-ip'\n";

/// A line of nginx's from 10.0.0.0 plus `client`, `second`s after noon.
fn line(client: u32, second: u32, target: &str, status: u16) -> String {
    let client = std::net::Ipv4Addr::from_bits((10 << 24) + client);
    let time = format!("01/Mar/2026:12:{:02}:{:02} +0000", second / 60, second % 60);
    format!("{client} - - [{time}] \"GET {target} HTTP/1.1\" {status} 5 \"-\" \"curl\"\n")
}

fn run(policy: &str, log: impl AsRef<[u8]>, arguments: &[&str]) -> Output {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("weir.toml"), policy).unwrap();
    fs::write(folder.path().join("access.log"), log).unwrap();
    let mut weir = command();
    weir.args(["replay", "weir.toml"]).args(arguments).current_dir(&folder);
    weir.stdin(File::open(folder.path().join("access.log")).unwrap()).output().unwrap()
}

fn replay(policy: &str, log: impl AsRef<[u8]>) -> Value {
    let output = run(policy, log, &["access.log", "--json"]);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn a_log_is_judged_in_its_own_time_however_it_was_saved() {
    let log = [(1, 0), (1, 90), (1, 1), (2, 1), (1, 2)].map(|(who, at)| line(who, at, "/", 200));
    let log = log.concat();
    let report = replay(BY_ADDRESS, &log);
    assert_eq!((&report["requests"], &report["refused"]), (&json!(5), &json!(1)));
    let top = &report["rules"][0]["top"][0];
    assert_eq!((&top["key"], &top["first_refused_line"]), (&json!("10.0.0.1"), &json!(5)));

    let windows = format!("\u{feff}{}", log.replace('\n', "\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(log.as_bytes()).unwrap();
    for saved in [windows.into_bytes(), utf16, gzip.finish().unwrap()] {
        assert_eq!(replay(BY_ADDRESS, saved), report);
    }
    let text = String::from_utf8(run(BY_ADDRESS, &log, &["-"]).stdout).unwrap();
    assert!(text.contains("refused 1 of 5 requests (20.00%), from 1 of 2 callers"), "{text}");
}

#[test]
fn the_suggested_rates_touch_the_shares_of_callers_that_they_say() {
    let requests = |client| if client < 20 { 30 - client } else { 1 };
    let lines = (0..1000).map(|client| line(client, 0, "/", 200).repeat(requests(client) as usize));
    let log: String = lines.collect();
    let suggestion = &replay(BY_ADDRESS, &log)["rules"][0]["suggestions"][0];
    for (share, callers) in [("one_percent", 10), ("tenth_percent", 1), ("nobody", 0)] {
        let policy = BY_ADDRESS.replace("2/min", suggestion[share].as_str().unwrap());
        assert_eq!(replay(&policy, &log)["rules"][0]["callers_refused"], callers);
    }
}

#[test]
fn rules_follow_statuses_waits_exemptions_and_each_other() {
    let policy = r#"
        exempt = { path = "/healthz" }
        rate_limit = [
            { rate = "1/min", shadow = true },
            { rate = "5/min", skip = { path = "/slow" } },
            { rate = "2/min", path = "/login", count_if = 401 },
            { rate = "1/s", path = "/slow", wait = "2s" },
        ]"#;
    let logins = [200, 200, 401, 401, 401, 401].map(|status| line(1, 0, "/login", status)).concat();
    let others = ["/", "/healthz", "/slow"].map(|path| line(1, 0, path, 200).repeat(4)).concat();
    let report = replay(policy, logins + &others);
    let column = |name| [0, 1, 2, 3].map(|at| report["rules"][at][name].as_u64().unwrap());
    assert_eq!(column("requests"), [14, 10, 6, 4]);
    assert_eq!(column("refused"), [13, 3, 2, 1]);
    assert_eq!(column("delayed"), [0, 0, 0, 2]);
    assert_eq!(report["refused"], 6);
}

#[test]
fn it_says_what_it_could_not_judge_and_contacts_nothing() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let address = listener.local_addr().unwrap();
    let policy = format!(
        r#"
        redis.url = "redis://{address}"
        jwt = {{ jwks = "http://{address}/keys", issuer = "a", audience = "b" }}
        alert = [{{ url = "http://{address}/alerts" }}]
        route = [{{ upstream = "http://{address}", health.path = "/healthz" }}]
        concurrency = [{{ name = "slots", max = 1, shared = true }}]
        rate_limit = [
            {{ name = "shared", rate = "1/min", shared = "exact" }},
            {{ name = "users", rate = "1/min", key = "jwt:sub | client-ip" }},
            {{ name = "site", rate = "1/min", host = "example.com" }},
        ]"#
    );
    let report = replay(&policy, line(1, 0, "/", 200).repeat(3) + "\nnonsense\n");
    assert_eq!(report["rules"][0]["refused"], 2);
    let unjudged = [0, 1, 2].map(|at| report["unjudged_rules"][at]["name"].as_str().unwrap());
    assert_eq!(unjudged, ["users", "site", "slots"]);
    assert_eq!(report["skipped"][0]["first_lines"], json!([5]));
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);

    let output = run(BY_ADDRESS, "nonsense\n", &["access.log"]);
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("line 1: not in weir's"));
}

#[test]
fn a_key_that_may_be_a_secret_is_not_printed() {
    let policy = BY_ADDRESS.replace("client-ip", "query:token");
    let log = line(1, 0, "/?token=hunter2", 200).repeat(3);
    let report = replay(&policy, &log);
    assert_eq!(report["rules"][0]["top"][0]["first_refused_line"], 3);
    assert!(!report.to_string().contains("hunter2"));
}
