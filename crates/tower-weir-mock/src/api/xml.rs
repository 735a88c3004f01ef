//! A value as XML, shaped by its schema's `xml` keywords.

use std::fmt::Write;

use crate::escape;
use crate::json::Json;
use crate::schema::{Id, Schemas};

pub(super) fn document(value: &Json, schemas: &Schemas, schema: Id) -> String {
    let mut writer =
        Writer { schemas, text: r#"<?xml version="1.0" encoding="UTF-8"?>"#.to_owned() };
    let name = writer.schema_name(schema).unwrap_or("response");
    writer.element(name, value, schema, true);
    writer.text
}

struct Writer<'a> {
    schemas: &'a Schemas,
    text: String,
}

impl<'a> Writer<'a> {
    fn element(&mut self, name: &str, value: &Json, schema: Id, is_root: bool) {
        let item_schema = self.schemas.items(schema).unwrap_or(Id::ANYTHING);
        let is_list = matches!(value, Json::Array(_));
        if is_list && !is_root && !self.hint(schema, "wrapped").is_true() {
            return value
                .items()
                .iter()
                .for_each(|item| self.element(name, item, item_schema, false));
        }
        let tag = self.tag(name, schema);
        _ = write!(self.text, "<{tag}");
        if let Some(namespace) = self.hint(schema, "namespace").as_str() {
            let prefix = self.hint(schema, "prefix").as_str();
            let prefix = prefix.map_or_else(String::new, |prefix| format!(":{}", legal(prefix)));
            _ = write!(self.text, r#" xmlns{prefix}="{}""#, escape::markup(namespace));
        }
        let (attributes, children): (Vec<_>, Vec<_>) = (value.fields())
            .filter(|(_, value)| !value.is_null())
            .map(|(name, value)| {
                (name, value, self.schemas.property(schema, name).unwrap_or(Id::ANYTHING))
            })
            .partition(|(_, _, schema)| self.hint(*schema, "attribute").is_true());
        for (name, value, schema) in attributes {
            _ = write!(
                self.text,
                r#" {}="{}""#,
                self.tag(name, schema),
                escape::markup(&value.to_text())
            );
        }
        self.text.push('>');
        for (name, value, schema) in children {
            self.element(name, value, schema, false);
        }
        let item_name =
            if is_root { self.schema_name(item_schema).unwrap_or("item") } else { name };
        value.items().iter().for_each(|item| self.element(item_name, item, item_schema, false));
        if !value.is_container() && !value.is_null() {
            self.text.push_str(&escape::markup(&value.to_text()));
        }
        _ = write!(self.text, "</{tag}>");
    }

    fn hint(&self, schema: Id, keyword: &str) -> &'a Json {
        let mut hints = self.schemas.subschemas(schema).map(|schema| schema.xml.get(keyword));
        hints.find(|hint| !hint.is_null()).unwrap_or(&Json::Null)
    }

    fn schema_name(&self, schema: Id) -> Option<&'a str> {
        self.schemas.subschemas(schema).find_map(|schema| schema.name.as_deref())
    }

    fn tag(&self, name: &str, schema: Id) -> String {
        let name = legal(self.hint(schema, "name").as_str().unwrap_or(name));
        match self.hint(schema, "prefix").as_str() {
            Some(prefix) => format!("{}:{name}", legal(prefix)),
            None => name,
        }
    }
}

fn legal(name: &str) -> String {
    let lead = if name.starts_with(|c: char| c.is_alphabetic() || c == '_') { "" } else { "_" };
    let rest = name
        .chars()
        .take(128)
        .map(|c| if c.is_alphanumeric() || "-.".contains(c) { c } else { '_' });
    lead.chars().chain(rest).collect()
}
