//! Objects and arrays.

use std::sync::Arc;

use indexmap::IndexMap;

use super::merge::{Merged, Strategy};
use super::{Candidate, Generator, Position, TooLarge, words};
use crate::json::{Json, Map, Number, Text, VALUE_OVERHEAD};
use crate::names::same_name;
use crate::schema::{Id, LengthRange};

/// An object's fields, and whether each is required.
type Names<'a> = IndexMap<&'a Text, bool, foldhash::fast::RandomState>;

const USUAL_ITEMS: usize = 2;
/// How often to try for an item or a key that is not there yet.
const TRIES_FOR_NEW: usize = 40;

impl Generator<'_> {
    pub(super) fn object(
        &mut self,
        merged: &Merged<'_>,
        position: Position<'_>,
    ) -> Result<Candidate, TooLarge> {
        let size = merged.objects().fold(LengthRange::ANY, |size, rules| size.and(rules.size));
        self.check_limits(size.min.saturating_mul(VALUE_OVERHEAD))?;
        self.grow(VALUE_OVERHEAD)?;
        let declared = merged.objects().map(|rules| rules.properties.len()).sum();
        let mut names = Names::with_capacity_and_hasher(declared, Default::default());
        for rules in merged.objects() {
            names.extend(rules.properties.keys().map(|name| (name, false)));
        }
        names.extend(merged.required().map(|name| (name, true)));
        self.validator.steps += names.len() * merged.objects().count();
        let required_only = position.required_only || position.objects_above >= self.optional_depth;
        let tag = merged.tag().map(|(name, _)| name);

        let mut still_required = names.values().filter(|&&is_required| is_required).count();
        let room = if required_only { still_required } else { names.len() };
        let mut fields = Map::with_capacity_and_hasher(room, Default::default());
        let mut valid = true;
        for (&name, &is_required) in &names {
            still_required -= usize::from(is_required);
            let count = fields.len() + still_required;
            let wanted = match merged.strategy() {
                _ if count >= size.max => false,
                _ if count < size.min || tag == Some(name) => true,
                Strategy::Full | Strategy::LastResort => !required_only,
                Strategy::Some => self.rng.bool(),
                Strategy::Bare => false,
            };
            if is_required || wanted {
                valid &= self.add_field(&mut fields, name, is_required, merged, position)?;
            }
        }

        let is_map = merged.objects().any(|rules| {
            !rules.patterns.is_empty() || rules.additional.is_some_and(|id| id != Id::NOTHING)
        });
        let usual = if is_map && names.is_empty() && !required_only { USUAL_ITEMS } else { 0 };
        let mut misses = 0;
        while fields.len() < size.nearest(usual) && misses < TRIES_FOR_NEW {
            let count = fields.len();
            let name = self.new_key(merged, count + misses)?;
            if !fields.contains_key(&name) {
                self.add_field(&mut fields, &name, false, merged, position)?;
            }
            misses += usize::from(fields.len() == count)
                * if count < size.min { 1 } else { TRIES_FOR_NEW / 2 };
        }
        Ok(Candidate { valid: valid && size.contains(fields.len()), value: fields.into() })
    }

    /// Returns whether the object is still valid.
    fn add_field(
        &mut self,
        fields: &mut Map,
        name: &Text,
        required: bool,
        merged: &Merged<'_>,
        object: Position<'_>,
    ) -> Result<bool, TooLarge> {
        let ids = merged.field(name);
        let is_unfit = || ids.contains(&Id::NOTHING) || self.repeats(&ids) > 0;
        if self.is_write_only(&ids) || !required && is_unfit() {
            return Ok(true);
        }
        let size_before = self.size;
        let position = Position {
            name,
            owner: merged.name().map_or(object.name, |name| name),
            objects_above: object.objects_above + 1,
            arrays_above: 0,
            ..object
        };
        let known = match merged.tag().filter(|(field, _)| *field == name) {
            Some((_, tag)) => Some(Json::String(tag.clone())).filter(|tag| self.accepts(&ids, tag)),
            None => self.repeated_parameter(name, &ids, merged, object),
        };
        let candidate = match known {
            Some(value) => self.finished(value, true)?,
            None => self.value(&ids, position)?,
        };
        if !candidate.valid && !required {
            self.size = size_before;
            return Ok(true);
        }
        self.grow(name.len())?;
        fields.insert(name.clone(), candidate.value);
        Ok(candidate.valid)
    }

    /// The path parameter that the field repeats, as text or as a number, if `ids` take it.
    pub(super) fn repeated_parameter(
        &mut self,
        name: &str,
        ids: &[Id],
        merged: &Merged<'_>,
        object: Position<'_>,
    ) -> Option<Json> {
        let parameters = if object.objects_above == 0 { self.context.parameters } else { &[] };
        let has_own_field = |parameter: &str| {
            merged
                .objects()
                .flat_map(|rules| rules.properties.keys())
                .any(|field| same_name(parameter, field))
        };
        // What ends the path identifies the one thing asked for, and not the things in a list.
        let identity =
            || parameters.last().filter(|(parameter, _)| name == "id" && !has_own_field(parameter));
        let parameter = match name {
            "id" if !self.context.ends_in_parameter || object.arrays_above > 0 => None,
            _ => parameters
                .iter()
                .rfind(|(parameter, _)| same_name(parameter, name))
                .or_else(identity),
        };
        let &(_, text) = parameter?;
        let spellings = [Some(Json::from(text)), Number::parse(text).map(Json::Number)];
        spellings.into_iter().flatten().find(|value| self.accepts(ids, value))
    }

    fn new_key(&mut self, merged: &Merged<'_>, index: usize) -> Result<Text, TooLarge> {
        if let Some(names) = merged.objects().find_map(|rules| rules.names) {
            let position = Position { name: "key", skip_examples: true, ..Position::default() };
            let key = self.value(&[names], position)?.value;
            if let Json::String(key) = key {
                return Ok(key);
            }
        }
        if let Some((pattern, _)) = merged.objects().flat_map(|rules| &rules.patterns).next() {
            self.check_limits(pattern.shortest())?;
            let (key, steps) = pattern.sample(6, 0, &mut self.rng);
            self.validator.steps += steps;
            return Ok(key.into());
        }
        Ok(words::key(index).into())
    }

    /// Makes an object fail the other branches of a `oneOf` that accept anything they do not
    /// mention, by giving one of their fields a value that they forbid.
    pub(super) fn break_other_branches(
        &mut self,
        ids: &[Id],
        merged: &Merged<'_>,
        value: &mut Json,
    ) -> bool {
        let schemas = self.schemas;
        for &other_branch in &merged.excluded {
            let properties = schemas.objects(other_branch).flat_map(|rules| &rules.properties);
            let mismatches = properties.flat_map(|(name, &id)| {
                [Json::Null, Json::Bool(false), Json::from("")].map(|mismatch| (name, id, mismatch))
            });
            if !self.validator.accepts(other_branch, value) {
                continue;
            }
            let Json::Object(fields) = value else { return false };
            let mut mismatches = mismatches.filter(|(name, ..)| {
                !fields.contains_key(*name)
                    && merged.objects().all(|rules| !rules.properties.contains_key(*name))
            });
            let Some((name, _, mismatch)) =
                mismatches.find(|(_, id, mismatch)| !self.validator.accepts(*id, mismatch))
            else {
                return false;
            };
            Arc::make_mut(fields).insert(name.clone(), mismatch);
        }
        self.accepts(ids, value)
    }

    pub(super) fn array(
        &mut self,
        merged: &Merged<'_>,
        position: Position<'_>,
    ) -> Result<Candidate, TooLarge> {
        let mut length =
            merged.arrays().fold(LengthRange::ANY, |length, rules| length.and(rules.length));
        let contained = merged.arrays().filter_map(|rules| rules.contains);
        let tuple = merged.arrays().map(|rules| rules.prefix.len()).max().unwrap_or(0);
        if let Some(most) = contained.clone().map(|(_, count)| count.min).max() {
            length.min = length.min.max(length.nearest(most.saturating_add(tuple)));
        }
        self.check_limits(length.min.saturating_mul(VALUE_OVERHEAD))?;
        self.grow(VALUE_OVERHEAD)?;
        let is_typed =
            merged.arrays().any(|rules| rules.items.is_some_and(|id| id != Id::ANYTHING));
        let usual = if position.required_only || merged.strategy() == Strategy::Bare {
            0
        } else if tuple > 0 || !is_typed {
            tuple
        } else if position.arrays_above > 2 {
            1
        } else if self.context.varied {
            self.rng.usize(1..2 * USUAL_ITEMS)
        } else {
            USUAL_ITEMS
        };
        let unique = merged.arrays().any(|rules| rules.unique);

        let mut items = Items { unique, ..Items::default() };
        let mut valid = true;
        for index in 0..length.nearest(usual) {
            let required = index < length.min;
            let wanted = contained
                .clone()
                .filter(|(_, count)| (tuple..tuple.saturating_add(count.min)).contains(&index));
            let mut ids = merged.item(index);
            ids.extend(wanted.map(|(id, _)| id));
            let mut position = Position { arrays_above: position.arrays_above + 1, ..position };
            let size_before = self.size;
            let mut candidate = self.value(&ids, position)?;
            // The same item twice looks wrong even where it is allowed.
            let tries =
                if unique && required { TRIES_FOR_NEW } else { usize::from(index < USUAL_ITEMS) };
            for _ in 0..tries {
                if items.is_new(&candidate.value) {
                    break;
                }
                (position.skip_examples, position.distinct) =
                    (true, position.distinct || unique && required);
                self.size = size_before;
                candidate = self.value(&ids, position)?;
            }
            let is_new = items.is_new(&candidate.value);
            if !required && !(candidate.valid && (is_new || index < tuple && !unique)) {
                self.size = size_before;
                break;
            }
            valid &= candidate.valid && (is_new || !unique);
            items.push(candidate.value);
        }
        valid &= length.contains(items.list.len());
        Ok(Candidate { valid, value: Json::Array(items.list.into()) })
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
