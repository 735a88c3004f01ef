//! A JSON value that keeps the order of its fields and is cheap to clone.
//!
//! Sharing makes a YAML alias or a reused example cost nothing. `serde_json::Value` would copy
//! them, and its `preserve_order` feature would change the app's own JSON too.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use indexmap::IndexMap;
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Number;
use smallvec::SmallVec;

use crate::escape::excerpt;

pub(crate) type Text = Arc<str>;
pub(crate) type Map<V = Json> = IndexMap<Text, V, foldhash::fast::RandomState>;

/// What a value counts for against a size limit, apart from its text.
pub(crate) const VALUE_WEIGHT: usize = 16;

#[derive(Clone, Debug, Default)]
pub(crate) enum Json {
    #[default]
    Null,
    Bool(bool),
    Number(Number),
    String(Text),
    Array(Arc<[Json]>),
    Object(Arc<Map>),
}

impl Json {
    pub(crate) fn parse(bytes: &[u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(bytes)
    }

    pub(crate) fn object<'a>(fields: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        fields.into_iter().map(|(name, value)| (name.into(), value)).collect::<Map>().into()
    }

    /// A field, or null if there is none.
    pub(crate) fn get(&self, name: &str) -> &Self {
        self.as_object().and_then(|fields| fields.get(name)).unwrap_or(&Self::Null)
    }

    /// A field of an object, or an item of an array by its index.
    pub(crate) fn child(&self, step: &str) -> Option<&Self> {
        match self {
            Self::Object(fields) => fields.get(step),
            _ => self.items().get(step.parse::<usize>().ok()?),
        }
    }

    pub(crate) fn as_object(&self) -> Option<&Map> {
        if let Self::Object(fields) = self { Some(fields) } else { None }
    }

    pub(crate) fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    pub(crate) fn as_f64(&self) -> Option<f64> {
        if let Self::Number(number) = self { number.as_f64() } else { None }
    }

    pub(crate) fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub(crate) fn is_container(&self) -> bool {
        matches!(self, Self::Array(_) | Self::Object(_))
    }

    /// Whether a flag is set, in any of the spellings that descriptions use.
    pub(crate) fn is_true(&self) -> bool {
        let spelled = |text: &str| ["true", "yes"].iter().any(|yes| text.eq_ignore_ascii_case(yes));
        matches!(self, Self::Bool(true)) || self.as_str().is_some_and(spelled)
    }

    pub(crate) fn items(&self) -> &[Self] {
        if let Self::Array(items) = self { items } else { &[] }
    }

    pub(crate) fn fields(&self) -> impl Iterator<Item = (&Text, &Self)> {
        self.as_object().into_iter().flatten()
    }

    /// A string as it is, and anything else as JSON.
    pub(crate) fn to_text(&self) -> Text {
        if let Self::String(text) = self { text.clone() } else { self.to_string().into() }
    }

    pub(crate) fn to_vec(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(512);
        _ = serde_json::to_writer(&mut bytes, self);
        bytes
    }

    /// The start of the value, for a message.
    pub(crate) fn excerpt(&self) -> String {
        match self {
            Self::Array(_) => "an array".to_owned(),
            Self::Object(_) => "an object".to_owned(),
            Self::String(text) => Self::from(excerpt(text)).to_string(),
            _ => self.to_string(),
        }
    }

    /// Roughly the bytes that the value takes when written out.
    pub(crate) fn weight(&self) -> usize {
        VALUE_WEIGHT
            + self.as_str().map_or(0, str::len)
            + self.items().iter().map(Self::weight).sum::<usize>()
            + self.fields().map(|(name, value)| name.len() + value.weight()).sum::<usize>()
    }
}

/// As JSON Schema compares: `1` equals `1.0`, and the order of fields does not matter.
impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Null, Self::Null) => true,
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::Number(a), Self::Number(b)) if a.is_f64() != b.is_f64() => {
                a.as_f64() == b.as_f64()
            }
            (Self::Number(a), Self::Number(b)) => a == b,
            (Self::String(a), Self::String(b)) => a == b,
            (Self::Array(a), Self::Array(b)) => a == b,
            (Self::Object(a), Self::Object(b)) => a == b,
            _ => false,
        }
    }
}

impl Eq for Json {}

impl Hash for Json {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Null => {}
            Self::Bool(flag) => flag.hash(state),
            Self::Number(number) if !number.is_f64() => number.as_i128().hash(state),
            Self::Number(number) => match number.as_f64().unwrap_or_default() {
                whole if whole.fract() == 0.0 && whole.abs() < 1e30 => {
                    Some(whole as i128).hash(state);
                }
                other => other.to_bits().hash(state),
            },
            Self::String(text) => text.hash(state),
            Self::Array(items) => items.hash(state),
            Self::Object(fields) => {
                let mut fields: Vec<_> = fields.iter().collect();
                fields.sort_unstable_by_key(|(name, _)| *name);
                fields.hash(state);
            }
        }
    }
}

impl From<&str> for Json {
    fn from(text: &str) -> Self {
        Self::String(text.into())
    }
}

impl From<String> for Json {
    fn from(text: String) -> Self {
        Self::String(text.into())
    }
}

impl From<i64> for Json {
    fn from(number: i64) -> Self {
        Self::Number(number.into())
    }
}

impl From<f64> for Json {
    fn from(number: f64) -> Self {
        Number::from_f64(number).map_or(Self::Null, Self::Number)
    }
}

impl From<Map> for Json {
    fn from(fields: Map) -> Self {
        Self::Object(Arc::new(fields))
    }
}

impl FromIterator<Json> for Json {
    fn from_iter<I: IntoIterator<Item = Json>>(items: I) -> Self {
        Self::Array(items.into_iter().collect())
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => serializer.serialize_unit(),
            Self::Bool(flag) => serializer.serialize_bool(*flag),
            Self::Number(number) => number.serialize(serializer),
            Self::String(text) => serializer.serialize_str(text),
            Self::Array(items) => serializer.collect_seq(items.iter()),
            Self::Object(fields) => serializer.collect_map(fields.iter().map(|(k, v)| (&**k, v))),
        }
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(JsonVisitor)
    }
}

struct JsonVisitor;

impl<'de> Visitor<'de> for JsonVisitor {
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
        Ok(number.into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Json, E> {
        Ok(Json::Number(number.into()))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Json, E> {
        Ok(number.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Json, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Json, A::Error> {
        std::iter::from_fn(|| items.next_element::<Json>().transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Json, A::Error> {
        // Gathered first, so that the map is made once and at its size.
        let mut fields = SmallVec::<[_; 16]>::new();
        while let Some((name, value)) = entries.next_entry::<Json, Json>()? {
            fields.push((name.to_text(), value));
        }
        Ok(Map::from_iter(fields).into())
    }
}
