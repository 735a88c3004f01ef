//! OpenAPI's parameter styles, which follow URI templates (RFC 6570), read back into values.
//!
//! Clients differ on what they percent-encode, so one text can have several readings: `a%2Cb` may
//! be one item or two. A parameter is valid if any of its readings is.

use std::borrow::Cow;

use super::coerce::{Coercer, nest};
use super::{Location, Parameter};
use crate::json::Json;
use crate::query::percent_decoded;
use crate::schema::{Schemas, Types, Violation};

/// A decoded name, and its value as it was sent.
pub(super) type Pair<'a> = (Cow<'a, str>, Cow<'a, str>);
type Decoder = fn(&str) -> Cow<'_, str>;

/// How a parameter or a form's field is written.
#[derive(Clone, Default)]
pub(super) struct Style {
    /// `;` in the matrix style, and `.` in the label style.
    pub(super) prefix: Option<char>,
    /// What separates the items of a list, then those of a list inside it. Empty if each item is a
    /// pair of its own.
    pub(super) separators: Vec<char>,
    /// Whether an object's fields are pairs of their own, as in `r=100&g=200`.
    pub(super) flattens: bool,
    /// Whether the value is written as JSON.
    pub(super) is_json: bool,
    /// `allowEmptyValue`.
    pub(super) allows_empty: bool,
}

impl Style {
    /// `form` with `explode`, which is the default for a form's fields.
    pub(super) const EXPLODED: Self = Self {
        prefix: None,
        separators: Vec::new(),
        flattens: true,
        is_json: false,
        allows_empty: false,
    };
}

/// What a request says of one parameter.
pub(super) enum Reading {
    Absent,
    /// Empty, where the description allows that whatever the schema says.
    Empty,
    Valid(Json),
    Invalid(Vec<Violation>),
}

/// The pairs of a text such as `a=1&b=2`.
pub(super) fn pairs<'a>(text: &'a str, separators: &[char]) -> impl Iterator<Item = Pair<'a>> {
    text.split(separators).map(str::trim).filter(|pair| !pair.is_empty()).map(|pair| {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        (form_decoded(name), value.into())
    })
}

fn form_decoded(text: &str) -> Cow<'_, str> {
    if text.contains('+') {
        percent_decoded(&text.replace('+', " ")).into_owned().into()
    } else {
        percent_decoded(text)
    }
}

/// Without the spaces and the double quotes that a header or a cookie may have around a value.
fn unquoted(text: &str) -> Cow<'_, str> {
    let text = text.trim();
    let inner = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    percent_decoded(inner.unwrap_or(text))
}

fn trimmed(text: &str) -> Cow<'_, str> {
    text.trim().into()
}

impl Location {
    /// The ways in which clients encode a value here, the usual one first.
    fn decoders(self) -> &'static [Decoder] {
        match self {
            Self::Path => &[percent_decoded],
            // With `allowReserved`, a `+` is not a space.
            Self::Query => &[form_decoded, percent_decoded],
            Self::Header => &[trimmed, unquoted],
            Self::Cookie => &[unquoted, trimmed, form_decoded],
        }
    }
}

