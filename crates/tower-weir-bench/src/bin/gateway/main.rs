//! `weir` beside nginx and HAProxy, one core each. Needs Linux, two cores, `nginx`, `haproxy`,
//! `wrk`, `h2load` (Debian's `nghttp2-client`) and `taskset`.
//!
//! ```text
//! cargo build --profile dist -p tower-weir-gateway
//! cargo run --release -p tower-weir-bench --bin gateway -- target/dist/weir [CASE...]
//! ```
//!
//! The proxy has the first core to itself. The load and the upstream share the second.

mod client;
mod contenders;
mod crowd;
mod grpc;
mod overload;
mod throughput;

use std::path::Path;
use std::process::ExitCode;

use tower_weir_bench::{Result, server, table};

use self::contenders::Each;

/// Runs with this `weir` binary, and says whether its targets were met.
type Case = fn(&Path) -> Result<bool>;

const CASES: &[(&str, Case)] = &[
    ("small", throughput::small),
    ("browser", throughput::browser),
    ("refusals", throughput::refusals),
    ("grpc", grpc::unary),
    ("large", throughput::large),
    ("busy", throughput::busy),
    ("idle", crowd::idle),
    ("overload", overload::fourfold),
    ("unequal", overload::unequal),
];

fn main() -> Result<ExitCode> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let is_case = |word: &String| CASES.iter().any(|(name, _)| name == word);
    let Some((weir, chosen)) = arguments.split_first().filter(|(_, rest)| rest.iter().all(is_case))
    else {
        let names: Vec<_> = CASES.iter().map(|(name, _)| name).collect();
        return Err(format!("give the path of `weir`, then any of {names:?}").into());
    };
    server::move_to_load_core()?;
    table::start("case | weir: | nginx: | HAProxy: | weir / nginx: | target");
    let mut all_met = true;
    for (name, case) in CASES {
        if chosen.is_empty() || chosen.iter().any(|word| word == name) {
            all_met &= case(Path::new(weir))?;
        }
    }
    Ok(if all_met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// What weir's figure over nginx's should be.
#[derive(Clone, Copy)]
enum Target {
    None,
    AtLeast(f64),
    AtMost(f64),
}

/// Prints one measure of the proxies, and tells whether its target is met.
fn compare(case: &str, figures @ [weir, nginx, _]: Each<f64>, unit: &str, target: Target) -> bool {
    let ratio = weir / nginx;
    let (goal, is_met) = match target {
        Target::None => (None, true),
        Target::AtLeast(least) => (Some(least.to_string()), ratio >= least),
        Target::AtMost(most) => (Some(format!("at most {most}")), ratio <= most),
    };
    let verdict =
        goal.map(|goal| format!("{goal}, {}", table::verdict(is_met))).unwrap_or_default();
    let [weir, nginx, haproxy] =
        figures.map(|it| if it < 100.0 { format!("{it:.1}") } else { table::rough(it) });
    println!(
        "| {case} | {weir}{unit} | {nginx}{unit} | {haproxy}{unit} | {ratio:.2} | {verdict} |"
    );
    is_met
}
