//! A schema's own example, made fit to be this request's answer.

use super::blend::Blend;
use super::{Conjunction, Generator, Place};
use crate::json::{Json, Map};
use crate::schema::{Direction, Id};

impl Generator<'_> {
    /// The example without its `writeOnly` fields, and with the path's parameters repeated.
    pub(super) fn adapted(&mut self, example: &Json, blend: &Blend<'_>, place: Place<'_>) -> Json {
        match example {
            Json::Object(fields) => {
                let inside =
                    Place { objects_above: place.objects_above + 1, arrays_above: 0, ..place };
                let fields = fields.iter().filter_map(|(name, value)| {
                    let ids: Conjunction =
                        blend.objects().flat_map(|rules| rules.field(name)).collect();
                    if ids.iter().any(|&id| self.schemas.is_withheld(id, Direction::Response)) {
                        return None;
                    }
                    let mut repeated = self.path_values(name, blend, place).into_iter();
                    let repeated = repeated.find(|value| self.accepts(&ids, value));
                    Some((
                        name.clone(),
                        repeated.unwrap_or_else(|| self.adapted_part(value, &ids, inside)),
                    ))
                });
                fields.collect::<Map>().into()
            }
            Json::Array(items) => {
                let inside = Place { arrays_above: place.arrays_above + 1, ..place };
                let items = items.iter().enumerate().map(|(index, item)| {
                    let ids: Conjunction =
                        blend.arrays().filter_map(|rules| rules.item(index)).collect();
                    self.adapted_part(item, &ids, inside)
                });
                items.collect()
            }
            _ => example.clone(),
        }
    }

    fn adapted_part(&mut self, part: &Json, ids: &[Id], place: Place<'_>) -> Json {
        if ids.is_empty() || !part.is_container() || self.make_room(0).is_err() {
            return part.clone();
        }
        let blend = self.blend(ids, place, 0);
        self.adapted(part, &blend, place)
    }
}
