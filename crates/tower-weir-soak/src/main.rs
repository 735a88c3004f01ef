//! Two gateways share a Redis under mixed load, while their upstreams and Redis are killed and
//! frozen, clients leave, and the policy changes. Linux only.
//!
//! No check depends on the machine's speed, and waits are counted in short sleeps, so a stall makes
//! the run longer and never fails it.

mod bounds;
mod calls;
mod drills;
mod faults;
mod gateway;
mod limits;
mod patience;
mod policy;
mod report;
mod retries;
mod run;
mod traffic;
mod upstream;
mod usage;

use std::env;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use axum::BoxError;
use clap::Parser;

/// Runs two gateways under load and faults, and checks what they promise.
#[derive(Parser)]
struct Options {
    /// How long the faults go on, such as `30m`
    #[arg(default_value = "30s", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// The gateway's binary [default: the `weir` beside this program]
    #[arg(long)]
    weir: Option<PathBuf>,
    /// Repeats the faults of an earlier run
    #[arg(long)]
    seed: Option<u64>,
    /// How the soak starts its own upstreams
    #[arg(long, hide = true, requires = "journal")]
    upstream: Option<SocketAddr>,
    /// Where such an upstream notes the POSTs that it runs
    #[arg(long, hide = true)]
    journal: Option<PathBuf>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode, BoxError> {
    let options = Options::parse();
    if let Some((address, journal)) = options.upstream.zip(options.journal) {
        upstream::serve(address, &journal).await?;
        return Ok(ExitCode::SUCCESS);
    }
    let weir = options.weir.unwrap_or(env::current_exe()?.with_file_name("weir"));
    let seed = options.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    println!("Soaking for {} with seed {seed}", humantime::format_duration(options.duration));

    let folder = tempfile::tempdir()?;
    match run::soak(&weir, folder.path(), options.duration, seed).await {
        Ok(report) if report.has_passed() => return Ok(ExitCode::SUCCESS),
        Ok(_) => eprintln!("error: a check failed"),
        Err(error) => eprintln!("error: {error}"),
    }
    eprintln!("The policy and the gateways' logs are in {}", folder.keep().display());
    Ok(ExitCode::FAILURE)
}
