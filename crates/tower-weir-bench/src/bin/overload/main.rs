//! How the load shedder does under overload, in simulation and on real sockets.

mod contender;
mod plot;
mod queue_cost;
mod random;
mod sockets;
mod tables;

use std::process::ExitCode;

use tower_weir_simulator::table::{SIZES, USUAL};

const USAGE: &str = "\
Usage: cargo run --release -p tower-weir-bench --bin overload -- COMMAND

  random FROM TO   services drawn at random from these seeds: tower-weir, no layer and a fixed limit
  peers FROM TO    the same with two adaptive peers, which need real time, so only short runs are kept
  compare          every named scenario: tower-weir, no layer, a fixed limit and the two peers
  seeds [NAME...]  tower-weir's worst on ten seeds of the named scenarios
  sizes [NAME...]  the same at every size of server, which takes minutes
  plot FILE        goodput and p99 against offered load, as SVG
  sockets          seven services behind axum, on real connections
  gunicorn WEIR    gunicorn at three times its capacity, behind the `weir` binary at this path
  cpu              handlers that burn CPU at three times capacity, on axum and on tonic
  wrk              wrk's throughput with and without the shedder (needs `wrk`)
  queue            the queue's cost for each request, from 100 to 100,000 waiters";

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let met_targets = match arguments[..] {
        [command @ ("random" | "peers"), from, to] => match (from.parse(), to.parse()) {
            (Ok(from), Ok(to)) if command == "random" => random::in_virtual_time(from..to),
            (Ok(from), Ok(to)) => random::beside_peers(from..to),
            _ => usage(),
        },
        ["compare"] => tables::compare(),
        ["seeds", ref names @ ..] => tables::worst(&[USUAL], names),
        ["sizes", ref names @ ..] => tables::worst(&SIZES, names),
        ["sockets"] => sockets::services(),
        ["gunicorn", weir] => sockets::gunicorn(weir),
        ["plot", file] => std::fs::write(file, plot::draw())
            .inspect_err(|error| eprintln!("{file}: {error}"))
            .is_ok(),
        ["cpu"] => sockets::cpu(),
        ["wrk"] => sockets::wrk(),
        ["queue"] => queue_cost::report(),
        _ => usage(),
    };
    if met_targets { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn usage() -> bool {
    eprintln!("{USAGE}");
    false
}
