//! Finding one value among the `name=value` pairs of a query or of cookies.
//!
//! A value counts as missing if it is empty, or if its name is repeated with a different value.

use std::hash::Hasher;

use http::header::COOKIE;
use percent_encoding::percent_decode;
use smallvec::SmallVec;

use super::extract::{agreed, unquote};
use super::write_text;
use crate::RequestHead;

/// Text as it was sent, which is decoded only if it is needed.
#[derive(Clone, Copy)]
pub(super) struct Encoded<'a> {
    sent: &'a [u8],
    /// In a query, `+` is a space and bytes that are not UTF-8 are read as U+FFFD.
    in_query: bool,
}

pub(super) fn cookie<'a>(request: &RequestHead<'a>, name: &str) -> Option<Encoded<'a>> {
    let lines = request.headers.get_all(COOKIE).iter();
    let values =
        lines.flat_map(|line| pairs(line.as_bytes(), b';')).filter_map(|(found, value)| {
            let encoded = |sent| Encoded { sent, in_query: false };
            if !encoded(found.trim_ascii()).decodes_to(name) {
                return None;
            }
            Some(encoded(unquote(value?.trim_ascii())))
        });
    agreed(values).filter(|value| !value.sent.is_empty())
}

pub(super) fn query<'a>(request: &RequestHead<'a>, name: &str) -> Option<Encoded<'a>> {
    let values = pairs(request.uri.query()?.as_bytes(), b'&').filter_map(|(found, value)| {
        let encoded = |sent| Encoded { sent, in_query: true };
        encoded(found).decodes_to(name).then(|| encoded(value.unwrap_or_default()))
    });
    agreed(values).filter(|value| !value.sent.is_empty())
}

fn pairs(text: &[u8], separator: u8) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
    let mut start = 0;
    memchr::memchr_iter(separator, text).chain([text.len()]).map(move |end| {
        let pair = &text[std::mem::replace(&mut start, end + 1)..end];
        let mut halves = pair.splitn(2, |&byte| byte == b'=');
        (halves.next().unwrap_or_default(), halves.next())
    })
}

impl Encoded<'_> {
    pub(super) fn write(self, hasher: &mut impl Hasher) {
        self.decoded(|text| write_text(text, hasher));
    }

    fn decodes_to(self, name: &str) -> bool {
        // Most names differ in their first letter, which saves looking through them for escapes.
        let differs = |(&sent, wanted)| is_plain(sent) && sent != wanted;
        !self.sent.first().zip(name.bytes().next()).is_some_and(differs)
            && self.decoded(|text| text == name.as_bytes())
    }

    /// Calls `read` with the percent-decoded text. Text that needs no decoding is not copied.
    #[inline]
    fn decoded<T>(self, read: impl FnOnce(&[u8]) -> T) -> T {
        if self.sent.iter().fold(true, |plain, &byte| plain & is_plain(byte)) {
            return read(self.sent);
        }
        let mut text = SmallVec::<[u8; 512]>::new();
        if !self.in_query {
            text.extend(percent_decode(self.sent));
            return read(&text);
        }
        for word in self.sent.split(|&byte| byte == b'+') {
            text.extend(percent_decode(word).chain([b' ']));
        }
        // The loop put a space after the last word too.
        text.pop();
        read(String::from_utf8_lossy(&text).as_bytes())
    }
}

/// Whether decoding leaves this byte as it is.
fn is_plain(byte: u8) -> bool {
    !matches!(byte, b'%' | b'+' | 128..)
}

impl PartialEq for Encoded<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.sent == other.sent || self.decoded(|text| other.decoded(|other| text == other))
    }
}
