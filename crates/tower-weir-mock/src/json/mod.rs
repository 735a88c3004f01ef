//! A JSON value that keeps the order of its fields and the digits of its numbers, and is cheap to clone.
//!
//! Sharing makes a YAML alias or a reused example cost nothing. `serde_json::Value` would copy
//! them, and its `preserve_order` feature would change the app's own JSON too.

mod number;
mod parse;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::io::Write;
use std::sync::Arc;

use indexmap::IndexMap;

pub(crate) use self::number::Number;
use crate::escape::excerpt;

pub(crate) type Text = Arc<str>;
pub(crate) type Map<V = Json> = IndexMap<Text, V, foldhash::fast::RandomState>;

/// What a value counts for against a size limit, apart from its text.
pub(crate) const VALUE_OVERHEAD: usize = 16;

/// Compared as JSON Schema does: `1` equals `1.0`, and the order of fields does not matter.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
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
        parse::parse(bytes)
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

    /// The field or item at this place in the order. A container that is shared is copied first.
    pub(crate) fn nth_mut(&mut self, index: usize) -> Option<&mut Self> {
        match self {
            Self::Object(fields) => Some(Arc::make_mut(fields).get_index_mut(index)?.1),
            Self::Array(items) => Arc::make_mut(items).get_mut(index),
            _ => None,
        }
    }

    /// Puts a value at the end of this path of fields, making the objects on the way as needed.
    pub(crate) fn set(&mut self, path: &[Text], value: Self) {
        let Some((name, rest)) = path.split_first() else { return *self = value };
        let mut fields = self.as_object().cloned().unwrap_or_default();
        fields.entry(name.clone()).or_default().set(rest, value);
        *self = fields.into();
    }

    /// An object with those of the fields whose names pass.
    pub(crate) fn retaining(&self, keep: impl Fn(&str) -> bool) -> Self {
        let fields = self.fields().filter(|(name, _)| keep(name));
        fields.map(|(name, value)| (name.clone(), value.clone())).collect::<Map>().into()
    }

    /// Identifies a container and its clones, for as long as one of them lives.
    pub(crate) fn address(&self) -> Option<usize> {
        match self {
            Self::Object(fields) => Some(Arc::as_ptr(fields).addr()),
            Self::Array(items) => Some(Arc::as_ptr(items).addr()),
            _ => None,
        }
    }

    pub(crate) fn as_object(&self) -> Option<&Map> {
        if let Self::Object(fields) = self { Some(fields) } else { None }
    }

    pub(crate) fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    pub(crate) fn as_f64(&self) -> Option<f64> {
        if let Self::Number(number) = self { Some(number.as_f64()) } else { None }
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

    /// The items of an array, or else the value as a list of one.
    pub(crate) fn as_list(&self) -> &[Self] {
        if let Self::Array(items) = self { items } else { std::slice::from_ref(self) }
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
        self.write(&mut bytes);
        bytes
    }

    // Writing to a `Vec` cannot fail.
    fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Null => out.extend(b"null"),
            Self::Bool(flag) => _ = write!(out, "{flag}"),
            Self::Number(number) => _ = write!(out, "{number}"),
            Self::String(text) => _ = serde_json::to_writer(out, &**text),
            Self::Array(items) => {
                out.push(b'[');
                for (index, item) in items.iter().enumerate() {
                    out.extend((index > 0).then_some(b','));
                    item.write(out);
                }
                out.push(b']');
            }
            Self::Object(fields) => {
                out.push(b'{');
                for (index, (name, value)) in fields.iter().enumerate() {
                    out.extend((index > 0).then_some(b','));
                    _ = serde_json::to_writer(&mut *out, &**name);
                    out.push(b':');
                    value.write(out);
                }
                out.push(b'}');
            }
        }
    }

    /// The start of the value, for a message.
    pub(crate) fn excerpt(&self) -> String {
        match self {
            Self::Array(_) => "an array".to_owned(),
            Self::Object(_) => "an object".to_owned(),
            Self::String(text) => Self::from(excerpt(text)).to_string(),
            _ => excerpt(&self.to_string()),
        }
    }

    /// Roughly the bytes that the value takes when written out.
    pub(crate) fn size(&self) -> usize {
        let text_len = match self {
            Self::String(text) | Self::Number(Number::Literal(text)) => text.len(),
            _ => 0,
        };
        VALUE_OVERHEAD
            + text_len
            + self.items().iter().map(Self::size).sum::<usize>()
            + self.fields().map(|(name, value)| name.len() + value.size()).sum::<usize>()
    }
}

impl Hash for Json {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Null => {}
            Self::Bool(flag) => flag.hash(state),
            Self::Number(number) => number.hash(state),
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
        Self::Number(Number::Integer(number))
    }
}

impl From<f64> for Json {
    fn from(number: f64) -> Self {
        let literal = serde_json::Number::from_f64(number).map(|number| number.to_string().into());
        literal.map(Number::Literal).map_or(Self::Null, Self::Number)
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
        f.write_str(&String::from_utf8_lossy(&self.to_vec()))
    }
}

/// One step of a JSON pointer (RFC 6901), as the name that it stands for.
pub(crate) fn unescape_step(step: &str) -> String {
    step.replace("~1", "/").replace("~0", "~")
}
