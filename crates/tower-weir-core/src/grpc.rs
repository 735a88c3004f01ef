//! The parts of gRPC's wire format that layers read and write.

use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue};

/// The field that carries a call's status code, in headers or trailers.
pub const STATUS: HeaderName = HeaderName::from_static("grpc-status");
/// The field that explains the status.
pub const MESSAGE: HeaderName = HeaderName::from_static("grpc-message");
/// The field that tells a client how many milliseconds to wait before a retry.
pub const PUSHBACK: HeaderName = HeaderName::from_static("grpc-retry-pushback-ms");
/// The field in which a client gives its deadline.
pub const TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");

/// gRPC's status codes, as far as tower-weir reads or writes them.
#[expect(missing_docs, reason = "they are named as in gRPC's own list")]
pub mod code {
    pub const CANCELLED: u8 = 1;
    pub const UNKNOWN: u8 = 2;
    pub const DEADLINE_EXCEEDED: u8 = 4;
    pub const PERMISSION_DENIED: u8 = 7;
    pub const RESOURCE_EXHAUSTED: u8 = 8;
    pub const UNIMPLEMENTED: u8 = 12;
    pub const INTERNAL: u8 = 13;
    pub const UNAVAILABLE: u8 = 14;
    pub const DATA_LOSS: u8 = 15;
}

/// A kind of gRPC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    /// Over HTTP/2, with its status in trailers.
    Native,
    /// gRPC-Web, with its status inside the body.
    Web,
}

/// The kind of gRPC that the content type names, if any.
#[inline]
pub fn flavor(headers: &HeaderMap) -> Option<Flavor> {
    let rest = strip_prefix(headers.get(CONTENT_TYPE)?.as_bytes(), b"application/grpc")?;
    match rest.first() {
        None | Some(b'+' | b';' | b' ') => Some(Flavor::Native),
        Some(_) => strip_prefix(rest, b"-web").map(|_| Flavor::Web),
    }
}

#[inline]
fn strip_prefix<'a>(text: &'a [u8], prefix: &[u8]) -> Option<&'a [u8]> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
}

/// The status code in these headers or trailers. One that cannot be read is `UNKNOWN`.
pub fn status(fields: &HeaderMap) -> Option<u8> {
    let parsed = fields.get(STATUS)?.to_str().ok().and_then(|code| code.parse().ok());
    Some(parsed.unwrap_or(code::UNKNOWN))
}

/// Whether a status code says that the server has failed.
pub fn is_server_fault(code: u8) -> bool {
    use code::*;

    // Clients read codes past the last one, 16, as UNKNOWN.
    matches!(code, UNKNOWN | DEADLINE_EXCEEDED | INTERNAL | UNAVAILABLE | DATA_LOSS | 17..)
}

/// How long the caller will wait, if it says so in a well-formed `grpc-timeout`.
pub fn timeout(headers: &HeaderMap) -> Option<Duration> {
    let (unit, digits) = headers.get(TIMEOUT)?.as_bytes().split_last()?;
    if !(1..=8).contains(&digits.len()) || !digits.iter().all(u8::is_ascii_digit) {
        return None;
    }
    let count = digits.iter().fold(0, |count, digit| count * 10 + u64::from(digit - b'0'));
    match unit {
        b'H' => Some(Duration::from_secs(count * 3600)),
        b'M' => Some(Duration::from_secs(count * 60)),
        b'S' => Some(Duration::from_secs(count)),
        b'm' => Some(Duration::from_millis(count)),
        b'u' => Some(Duration::from_micros(count)),
        b'n' => Some(Duration::from_nanos(count)),
        _ => None,
    }
}

/// A `grpc-timeout` in the finest unit whose count fits eight digits, rounded down.
pub fn timeout_value(timeout: Duration) -> HeaderValue {
    const MAX_COUNT: u128 = 99_999_999;
    let nanos = timeout.as_nanos();
    let seconds = u128::from(timeout.as_secs());
    let counts = [
        (nanos, 'n'),
        (nanos / 1_000, 'u'),
        (nanos / 1_000_000, 'm'),
        (seconds, 'S'),
        (seconds / 60, 'M'),
    ];
    let hours = ((seconds / 3600).min(MAX_COUNT), 'H');
    let (count, unit) = counts.into_iter().find(|&(count, _)| count <= MAX_COUNT).unwrap_or(hours);
    format!("{count}{unit}").try_into().expect("digits and a letter")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn field(name: HeaderName, value: &str) -> HeaderMap {
        HeaderMap::from_iter([(name, value.parse().unwrap())])
    }

    #[test]
    fn content_types_name_their_flavor() {
        for (content_type, expected) in [
            ("application/grpc", Some(Flavor::Native)),
            ("Application/GRPC+proto", Some(Flavor::Native)),
            ("application/grpc; charset=utf-8", Some(Flavor::Native)),
            ("application/grpc-web+proto", Some(Flavor::Web)),
            ("application/grpc-web-text", Some(Flavor::Web)),
            ("application/grpcx", None),
            ("application/json", None),
        ] {
            assert_eq!(flavor(&field(CONTENT_TYPE, content_type)), expected, "{content_type}");
        }
    }

    #[test]
    fn timeouts_are_one_to_eight_digits_and_a_unit() {
        let read = |value| timeout(&field(TIMEOUT, value));
        assert_eq!(read("250m"), Some(Duration::from_millis(250)));
        assert_eq!(read("2M"), Some(Duration::from_secs(120)));
        assert_eq!(read("99999999H"), Some(Duration::from_secs(99_999_999 * 3600)));
        for malformed in ["", "S", "5", "5s", "+5S", "-5S", "123456789S", "1.5S"] {
            assert_eq!(read(malformed), None, "{malformed}");
        }
    }
}
