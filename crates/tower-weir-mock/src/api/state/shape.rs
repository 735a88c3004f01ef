//! Where a body keeps its item, its list and its id.
//!
//! APIs wrap these in *envelopes* of their own, such as `{"data": {...}}` or
//! `{"pets": [...], "total": 2}`, which only the names of the fields give away.

use indexmap::IndexSet;

use super::collection::{Collection, stem};
use crate::api::{Content, Example};
use crate::json::{Json, Text};
use crate::names::{is_one_of, normalized};
use crate::schema::{Direction, Id, Schemas, Types};

const MAX_ENVELOPE_DEPTH: usize = 3;
const ENVELOPE_NAMES: [&str; 17] = [
    "data",
    "result",
    "results",
    "item",
    "items",
    "value",
    "values",
    "content",
    "entries",
    "records",
    "resource",
    "resources",
    "elements",
    "list",
    "response",
    "payload",
    "embedded",
];
/// Lists that an envelope may have beside the one that was asked for.
const SIDE_LISTS: [&str; 5] = ["errors", "included", "links", "messages", "warnings"];
const ID_NAMES: [&str; 6] = ["id", "uuid", "guid", "uid", "gid", "sid"];
/// Fields that often identify an item, but are the client's to choose.
pub(super) const NATURAL_KEYS: [&str; 8] =
    ["key", "slug", "code", "number", "username", "login", "label", "name"];

/// What is known of a value: its schema, and a sample for descriptions that give only examples.
#[derive(Clone)]
pub(super) struct Shape {
    pub(super) schema: Id,
    pub(super) sample: Json,
}

/// The names of the fields that lead from a body to a value inside it.
pub(super) type FieldPath = Vec<Text>;

impl Default for Shape {
    fn default() -> Self {
        Self { schema: Id::ANYTHING, sample: Json::Null }
    }
}

impl Shape {
    pub(super) fn of(content: &Content) -> Self {
        let sample = match content.examples.first() {
            Some((_, Example::Value(value))) => value.clone(),
            Some((_, Example::File(_))) | None => Json::Null,
        };
        Self { schema: content.schema.unwrap_or(Id::ANYTHING), sample }
    }

    /// The fields that the schema declares or, if it declares none, those of the sample.
    pub(super) fn names(&self, schemas: &Schemas) -> IndexSet<Text> {
        let declared: IndexSet<_> =
            schemas.properties(self.schema).map(|(name, _)| name.clone()).collect();
        if declared.is_empty() {
            self.sample.fields().map(|(name, _)| name.clone()).collect()
        } else {
            declared
        }
    }

    pub(super) fn writable_names(&self, schemas: &Schemas) -> impl Iterator<Item = Text> + use<> {
        let mut names = self.names(schemas);
        names.retain(|name| !self.is_read_only(schemas, name));
        names.into_iter()
    }

    pub(super) fn is_read_only(&self, schemas: &Schemas, name: &str) -> bool {
        schemas.is_omitted(self.field(schemas, name).schema, Direction::Request)
    }

    pub(super) fn field(&self, schemas: &Schemas, name: &str) -> Self {
        Self {
            schema: schemas.field(self.schema, name).unwrap_or(Id::ANYTHING),
            sample: self.sample.get(name).clone(),
        }
    }

    fn is(&self, schemas: &Schemas, types: Types) -> bool {
        match schemas.named_types(self.schema) {
            Types::NONE => types.has(Types::of(&self.sample)),
            named => named.has(types),
        }
    }

    fn fields_of_type(&self, schemas: &Schemas, types: Types) -> Vec<(Text, Self)> {
        let fields = self.names(schemas).into_iter().map(|name| {
            let field = self.field(schemas, &name);
            (name, field)
        });
        fields.filter(|(_, field)| field.is(schemas, types)).collect()
    }

    /// The field that the item's path repeats: `id` for `/pets/{petId}`, `number` for
    /// `/issues/{issue_number}`. Failing that, one that is called like an id.
    pub(super) fn id_field(&self, schemas: &Schemas, collection: &Collection) -> Option<Text> {
        let mut names = self.names(schemas);
        names.retain(|name| !self.field(schemas, name).is(schemas, Types::OBJECT | Types::ARRAY));
        let named_like_id = || {
            let own_id = |name: &&Text| {
                normalized(name).strip_suffix("id").is_some_and(|rest| collection.is_called(rest))
            };
            ID_NAMES
                .iter()
                .find_map(|id| names.iter().find(|name| is_one_of(name, &[id])))
                .or_else(|| names.iter().find(own_id))
        };
        let in_path =
            names.iter().filter(|name| collection.path_repeats(name)).max_by_key(|name| name.len());
        // `remote_name` for `/mirrors/{name}`, and `domain` for `/domains/{domain_name}`. But never
        // `owner_id` for `/pets/{id}`, or `comment` for `/comments/{comment_id}`.
        let named_like_parameter = || {
            let parameter = normalized(&collection.id_parameter.as_ref()?.0);
            let is_alike = |name: &str| {
                name.ends_with(&parameter)
                    || parameter.starts_with(name) && collection.is_called(name)
            };
            names.iter().find(|name| !parameter.ends_with("id") && is_alike(&normalized(name)))
        };
        in_path.or_else(named_like_id).or_else(named_like_parameter).cloned()
    }

