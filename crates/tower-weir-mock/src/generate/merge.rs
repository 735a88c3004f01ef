//! The schemas that one attempt at a value must satisfy: those of `allOf` and `$ref`, one branch of
//! each `oneOf` and `anyOf`, and one side of each `if`.

use smallvec::{SmallVec, smallvec};

use super::{AllOf, Generator, Position};
use crate::json::{Json, Text};
use crate::schema::{ArrayRules, Choice, Id, ObjectRules, Schema, Schemas, Types};

const MAX_BRANCHES_TRIED: usize = 12;
/// A scalar is cheap to draw again.
const SCALAR_ROUNDS: usize = 32;
const MAX_DEPENDENCIES: usize = 256;
const MAX_PARTS: usize = 512;

/// How an attempt treats optional fields. Each is tried with every branch before the next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Strategy {
    /// All of them.
    Full,
    /// None of them.
    Bare,
    /// A random half.
    Some,
    /// All optional fields, and extra ones that make the other branches of a `oneOf` fail.
    LastResort,
}

const STRATEGIES: [Strategy; 6] = [
    Strategy::Full,
    Strategy::Bare,
    Strategy::Some,
    Strategy::Some,
    Strategy::Some,
    Strategy::LastResort,
];

pub(super) struct Merged<'a> {
    schemas: &'a Schemas,
    ids: SmallVec<[Id; 4]>,
    /// The branches of a `oneOf` that were not taken, and so must not match.
    pub(super) excluded: Vec<Id>,
    /// How many ways there are to take the choices.
    combinations: usize,
    attempt: usize,
    distinct: bool,
}

impl<'a> Generator<'a> {
    pub(super) fn merge(
        &mut self,
        ids: &[Id],
        position: Position<'_>,
        attempt: usize,
    ) -> Merged<'a> {
        let schemas = self.schemas;
        let mut merged = Merged { attempt, distinct: position.distinct, ..Merged::empty(schemas) };
        ids.iter().for_each(|&id| merged.include(id));
        let mut next = 0;
        while let Some(&id) = merged.ids.get(next).filter(|_| self.check_limits(0).is_ok()) {
            for choice in &schemas[id].choices {
                self.choose(choice, position, &mut merged);
            }
            if let Some(logic) =
                schemas[id].logic.as_ref().filter(|logic| logic.condition.is_some())
            {
                let taken = match merged.choice_index(2) {
                    0 => [logic.condition, logic.then],
                    _ => [logic.otherwise, None],
                };
                taken.into_iter().flatten().for_each(|id| merged.include(id));
            }
            for (name, &dependent) in schemas[id].object.iter().flat_map(|rules| &rules.dependents)
            {
                self.validator.steps += MAX_DEPENDENCIES / 16;
                if merged.required().take(MAX_DEPENDENCIES).any(|required| required == name) {
                    merged.include(dependent);
                }
            }
            next += 1;
        }
        self.validator.steps += merged.ids.len();
        merged
    }

    /// The schemas that apply to a value which is already there, whichever branches it is of.
    pub(super) fn merge_for_value(&mut self, value: &Json, ids: &[Id]) -> Merged<'a> {
        let schemas = self.schemas;
        let (mut merged, mut next) = (Merged::empty(schemas), 0);
        ids.iter().for_each(|&id| merged.include(id));
        while let Some(&id) = merged.ids.get(next).filter(|_| self.check_limits(0).is_ok()) {
            let schema = &schemas[id];
            for Choice { branches, .. } in &schema.choices {
                let mut taken = branches.clone();
                taken.retain(|&branch| self.validator.accepts(branch, value));
                // It may yet fit one, once its `writeOnly` fields are out.
                let taken = if taken.is_empty() { branches } else { &taken };
                taken.iter().for_each(|&branch| merged.include(branch));
            }
            let consequence = schema.logic.as_ref().and_then(|logic| {
                if self.validator.accepts(logic.condition?, value) {
                    logic.then
                } else {
                    logic.otherwise
                }
            });
            let dependents = schema.object.iter().flat_map(|rules| &rules.dependents);
            let dependents = dependents.filter(|(name, _)| value.child(name).is_some());
            dependents.map(|(_, id)| *id).chain(consequence).for_each(|id| merged.include(id));
            next += 1;
        }
        self.validator.steps += merged.ids.len();
        merged
    }

    fn choose(&mut self, choice: &Choice, position: Position<'_>, merged: &mut Merged<'a>) {
        let schemas = self.schemas;
        self.validator.steps += choice.branches.len() + merged.ids.len();
        let mut branches = choice.branches.clone();
        // If `Cat` extends `Pet`, and `Pet` is one of `Cat` and `Dog`, asking for a `Cat` has chosen.
        let chosen = branches.iter().position(|&branch| {
            matches!(schemas[branch].all_of[..], [target] if merged.ids.contains(&target))
                && schemas[branch].object.is_none()
        });
        let taken = chosen.unwrap_or_else(|| {
            if self.context.varied || position.skip_examples || merged.attempt >= MAX_BRANCHES_TRIED
            {
                self.rng.shuffle(&mut branches);
            }
            let types = merged.types();
            branches.sort_by_cached_key(|&branch| {
                let clashes = schemas[branch].types.is_some_and(|own| !own.has(types));
                // Null is the last resort, unless all else needs nesting and none is wanted.
                let is_null = schemas[branch].types == Some(Types::NULL);
                let min_depth = schemas[branch].min_depth.max(u8::from(is_null));
                (clashes, if position.required_only { min_depth } else { 0 }, is_null)
            });
            merged.choice_index(branches.len())
        });
        merged.include(branches.swap_remove(taken));
        if choice.exclusive {
            merged.excluded.append(&mut branches);
        }
    }
}

