//! The `weir` command.

mod check;
mod mock;
mod proxy;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use tower_weir_gateway::{App, Gateway, PolicyError, Server, termination};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Failure = Box<dyn std::error::Error>;

/// A gateway that protects services from overload, and a mock server.
#[derive(Parser)]
#[command(name = "weir", version, after_help = EXAMPLES)]
enum Command {
    /// Protects a server with no file at all: sheds load when it is overloaded
    Proxy(proxy::Options),
    /// Serves an API description or mock rules, and reloads them when they change
    Mock(mock::Options),
    /// Serves a policy file, and reloads it when it changes
    Run {
        /// The policy file
        #[arg(default_value = "weir.toml")]
        file: PathBuf,
    },
    /// Reports a policy file's mistakes, and its routes that can never match
    Check {
        /// The policy file
        #[arg(default_value = "weir.toml")]
        file: PathBuf,
    },
}

const EXAMPLES: &str = "\
Examples:
  weir proxy http://127.0.0.1:3000 --key client-ip --rate 100/s --concurrency 256
  weir mock petstore.yaml --listen 127.0.0.1:4010
  weir check weir.toml
  weir run weir.toml";

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let command = Command::parse();
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false);
    // Any client can make h2 write warnings.
    let wanted = Targets::new().with_default(LevelFilter::INFO).with_target("h2", LevelFilter::OFF);
    log.log_internal_errors(false).finish().with(wanted).init();
    let Err(failure) = execute(command).await else { return ExitCode::SUCCESS };
    report(&*failure);
    ExitCode::FAILURE
}

async fn execute(command: Command) -> Result<(), Failure> {
    let gateway = match command {
        Command::Proxy(options) => options.gateway()?,
        Command::Run { file } => Gateway::watch(file)?,
        Command::Check { file } => return check::run(&file),
        Command::Mock(options) => return mock::run(options).await,
    };
    serve(gateway.bind()?, gateway).await
}

/// Drains at the first SIGTERM or Ctrl-C, and stops at once at the second.
async fn serve(server: Server, app: impl App) -> Result<(), Failure> {
    let first = termination()?;
    let second = async {
        first.await;
        termination()?.await;
        Ok::<_, std::io::Error>(())
    };
    tokio::select! {
        served = server.serve(app, termination()?) => Ok(served?),
        stopped = second => Ok(stopped?),
    }
}

fn report(failure: &(dyn std::error::Error + 'static)) {
    eprintln!("error: {failure}");
    if let Some(excerpt) = failure.downcast_ref().and_then(PolicyError::excerpt) {
        eprintln!("{excerpt}");
    }
}
