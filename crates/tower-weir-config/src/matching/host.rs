//! The patterns of `host`, and the hosts that a request names.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use http::header::HOST;
use http::request::Parts;
use http::uri::Authority;

/// A host in any letter case, or `*.` and a domain for all hosts below it. Without a port it
/// matches on every port.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPattern {
    /// In lower case. For a wildcard it starts with the dot.
    pub(super) name: String,
    port: Option<u16>,
}

from_text!(HostPattern, "a host such as \"api.example.com\" or \"*.example.com\"");

impl HostPattern {
    pub(super) fn matches(&self, host: &Host<'_>) -> bool {
        let named = if self.name.starts_with('.') {
            host.name.ends_with(&self.name)
        } else {
            host.name == self.name
        };
        // A client leaves out the port that its scheme implies.
        named
            && self
                .port
                .is_none_or(|port| host.port.map_or(port == 80 || port == 443, |sent| sent == port))
    }

    /// Whether every host that `other` matches is matched by this too.
    pub(super) fn covers(&self, other: &Self) -> bool {
        self.matches(&other.example()) && (self.port.is_none() || self.port == other.port)
    }

    /// A host that it matches.
    pub(super) fn example(&self) -> Host<'_> {
        Host { name: (&self.name).into(), port: self.port }
    }
}

impl FromStr for HostPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text == "*" {
            return Err("to match every host, leave the key out".into());
        }
        if text.contains(['/', '@']) {
            let bare = text.parse::<http::Uri>().ok().and_then(|url| Some(url.host()?.to_owned()));
            let bare = bare.as_deref().unwrap_or("api.example.com");
            return Err(format!("give the host alone, as in {bare:?}"));
        }
        if !text.is_ascii() {
            return Err(format!("clients send {text:?} in its `xn--` form, so write that"));
        }
        let domain = text.strip_prefix("*.").unwrap_or(text);
        let host = Host::new(domain);
        let port_is_sound = host.port.is_some() || domain.ends_with(']') || !domain.contains(':');
        let odd = domain.contains(['*', ',', ';']) || domain.starts_with(['.', ':']);
        if odd || !port_is_sound || domain.parse::<Authority>().is_err() {
            return Err(format!(
                "{text:?} is not a host such as \"example.com\" or \"*.example.com\""
            ));
        }
        let dot = if domain.len() < text.len() { "." } else { "" };
        Ok(Self { name: format!("{dot}{}", host.name), port: host.port })
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.name.starts_with('.') { "*" } else { "" }, self.name)?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

/// A host that a request names: in lower case, with no last dot.
#[derive(Default)]
pub(super) struct Host<'a> {
    pub(super) name: Cow<'a, str>,
    port: Option<u16>,
}

impl<'a> Host<'a> {
    fn new(authority: &'a str) -> Self {
        let authority = authority.rsplit('@').next().unwrap_or(authority);
        let after_brackets = authority.find(']').unwrap_or(0);
        let (name, port) = match authority[after_brackets..].find(':').map(|at| at + after_brackets)
        {
            Some(colon) => (&authority[..colon], authority[colon + 1..].parse().ok()),
            None => (authority, None),
        };
        let name = name.trim_end_matches('.');
        let upper = name.bytes().any(|byte| byte.is_ascii_uppercase());
        Self { name: if upper { name.to_ascii_lowercase().into() } else { name.into() }, port }
    }

    /// The request's host by RFC 9112, section 3.2.2: the target's authority, or else `Host`.
    pub(super) fn of(request: &'a Parts) -> Self {
        Self::all(request).next().unwrap_or_default()
    }

    /// The target's authority, then the first and the last `Host` line: apps differ in which they
    /// believe.
    pub(super) fn all(request: &'a Parts) -> impl Iterator<Item = Self> {
        let mut lines = request.headers.get_all(HOST).into_iter();
        let lines = lines.next().into_iter().chain(lines.next_back());
        let authority = request.uri.authority().map(Authority::as_str);
        authority
            .into_iter()
            .chain(lines.filter_map(|line| Some(line.as_bytes().utf8_chunks().next()?.valid())))
            .map(Self::new)
    }

    /// The names under which a pattern that matches it can be indexed: `a.b.c`, `.b.c` and `.c`.
    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        const MAX_DOMAIN_LENGTH: usize = 255;
        let dots = self.name.bytes().enumerate().rev().take(MAX_DOMAIN_LENGTH);
        let domains = dots.filter(|&(_, byte)| byte == b'.').map(|(dot, _)| &self.name[dot..]);
        domains.chain([&*self.name])
    }
}
