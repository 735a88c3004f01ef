//! A request held against its operation.

use std::borrow::Cow;

use http::request::Parts;
use http::{Method, StatusCode, header};

use super::answer::listed;
use super::media::WITHIN_RANGE;
use super::wire::{Reader, nest};
use super::{Api, Location, Parameter, RequestBody, Target};
use crate::escape::excerpt;
use crate::json::Json;
use crate::problem::Problem;
use crate::query;
use crate::schema::{Direction, Id, Types, Violation};
use crate::syntax::{Syntax, essence};

const MOST_FORM_FIELDS: usize = 10_000;

type Pairs<'a> = Vec<(Cow<'a, str>, Cow<'a, str>)>;

/// One way in which a request breaks the description.
struct Breach {
    place: &'static str,
    name: String,
    message: String,
}

impl Api {
    pub(super) fn check(
        &self,
        target: &Target<'_>,
        request: &Parts,
        body: &[u8],
    ) -> Result<(), Problem> {
        let operation = &self.operations[target.operation];
        let mut reader = Reader::new(&self.schemas, body.len());
        let query: Pairs<'_> = query::pairs(request).collect();
        let mut breaches = Vec::new();
        for parameter in &operation.parameters {
            let texts = parameter.texts(target, request, &query);
            let violations = match self.raw_value(parameter, &texts, &query) {
                Some(raw) => {
                    let value = reader.typed(&raw, parameter.schema);
                    reader.validator.explain(parameter.schema, &value)
                }
                None if parameter.required => {
                    vec![Violation { pointer: String::new(), message: "is required".into() }]
                }
                None => continue,
            };
            breaches.extend(violations.into_iter().map(|violation| Breach {
                place: parameter.location.name(),
                name: excerpt(&parameter.name) + &violation.pointer,
                message: violation.message,
            }));
        }
        let status = if breaches.is_empty() {
            StatusCode::UNPROCESSABLE_ENTITY
        } else {
            StatusCode::BAD_REQUEST
        };
        if let Some(expected) = &operation.body {
            let violations = self.check_body(expected, request, body, &mut reader)?.into_iter();
            breaches.extend(violations.map(|Violation { pointer, message }| Breach {
                place: "body",
                name: pointer,
                message,
            }));
        }
        if breaches.is_empty() { Ok(()) } else { Err(complaint(status, &breaches)) }
    }

    /// The parameter in the shape that its style gives it, with text at the leaves.
    fn raw_value(
        &self,
        parameter: &Parameter,
        texts: &[Cow<'_, str>],
        query: &Pairs<'_>,
    ) -> Option<Json> {
        let Parameter { name, schema, .. } = parameter;
        let Some(first) = texts.first() else {
            let is_member = |key: &str| {
                parameter.separator.is_none() && self.schemas.property(*schema, key).is_some()
            };
            let query = query.iter().filter(|_| parameter.location == Location::Query);
            let members = query.filter_map(|(key, value)| match key.strip_prefix(&**name) {
                Some(inner) if inner.starts_with('[') => Some((&inner[1..], value)),
                _ => is_member(key).then_some((key, value)),
            });
            let members: Vec<_> = members.collect();
            return (!members.is_empty()).then(|| nest(members.into_iter()));
        };
        let types = self.schemas.named_types(*schema);
        let items = texts.iter().flat_map(|text| text.split(|c| Some(c) == parameter.separator));
        let items = items
            .map(|item| if parameter.location == Location::Header { item.trim() } else { item });
        let is_scalar =
            types.has(Types::STRING | Types::NUMBER | Types::BOOLEAN) && texts.len() == 1;
        Some(if first.starts_with(['[', '{']) && Json::parse(first.as_bytes()).is_ok() {
            Json::from(&**first)
        } else if types == Types::ARRAY && first.is_empty() {
            Json::from_iter([])
        } else if types.has(Types::ARRAY) && !is_scalar {
            items.map(Json::from).collect()
        } else if types == Types::OBJECT {
            let words: Vec<_> = first.split([',', '=']).collect();
            nest(words.chunks_exact(2).map(|pair| (pair[0], pair[1])))
        } else {
            Json::from(&**first)
        })
    }

    fn check_body(
        &self,
        expected: &RequestBody,
        request: &Parts,
        body: &[u8],
        reader: &mut Reader<'_>,
    ) -> Result<Vec<Violation>, Problem> {
        let offered = || listed(expected.content.iter().map(|content| &*content.media.essence));
        let sent = request.headers.get(header::CONTENT_TYPE).and_then(|sent| sent.to_str().ok());
        let is_read = matches!(request.method, Method::GET | Method::HEAD);
        if body.is_empty() && (!expected.required || is_read) || expected.content.is_empty() {
            return Ok(Vec::new());
        }
        if body.is_empty() && sent.is_none_or(|sent| Syntax::of(sent) == Syntax::Json) {
            return Err(Problem::new(
                StatusCode::BAD_REQUEST,
                format!("a body is required, as {}", offered()),
            ));
        }
        let sent = sent.unwrap_or(expected.content[0].media.sent());
        let scored =
            expected.content.iter().rev().map(|content| (content.media.closeness(sent), content));
        let Some((WITHIN_RANGE.., content)) = scored.max_by_key(|(closeness, _)| *closeness) else {
            let detail = format!(
                "`Content-Type` must be one of {}, not {}",
                offered(),
                excerpt(essence(sent))
            );
            return Err(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, detail));
        };
        let schema = content.schema.unwrap_or(Id::ANYTHING);
        let value = match Syntax::of(sent) {
            _ if request.headers.contains_key(header::CONTENT_ENCODING) => return Ok(Vec::new()),
            Syntax::Json => Json::parse(body).map_err(|cause| {
                Problem::new(StatusCode::BAD_REQUEST, format!("the body is not JSON: {cause}"))
            })?,
            Syntax::Form if body.split(|&byte| byte == b'&').nth(MOST_FORM_FIELDS).is_some() => {
                let detail =
                    format!("the form has more fields than the limit of {MOST_FORM_FIELDS}");
                return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail));
            }
            Syntax::Form => reader.typed(&self.form(body, schema), schema),
            Syntax::Multipart => return Ok(self.missing_parts(body, schema)),
            _ => return Ok(Vec::new()),
        };
        Ok(reader.validator.explain(schema, &value))
    }

    /// Brackets in a field's name nest it, unless the schema has a field of that very name.
    fn form(&self, body: &[u8], schema: Id) -> Json {
        let is_literal = |(key, _): &(Cow<'_, str>, _)| {
            key.contains('[') && self.schemas.property(schema, key).is_some()
        };
        let (literal, nested): (Pairs<'_>, Pairs<'_>) =
            form_urlencoded::parse(body).partition(is_literal);
        let nested = nest(nested.into_iter());
        let literal = literal.iter().map(|(key, value)| (&**key, Json::from(&**value)));
        Json::object(nested.fields().map(|(key, value)| (&**key, value.clone())).chain(literal))
    }

    /// Of a multipart body, only the presence of the required parts is checked.
    fn missing_parts(&self, body: &[u8], id: Id) -> Vec<Violation> {
        let body = String::from_utf8_lossy(body);
        let lines = body.lines().filter(|line| {
            line.get(..20).is_some_and(|start| start.eq_ignore_ascii_case("content-disposition:"))
        });
        let names = lines
            .flat_map(|line| line.split(';'))
            .filter_map(|part| part.trim().strip_prefix("name="));
        let names = names.map(|name| name.trim_matches('"'));
        let names: foldhash::HashSet<_> =
            names.flat_map(|name| [name, name.split('[').next().unwrap_or(name)]).collect();
        let binding = self.schemas.family(id).take_while(|schema| schema.choices.is_empty());
        let required =
            binding.filter_map(|schema| schema.object.as_ref()).flat_map(|rules| &rules.required);
        let is_withheld = |name| {
            self.schemas
                .property(id, name)
                .is_some_and(|id| self.schemas.is_withheld(id, Direction::Request))
        };
        required
            .filter(|name| !names.contains(&***name) && !is_withheld(name))
            .map(|name| Violation {
                pointer: String::new(),
                message: format!("must have the part `{}`", excerpt(name)),
            })
            .collect()
    }
}

