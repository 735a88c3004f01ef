//! `weir mock`: a description or rules, served with no policy.

use std::io::Write;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;

use tower_weir::Mock;
use tower_weir_config::{Address, LogFormat};
use tower_weir_gateway::Server;

use crate::Failure;

const MAX_WARNINGS: usize = 100;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// An OpenAPI or Swagger description, in YAML or JSON; or a .toml file of [[mock]] rules
    file: PathBuf,
    /// Where clients connect; 0.0.0.0:4010 is open to every network
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:4010")]
    listen: Address,
    /// A file of [[mock]] rules, which come before the description
    #[arg(long, value_name = "FILE")]
    rules: Option<PathBuf>,
    /// Answers even the requests that break the description
    #[arg(long)]
    no_validate: bool,
    /// Generates a new body for every request, in place of examples too
    #[arg(long)]
    vary: bool,
    /// Remembers what is created, so that it can be read, listed, changed and deleted
    #[arg(long)]
    stateful: bool,
    /// Answers 401 to a request without the credentials that the description names
    #[arg(long)]
    check_security: bool,
    /// Writes no line for each request
    #[arg(long)]
    quiet: bool,
    /// The folder that references may reach [default: the description's own]
    #[arg(long, value_name = "FOLDER")]
    root: Option<PathBuf>,
}

pub(crate) async fn run(options: Options) -> Result<(), Failure> {
    let Options { file, listen, rules, no_validate, vary, stateful, check_security, quiet, root } =
        options;
    let mut builder = Mock::builder()
        .file(file)
        .validate(!no_validate)
        .vary(vary)
        .stateful(stateful)
        .check_security(check_security)
        .control_paths(true);
    if let Some(rules) = rules {
        builder = builder.rules_file(rules);
    }
    if let Some(root) = root {
        builder = builder.root(root);
    }
    let mock = builder.build()?;
    let mut server = Server::bind(listen.0)?;
    if !quiet {
        server = server.access_log(LogFormat::Text);
    }
    list(&mock);
    crate::serve(server, mock).await
}

fn list(mock: &Mock) {
    // A long list fills a pipe that no one reads, and that must not keep the mock from serving.
    let routes = mock.routes();
    let (printing, printed) = mpsc::channel();
    std::thread::spawn(move || printing.send(writeln!(std::io::stdout(), "{}", routes.join("\n"))));
    _ = printed.recv_timeout(Duration::from_millis(500));

    let warnings = mock.warnings();
    warnings.iter().take(MAX_WARNINGS).for_each(|warning| tracing::warn!("{warning}"));
    if warnings.len() > MAX_WARNINGS {
        tracing::warn!("and {} more flaws", warnings.len() - MAX_WARNINGS);
    }
}
