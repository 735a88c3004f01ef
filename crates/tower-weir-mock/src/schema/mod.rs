//! JSON Schema in the dialects of Swagger 2.0 and OpenAPI 3.0 and 3.1, read into one form.

mod compile;
mod format;
mod pattern;
mod sample;
mod scope;
mod validate;

use std::ops::{BitAnd, BitOr, Index};
use std::sync::Arc;

pub(crate) use compile::{Compiler, Dialect};
pub(crate) use pattern::Pattern;
pub(crate) use validate::{Direction, Validator, Violation};

use crate::json::{Json, Map, Number, Text};

/// A schema's place among its [`Schemas`]. Schemas use indices because they form cycles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Id(u32);

impl Id {
    pub(crate) const ANYTHING: Self = Self(0);
    pub(crate) const NOTHING: Self = Self(1);
}

pub(crate) struct Schemas(Vec<Schema>);

impl Index<Id> for Schemas {
    type Output = Schema;

    fn index(&self, id: Id) -> &Schema {
        &self.0[id.0 as usize]
    }
}

impl Schemas {
    /// The schema and all that it includes by `$ref`, `allOf`, `oneOf` and `anyOf`, breadth first.
    pub(crate) fn subschemas(&self, id: Id) -> impl Iterator<Item = &Schema> {
        const MAX_SUBSCHEMAS: usize = 64;
        let mut members = smallvec::SmallVec::<[Id; 8]>::from_slice(&[id]);
        (0..).map_while(move |next| {
            let schema = &self[*members.get(next)?];
            let branches = schema.choices.iter().flat_map(|choice| &choice.branches);
            for &part in schema.all_of.iter().chain(branches).take(MAX_SUBSCHEMAS) {
                if members.len() < MAX_SUBSCHEMAS && !members.contains(&part) {
                    members.push(part);
                }
            }
            Some(schema)
        })
    }

    /// The types that the schema and its subschemas name, or else those that their keywords imply.
    pub(crate) fn named_types(&self, id: Id) -> Types {
        let types = self.subschemas(id).filter_map(|schema| {
            let array = || schema.array.as_ref().map(|_| Types::ARRAY);
            schema.types.or_else(array).or_else(|| schema.object.as_ref().map(|_| Types::OBJECT))
        });
        types.fold(Types::NONE, Types::bitor)
    }

    /// The rules for objects of the schema and its subschemas.
    pub(crate) fn objects(&self, id: Id) -> impl Iterator<Item = &ObjectRules> {
        self.subschemas(id).filter_map(|schema| schema.object.as_deref())
    }

    pub(crate) fn property(&self, id: Id, name: &str) -> Option<Id> {
        self.objects(id).find_map(|rules| rules.properties.get(name).copied())
    }

    pub(crate) fn items(&self, id: Id) -> Option<Id> {
        self.subschemas(id).find_map(|schema| schema.array.as_ref()?.items)
    }

    /// The schema of a field: the one declared under its name, else the one that a pattern or
    /// `additionalProperties` gives it.
    pub(crate) fn field(&self, id: Id, name: &str) -> Option<Id> {
        self.property(id, name)
            .or_else(|| self.objects(id).find_map(|rules| rules.field(name).next()))
    }

    /// The declared fields, in the order written. A name may repeat.
    pub(crate) fn properties(&self, id: Id) -> impl Iterator<Item = (&Text, Id)> {
        self.objects(id).flat_map(|rules| &rules.properties).map(|(name, id)| (name, *id))
    }

    /// Whether a property is left out of messages that go this way.
    pub(crate) fn is_omitted(&self, id: Id, direction: Direction) -> bool {
        self.subschemas(id).any(|schema| schema.omitted_from == Some(direction))
    }
}

#[derive(Default)]
pub(crate) struct Schema {
    pub(crate) types: Option<Types>,
    pub(crate) nullable: bool,
    /// `enum` or `const`.
    pub(crate) allowed: Option<Arc<[Json]>>,
    /// `example` and `examples`.
    pub(crate) examples: Vec<Json>,
    pub(crate) default: Json,
    pub(crate) format: Option<Text>,
    /// Whether a request is refused for breaking `format`. Responses always keep to it.
    pub(crate) format_binds_requests: bool,
    /// `readOnly` or `writeOnly`.
    pub(crate) omitted_from: Option<Direction>,
    /// `$ref` and `allOf`.
    pub(crate) all_of: Vec<Id>,
    pub(crate) choices: Vec<Choice>,
    pub(crate) number: Option<Box<NumberRules>>,
    pub(crate) string: Option<Box<StringRules>>,
    pub(crate) array: Option<Box<ArrayRules>>,
    pub(crate) object: Option<Box<ObjectRules>>,
    pub(crate) logic: Option<Box<Logic>>,
    pub(crate) discriminator: Option<Box<Discriminator>>,
    pub(crate) xml: Json,
    /// The last step of a reference to this schema.
    pub(crate) name: Option<Text>,
    /// The least nesting that a valid value needs, up to [`INFINITE_DEPTH`].
    pub(crate) min_depth: u8,
    /// Its `$ref` leads nowhere, so no value is known to be right.
    pub(crate) has_broken_reference: bool,
    /// A flaw in this schema or in one that it uses.
    pub(crate) flaw: Option<Text>,
}

impl Schema {
    /// `unevaluatedItems` for an array, and `unevaluatedProperties` for an object.
    fn unevaluated(&self, value: &Json) -> Option<Id> {
        match value {
            Json::Array(_) => self.array.as_ref()?.unevaluated,
            Json::Object(_) => self.object.as_ref()?.unevaluated,
            _ => None,
        }
    }

    /// Whether it allows null explicitly, and not just by having no `type`.
    pub(crate) fn is_nullable(&self) -> bool {
        self.nullable || self.types.is_some_and(|types| types.has(Types::NULL))
    }
}

