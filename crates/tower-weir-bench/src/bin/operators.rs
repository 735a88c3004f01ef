//! What counting callers adds to a keyed rate limit, and what a block adds for everyone else.

use std::time::Duration;

use tower::Layer;
use tower_weir::{Monitor, Rate, RateLimitLayer, key};
use tower_weir_bench::calls::{Bare, plain, serve};
use tower_weir_bench::{table, timing};
use tower_weir_core::key::KeyRecord;

const TARGET_NANOS: f64 = 5.0;
/// What a monitor sets at a million requests a second.
const SAMPLED_ONE_IN: u32 = 1_000;

/// Every layer here times the same share of its requests, so that only the counting differs.
fn layer(rate: Rate, monitor: Option<&Monitor>) -> RateLimitLayer {
    let layer = RateLimitLayer::builder(rate).key(key::client_ip()).build().expect("it is valid");
    if let Some(monitor) = monitor {
        // A source that is dropped at once leaves the rule counting, and its sample as set here.
        monitor.source("bench").replace([(&layer).into()], []);
    }
    layer.handle().reporter().time_one_in(SAMPLED_ONE_IN);
    layer
}

fn main() {
    let runtime = tokio::runtime::Builder::new_current_thread().build().expect("a runtime");
    let monitor = Monitor::new();
    let (open, closed) = (Rate::per_second(1_000_000_000), Rate::per_day(1));
    let with_a_block = layer(open, None);
    let day = Duration::from_secs(24 * 3_600);
    let handle = with_a_block.handle();
    handle.reporter().callers().block(&KeyRecord::default(), day, false).expect("there is room");

    table::start("case | without, ns: | with, ns: | added, ns: | target");
    for (case, layers, target) in [
        ("admitted, watched", [layer(open, None), layer(open, Some(&monitor))], Some(TARGET_NANOS)),
        ("refused, watched", [layer(closed, None), layer(closed, Some(&monitor))], None),
        ("admitted, another key blocked", [layer(open, None), with_a_block], None),
    ] {
        let [before, after] = layers.map(|layer| layer.layer(Bare));
        let before = |thread, count| serve(&runtime, &before, &plain, thread, count);
        let after = |thread, count| serve(&runtime, &after, &plain, thread, count);
        let [without, with] = timing::side_by_side(1, [&before, &after]);
        let added = with - without;
        let verdict = |target| format!("{target} ns, {}", table::verdict(added <= target));
        let verdict = target.map(verdict).unwrap_or_default();
        println!("| {case} | {without:.1} | {with:.1} | {added:.1} | {verdict} |");
    }
}