    /// The item in a response that holds one.
    pub(super) fn find_item(
        &self,
        schemas: &Schemas,
        collection: &Collection,
    ) -> (FieldPath, Self) {
        let mut path = FieldPath::new();
        let mut shape = self.clone();
        while path.len() < MAX_ENVELOPE_DEPTH && shape.id_field(schemas, collection).is_none() {
            let mut objects = shape.fields_of_type(schemas, Types::OBJECT);
            let is_alone = shape.names(schemas).len() == 1;
            let has_id = |field: &Self| field.id_field(schemas, collection).is_some();
            let has_one_object = objects.len() == 1;
            objects.retain(|(name, field)| {
                is_alone
                    || collection.is_called(name)
                    || has_id(field) && (has_one_object || is_one_of(name, &ENVELOPE_NAMES))
            });
            let Some((name, field)) = objects.into_iter().next() else { break };
            path.push(name);
            shape = field;
        }
        (path, shape)
    }

    /// Some APIs answer with a list even for one item, as in `{"data": [{"id": 1}]}`. If this
    /// response does, where that list is and the shape of its entries.
    pub(super) fn find_item_list(
        &self,
        schemas: &Schemas,
        collection: &Collection,
    ) -> Option<(FieldPath, Self)> {
        if self.find_item(schemas, collection).1.id_field(schemas, collection).is_some() {
            return None;
        }
        self.find_list(schemas, collection).filter(|(path, entry)| {
            path.last().is_none_or(|name| collection.is_envelope(name))
                && entry.id_field(schemas, collection).is_some()
        })
    }

    /// The item, or the list of items, in a request. A field that items have themselves is
    /// never taken for an envelope.
    pub(super) fn unwrap_request(self, schemas: &Schemas, collection: &Collection) -> Self {
        let own_names = collection.item.names(schemas);
        let is_alone = self.names(schemas).len() == 1;
        let mut fields = self.fields_of_type(schemas, Types::OBJECT | Types::ARRAY);
        fields.retain(|(name, _)| !own_names.is_empty() && !own_names.contains(name));
        let envelope = fields.into_iter().find(|(name, field)| {
            if field.is(schemas, Types::ARRAY) {
                is_alone && collection.is_envelope(name)
            } else {
                is_alone || collection.is_envelope(name)
            }
        });
        envelope.map_or(self, |(_, item)| item)
    }

    /// The shape of its entries if it is a list, or else itself.
    pub(super) fn entry(&self, schemas: &Schemas) -> Self {
        if !self.is(schemas, Types::ARRAY) {
            return self.clone();
        }
        let schema = schemas.items(self.schema).unwrap_or(Id::ANYTHING);
        Self { schema, sample: self.sample.items().first().cloned().unwrap_or_default() }
    }

    /// Where the list is in a response that holds one, and the shape of its entries.
    pub(super) fn find_list(
        &self,
        schemas: &Schemas,
        collection: &Collection,
    ) -> Option<(FieldPath, Self)> {
        let mut path = FieldPath::new();
        let mut shape = self.clone();
        while !shape.is(schemas, Types::ARRAY) {
            let mut fields = shape.fields_of_type(schemas, Types::ARRAY | Types::OBJECT);
            fields.retain(|(name, _)| {
                !is_one_of(name, &SIDE_LISTS) && path.len() < MAX_ENVELOPE_DEPTH
            });
            let (name, field) = fields.into_iter().min_by_key(|(name, field)| {
                (!collection.is_envelope(name), !field.is(schemas, Types::ARRAY))
            })?;
            path.push(name);
            shape = field;
        }
        Some((path, shape.entry(schemas)))
    }
}

impl Collection {
    /// Whether the name is the collection's own, singular or plural, as `ssh_key` is for `/keys`.
    fn is_called(&self, name: &str) -> bool {
        let name = stem(name);
        !name.is_empty()
            && !self.noun.is_empty()
            && (name.ends_with(&self.noun) || self.noun.ends_with(&name))
    }

    fn is_envelope(&self, name: &str) -> bool {
        is_one_of(name, &ENVELOPE_NAMES) || self.is_called(name)
    }

    /// Whether the last parameter of an item's path is named after this field.
    pub(super) fn path_repeats(&self, field: &str) -> bool {
        let field = normalized(field);
        let is_key = is_one_of(&field, &ID_NAMES) || is_one_of(&field, &NATURAL_KEYS);
        self.id_parameter.as_ref().is_some_and(|(parameter, _)| {
            let parameter = normalized(parameter);
            parameter == field || is_key && parameter.ends_with(&field)
        })
    }
}
