//! The tables that mocks read.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::de::value::MapAccessDeserializer;
use serde::{Deserialize, Deserializer, de};

use crate::{FilePath, HeaderValue, Headers, OneOrMore, Share, Status, Time};

table! {
    /// What a mock does with the requests that match. Of the rules with `respond`, the first that
    /// matches answers. Every rule without it that matches adds its delay and its faults.
    pub struct MockRule: Match {
        /// The rule's name, for the list of routes and for a near miss.
        pub name: Option<String>,
        /// Matches requests with all of these query parameters.
        #[serde(default)]
        pub query: BTreeMap<String, QueryValue>,
        /// Matches requests whose JSON body has these fields, and perhaps more.
        pub json: Option<JsonValue>,
        /// The answer, or a list of answers to give in turn.
        #[serde(default)]
        pub respond: OneOrMore<MockAnswer>,
        /// Whether the list starts again after its last answer. By default the last one repeats.
        #[serde(default)]
        pub cycle: bool,
        /// How long an answer takes.
        pub delay: Option<Delay>,
        /// The share of requests that get `error`.
        pub error_share: Option<Share>,
        /// What that share gets. Default: a 500.
        pub error: Option<MockAnswer>,
        /// The share of requests whose connection is dropped.
        pub drop_share: Option<Share>,
        /// How many requests it works on at once. The rest queue, or get a 503.
        pub capacity: Option<u32>,
        /// How many requests may wait for `capacity`.
        pub queue: Option<u32>,
        /// The longest wait in that queue.
        pub wait: Option<Time>,
    }
}

table! {
    /// One answer of a mock rule or of a route. Its body and headers may quote the request, as in `{{path.id}}`.
    pub struct MockAnswer {
        /// The status. Default: 200, and 500 in `error`.
        pub status: Option<Status>,
        /// The response's headers. A list gives one field for each value, as cookies need.
        #[serde(default)]
        pub headers: Headers<OneOrMore<HeaderValue>>,
        /// The body, as text.
        pub body: Option<String>,
        /// The body, as a table or a list to send as JSON.
        pub json: Option<JsonValue>,
        /// The file that holds the body.
        pub file: Option<FilePath>,
        /// `false` sends `{{...}}` as it is written.
        pub quote: Option<bool>,
        /// How long this answer takes, on top of the rule's `delay`.
        pub delay: Option<Delay>,
        /// Drops the connection instead of answering.
        #[serde(default)]
        pub drop: bool,
    }
}

/// A time, or a range to draw one from: `"200ms"`, `"100ms..2s"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delay {
    /// The least that it can be.
    pub shortest: Duration,
    /// The most that it can be.
    pub longest: Duration,
}

from_text!(Delay, "a time such as \"200ms\", or a range such as \"100ms..2s\"");

impl FromStr for Delay {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let range = ["..=", "..", "-", "–", " to "].iter().find_map(|mark| text.split_once(mark));
        let (from, to) = range.filter(|(from, _)| !from.trim().is_empty()).unwrap_or((text, text));
        let (Time(shortest), Time(longest)) = (from.parse()?, to.parse()?);
        if shortest > longest {
            return Err(format!("{text:?} ends before it starts"));
        }
        Ok(Self { shortest, longest })
    }
}

/// The value that a query parameter must have. `"*"` is any value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueryValue(pub String);

schema!(QueryValue, { "type": ["string", "number", "boolean"] });

impl<'de> Deserialize<'de> for QueryValue {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Ok(Self(match toml::Value::deserialize(input)? {
            toml::Value::String(text) => text,
            toml::Value::Integer(number) => number.to_string(),
            toml::Value::Float(number) if number.fract() == 0.0 => format!("{number:.1}"),
            toml::Value::Float(number) => number.to_string(),
            toml::Value::Boolean(flag) => flag.to_string(),
            toml::Value::Datetime(date) => date.to_string(),
            _ => {
                return Err(de::Error::custom(
                    "a query parameter takes one value, or \"*\" for any",
                ));
            }
        }))
    }
}

/// JSON, written as TOML or as text in quotes. Only text can say `null`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(transparent)]
pub struct JsonValue(pub toml::Value);

schema!(JsonValue, { "type": ["object", "array", "string", "number", "boolean"] });

table! {
    /// The files and settings of a mock.
    #[derive(Default)]
    pub struct MockSettings {
        /// An API description, or a `.toml` file of rules. Without it, the policy's rules alone.
        pub file: Option<FilePath>,
        /// The folder that the description's references may reach. Default: its own.
        pub root: Option<FilePath>,
        /// Whether a request that breaks the description gets a 4xx. Default: `true`.
        pub validate: Option<bool>,
        /// Whether every request gets a newly generated body. Default: `false`.
        pub vary: Option<bool>,
        /// Whether what is created can be read, listed, changed and deleted. Default: `false`.
        pub stateful: Option<bool>,
        /// Whether a request without the description's credentials gets a 401. Default: `false`.
        pub check_security: Option<bool>,
    }
}

/// What a route's mock answers from: a file, `true` for the policy's rules alone, or settings.
#[derive(Clone, Debug, PartialEq)]
pub struct MockSource(pub MockSettings);

impl<'de> Deserialize<'de> for MockSource {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Spellings).map(Self)
    }
}

struct Spellings;

impl<'de> de::Visitor<'de> for Spellings {
    type Value = MockSettings;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a file, `true`, or a table such as { file = \"api.yaml\", validate = false }")
    }

    fn visit_str<E: de::Error>(self, file: &str) -> Result<MockSettings, E> {
        Ok(MockSettings { file: Some(file.parse().map_err(E::custom)?), ..MockSettings::default() })
    }

    fn visit_bool<E: de::Error>(self, on: bool) -> Result<MockSettings, E> {
        on.then(MockSettings::default).ok_or_else(|| E::custom("for no mock, leave the key out"))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<MockSettings, A::Error> {
        MockSettings::deserialize(MapAccessDeserializer::new(table))
    }
}

#[cfg(test)]
impl schemars::JsonSchema for MockSource {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "MockSource".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let settings = generator.subschema_for::<MockSettings>();
        schemars::json_schema!({ "anyOf": [{ "type": "string" }, { "const": true }, settings] })
    }
}
