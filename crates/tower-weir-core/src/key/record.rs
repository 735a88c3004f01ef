//! A key's value in a form that can be kept, shown to an operator, and typed back in.

use std::fmt::{self, Write};
use std::hash::{Hash, Hasher};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use smallvec::SmallVec;

use super::address::IPV4_PREFIX;
use super::{END_OF_TEXT, Extractor, Key, MISSING, OTHERWISE, Otherwise};
use crate::RequestHead;

/// Longer values are shown cut short.
const MAX_SHOWN_CHARS: usize = 100;
/// The readings of a combined key's parts multiply, so only the likeliest are kept.
const MAX_READINGS: usize = 16;

/// The calls that a key's value made on a hasher.
///
/// Its `Hash` makes the same calls again, so it stands for the value wherever a handle takes a key,
/// whatever the value's type was.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct KeyRecord {
    /// For each call: its [`Tag`], the length of its bytes as a `u32`, and the bytes.
    calls: SmallVec<[u8; 64]>,
    is_missing: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Tag {
    Bytes,
    /// An unsigned number, little-endian. The length tells its type.
    Number,
    /// No call: the numbers of this part are a client's address.
    Address,
    /// No call: the next part of a combined key begins.
    NextPart,
}

impl KeyRecord {
    fn push(&mut self, tag: Tag, bytes: &[u8]) {
        let [a, b, c, d] = (bytes.len() as u32).to_le_bytes();
        self.calls.extend_from_slice(&[tag as u8, a, b, c, d]);
        self.calls.extend_from_slice(bytes);
    }

    fn calls(&self) -> impl Iterator<Item = (Tag, &[u8])> {
        let mut rest = &*self.calls;
        std::iter::from_fn(move || {
            let (&[tag, length @ ..], after) = rest.split_first_chunk::<5>()?;
            let bytes;
            (bytes, rest) = after.split_at_checked(u32::from_le_bytes(length) as usize)?;
            Some(([Tag::Bytes, Tag::Number, Tag::Address, Tag::NextPart][usize::from(tag)], bytes))
        })
    }

    pub(crate) fn of(value: impl Hash) -> Self {
        let mut record = Self::default();
        value.hash(&mut record);
        record
    }

    fn of_address(group: impl Hash) -> Self {
        let mut record = Self::default();
        record.push(Tag::Address, &[]);
        group.hash(&mut record);
        record
    }

    fn then(mut self, more: &Self) -> Self {
        self.calls.extend_from_slice(&more.calls);
        self.is_missing |= more.is_missing;
        self
    }

    fn and(mut self, second: &Self) -> Self {
        self.push(Tag::NextPart, &[]);
        self.then(second)
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.calls
    }

    /// Whether both made the same calls, with numbers of the same widths, as values of one type do.
    pub(crate) fn has_type_of(&self, other: &Self) -> bool {
        let shape = |(tag, bytes): (Tag, &[u8])| (tag, (tag == Tag::Number).then_some(bytes.len()));
        self.calls().map(shape).eq(other.calls().map(shape))
    }

    /// Whether the request lacked the key, or a part of it. All such requests look alike.
    pub fn is_missing(&self) -> bool {
        self.is_missing
    }

    /// Whether it is a client's address and nothing more.
    pub fn is_address(&self) -> bool {
        let has = |wanted| self.calls().any(|(tag, _)| tag == wanted);
        has(Tag::Address) && !has(Tag::NextPart)
    }

    /// The value for people to read, cut short and with control characters escaped. The parts of a
    /// combined key have commas between them.
    pub fn to_text(&self) -> String {
        let calls: Vec<_> = self.calls().collect();
        let parts: Vec<_> = calls.split(|(tag, _)| *tag == Tag::NextPart).map(part_text).collect();
        let mut shown = String::new();
        for (index, char) in parts.join(",").chars().enumerate() {
            match char {
                _ if index == MAX_SHOWN_CHARS => return shown + "…",
                '"' | '\'' | '\\' => shown.push(char),
                _ => _ = write!(shown, "{}", char.escape_debug()),
            }
        }
        shown
    }
}

