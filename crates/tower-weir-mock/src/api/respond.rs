//! Choosing among an operation's responses, media types and examples, and building the response.

use std::cmp::Reverse;
use std::fmt::Display;

use bytes::Bytes;
use http::request::Parts;
use http::uri::PathAndQuery;
use http::{HeaderName, HeaderValue, Response, StatusCode, header};

use super::cache::Key;
use super::prefer::Prefer;
use super::{Api, Content, Example, Operation, ResponseSpec, RouteMatch};
use crate::builder::Options;
use crate::escape::{self, excerpt};
use crate::generate::{GenerationContext, TooLarge, generate};
use crate::json::Json;
use crate::problem::Problem;
use crate::schema::{Id, Types};
use crate::syntax::Syntax;

const MAX_HEADER_LEN: usize = 8 << 10;
const MAX_COOKIES: usize = 64;

/// Which of an operation's responses a request gets, and in which media type.
#[derive(Clone, Copy)]
pub(super) struct Selection {
    pub(super) status: StatusCode,
    pub(super) response: usize,
    pub(super) content: Option<usize>,
}

impl Api {
    /// The response that the description alone gives.
    pub(super) fn respond(
        &self,
        route: &RouteMatch<'_>,
        request: &Parts,
        options: Options,
    ) -> Result<Response<Bytes>, Problem> {
        let prefer = Prefer::of(&request.headers);
        self.respond_as_preferred(route, request, &prefer, options)
    }

    fn respond_as_preferred(
        &self,
        route: &RouteMatch<'_>,
        request: &Parts,
        prefer: &Prefer<'_>,
        options: Options,
    ) -> Result<Response<Bytes>, Problem> {
        let operation = &self.operations[route.operation];
        let Selection { status, response, content } = operation.select(request, prefer, options)?;
        let varied = prefer.dynamic.unwrap_or(options.vary);
        let example = match content {
            Some(content) => {
                operation.responses[response].content[content].choose_example(prefer, varied)?
            }
            None => None,
        };
        let seed = match example {
            _ if varied => fastrand::u64(..),
            Some(_) => 0,
            None => stable_hash(request.uri.path_and_query().map_or("", PathAndQuery::as_str)),
        };
        let key = Key { operation: route.operation, response, content, example, seed };
        let build = || self.build(key, route, varied, None).unwrap_or_else(Problem::into_response);
        let mut response = if varied { build() } else { self.cache.get_or_make(key, build) };
        if response.status() == StatusCode::OK {
            *response.status_mut() = status;
        }
        Ok(response)
    }

    /// The problem in the shape that the operation gives its status, so that a generated client can
    /// read it. If the operation describes no such body, the problem itself.
    pub(super) fn described_error(
        &self,
        route: &RouteMatch<'_>,
        request: &Parts,
        problem: Problem,
    ) -> Response<Bytes> {
        let mut response = problem.into_response();
        let status = response.status();
        let prefer = Prefer { code: Some(status.as_str()), ..Prefer::default() };
        let options = Options { validate: false, ..Options::default() };
        // The first response is the success, even if it is called `default`.
        let selection = self.operations[route.operation].select(request, &prefer, options);
        if selection.is_ok_and(|selection| selection.response > 0 && selection.content.is_some())
            && let Ok(described) = self.respond_as_preferred(route, request, &prefer, options)
            && described.status() == status
        {
            let (mut head, body) = described.into_parts();
            if response.headers().contains_key(header::WWW_AUTHENTICATE) {
                head.headers.remove(header::WWW_AUTHENTICATE);
            }
            response.headers_mut().extend(head.headers);
            *response.body_mut() = body;
        }
        response
    }

