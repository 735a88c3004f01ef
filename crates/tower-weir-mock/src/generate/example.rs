//! A schema's own example, made fit to be this request's answer.

use super::{Generator, Place};
use crate::json::{Json, Map};
use crate::schema::Id;

impl Generator<'_> {
    /// The example without its `writeOnly` fields, and with the path's parameters repeated.
    pub(super) fn adapted(&mut self, example: &Json, ids: &[Id], place: Place<'_>) -> Json {
        if ids.is_empty() || !example.is_container() || self.make_room(0).is_err() {
            return example.clone();
        }
        let blend = self.blend_around(example, ids);
        if let Json::Array(items) = example {
            let inside = Place { arrays_above: place.arrays_above + 1, ..place };
            let items = items.iter().enumerate();
            return items.map(|(at, item)| self.adapted(item, &blend.item(at), inside)).collect();
        }
        let inside = Place { objects_above: place.objects_above + 1, arrays_above: 0, ..place };
        let mut fields = Map::default();
        for (name, value) in example.fields() {
            let ids = blend.field(name);
            if !self.is_write_only(&ids) {
                let repeated = self.repeated_parameter(name, &ids, &blend, place);
                let value = repeated.unwrap_or_else(|| self.adapted(value, &ids, inside));
                fields.insert(name.clone(), value);
            }
        }
        fields.into()
    }
}
