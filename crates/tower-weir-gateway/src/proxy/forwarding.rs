//! Turning the client's request head into the upstream's: the fields of the last hop are dropped,
//! and `X-Forwarded-*` and `Via` are added.

use std::net::IpAddr;

use http::header::{CONNECTION, COOKIE, FORWARDED, HOST, TE, UPGRADE, VIA};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Version};
use smallvec::SmallVec;
use tower_weir_client::PRIORITY;
use tower_weir_config::PolicyFile;
use tower_weir_core::WantsTrailers;
use tower_weir_core::key::{self, ClientIp};

use crate::extensions::Secure;
use crate::headers::{self, is_same_to_cgi, lists};
use crate::upstream::Affinity;

static X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
static X_FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
static X_FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

/// Knows which peers are proxies, whose forwarding fields are believed and passed on.
#[derive(Clone)]
pub(crate) struct Forwarding {
    proxies: ClientIp,
    client_ip_header: Option<HeaderName>,
}

impl Forwarding {
    pub(crate) fn new(file: &PolicyFile) -> Self {
        let client_ip_header = file.client_ip_header.as_ref().map(|name| name.0.clone());
        let mut proxies = key::client_ip().behind(&*file.trusted_proxies);
        if let Some(name) = &client_ip_header {
            proxies = proxies.header(name);
        }
        Self { proxies, client_ip_header }
    }

    pub(crate) fn trusts(&self, peer: Option<IpAddr>) -> bool {
        peer.is_some_and(|peer| self.proxies.trusts(peer))
    }

    /// The peer, or the client that a trusted proxy names.
    pub(crate) fn client(&self, request: &Parts) -> Option<IpAddr> {
        self.proxies.find(request)
    }

    pub(crate) fn apply(&self, request: &mut Parts) {
        let peer = key::peer_ip(&*request);
        let is_trusted = self.trusts(peer);
        self.narrow_affinity(request, is_trusted);
        self.drop_last_hop(request, is_trusted);
        describe_hop(request, peer, is_trusted);
    }

    /// A proxy's connection carries the requests of many clients, which must not share a sign-in.
    fn narrow_affinity(&self, request: &mut Parts, is_trusted: bool) {
        let Some(mut affinity) = request.extensions.remove::<Affinity>() else { return };
        let shows_a_proxy = |name| name == VIA || self.names_client(name);
        if is_trusted || request.headers.keys().any(shows_a_proxy) {
            affinity.relayed_for = self.proxies.find(&*request);
        }
        request.extensions.insert(affinity);
    }

    #[inline]
    fn names_client(&self, name: &HeaderName) -> bool {
        let is_like = |custom: &HeaderName| is_same_to_cgi(name.as_str(), custom.as_str());
        headers::is_forwarding(name) || self.client_ip_header.as_ref().is_some_and(is_like)
    }

    /// Whether the app could mistake this field for one that a proxy wrote.
    #[inline]
    fn is_forged(&self, name: &HeaderName, is_trusted: bool) -> bool {
        let text = name.as_str();
        // A trusted proxy overwrites the usual spelling, and may let its clients' others through.
        let is_respelled = || {
            text.bytes().any(|byte| byte != b'-' && byte.is_ascii_punctuation())
                && self.client_ip_header.as_ref() != Some(name)
        };
        if self.names_client(name) {
            return !is_trusted || is_respelled();
        }
        // The app would believe it, since it comes from the gateway's address.
        if *name == PRIORITY {
            return !is_trusted;
        }
        (is_same_to_cgi(text, "content-length") || is_same_to_cgi(text, "transfer-encoding"))
            && is_respelled()
    }

    fn drop_last_hop(&self, request: &mut Parts, is_trusted: bool) {
        let headers = &mut request.headers;
        if request.version == Version::HTTP_2 && headers.contains_key(COOKIE) {
            join(headers, &COOKIE, b"; ", None);
        }
        let unwanted = headers::hop_by_hop_and(headers, |name| self.is_forged(name, is_trusted));
        let takes_trailers = (unwanted.contains(&TE) && lists(headers, TE, b"trailers"))
            || request.extensions.get::<WantsTrailers>().is_some();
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
}

fn describe_hop(request: &mut Parts, peer: Option<IpAddr>, is_trusted: bool) {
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
        add_hop(headers, peer, is_trusted);
    }
    let via = match request.version {
        Version::HTTP_2 => const { HeaderValue::from_static("2 weir") },
        Version::HTTP_10 => const { HeaderValue::from_static("1.0 weir") },
        _ => const { HeaderValue::from_static("1.1 weir") },
    };
    headers.append(VIA, via);
}

fn add_hop(headers: &mut HeaderMap, peer: IpAddr, is_trusted: bool) {
    let address = address_text(peer);
    if !is_trusted {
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