fn number(bytes: &[u8]) -> u128 {
    bytes.iter().rev().fold(0, |high, &low| high << 8 | u128::from(low))
}

fn part_text(calls: &[(Tag, &[u8])]) -> String {
    let mut words = Vec::new();
    let mut calls = calls.iter().peekable();
    while let Some(&(tag, bytes)) = calls.next() {
        match tag {
            Tag::Address => return address_text(calls.map(|(_, bytes)| number(bytes))),
            Tag::Bytes => {
                words.push(String::from_utf8_lossy(bytes).into_owned());
                calls.next_if(|(_, next)| **next == [END_OF_TEXT]);
            }
            Tag::Number if number(bytes) == MISSING.into() => words.push("(no key)".into()),
            Tag::Number if number(bytes) != OTHERWISE.into() => {
                words.push(number(bytes).to_string());
            }
            Tag::Number | Tag::NextPart => {}
        }
    }
    words.join(",")
}

/// The reverse of what an `AddressGroup` feeds a hasher.
fn address_text(mut halves: impl Iterator<Item = u128>) -> String {
    let prefix = halves.next().unwrap_or_default();
    match halves.next() {
        Some(interface) => Ipv6Addr::from_bits(prefix << 64 | interface).to_string(),
        None if prefix >> 32 == IPV4_PREFIX.into() => {
            Ipv4Addr::from_bits(prefix as u32).to_string()
        }
        None => format!("{}/64", Ipv6Addr::from_bits(prefix << 64)),
    }
}

impl Hash for KeyRecord {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        for (tag, bytes) in self.calls() {
            match (tag, bytes.len()) {
                (Tag::Bytes, _) => hasher.write(bytes),
                (Tag::Number, 1) => hasher.write_u8(number(bytes) as u8),
                (Tag::Number, 2) => hasher.write_u16(number(bytes) as u16),
                (Tag::Number, 4) => hasher.write_u32(number(bytes) as u32),
                (Tag::Number, 8) => hasher.write_u64(number(bytes) as u64),
                (Tag::Number, _) => hasher.write_u128(number(bytes)),
                (Tag::Address | Tag::NextPart, _) => {}
            }
        }
    }
}

// The signed methods call these.
impl Hasher for KeyRecord {
    fn finish(&self) -> u64 {
        super::KeyId::of(self).to_bits()
    }

    fn write(&mut self, bytes: &[u8]) {
        self.push(Tag::Bytes, bytes);
    }

    fn write_u8(&mut self, number: u8) {
        self.push(Tag::Number, &[number]);
    }

    fn write_u16(&mut self, number: u16) {
        self.push(Tag::Number, &number.to_le_bytes());
    }

    fn write_u32(&mut self, number: u32) {
        self.push(Tag::Number, &number.to_le_bytes());
    }

    fn write_u64(&mut self, number: u64) {
        self.push(Tag::Number, &number.to_le_bytes());
    }

    fn write_u128(&mut self, number: u128) {
        self.push(Tag::Number, &number.to_le_bytes());
    }

    fn write_usize(&mut self, number: usize) {
        self.write_u64(number as u64);
    }
}

// A key may be a secret.
impl fmt::Debug for KeyRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("KeyRecord(..)")
    }
}

impl Key {
    /// The request's value, or `None` for want of a peer address. A CORS preflight gets no identity
    /// of its own here.
    #[doc(hidden)]
    pub fn record(&self, request: &RequestHead<'_>) -> Option<KeyRecord> {
        // The guard reads the key too, and reports what is wrong with it.
        let request = &RequestHead { reporter: None, ..*request };
        match &self.0 {
            Extractor::ClientIp(client) => client.value(request).map(KeyRecord::of_address),
            Extractor::Both(pair) => Some(pair[0].record(request)?.and(&pair[1].record(request)?)),
            Extractor::Either(pair) => match pair[0].record(request) {
                Some(first) if !first.is_missing => Some(first),
                _ => Some(KeyRecord::of(Otherwise(())).then(&pair[1].record(request)?)),
            },
            Extractor::WithClient(pair) => pair.0.record(request),
            _ => {
                let mut record = KeyRecord::default();
                record.is_missing = !self.write_value(request, &mut record).ok()?;
                Some(record)
            }
        }
    }

