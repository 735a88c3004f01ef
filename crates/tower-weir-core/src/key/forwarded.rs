//! Reading the addresses in a forwarding header.

use std::net::IpAddr;

use http::header::FORWARDED;
use http::{HeaderMap, HeaderName};

use super::extract::unquote;

pub(super) static X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");

/// The headers by which a proxy is recognised. Every common one writes at least one of them.
pub(super) static USUAL_HEADERS: [HeaderName; 3] =
    [HeaderName::from_static("x-forwarded-for"), FORWARDED, HeaderName::from_static("x-real-ip")];

/// Always ends in a port, with no brackets around an IPv6 address.
static CLOUDFRONT_VIEWER_ADDRESS: HeaderName = HeaderName::from_static("cloudfront-viewer-address");

/// The hops in every line of the header, nearest first, with `None` for one that is unreadable.
pub(super) fn hops<'a>(
    headers: &'a HeaderMap,
    name: &'a HeaderName,
) -> impl Iterator<Item = Option<IpAddr>> + 'a {
    let is_rfc_7239 = name == FORWARDED;
    let always_has_port = name == CLOUDFRONT_VIEWER_ADDRESS;
    let lines = headers.get_all(name).into_iter().rev();
    let entries = lines.flat_map(|line| split_from_right(line.as_bytes(), b','));
    entries.map(<[u8]>::trim_ascii).filter(|entry| !entry.is_empty()).map(move |entry| {
        let node = if is_rfc_7239 { for_parameter(entry)? } else { entry };
        let node = str::from_utf8(unquote(node)).ok()?;
        if always_has_port {
            return address_before_port(node);
        }
        address(node).or_else(|| address_before_port(node))
    })
}

/// Splits outside quotes. From the right, a quote that a client left open cannot swallow what the
/// proxies added, and a comma in a value that they quoted, such as the host, starts no new hop.
fn split_from_right(text: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    let mut quoted = false;
    let mut before_quote = false;
    text.rsplit(move |&byte| {
        // A quote is escaped if an odd number of backslashes precede it, so each one flips it back.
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

/// Reads an address, which may have brackets around it and a zone such as `%eth0`.
fn address(text: &str) -> Option<IpAddr> {
    let text = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')).unwrap_or(text);
    let without_zone = || text.split_once('%')?.0.parse().ok().map(IpAddr::V6);
    Some(text.parse().ok().or_else(without_zone)?.to_canonical())
}

/// Reads `address:port`. RFC 7239 lets a proxy hide the port behind a name that starts with `_`.
fn address_before_port(text: &str) -> Option<IpAddr> {
    let (host, port) = text.rsplit_once(':')?;
    address(host).filter(|_| port.starts_with('_') || port.parse::<u16>().is_ok())
}
