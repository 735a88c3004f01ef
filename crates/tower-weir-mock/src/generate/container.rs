//! Objects and arrays.

use std::sync::Arc;

use indexmap::IndexMap;

use super::blend::{Blend, Style};
use super::{Draft, Generator, Place, TooLarge, words};
use crate::json::{Json, Map, Text, VALUE_WEIGHT};
use crate::schema::{Count, Id};

/// An object's fields, and whether each is required.
type Names<'a> = IndexMap<&'a Text, bool, foldhash::fast::RandomState>;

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
        let declared = blend.objects().map(|rules| rules.properties.len()).sum();
        let mut names = Names::with_capacity_and_hasher(declared, Default::default());
        for rules in blend.objects() {
            names.extend(rules.properties.keys().map(|name| (name, false)));
        }
        names.extend(blend.required().map(|name| (name, true)));
        self.validator.steps += names.len() * blend.objects().count();
        let lean = place.lean || place.objects_above >= self.rich_levels;
        let tag = blend.tag().map(|(name, _)| name);

        let mut still_required = names.values().filter(|&&is_required| is_required).count();
        let room = if lean { still_required } else { names.len() };
        let mut fields = Map::with_capacity_and_hasher(room, Default::default());
        let mut valid = true;
        for (&name, &is_required) in &names {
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
        let ids = blend.field(name);
        let is_unfit = || ids.contains(&Id::NOTHING) || self.repeats(&ids) > 0;
        if self.is_write_only(&ids) || !required && is_unfit() {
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
        let known = match blend.tag().filter(|(field, _)| *field == name) {
            Some((_, tag)) => Some(Json::String(tag.clone())).filter(|tag| self.accepts(&ids, tag)),
            None => self.repeated_parameter(name, &ids, blend, object),
        };
        let draft = match known {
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

    /// The path parameter that the field repeats, as text or as a number, if `ids` take it.
    pub(super) fn repeated_parameter(
        &mut self,
        name: &str,
        ids: &[Id],
        blend: &Blend<'_>,
        object: Place<'_>,
    ) -> Option<Json> {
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
        let &(_, text) = parameter?;
        let spellings = [Some(Json::from(text)), text.parse::<i64>().ok().map(Json::from)];
        spellings.into_iter().flatten().find(|value| self.accepts(ids, value))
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
            let (key, steps) = pattern.sample(6, 0, &mut self.rng);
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
            let properties = schemas.objects(rival).flat_map(|rules| &rules.properties);
            let spoilers = properties.flat_map(|(name, &id)| {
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
        let usual = if place.lean || blend.style() == Style::Bare {
            0
        } else if tuple > 0 || !is_typed {
            tuple
        } else if place.arrays_above > 2 {
            1
        } else if self.wish.varied {
            self.rng.usize(1..2 * USUAL_ITEMS)
        } else {
            USUAL_ITEMS
        };
        let unique = blend.arrays().any(|rules| rules.unique);

        let mut items = Items { unique, ..Items::default() };
        let mut valid = true;
        for index in 0..length.nearest(usual) {
            let required = index < length.min;
            let wanted = contained
                .clone()
                .filter(|(_, count)| (tuple..tuple.saturating_add(count.min)).contains(&index));
            let mut ids = blend.item(index);
            ids.extend(wanted.map(|(id, _)| id));
            let mut place = Place { arrays_above: place.arrays_above + 1, ..place };
            let weight_before = self.weight;
            let mut draft = self.value(&ids, place)?;
            // The same item twice looks wrong even where it is allowed.
            let tries =
                if unique && required { TRIES_FOR_NEW } else { usize::from(index < USUAL_ITEMS) };
            for _ in 0..tries {
                if items.is_new(&draft.value) {
                    break;
                }
                (place.fresh, place.distinct) = (true, place.distinct || unique && required);
                self.weight = weight_before;
                draft = self.value(&ids, place)?;
            }
            let is_new = items.is_new(&draft.value);
            if !required && !(draft.valid && (is_new || index < tuple && !unique)) {
                self.weight = weight_before;
                break;
            }
            valid &= draft.valid && (is_new || !unique);
            items.push(draft.value);
        }
        valid &= length.contains(items.list.len());
        Ok(Draft { valid, value: Json::Array(items.list.into()) })
    }
}

/// An array so far.
#[derive(Default)]
struct Items {
    list: Vec<Json>,
    unique: bool,
    /// Filled only if items must be unique, as hashing an object is costly.
    seen: foldhash::HashSet<Json>,
}

impl Items {
    /// Where repeats are allowed, only the first items count.
    fn is_new(&self, item: &Json) -> bool {
        if self.unique {
            !self.seen.contains(item)
        } else {
            self.list.iter().take(USUAL_ITEMS).all(|earlier| earlier != item)
        }
    }

    fn push(&mut self, item: Json) {
        if self.unique {
            self.seen.insert(item.clone());
        }
        self.list.push(item);
    }
}
