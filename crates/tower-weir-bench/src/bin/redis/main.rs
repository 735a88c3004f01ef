//! Shared limits beside the usual design, on a Redis that this starts.
//!
//! Arguments pick among `keys`, `speed`, `threads`, `distance` and `fleet`. With none, all run.

mod contender;
mod delay;
mod load;

use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tower_weir::{Limit, Rate};
use tower_weir_bench::table::{self, rough};
use tower_weir_testkit::redis_server::RedisServer;

use crate::contender::{Contender, Design};
use crate::load::{Load, Measured};

const ROUNDS: usize = 3;
const MANY: usize = 512;
const KEYS: u64 = 100_000;
/// Limits that admit everything, and keep each key in Redis for the whole run.
const ROOMY: Rate = Rate::per_minute(3_000_000_000);
const BUCKET: Limit = Limit::token_bucket(ROOMY);
/// How many times the usual design's decisions exact mode should make over many keys.
const TARGET: f64 = 2.0;

fn main() {
    let chosen: Vec<_> = std::env::args().skip(1).collect();
    for (name, run) in [
        ("keys", many_keys as fn()),
        ("speed", speed),
        ("threads", threads),
        ("distance", distance),
        ("fleet", fleet),
    ] {
        if chosen.is_empty() || chosen.iter().any(|chosen| chosen == name) {
            run();
        }
    }
}

