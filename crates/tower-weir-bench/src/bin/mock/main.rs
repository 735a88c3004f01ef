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

use self::server::{Load, Server};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const RATE_TARGET: f64 = 30.0;
const START_TARGET: f64 = 10.0;

fn main() -> Result<ExitCode> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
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

/// Prints a table, and tells whether every target is met.
fn compare(
    weir: &str,
    prism: &str,
    description: &Path,
    path: &str,
    post: Option<(&str, &str)>,
) -> Result<bool> {
    let same_path = path.replace("{}", "7");
    let weir = Server::weir(weir, description, &same_path)?;
    let start_prism = |log| Server::prism(prism, description, &same_path, log);
    let prisms = [start_prism("info")?, start_prism("silent")?];
    let kilobytes = description.metadata()?.len() / 1000;
    println!("\n| {kilobytes} kB | weir | Prism | Prism, no log |\n| --- | --- | --- | --- |");
    let millis = |server: &Server| server.ready_after.as_secs_f64() * 1e3;
    let (ours, theirs) = (millis(&weir), prisms.each_ref().map(millis));
    let mut met = row("first answer, ms", ours, theirs.map(|it| (it, it / ours)), START_TARGET);

    let same = Load { path: &same_path, body: None };
    let mut loads =
        vec![("GET, one URL", same), ("GET, a new URL each time", Load { path, body: None })];
    loads.extend(post.map(|(path, body)| ("POST, checked", Load { path, body: Some(body) })));
    // Node compiles what runs often.
    prisms.iter().try_for_each(|prism| prism.rate(same, 2).map(drop))?;
    for (name, load) in loads {
        let (ours, theirs) =
            (weir.rate(load, 2)?, [prisms[0].rate(load, 2)?, prisms[1].rate(load, 2)?]);
        met &=
            row(&format!("{name}, a second"), ours, theirs.map(|it| (it, ours / it)), RATE_TARGET);
    }
    Ok(met)
}

/// `theirs` has each Prism's figure, and how many times better ours is.
fn row(name: &str, ours: f64, theirs: [(f64, f64); 2], target: f64) -> bool {
    let cells = theirs.map(|(figure, ratio)| {
        let verdict = if ratio >= target { String::new() } else { format!(", short of {target}x") };
        format!("{figure:.0} ({ratio:.0}x{verdict})")
    });
    println!("| {name} | {ours:.0} | {} |", cells.join(" | "));
    theirs.iter().all(|(_, ratio)| *ratio >= target)
}
