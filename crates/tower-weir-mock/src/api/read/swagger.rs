//! Bodies as Swagger 2.0 describes them.

use std::sync::Arc;

use indexmap::IndexSet;

use super::Reader;
use crate::api::{Content, Example, Location, RequestBody};
use crate::document::Node;
use crate::escape::excerpt;
use crate::json::{Json, Map, Text};
use crate::syntax::{Syntax, essence};

impl Reader {
    pub(super) fn swagger_body(&mut self, source: &Node, declared: &[Node]) -> Option<RequestBody> {
        let within = |place| {
            declared.iter().filter(move |node| node.value.get("in").as_str() == Some(place))
        };
        let mut required = within("body")
            .chain(within("formData"))
            .filter(|node| node.value.get("required").is_true());
        let (schema, usual): (_, &[_]) = match within("body").next() {
            Some(body) => (body.field("schema").unwrap_or_default(), &["application/json"]),
            None => {
                let fields = within("formData").filter_map(|node| {
                    Some((node.value.get("name").as_str()?, node.value.clone()))
                });
                let names = required.clone().map(|node| node.value.get("name").clone()).collect();
                let schema =
                    Json::object([("properties", Json::object(fields)), ("required", names)]);
                (
                    within("formData").next()?.with(&schema),
                    &["application/x-www-form-urlencoded", "multipart/form-data"],
                )
            }
        };
        let schema = Some(self.compiler.add(schema));
        let mut types = self.swagger_types(source, "consumes");
        // The description's `consumes` often says JSON even for the operations that take a form.
        let is_form = |media: &Text| matches!(Syntax::of(media), Syntax::Form | Syntax::Multipart);
        if types.is_empty() || usual.len() > 1 && !types.iter().any(is_form) {
            types.extend(usual.iter().map(|&media| Text::from(media)));
        }
        let styles = within("formData").map(|node| {
            (node.value.get("name").to_text(), self.style(&node.value, Location::Query))
        });
        let field_styles: Arc<Map<_>> = Arc::new(styles.collect());
        let content = types.iter().map(|media| Content {
            field_styles: field_styles.clone(),
            ..Content::new(media, schema, Vec::new())
        });
        Some(RequestBody { required: required.next().is_some(), content: content.collect() })
    }

    fn swagger_types(&mut self, source: &Node, keyword: &str) -> IndexSet<Text> {
        let list = source.field(keyword).or_else(|| self.main.field(keyword)).unwrap_or_default();
        let types = list.value.items().iter().take_while(|_| self.count_part());
        types.filter_map(|media| Some(excerpt(media.as_str()?).into())).collect()
    }

    pub(super) fn swagger_contents(&mut self, response: &Node, operation: &Node) -> Vec<Content> {
        let schema = response.field("schema").map(|schema| self.schema(schema));
        let examples = response.value.get("examples");
        let mut types = if schema.is_some() {
            self.swagger_types(operation, "produces")
        } else {
            IndexSet::new()
        };
        let with_examples = examples.fields().take_while(|_| self.count_part());
        types.extend(
            with_examples.map(|(media, _)| media).filter(|media| media.contains('/')).cloned(),
        );
        if types.is_empty() && schema.is_some() {
            types.insert("application/json".into());
        }
        let contents = types.iter().map(|media| {
            let example = examples.child(media).or(examples.child(essence(media)));
            let example = example.map(|example| self.documents.example(&response.with(example)));
            let examples =
                Vec::from_iter(example.map(|value| ("default".into(), Example::Value(value))));
            Content::new(media, schema, examples)
        });
        let mut contents: Vec<_> = contents.collect();
        contents.sort_by_key(|content| content.media.rank());
        contents
    }
}
