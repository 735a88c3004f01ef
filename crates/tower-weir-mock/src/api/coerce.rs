//! Parameters and form fields, which travel as text, read as the types that their schemas name.

use crate::json::{Json, Map, Text};
use crate::schema::{Direction, Id, Schemas, Types, Validator};

const MAX_DEPTH: usize = 16;

/// Fields named like `card[address][city]` or `tags[]`, as nested values. A repeat makes a list.
pub(super) fn nest<K: AsRef<str>, V: AsRef<str>>(pairs: impl Iterator<Item = (K, V)>) -> Json {
    #[derive(Default)]
    struct Branch {
        values: Vec<Json>,
        children: Map<Branch>,
    }
    fn finish(mut branch: Branch) -> Json {
        match branch.values.len() {
            1 if branch.children.is_empty() => branch.values.remove(0),
            2.. if branch.children.is_empty() => branch.values.into_iter().collect(),
            _ => branch
                .children
                .into_iter()
                .map(|(name, child)| (name, finish(child)))
                .collect::<Map>()
                .into(),
        }
    }
    let mut root = Branch::default();
    for (key, value) in pairs {
        let steps = key.as_ref().splitn(MAX_DEPTH, '[').map(|step| step.trim_end_matches(']'));
        let branch =
            steps.fold(&mut root, |branch, step| branch.children.entry(step.into()).or_default());
        branch.values.push(value.as_ref().into());
    }
    finish(root)
}

pub(super) struct Coercer<'a> {
    pub(super) schemas: &'a Schemas,
    pub(super) validator: Validator<'a>,
}

impl<'a> Coercer<'a> {
    /// The work allowed grows with the request's size, and not with the description's.
    pub(super) fn new(schemas: &'a Schemas, request_bytes: usize) -> Self {
        let max_steps = 100_000 + 4 * request_bytes;
        Self { schemas, validator: Validator::new(schemas, Direction::Request, max_steps) }
    }

    /// `raw` with each string converted to the type that its schema wants, so `"5"` may become `5`.
    pub(super) fn coerce(&mut self, raw: &Json, schema: Id) -> Json {
        let types = self.schemas.named_types(schema);
        let is_index = |name: &Text| name.bytes().all(|byte| byte.is_ascii_digit());
        match raw {
            Json::String(text) => self.text(text, schema, types),
            Json::Array(items) => self.list(items.iter(), schema),
            Json::Object(fields) if types.has(Types::ARRAY) && fields.keys().all(is_index) => {
                let items = fields.values().flat_map(Json::as_list);
                self.list(items, schema)
            }
            Json::Null | Json::Bool(_) | Json::Number(_) => raw.clone(),
            Json::Object(_) => {
                let fields = raw.fields().map(|(name, value)| {
                    let field = self.schemas.field(schema, name);
                    (name.clone(), self.coerce(value, field.unwrap_or(Id::ANYTHING)))
                });
                fields.collect::<Map>().into()
            }
        }
    }

    fn list<'v>(&mut self, items: impl Iterator<Item = &'v Json>, schema: Id) -> Json {
        let schema = self.schemas.items(schema).unwrap_or(Id::ANYTHING);
        let types = self.schemas.named_types(schema);
        items
            .map(|item| match item {
                Json::String(text) => self.scalar(text, schema, types),
                _ => self.coerce(item, schema),
            })
            .collect()
    }

    fn text(&mut self, text: &str, schema: Id, types: Types) -> Json {
        let scalar = self.scalar(text, schema, types);
        if !types.has(Types::ARRAY) || self.validator.accepts(schema, &scalar) {
            return scalar;
        }
        self.list([Json::from(text)].iter(), schema)
    }

    fn scalar(&mut self, text: &str, schema: Id, types: Types) -> Json {
        let as_text = Json::from(text);
        let wants_text = types == Types::NONE || types.has(Types::STRING);
        if wants_text && self.validator.accepts(schema, &as_text) {
            return as_text;
        }
        let parsed = (text.parse::<i64>().ok().map(Json::from))
            .or_else(|| text.to_ascii_lowercase().parse().ok().map(Json::Bool))
            .or_else(|| Json::parse(text.as_bytes()).ok().filter(|value| value.as_str().is_none()));
        let fits =
            |value: &Json| types.has(Types::of(value)) || self.validator.accepts(schema, value);
        parsed.filter(fits).unwrap_or(as_text)
    }
}