impl<'a> Merged<'a> {
    fn empty(schemas: &'a Schemas) -> Self {
        let (ids, excluded) = Default::default();
        Self { schemas, ids, excluded, combinations: 1, attempt: 0, distinct: false }
    }

    /// Adds a schema and all that it extends, in the order written.
    fn include(&mut self, id: Id) {
        let mut pending: SmallVec<[Id; 4]> = smallvec![id];
        while let Some(id) = pending.pop().filter(|_| self.ids.len() < MAX_PARTS) {
            if !self.ids.contains(&id) {
                self.ids.push(id);
                pending.extend(self.schemas[id].all_of.iter().take(MAX_PARTS).rev().copied());
            }
        }
    }

    /// Which of `options` this attempt takes. The attempt's number is read as a mixed-radix numeral
    /// with one digit for each choice, so successive attempts try every combination.
    fn choice_index(&mut self, options: usize) -> usize {
        let choice_index = self.attempt / self.combinations % options;
        self.combinations = self.combinations.saturating_mul(options);
        choice_index
    }

    pub(super) fn attempts(&self) -> usize {
        let rounds = match self.kind() {
            Types::OBJECT | Types::ARRAY if self.needs_check() => STRATEGIES.len(),
            Types::OBJECT | Types::ARRAY => 1,
            _ if self.needs_check() => SCALAR_ROUNDS,
            _ => 2,
        };
        self.combinations.min(MAX_BRANCHES_TRIED) * rounds
    }

    pub(super) fn strategy(&self) -> Strategy {
        STRATEGIES
            [(self.attempt / self.combinations.min(MAX_BRANCHES_TRIED)).min(STRATEGIES.len() - 1)]
    }

    pub(super) fn is_first_round(&self) -> bool {
        self.strategy() == Strategy::Full
    }

    pub(super) fn is_last_resort(&self) -> bool {
        self.strategy() == Strategy::LastResort
    }

