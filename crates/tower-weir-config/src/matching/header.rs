//! The conditions of `headers`.

use std::fmt;

use http::{HeaderMap, HeaderName};
use serde::de::value::SeqAccessDeserializer;
use serde::de::{self, IntoDeserializer};
use serde::{Deserialize, Deserializer};

use crate::{HeaderValue, OneOrMore};

/// What a request's header must be.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum HeaderTest {
    /// One of its lines is exactly one of these.
    OneOf(OneOrMore<HeaderValue>),
    /// `true`: it is there, with any value. `false`: it is not.
    Present(bool),
}

schema!(HeaderTest, {
    "description": "The header's value, a list of values, or whether it is there at all.",
    "type": ["string", "integer", "boolean", "array"],
    "items": { "type": ["string", "number"] }
});

impl HeaderTest {
    pub(super) fn passes(&self, name: &HeaderName, headers: &HeaderMap) -> bool {
        match self {
            Self::Present(wanted) => headers.contains_key(name) == *wanted,
            Self::OneOf(values) => headers.get_all(name).iter().any(|line| {
                values.iter().any(|value| value.0.as_bytes() == line.as_bytes().trim_ascii())
            }),
        }
    }

    /// A value that passes, or `None` if the header must be absent.
    pub(super) fn example(&self) -> Option<http::HeaderValue> {
        match self {
            Self::OneOf(values) => values.first().map(|value| value.0.clone()),
            Self::Present(wanted) => wanted.then(|| http::HeaderValue::from_static("")),
        }
    }

    /// Whether every request that passes `other` passes this too.
    pub(super) fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::OneOf(ours), Self::OneOf(theirs)) => theirs.iter().all(|v| ours.contains(v)),
            (Self::Present(true), Self::OneOf(_)) => true,
            _ => self == other,
        }
    }
}

impl<'de> Deserialize<'de> for HeaderTest {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Visitor)
    }
}

struct Visitor;

impl<'de> de::Visitor<'de> for Visitor {
    type Value = HeaderTest;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value in quotes, a list of values, `true` or `false`")
    }

    fn visit_bool<E: de::Error>(self, present: bool) -> Result<HeaderTest, E> {
        Ok(HeaderTest::Present(present))
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<HeaderTest, E> {
        if value == "*" {
            return Err(E::custom(
                "\"*\" is no wildcard: for any value write `true`, or else [\"*\"]",
            ));
        }
        OneOrMore::deserialize(value.into_deserializer()).map(HeaderTest::OneOf)
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<HeaderTest, E> {
        self.visit_str(&value.to_string())
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, values: A) -> Result<HeaderTest, A::Error> {
        OneOrMore::deserialize(SeqAccessDeserializer::new(values)).map(HeaderTest::OneOf)
    }
}