    /// Whether some part of it is a value of the app's own type.
    pub(crate) fn has_custom_part(&self) -> bool {
        match &self.0 {
            Extractor::Custom(_) => true,
            Extractor::Both(pair) | Extractor::Either(pair) => {
                pair.iter().any(Self::has_custom_part)
            }
            Extractor::WithClient(pair) => pair.0.has_custom_part(),
            _ => false,
        }
    }

    /// Every value of this key that an operator could mean by `text`, the likeliest first.
    pub(crate) fn readings(&self, text: &str) -> Vec<KeyRecord> {
        match &self.0 {
            Extractor::ClientIp(client) => {
                let address = text.strip_suffix("/64").unwrap_or(text).parse::<IpAddr>();
                Vec::from_iter(address.map(|it| KeyRecord::of_address(client.group_of(it))))
            }
            Extractor::Both(pair) => {
                let Some((first, second)) = text.rsplit_once(',') else { return Vec::new() };
                let seconds = pair[1].readings(second.trim());
                let firsts = pair[0].readings(first.trim());
                let with_each = |first: &KeyRecord| {
                    Vec::from_iter(seconds.iter().map(|second| first.clone().and(second)))
                };
                firsts.iter().flat_map(with_each).take(MAX_READINGS).collect()
            }
            Extractor::Either(pair) => {
                let otherwise = |second| KeyRecord::of(Otherwise(())).then(&second);
                let mut all = pair[0].readings(text);
                all.extend(pair[1].readings(text).into_iter().map(otherwise));
                // A caller can send another's address as its own name, and must not be taken for it.
                if all.iter().any(KeyRecord::is_address) {
                    all.retain(KeyRecord::is_address);
                }
                all
            }
            Extractor::WithClient(pair) => pair.0.readings(text),
            // Its type is not known, so a number may be of any of the usual ones.
            Extractor::Custom(_) => {
                let wide = text.parse::<u64>().map(KeyRecord::of);
                let narrow = text.parse::<u32>().map(KeyRecord::of);
                [KeyRecord::of(text)].into_iter().chain(wide).chain(narrow).collect()
            }
            _ => vec![KeyRecord::of(text)],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::key::{self, KeyId, PeerAddr};

    #[test]
    fn a_record_stands_for_the_value_and_its_text_leads_back_to_it() {
        let request = |peer: &str| {
            let request = http::Request::get("/?q=a%20b").header("x-key", "ann");
            request.extension(PeerAddr(peer.parse().unwrap())).extension(7_u64).body(()).unwrap()
        };
        let v4 = "192.0.2.1:1";
        for (key, peer, text) in [
            (key::header("x-key"), v4, "ann"),
            (key::query("q"), v4, "a b"),
            (key::client_ip().into(), v4, "192.0.2.1"),
            (key::client_ip().into(), "[2001:db8::9]:1", "2001:db8::/64"),
            (
                key::client_ip().ungrouped(["2001:db8::/32"]).into(),
                "[2001:db8::9]:1",
                "2001:db8::9",
            ),
            (key::header("x-none").or(key::client_ip()), v4, "192.0.2.1"),
            (key::client_ip().and(key::header("x-key")), v4, "192.0.2.1,ann"),
            (key::extension::<u64>(), v4, "7"),
        ] {
            let request = request(peer);
            let record = key.record(&(&request).into()).unwrap();
            assert_eq!(record.to_text(), text);
            assert_eq!(KeyId::of(&record), key.id(&request).unwrap(), "{text}");
            assert!(key.readings(text).contains(&record), "{text}");
        }
    }

    #[test]
    fn text_is_safe_for_a_terminal() {
        assert_eq!(KeyRecord::of("a\u{1b}[2J\n\"é").to_text(), "a\\u{1b}[2J\\n\"é");
        assert_eq!(KeyRecord::of("x".repeat(500)).to_text(), "x".repeat(100) + "…");
    }
}