    /// The response that `key` names, with the status 200. `body` replaces the example or the
    /// generated body.
    pub(super) fn build(
        &self,
        key: Key,
        route: &RouteMatch<'_>,
        varied: bool,
        body: Option<Json>,
    ) -> Result<Response<Bytes>, Problem> {
        let operation = &self.operations[key.operation];
        let spec = &operation.responses[key.response];
        if let Some(flaw) = &spec.flaw {
            return Err(operation.cannot_be_answered(flaw));
        }
        let parameters = route.parameters();
        let last_segment = operation.path.trim_end_matches('/').rsplit('/').next();
        let ends_in_parameter = last_segment.is_some_and(|segment| segment.contains('{'));
        let context = GenerationContext {
            seed: key.seed,
            varied,
            name: "",
            parameters: &parameters,
            ends_in_parameter,
        };
        let mut response = Response::new(Bytes::new());
        for (name, content) in &spec.headers {
            for value in self.header_values(name, content, &context) {
                response.headers_mut().append(name, value);
            }
        }
        let Some(content) = key.content.map(|index| &spec.content[index]) else {
            return Ok(response);
        };
        response.headers_mut().insert(header::CONTENT_TYPE, content.media.header.clone());
        if let Some((_, Example::File(bytes))) = key.example.map(|index| &content.examples[index]) {
            return Ok(response.map(|_| bytes.clone()));
        }
        let syntax = content.media.syntax();
        let name = if matches!(syntax, Syntax::Text | Syntax::Html) { "text" } else { "" };
        let value = match body {
            Some(body) => Some(body),
            None => self
                .value(content, key.example, &GenerationContext { name, ..context })
                .map_err(|cause| operation.cannot_be_answered(cause))?,
        };
        let value = value
            .unwrap_or_else(|| if syntax == Syntax::Json { Json::object([]) } else { "".into() });
        let schema = content.schema.unwrap_or(Id::ANYTHING);
        Ok(response.map(|_| syntax.write(&value, &self.schemas, schema).into()))
    }

    /// A list is one field with commas, except that each cookie needs its own (RFC 6265, section 3).
    fn header_values(
        &self,
        name: &HeaderName,
        content: &Content,
        context: &GenerationContext<'_>,
    ) -> Vec<HeaderValue> {
        let context = GenerationContext {
            name: if name == header::LOCATION { "path" } else { name.as_str() },
            seed: context.seed ^ stable_hash(name.as_str()),
            ..*context
        };
        let example = (!content.examples.is_empty()).then_some(0);
        let Ok(Some(value)) = self.value(content, example, &context) else { return Vec::new() };
        let mut texts: Vec<_> = value.as_list().iter().map(Json::to_text).collect();
        if name != header::SET_COOKIE {
            texts = vec![texts.join(",").into()];
        }
        texts
            .iter()
            .filter(|text| text.len() <= MAX_HEADER_LEN)
            .take(MAX_COOKIES)
            .map(|text| escape::header(text))
            .collect()
    }

    /// The example at this index, or else a generated value if there is a schema.
    pub(super) fn value(
        &self,
        content: &Content,
        example: Option<usize>,
        context: &GenerationContext<'_>,
    ) -> Result<Option<Json>, TooLarge> {
        let example = match example.map(|index| &content.examples[index].1) {
            Some(Example::Value(value)) => value,
            Some(Example::File(bytes)) => {
                return Ok(Some(Json::from(&*String::from_utf8_lossy(bytes))));
            }
            None => {
                return content
                    .schema
                    .map(|schema| self.generate(content, schema, context))
                    .transpose();
            }
        };
        // Authors often paste a JSON example in as a block of text.
        let wants_text =
            content.schema.is_some_and(|id| self.schemas.named_types(id).has(Types::STRING));
        let pasted =
            example.as_str().filter(|_| !wants_text && content.media.syntax() == Syntax::Json);
        let parsed =
            pasted.and_then(|text| Json::parse(text.as_bytes()).ok()).filter(Json::is_container);
        Ok(Some(parsed.unwrap_or_else(|| example.clone())))
    }

    fn generate(
        &self,
        content: &Content,
        schema: Id,
        context: &GenerationContext<'_>,
    ) -> Result<Json, TooLarge> {
        if let Some(known) = content.too_large.get() {
            return Err(*known);
        }
        let value = generate(&self.schemas, schema, context);
        if value.is_err() && !context.varied {
            _ = content.too_large.set(TooLarge);
        }
        value
    }
}

impl RouteMatch<'_> {
    pub(super) fn parameters(&self) -> Vec<(&str, &str)> {
        self.captures.iter().map(|(name, value)| (*name, &**value)).collect()
    }
}

impl Operation {
    pub(super) fn select(
        &self,
        request: &Parts,
        prefer: &Prefer<'_>,
        options: Options,
    ) -> Result<Selection, Problem> {
        let (response, status) = self.choose_response(prefer)?;
        let content = match status {
            StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED => None,
            _ => self.responses[response].choose_content(request, prefer, options)?,
        };
        Ok(Selection { status, response, content })
    }

