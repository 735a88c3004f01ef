//! Validation of a request against its operation.

use std::borrow::Cow;

use http::request::Parts;
use http::{Method, StatusCode, header};

use super::coerce::{Coercer, nest};
use super::media::WITHIN_RANGE;
use super::respond::listed;
use super::style::{Pair, Reading, Style, base_name, pairs};
use super::{Api, Content, Location, Operation, Parameter, RequestBody, RouteMatch};
use crate::escape::excerpt;
use crate::json::{Json, Map};
use crate::multipart::{self, Part};
use crate::problem::Problem;
use crate::query::percent_decoded;
use crate::schema::{Direction, Id, Types, Violation};
use crate::syntax::{Syntax, essence};

const MAX_FORM_FIELDS: usize = 10_000;
const MAX_ERRORS: usize = 20;

/// One way in which a request breaks the description.
struct RequestError {
    /// `body`, or the location of a parameter.
    location: &'static str,
    /// The parameter's name, if it is one, and a JSON pointer into the value.
    name: String,
    message: String,
}

/// A request's body, as far as it can be read.
#[derive(Default)]
pub(super) struct CheckedBody {
    /// Null unless it is JSON or a form. Of a multipart form, the fields that are not files.
    pub(super) value: Json,
    violations: Vec<Violation>,
}