impl Parameter {
    /// Each value that the request gives it.
    fn texts<'a>(
        &self,
        target: &'a Target<'_>,
        request: &'a Parts,
        query: &'a Pairs<'_>,
    ) -> Vec<Cow<'a, str>> {
        let name = &*self.name;
        let fields = |name: &str| {
            request
                .headers
                .get_all(name)
                .into_iter()
                .map(|value| String::from_utf8_lossy(value.as_bytes()))
        };
        match self.location {
            Location::Path => {
                let values = target.captures.iter().filter(|(captured, _)| *captured == name);
                values.map(|(_, value)| self.without_prefix(value)).collect()
            }
            Location::Query => query
                .iter()
                .filter(|(key, _)| key == name)
                .map(|(_, value)| Cow::from(&**value))
                .collect(),
            Location::Header => fields(name).collect(),
            Location::Cookie => {
                let cookies = fields("cookie").collect::<Vec<_>>().join(";");
                let cookies = cookies.split(';').filter_map(|cookie| cookie.trim().split_once('='));
                cookies
                    .filter(|(key, _)| *key == name)
                    .map(|(_, value)| value.to_owned().into())
                    .collect()
            }
        }
    }

    fn without_prefix<'a>(&self, value: &'a str) -> Cow<'a, str> {
        match self.prefix {
            Some(';') => value
                .replace(&format!(";{}=", self.name), ",")
                .trim_start_matches(',')
                .to_owned()
                .into(),
            Some(prefix) => value.trim_start_matches(prefix).into(),
            None => value.into(),
        }
    }
}

impl Location {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Path => "path",
            Self::Query => "query",
            Self::Header => "header",
            Self::Cookie => "cookie",
        }
    }
}

fn complaint(status: StatusCode, breaches: &[Breach]) -> Problem {
    let breaches = breaches.iter().take(20);
    let sentences =
        breaches.clone().map(|Breach { place, name, message }| match (*place, &**name) {
            ("body", "") => format!("the body {message}"),
            ("body", _) => format!("the body's `{name}` {message}"),
            _ => format!("the {place} parameter `{name}` {message}"),
        });
    let errors = breaches.map(|Breach { place, name, message }| {
        Json::object([
            ("in", Json::from(*place)),
            ("name", Json::from(&**name)),
            ("message", Json::from(&**message)),
        ])
    });
    Problem::new(status, sentences.collect::<Vec<_>>().join("; "))
        .with_field("errors", errors.collect())
}
