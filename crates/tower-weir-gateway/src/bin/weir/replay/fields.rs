//! The parts of a request that some logs record and others do not, and the rules that read them.

use std::ops::BitOr;

use http::{HeaderName, header};
use tower_weir_config::{Cost, KeyPart, PolicyFile, RateRule};

/// A set of those parts.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Fields(u8);

impl Fields {
    pub(super) const QUERY: Self = Self(1);
    pub(super) const HOST: Self = Self(1 << 1);
    pub(super) const ROUTE: Self = Self(1 << 2);
    pub(super) const REFERER: Self = Self(1 << 3);
    pub(super) const USER_AGENT: Self = Self(1 << 4);
    pub(super) const FORWARDED_FOR: Self = Self(1 << 5);

    const NAMES: [(Self, &str); 6] = [
        (Self::QUERY, "the query"),
        (Self::HOST, "the host"),
        (Self::ROUTE, "the route"),
        (Self::REFERER, "the header referer"),
        (Self::USER_AGENT, "the header user-agent"),
        (Self::FORWARDED_FOR, "the header x-forwarded-for"),
    ];

    pub(super) fn contains(self, other: Self) -> bool {
        self | other == self
    }

    pub(super) fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub(super) fn describe(self) -> String {
        let names = Self::NAMES.into_iter().filter(|&(field, _)| self.contains(field));
        names.map(|(_, name)| name).collect::<Vec<_>>().join(" and ")
    }
}

impl BitOr for Fields {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// What some conditions or keys read.
#[derive(Default)]
pub(super) struct Needs {
    pub(super) fields: Fields,
    /// The first thing that they read which no log has.
    pub(super) never_logged: Option<String>,
}

impl Needs {
    /// What decides whether a request meets the rule, and whose it is.
    pub(super) fn of_rule(rule: &RateRule) -> Self {
        let mut needs = Self::default();
        needs.add_match(&rule.host, &rule.headers);
        for part in rule.key.iter().flat_map(|choice| &choice.0) {
            match part {
                KeyPart::ClientIp | KeyPart::Param(_) | KeyPart::None => {}
                KeyPart::Header(name) => needs.add_header(name),
                KeyPart::Query(_) => needs.add(Fields::QUERY),
                KeyPart::Route => needs.add(Fields::ROUTE),
                KeyPart::Host => needs.add(Fields::HOST),
                KeyPart::Cookie(name) => needs.add_unlogged(format!("the cookie {name}")),
                KeyPart::Jwt(_) => needs.add_unlogged("bearer tokens".into()),
                KeyPart::GrpcMethod => needs.add_unlogged("which requests are gRPC calls".into()),
            }
        }
        if rule.settle.is_some() {
            needs.add_unlogged("the response field that `settle` names".into());
        }
        needs
    }

    /// What the rule's exemptions, costs and plans read. It can be judged without these.
    pub(super) fn of_exceptions(rule: &RateRule, file: &PolicyFile) -> Self {
        let mut needs = Self::default();
        for exemption in file.exempt.iter().chain(rule.skip.iter()) {
            needs.add_match(&exemption.host, &exemption.headers);
        }
        for cost in rule.cost.iter() {
            if let Cost::Matching(cost) = cost {
                needs.add_match(&cost.host, &cost.headers);
            }
        }
        for (name, _) in rule.plan.iter().flat_map(|plan| plan.headers.iter()) {
            needs.add_header(name);
        }
        needs
    }

    fn add_match<H, T>(&mut self, hosts: &[H], headers: &[(HeaderName, T)]) {
        if !hosts.is_empty() {
            self.add(Fields::HOST);
        }
        for (name, _) in headers {
            self.add_header(name);
        }
    }

    fn add_header(&mut self, name: &HeaderName) {
        match name {
            _ if name == header::HOST => self.add(Fields::HOST),
            _ if name == header::REFERER => self.add(Fields::REFERER),
            _ if name == header::USER_AGENT => self.add(Fields::USER_AGENT),
            _ if name == "x-forwarded-for" => self.add(Fields::FORWARDED_FOR),
            _ => self.add_unlogged(format!("the header {name}")),
        }
    }

    fn add(&mut self, field: Fields) {
        self.fields = self.fields | field;
    }

    fn add_unlogged(&mut self, what: String) {
        self.never_logged.get_or_insert(what);
    }
}

/// All that a policy reads. The rest of a line is not worth copying.
pub(super) fn read_by(file: &PolicyFile) -> Fields {
    let of_rule = |rule| Needs::of_rule(rule).fields | Needs::of_exceptions(rule, file).fields;
    let of_client =
        if file.trusted_proxies.is_empty() { Fields::default() } else { Fields::FORWARDED_FOR };
    file.rate_limit.iter().map(|rule| of_rule(rule)).fold(of_client, BitOr::bitor)
}