impl Api {
    pub(super) fn check(
        &self,
        route: &RouteMatch<'_>,
        request: &Parts,
        body: &[u8],
    ) -> Result<(), Problem> {
        let operation = &self.operations[route.operation];
        let mut coercer = Coercer::new(&self.schemas, body.len());
        let query = sent_pairs(request, Location::Query, "");
        let mut errors = Vec::new();
        for parameter in &operation.parameters {
            let pairs: Cow<'_, [Pair<'_>]> = match parameter.location {
                Location::Query => Cow::Borrowed(&query),
                Location::Path => path_pairs(parameter, route, request).into(),
                location => sent_pairs(request, location, &parameter.name).into(),
            };
            let is_claimed = |name: &str| self.is_claimed(operation, parameter.location, name);
            let violations = match parameter.read(&pairs, &is_claimed, &mut coercer) {
                Reading::Invalid(violations) => violations,
                Reading::Absent if parameter.required => {
                    vec![Violation { pointer: String::new(), message: "is required".into() }]
                }
                Reading::Absent | Reading::Empty | Reading::Valid(_) => continue,
            };
            errors.extend(violations.into_iter().map(|violation| RequestError {
                location: parameter.location.name(),
                name: excerpt(&parameter.name) + &violation.pointer,
                message: violation.message,
            }));
        }
        let status = if errors.is_empty() {
            StatusCode::UNPROCESSABLE_ENTITY
        } else {
            StatusCode::BAD_REQUEST
        };
        if let Some(expected) = &operation.body {
            let violations = self.check_body(expected, request, body, &mut coercer)?.violations;
            errors.extend(violations.into_iter().map(|Violation { pointer, message }| {
                RequestError { location: "body", name: pointer, message }
            }));
        }
        if errors.is_empty() { Ok(()) } else { Err(self.problem(status, errors)) }
    }

    /// Whether a pair of this name belongs to a declared parameter or to an API key.
    fn is_claimed(&self, operation: &Operation, location: Location, name: &str) -> bool {
        let mut parameters = operation.parameters.iter().filter(|other| other.location == location);
        self.api_key_names.iter().any(|key| **key == *name)
            || parameters.any(|other| {
                *other.name == *name
                    || other.style.flattens && self.schemas.property(other.schema, name).is_some()
            })
    }

    fn problem(&self, status: StatusCode, mut errors: Vec<RequestError>) -> Problem {
        errors.truncate(MAX_ERRORS);
        // The message goes to the log, so it must not repeat a credential.
        for error in &mut errors {
            if error.name.split('/').any(|name| self.masker().is_secret_parameter(name)) {
                error.message.truncate(error.message.find(", not ").unwrap_or(error.message.len()));
            }
        }
        let sentences = errors.iter().map(|RequestError { location, name, message }| {
            match (*location, &**name) {
                ("body", "") => format!("the body {message}"),
                ("body", _) => format!("the body's `{name}` {message}"),
                _ => format!("the {location} parameter `{name}` {message}"),
            }
        });
        let problem = Problem::new(status, sentences.collect::<Vec<_>>().join("; "));
        let errors = errors.into_iter().map(|RequestError { location, name, message }| {
            Json::object([
                ("in", location.into()),
                ("name", name.into()),
                ("message", message.into()),
            ])
        });
        problem.with_field("errors", &errors.collect())
    }

    pub(super) fn check_body(
        &self,
        expected: &RequestBody,
        request: &Parts,
        body: &[u8],
        coercer: &mut Coercer<'_>,
    ) -> Result<CheckedBody, Problem> {
        let offered = || listed(expected.content.iter().map(|content| &*content.media.essence));
        let sent = request.headers.get(header::CONTENT_TYPE).and_then(|sent| sent.to_str().ok());
        let is_read = matches!(request.method, Method::GET | Method::HEAD);
        if body.is_empty() && (!expected.required || is_read) || expected.content.is_empty() {
            return Ok(CheckedBody::default());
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
            _ if request.headers.contains_key(header::CONTENT_ENCODING) => {
                return Ok(CheckedBody::default());
            }
            Syntax::Json => Json::parse(body).map_err(|cause| {
                Problem::new(StatusCode::BAD_REQUEST, format!("the body is not JSON: {cause}"))
            })?,
            Syntax::Form if body.split(|&byte| byte == b'&').nth(MAX_FORM_FIELDS).is_some() => {
                let detail =
                    format!("the form has more fields than the limit of {MAX_FORM_FIELDS}");
                return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail));
            }
            Syntax::Form => return Ok(self.check_form(body, content, coercer)),
            Syntax::Multipart => {
                let text = String::from_utf8_lossy(body);
                let parts = multipart::parts(&text);
                let fields = nest(parts.iter().filter_map(Part::as_field).take(MAX_FORM_FIELDS));
                return Ok(CheckedBody {
                    value: coercer.coerce(&fields, schema),
                    violations: self.missing_parts(&parts, schema),
                });
            }
            _ => return Ok(CheckedBody::default()),
        };
        Ok(CheckedBody { violations: coercer.validator.explain(schema, &value), value })
    }

    /// Reads a form by its brackets first. Then each field that has a style of its own, or that may
    /// be why the form is invalid, is read again as a query parameter would be.
    fn check_form(&self, body: &[u8], content: &Content, coercer: &mut Coercer<'_>) -> CheckedBody {
        let schema = content.schema.unwrap_or(Id::ANYTHING);
        let by_brackets = coercer.coerce(&self.form(body, schema), schema);
        let is_valid = coercer.validator.accepts(schema, &by_brackets);
        let mut fields: Map = by_brackets.as_object().cloned().unwrap_or_default();
        let text = String::from_utf8_lossy(body);
        let pairs: Vec<_> = pairs(&text, &['&']).collect();
        let is_declared = |name: &str| self.schemas.property(schema, name).is_some();
        let mut empty_fields = Vec::new();
        for (name, field) in self.schemas.properties(schema) {
            let style = content.field_styles.get(name);
            let is_container = self.schemas.named_types(field).has(Types::ARRAY | Types::OBJECT);
            if style.is_none() && (is_valid || !is_container) || coercer.validator.is_past_limits()
            {
                continue;
            }
            coercer.validator.steps += pairs.len();
            let style = style.cloned().unwrap_or(Style::EXPLODED);
            let parameter = Parameter {
                name: name.clone(),
                location: Location::Query,
                required: !is_valid,
                schema: field,
                style,
            };
            match parameter.read(&pairs, &is_declared, coercer) {
                Reading::Valid(value) => {
                    // The fields of a flattened object are not the form's own.
                    fields.retain(|key, _| value.get(key).is_null() || is_declared(key));
                    fields.insert(name.clone(), value);
                }
                Reading::Empty => empty_fields.push(format!("/{name}")),
                Reading::Absent | Reading::Invalid(_) => {}
            }
        }
        let value = Json::from(fields);
        let mut violations = coercer.validator.explain(schema, &value);
        violations.retain(|violation| !empty_fields.contains(&violation.pointer));
        CheckedBody { value, violations }
    }

    /// Brackets in a field's name nest it, unless the schema has a field of that very name.
    fn form(&self, body: &[u8], schema: Id) -> Json {
        let is_literal = |(key, _): &(Cow<'_, str>, _)| {
            key.contains('[') && self.schemas.property(schema, key).is_some()
        };
        let (literal, nested): (Vec<_>, Vec<_>) =
            form_urlencoded::parse(body).partition(is_literal);
        let nested = nest(nested.into_iter());
        let literal = literal.iter().map(|(key, value)| (&**key, Json::from(&**value)));
        Json::object(nested.fields().map(|(key, value)| (&**key, value.clone())).chain(literal))
    }

    /// Of a multipart body, only the presence of the required parts is checked.
    fn missing_parts(&self, parts: &[Part<'_>], id: Id) -> Vec<Violation> {
        let names = parts.iter().filter_map(|part| part.attribute("name"));
        let names: foldhash::HashSet<_> = names.flat_map(|name| [name, base_name(name)]).collect();
        let binding = self.schemas.subschemas(id).take_while(|schema| schema.choices.is_empty());
        let required =
            binding.filter_map(|schema| schema.object.as_ref()).flat_map(|rules| &rules.required);
        let is_omitted = |name| {
            self.schemas
                .property(id, name)
                .is_some_and(|id| self.schemas.is_omitted(id, Direction::Request))
        };
        required
            .filter(|name| !names.contains(&***name) && !is_omitted(name))
            .map(|name| Violation {
                pointer: String::new(),
                message: format!("must have the part `{}`", excerpt(name)),
            })
            .collect()
    }
}

