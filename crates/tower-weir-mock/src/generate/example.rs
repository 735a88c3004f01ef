//! A schema's own example, made fit to be this request's answer.

use super::{Generator, Position};
use crate::json::{Json, Map};
use crate::schema::Id;

impl Generator<'_> {
    /// The example without its `writeOnly` fields, and with the path's parameters repeated.
    pub(super) fn adapted(&mut self, example: &Json, ids: &[Id], position: Position<'_>) -> Json {
        if ids.is_empty() || !example.is_container() || self.check_limits(0).is_err() {
            return example.clone();
        }
        let merged = self.merge_for_value(example, ids);
        if let Json::Array(items) = example {
            let inside = Position { arrays_above: position.arrays_above + 1, ..position };
            let items = items.iter().enumerate();
            return items.map(|(at, item)| self.adapted(item, &merged.item(at), inside)).collect();
        }
        let inside =
            Position { objects_above: position.objects_above + 1, arrays_above: 0, ..position };
        let mut fields = Map::default();
        for (name, value) in example.fields() {
            let ids = merged.field(name);
            if !self.is_write_only(&ids) {
                let repeated = self.repeated_parameter(name, &ids, &merged, position);
                let value = repeated.unwrap_or_else(|| self.adapted(value, &ids, inside));
                fields.insert(name.clone(), value);
            }
        }
        fields.into()
    }
}
