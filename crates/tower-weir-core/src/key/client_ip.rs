//! The client's address.

use std::hash::Hash;
use std::net::{IpAddr, SocketAddr};

#[cfg(feature = "axum")]
use axum::extract::connect_info::{ConnectInfo, MockConnectInfo};
use http::HeaderName;
#[cfg(feature = "tonic")]
use tonic::transport::server::TcpConnectInfo;

use super::address::AddressGroup;
use super::networks::Networks;
use super::{Key, KeyId, forwarded, header_name};
use crate::{BuildError, RequestHead};

/// The client's address: the socket's peer, unless that is a proxy listed in
/// [`behind`](ClientIp::behind). IPv6 clients are grouped by /64.
///
/// ```
/// # use tower_weir_core::key;
/// let direct = key::client_ip();
/// let behind_a_balancer = key::client_ip().behind(["10.0.0.0/8"]);
/// let behind_a_cdn = key::client_ip().behind(["192.0.2.0/24"]).header("cf-connecting-ip");
/// ```
pub fn client_ip() -> ClientIp {
    ClientIp {
        proxies: Networks::default(),
        ungrouped: Networks::default(),
        header: None,
        error: None,
    }
}

/// The key that [`client_ip`] makes.
#[derive(Clone, Debug)]
#[must_use]
pub struct ClientIp {
    proxies: Networks,
    ungrouped: Networks,
    header: Option<HeaderName>,
    error: Option<BuildError>,
}

/// A request extension that gives the socket's peer, for servers other than axum and tonic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PeerAddr(pub SocketAddr);

impl ClientIp {
    /// Believes the forwarding header as far as these proxies wrote it. Each is an address or a
    /// network, such as `10.0.0.0/8`.
    pub fn behind(mut self, proxies: impl IntoIterator<Item: AsRef<str>>) -> Self {
        if let Err(error) = self.proxies.add("behind", proxies) {
            self.error = Some(error);
        }
        self
    }

    /// Reads this header in place of `X-Forwarded-For`: `Forwarded`, or one that holds addresses,
    /// such as `CF-Connecting-IP`.
    pub fn header(mut self, name: impl AsRef<str>) -> Self {
        match header_name("header", name.as_ref()) {
            Ok(name) => self.header = Some(name),
            Err(error) => self.error = Some(error),
        }
        self
    }

    /// Gives each IPv6 address in these networks a key of its own, in place of one for its /64.
    ///
    /// It is for a NAT64 or SIIT translator with a prefix of your own, and for a network whose hosts
    /// share a /64. The prefixes that the standards set aside for translators need no listing.
    pub fn ungrouped(mut self, networks: impl IntoIterator<Item: AsRef<str>>) -> Self {
        if let Err(error) = self.ungrouped.add("ungrouped", networks) {
            self.error = Some(error);
        }
        self
    }

    /// One allowance for each pair of an address and another key.
    pub fn and(self, other: impl Into<Key>) -> Key {
        Key::from(self).and(other)
    }

    /// The address, or `other` for requests that have none.
    pub fn or(self, other: impl Into<Key>) -> Key {
        Key::from(self).or(other)
    }

    /// Reports a bad network or header name.
    pub fn check(&self) -> Result<(), BuildError> {
        if self.error.is_none() && self.header.is_some() && self.proxies.is_empty() {
            let problem = "any client can forge it: list the proxies that write it with `behind`";
            return Err(BuildError::new("header", problem));
        }
        self.error.clone().map_or(Ok(()), Err)
    }

    /// Whether this address is one of the listed proxies.
    #[inline]
    pub fn trusts(&self, address: IpAddr) -> bool {
        self.proxies.contains(address)
    }

