//! What a monitor costs: each request, and its own thread as rules multiply. Needs Linux.

use std::hint::black_box;
use std::time::{Duration, Instant};
use std::{fs, thread};

use axum::body::Body;
use http::Request;
use tokio::runtime::Runtime;
use tower::{Layer, Service};
use tower_weir::{
    AnyHandle, CircuitBreakerLayer, ConcurrencyLayer, LoadShedLayer, Monitor, Rate, RateLimitLayer,
};
use tower_weir_bench::calls::{Bare, plain, serve};
use tower_weir_bench::timing::side_by_side;

fn main() -> std::io::Result<()> {
    let runtime = Runtime::new()?;
    println!("| request through four layers | threads | unwatched, ns | watched, ns |");
    println!("| --- | ---: | ---: | ---: |");
    for (case, rate) in [("admitted", 1_000_000_000), ("refused", 0)] {
        let (unwatched, watched) = (stack(rate, None), stack(rate, Some(&Monitor::new())));
        // Until the monitor has seen how busy the layers are, it times every request.
        let start = Instant::now();
        while start.elapsed() < Duration::from_millis(1_200) {
            serve(&runtime, &watched, &plain, 0, 1_000);
        }
        for threads in [1, 2] {
            let [without, with] = side_by_side(
                threads,
                [
                    &|thread, count| serve(&runtime, &unwatched, &plain, thread, count),
                    &|thread, count| serve(&runtime, &watched, &plain, thread, count),
                ],
            );
            println!("| {case} | {threads} | {without:.0} | {with:.0} |");
        }
    }

    println!("\n| rules | monitor's thread, ms a second | scrape, ms |");
    println!("| ---: | ---: | ---: |");
    for rules in [10, 1_000, 10_000] {
        let monitor = Monitor::new();
        let source = monitor.source("rules");
        source.replace((0..rules).map(named_rule), []);
        // By then the last round's monitor has ended, and three whole ticks follow.
        thread::sleep(Duration::from_millis(1_500));
        let before = cpu_time()?;
        thread::sleep(Duration::from_secs(3));
        let tick = (cpu_time()? - before).as_secs_f64() * 1e3 / 3.0;
        let start = Instant::now();
        black_box(monitor.prometheus());
        let scrape = start.elapsed().as_secs_f64() * 1e3;
        println!("| {rules} | {tick:.1} | {scrape:.1} |");
    }
    Ok(())
}

fn stack(rate: u32, monitor: Option<&Monitor>) -> impl Service<Request<Body>> + Clone + use<> {
    let layers = (
        RateLimitLayer::new(Rate::per_second(rate.into())),
        ConcurrencyLayer::new(512),
        LoadShedLayer::new(),
        CircuitBreakerLayer::new(),
    );
    if let Some(monitor) = monitor {
        monitor.watch(&layers.0).watch(&layers.1).watch(&layers.2).watch(&layers.3);
    }
    layers.layer(Bare)
}

fn named_rule(number: u32) -> AnyHandle {
    let rule = ConcurrencyLayer::builder(8).name(format!("rule-{number}")).build();
    rule.expect("the name is valid").handle().into()
}

/// The time that the monitors' threads have run.
fn cpu_time() -> std::io::Result<Duration> {
    let mut nanos = 0;
    for task in fs::read_dir("/proc/self/task")? {
        let task = task?.path();
        if fs::read_to_string(task.join("comm"))?.trim() == "weir-monitor" {
            let times = fs::read_to_string(task.join("schedstat"))?;
            nanos += times.split(' ').next().and_then(|it| it.parse().ok()).unwrap_or(0);
        }
    }
    Ok(Duration::from_nanos(nanos))
}