    fn cannot_be_answered(&self, cause: impl Display) -> Problem {
        let detail = format!("{} cannot be answered: {cause}", self.title());
        Problem::new(StatusCode::INTERNAL_SERVER_ERROR, detail)
    }

    fn choose_response(&self, prefer: &Prefer<'_>) -> Result<(usize, StatusCode), Problem> {
        let Some(code) = prefer.code else {
            let has_example = |spec: &ResponseSpec| {
                spec.content.iter().any(|content| content.has(prefer.example))
            };
            let index = prefer
                .example
                .and_then(|_| self.responses.iter().position(has_example))
                .unwrap_or(0);
            // An example under `default` that is asked for by name, beside a success, is an error's.
            let otherwise =
                if index == 0 { StatusCode::OK } else { StatusCode::INTERNAL_SERVER_ERROR };
            return Ok((index, status_of(&self.responses[index].code).unwrap_or(otherwise)));
        };
        let chosen = status_of(code).and_then(|status| {
            let class = format!("{}XX", status.as_u16() / 100);
            let position = |code: &str| {
                self.responses.iter().position(|spec| spec.code.eq_ignore_ascii_case(code))
            };
            Some(([status.as_str(), &class, "default"].into_iter().find_map(position)?, status))
        });
        chosen.ok_or_else(|| {
            let codes = self.responses.iter().map(|spec| &*spec.code);
            unavailable(&format!("{} has no response", self.title()), code, codes)
        })
    }
}

impl ResponseSpec {
    fn choose_content(
        &self,
        request: &Parts,
        prefer: &Prefer<'_>,
        options: Options,
    ) -> Result<Option<usize>, Problem> {
        let scored = self.content.iter().enumerate().map(|(index, content)| {
            let (weight, closeness) = content.media.acceptance(&request.headers);
            (weight > 0, content.has(prefer.example), weight, closeness, Reverse(index))
        });
        let Some((acceptable, .., Reverse(index))) = scored.max() else { return Ok(None) };
        if acceptable || !options.validate {
            return Ok(Some(index));
        }
        let offered = listed(self.content.iter().map(|content| &*content.media.essence));
        Err(Problem::new(StatusCode::NOT_ACCEPTABLE, format!("`Accept` allows none of {offered}")))
    }
}

impl Content {
    fn has(&self, example: Option<&str>) -> bool {
        example.is_some_and(|wanted| self.examples.iter().any(|(name, _)| **name == *wanted))
    }

    fn choose_example(&self, prefer: &Prefer<'_>, varied: bool) -> Result<Option<usize>, Problem> {
        let names = || self.examples.iter().map(|(name, _)| &**name);
        let Some(wanted) = prefer.example else {
            return Ok(names().next().filter(|_| !varied || self.schema.is_none()).map(|_| 0));
        };
        let index = names().position(|name| name == wanted);
        index.map(Some).ok_or_else(|| unavailable("the response has no example", wanted, names()))
    }
}

/// The status that `404` or `4XX` stands for. An interim one cannot be an answer.
pub(super) fn status_of(code: &str) -> Option<StatusCode> {
    let digits: [u8; 3] = code.as_bytes().try_into().ok()?;
    let digits = digits.map(|digit| if digit.eq_ignore_ascii_case(&b'x') { b'0' } else { digit });
    StatusCode::from_bytes(&digits).ok().filter(|status| !status.is_informational())
}

fn unavailable<'a>(lack: &str, wanted: &str, offered: impl Iterator<Item = &'a str>) -> Problem {
    let offered = Some(listed(offered)).filter(|offered| !offered.is_empty());
    let detail =
        format!("{lack} `{}`; it has {}", excerpt(wanted), offered.as_deref().unwrap_or("none"));
    Problem::new(StatusCode::BAD_REQUEST, detail)
}

pub(super) fn listed<'a>(names: impl Iterator<Item = &'a str>) -> String {
    names.take(50).map(excerpt).collect::<Vec<_>>().join(", ")
}

/// FNV-1a, so that a request gets the same body after a restart and on any machine.
fn stable_hash(text: &str) -> u64 {
    text.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}