    /// The client's whole address, or `None` if the request does not say who its peer is.
    #[inline]
    pub fn find<'a>(&self, request: impl Into<RequestHead<'a>>) -> Option<IpAddr> {
        let request = &request.into();
        let peer = peer_ip(request)?;
        Some(if self.trusts(peer) { self.first_untrusted(request, peer) } else { peer })
    }

    /// The key under which this counts an address. It differs from [`group_of`] only for the
    /// networks given to [`ungrouped`](Self::ungrouped).
    pub fn group_of(&self, address: IpAddr) -> impl Hash + Copy + Send + Sync + use<> {
        self.group(address)
    }

    #[inline]
    fn group(&self, address: IpAddr) -> AddressGroup {
        if address.is_ipv6() && self.ungrouped.contains(address) {
            return AddressGroup::exactly(address);
        }
        AddressGroup::of(address)
    }

    /// The hash of the key's value.
    #[inline]
    pub(super) fn id(&self, request: &RequestHead<'_>) -> Option<KeyId> {
        self.value(request).map(|group| KeyId::of(&group))
    }

    /// The key's value for a request.
    // Left to itself, the compiler calls this, and returns the group through memory.
    #[inline(always)]
    pub(super) fn value(&self, request: &RequestHead<'_>) -> Option<AddressGroup> {
        Some(match peer(request)? {
            // A fast path for the usual peer. An `IpAddr` is slow to pass around.
            SocketAddr::V4(peer) if self.proxies.is_empty() => {
                self.check_for_unlisted_proxy(request);
                AddressGroup::of_v4(*peer.ip())
            }
            peer => self.value_for_any_peer(request, peer),
        })
    }

    fn value_for_any_peer(&self, request: &RequestHead<'_>, peer: &SocketAddr) -> AddressGroup {
        let peer = peer.ip().to_canonical();
        if self.trusts(peer) {
            return self.group(self.first_untrusted(request, peer));
        }
        self.check_for_unlisted_proxy(request);
        self.group(peer)
    }

    /// Tells the layer if a peer that is not a listed proxy has sent a forwarding header.
    #[inline]
    fn check_for_unlisted_proxy(&self, request: &RequestHead<'_>) {
        if let Some(reporter) = request.reporter
            && !request.headers.is_empty()
        {
            reporter.check_for_unlisted_proxy(|| {
                let mut names = forwarded::USUAL_HEADERS.iter().chain(&self.header);
                names.any(|name| request.headers.contains_key(name))
            });
        }
    }

    /// Walks back from the nearest hop. Nothing beyond an unreadable entry can be trusted.
    fn first_untrusted(&self, request: &RequestHead<'_>, peer: IpAddr) -> IpAddr {
        let header = self.header.as_ref().unwrap_or(&forwarded::X_FORWARDED_FOR);
        let mut client = peer;
        for hop in forwarded::hops(request.headers, header).map_while(|hop| hop) {
            client = hop;
            if !self.trusts(hop) {
                break;
            }
        }
        client
    }
}

/// The address at the other end of the request's socket, with IPv4 in its plain form.
#[inline]
pub fn peer_ip<'a>(request: impl Into<RequestHead<'a>>) -> Option<IpAddr> {
    Some(peer(&request.into())?.ip().to_canonical())
}

#[inline]
fn peer<'a>(request: &RequestHead<'a>) -> Option<&'a SocketAddr> {
    let extensions = request.extensions;
    #[cfg(feature = "axum")]
    if let Some(ConnectInfo(peer)) = extensions.get() {
        return Some(peer);
    }
    // tonic inserts this for TLS connections too.
    #[cfg(feature = "tonic")]
    if let Some(TcpConnectInfo { remote_addr: Some(peer), .. }) = extensions.get() {
        return Some(peer);
    }
    #[cfg(feature = "axum")]
    if let Some(MockConnectInfo(peer)) = extensions.get() {
        return Some(peer);
    }
    extensions.get().map(|PeerAddr(peer)| peer)
}

/// The key under which [`client_ip`] counts this address, to peek at it or reset it.
pub fn group_of(address: IpAddr) -> impl Hash + Copy + Send + Sync {
    AddressGroup::of(address)
}
