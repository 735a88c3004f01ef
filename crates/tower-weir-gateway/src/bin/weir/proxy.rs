//! `weir proxy`: a policy written from the command line.

use toml::{Table, Value};
use tower_weir_gateway::Gateway;

use crate::Failure;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("limit").multiple(true))]
pub(crate) struct Options {
    /// The server to protect, such as http://127.0.0.1:3000; several share the load
    #[arg(required = true, value_name = "URL")]
    upstream: Vec<String>,
    /// Where clients connect; 0.0.0.0:8080 is open to every network [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<String>,
    /// Refuses requests past this rate, such as 500/s or 100/min
    #[arg(long, group = "limit")]
    rate: Option<String>,
    /// Refuses requests past this many in flight, streams included
    #[arg(long, value_name = "MAX", group = "limit")]
    concurrency: Option<u32>,
    /// Gives each caller its own limits: client-ip, header:NAME, cookie:NAME or query:NAME
    #[arg(long, requires = "limit")]
    key: Option<String>,
    /// A load balancer whose X-Forwarded-For to believe, such as 10.0.0.0/8; may be repeated
    #[arg(long, value_name = "NETWORK")]
    trusted_proxy: Vec<String>,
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
        let Self {
            upstream,
            listen,
            rate,
            concurrency,
            key,
            trusted_proxy,
            timeout,
            admin,
            access_log,
        } = self;
        let name = |name: &str| ("name", Some(name.to_owned()));
        let mut route = table([("timeout", timeout)]);
        route.insert("upstream".into(), upstream.into());
        let in_flight = concurrency.map(|max| {
            let mut rule = table([name("concurrency"), ("key", key.clone())]);
            rule.insert("max".into(), max.into());
            rule
        });
        let limit = rate.map(|rate| table([name("rate"), ("rate", Some(rate)), ("key", key)]));
        let settings = table([("listen", listen), ("admin", admin), ("access_log", access_log)]);
        let policy = Table::from_iter([
            ("trusted_proxies".into(), trusted_proxy.into()),
            ("gateway".into(), Value::from(settings)),
            ("rate_limit".into(), Vec::from_iter(limit).into()),
            ("concurrency".into(), Vec::from_iter(in_flight).into()),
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
