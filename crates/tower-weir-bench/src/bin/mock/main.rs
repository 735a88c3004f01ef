//! `weir mock` beside Prism: the time until the first answer, requests a second, and memory.
//! Both write a log line for each request.
//!
//! ```text
//! mock WEIR PRISM [small | large | DESCRIPTION GET-PATH]
//! mock WEIR memory
//! ```
//!
//! `WEIR` and `PRISM` are the two programs. `{}` in `GET-PATH` stands for a number.

mod server;
mod shop;

use std::path::Path;
use std::process::ExitCode;

use tempfile::NamedTempFile;
use tower_weir_bench::Result;
use tower_weir_bench::server::move_to_load_core;
use tower_weir_bench::table::{self, whole};

use self::server::{Load, MockServer};

const RATE_TARGET: f64 = 20.0;
const START_TARGET: f64 = 10.0;
/// How much a stateful mock may grow once its store and its list of calls are full.
const GROWTH_TARGET: f64 = 1.1;

fn main() -> Result<ExitCode> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    move_to_load_core()?;
    table::start("description | case | weir: | Prism: | target");
    let met = match arguments[..] {
        [weir, "memory"] => memory(weir)?,
        [weir, prism] => {
            shop(weir, prism, shop::SMALL)? & shop(weir, prism, shop::LARGE)? & memory(weir)?
        }
        [weir, prism, "small"] => shop(weir, prism, shop::SMALL)?,
        [weir, prism, "large"] => shop(weir, prism, shop::LARGE)?,
        [weir, prism, description, path] => compare(weir, prism, description.as_ref(), path, None)?,
        _ => return Err("usage: mock WEIR PRISM [small | large | DESCRIPTION GET-PATH]".into()),
    };
    Ok(if met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn shop_file(resources: usize) -> Result<NamedTempFile> {
    let file = tempfile::Builder::new().suffix(".yaml").tempfile()?;
    std::fs::write(&file, shop::description(resources))?;
    Ok(file)
}

fn shop(weir: &str, prism: &str, resources: usize) -> Result<bool> {
    compare(
        weir,
        prism,
        shop_file(resources)?.path(),
        "/things0/{}",
        Some(("/things0", shop::NEW_THING)),
    )
}

/// Creates things without end, and compares the memory after 4 s of that with the memory after 16 s.
fn memory(weir: &str) -> Result<bool> {
    let file = shop_file(shop::SMALL)?;
    let weir = MockServer::weir(weir, file.path(), "/things0", "--stateful")?;
    let load = Load { path: "/things0", body: Some(shop::NEW_THING) };
    let peak_after = |runs| -> Result<_> {
        let rates = (0..runs).map(|_| weir.rate(load)).collect::<Result<Vec<_>>>()?;
        Ok((rates[0], weir.peak_megabytes()?))
    };
    let (_, early) = peak_after(2)?;
    let (rate, late) = peak_after(6)?;
    let is_met = late <= early * GROWTH_TARGET;
    let (rate, verdict) = (whole(rate), table::verdict(is_met));
    println!(
        "| stateful | POST at {rate}/s | {early:.0} MB, then {late:.0} MB | | within {GROWTH_TARGET}x, {verdict} |"
    );
    Ok(is_met)
}

/// Prints its rows, and tells whether every target is met.
fn compare(
    weir: &str,
    prism: &str,
    description: &Path,
    path: &str,
    post: Option<(&str, &str)>,
) -> Result<bool> {
    let same_path = path.replace("{}", "7");
    let weir = MockServer::weir(weir, description, &same_path, "")?;
    let prism = MockServer::prism(prism, description, &same_path)?;
    let size = format!("{} kB", whole(description.metadata()?.len() as f64 / 1e3));
    let times = [weir.millis_to_first_answer, prism.millis_to_first_answer];
    let mut met =
        row(&format!("{size} | first answer"), " ms", times, times[1] / times[0], START_TARGET);

    let same = Load { path: &same_path, body: None };
    let mut loads =
        vec![("GET, one URL", same), ("GET, a new URL each time", Load { path, body: None })];
    loads.extend(post.map(|(path, body)| ("POST", Load { path, body: Some(body) })));
    // Node compiles what runs often.
    prism.rate(same)?;
    for (name, load) in loads {
        let rates = [weir.rate(load)?, prism.rate(load)?];
        met &= row(&format!(" | {name}"), "/s", rates, rates[0] / rates[1], RATE_TARGET);
    }
    Ok(met)
}

/// `figures` are ours and Prism's, and `ratio` is how many times better ours is.
fn row(case: &str, unit: &str, figures: [f64; 2], ratio: f64, target: f64) -> bool {
    let [ours, theirs] = figures.map(whole);
    let verdict = table::verdict(ratio >= target);
    println!(
        "| {case} | {ours}{unit} | {theirs}{unit} ({}x) | {target}x, {verdict} |",
        whole(ratio)
    );
    ratio >= target
}
