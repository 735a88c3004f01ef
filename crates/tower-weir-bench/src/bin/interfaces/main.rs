//! What each feature costs through each interface, admitted and refused, small and large.
//!
//! ```text
//! interfaces [--weir BINARY] [PART]
//! ```
//!
//! With `--weir` it times the gateway, and otherwise the library. `PART` picks the rows whose
//! size and name, such as `large rate limit by cookie`, contain it. Needs `redis-server`.

mod case;
mod features;
mod gateway;
mod in_process;
mod traffic;

use std::path::Path;

use tower_weir_bench::{Result, server, table};
use tower_weir_testkit::redis_server::RedisServer;

use self::case::{Case, Kind};
use self::features::{ALL_FOUR, FEATURES, Feature};
use self::traffic::{SIZES, Size};

/// The nanoseconds that a policy may add to the same four layers in code.
const POLICY_TARGET: f64 = 100.0;

/// The figures of each column, when admitting and when refusing.
type Row = [Vec<Option<f64>>; 2];

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    match arguments[..] {
        ["--weir", weir] => through_gateway(weir.as_ref(), ""),
        ["--weir", weir, part] => through_gateway(weir.as_ref(), part),
        [] => in_library(""),
        [part] if !part.starts_with('-') => in_library(part),
        _ => Err("usage: interfaces [--weir BINARY] [PART]".into()),
    }
}

fn in_library(part: &str) -> Result<()> {
    let redis = RedisServer::start("");
    for size in SIZES {
        table::start(&format!("{}, ns admitted / refused | {}", size.name, in_process::COLUMNS));
        let mut excess = None;
        for feature in FEATURES.iter().filter(|feature| is_wanted(feature, size, part)) {
            let row = row(feature, size, &redis, |case| Ok(in_process::measure(feature, case)))?;
            println!("| {} | {} |", feature.name, cells(&row, table::rough));
            if feature.name == ALL_FOUR.name
                && let [_, Some(layer), _, Some(policy), _] = row[0][..]
            {
                excess = Some(policy - layer);
            }
        }
        if let Some(excess) = excess {
            let verdict = table::verdict(excess <= POLICY_TARGET);
            println!(
                "\nAll four from a file: {excess:+.0} ns; at most +{POLICY_TARGET}, {verdict}."
            );
        }
    }
    Ok(())
}

fn through_gateway(weir: &Path, part: &str) -> Result<()> {
    server::move_to_load_core()?;
    let redis = RedisServer::start("");
    table::start("µs admitted / refused | small: | small, gRPC: | large: | large, gRPC:");
    for feature in FEATURES.iter().filter(|feature| feature.kind != Kind::Watched) {
        let mut columns = Vec::new();
        for size in SIZES.into_iter().filter(|&size| is_wanted(feature, size, part)) {
            let row = row(feature, size, &redis, |case| gateway::measure(weir, feature, case))?;
            columns.push(cells(&row, |micros| format!("{micros:.1}")));
        }
        if !columns.is_empty() {
            println!("| {} | {} |", feature.name, columns.join(" | "));
        }
    }
    Ok(())
}

fn is_wanted(feature: &Feature, size: Size, part: &str) -> bool {
    format!("{} {}", size.name, feature.name).contains(part)
}

fn row(
    feature: &Feature,
    size: Size,
    redis: &RedisServer,
    measure: impl Fn(Case) -> Result<Vec<Option<f64>>>,
) -> Result<Row> {
    let (kind, redis) = (feature.kind, &*redis.url().leak());
    let [admitted, refused] = [true, false].map(|admits| match kind.has_case(admits) {
        true => measure(Case { kind, size, admits, redis }),
        false => Ok(Vec::new()),
    });
    Ok([admitted?, refused?])
}

fn cells(row: &Row, write: fn(f64) -> String) -> String {
    let cell = |column: usize| match row.each_ref().map(|it| it.get(column).copied().flatten()) {
        [None, None] => String::new(),
        figures => figures.map(|figure| figure.map_or("-".into(), write)).join(" / "),
    };
    (0..row[0].len().max(row[1].len())).map(cell).collect::<Vec<_>>().join(" | ")
}
