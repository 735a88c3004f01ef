//! An operation's parameters.

use indexmap::IndexMap;

use super::Reader;
use crate::api::{Location, Parameter};
use crate::document::Node;
use crate::escape::excerpt;
use crate::json::{Json, Text};
use crate::schema::Id;

impl Reader {
    /// The path's parameters and the operation's, which replace those of the same name.
    pub(super) fn declared_parameters(&mut self, item: &Node, source: &Node) -> Vec<Node> {
        let mut declared = IndexMap::new();
        for owner in [item, source] {
            if owner.field("parameters").is_some_and(|list| !matches!(list.value, Json::Array(_))) {
                self.flaws.push("`parameters` is not a list".to_owned());
            }
            for node in owner.items("parameters") {
                if !self.has_room() {
                    break;
                }
                if let Ok(node) = self.object(node, "a parameter") {
                    let key = ["in", "name"].map(|field| node.value.get(field).excerpt());
                    declared.insert(key, node);
                }
            }
        }
        declared.into_values().collect()
    }

    pub(super) fn parameter(&mut self, node: &Node, path: &str) -> Option<Parameter> {
        let source = &node.value;
        let place = source.get("in").as_str().unwrap_or_default().trim();
        let locations = [Location::Path, Location::Query, Location::Header, Location::Cookie];
        let location =
            locations.into_iter().find(|location| place.eq_ignore_ascii_case(location.name()));
        let Some((location, name)) =
            location.zip(node.field("name").filter(|name| !name.value.is_container()))
        else {
            if !(self.is_swagger && matches!(place, "body" | "formData")) {
                self.flaws.push("a parameter has no `name`, or no `in` that is known".to_owned());
            }
            return None;
        };
        let name: Text = excerpt(&name.value.to_text()).into();
        let is_ignored = match location {
            Location::Header => ["accept", "content-type", "authorization"]
                .iter()
                .any(|own| name.eq_ignore_ascii_case(own)),
            Location::Path => !path.contains(&format!("{{{name}")),
            _ => false,
        };
        let style = source.get(if self.is_swagger { "collectionFormat" } else { "style" }).as_str();
        let is_form = !self.is_swagger && matches!(location, Location::Query | Location::Cookie);
        let explodes = node
            .field("explode")
            .map_or(is_form && style.is_none_or(|style| style == "form"), |flag| {
                flag.value.is_true()
            });
        let separator = match style {
            Some("multi") => None,
            _ if is_form && explodes => None,
            Some("label") if explodes => Some('.'),
            Some("ssv" | "spaceDelimited") => Some(' '),
            Some("pipes" | "pipeDelimited") => Some('|'),
            Some("tsv") => Some('\t'),
            _ => Some(','),
        };
        let prefix = style.and_then(|style| match style {
            "matrix" => Some(';'),
            "label" => Some('.'),
            _ => None,
        });
        let schema = self.field_schema(node).unwrap_or(Id::ANYTHING);
        let required = source.get("required").is_true() && location != Location::Path;
        (!is_ignored).then_some(Parameter { name, location, required, schema, separator, prefix })
    }

    /// The schema of a parameter or a header. In Swagger they are schemas themselves.
    pub(super) fn field_schema(&mut self, node: &Node) -> Option<Id> {
        let in_content = || node.entries("content").find_map(|(_, media)| media.field("schema"));
        let schema = node
            .field("schema")
            .or_else(in_content)
            .or_else(|| node.field("type").map(|_| node.clone()));
        Some(self.compiler.add(schema?))
    }
}
