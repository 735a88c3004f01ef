//! The `weir` command.

mod check;
mod init;
mod mock;
mod operate;
mod proxy;
mod replay;
mod signals;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::{Arc, OnceLock};

use clap::{CommandFactory, Parser};
use tower_weir_gateway::{App, Gateway, PolicyError, Server, termination};
use tracing_subscriber::EnvFilter;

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
    /// Reports the mistakes in a policy file or an API description
    Check(check::Options),
    /// Says what a policy would have refused, given an access log
    Replay(replay::Options),
    /// Writes a commented policy file to start from
    Init(init::Options),
    #[command(flatten)]
    Operate(operate::Command),
    /// Prints a script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
}

const EXAMPLES: &str = "\
Examples:
  weir proxy http://127.0.0.1:3000 --key client-ip --rate 100/s --concurrency 256
  weir mock petstore.yaml --listen 127.0.0.1:4010
  weir init && weir check && weir run
  weir top
  weir block api some-key --for 1h

RUST_LOG=tower_weir=debug explains each decision.";

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let command = Command::parse();
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false);
    // Any client can make h2 write warnings.
    let directives = format!("info,h2=off,{}", std::env::var("RUST_LOG").unwrap_or_default());
    log.log_internal_errors(false).with_env_filter(EnvFilter::new(directives)).init();
    let Err(failure) = execute(command).await else { return ExitCode::SUCCESS };
    report(&*failure);
    ExitCode::FAILURE
}

async fn execute(command: Command) -> Result<(), Failure> {
    let running = Arc::<OnceLock<Gateway>>::default();
    if matches!(command, Command::Proxy(_) | Command::Run { .. } | Command::Mock(_)) {
        signals::handle(running.clone())?;
    }
    let gateway = match command {
        Command::Proxy(options) => options.gateway()?,
        Command::Run { file } => Gateway::watch(file)?,
        Command::Check(options) => return check::run(options),
        Command::Replay(options) => return replay::run(options),
        Command::Init(options) => return init::run(options),
        Command::Completions { shell } => return print_completions(shell),
        Command::Operate(command) => return operate::run(command).await,
        Command::Mock(options) => return mock::run(options).await,
    };
    _ = running.set(gateway.clone());
    serve(gateway.bind()?, gateway).await
}

fn print_completions(shell: clap_complete::Shell) -> Result<(), Failure> {
    // Into a buffer, as `generate` panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "weir", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}

/// Drains at the first signal to stop, and stops at once at the second.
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
