//! Text with placeholders such as `{{path.id}}`, which are filled from the request and escaped for
//! where they stand.

use std::borrow::Cow;

use http::HeaderName;
use serde::de::IgnoredAny;
use tower_weir_config::{Match, nearest};

use super::RequestView;
use super::escaping::Escaping;
use crate::json::Json;
use crate::query;

const SOURCES: [&str; 7] = ["method", "url", "path", "query", "header", "body", "json"];

pub(super) struct Template {
    /// Each placeholder, after the text that leads up to it.
    pieces: Vec<(String, Placeholder, Escaping)>,
    end: String,
}

enum Placeholder {
    Method,
    Url,
    Path,
    Body,
    Parameter(String),
    Query(String),
    Header(HeaderName),
    Json(Vec<String>),
}

impl Template {
    /// `None` if the text has no placeholder.
    pub(super) fn parse(
        whole: &str,
        mut escaping: Escaping,
        head: &Match,
    ) -> Result<Option<Self>, String> {
        let (mut text, mut pieces) = (whole, Vec::new());
        while let Some((before, name, after)) = next_placeholder(text) {
            let refusal = |problem: &str| format!("`{{{{{name}}}}}` {problem}");
            let placeholder =
                Placeholder::parse(name, head).map_err(|problem| refusal(&problem))?;
            escaping = escaping.after(before)?;
            escaping
                .admits(&whole[..whole.len() - text.len() + before.len()], after)
                .map_err(refusal)?;
            let own = match (escaping, &placeholder) {
                (Escaping::Header, _)
                    if pieces.is_empty() && before.is_empty() && after.is_empty() =>
                {
                    Escaping::Text
                }
                (Escaping::Header, Placeholder::Url | Placeholder::Path) => Escaping::HeaderUrl,
                _ => escaping,
            };
            pieces.push((before.to_owned(), placeholder, own));
            text = after;
        }
        Ok((!pieces.is_empty()).then(|| Self { pieces, end: text.to_owned() }))
    }

    /// Whether the text is JSON once its placeholders are filled in.
    pub(super) fn is_json(mut text: &str) -> bool {
        let mut filled = String::new();
        while let Some((before, _, after)) = next_placeholder(text) {
            // A digit would pass inside a number or a `\u` escape, where other values do not.
            filled.extend([before, "null"]);
            text = after;
        }
        serde_json::from_str::<IgnoredAny>(&(filled + text)).is_ok()
    }

    /// Whether text of no stated type is a JSON object or list, or just a part of the JSON body.
    pub(super) fn seems_json(text: &str) -> bool {
        match next_placeholder(text.trim()) {
            Some(("", name, after)) => {
                after.is_empty()
                    && matches!(Placeholder::parse(name, &Match::any()), Ok(Placeholder::Json(_)))
            }
            _ => text.trim_start().starts_with(['{', '[']) && Self::is_json(text),
        }
    }

    pub(super) fn quotes_body(&self) -> bool {
        self.pieces.iter().any(|(_, placeholder, _)| {
            matches!(placeholder, Placeholder::Body | Placeholder::Json(_))
        })
    }

    pub(super) fn fill(&self, call: &RequestView<'_>, head: &Match) -> String {
        let mut filled = String::new();
        for (before, placeholder, escaping) in &self.pieces {
            filled.push_str(before);
            let value = placeholder.value(call, head);
            if escaping.takes_a_value() {
                filled.push_str(&placeholder.as_json(&value).to_string());
            } else if !value.is_null() {
                filled.push_str(&escaping.escape(&value.to_text()));
            }
        }
        filled + &self.end
    }
}

/// The text before the first `{{name}}`, the name, and the text after. Braces around anything
/// but a name are text.
fn next_placeholder(text: &str) -> Option<(&str, &str, &str)> {
    let mut starts = text.match_indices('{').filter(|(at, _)| text[at + 1..].starts_with('{'));
    starts.find_map(|(at, _)| {
        let inside = text[at + 2..].trim_start_matches(' ');
        let length = inside.find(|c: char| !c.is_alphanumeric() && !"._-$@[]".contains(c))?;
        let after = inside[length..].trim_start_matches(' ').strip_prefix("}}")?;
        inside.starts_with(char::is_alphabetic).then(|| (&text[..at], &inside[..length], after))
    })
}

impl Placeholder {
    fn parse(text: &str, head: &Match) -> Result<Self, String> {
        let (source, name) = text.split_once('.').unwrap_or((text, ""));
        let has_parameter =
            || head.patterns().iter().any(|path| path.names().any(|known| known == name));
        Ok(match (source, name) {
            ("method", "") => Self::Method,
            ("url", "") => Self::Url,
            ("path", "") => Self::Path,
            ("body", "") => Self::Body,
            ("query" | "header", "") => return Err(format!("needs a name, as in `{source}.NAME`")),
            ("path", _) if has_parameter() => Self::Parameter(name.to_owned()),
            ("path", _) => return Err(format!("needs `{{{name}}}` in the rule's `path`")),
            ("query", _) => Self::Query(name.to_owned()),
            ("header" | "headers", _) => Self::Header(name.parse().map_err(|_| "names no header")?),
            ("json" | "body", _) => {
                let steps = name.split(['.', '[', ']']).filter(|step| !step.is_empty());
                Self::Json(steps.map(str::to_owned).collect())
            }
            _ => {
                let meant = nearest(source, SOURCES).unwrap_or("path`, `query`, `header` or `json");
                return Err(format!(
                    "is no part of a request: start it with `{meant}`, or set `quote = false`"
                ));
            }
        })
    }

    /// Null if the request does not have it.
    fn value(&self, call: &RequestView<'_>, head: &Match) -> Json {
        let request = call.head;
        let text: Option<Cow<'_, str>> = match self {
            Self::Method => Some(request.method.as_str().into()),
            Self::Url => request.uri.path_and_query().map(|url| url.as_str().into()),
            Self::Path => Some(request.uri.path().into()),
            Self::Body => Some(String::from_utf8_lossy(call.body)),
            Self::Parameter(name) => head.param(request.uri.path(), name),
            Self::Query(name) => query::values(request, name).next(),
            Self::Header(name) => {
                request.headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()))
            }
            Self::Json(steps) => {
                let value = call
                    .json()
                    .and_then(|body| steps.iter().try_fold(body, |value, step| value.child(step)));
                return value.cloned().unwrap_or_default();
            }
        };
        text.map_or(Json::Null, |text| Json::from(&*text))
    }

    /// Where a whole value is wanted, text that is one number or one boolean goes as such.
    fn as_json(&self, value: &Json) -> Json {
        let text = value.as_str().filter(|_| !matches!(self, Self::Json(_)));
        let parsed = text.and_then(|text| Json::parse(text.as_bytes()).ok());
        parsed
            .filter(|parsed| matches!(parsed, Json::Number(_) | Json::Bool(_)))
            .unwrap_or_else(|| value.clone())
    }
}
