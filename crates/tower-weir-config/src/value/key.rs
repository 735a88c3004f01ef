//! What tells one caller from another.

use std::str::FromStr;

use super::{HeaderName, plain_word};
use crate::{explain, redact};

/// One thing that a key can be made from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum KeyPart {
    /// `client-ip`
    ClientIp,
    /// `header:NAME`
    Header(http::HeaderName),
    /// `query:NAME`
    Query(String),
    /// `cookie:NAME`
    Cookie(String),
    /// `param:NAME`, a `{NAME}` in the rule's own `path` or `prefix`.
    Param(String),
    /// `jwt:CLAIM`, a claim of a bearer token that `[jwt]` verifies.
    Jwt(String),
    /// `route`
    Route,
    /// `grpc-method`
    GrpcMethod,
    /// `host`
    Host,
    /// `none`, which is the same for every request.
    None,
}

/// The first of these parts that the request has: `"header:x-api-key | client-ip"`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct KeyChoice(pub Vec<KeyPart>);

from_text!(KeyChoice, "a key such as \"client-ip\" or \"header:x-api-key\"", {
    "type": "string",
    "examples": [
        "client-ip", "header:x-api-key", "query:token", "cookie:session", "param:id", "route",
        "grpc-method", "host", "none", "header:x-api-key | client-ip", "jwt:sub | client-ip"
    ]
});

impl FromStr for KeyChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const MAX_CHOICES: usize = 8;
        if text.split('|').count() > MAX_CHOICES {
            return Err(format!("a key has at most {MAX_CHOICES} choices"));
        }
        text.split('|').map(str::parse).collect::<Result<_, _>>().map(Self)
    }
}

impl FromStr for KeyPart {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const NAMED: [&str; 5] = ["header", "query", "cookie", "param", "jwt"];
        const BARE: [&str; 5] = ["client-ip", "route", "grpc-method", "host", "none"];
        let (kind, name) = text.split_once(':').unwrap_or((text, ""));
        let kind = plain_word(kind);
        let name = name.trim();
        if name.contains([',', ' ']) {
            return Err("for several keys, write [\"a\", \"b\"] or \"a | b\"".into());
        }
        Ok(match (&*kind, name) {
            ("client-ip", "") => Self::ClientIp,
            ("route", "") => Self::Route,
            ("grpc-method", "") => Self::GrpcMethod,
            ("host", "") => Self::Host,
            ("none", "") => Self::None,
            ("ip", "") => return Err("unknown key `ip`; did you mean `client-ip`?".into()),
            (kind, "") if NAMED.contains(&kind) => {
                return Err(format!("`{kind}` needs a name, as in \"{kind}:NAME\""));
            }
            ("header", name) => Self::Header(name.parse::<HeaderName>()?.0),
            ("query", name) => Self::Query(name.into()),
            ("cookie", name) => Self::Cookie(name.into()),
            ("param", name) => Self::Param(name.into()),
            ("jwt", name) => Self::Jwt(name.into()),
            _ => {
                let name = if redact::is_name(name) && !name.is_empty() { name } else { "NAME" };
                let named = NAMED.map(|kind| format!("{kind}:{name}"));
                let known: Vec<_> = named.iter().map(String::as_str).chain(BARE).collect();
                return Err(explain::unknown("key", text.trim(), &known));
            }
        })
    }
}
