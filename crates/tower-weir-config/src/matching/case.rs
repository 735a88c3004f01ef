//! Letter case in paths, which Express, ASP.NET and others ignore.

use smallvec::SmallVec;

use super::readings::escaped_byte;

/// Whether letter case tells two paths apart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Case {
    Sensitive,
    Insensitive,
}

impl Case {
    #[inline]
    pub(super) fn equal(self, a: &str, b: &str) -> bool {
        match self {
            Self::Sensitive => a == b,
            Self::Insensitive => a.len() == b.len() && fold(a, |a| fold(b, |b| a == b)),
        }
    }
}

/// Whether [`fold`] could change the text. The loop has no branches, so that it vectorises.
#[inline]
pub(super) fn may_have_capitals(text: &str) -> bool {
    text.bytes().fold(false, |found, byte| found | byte.is_ascii_uppercase() | (byte == b'%'))
}

/// Calls `read` with `text` in lower case, percent-encoded letters included. The length stays the
/// same, and a path of the usual length needs no allocation.
#[inline]
pub(super) fn fold<R>(text: &str, read: impl FnOnce(&str) -> R) -> R {
    if !may_have_capitals(text) {
        return read(text);
    }
    let mut bytes = SmallVec::<[u8; 256]>::from_slice(text.as_bytes());
    text.match_indices('%').for_each(|(at, _)| fold_encoded_letter(&mut bytes[at..]));
    bytes.make_ascii_lowercase();
    read(str::from_utf8(&bytes).unwrap_or(text))
}

/// Turns a leading `%C3%89` (É) into `%C3%A9` (é).
fn fold_encoded_letter(text: &mut [u8]) {
    let decoded: SmallVec<[u8; 4]> = text.chunks(3).take(4).map_while(escaped_byte).collect();
    let letter = decoded.utf8_chunks().next().and_then(|chunk| chunk.valid().chars().next());
    let Some(letter) = letter.filter(|letter| !letter.is_ascii()) else { return };
    let lower = letter.to_lowercase().find(|lower| lower.len_utf8() == letter.len_utf8());
    let mut utf8 = [0; 4];
    let encoded = lower.unwrap_or(letter).encode_utf8(&mut utf8).bytes();
    for (escape, byte) in text.chunks_mut(3).zip(encoded) {
        escape.copy_from_slice(percent_encoding::percent_encode_byte(byte).as_bytes());
    }
}
