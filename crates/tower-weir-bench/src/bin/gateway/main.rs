//! `weir` beside nginx, one core each. Needs Linux, two cores, `nginx`, `wrk` and `taskset`.
//!
//! ```text
//! cargo build --release -p tower-weir-gateway
//! cargo run --release -p tower-weir-bench --bin gateway -- target/release/weir [CASE...]
//! ```
//!
//! The proxy has the first core to itself. The load and the upstream share the second.

mod client;
mod crowd;
mod overload;
mod servers;
mod throughput;

use std::path::Path;
use std::process::ExitCode;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;
/// Runs with this `weir` binary, and says whether its targets were met.
type Case = fn(&Path) -> Result<bool>;

const CASES: &[(&str, Case)] = &[
    ("small", throughput::small),
    ("browser", throughput::browser),
    ("refusals", throughput::refusals),
    ("large", throughput::large),
    ("busy", throughput::busy),
    ("idle", crowd::idle),
    ("overload", overload::fourfold),
];

fn main() -> Result<ExitCode> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let is_case = |word: &String| CASES.iter().any(|(name, _)| name == word);
    let Some((weir, chosen)) = arguments.split_first().filter(|(_, rest)| rest.iter().all(is_case))
    else {
        let names: Vec<_> = CASES.iter().map(|(name, _)| name).collect();
        return Err(format!("give the path of `weir`, then any of {names:?}").into());
    };
    servers::move_to_load_core()?;
    let mut all_met = true;
    for (name, case) in CASES {
        if chosen.is_empty() || chosen.iter().any(|word| word == name) {
            println!("\n{name}");
            all_met &= case(Path::new(weir))?;
        }
    }
    Ok(if all_met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Prints one measure of both proxies, and gives weir's over nginx's.
fn compare(measure: &str, [weir, nginx]: [f64; 2]) -> f64 {
    println!("  {measure:<32} weir {weir:>9.1}   nginx {nginx:>9.1}   {:.2}x", weir / nginx);
    weir / nginx
}

fn target(wording: &str, is_met: bool) -> bool {
    println!("  target, {wording}: {}", if is_met { "met" } else { "MISSED" });
    is_met
}