/// The `min_depth` of a schema that requires itself.
pub(crate) const INFINITE_DEPTH: u8 = 32;

/// `oneOf` if exclusive, or else `anyOf`.
pub(crate) struct Choice {
    pub(crate) branches: Vec<Id>,
    pub(crate) exclusive: bool,
}

pub(crate) struct NumberRules {
    pub(crate) minimum: Option<Bound>,
    pub(crate) maximum: Option<Bound>,
    pub(crate) multiple_of: Option<f64>,
}

pub(crate) struct Bound {
    pub(crate) value: Number,
    pub(crate) exclusive: bool,
}

pub(crate) struct StringRules {
    pub(crate) length: LengthRange,
    pub(crate) pattern: Option<Arc<Pattern>>,
}

pub(crate) struct ArrayRules {
    pub(crate) length: LengthRange,
    pub(crate) prefix: Vec<Id>,
    pub(crate) items: Option<Id>,
    pub(crate) unique: bool,
    pub(crate) contains: Option<(Id, LengthRange)>,
    pub(crate) unevaluated: Option<Id>,
}

impl ArrayRules {
    pub(crate) fn item(&self, index: usize) -> Option<Id> {
        self.prefix.get(index).copied().or(self.items)
    }
}

pub(crate) struct ObjectRules {
    pub(crate) size: LengthRange,
    pub(crate) properties: Map<Id>,
    pub(crate) required: Vec<Text>,
    pub(crate) patterns: Vec<(Arc<Pattern>, Id)>,
    pub(crate) additional: Option<Id>,
    pub(crate) unevaluated: Option<Id>,
    pub(crate) names: Option<Id>,
    /// What the whole object must also satisfy if it has a field of this name.
    pub(crate) dependents: Map<Id>,
}

impl ObjectRules {
    /// The schemas that a field of this name must satisfy.
    pub(crate) fn field<'a>(&'a self, name: &'a str) -> impl Iterator<Item = Id> {
        let matching = self.patterns.iter().filter(|(pattern, _)| pattern.matches(name));
        let declared = self.properties.get(name).copied().into_iter();
        let mut declared = declared.chain(matching.map(|(_, id)| *id)).peekable();
        let additional = self.additional.filter(|_| declared.peek().is_none());
        declared.chain(additional)
    }
}

/// `not`, `if`, `then` and `else`.
pub(crate) struct Logic {
    pub(crate) not: Option<Id>,
    pub(crate) condition: Option<Id>,
    pub(crate) then: Option<Id>,
    pub(crate) otherwise: Option<Id>,
}

pub(crate) struct Discriminator {
    pub(crate) property: Text,
    pub(crate) mapping: Map<Id>,
}

/// An inclusive range of lengths.
#[derive(Clone, Copy)]
pub(crate) struct LengthRange {
    pub(crate) min: usize,
    pub(crate) max: usize,
}

impl LengthRange {
    pub(crate) const ANY: Self = Self { min: 0, max: usize::MAX };

    pub(crate) fn and(self, other: Self) -> Self {
        Self { min: self.min.max(other.min), max: self.max.min(other.max) }
    }

    pub(crate) fn contains(self, count: usize) -> bool {
        (self.min..=self.max).contains(&count)
    }

    /// The count in range that is nearest to `wanted`; the minimum wins if the range is empty.
    pub(crate) fn nearest(self, wanted: usize) -> usize {
        wanted.min(self.max).max(self.min)
    }
}

/// A set of JSON types.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Types(u8);

impl Types {
    pub(crate) const NONE: Self = Self(0);
    pub(crate) const NULL: Self = Self(1);
    pub(crate) const BOOLEAN: Self = Self(2);
    pub(crate) const INTEGER: Self = Self(4);
    pub(crate) const FRACTION: Self = Self(8);
    pub(crate) const NUMBER: Self = Self(4 | 8);
    pub(crate) const STRING: Self = Self(16);
    pub(crate) const ARRAY: Self = Self(32);
    pub(crate) const OBJECT: Self = Self(64);
    pub(crate) const ALL: Self = Self(127);

    pub(crate) fn of(value: &Json) -> Self {
        match value {
            Json::Null => Self::NULL,
            Json::Bool(_) => Self::BOOLEAN,
            Json::Number(number) if number.is_integer() => Self::INTEGER,
            Json::Number(_) => Self::FRACTION,
            Json::String(_) => Self::STRING,
            Json::Array(_) => Self::ARRAY,
            Json::Object(_) => Self::OBJECT,
        }
    }

    fn named(name: &str) -> Option<Self> {
        Some(match &*name.to_ascii_lowercase() {
            "null" => Self::NULL,
            "boolean" | "bool" => Self::BOOLEAN,
            "integer" | "int" | "long" => Self::INTEGER,
            "number" | "float" | "double" => Self::NUMBER,
            "string" | "file" => Self::STRING,
            "array" => Self::ARRAY,
            "object" => Self::OBJECT,
            _ => return None,
        })
    }

    pub(crate) fn has(self, other: Self) -> bool {
        self & other != Self::NONE
    }

    fn describe(self) -> String {
        let number = if self.has(Self::FRACTION) { "a number" } else { "an integer" };
        let words = [
            (Self::OBJECT, "an object"),
            (Self::ARRAY, "an array"),
            (Self::STRING, "a string"),
            (Self::NUMBER, number),
            (Self::BOOLEAN, "a boolean"),
            (Self::NULL, "null"),
        ];
        let words = words.into_iter().filter(|(kind, _)| self.has(*kind)).map(|(_, word)| word);
        words.collect::<Vec<_>>().join(" or ")
    }
}

impl BitOr for Types {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for Types {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}
