//! `weir mock` beside Prism: the time until the first answer, and requests a second.
//!
//! ```text
//! mock WEIR PRISM [small | large | DESCRIPTION GET-PATH]
//! ```
//!
//! `WEIR` and `PRISM` are the two programs. `{}` in `GET-PATH` stands for a number.

mod server;
mod shop;

use std::path::Path;
use std::process::ExitCode;

use tower_weir_bench::Result;
use tower_weir_bench::server::move_to_load_core;
use tower_weir_bench::table::{self, whole};

use self::server::{Load, MockServer};

const RATE_TARGET: f64 = 30.0;
const START_TARGET: f64 = 10.0;

fn main() -> Result<ExitCode> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    move_to_load_core()?;
    table::start("description | case | weir: | Prism: | Prism, no log: | target");
    let met = match arguments[..] {
        [weir, prism] => shop(weir, prism, shop::SMALL)? & shop(weir, prism, shop::LARGE)?,
        [weir, prism, "small"] => shop(weir, prism, shop::SMALL)?,
        [weir, prism, "large"] => shop(weir, prism, shop::LARGE)?,
        [weir, prism, description, path] => compare(weir, prism, description.as_ref(), path, None)?,
        _ => return Err("usage: mock WEIR PRISM [small | large | DESCRIPTION GET-PATH]".into()),
    };
    Ok(if met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn shop(weir: &str, prism: &str, resources: usize) -> Result<bool> {
    let file = tempfile::Builder::new().suffix(".yaml").tempfile()?;
    std::fs::write(&file, shop::description(resources))?;
    compare(weir, prism, file.path(), "/things0/{}", Some(("/things0", shop::NEW_THING)))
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
    let weir = MockServer::weir(weir, description, &same_path)?;
    let start_prism = |log| MockServer::prism(prism, description, &same_path, log);
    let prisms = [start_prism("info")?, start_prism("silent")?];
    let size = format!("{} kB", whole(description.metadata()?.len() as f64 / 1e3));
    let ours = weir.millis_to_first_answer;
    let theirs = prisms.each_ref().map(|it| it.millis_to_first_answer).map(|it| (it, it / ours));
    let mut met = row(&format!("{size} | first answer"), " ms", ours, theirs, START_TARGET);

    let same = Load { path: &same_path, body: None };
    let mut loads =
        vec![("GET, one URL", same), ("GET, a new URL each time", Load { path, body: None })];
    loads.extend(post.map(|(path, body)| ("POST", Load { path, body: Some(body) })));
    // Node compiles what runs often.
    prisms.iter().try_for_each(|prism| prism.rate(same).map(drop))?;
    for (name, load) in loads {
        let (ours, theirs) = (weir.rate(load)?, [prisms[0].rate(load)?, prisms[1].rate(load)?]);
        met &=
            row(&format!(" | {name}"), "/s", ours, theirs.map(|it| (it, ours / it)), RATE_TARGET);
    }
    Ok(met)
}

/// `theirs` has each Prism's figure, and how many times better ours is.
fn row(case: &str, unit: &str, ours: f64, theirs: [(f64, f64); 2], target: f64) -> bool {
    let is_met = theirs.iter().all(|(_, ratio)| *ratio >= target);
    let cells =
        theirs.map(|(figure, ratio)| format!("{}{unit} ({}x)", whole(figure), whole(ratio)));
    let (ours, verdict) = (whole(ours), table::verdict(is_met));
    println!("| {case} | {ours}{unit} | {} | {target}x, {verdict} |", cells.join(" | "));
    is_met
}
