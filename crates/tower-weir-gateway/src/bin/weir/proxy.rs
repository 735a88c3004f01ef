//! `weir proxy`: a policy written from the command line.

use toml::{Table, Value};
use tower_weir_gateway::Gateway;

use crate::Failure;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The server to protect, such as http://127.0.0.1:3000; several take turns
    #[arg(required = true, value_name = "URL")]
    upstream: Vec<String>,
    /// Where clients connect; 0.0.0.0:8080 is open to every network [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<String>,
    /// Refuses requests past this rate, such as 500/s or 100/min
    #[arg(long)]
    rate: Option<String>,
    /// Gives each caller that rate: client-ip, header:NAME, cookie:NAME or query:NAME
    #[arg(long, requires = "rate")]
    key: Option<String>,
    /// The longest wait for a response to begin [default: 60s]
    #[arg(long, value_name = "TIME")]
    timeout: Option<String>,
    /// Serves the admin page, /metrics and /healthz here
    #[arg(long, value_name = "ADDRESS")]
    admin: Option<String>,
    /// Writes a line to standard output for each request
    #[arg(long, value_name = "FORMAT", value_parser = ["text", "json"])]
    access_log: Option<String>,
}

impl Options {
    pub(crate) fn gateway(self) -> Result<Gateway, Failure> {
        let Self { upstream, listen, rate, key, timeout, admin, access_log } = self;
        let name = |name: &str| ("name", Some(name.to_owned()));
        let mut route = table([("timeout", timeout)]);
        route.insert("upstream".into(), upstream.into());
        let limit = rate.map(|rate| table([name("rate"), ("rate", Some(rate)), ("key", key)]));
        let settings = table([("listen", listen), ("admin", admin), ("access_log", access_log)]);
        let policy = Table::from_iter([
            ("gateway".into(), Value::from(settings)),
            ("rate_limit".into(), Vec::from_iter(limit).into()),
            ("load_shed".into(), vec![table([name("upstream")])].into()),
            ("route".into(), vec![route].into()),
        ]);
        let gateway = policy.to_string().parse().and_then(|file| Gateway::new(&file));
        // The user has written no file, so its lines would mean nothing.
        gateway.map_err(|error| error.cause().into())
    }
}

fn table<const N: usize>(keys: [(&str, Option<String>); N]) -> Table {
    keys.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?.into()))).collect()
}
