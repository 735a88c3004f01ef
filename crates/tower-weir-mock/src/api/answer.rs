//! Choosing among an operation's replies, media types and examples, and making the answer.

use std::cmp::Reverse;

use bytes::Bytes;
use http::request::Parts;
use http::uri::PathAndQuery;
use http::{Response, StatusCode, header};

use super::cache::Key;
use super::prefer::Prefer;
use super::{Api, Content, Manner, Operation, Reply, Target};
use crate::escape::{self, excerpt};
use crate::generate::{TooLarge, Wish, generate};
use crate::json::Json;
use crate::problem::Problem;
use crate::schema::{Id, Types};
use crate::syntax::Syntax;

const LONGEST_HEADER: usize = 8 << 10;

impl Api {
    pub(super) fn reply(
        &self,
        target: &Target<'_>,
        request: &Parts,
        manner: Manner,
    ) -> Result<Response<Bytes>, Problem> {
        let operation = &self.operations[target.operation];
        let prefer = Prefer::of(&request.headers);
        let (reply_index, status) = operation.choose_reply(&prefer)?;
        let reply = &operation.replies[reply_index];
        let has_body = ![StatusCode::NO_CONTENT, StatusCode::NOT_MODIFIED].contains(&status);
        let content = if has_body { reply.choose_content(request, &prefer, manner)? } else { None };
        let varied = prefer.dynamic.unwrap_or(manner.vary);
        let example = match content {
            Some(content) => reply.content[content].choose_example(&prefer, varied)?,
            None => None,
        };
        let seed = match example {
            _ if varied => fastrand::u64(..),
            Some(_) => 0,
            None => stable_hash(request.uri.path_and_query().map_or("", PathAndQuery::as_str)),
        };
        let key = Key { operation: target.operation, reply: reply_index, content, example, seed };
        let make = || {
            self.make(key, target, varied).unwrap_or_else(|cause| {
                let detail = format!("{} cannot be answered: {cause}", operation.title());
                Problem::new(StatusCode::INTERNAL_SERVER_ERROR, detail).into_response()
            })
        };
        let mut response = if varied { make() } else { self.cache.get_or_make(key, make) };
        if response.status() == StatusCode::OK {
            *response.status_mut() = status;
        }
        Ok(response)
    }

    fn make(&self, key: Key, target: &Target<'_>, varied: bool) -> Result<Response<Bytes>, String> {
        let operation = &self.operations[key.operation];
        let reply = &operation.replies[key.reply];
        if let Some(flaw) = &reply.flaw {
            return Err(flaw.to_string());
        }
        let parameters: Vec<_> =
            target.captures.iter().map(|(name, value)| (*name, &**value)).collect();
        let last_segment = operation.path.trim_end_matches('/').rsplit('/').next();
        let ends_in_parameter = last_segment.is_some_and(|segment| segment.contains('{'));
        let wish =
            Wish { seed: key.seed, varied, name: "", parameters: &parameters, ends_in_parameter };
        let mut response = Response::new(Bytes::new());
        for (name, content) in &reply.headers {
            let example = (!content.examples.is_empty()).then_some(0);
            let holds = if name == header::LOCATION { "path" } else { name.as_str() };
            let wish = Wish { name: holds, seed: key.seed ^ stable_hash(name.as_str()), ..wish };
            let Ok(Some(value)) = self.value(content, example, &wish) else { continue };
            let text = match &value {
                Json::Array(items) => {
                    items.iter().map(Json::to_text).collect::<Vec<_>>().join(",").into()
                }
                _ => value.to_text(),
            };
            if text.len() <= LONGEST_HEADER {
                response.headers_mut().insert(name, escape::header(&text));
            }
        }
        let Some(content) = key.content.map(|index| &reply.content[index]) else {
            return Ok(response);
        };
        let syntax = content.media.syntax();
        let wish = Wish {
            name: if matches!(syntax, Syntax::Text | Syntax::Html) { "text" } else { "" },
            ..wish
        };
        let value = self.value(content, key.example, &wish).map_err(|cause| cause.to_string())?;
        let value = value
            .unwrap_or_else(|| if syntax == Syntax::Json { Json::object([]) } else { "".into() });
        *response.body_mut() =
            syntax.write(&value, &self.schemas, content.schema.unwrap_or(Id::ANYTHING)).into();
        response.headers_mut().insert(header::CONTENT_TYPE, content.media.header.clone());
        Ok(response)
    }

    fn value(
        &self,
        content: &Content,
        example: Option<usize>,
        wish: &Wish<'_>,
    ) -> Result<Option<Json>, TooLarge> {
        let Some(index) = example else {
            let Some(schema) = content.schema else { return Ok(None) };
            content.too_large.get().map_or(Ok(()), |known| Err(*known))?;
            let value = generate(&self.schemas, schema, wish).map(Some);
            return value
                .inspect_err(|cause| _ = (!wish.varied).then(|| content.too_large.set(*cause)));
        };
        // Authors often paste a JSON example in as a block of text.
        let example = &content.examples[index].1;
        let wants_text =
            content.schema.is_some_and(|id| self.schemas.named_types(id).has(Types::STRING));
        let pasted =
            example.as_str().filter(|_| !wants_text && content.media.syntax() == Syntax::Json);
        let parsed =
            pasted.and_then(|text| Json::parse(text.as_bytes()).ok()).filter(Json::is_container);
        Ok(Some(parsed.unwrap_or_else(|| example.clone())))
    }
}

impl Operation {
    fn choose_reply(&self, prefer: &Prefer<'_>) -> Result<(usize, StatusCode), Problem> {
        let Some(code) = prefer.code else {
            let has_example =
                |reply: &Reply| reply.content.iter().any(|content| content.has(prefer.example));
            let index =
                prefer.example.and_then(|_| self.replies.iter().position(has_example)).unwrap_or(0);
            // An example under `default` that is asked for by name, beside a success, is an error's.
            let otherwise =
                if index == 0 { StatusCode::OK } else { StatusCode::INTERNAL_SERVER_ERROR };
            return Ok((index, status_of(&self.replies[index].code).unwrap_or(otherwise)));
        };
        let chosen = status_of(code).and_then(|status| {
            let class = format!("{}XX", status.as_u16() / 100);
            let position = |code: &str| {
                self.replies.iter().position(|reply| reply.code.eq_ignore_ascii_case(code))
            };
            Some(([status.as_str(), &class, "default"].into_iter().find_map(position)?, status))
        });
        chosen.ok_or_else(|| {
            let codes = self.replies.iter().map(|reply| &*reply.code);
            unavailable(&format!("{} has no response", self.title()), code, codes)
        })
    }
}

impl Reply {
    fn choose_content(
        &self,
        request: &Parts,
        prefer: &Prefer<'_>,
        manner: Manner,
    ) -> Result<Option<usize>, Problem> {
        let scored = self.content.iter().enumerate().map(|(index, content)| {
            let (weight, closeness) = content.media.acceptance(&request.headers);
            (weight > 0, content.has(prefer.example), weight, closeness, Reverse(index))
        });
        let Some((acceptable, .., Reverse(index))) = scored.max() else { return Ok(None) };
        if acceptable || !manner.validate {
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
