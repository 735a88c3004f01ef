//! The client's address.

use std::hash::Hash;
use std::net::{IpAddr, SocketAddr};

#[cfg(feature = "axum")]
use axum::extract::connect_info::{ConnectInfo, MockConnectInfo};
use http::HeaderName;
#[cfg(feature = "tonic")]
use tonic::transport::server::TcpConnectInfo;

use super::networks::Networks;
use super::{Key, forwarded, header_name};
use crate::{BuildError, RequestHead};

/// The client's address: the socket's peer, unless that is a proxy listed in
/// [`behind`](ClientIp::behind). IPv6 clients are grouped by /64.
pub fn client_ip() -> ClientIp {
    ClientIp { proxies: Networks::default(), header: None, error: None }
}

/// The key that [`client_ip`] makes.
#[derive(Clone, Debug)]
#[must_use]
pub struct ClientIp {
    proxies: Networks,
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

    /// The key's value. With no proxies it is read where it lies, as an address is slow to copy.
    #[inline]
    pub(super) fn group(&self, request: &RequestHead<'_>) -> Option<u64> {
        if self.proxies.is_empty() {
            return peer(request).map(|peer| group(peer.ip()));
        }
        self.find(request).map(group)
    }

    /// Walks back from the nearest hop. Past an unreadable entry nothing can be believed.
    fn first_untrusted(&self, request: &RequestHead<'_>, peer: IpAddr) -> IpAddr {
        static DEFAULT_HEADER: HeaderName = HeaderName::from_static("x-forwarded-for");
        let header = self.header.as_ref().unwrap_or(&DEFAULT_HEADER);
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
    group(address)
}

#[inline]
fn group(address: IpAddr) -> u64 {
    // IPv4 goes in ffff::/32, which is multicast and so no client's /64.
    let of_v4 = |bits: u32| 0xffff_0000 << 32 | u64::from(bits);
    match address {
        IpAddr::V4(address) => of_v4(address.to_bits()),
        IpAddr::V6(address) => match address.to_bits() {
            mapped if mapped >> 32 == 0xffff => of_v4(mapped as u32),
            bits => (bits >> 64) as u64,
        },
    }
}
