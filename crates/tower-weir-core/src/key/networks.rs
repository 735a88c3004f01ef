//! Sets of addresses.

use std::cmp::Reverse;
use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};

use crate::BuildError;

#[derive(Clone, Debug, Default)]
pub(super) struct Networks {
    v4: Ranges<u32>,
    v6: Ranges<u128>,
}

impl Networks {
    /// Adds addresses or networks, or returns an error in `setting`.
    pub(super) fn add(
        &mut self,
        setting: &'static str,
        texts: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<(), BuildError> {
        for text in texts {
            let network = parse_network(text.as_ref());
            match network.map_err(|problem| BuildError::new(setting, problem))? {
                IpNet::V4(net) => self.v4.0.push([net.network().into(), net.broadcast().into()]),
                IpNet::V6(net) => self.v6.0.push([net.network().into(), net.broadcast().into()]),
            }
        }
        self.v4.sort_and_merge();
        self.v6.sort_and_merge();
        Ok(())
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.v4.0.is_empty() && self.v6.0.is_empty()
    }

    #[inline]
    pub(super) fn contains(&self, address: IpAddr) -> bool {
        match address {
            IpAddr::V4(address) => self.v4.contains(address.into()),
            IpAddr::V6(address) => self.v6.contains(address.into()),
        }
    }
}

/// The first and last address of each network, in order and disjoint, for a binary search.
#[derive(Clone, Debug, Default)]
struct Ranges<T>(Vec<[T; 2]>);

impl<T: Copy + Ord> Ranges<T> {
    /// Two networks that overlap are one within the other, so only the wider is kept.
    fn sort_and_merge(&mut self) {
        self.0.sort_by_key(|&[first, last]| (first, Reverse(last)));
        self.0.dedup_by(|[_, last], [_, last_before]| last <= last_before);
    }

    #[inline]
    fn contains(&self, address: T) -> bool {
        let candidate = self.0.partition_point(|&[_, last]| last < address);
        self.0.get(candidate).is_some_and(|&[first, _]| first <= address)
    }
}

/// Reads an address or a network, such as `192.0.2.7` or `10.0.0.0/8`. The error says what is wrong.
pub fn parse_network(text: &str) -> Result<IpNet, String> {
    let trimmed = text.trim();
    let network = trimmed.parse().or_else(|_| trimmed.parse::<IpAddr>().map(IpNet::from));
    let network = network
        .map_err(|_| format!("{text:?} is not an address or a network such as \"10.0.0.0/8\""))?;
    // Addresses are compared in their plain form, so `::ffff:10.0.0.0/104` must be too.
    Ok(match (network.addr().to_canonical(), network.prefix_len().checked_sub(96)) {
        (IpAddr::V4(address), Some(bits)) => Ipv4Net::new_assert(address, bits).into(),
        _ => network,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_and_repeated_networks_hold_what_each_holds_alone() {
        let mut random = fastrand::Rng::with_seed(1);
        let address = |low: u8| IpAddr::from([10, 0, 0, low]);
        for _ in 0..200 {
            let network = |_| IpNet::new_assert(address(random.u8(..)), random.u8(26..=32));
            let (listed, mut networks) = ([(); 12].map(network), Networks::default());
            networks.add("behind", ["::/0"]).unwrap();
            networks.add("behind", listed.map(|network| network.to_string())).unwrap();
            for address in (0..=255).map(address) {
                let expected = listed.iter().any(|network| network.contains(&address));
                assert_eq!(networks.contains(address), expected, "{address} in {listed:?}");
            }
        }
    }
}
