//! Objects and arrays.

use std::sync::Arc;

use indexmap::IndexSet;

use super::blend::{Blend, Style};
use super::{Conjunction, Draft, Generator, Place, TooLarge, words};
use crate::json::{Json, Map, Text, VALUE_WEIGHT};
use crate::schema::{Count, Direction, Id};

type Names<'a> = IndexSet<&'a Text, foldhash::fast::RandomState>;

const USUAL_ITEMS: usize = 2;
/// How often to try for an item or a key that is not there yet.
const TRIES_FOR_NEW: usize = 40;

impl Generator<'_> {
    pub(super) fn object(
        &mut self,
        blend: &Blend<'_>,
        place: Place<'_>,
    ) -> Result<Draft, TooLarge> {
        let size = blend.objects().fold(Count::ANY, |size, rules| size.and(rules.size));
        self.make_room(size.min.saturating_mul(VALUE_WEIGHT))?;
        self.grow(VALUE_WEIGHT)?;
        let required: Names<'_> = blend.required().collect();
        let declared = blend.objects().flat_map(|rules| rules.properties.keys());
        let mut names =
            Names::with_capacity_and_hasher(declared.clone().count(), Default::default());
        names.extend(declared.chain(required.iter().copied()));
        self.validator.steps += names.len() * blend.objects().count();
        let lean = place.lean || place.objects_above >= self.rich_levels;
        let tag = blend.tag().map(|(name, _)| name);

        let room = if lean { required.len() } else { names.len() };
        let mut fields = Map::with_capacity_and_hasher(room, Default::default());
        let mut valid = true;
        let mut still_required = required.len();
        for &name in &names {
            let is_required = required.contains(name);
            still_required -= usize::from(is_required);
            let count = fields.len() + still_required;
            let wanted = match blend.style() {
                _ if count >= size.max => false,
                _ if count < size.min || tag == Some(name) => true,
                Style::Full | Style::LastResort => !lean,
                Style::Some => self.rng.bool(),
                Style::Bare => false,
            };
            if is_required || wanted {
                valid &= self.add_field(&mut fields, name, is_required, blend, place)?;
            }
        }

        let is_map = blend.objects().any(|rules| {
            !rules.patterns.is_empty() || rules.additional.is_some_and(|id| id != Id::NOTHING)
        });
        let usual = if is_map && names.is_empty() && !lean { USUAL_ITEMS } else { 0 };
        let mut misses = 0;
        while fields.len() < size.nearest(usual) && misses < TRIES_FOR_NEW {
            let count = fields.len();
            let name = self.new_key(blend, count + misses)?;
            if !fields.contains_key(&name) {
                self.add_field(&mut fields, &name, false, blend, place)?;
            }
            misses += usize::from(fields.len() == count)
                * if count < size.min { 1 } else { TRIES_FOR_NEW / 2 };
        }
        Ok(Draft { valid: valid && size.contains(fields.len()), value: fields.into() })
    }

    /// Returns whether the object is still valid.
    fn add_field(
        &mut self,
        fields: &mut Map,
        name: &Text,
        required: bool,
        blend: &Blend<'_>,
        object: Place<'_>,
    ) -> Result<bool, TooLarge> {
        let ids: Conjunction = blend.objects().flat_map(|rules| rules.field(name)).collect();
        let withheld = ids.iter().any(|&id| self.schemas.is_withheld(id, Direction::Response));
        if withheld || !required && (ids.contains(&Id::NOTHING) || self.repeats(&ids) > 0) {
            return Ok(true);
        }
        let weight_before = self.weight;
        let place = Place {
            name,
            owner: blend.name().map_or(object.name, |name| name),
            objects_above: object.objects_above + 1,
            arrays_above: 0,
            ..object
        };
        let known = self.known_values(name, blend, object);
        let draft = match known.into_iter().find(|value| self.accepts(&ids, value)) {
            Some(value) => self.finished(value, true)?,
            None => self.value(&ids, place)?,
        };
        if !draft.valid && !required {
            self.weight = weight_before;
            return Ok(true);
        }
        self.grow(name.len())?;
        fields.insert(name.clone(), draft.value);
        Ok(draft.valid)
    }

    /// What the field should hold, going by the discriminator or by the request's path.
    fn known_values(&self, name: &str, blend: &Blend<'_>, object: Place<'_>) -> Vec<Json> {
        if let Some((_, tag)) = blend.tag().filter(|(field, _)| ***field == *name) {
            return vec![Json::String(tag.clone())];
        }
        self.path_values(name, blend, object)
    }

    /// The spellings of the path parameter that the field repeats, if any.
    pub(super) fn path_values(
        &self,
        name: &str,
        blend: &Blend<'_>,
        object: Place<'_>,
    ) -> Vec<Json> {
        let parameters = if object.objects_above == 0 { self.wish.parameters } else { &[] };
        let has_own_field = |parameter: &str| {
            blend
                .objects()
                .flat_map(|rules| rules.properties.keys())
                .any(|field| words::same_name(parameter, field))
        };
        // What ends the path identifies the one thing asked for, and not the things in a list.
        let identity =
            || parameters.last().filter(|(parameter, _)| name == "id" && !has_own_field(parameter));
        let parameter = match name {
            "id" if !self.wish.ends_in_parameter || object.arrays_above > 0 => None,
            _ => parameters
                .iter()
                .rfind(|(parameter, _)| words::same_name(parameter, name))
                .or_else(identity),
        };
        let spellings = |(_, text): &(&str, &str)| {
            [Some(Json::from(*text)), text.parse::<i64>().ok().map(Json::from)]
        };
        parameter.into_iter().flat_map(spellings).flatten().collect()
    }

    fn new_key(&mut self, blend: &Blend<'_>, index: usize) -> Result<Text, TooLarge> {
        if let Some(names) = blend.objects().find_map(|rules| rules.names) {
            let place = Place { name: "key", fresh: true, ..Place::default() };
            let key = self.value(&[names], place)?.value;
            if let Json::String(key) = key {
                return Ok(key);
            }
        }
        if let Some((pattern, _)) = blend.objects().flat_map(|rules| &rules.patterns).next() {
            self.make_room(pattern.shortest())?;
            let (key, steps) = pattern.sample(6, true, &mut self.rng);
            self.validator.steps += steps;
            return Ok(key.into());
        }
        Ok(words::key(index).into())
    }

    /// Makes an object fail the other branches of a `oneOf` that accept anything they do not
    /// mention, by giving one of their fields a value that they forbid.
    pub(super) fn set_apart(&mut self, ids: &[Id], blend: &Blend<'_>, value: &mut Json) -> bool {
        let schemas = self.schemas;
        for &rival in &blend.rivals {
            let rules = schemas.family(rival).filter_map(|schema| schema.object.as_ref());
            let spoilers = rules.flat_map(|rules| &rules.properties).flat_map(|(name, &id)| {
                [Json::Null, Json::Bool(false), Json::from("")].map(|spoiler| (name, id, spoiler))
            });
            if !self.validator.accepts(rival, value) {
                continue;
            }
            let Json::Object(fields) = value else { return false };
            let mut spoilers = spoilers.filter(|(name, ..)| {
                !fields.contains_key(*name)
                    && blend.objects().all(|rules| !rules.properties.contains_key(*name))
            });
            let Some((name, _, spoiler)) =
                spoilers.find(|(_, id, spoiler)| !self.validator.accepts(*id, spoiler))
            else {
                return false;
            };
            Arc::make_mut(fields).insert(name.clone(), spoiler);
        }
        self.accepts(ids, value)
    }

    pub(super) fn array(&mut self, blend: &Blend<'_>, place: Place<'_>) -> Result<Draft, TooLarge> {
        let mut length = blend.arrays().fold(Count::ANY, |length, rules| length.and(rules.length));
        let contained = blend.arrays().filter_map(|rules| rules.contains);
        let tuple = blend.arrays().map(|rules| rules.prefix.len()).max().unwrap_or(0);
        if let Some(most) = contained.clone().map(|(_, count)| count.min).max() {
            length.min = length.min.max(length.nearest(most.saturating_add(tuple)));
        }
        self.make_room(length.min.saturating_mul(VALUE_WEIGHT))?;
        self.grow(VALUE_WEIGHT)?;
        let is_typed = blend.arrays().any(|rules| rules.items.is_some_and(|id| id != Id::ANYTHING));
        let usual = match () {
            () if place.lean || blend.style() == Style::Bare => 0,
            () if tuple > 0 || !is_typed => tuple,
            () if place.arrays_above > 2 => 1,
            () if self.wish.varied => self.rng.usize(1..=2 * USUAL_ITEMS - 1),
            () => USUAL_ITEMS,
        };
        let unique = blend.arrays().any(|rules| rules.unique);

        let mut items = Vec::new();
        let mut seen = foldhash::HashSet::default();
        let mut valid = true;
        for index in 0..length.nearest(usual) {
            let required = index < length.min;
            let wanted = contained
                .clone()
                .filter(|(_, count)| (tuple..tuple.saturating_add(count.min)).contains(&index));
            let own = blend.arrays().filter_map(|rules| rules.item(index));
            let ids: Conjunction = own.chain(wanted.map(|(id, _)| id)).collect();
            let mut place = Place { arrays_above: place.arrays_above + 1, ..place };
            let weight_before = self.weight;
            let mut draft = self.value(&ids, place)?;
            // The same item twice looks wrong even where it is allowed.
            let tries =
                if unique && required { TRIES_FOR_NEW } else { usize::from(index < USUAL_ITEMS) };
            for _ in 0..tries {
                if !seen.contains(&draft.value) {
                    break;
                }
                (place.fresh, place.distinct) = (true, place.distinct || unique && required);
                self.weight = weight_before;
                draft = self.value(&ids, place)?;
            }
            let is_new = seen.insert(draft.value.clone());
            if !required && !(draft.valid && (is_new || index < tuple && !unique)) {
                self.weight = weight_before;
                break;
            }
            valid &= draft.valid && (is_new || !unique);
            items.push(draft.value);
        }
        Ok(Draft { valid: valid && length.contains(items.len()), value: Json::Array(items.into()) })
    }
}
