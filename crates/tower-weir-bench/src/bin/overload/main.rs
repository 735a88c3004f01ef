//! How the load shedder does under overload, in simulation and on real sockets.

mod plot;
mod queue_cost;
mod simulation;
mod sockets;
mod tables;

use std::process::ExitCode;

use self::simulation::{SIZES, USUAL};

const USAGE: &str = "\
Usage: cargo run --release -p tower-weir-bench --bin overload -- COMMAND

  compare          every scenario: tower-weir, no layer, a fixed limit and two adaptive peers
  seeds [NAME...]  tower-weir's worst on ten seeds
  sizes [NAME...]  the same at every size of server, which takes minutes
  plot FILE        goodput and p99 against offered load, as SVG
  cpu              handlers that burn CPU at three times capacity, on axum and on tonic
  wrk              wrk's throughput with and without the shedder (needs `wrk`)
  queue            the queue's cost for each request, from 100 to 100,000 waiters";

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let met_targets = match arguments[..] {
        ["compare"] => tables::compare(),
        ["seeds", ref names @ ..] => tables::worst(&[USUAL], names),
        ["sizes", ref names @ ..] => tables::worst(&SIZES, names),
        ["plot", file] => std::fs::write(file, plot::draw())
            .inspect_err(|error| eprintln!("{file}: {error}"))
            .is_ok(),
        ["cpu"] => sockets::cpu(),
        ["wrk"] => sockets::wrk(),
        ["queue"] => queue_cost::report(),
        _ => {
            eprintln!("{USAGE}");
            false
        }
    };
    if met_targets { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// The 99th percentile, or zero if there are no values.
fn p99(values: &mut [f64]) -> f64 {
    values.sort_unstable_by(f64::total_cmp);
    values.get(values.len() * 99 / 100).copied().unwrap_or(0.0)
}
