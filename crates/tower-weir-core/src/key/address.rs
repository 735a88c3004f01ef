//! Which addresses count as one client.

use std::hash::{Hash, Hasher};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// IPv4 addresses go in ffff::/32, which is multicast and so no client's /64.
pub(super) const IPV4_PREFIX: u64 = 0xffff_0000;

/// The addresses that share a key: one IPv4 address, one IPv6 /64, or one whole IPv6 address.
///
/// What it feeds a hasher names the key in Redis, so that is a stored format.
#[derive(Clone, Copy)]
pub(super) struct AddressGroup {
    prefix: u64,
    /// The low half of an IPv6 address that is not grouped by /64.
    interface: Option<u64>,
}

impl AddressGroup {
    #[inline]
    pub(super) fn of(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => Self::of_v4(address),
            IpAddr::V6(address) => Self::of_v6(address),
        }
    }

    /// The group of this address alone, even within its /64.
    pub(super) fn exactly(address: IpAddr) -> Self {
        let IpAddr::V6(address) = address else { return Self::of(address) };
        let bits = address.to_bits();
        Self { prefix: (bits >> 64) as u64, interface: Some(bits as u64) }
    }

    #[inline]
    pub(super) fn of_v4(address: Ipv4Addr) -> Self {
        Self { prefix: IPV4_PREFIX << 32 | u64::from(address.to_bits()), interface: None }
    }

    /// A subscriber gets a whole /64 and can use any address in it. The exceptions are the prefixes
    /// into which translators and tunnels put the addresses of unrelated IPv4 clients.
    fn of_v6(address: Ipv6Addr) -> Self {
        let low = Ipv4Addr::from_bits(address.to_bits() as u32);
        match address.segments() {
            // IPv4-mapped (RFC 4291), IPv4-translated (RFC 2765), and NAT64's prefix (RFC 6052).
            [0, 0, 0, 0, 0, 0xffff, ..]
            | [0, 0, 0, 0, 0xffff, 0, ..]
            | [0x64, 0xff9b, 0, 0, 0, 0, ..] => Self::of_v4(low),
            // IPv4-compatible (RFC 4291), which leaves out `::1` and its neighbours.
            [0, 0, 0, 0, 0, 0, 0x100..=0xffff, _] => Self::of_v4(low),
            // Teredo (RFC 4380): the /64 is the server's, and the client's address is inverted.
            [0x2001, 0, ..] => Self::of_v4(!low),
            // Local-use NAT64 (RFC 8215), where each operator chooses the IPv4 address's position.
            [0x64, 0xff9b, 1, ..] => Self::exactly(address.into()),
            _ => Self { prefix: (address.to_bits() >> 64) as u64, interface: None },
        }
    }
}

impl Hash for AddressGroup {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.prefix);
        if let Some(interface) = self.interface {
            hasher.write_u64(interface);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::key::KeyValue;

    #[test]
    fn plain_addresses_feed_a_hasher_what_is_stored_in_redis() {
        for (address, stored) in [
            ("192.0.2.1", 0xffff_0000_c000_0201_u64),
            ("::ffff:192.0.2.1", 0xffff_0000_c000_0201),
            ("2001:db8:1:2::9", 0x2001_0db8_0001_0002),
            ("::1", 0),
        ] {
            let group = AddressGroup::of(address.parse().unwrap());
            assert_eq!(KeyValue::of(&group), KeyValue::of(&stored), "{address}");
        }
    }
}
