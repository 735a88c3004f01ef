//! The hosts that may be told a call's deadline and priority.

use std::net::Ipv6Addr;

use tower_weir_core::BuildError;

#[derive(Clone, Debug, Default)]
pub(crate) struct Hosts(Vec<Pattern>);

#[derive(Clone, Debug)]
enum Pattern {
    Any,
    Exact(String),
    /// Any name that ends in this, which starts with a dot.
    Suffix(String),
}

impl Hosts {
    pub(super) fn add(&mut self, text: &str) -> Result<(), BuildError> {
        let name = plain(text.trim()).to_ascii_lowercase();
        let is_name = |name: &str| {
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
        };
        let pattern = match (name.strip_prefix("*."), name.parse::<Ipv6Addr>()) {
            _ if text.trim() == "*" => Pattern::Any,
            (Some(domain), _) if is_name(domain) => Pattern::Suffix(format!(".{domain}")),
            (_, Ok(address)) => Pattern::Exact(address.to_string()),
            _ if is_name(&name) => Pattern::Exact(name),
            _ => {
                let problem = format!(
                    "{text:?} is not a host such as \"stock\", \"10.0.0.7\" or \"*.svc.cluster.local\"; \
                     leave out any scheme, port and path"
                );
                return Err(BuildError::new("propagate_to", problem));
            }
        };
        self.0.push(pattern);
        Ok(())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A request with no host, as to a tonic `Channel`, matches only `*`.
    pub(crate) fn contains(&self, host: Option<&str>) -> bool {
        let host = plain(host.unwrap_or_default());
        self.0.iter().any(|pattern| match pattern {
            Pattern::Any => true,
            Pattern::Exact(name) => host.eq_ignore_ascii_case(name),
            Pattern::Suffix(suffix) => {
                let end = host.len().checked_sub(suffix.len()).and_then(|start| host.get(start..));
                end.is_some_and(|end| end.eq_ignore_ascii_case(suffix))
            }
        })
    }
}

/// A host without the brackets of an IPv6 address or the final dot of a full name.
fn plain(host: &str) -> &str {
    host.trim_start_matches('[').trim_end_matches([']', '.'])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_named_hosts_match() {
        let mut hosts = Hosts::default();
        for pattern in [" Stock ", "127.0.0.1", "[0::1]", "*.svc.cluster.local"] {
            hosts.add(pattern).unwrap();
        }
        for host in ["stock", "127.0.0.1", "[::1]", "a.b.SVC.cluster.local."] {
            assert!(hosts.contains(Some(host)), "{host}");
        }
        for host in
            ["stock.example", "127.0.0.10", "xsvc.cluster.local", "a.svc.cluster.local.example"]
        {
            assert!(!hosts.contains(Some(host)), "{host}");
        }
        assert!(!hosts.contains(None));
        for mistake in ["", "http://stock", "stock:80", "10.0.0.0/8", "a.*.b", "*."] {
            assert!(hosts.add(mistake).is_err(), "{mistake}");
        }
    }
}