/// The pairs that a request has in its query, in its cookies, or in the headers called `header`.
pub(super) fn sent_pairs<'a>(
    request: &'a Parts,
    location: Location,
    header: &'a str,
) -> Vec<Pair<'a>> {
    let lines = |name| request.headers.get_all(name).iter().map(|line| line.as_bytes());
    match location {
        Location::Path => Vec::new(),
        Location::Query => pairs(request.uri.query().unwrap_or_default(), &['&']).collect(),
        Location::Header => {
            lines(header).map(|line| (header.into(), String::from_utf8_lossy(line))).collect()
        }
        Location::Cookie => {
            // The form style joins the items of an exploded list with `&`, even in a cookie. But
            // `&` may also be plain text there, so it separates only what has a name.
            let lines = lines("cookie").filter_map(|line| str::from_utf8(line).ok());
            let cookies = lines.flat_map(|line| line.split(';'));
            let separators = |cookie: &str| -> &[char] {
                if cookie.split('&').all(|pair| pair.contains('=')) { &['&'] } else { &[] }
            };
            cookies.flat_map(|cookie| pairs(cookie, separators(cookie))).collect()
        }
    }
}

/// The pairs that a path parameter's text holds. Only the matrix style can have more than one.
fn path_pairs<'a>(
    parameter: &'a Parameter,
    route: &'a RouteMatch<'_>,
    request: &'a Parts,
) -> Vec<Pair<'a>> {
    let Some((_, value)) = route.captures.iter().find(|(name, _)| **name == *parameter.name) else {
        return Vec::new();
    };
    // The router has decoded the value, which hides whether a comma separated or was part of an item.
    let as_sent = request.uri.path().split('/').find(|segment| percent_decoded(segment) == *value);
    let text = as_sent.unwrap_or(value);
    let text = match parameter.style.prefix {
        Some(';') if text.starts_with(';') => return pairs(text, &[';']).collect(),
        Some(';') if value.starts_with(';') => return pairs(value, &[';']).collect(),
        Some(prefix) => text.strip_prefix(prefix).unwrap_or(text),
        None => text,
    };
    vec![(Cow::from(&*parameter.name), text.into())]
}
