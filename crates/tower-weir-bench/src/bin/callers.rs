//! What it costs to know who a caller is: from a verified JWT, and from a `callers` file.
//!
//! An argument picks `jwt` or `file`.

use std::fmt::Write;
use std::fs;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use axum::body::Body;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::header::AUTHORIZATION;
use http::{HeaderValue, Request};
use ring::digest::{SHA256, digest};
use ring::hmac;
use tokio::runtime::Runtime;
use tower::Layer;
use tower_weir::{EventKind, PolicyLayer};
use tower_weir_bench::calls::{Bare, plain, serve};
use tower_weir_bench::table::{self, verdict, whole};
use tower_weir_bench::timing::{side_by_side, wanted};

const SECRET: &str = "a secret of at least thirty-two bytes";
const CLIENTS: usize = 1_000;
const RULE: &str = "[[rate_limit]]\nrate = '100/s'\nburst = 1000000000\n";

fn api_key(number: usize) -> String {
    format!("sk_{number:029}")
}

/// A known token costs the same whatever its algorithm, so padding stands in for a long signature.
fn token(number: usize, padding: usize) -> String {
    let claims =
        format!(r#"{{"sub":"{}","exp":4000000000,"x":"{:padding$}"}}"#, api_key(number), "");
    let parts = [r#"{"alg":"HS256"}"#, &claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part));
    let message = parts.join(".");
    let signature =
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, SECRET.as_bytes()), message.as_bytes());
    format!("Bearer {message}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))
}

/// Requests with both a token and an API key, so that building them costs every contender alike.
fn requests(padding: usize) -> impl Fn(u64) -> Request<Body> + Sync {
    let value = |text: String| HeaderValue::from_static(text.leak());
    let values: Vec<_> =
        (0..CLIENTS).map(|n| (value(token(n, padding)), value(api_key(n)))).collect();
    let name = http::HeaderName::from_static("x-api-key");
    move |number| {
        let (token, key) = values[number as usize % CLIENTS].clone();
        let mut request = plain(number);
        request.headers_mut().insert(AUTHORIZATION, token);
        request.headers_mut().insert(&name, key);
        request
    }
}

/// The nanoseconds that a request takes through `policy`, over a rule with a plain header key.
fn cost_over_header_key(policy: &PolicyLayer, padding: usize) -> f64 {
    let runtime = &Runtime::new().unwrap();
    let requests = &requests(padding);
    let by_header: PolicyLayer = format!("{RULE}key = 'header:x-api-key'").parse().unwrap();
    let [base, measured] = [&by_header, policy].map(|policy| {
        let service = policy.layer(Bare);
        move |thread, count| serve(runtime, &service, requests, thread, count)
    });
    let [base, measured] = side_by_side(1, [&base, &measured]);
    assert_eq!(policy.handle().stats().refused, 0);
    measured - base
}

fn jwt() {
    table::start("a known token of | over a header key: | target");
    for padding in [0, 500] {
        let policy = format!("[jwt]\nsecret = '{SECRET}'\n{RULE}key = 'jwt:sub | client-ip'");
        let policy: PolicyLayer = policy.parse().unwrap();
        let extra = cost_over_header_key(&policy, padding);
        let length = token(0, padding).len();
        println!("| {length} bytes | {extra:.0} ns | under 300 ns, {} |", verdict(extra < 300.0));
    }
}

fn file() {
    table::start(
        "callers | keys: | load: | target | a request, over a header key: | requests during a reload: | the slowest:",
    );
    let plain_line = |number| format!("\"{}\" = \"paid\"", api_key(number));
    let hashed_line = |number: usize| {
        let hash = digest(&SHA256, api_key(number).as_bytes());
        let hex = hash.as_ref().iter().fold(String::new(), |mut hex, byte| {
            write!(hex, "{byte:02x}").unwrap();
            hex
        });
        format!("\"sha256:{hex}\" = \"{}/s\"", 1_000_000 + number % 10_000)
    };
    measure_file("keys, with plans", 100_000, plain_line);
    measure_file("keys, with plans", 1_000_000, plain_line);
    measure_file("hashes, with 10,000 rates", 1_000_000, hashed_line);
}

fn measure_file(case: &str, keys: usize, line: impl Fn(usize) -> String) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("callers.toml");
    let text: String = (0..keys).map(|number| line(number) + "\n").collect();
    fs::write(&path, &text).unwrap();
    let policy = format!(
        "{RULE}key = 'header:x-api-key'\ncallers = '{}'\n\
         [[rate_limit.plan]]\nname = 'paid'\nrate = '100/s'\nburst = 1000000000",
        path.display()
    );
    let (reloaded, reloads) = mpsc::channel();
    let builder = PolicyLayer::builder().on_event(move |event| {
        if let EventKind::Reloaded = event.kind {
            reloaded.send(()).unwrap();
        }
    });

    let started = Instant::now();
    let policy = builder.parse(&policy).unwrap();
    let load = started.elapsed().as_secs_f64();
    let extra = cost_over_header_key(&policy, 0);

    fs::write(&path, text + "# changed").unwrap();
    let (runtime, service, requests) = (Runtime::new().unwrap(), policy.layer(Bare), requests(0));
    let (mut served, mut slowest) = (0.0, Duration::ZERO);
    while reloads.try_recv().is_err() {
        let started = Instant::now();
        serve(&runtime, &service, &requests, 0, 1);
        slowest = slowest.max(started.elapsed());
        served += 1.0;
    }
    println!(
        "| {case} | {} | {load:.2} s | 2 s, {} | {extra:.0} ns | {} | {slowest:.1?} |",
        whole(keys as f64),
        verdict(load <= 2.0),
        whole(served)
    );
}

fn main() {
    let parts = [("jwt", jwt as fn()), ("file", file)];
    parts.into_iter().filter(|(name, _)| wanted(name)).for_each(|(_, run)| run());
}
