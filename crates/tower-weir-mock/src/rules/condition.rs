//! What a rule asks of a request.

use std::sync::OnceLock;

use http::HeaderName;
use http::request::Parts;
use tower_weir_config::{HeaderTest, JsonValue, Match, MockRule};

use crate::json::{Json, Map};
use crate::query;

/// A request, with as much of its body as was read.
pub(crate) struct RequestView<'a> {
    pub(crate) head: &'a Parts,
    pub(super) body: &'a [u8],
    json: OnceLock<Option<Json>>,
}

impl<'a> RequestView<'a> {
    pub(crate) fn new(head: &'a Parts, body: &'a [u8]) -> Self {
        Self { head, body, json: OnceLock::new() }
    }

    pub(super) fn json(&self) -> Option<&Json> {
        self.json.get_or_init(|| Json::parse(self.body).ok()).as_ref()
    }
}

#[derive(Default)]
pub(super) struct Condition {
    pub(super) head: Match,
    /// `head` without its headers, of which a preflight gives only the names.
    route: Match,
    /// Each header of `head`, and whether it has to be there.
    headers: Vec<(HeaderName, bool)>,
    query: Vec<(String, String)>,
    json: Option<Json>,
}

impl Condition {
    pub(super) fn new(rule: &MockRule) -> Result<Self, String> {
        let json = rule.json.as_ref().map(|JsonValue(value)| match value.as_str() {
            Some(text) => {
                Json::parse(text.as_bytes()).map_err(|cause| format!("not JSON: {cause}"))
            }
            None => Ok(from_toml(value)),
        });
        let query =
            rule.query.iter().map(|(name, value)| (name.clone(), value.0.clone())).collect();
        let route = MockRule { headers: Default::default(), ..rule.clone() }.matching();
        let headers = rule.headers.iter();
        let headers =
            headers.map(|(name, test)| (name.clone(), *test != HeaderTest::Present(false)));
        Ok(Self {
            head: rule.matching(),
            route,
            headers: headers.collect(),
            query,
            json: json.transpose()?,
        })
    }

    /// For a rule whose requests have been matched already. `head` names the path's parameters.
    pub(super) fn of_head(head: Match) -> Self {
        Self { head, ..Self::default() }
    }

    /// Whether it may match the request that a CORS preflight asks about.
    pub(super) fn may_take(&self, asked: &Parts) -> bool {
        self.route.misses(asked).is_empty()
            && self.takes_query(asked)
            && self.headers.iter().all(|(name, wanted)| asked.headers.contains_key(name) == *wanted)
    }

    pub(super) fn reads_body(&self) -> bool {
        self.json.is_some()
    }

    pub(super) fn takes_query(&self, request: &Parts) -> bool {
        self.missing_query(request).next().is_none()
    }

    pub(super) fn takes_body(&self, call: &RequestView<'_>) -> bool {
        self.json
            .as_ref()
            .is_none_or(|wanted| call.json().is_some_and(|given| contains(given, wanted)))
    }

    fn missing_query(&self, request: &Parts) -> impl Iterator<Item = &str> {
        let missing = self.query.iter().filter(|(name, wanted)| {
            !query::values(request, name).any(|given| wanted == "*" || given == *wanted)
        });
        missing.map(|(name, _)| &**name)
    }

    /// How the request differs, in words. The wanted values stay out, as they may be secrets.
    pub(super) fn misses(&self, call: &RequestView<'_>) -> Vec<String> {
        let mut misses = self.head.misses(call.head);
        let query = self.missing_query(call.head);
        misses.extend(query.map(|name| format!("the query parameter {name} does not match")));
        misses.extend(self.json.as_ref().and_then(|wanted| match call.json() {
            None => Some("the body is not JSON".to_owned()),
            Some(given) => Some(format!("the body{} does not match", difference(given, wanted)?)),
        }));
        misses
    }
}

/// An object may have more fields than are wanted. A list has the same items in the same order.
fn contains(given: &Json, wanted: &Json) -> bool {
    match (given, wanted) {
        (Json::Object(given), Json::Object(wanted)) => wanted
            .iter()
            .all(|(name, wanted)| given.get(name).is_some_and(|given| contains(given, wanted))),
        (Json::Array(given), Json::Array(wanted)) => {
            given.len() == wanted.len() && given.iter().zip(&**wanted).all(|(a, b)| contains(a, b))
        }
        _ => given == wanted,
    }
}

/// The first field that is not as wanted, as `'s user's name`.
fn difference(given: &Json, wanted: &Json) -> Option<String> {
    let mut fields = wanted.fields().filter_map(|(name, wanted)| {
        Some(format!(
            "'s {name}{}",
            given.child(name).map_or(Some(String::new()), |given| difference(given, wanted))?
        ))
    });
    (!contains(given, wanted)).then(|| fields.next().unwrap_or_default())
}

pub(super) fn from_toml(value: &toml::Value) -> Json {
    match value {
        toml::Value::String(text) => text.as_str().into(),
        toml::Value::Integer(number) => (*number).into(),
        toml::Value::Float(number) => (*number).into(),
        toml::Value::Boolean(flag) => Json::Bool(*flag),
        toml::Value::Datetime(date) => date.to_string().into(),
        toml::Value::Array(items) => items.iter().map(from_toml).collect(),
        toml::Value::Table(fields) => fields
            .iter()
            .map(|(name, value)| (name.as_str().into(), from_toml(value)))
            .collect::<Map>()
            .into(),
    }
}
