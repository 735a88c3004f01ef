//! A stored item, fitted to the schema of a response.
//!
//! Requests and responses seldom share a schema. So a valid value is generated first, and the
//! stored fields are laid over it wherever the schema accepts them.

use super::collection::Collection;
use super::shape::Shape;
use crate::generate::{GenerationContext, generate};
use crate::json::{Json, Map, Number};
use crate::names::same_name;
use crate::schema::{Direction, Id, Schemas, Validator};

/// Each attempt draws other branches of the schema's `oneOf`s, in search of the one that was sent.
const ATTEMPTS: u64 = 8;
/// For one item, on top of a few for each of its bytes. Past that, the validator accepts anything.
const MAX_STEPS: usize = 100_000;

pub(super) struct Renderer<'a> {
    pub(super) schemas: &'a Schemas,
    collection: &'a Collection,
    /// Those of the collection's path, which fields of the same name repeat.
    parameters: &'a [(&'a str, &'a str)],
    validator: Validator<'a>,
}

impl<'a> Renderer<'a> {
    pub(super) fn new(
        schemas: &'a Schemas,
        collection: &'a Collection,
        parameters: &'a [(&'a str, &'a str)],
    ) -> Self {
        Self {
            schemas,
            collection,
            parameters,
            validator: Validator::new(schemas, Direction::Response, MAX_STEPS),
        }
    }

    pub(super) fn accepts(&mut self, schema: Id, value: &Json) -> bool {
        self.validator.accepts(schema, value)
    }

    pub(super) fn generate(&self, schema: Id, name: &str, seed: u64, varied: bool) -> Json {
        let context = GenerationContext {
            seed,
            varied,
            name,
            parameters: self.parameters,
            ends_in_parameter: false,
        };
        generate(self.schemas, schema, &context).unwrap_or_default()
    }

    /// `fields` as a value of this shape. `id` goes in the shape's own id field.
    pub(super) fn item(&mut self, shape: &Shape, fields: &Json, id: &Json, seed: u64) -> Json {
        let max_steps = MAX_STEPS + 4 * fields.size();
        self.validator = Validator::new(self.schemas, Direction::Response, max_steps);
        let mut fields = fields.clone();
        if let Some(name) = shape.id_field(self.schemas, self.collection) {
            fields.set(&[name], id.clone());
        }
        let rendered = (0..ATTEMPTS).find_map(|attempt| {
            let base = self.base(shape, &fields, seed, attempt);
            let own = self.overlay_fields(&base, &fields, shape.schema);
            [union(&base, &own), own].into_iter().find(|value| self.accepts(shape.schema, value))
        });
        rendered.unwrap_or_else(|| {
            // A list of bare ids or names, or else fields that conflict: keep each that fits.
            let mut value = self.base(shape, &fields, seed, 0);
            if value.as_object().is_none() {
                return self.overlay(&value, id, shape.schema).unwrap_or(value);
            }
            for (name, field) in self.overlay_fields(&value, &fields, shape.schema).fields() {
                let with_field = union(&value, &Json::object([(&**name, field.clone())]));
                if self.accepts(shape.schema, &with_field) {
                    value = with_field;
                }
            }
            value
        })
    }

    /// A generated value, without what the client could have sent and did not.
    fn base(&mut self, shape: &Shape, sent: &Json, seed: u64, attempt: u64) -> Json {
        let schemas = self.schemas;
        let is_described = schemas.properties(shape.schema).next().is_some();
        let value = match shape.sample {
            Json::Object(_) if !is_described => shape.sample.clone(),
            _ => self.generate(shape.schema, "", seed ^ (attempt << 32), attempt > 0),
        };
        let Json::Object(fields) = value else { return value };
        let kept = fields.iter().filter_map(|(name, value)| {
            let repeats_path =
                self.parameters.iter().any(|(parameter, _)| same_name(parameter, name));
            if !self.collection.writable.contains(name) || repeats_path {
                return Some((name.clone(), value.clone()));
            }
            let field = shape.field(schemas, name).schema;
            let is_required =
                schemas.objects(shape.schema).any(|rules| rules.required.contains(name));
            let defaults = schemas.subschemas(field).map(|schema| schema.default.clone());
            let mut stand_ins: Vec<_> = defaults.filter(|default| !default.is_null()).collect();
            if is_required && sent.get(name).is_null() {
                stand_ins.extend([Json::Null, Json::from_iter([])]);
            }
            let stand_in = stand_ins.into_iter().find(|stand_in| self.accepts(field, stand_in));
            let is_needed = is_required || !sent.get(name).is_null();
            Some((name.clone(), stand_in.or_else(|| is_needed.then(|| value.clone()))?))
        });
        kept.collect::<Map>().into()
    }

    /// As much of `value` as the schema accepts, completed from `base` only where it must be.
    fn overlay(&mut self, base: &Json, value: &Json, schema: Id) -> Option<Json> {
        let candidates = match value {
            Json::Object(_) => {
                let own = self.overlay_fields(base, value, schema);
                vec![own.clone(), union(base, &own)]
            }
            Json::Array(items) => {
                let item_schema = self.schemas.items(schema).unwrap_or(Id::ANYTHING);
                let base = base.items().first().unwrap_or(&Json::Null);
                let fitted: Option<Json> =
                    items.iter().map(|item| self.overlay(base, item, item_schema)).collect();
                fitted.into_iter().chain([value.clone()]).collect()
            }
            // An id may be a number in one schema and text in another.
            Json::String(text) => {
                [value.clone()].into_iter().chain(Number::parse(text).map(Json::Number)).collect()
            }
            Json::Number(_) => vec![value.clone(), Json::String(value.to_text())],
            Json::Null | Json::Bool(_) => vec![value.clone()],
        };
        candidates.into_iter().find(|candidate| self.accepts(schema, candidate))
    }

    /// The fields of `object` that the schema has a place for. A `writeOnly` one has none, and
    /// neither has a password that only the request's schema declares.
    fn overlay_fields(&mut self, base: &Json, object: &Json, schema: Id) -> Json {
        let schemas = self.schemas;
        let is_free_form = schemas.properties(schema).next().is_none();
        let fields = object.fields().filter_map(|(name, value)| {
            let declared: Vec<_> =
                schemas.objects(schema).flat_map(|rules| rules.field(name)).collect();
            if declared.iter().any(|&field| schemas.is_omitted(field, Direction::Response)) {
                return None;
            }
            let anything = (is_free_form && declared.is_empty()).then_some(Id::ANYTHING);
            let fitted = declared
                .into_iter()
                .chain(anything)
                .find_map(|field| self.overlay(base.get(name), value, field));
            Some((name.clone(), fitted?))
        });
        fields.collect::<Map>().into()
    }
}

/// The fields of both objects. Where both have one, that of `upper`.
pub(super) fn union(lower: &Json, upper: &Json) -> Json {
    let fields = lower.fields().chain(upper.fields());
    fields.map(|(name, value)| (name.clone(), value.clone())).collect::<Map>().into()
}
