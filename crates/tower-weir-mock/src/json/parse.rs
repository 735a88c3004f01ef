//! JSON text read into [`Json`] by serde_json.
//!
//! serde_json reports a number only by its rounded value. So the visitor counts the numbers that
//! it has met, and looks up the text of each one that is no `i64` by its place in that count.

use std::fmt;

use serde::Deserializer;
use serde::de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor};
use smallvec::SmallVec;

use super::{Json, Map, Number};

pub(super) fn parse(bytes: &[u8]) -> serde_json::Result<Json> {
    let mut deserializer = serde_json::Deserializer::from_slice(bytes);
    let value = Builder { unscanned: bytes, skipped_numbers: 0 }.deserialize(&mut deserializer)?;
    deserializer.end().map(|()| value)
}

struct Builder<'a> {
    /// The text after the last number that was looked up.
    unscanned: &'a [u8],
    /// How many numbers in `unscanned` were visited without a look-up.
    skipped_numbers: usize,
}

impl<'a> Builder<'a> {
    /// The number being visited, with its own digits.
    fn literal<E: Error>(&mut self) -> Result<Json, E> {
        let skipped = std::mem::take(&mut self.skipped_numbers);
        let text = std::iter::from_fn(|| self.next_number()).nth(skipped);
        let text = text.ok_or_else(|| E::custom("a number cannot be read"))?;
        Ok(Json::Number(Number::Literal(text.into())))
    }

    /// Scans text that serde_json has already found valid.
    fn next_number(&mut self) -> Option<&'a str> {
        let mut in_string = false;
        let mut is_escaped = false;
        let start = self.unscanned.iter().position(|&byte| {
            in_string ^= byte == b'"' && !is_escaped;
            is_escaped = byte == b'\\' && !is_escaped;
            !in_string && matches!(byte, b'-' | b'0'..=b'9')
        })?;
        let rest = &self.unscanned[start..];
        let length = rest.iter().take_while(|byte| b"0123456789+-.eE".contains(byte)).count();
        self.unscanned = &rest[length..];
        str::from_utf8(&rest[..length]).ok()
    }
}

impl<'de> DeserializeSeed<'de> for &mut Builder<'_> {
    type Value = Json;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Json, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Builder<'_> {
    type Value = Json;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Json, E> {
        Ok(Json::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Json, E> {
        Ok(Json::Bool(flag))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Json, E> {
        self.skipped_numbers += 1;
        Ok(number.into())
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<Json, E> {
        match i64::try_from(number) {
            Ok(number) => self.visit_i64(number),
            Err(_) => self.literal(),
        }
    }

    fn visit_f64<E: Error>(self, _rounded: f64) -> Result<Json, E> {
        self.literal()
    }

    fn visit_str<E>(self, text: &str) -> Result<Json, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Json, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(&mut *self).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Json, A::Error> {
        // Gathered first, so that the map is allocated once and at its size.
        let mut fields = SmallVec::<[_; 16]>::new();
        while let Some(name) = entries.next_key_seed(&mut *self)? {
            fields.push((name.to_text(), entries.next_value_seed(&mut *self)?));
        }
        Ok(Map::from_iter(fields).into())
    }
}
