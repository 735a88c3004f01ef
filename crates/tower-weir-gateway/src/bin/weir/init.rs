//! `weir init`: a first policy file.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use tower_weir_config::UpstreamUrl;

use crate::Failure;

const TEMPLATE: &str = include_str!("init.toml");
const EXAMPLE_URL: &str = "http://127.0.0.1:3000";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The file to write, which must not exist
    #[arg(default_value = "weir.toml")]
    file: PathBuf,
    /// The server to protect
    #[arg(long, value_name = "URL", default_value = EXAMPLE_URL)]
    upstream: UpstreamUrl,
}

pub(crate) fn run(Options { file, upstream }: Options) -> Result<(), Failure> {
    // The policy file reads `${NAME}` as a variable, and `$$` as one `$`.
    let url = toml::Value::from(upstream.to_string().replace("${", "$${"));
    let policy = TEMPLATE.replace(&format!("{EXAMPLE_URL:?}"), &url.to_string());
    let name = file.display();
    File::create_new(&file).and_then(|mut new| new.write_all(policy.as_bytes())).map_err(
        |error| match error.kind() {
            ErrorKind::AlreadyExists => format!("{name} exists already, and was left as it is"),
            _ => format!("cannot write {name}: {error}"),
        },
    )?;
    println!("Wrote {name}. Read it, and then start the gateway with: weir run {name}");
    Ok(())
}
