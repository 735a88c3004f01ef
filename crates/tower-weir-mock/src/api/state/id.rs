//! The ids of items: finding an item by one, and choosing a new one.

use http::StatusCode;

use super::Exchange;
use super::shape::NATURAL_KEYS;
use super::store::{Item, Items, item_path};
use crate::api::coerce::Coercer;
use crate::escape::excerpt;
use crate::json::{Json, Text};
use crate::names::{is_one_of, normalized};
use crate::problem::Problem;
use crate::schema::Id;

const MAX_ID_ATTEMPTS: u64 = 32;

impl Exchange<'_> {
    /// The id in the path's own parameter, which follows those of the collection, or else in the body.
    pub(super) fn requested_id(
        &self,
        own_parameters: &[(&str, &str)],
        sent: &Json,
    ) -> Option<Text> {
        if let Some((_, id)) = own_parameters.first() {
            return Some(Text::from(*id));
        }
        let id = sent.get(self.id_field.as_ref()?);
        is_usable_id(id).then(|| id.to_text())
    }

    /// By its id or, where the path does not say what it takes, as in `/repos/{repo}`, by its name.
    pub(super) fn find<'i>(&self, items: &'i Items, id: &str) -> Option<&'i Item> {
        items.get(&item_path(&self.stored_path, id)).or_else(|| {
            let is_certain =
                self.id_field.as_ref().is_some_and(|field| self.collection.path_repeats(field));
            let has_name = |item: &&Item| {
                let mut fields = item.fields.iter().flat_map(Json::fields);
                fields.any(|(name, value)| {
                    is_one_of(name, &NATURAL_KEYS) && is_usable_id(value) && *value.to_text() == *id
                })
            };
            (!is_certain).then(|| items.list(&self.stored_path).find(has_name)).flatten()
        })
    }

    pub(super) fn require_free(&self, items: &Items, id: &Json) -> Result<(), Problem> {
        let path = item_path(&self.stored_path, &id.to_text());
        match items.get(&path) {
            Some(_) => Err(Problem::new(
                StatusCode::CONFLICT,
                format!("{} exists already", excerpt(&path)),
            )),
            None => Ok(()),
        }
    }

    /// The schemas of an id: as a field of the item, and as the parameter of its path.
    fn id_schemas(&self) -> [Id; 2] {
        let field = self
            .id_field
            .as_ref()
            .map(|name| self.collection.item.field(&self.api.schemas, name).schema);
        [field, self.collection.id_parameter.as_ref().map(|(_, schema)| *schema)]
            .map(|id| id.unwrap_or(Id::ANYTHING))
    }

    /// Text from a path, as the type that the item's id field has.
    pub(super) fn typed_id(&self, text: &str) -> Json {
        let typed =
            Coercer::new(&self.api.schemas, text.len()).coerce(&text.into(), self.id_schemas()[0]);
        Some(typed).filter(|id| *id.to_text() == *text).unwrap_or_else(|| text.into())
    }

    /// An unused id that both its schemas accept: a count from 1 if possible, else a generated one.
    pub(super) fn new_id(&mut self, items: &mut Items, serial: u64) -> Json {
        let schemas = self.id_schemas();
        let mut count = serial;
        while items.is_used(&item_path(&self.stored_path, &count.to_string())) {
            count = items.next_serial();
        }
        let sample = self.id_field.as_ref().map(|field| self.collection.item.sample.get(field));
        let is_text = schemas[0] == Id::ANYTHING && sample.is_some_and(|id| id.as_str().is_some());
        let counted = [Json::from(count as i64), count.to_string().into()]
            .into_iter()
            .skip(usize::from(is_text));
        let name = self.id_field.as_deref().unwrap_or("id");
        let generated = (0..MAX_ID_ATTEMPTS).map(|attempt| {
            self.renderer.generate(
                schemas[attempt as usize % 2],
                name,
                serial * MAX_ID_ATTEMPTS + attempt,
                true,
            )
        });
        let candidates = counted.chain(generated).filter(|id| {
            is_usable_id(id) && !items.is_used(&item_path(&self.stored_path, &id.to_text()))
        });
        let mut coercer = Coercer::new(&self.api.schemas, 0);
        let mut fitting_the_path = None;
        for id in candidates {
            let in_path = coercer.coerce(&Json::String(id.to_text()), schemas[1]);
            if coercer.validator.accepts(schemas[1], &in_path) {
                if coercer.validator.accepts(schemas[0], &id) {
                    return id;
                }
                fitting_the_path.get_or_insert(id);
            }
        }
        fitting_the_path.unwrap_or_else(|| (count as i64).into())
    }
}

/// Whether the value can be a segment of a path.
pub(super) fn is_usable_id(id: &Json) -> bool {
    matches!(id, Json::Number(_)) || id.as_str().is_some_and(|text| !text.is_empty())
}

/// Whether an id field is one like `name`, which the client chooses, and not one like `id`.
pub(super) fn is_natural_key(field: &str) -> bool {
    !normalized(field).ends_with("id")
}
