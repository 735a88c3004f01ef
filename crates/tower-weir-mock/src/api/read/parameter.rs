//! An operation's parameters.

use indexmap::IndexMap;

use super::Reader;
use crate::api::style::Style;
use crate::api::{Location, Parameter};
use crate::document::Node;
use crate::escape::excerpt;
use crate::json::{Json, Text};
use crate::schema::Id;
use crate::syntax::Syntax;

impl Reader {
    /// The path's parameters and the operation's, which replace those of the same name.
    pub(super) fn declared_parameters(&mut self, item: &Node, source: &Node) -> Vec<Node> {
        let mut declared = IndexMap::new();
        for owner in [item, source] {
            if owner.field("parameters").is_some_and(|list| !matches!(list.value, Json::Array(_))) {
                self.flaws.push("`parameters` is not a list".to_owned());
            }
            for node in owner.items("parameters") {
                if !self.count_part() {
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
        let location = Location::named(place);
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
        let style = self.style(source, location);
        let schema = self.field_schema(node).unwrap_or(Id::ANYTHING);
        // The router has seen to it that a path parameter is there, but the matrix style may hide it.
        let required = source.get("required").is_true()
            && (location != Location::Path || style.prefix.is_some());
        (!is_ignored).then_some(Parameter { name, location, required, schema, style })
    }

    /// The style of a parameter, or of a form's field if `location` is the query.
    pub(super) fn style(&self, source: &Json, location: Location) -> Style {
        let mut style = Style {
            allows_empty: source.get("allowEmptyValue").is_true(),
            is_json: source
                .get("content")
                .fields()
                .any(|(media, _)| Syntax::of(media) == Syntax::Json),
            ..Style::default()
        };
        if self.is_swagger {
            let lists = std::iter::successors(Some(source), |list| list.child("items"));
            let lists = lists.take_while(|list| list.get("type").as_str() == Some("array"));
            let formats = lists.map(|list| list.get("collectionFormat").as_str().unwrap_or("csv"));
            style.separators = formats
                .map_while(|format| (format != "multi").then(|| separator(format)))
                .collect();
            return style;
        }
        let is_form = matches!(location, Location::Query | Location::Cookie);
        let name = source.get("style").as_str().unwrap_or(if is_form { "form" } else { "simple" });
        let explode =
            source.child("explode").map_or(matches!(name, "form" | "cookie"), Json::is_true);
        style.prefix = [("matrix", ';'), ("label", '.')]
            .into_iter()
            .find_map(|(of, prefix)| (of == name).then_some(prefix));
        if explode && (is_form || name == "matrix") {
            style.flattens = name != "deepObject";
        } else {
            style.separators.push(separator(name));
        }
        style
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

/// What separates the items of a list, by OpenAPI's `style` or Swagger's `collectionFormat`.
fn separator(style: &str) -> char {
    match style {
        "ssv" | "spaceDelimited" => ' ',
        "pipes" | "pipeDelimited" => '|',
        "tsv" => '\t',
        _ => ',',
    }
}