impl Parameter {
    /// Reads it from the `pairs` of its location. `is_claimed` tells the names that belong to
    /// something else, which a free-form object must not take for its own.
    pub(super) fn read(
        &self,
        pairs: &[Pair<'_>],
        is_claimed: &dyn Fn(&str) -> bool,
        coercer: &mut Coercer<'_>,
    ) -> Reading {
        let own = pairs.iter().filter(|(name, _)| **name == *self.name);
        let texts: Vec<&str> = own.map(|(_, value)| &**value).collect();
        let schemas = coercer.schemas;
        let mut likeliest = None;
        for &decode in self.location.decoders() {
            let mut readings = self.readings_of_text(&texts, decode, schemas);
            readings.extend(self.readings_of_fields(pairs, is_claimed, decode, schemas));
            for reading in readings {
                let value = coercer.coerce(&reading, self.schema);
                if coercer.validator.accepts(self.schema, &value) {
                    return Reading::Valid(value);
                }
                likeliest.get_or_insert(value);
            }
        }
        match likeliest {
            None => Reading::Absent,
            Some(_) if self.style.allows_empty && texts == [""] => Reading::Empty,
            Some(value) => Reading::Invalid(coercer.validator.explain(self.schema, &value)),
        }
    }

    /// What the values under its own name may mean, with text at the leaves.
    fn readings_of_text(&self, texts: &[&str], decode: Decoder, schemas: &Schemas) -> Vec<Json> {
        let Some(first) = texts.first() else { return Vec::new() };
        let types = schemas.named_types(self.schema);
        let whole = decode(first);
        let mut readings = Vec::new();
        let looks_like_json = self.style.is_json || whole.starts_with(['[', '{']);
        if looks_like_json && texts.len() == 1 {
            readings.extend(Json::parse(whole.as_bytes()));
        }
        let is_container = types.has(Types::ARRAY | Types::OBJECT);
        let may_be_scalar = types.has(Types::STRING | Types::NUMBER | Types::BOOLEAN);
        if !is_container || may_be_scalar && texts.len() == 1 {
            readings.push(Json::from(&*whole));
        }
        // OpenAPI 3.0.3 separates the items of a label with dots, and later versions with commas.
        let dots = (self.style.prefix == Some('.')).then_some(&['.'][..]);
        for separators in [&*self.style.separators].into_iter().chain(dots).filter(|_| is_container)
        {
            let split_first = texts.iter().flat_map(|text| split(text, separators, decode));
            let decoded_first =
                texts.iter().flat_map(|text| split(&decode(text), separators, trimmed));
            for items in [split_first.collect::<Vec<_>>(), decoded_first.collect()] {
                readings.extend(types.has(Types::OBJECT).then(|| object_of(&items)).flatten());
                readings.extend(types.has(Types::ARRAY).then(|| Json::from_iter(items)));
            }
        }
        if whole.is_empty() {
            readings.extend([Json::from_iter([]), Json::object([]), Json::Null]);
        }
        if readings.is_empty() {
            readings.push(Json::from(&*whole));
        }
        readings
    }

    /// What pairs such as `color[r]=100`, or a flattened `r=100`, may mean.
    fn readings_of_fields(
        &self,
        pairs: &[Pair<'_>],
        is_claimed: &dyn Fn(&str) -> bool,
        decode: Decoder,
        schemas: &Schemas,
    ) -> Vec<Json> {
        let flattens = self.style.flattens && schemas.named_types(self.schema).has(Types::OBJECT);
        let fields = |takes_undeclared: bool| {
            let fields = pairs.iter().filter_map(|(key, value)| {
                let bracketed = key.strip_prefix(&*self.name).and_then(|key| key.strip_prefix('['));
                let name = base_name(key);
                let is_field = flattens
                    && (schemas.property(self.schema, name).is_some()
                        || takes_undeclared && name != &*self.name && !is_claimed(name));
                Some((bracketed.or(is_field.then_some(&**key))?, decode(value)))
            });
            let mut fields = fields.peekable();
            fields.peek().is_some().then(|| nest(fields))
        };
        let declared = fields(false);
        // Pairs that nothing declares may be meant for something else, so they never make an
        // optional parameter invalid.
        let wants_more = flattens && (self.required || declared.is_some());
        declared.into_iter().chain(wants_more.then(|| fields(true)).flatten()).collect()
    }
}

/// `card`, in `card[number]`.
pub(super) fn base_name(key: &str) -> &str {
    key.split('[').next().unwrap_or(key)
}

fn split(text: &str, separators: &[char], decode: Decoder) -> Vec<Json> {
    match separators {
        [] => vec![Json::from(&*decode(text))],
        [separator] => text.split(*separator).map(|item| Json::from(&*decode(item))).collect(),
        [separator, inner @ ..] => {
            text.split(*separator).map(|item| Json::from_iter(split(item, inner, decode))).collect()
        }
    }
}

/// The object that the items of `r=100,g=200` or of `r,100,g,200` spell.
fn object_of(items: &[Json]) -> Option<Json> {
    let words: Vec<&str> = items.iter().map(Json::as_str).collect::<Option<_>>()?;
    let exploded: Option<Vec<_>> = words.iter().map(|word| word.split_once('=')).collect();
    let alternating = || words.chunks_exact(2).map(|pair| (pair[0], pair[1])).collect();
    let fields = exploded.or_else(|| words.len().is_multiple_of(2).then(alternating))?;
    Some(nest(fields.into_iter()))
}
