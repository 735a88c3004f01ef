//! Reading the addresses in a forwarding header.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use http::header::FORWARDED;
use http::{HeaderMap, HeaderName};

use super::values::unquote;

/// The hops in every line of the header, nearest first, with `None` for one that is unreadable.
pub(super) fn hops<'a>(
    headers: &'a HeaderMap,
    name: &'a HeaderName,
) -> impl Iterator<Item = Option<IpAddr>> + 'a {
    let lines = headers.get_all(name).into_iter().rev();
    let entries = lines.flat_map(|line| split_from_right(line.as_bytes(), b','));
    entries.map(<[u8]>::trim_ascii).filter(|entry| !entry.is_empty()).map(move |entry| {
        if name == FORWARDED { address(for_parameter(entry)?) } else { address(entry) }
    })
}

/// Splits outside quotes. From the right, a quote that a client left open cannot swallow what the
/// proxies added, and a comma in a value that they quoted, such as the host, starts no new hop.
fn split_from_right(text: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    let (mut quoted, mut before_quote) = (false, false);
    text.rsplit(move |&byte| {
        // Each backslash before a quote undoes the last guess at whether it was a real one.
        before_quote = byte == b'"' || (byte == b'\\' && before_quote);
        quoted ^= before_quote;
        byte == separator && !quoted
    })
}

fn for_parameter(element: &[u8]) -> Option<&[u8]> {
    let mut values = split_from_right(element, b';').filter_map(|pair| {
        let (name, value) = pair.trim_ascii().split_at_checked(4)?;
        name.eq_ignore_ascii_case(b"for=").then_some(value)
    });
    values.next().filter(|_| values.next().is_none())
}

fn address(text: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(unquote(text)).ok()?;
    let with_port = || text.parse().ok().map(|socket: SocketAddr| socket.ip());
    let bracketed = || text.strip_prefix('[')?.split_once(']')?.0.parse::<Ipv6Addr>().ok();
    let address = text.parse().ok().or_else(with_port).or_else(|| bracketed().map(IpAddr::V6))?;
    Some(address.to_canonical())
}
