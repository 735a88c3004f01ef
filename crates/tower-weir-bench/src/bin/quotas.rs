//! What quotas cost: a limit for each customer, an idle rule, and how far streams overshoot.

use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use axum::body::Body;
use futures_util::future::join_all;
use http::Request;
use tokio::runtime::Runtime;
use tower::Layer;
use tower_weir::{Limit, Limits, Rate, RateLimitLayer, key};
use tower_weir_bench::calls::{Bare, serve};
use tower_weir_bench::table;
use tower_weir_bench::timing::side_by_side;

const CUSTOMERS: u64 = 100_000;
const IDLE_RULES: usize = 10_000;
/// No customer runs out, and none goes idle and is forgotten.
const QUOTA: u64 = 1_000_000;
const MAX_BYTES: f64 = 100.0;
const MAX_EXTRA_NANOS: f64 = 30.0;
const MAX_IDLE_BYTES: f64 = 2_000.0;

#[derive(Clone, Hash)]
struct Customer(u64);

/// A name, and the limits for a quota.
type Kind = (&'static str, fn(u64) -> Limits);

const KINDS: [Kind; 3] = [
    ("token bucket", |quota| Limit::token_bucket(Rate::per_day(quota / 1_000)).burst(quota).into()),
    ("calendar month", |quota| Limit::calendar_month(quota).into()),
    ("both", |quota| [Rate::per_day(quota).into(), Limit::calendar_month(quota)].into()),
];

fn from_a_customer(number: u64) -> Request<Body> {
    let mut request = Request::new(Body::empty());
    request.extensions_mut().insert(Customer(number % CUSTOMERS));
    request
}

fn one_for_all(limits: Limits) -> RateLimitLayer {
    RateLimitLayer::builder(limits).key(key::extension::<Customer>()).build().unwrap()
}

/// No two customers have the same limit.
fn one_each(limits: fn(u64) -> Limits) -> RateLimitLayer {
    RateLimitLayer::builder(Rate::per_second(0))
        .key(key::extension::<Customer>())
        .limit_from(move |request| Some(limits(QUOTA + request.extensions.get::<Customer>()?.0)))
        .build()
        .unwrap()
}

/// Runs in a process of its own, so that no freed memory is reused.
fn print_bytes(runtime: &Runtime, case: &str) {
    let resident = || memory_stats::memory_stats().expect("no memory statistics").physical_mem;
    let layer = KINDS.iter().find(|(name, _)| *name == case).map(|&(_, limits)| one_each(limits));
    let warm = one_each(KINDS[0].1);
    serve(runtime, &warm.layer(Bare), &from_a_customer, 0, 10);
    let before = resident();
    if let Some(layer) = layer {
        serve(runtime, &layer.layer(Bare), &from_a_customer, 0, CUSTOMERS);
        print!("{}", (resident() - before) as f64 / CUSTOMERS as f64);
    } else {
        let rules = Vec::from_iter((0..IDLE_RULES).map(|_| one_for_all(KINDS[0].1(QUOTA))));
        print!("{}", (resident() - before) as f64 / rules.len() as f64);
    }
}

fn bytes(case: &str) -> f64 {
    let output = Command::new(std::env::current_exe().unwrap()).args(["--bytes", case]).output();
    String::from_utf8(output.unwrap().stdout).unwrap().parse().unwrap()
}

fn own_limits(runtime: &Runtime) {
    table::start(
        "100,000 customers | one limit for all, ns: | a limit each, ns: | more: | target | bytes each: | target",
    );
    for (name, limits) in KINDS {
        let layers = [one_for_all(limits(QUOTA)), one_each(limits)];
        let [for_all, each] = layers.each_ref().map(|layer| layer.layer(Bare));
        for service in [&for_all, &each] {
            serve(runtime, service, &from_a_customer, 0, CUSTOMERS);
        }
        // A round goes on from where the last stopped, so that every customer is visited in turn.
        let next = AtomicU64::new(0);
        let requests = |count| {
            let first = next.fetch_add(count, Relaxed);
            move |number| from_a_customer(first + number)
        };
        let [bare, for_all, each] = side_by_side(
            1,
            [
                &|_, count| serve(runtime, &Bare, &requests(count), 0, count),
                &|_, count| serve(runtime, &for_all, &requests(count), 0, count),
                &|_, count| serve(runtime, &each, &requests(count), 0, count),
            ],
        );
        assert!(layers.iter().all(|layer| layer.handle().stats().refused == 0));
        let more = each - for_all;
        let bytes = bytes(name);
        println!(
            "| {name} | {:.0} | {:.0} | {more:.0} | {MAX_EXTRA_NANOS}, {} | {bytes:.0} | {MAX_BYTES}, {} |",
            for_all - bare,
            each - bare,
            table::verdict(more <= MAX_EXTRA_NANOS),
            table::verdict(bytes < MAX_BYTES),
        );
    }
}

/// The tokens used by 100 streams that start together, of 1,000 tokens each, under a quota of 10,000.
async fn tokens_used(estimate: u64) -> u64 {
    let limiter = one_for_all(Limit::calendar_month(10_000).into()).limiter();
    let streams = join_all((0..100).map(|_| limiter.reserve(&Customer(0), estimate))).await;
    for reservation in streams.into_iter().flatten() {
        reservation.settle(1_000);
    }
    limiter.usage(&Customer(0)).await.unwrap()[0].used
}

fn main() {
    let runtime = Runtime::new().unwrap();
    if let [_, flag, case] = &*Vec::from_iter(std::env::args())
        && flag == "--bytes"
    {
        return print_bytes(&runtime, case);
    }
    own_limits(&runtime);

    table::start("case | bytes: | target");
    let idle = bytes("idle");
    let verdict = table::verdict(idle < MAX_IDLE_BYTES);
    println!("| an idle keyed rule | {idle:.0} | {MAX_IDLE_BYTES}, {verdict} |");

    table::start("100 streams of 1,000 tokens, under a quota of 10,000 | tokens used:");
    for (case, estimate) in
        [("charged afterwards", 1), ("estimated at 800", 800), ("estimated at 1,000", 1_000)]
    {
        println!("| {case} | {} |", runtime.block_on(tokens_used(estimate)));
    }
}
