//! Requests that a policy, or one of its rules, leaves alone.

use http::request::Parts;
use tower_weir_config::{Exemption, Match, Matcher};
use tower_weir_core::key::{AllowList, ClientIp};

#[derive(Debug, Default)]
pub(crate) struct Exempt {
    matcher: Matcher,
    clients: Option<AllowList>,
}

impl Exempt {
    pub(crate) fn new(tables: &[Exemption], in_code: &[Match], client: &ClientIp) -> Self {
        // A table with only `client_ip` has no conditions, and must not exempt every request.
        let matches = tables.iter().map(Exemption::matching).filter(|rule| *rule != Match::any());
        let networks: Vec<_> = tables.iter().flat_map(|table| table.client_ip.iter()).collect();
        Self {
            matcher: matches.chain(in_code.iter().cloned()).collect(),
            clients: (!networks.is_empty()).then(|| client.clone().within(networks)),
        }
    }

    #[inline]
    pub(crate) fn covers(&self, request: &Parts) -> bool {
        self.matcher.surely(request)
            || self.clients.as_ref().is_some_and(|list| list.contains(request))
    }
}