fn runtime(threads: usize) -> Runtime {
    let mut builder = match threads {
        1 => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    builder.worker_threads(threads).enable_all().build().expect("a runtime")
}

type Case = (&'static str, Design, Load);

const CASES: [Case; 6] = [
    ("exact, one hot key", Design::Exact(BUCKET), Load::new(MANY, 1)),
    ("exact, 100,000 keys", Design::Exact(BUCKET), Load::new(MANY, KEYS)),
    ("exact, one request at a time", Design::Exact(BUCKET), Load::new(1, 1)),
    ("leased, one hot key, the decision alone", Design::LeasedAlone(BUCKET), Load::new(MANY, 1)),
    ("leased, one hot key, with the HTTP service", Design::Leased(BUCKET), Load::new(MANY, 1)),
    ("leased, 1,000 keys, the decision alone", Design::LeasedAlone(BUCKET), Load::new(MANY, 1_000)),
];

/// Exact mode where batching helps least, beside the usual design and the peers.
fn many_keys() {
    let server = RedisServer::start("");
    let runtime = runtime(1);
    let designs = [
        ("token bucket", Design::Exact(BUCKET)),
        ("leaky bucket", Design::Exact(Limit::leaky_bucket(ROOMY).delay(1_000_000))),
        ("fixed window", Design::Exact(Limit::fixed_window(ROOMY))),
        ("calendar month", Design::Exact(Limit::calendar_month(ROOMY.count()))),
        ("sliding window", Design::Exact(Limit::sliding_window(ROOMY))),
    ];
    let columns = "usual: | this: | ratio: | ratio by Redis's processor time: | target";
    table::start(&format!("decisions a second, 100,000 keys | {columns}"));
    for (name, design) in designs {
        let load = Load::new(MANY, KEYS);
        let (usual, this) = middle_round(&runtime, &server, &server.url(), design, load);
        let ratio = this.per_second / usual.per_second;
        let by_time = ratio * usual.cores_used / this.cores_used;
        let target = match design {
            Design::Exact(_) => format!("{TARGET}, {}", table::verdict(ratio >= TARGET)),
            _ => String::new(),
        };
        let [usual, this] = [usual, this].map(|it| rough(it.per_second));
        println!("| {name} | {usual} | {this} | {ratio:.2} | {by_time:.2} | {target} |");
    }
}

fn speed() {
    let server = RedisServer::start("");
    let sliding = Design::Exact(Limit::sliding_window(ROOMY));
    let windows = [
        ("exact, one hot key, sliding window", sliding, Load::new(MANY, 1)),
        ("exact, one request at a time, sliding window", sliding, Load::new(1, 1)),
    ];
    compare("on loopback", &runtime(1), &server, &server.url(), &[&CASES[..], &windows].concat());
}

fn threads() {
    let server = RedisServer::start("");
    compare("on two threads", &runtime(2), &server, &server.url(), &CASES[..4]);
}

fn distance() {
    let server = RedisServer::start("");
    for added in [1, 20].map(Duration::from_millis) {
        let title = format!("with {added:?} of added round trip");
        compare(&title, &runtime(1), &server, &delay::proxy(server.port(), added), &CASES[..4]);
    }
}

/// The round with the middle ratio. In a round, the usual design runs and then this one.
fn middle_round(
    runtime: &Runtime,
    server: &RedisServer,
    url: &str,
    design: Design,
    load: Load,
) -> (Measured, Measured) {
    let measure = |design| {
        runtime.block_on(async {
            let contender = Contender::connect(design, url, 1).await;
            load.run(&[contender], std::slice::from_ref(server)).await
        })
    };
    let mut rounds = Vec::from([(); ROUNDS].map(|()| (measure(Design::Usual), measure(design))));
    let ratio = |(usual, ours): &(Measured, Measured)| ours.per_second / usual.per_second;
    rounds.sort_by(|a, b| ratio(a).total_cmp(&ratio(b)));
    rounds.swap_remove(ROUNDS / 2)
}

fn compare(title: &str, runtime: &Runtime, server: &RedisServer, url: &str, cases: &[Case]) {
    let columns = "usual: | tower-weir: | ratio: | usual / our latency: | decisions a call:";
    table::start(&format!("decisions a second, {title} | {columns}"));
    for &(name, design, load) in cases {
        let (usual, ours) = &middle_round(runtime, server, url, design, load);
        let [usual_latency, latency] =
            [usual, ours].map(|it| Duration::from_secs_f64(load.in_flight as f64 / it.per_second));
        println!(
            "| {name} | {} | {} | {:.1} | {usual_latency:.1?} / {latency:.1?} | {} |",
            rough(usual.per_second),
            rough(ours.per_second),
            ours.per_second / usual.per_second,
            rough(ours.per_call),
        );
    }
}

/// What many instances cost the servers. They all run in this process, so only the servers' own
/// processor time means anything.
fn fleet() {
    const IN_FLIGHT: usize = 4_000;
    let (single, cluster, runtime) = ([RedisServer::start("")], RedisServer::cluster(), runtime(1));
    println!("\nDecisions for a second of Redis's processor time, {IN_FLIGHT} requests in flight");
    let ours = "exact, 100,000 keys: | exact, one key: | leased, one key: | load when idle:";
    table::start(&format!("servers | instances: | usual: | {ours}"));
    for (name, servers) in [("one", &single[..]), ("Cluster of three", &cluster)] {
        for instances in [10, 100, 1_000] {
            let measure = |design, in_flight, keys| {
                runtime.block_on(async {
                    let mut fleet = Vec::new();
                    for _ in 0..instances {
                        fleet.push(Contender::connect(design, &servers[0].url(), instances).await);
                    }
                    Load::new(in_flight, keys).run(&fleet, servers).await
                })
            };
            let carried = |design, keys| {
                let measured = measure(design, IN_FLIGHT, keys);
                rough(measured.per_second / measured.cores_used)
            };
            let usual = if servers.len() == 1 { carried(Design::Usual, KEYS) } else { "".into() };
            let (exact, leased) = (Design::Exact(BUCKET), Design::Leased(BUCKET));
            let ours = [carried(exact, KEYS), carried(exact, 1), carried(leased, 1)].join(" | ");
            let idle = 100.0 * measure(exact, 0, 1).cores_used;
            println!("| {name} | {instances} | {usual} | {ours} | {idle:.1}% |");
        }
    }
}
