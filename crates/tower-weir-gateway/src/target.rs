//! Request targets with characters that should have been percent-encoded, such as `?ids=["1"]`.
//!
//! curl and many HTTP libraries send these as typed, and other servers accept them. `http::Uri`
//! cannot hold them, so they are encoded, which every app reads as the same.

use http::Uri;
use percent_encoding::{AsciiSet, percent_encode};

/// With every byte past ASCII, which `percent_encode` always encodes.
const REJECTED: &AsciiSet = &AsciiSet::EMPTY.add(b'"').add(b'<').add(b'>').add(b'`');

/// The target as a URI, encoded only if it has to be.
pub(crate) fn parse(target: &[u8]) -> Option<Uri> {
    Uri::try_from(target).or_else(|_| percent_encode(target, REJECTED).to_string().parse()).ok()
}

/// If `input` starts with a request line whose target needs encoding, a copy with that done.
#[inline]
pub(crate) fn mend_request_line(input: &[u8]) -> Option<Vec<u8>> {
    let line = &input[..memchr::memchr(b'\n', input)?];
    if !line.iter().any(|byte| matches!(byte, b'"' | b'<' | b'>' | b'`' | 0x80..)) {
        return None;
    }
    let [method, target, version] = line.split(|&byte| byte == b' ').collect::<Vec<_>>()[..] else {
        return None;
    };
    let is_request_line =
        method.iter().all(u8::is_ascii_uppercase) && version.starts_with(b"HTTP/1.");
    if !is_request_line || Uri::try_from(target).is_ok() {
        return None;
    }
    let rest = &input[method.len() + 1 + target.len()..];
    Some([method, b" ", parse(target)?.to_string().as_bytes(), rest].concat())
}
