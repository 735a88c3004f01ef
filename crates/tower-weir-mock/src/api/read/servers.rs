//! Where a description says that it is served.

use std::cmp::Reverse;

use indexmap::IndexSet;
use tower_weir_config::{Match, Matcher};

use super::Reader;
use crate::document::Node;
use crate::escape::excerpt;
use crate::json::{Json, Text};

const MAX_SERVERS: usize = 1024;
const MAX_VARIABLES: usize = 16;
const LOOPBACK_HOSTS: [&str; 4] = ["localhost", "*.localhost", "127.0.0.1", "[::1]"];

#[derive(Default)]
pub(super) struct Servers {
    hosts: IndexSet<String>,
    bases: IndexSet<Text>,
}

impl Servers {
    /// Returns the path as a base: empty, or with a slash before it and none after.
    fn add(&mut self, host: &str, path: &str) -> Text {
        let base = match path.trim_start_matches('.').trim_matches('/') {
            "" => Text::default(),
            path => format!("/{}", excerpt(path)).into(),
        };
        if !base.is_empty() && self.bases.len() < MAX_SERVERS {
            self.bases.insert(base.clone());
        }
        if !host.is_empty() && !host.contains('{') && self.hosts.len() < MAX_SERVERS {
            self.hosts.insert(excerpt(host));
        }
        base
    }

    /// In the order to try them: literal ones longest first, then no base, then those with variables.
    pub(super) fn bases(&self) -> Vec<String> {
        let mut bases: Vec<String> =
            self.bases.iter().map(Text::to_string).chain([String::new()]).collect();
        bases.sort_by_key(|base| (base.contains('{'), Reverse(base.len())));
        bases
    }

    pub(super) fn hosts(&self) -> Matcher {
        let hosts = self.hosts.iter().map(String::as_str).chain(LOOPBACK_HOSTS);
        hosts.filter_map(|host| Match::any().host(host).ok()).collect()
    }
}

impl Reader {
    /// Notes the node's servers, and returns the base path of the first.
    pub(super) fn base(&mut self, node: &Node) -> Option<Text> {
        let [host, path] = ["host", "basePath"].map(|field| node.value.get(field).as_str());
        let swagger_base = self.servers.add(host.unwrap_or_default(), path.unwrap_or_default());
        let mut first = path.map(|_| swagger_base);
        for server in node.value.get("servers").items().iter().take(MAX_SERVERS) {
            for url in urls_of(server) {
                if self.count_part() {
                    let (host, path) = host_and_path(&url);
                    first.get_or_insert(self.servers.add(host, path));
                }
            }
        }
        first
    }
}

/// A server's URL with each combination of its variables' values, the defaults first. A variable
/// without an `enum` may have any value, so it is also left in place as `{name}`.
fn urls_of(server: &Json) -> Vec<String> {
    let mut urls = Vec::from_iter(server.get("url").as_str().map(excerpt));
    for (name, variable) in server.get("variables").fields().take(MAX_VARIABLES) {
        let placeholder = format!("{{{name}}}");
        let listed = variable.get("enum").items();
        let values = [variable.get("default")].into_iter().chain(listed).take(MAX_SERVERS);
        let values = values.filter(|value| !value.is_container() && !value.is_null());
        let mut values: IndexSet<String> = values.map(|value| excerpt(&value.to_text())).collect();
        values.extend(listed.is_empty().then(|| placeholder.clone()));
        let filled = urls
            .iter()
            .flat_map(|url| values.iter().map(|value| excerpt(&url.replace(&placeholder, value))));
        urls = filled.take(MAX_SERVERS).collect::<IndexSet<_>>().into_iter().collect();
    }
    urls
}

/// The URL may lack its scheme, or be a path alone.
fn host_and_path(url: &str) -> (&str, &str) {
    let after_scheme = url.split_once("//").map(|(_, rest)| rest);
    let address = after_scheme.unwrap_or(url);
    let (first, path) = address.split_once('/').unwrap_or((address, ""));
    let is_host = first.contains([':', '{']) || first.trim_matches('.').contains('.');
    if after_scheme.is_some() || is_host { (first, path) } else { ("", url) }
}
