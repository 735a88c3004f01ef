//! One value, or a list of them.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, IntoDeserializer};
use serde::{Deserialize, Deserializer};

/// One value or a list. It is empty when the key is left out.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct List<T, const MAY_BE_EMPTY: bool = true>(Vec<T>);

/// A [`List`] that cannot be written as `[]`, which could mean either "none" or "any".
pub type OneOrMore<T> = List<T, false>;

impl<T, const MAY_BE_EMPTY: bool> Default for List<T, MAY_BE_EMPTY> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T, const MAY_BE_EMPTY: bool> FromIterator<T> for List<T, MAY_BE_EMPTY> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self(items.into_iter().collect())
    }
}

impl<T, const MAY_BE_EMPTY: bool> Deref for List<T, MAY_BE_EMPTY> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<'de, T: Deserialize<'de>, const MAY_BE_EMPTY: bool> Deserialize<'de>
    for List<T, MAY_BE_EMPTY>
{
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let items = input.deserialize_any(Items(PhantomData))?;
        if items.is_empty() && !MAY_BE_EMPTY {
            return Err(de::Error::custom("the list is empty; add to it or leave the key out"));
        }
        Ok(Self(items))
    }
}

struct Items<T>(PhantomData<T>);

fn one<'de, T: Deserialize<'de>, D: Deserializer<'de>>(input: D) -> Result<Vec<T>, D::Error> {
    Ok(vec![T::deserialize(input)?])
}

impl<'de, T: Deserialize<'de>> de::Visitor<'de> for Items<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("one value or a list")
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, items: A) -> Result<Vec<T>, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(items))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<Vec<T>, A::Error> {
        one(MapAccessDeserializer::new(table))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<T>, E> {
        one(text.into_deserializer())
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Vec<T>, E> {
        one(number.into_deserializer())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Vec<T>, E> {
        one(number.into_deserializer())
    }

    fn visit_bool<E: de::Error>(self, flag: bool) -> Result<Vec<T>, E> {
        one(flag.into_deserializer())
    }
}

#[cfg(test)]
impl<T: schemars::JsonSchema, const MAY_BE_EMPTY: bool> schemars::JsonSchema
    for List<T, MAY_BE_EMPTY>
{
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> std::borrow::Cow<'static, str> {
        format!("ListOf{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let (item, least) = (generator.subschema_for::<T>(), u8::from(!MAY_BE_EMPTY));
        schemars::json_schema!({
            "anyOf": [item, { "type": "array", "items": item, "minItems": least }]
        })
    }
}
