//! `weir check`: the mistakes in a policy file or an API description.

use std::path::{Path, PathBuf};

use tower_weir::Mock;
use tower_weir_gateway::PolicyFile;

use crate::{Failure, report};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// A policy file; or an OpenAPI or Swagger description, named .yaml, .yml or .json
    #[arg(default_value = "weir.toml")]
    file: PathBuf,
    /// The folder that a description's references may reach [default: its own]
    #[arg(long, value_name = "FOLDER")]
    root: Option<PathBuf>,
}

pub(crate) fn run(Options { file, root }: Options) -> Result<(), Failure> {
    let extension = file.extension().unwrap_or_default();
    if ["yaml", "yml", "json"].iter().any(|it| extension.eq_ignore_ascii_case(it)) {
        check_description(&file, root)
    } else {
        check_policy(&file)
    }
}

fn check_description(path: &Path, root: Option<PathBuf>) -> Result<(), Failure> {
    let mut builder = Mock::builder().description(path).watch(false);
    if let Some(root) = root {
        builder = builder.root(root);
    }
    let flaws = builder.build()?.warnings();
    for flaw in &flaws {
        eprintln!("warning: {flaw}");
    }
    match flaws.len() {
        0 => println!("{} is valid", path.display()),
        count => println!("{} can be served; flaws: {count}", path.display()),
    }
    Ok(())
}

fn check_policy(path: &Path) -> Result<(), Failure> {
    let file = PolicyFile::read_non_empty(path)?;
    let mut findings = tower_weir_gateway::check(&file)?;
    for warning in &findings.warnings {
        eprintln!("warning: {warning}");
    }
    if let Some(last) = findings.unreachable.pop() {
        findings.unreachable.iter().for_each(|route| report(route));
        return Err(last.into());
    }
    let only_rules = file.route.is_empty() && file.mock.is_empty();
    let note =
        if only_rules { " for the library; `weir run` also needs a `[[route]]`" } else { "" };
    println!("{} is valid{note}", path.display());
    Ok(())
}
