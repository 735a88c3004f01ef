//! Reading header fields, and finding those that a proxy must not pass on (RFC 9110, section 7.6).

use http::header::{CONNECTION, CONTENT_LENGTH, EXPECT, HOST, TE, TRANSFER_ENCODING, UPGRADE};
use http::request::Parts;
use http::{HeaderMap, HeaderName, Version};
use smallvec::SmallVec;
use tower_weir_core::grpc;

/// The items of a field whose value is a comma-separated list.
pub(crate) fn tokens(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii)
}

/// Whether any line of the field `name` lists `wanted`.
pub(crate) fn lists(headers: &HeaderMap, name: HeaderName, wanted: &[u8]) -> bool {
    let mut all = headers.get_all(name).into_iter().flat_map(|value| tokens(value.as_bytes()));
    all.any(|token| token.eq_ignore_ascii_case(wanted))
}

/// Whether the request is a gRPC call over HTTP/2, as opposed to gRPC-Web or anything else.
#[inline]
pub(crate) fn is_native_grpc(request: &Parts) -> bool {
    request.version == Version::HTTP_2
        && grpc::flavor(&request.headers) == Some(grpc::Flavor::Native)
}

/// Whether an app may take one name for the other.
///
/// CGI, WSGI, Rack and PHP turn punctuation in a name into `_` (RFC 3875, section 4.1.18), so to
/// them `X_User`, `X.User` and `X-User` are one field.
#[inline]
pub(crate) fn is_same_to_cgi(name: &str, other: &str) -> bool {
    let is_same =
        |(a, b): (u8, u8)| a == b || (a.is_ascii_punctuation() && b.is_ascii_punctuation());
    name.len() == other.len() && name.bytes().zip(other.bytes()).all(is_same)
}

/// Whether this is a field in which proxies describe the client, in any spelling.
#[inline]
pub(crate) fn is_forwarding(name: &HeaderName) -> bool {
    let name = name.as_str();
    let starts_like =
        |prefix: &str| name.get(..prefix.len()).is_some_and(|start| is_same_to_cgi(start, prefix));
    starts_like("x-forwarded-") || starts_like("x-real-ip") || name == "forwarded"
}

fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(*name, CONNECTION | TE | TRANSFER_ENCODING | UPGRADE | EXPECT)
        || matches!(name.as_str(), "keep-alive" | "proxy-connection" | "proxy-authorization")
}

/// The names of the hop-by-hop fields, of those that `Connection` lists, and of those for which
/// `also` is true.
#[inline]
pub(crate) fn hop_by_hop_and(
    headers: &HeaderMap,
    also: impl Fn(&HeaderName) -> bool,
) -> SmallVec<[HeaderName; 4]> {
    let mut names = SmallVec::new();
    for (name, value) in headers {
        if is_hop_by_hop(name) || also(name) {
            names.push(name.clone());
        }
        if name == CONNECTION && value != "keep-alive" {
            let listed = tokens(value.as_bytes()).flat_map(HeaderName::from_bytes);
            names.extend(listed.filter(|name| name != HOST));
        }
    }
    names
}

/// Removes the fields that [`hop_by_hop_and`] names.
#[inline]
pub(crate) fn remove_hop_by_hop_and(headers: &mut HeaderMap, also: impl Fn(&HeaderName) -> bool) {
    for name in hop_by_hop_and(headers, also) {
        headers.remove(name);
    }
}

/// Removes what trailers may not carry. HTTP/2 peers reset a stream that has any of it.
pub(crate) fn clean_trailers(trailers: &mut HeaderMap) {
    remove_hop_by_hop_and(trailers, |name| {
        matches!(*name, CONTENT_LENGTH | HOST) || is_forwarding(name)
    });
}
