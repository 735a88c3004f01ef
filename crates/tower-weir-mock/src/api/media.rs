//! Media types: which one a client wants, and a value written in it.

use http::{HeaderMap, HeaderValue, header};

use super::xml;
use crate::json::Json;
use crate::schema::{Id, Schemas};
use crate::syntax::{Syntax, essence};

/// The [`closeness`](MediaType::closeness) of `text/csv` to a range such as `text/*`. A request
/// body must be at least this close to a declared type.
pub(super) const WITHIN_RANGE: u8 = 3;

/// A media type or a range of them, as a description declares it.
pub(super) struct MediaType {
    /// In lower case, without parameters.
    pub(super) essence: String,
    /// What to send. Never a range.
    pub(super) header: HeaderValue,
}

impl MediaType {
    pub(super) fn new(declared: &str) -> Self {
        let essence = essence(declared).to_ascii_lowercase();
        let header = match essence.split_once('/') {
            Some(("text", "*")) => "text/plain",
            Some(("*" | "application", subtype)) if subtype.contains('*') => "application/json",
            Some((_, subtype)) if subtype.contains('*') => "application/octet-stream",
            _ => declared.trim(),
        };
        let header = HeaderValue::from_str(header).ok().filter(|_| essence.contains('/'));
        Self { essence, header: header.unwrap_or(HeaderValue::from_static("application/json")) }
    }

    pub(super) fn sent(&self) -> &str {
        self.header.to_str().unwrap_or_default()
    }

    pub(super) fn syntax(&self) -> Syntax {
        Syntax::of(self.sent())
    }

    /// The order of preference when `Accept` does not decide: plain JSON, other JSON, then the rest.
    pub(super) fn rank(&self) -> u8 {
        u8::from(self.essence != "application/json") + u8::from(self.syntax() != Syntax::Json)
    }

    /// How closely it matches `other`, from 0 (not at all) to 5 (parameters included). Either of the
    /// two may be a range.
    pub(super) fn closeness(&self, other: &str) -> u8 {
        let covers = |range: &str, media: &str| {
            let start = range.split_once('*').map(|(start, _)| start);
            start.is_some_and(|start| {
                media.get(..start.len()).is_some_and(|of| of.eq_ignore_ascii_case(start))
            })
        };
        let same = |a: &str, b: &str| {
            let [a, b] = [a, b].map(|text| text.bytes().filter(|&byte| byte != b' '));
            a.map(|byte| byte.to_ascii_lowercase()).eq(b.map(|byte| byte.to_ascii_lowercase()))
        };
        match essence(other) {
            "*/*" | "*" => 1,
            _ if same(other, self.sent()) => 5,
            other if other.eq_ignore_ascii_case(&self.essence) => 4,
            other if covers(other, &self.essence) || covers(&self.essence, other) => WITHIN_RANGE,
            // A client that asks for JSON can read `application/problem+json`, and the reverse.
            other if Syntax::of(other) == Syntax::Json && self.syntax() == Syntax::Json => 2,
            _ => 0,
        }
    }

    /// The `q` value that the request's `Accept` gives it, in thousandths, and the closeness of the
    /// range that gives it (RFC 9110, section 12.5.1).
    pub(super) fn acceptance(&self, request: &HeaderMap) -> (u16, u8) {
        let fields = request.get_all(header::ACCEPT).iter().filter_map(|field| field.to_str().ok());
        let mut ranges = fields
            .flat_map(|field| field.split(','))
            .filter(|range| !range.trim().is_empty())
            .peekable();
        if ranges.peek().is_none() {
            return (1000, 1);
        }
        let weighed = ranges.map(|range| {
            let weight = range.rsplit_once(';').and_then(|(range, last)| {
                Some((
                    range,
                    last.trim().strip_prefix(['q', 'Q'])?.strip_prefix('=')?.parse::<f32>().ok()?,
                ))
            });
            let (range, weight) = weight.unwrap_or((range, 1.0));
            (self.closeness(range.trim()), (weight * 1000.0) as u16)
        });
        let closest = weighed.filter(|(closeness, _)| *closeness > 0).max();
        closest.map_or((0, 0), |(closeness, weight)| (weight, closeness))
    }
}

impl Syntax {
    pub(super) fn write(self, value: &Json, schemas: &Schemas, schema: Id) -> Vec<u8> {
        let records = value.as_list();
        let text: String = match (self, value) {
            (Self::Json, _) => return value.to_vec(),
            (Self::Events, Json::String(text)) if text.contains("data:") => {
                format!("{}\n\n", text.trim_end())
            }
            (Self::Events, _) => {
                records.iter().map(|record| format!("data: {record}\n\n")).collect()
            }
            (_, Json::String(text)) => text.to_string(),
            (Self::JsonLines, _) => records.iter().map(|record| format!("{record}\n")).collect(),
            (Self::Xml, _) => xml::document(value, schemas, schema),
            (Self::Form, Json::Object(fields)) => form_urlencoded::Serializer::new(String::new())
                .extend_pairs(fields.iter().map(|(name, value)| (name, value.to_text())))
                .finish(),
            _ => return value.to_vec(),
        };
        text.into_bytes()
    }
}
