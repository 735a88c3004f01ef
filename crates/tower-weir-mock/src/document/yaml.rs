//! YAML events built into a [`Json`] tree, within limits on nesting and on what aliases add.

use std::collections::HashMap;

use granit_parser::{Event, Parser, ScalarStyle};

use super::MAX_DEPTH;
use crate::json::{Json, Map, Number, Text, VALUE_OVERHEAD};

const MAX_ALIASED_BYTES: usize = 64 << 20;

/// The first document that is not empty.
pub(super) fn parse(text: &str) -> Result<Json, String> {
    let mut tree = Tree::default();
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| error.to_string())?;
        match tree.take(event) {
            Ok(Some(document)) if !document.is_null() => return Ok(document),
            Ok(_) => {}
            Err(cause) => return Err(format!("{cause} at line {}", span.start.line())),
        }
    }
    Ok(Json::Null)
}

#[derive(Default)]
struct Tree {
    open: Vec<Open>,
    anchors: HashMap<usize, Measured>,
    aliased_bytes: usize,
}

/// A value, with the size and nesting that it would have with its aliases written out.
#[derive(Clone)]
struct Measured {
    value: Json,
    size: usize,
    depth: usize,
}

struct Open {
    content: Content,
    anchor: usize,
    size: usize,
    depth: usize,
}

enum Content {
    Items(Vec<Json>),
    Fields(Map, Option<Text>),
}

impl Tree {
    /// Returns the document when `event` completes it.
    fn take(&mut self, event: Event<'_>) -> Result<Option<Json>, String> {
        let (node, anchor) = match event {
            Event::SequenceStart { anchor_id, .. } => {
                return self.start(Content::Items(Vec::new()), anchor_id);
            }
            Event::MappingStart { anchor_id, .. } => {
                return self.start(Content::Fields(Map::default(), None), anchor_id);
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let Open { content, anchor, size, depth } = self.open.pop().ok_or("stray end")?;
                let value = match content {
                    Content::Items(items) => Json::Array(items.into()),
                    Content::Fields(fields, _) => fields.into(),
                };
                (Measured { value, size, depth: depth + 1 }, anchor)
            }
            Event::Scalar { value: text, style, anchor_id, tag, .. } => {
                let is_text = !matches!(style, ScalarStyle::Plain { .. })
                    || self.expects_key()
                    || tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
                let value = if is_text { Json::from(&*text) } else { plain_scalar(&text) };
                (Measured { value, size: VALUE_OVERHEAD + text.len(), depth: 0 }, anchor_id)
            }
            Event::Alias { anchor_id, .. } => (self.alias(anchor_id)?, 0),
            _ => return Ok(None),
        };
        if anchor != 0 {
            self.anchors.insert(anchor, node.clone());
        }
        let Some(parent) = self.open.last_mut() else { return Ok(Some(node.value)) };
        parent.size += node.size;
        parent.depth = parent.depth.max(node.depth);
        parent.content.add(node.value);
        Ok(None)
    }

    fn start(&mut self, content: Content, anchor: usize) -> Result<Option<Json>, String> {
        self.check_limits(1)?;
        self.open.push(Open { content, anchor, size: VALUE_OVERHEAD, depth: 0 });
        Ok(None)
    }

    fn alias(&mut self, anchor: usize) -> Result<Measured, String> {
        let node = self.anchors.get(&anchor).cloned();
        let node = node.ok_or("an alias is inside its own anchor; use `$ref` for recursion")?;
        self.check_limits(node.depth)?;
        self.aliased_bytes += node.size;
        if self.aliased_bytes > MAX_ALIASED_BYTES {
            return Err(format!(
                "YAML aliases expand past the limit of {} MiB",
                MAX_ALIASED_BYTES >> 20
            ));
        }
        Ok(node)
    }

    fn check_limits(&self, levels: usize) -> Result<(), String> {
        if self.open.len() + levels > MAX_DEPTH {
            return Err(format!("nesting is deeper than the limit of {MAX_DEPTH} levels"));
        }
        Ok(())
    }

    fn expects_key(&self) -> bool {
        self.open.last().is_some_and(|open| matches!(open.content, Content::Fields(_, None)))
    }
}

impl Content {
    fn add(&mut self, value: Json) {
        match self {
            Self::Items(items) => items.push(value),
            Self::Fields(fields, key) => match key.take() {
                // An unquoted `{{name}}` makes a key of a mapping; it names nothing.
                None if value.is_container() => *key = Some(Text::default()),
                None => *key = Some(value.to_text()),
                Some(key) if &*key == "<<" && value.is_container() => {
                    let merged = value.fields().chain(value.items().iter().flat_map(Json::fields));
                    for (name, value) in merged {
                        fields.entry(name.clone()).or_insert_with(|| value.clone());
                    }
                }
                Some(key) => _ = fields.insert(key, value),
            },
        }
    }
}

/// YAML 1.2's core schema, except that what JSON would not take for a number, such as the
/// postcode `01234` or `.inf`, stays text.
fn plain_scalar(text: &str) -> Json {
    let radix = |prefix, radix| i64::from_str_radix(text.strip_prefix(prefix)?, radix).ok();
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Json::Null,
        "true" | "True" | "TRUE" => Json::Bool(true),
        "false" | "False" | "FALSE" => Json::Bool(false),
        _ if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => text.into(),
        _ => (Number::parse(text.strip_prefix('+').unwrap_or(text)).map(Json::Number))
            // A hash such as `12e45678` is not meant as a number.
            .filter(|_| text.parse().is_ok_and(f64::is_finite))
            .or_else(|| radix("0x", 16).or(radix("0o", 8)).map(Json::from))
            .or_else(|| {
                let fraction = text.parse::<f64>().ok().filter(|number| number.is_finite());
                fraction.filter(|_| text.contains('.')).map(Json::from)
            })
            .unwrap_or_else(|| text.into()),
    }
}
