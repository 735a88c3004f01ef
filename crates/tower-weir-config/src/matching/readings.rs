//! Path normalisation. Servers differ in how they decode a path, merge its slashes and resolve its
//! dots, and each result is a *reading* of it. A rule that knew only one could be bypassed.

use std::borrow::Cow;
use std::fmt::Write;

/// Each step gives `None` for a path that it would leave as it is.
type Step = fn(&str) -> Option<String>;

const NORMAL: &[Step] = &[decode_unreserved, merge_slashes, resolve_dots];

/// The steps that each family of servers takes. axum takes none.
const READINGS: [&[Step]; 6] = [
    NORMAL,
    // Routers that decode the whole path, or all but reserved characters, and keep dots.
    &[decode_unreserved, merge_slashes],
    &[decode_all, merge_slashes],
    // nginx.
    &[decode_all, merge_slashes, resolve_dots],
    // The URL standard, where `..` takes back an empty segment.
    &[decode_unreserved, turn_backslashes, resolve_dots, merge_slashes],
    // Servlet containers.
    &[drop_parameters, decode_all, merge_slashes, resolve_dots],
];

/// The path with unreserved characters decoded, repeated slashes merged, and `.` and `..`
/// resolved. Other escapes stay, in upper case, so `%2F` is no separator.
#[inline]
pub fn normalize(path: &str) -> Cow<'_, str> {
    if is_plain(path) { path.into() } else { read(path, NORMAL) }
}

/// Calls `visit` with the path as it was sent, and with each other way to read it.
#[inline]
pub(super) fn each_reading(path: &str, mut visit: impl FnMut(&str)) {
    visit(path);
    if !is_plain(path) {
        other_readings(path).iter().for_each(|reading| visit(reading));
    }
}

#[inline(never)]
fn other_readings(path: &str) -> Vec<Cow<'_, str>> {
    let mut readings = Vec::new();
    for reading in READINGS.map(|steps| read(path, steps)) {
        if reading != path && !readings.contains(&reading) {
            readings.push(reading);
        }
    }
    readings
}

fn read<'a>(path: &'a str, steps: &[Step]) -> Cow<'a, str> {
    steps.iter().fold(path.into(), |path, step| step(&path).map_or(path, Cow::Owned))
}

/// Whether no step would change the path. The loop has no branches, so that it vectorises.
#[inline]
fn is_plain(path: &str) -> bool {
    let bytes = path.as_bytes();
    let pairs = bytes.iter().zip(bytes.get(1..).unwrap_or_default());
    !pairs.fold(false, |odd, (&before, &byte)| {
        let special = (byte == b'%') | (byte == b';') | (byte == b'\\') | (byte >= 0x80);
        odd | special | ((before == b'/') & ((byte == b'/') | (byte == b'.')))
    })
}

pub(super) fn decode_unreserved(path: &str) -> Option<String> {
    decode(path, |byte| byte.is_ascii_alphanumeric() || b"-._~".contains(&byte))
}

fn decode_all(path: &str) -> Option<String> {
    decode(path, |byte| byte.is_ascii_graphic() && byte != b'%')
}

/// Decodes the escapes of `wanted` bytes, and writes every other escape in one way.
fn decode(path: &str, wanted: impl Fn(u8) -> bool) -> Option<String> {
    if path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'%') {
        return None;
    }
    let mut decoded = String::with_capacity(path.len());
    let mut rest = path.as_bytes();
    while let [first, tail @ ..] = rest {
        let (byte, plain, after) = match escaped_byte(rest) {
            Some(byte) => (byte, wanted(byte), &tail[2..]),
            None => (*first, first.is_ascii_graphic() && *first != b'%', tail),
        };
        rest = after;
        if plain {
            decoded.push(byte.into());
        } else {
            write!(decoded, "%{byte:02X}").ok()?;
        }
    }
    Some(decoded)
}

pub(super) fn escaped_byte(text: &[u8]) -> Option<u8> {
    let [b'%', high, low, ..] = *text else { return None };
    let digit = |byte: u8| char::from(byte).to_digit(16);
    u8::try_from(digit(high)? * 16 + digit(low)?).ok()
}

fn turn_backslashes(path: &str) -> Option<String> {
    path.contains('\\').then(|| path.replace('\\', "/"))
}

fn drop_parameters(path: &str) -> Option<String> {
    let bare = path.split('/').filter_map(|segment| segment.split(';').next());
    path.contains(';').then(|| bare.collect::<Vec<_>>().join("/"))
}

fn merge_slashes(path: &str) -> Option<String> {
    if !path.contains("//") {
        return None;
    }
    let mut merged = String::with_capacity(path.len());
    for next in path.chars() {
        if next != '/' || !merged.ends_with('/') {
            merged.push(next);
        }
    }
    Some(merged)
}

fn resolve_dots(path: &str) -> Option<String> {
    let segments = path.strip_prefix('/').filter(|_| path.contains("/."))?.split('/');
    let mut resolved = String::with_capacity(path.len());
    for segment in segments {
        match segment {
            "." => {}
            ".." => resolved.truncate(resolved.rfind('/').unwrap_or(0)),
            segment => resolved.extend(["/", segment]),
        }
    }
    if path.ends_with("/.") || path.ends_with("/..") {
        resolved.push('/');
    }
    Some(resolved)
}
