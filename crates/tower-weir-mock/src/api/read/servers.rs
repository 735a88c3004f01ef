//! Where a description says that it is served.

use std::cmp::Reverse;

use indexmap::IndexSet;
use tower_weir_config::{Match, Matcher};

use super::Reader;
use crate::document::Node;
use crate::escape::excerpt;
use crate::json::{Json, Text};

const MOST_SERVERS: usize = 64;
const MOST_VARIABLES: usize = 16;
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
        if !base.is_empty() && self.bases.len() < MOST_SERVERS {
            self.bases.insert(base.clone());
        }
        if !host.is_empty() && self.hosts.len() < MOST_SERVERS {
            self.hosts.insert(excerpt(host));
        }
        base
    }

    /// Longest first.
    pub(super) fn bases(&self) -> Vec<String> {
        let mut bases: Vec<String> = self.bases.iter().map(Text::to_string).collect();
        bases.sort_by_key(|base| Reverse(base.len()));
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
        for server in node.value.get("servers").items().iter().take(MOST_SERVERS) {
            if let Some(url) = self.has_room().then(|| url_of(server)).flatten() {
                let (host, path) = host_and_path(&url);
                first.get_or_insert(self.servers.add(host, path));
            }
        }
        first
    }
}

/// A server's URL, with each variable at its default.
fn url_of(server: &Json) -> Option<String> {
    let mut url = excerpt(server.get("url").as_str()?);
    for (name, variable) in server.get("variables").fields().take(MOST_VARIABLES) {
        let default = Some(variable.get("default")).filter(|default| !default.is_container())?;
        url = excerpt(&url.replace(&format!("{{{name}}}"), &excerpt(&default.to_text())));
    }
    Some(url)
}

/// The URL may lack its scheme, or be a path alone.
fn host_and_path(url: &str) -> (&str, &str) {
    let after_scheme = url.split_once("//").map(|(_, rest)| rest);
    let address = after_scheme.unwrap_or(url);
    let (first, path) = address.split_once('/').unwrap_or((address, ""));
    let is_host = first.contains([':', '{']) || first.trim_matches('.').contains('.');
    if after_scheme.is_some() || is_host { (first, path) } else { ("", url) }
}
