//! The fields that a proxy drops and adds (RFC 9110, section 7.6).

use std::net::IpAddr;

use http::header::{
    CONNECTION, COOKIE, EXPECT, FORWARDED, HOST, TE, TRANSFER_ENCODING, UPGRADE, VIA,
};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Version};
use smallvec::SmallVec;
use tower_weir_config::PolicyFile;
use tower_weir_core::key::{self, ClientIp};

use crate::server::Secure;

static X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
static X_FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
static X_FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

/// The items of a field whose value is a list.
pub(crate) fn tokens(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii)
}

fn lists(headers: &HeaderMap, name: HeaderName, wanted: &[u8]) -> bool {
    let mut all = headers.get_all(name).into_iter().flat_map(|value| tokens(value.as_bytes()));
    all.any(|token| token.eq_ignore_ascii_case(wanted))
}

fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(*name, CONNECTION | TE | TRANSFER_ENCODING | UPGRADE | EXPECT)
        || matches!(name.as_str(), "keep-alive" | "proxy-connection" | "proxy-authorization")
}

/// CGI and WSGI servers read `_` in a name as `-`.
fn says_who_the_client_is(name: &HeaderName) -> bool {
    let name = name.as_str().as_bytes();
    let starts_like = |start: &[u8]| {
        let dashed = name.iter().map(|&byte| if byte == b'_' { b'-' } else { byte });
        dashed.take(start.len()).eq(start.iter().copied())
    };
    match name {
        [b'x', ..] => starts_like(b"x-forwarded-") || starts_like(b"x-real-ip"),
        _ => name == b"forwarded",
    }
}

/// Where a message comes from, which decides whether its forwarding fields are believed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sender {
    Trusted,
    Stranger,
}

/// Drops the fields that end at this hop, and a stranger's forwarding fields.
#[inline]
pub(super) fn drop_unwanted(headers: &mut HeaderMap, sender: Sender) {
    for name in unwanted(headers, sender) {
        headers.remove(name);
    }
}

#[inline]
fn unwanted(headers: &HeaderMap, sender: Sender) -> SmallVec<[HeaderName; 4]> {
    let mut unwanted = SmallVec::new();
    for (name, value) in headers {
        if is_hop_by_hop(name) || (sender == Sender::Stranger && says_who_the_client_is(name)) {
            unwanted.push(name.clone());
        }
        if name == CONNECTION && value != "keep-alive" {
            let named = tokens(value.as_bytes()).flat_map(HeaderName::from_bytes);
            unwanted.extend(named.filter(|name| name != HOST));
        }
    }
    unwanted
}

/// Whose word on the client is passed on.
#[derive(Clone)]
pub(crate) struct Forwarding {
    proxies: ClientIp,
    client_header: Option<HeaderName>,
}

impl Forwarding {
    pub(crate) fn new(file: &PolicyFile) -> Self {
        Self {
            proxies: key::client_ip().behind(&*file.trusted_proxies),
            client_header: file.client_ip_header.as_ref().map(|name| name.0.clone()),
        }
    }

    /// Turns the client's request into the one for the upstream.
    pub(crate) fn apply(&self, request: &mut Parts) {
        let peer = key::peer_ip(&*request);
        let is_trusted = peer.is_some_and(|peer| self.proxies.trusts(peer));
        let sender = if is_trusted { Sender::Trusted } else { Sender::Stranger };
        if let Some(name) = self.client_header.as_ref().filter(|_| !is_trusted) {
            request.headers.remove(name);
        }
        end_hop(request, sender);
        describe_hop(request, peer, sender);
    }
}

fn end_hop(request: &mut Parts, sender: Sender) {
    let headers = &mut request.headers;
    if request.version == Version::HTTP_2 && headers.contains_key(COOKIE) {
        join(headers, &COOKIE, b"; ", None);
    }
    let unwanted = unwanted(headers, sender);
    let takes_trailers = unwanted.contains(&TE) && lists(headers, TE, b"trailers");
    // A tunnel that carries HTTP/2 would carry its requests past every limit.
    let may_upgrade = unwanted.contains(&UPGRADE)
        && request.version == Version::HTTP_11
        && lists(headers, CONNECTION, b"upgrade")
        && !lists(headers, UPGRADE, b"h2c");
    let upgrade = may_upgrade.then(|| headers.get(UPGRADE).cloned()).flatten();
    for name in unwanted {
        headers.remove(name);
    }
    if takes_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    if let Some(protocol) = upgrade {
        headers.insert(UPGRADE, protocol);
    }
}

fn describe_hop(request: &mut Parts, peer: Option<IpAddr>, sender: Sender) {
    let headers = &mut request.headers;
    let scheme = match request.extensions.get::<Secure>() {
        Some(Secure) => const { HeaderValue::from_static("https") },
        None => const { HeaderValue::from_static("http") },
    };
    headers.entry(&X_FORWARDED_PROTO).or_insert(scheme);
    if let Some(host) = headers.get(HOST).cloned() {
        headers.entry(&X_FORWARDED_HOST).or_insert(host);
    }
    if let Some(peer) = peer {
        add_hop(headers, peer, sender);
    }
    let via = match request.version {
        Version::HTTP_2 => const { HeaderValue::from_static("2 weir") },
        Version::HTTP_10 => const { HeaderValue::from_static("1.0 weir") },
        _ => const { HeaderValue::from_static("1.1 weir") },
    };
    headers.append(VIA, via);
}

fn add_hop(headers: &mut HeaderMap, peer: IpAddr, sender: Sender) {
    let address = address_text(peer);
    if sender == Sender::Stranger {
        if let Ok(address) = HeaderValue::from_bytes(&address) {
            headers.insert(&X_FORWARDED_FOR, address);
        }
        return;
    }
    join(headers, &X_FORWARDED_FOR, b", ", Some(&address));
    if headers.contains_key(FORWARDED) {
        let hop = if peer.is_ipv6() { format!("for=\"[{peer}]\"") } else { format!("for={peer}") };
        join(headers, &FORWARDED, b", ", Some(hop.as_bytes()));
    }
}

/// `Display` takes several times as long.
fn address_text(address: IpAddr) -> SmallVec<[u8; 16]> {
    let IpAddr::V4(address) = address else { return address.to_string().as_bytes().into() };
    let mut text = SmallVec::new();
    for octet in address.octets() {
        text.extend(itoa::Buffer::new().format(octet).bytes().chain([b'.']));
    }
    text.pop();
    text
}

/// Makes one line of a field's lines and `last`: many apps read only the first.
fn join(headers: &mut HeaderMap, name: &HeaderName, separator: &[u8], last: Option<&[u8]>) {
    let lines: Vec<_> =
        headers.get_all(name).iter().map(HeaderValue::as_bytes).chain(last).collect();
    if let Ok(joined) = HeaderValue::try_from(lines.join(separator)) {
        headers.insert(name, joined);
    }
}