    pub(super) fn parts(&self) -> impl Iterator<Item = &'a Schema> + Clone {
        self.ids.iter().map(|&id| &self.schemas[id])
    }

    pub(super) fn objects(&self) -> impl Iterator<Item = &'a ObjectRules> + Clone {
        self.parts().filter_map(|schema| schema.object.as_deref())
    }

    pub(super) fn required(&self) -> impl Iterator<Item = &'a Text> {
        self.objects().flat_map(|rules| &rules.required)
    }

    /// The schemas that a field of this name must satisfy.
    pub(super) fn field(&self, name: &str) -> AllOf {
        let mut ids = AllOf::new();
        self.objects().for_each(|rules| rules.field(name).for_each(|id| ids.push(id)));
        ids
    }

    /// The schemas that the item at `index` must satisfy.
    pub(super) fn item(&self, index: usize) -> AllOf {
        self.arrays().filter_map(|rules| rules.item(index)).collect()
    }

    pub(super) fn arrays(&self) -> impl Iterator<Item = &'a ArrayRules> + Clone {
        self.parts().filter_map(|schema| schema.array.as_deref())
    }

    pub(super) fn format(&self) -> &'a str {
        self.parts().find_map(|schema| schema.format.as_deref()).unwrap_or_default()
    }

    pub(super) fn name(&self) -> Option<&'a Text> {
        self.parts().find_map(|schema| schema.name.as_ref())
    }

    /// The shortest `enum`.
    pub(super) fn allowed(&self) -> Option<&'a [Json]> {
        self.parts()
            .filter_map(|schema| schema.allowed.as_deref())
            .min_by_key(|values| values.len())
    }

    /// Whether some constraint is not met by construction.
    pub(super) fn needs_check(&self) -> bool {
        !self.excluded.is_empty()
            || self.types() == Types::NONE
            || self.parts().any(|schema| schema.logic.is_some() || schema.allowed.is_some())
            || self.arrays().any(|array| array.contains.is_some() || array.unevaluated.is_some())
            || self.objects().any(|object| {
                object.unevaluated.is_some()
                    || object.names.is_some()
                    || !object.dependents.is_empty()
            })
    }

    fn types(&self) -> Types {
        self.parts().filter_map(|schema| schema.types).fold(Types::ALL, |all, types| all & types)
    }

    /// The one type to make: what the keywords suggest, if `type` allows it.
    pub(super) fn kind(&self) -> Types {
        let types = match self.types() {
            only @ (Types::OBJECT | Types::ARRAY | Types::STRING | Types::INTEGER) => return only,
            Types::NONE => self.parts().find_map(|schema| schema.types).unwrap_or(Types::ALL),
            types => types,
        };
        let listed = self.allowed().and_then(<[Json]>::first).map(Types::of);
        let hints = [
            (Types::OBJECT, self.objects().next().is_some()),
            (Types::ARRAY, self.arrays().next().is_some()),
            (Types::STRING, self.parts().any(|schema| schema.string.is_some())),
            (Types::FRACTION, self.parts().any(|schema| schema.number.is_some())),
            (Types::INTEGER, self.format().starts_with("int")),
            (Types::STRING, !self.format().is_empty() || self.distinct && types == Types::ALL),
        ];
        let hinted = hints.into_iter().filter_map(|(kind, hinted)| hinted.then_some(kind));
        let others = [
            Types::OBJECT,
            Types::ARRAY,
            Types::STRING,
            Types::FRACTION,
            Types::INTEGER,
            Types::BOOLEAN,
        ];
        let mut kinds =
            listed.into_iter().chain(hinted).chain(others).filter(|&kind| types.has(kind));
        // `not`, or another branch of a `oneOf`, may forbid a whole type, so later attempts try others.
        let choice_index = if types == Types::ALL && self.objects().next().is_none() {
            self.attempt / self.combinations
        } else {
            0
        };
        kinds.clone().nth(choice_index).or(kinds.next()).unwrap_or(Types::NULL)
    }

    /// The discriminator's field, and the value that names the chosen schema.
    pub(super) fn tag(&self) -> Option<(&'a Text, &'a Text)> {
        let (owner, discriminator) =
            self.ids.iter().find_map(|&id| Some((id, self.schemas[id].discriminator.as_ref()?)))?;
        let mut mapping = discriminator.mapping.iter();
        let mapped =
            mapping.find(|&(_, id)| *id != owner && self.ids.contains(id)).map(|(tag, _)| tag);
        let own = || discriminator.mapping.iter().find(|(_, id)| **id == owner).map(|(tag, _)| tag);
        let child = || {
            self.ids
                .iter()
                .filter(|&&id| id != owner)
                .find_map(|&id| self.schemas[id].name.as_ref())
        };
        let tag = mapped.or_else(child).or_else(own).or(self.schemas[owner].name.as_ref())?;
        Some((&discriminator.property, tag))
    }
}
