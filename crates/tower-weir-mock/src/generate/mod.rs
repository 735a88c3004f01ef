//! Values made up to satisfy a schema.
//!
//! The schemas that apply to a value are merged into one set of constraints, with one branch of
//! each `oneOf` or `anyOf`, and a value is built to meet them. What cannot be built in, such as `not`
//! or the "only one" of `oneOf`, is checked afterwards and tried again another way.

mod container;
mod example;
mod merge;
mod number;
#[cfg(test)]
mod tests;
mod text;
mod words;

use std::fmt;

use fastrand::Rng;
use smallvec::SmallVec;

use self::merge::Merged;
use crate::json::{Json, VALUE_OVERHEAD};
use crate::schema::{Direction, INFINITE_DEPTH, Id, Schema, Schemas, Types, Validator};

/// How many objects deep optional fields go. Each depth is tried until the body is small enough.
const OPTIONAL_DEPTHS: [usize; 5] = [8, 4, 2, 1, 0];
/// A body larger than this is generated again with fewer optional fields, down to a depth of 1.
const PREFERRED_BODY_SIZE: usize = 48 << 10;
const MAX_BODY_SIZE: usize = 8 << 20;
/// Bounds the work of one try at a body. A step is about one schema checked or one value made.
const MAX_STEPS: usize = 1_000_000;
const MAX_DEPTH: usize = 48;

/// Schemas that all apply to one value.
type AllOf = SmallVec<[Id; 2]>;

/// What is asked of a generated value.
pub(crate) struct GenerationContext<'a> {
    pub(crate) seed: u64,
    /// Whether to pass over the schemas' examples and take any branch of a choice.
    pub(crate) varied: bool,
    /// What the value is called, if it is not a whole body.
    pub(crate) name: &'a str,
    /// The path's parameters, which fields of the same name repeat.
    pub(crate) parameters: &'a [(&'a str, &'a str)],
    /// Whether the path is like `/pets/{id}`, and not like `/pets/{id}/owner`.
    pub(crate) ends_in_parameter: bool,
}

/// Even the least that the schema requires is past a limit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TooLarge;

impl fmt::Display for TooLarge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mebibytes = MAX_BODY_SIZE >> 20;
        write!(f, "its schema needs a body past the limit of {mebibytes} MiB or {MAX_STEPS} steps")
    }
}

/// A valid value or, if none is found, the nearest to one.
pub(crate) fn generate(
    schemas: &Schemas,
    id: Id,
    context: &GenerationContext<'_>,
) -> Result<Json, TooLarge> {
    let attempt = |optional_depth, context: &GenerationContext<'_>| {
        let mut generator = Generator {
            schemas,
            context,
            rng: Rng::with_seed(context.seed),
            validator: Validator::new(schemas, Direction::Response, MAX_STEPS),
            ancestors: Vec::with_capacity(8),
            unsatisfiable: foldhash::HashSet::default(),
            optional_depth,
            size: 0,
        };
        generator.value(&[id], Position { name: context.name, ..Position::default() }).ok()
    };
    // `TooLarge` is remembered for every request, so one request's parameters must not cause it.
    let without_parameters = || {
        let context = (!context.parameters.is_empty())
            .then_some(GenerationContext { parameters: &[], ..*context })?;
        attempt(0, &context)
    };
    let candidate =
        OPTIONAL_DEPTHS.into_iter().find_map(|optional_depth| attempt(optional_depth, context));
    candidate.or_else(without_parameters).map(|candidate| candidate.value).ok_or(TooLarge)
}

struct Generator<'a> {
    schemas: &'a Schemas,
    context: &'a GenerationContext<'a>,
    rng: Rng,
    /// The generator adds its own work to the validator's `steps`, so that one limit bounds both.
    validator: Validator<'a>,
    /// The schemas of the objects and arrays around the current value, to detect recursion.
    ancestors: Vec<AllOf>,
    /// Schemas for which every attempt has failed. They get only one attempt from now on.
    unsatisfiable: foldhash::HashSet<AllOf>,
    optional_depth: usize,
    /// The size of the body so far.
    size: usize,
}

/// Where in the body a value goes.
#[derive(Clone, Copy, Default)]
struct Position<'a> {
    /// The field that holds it, or holds its array.
    name: &'a str,
    /// What the object with that field is called.
    owner: &'a str,
    objects_above: usize,
    /// The arrays between the nearest enclosing object and this value.
    arrays_above: usize,
    /// Whether to leave out optional fields and items.
    required_only: bool,
    /// Set when the schema's example is already in use, as by the first item of a list.
    skip_examples: bool,
    /// Whether it must differ from the other items of its list, even at the cost of looking real.
    distinct: bool,
}

struct Candidate {
    value: Json,
    valid: bool,
}

impl Generator<'_> {
    fn value(&mut self, ids: &[Id], mut position: Position<'_>) -> Result<Candidate, TooLarge> {
        let repeats = self.repeats(ids);
        let too_deep = position.objects_above > self.optional_depth + 3;
        let is_nullable = |&id| self.schemas.subschemas(id).any(Schema::is_nullable);
        if (repeats > 0 || too_deep)
            && ids.iter().any(is_nullable)
            && self.accepts(ids, &Json::Null)
        {
            return self.finished(Json::Null, true);
        }
        // A recursive schema is nested in itself once, or not at all if no finite value satisfies it.
        let requires_itself = ids.iter().any(|&id| self.schemas[id].min_depth == INFINITE_DEPTH);
        if repeats > usize::from(!requires_itself) || self.ancestors.len() > MAX_DEPTH {
            return self.finished(Json::object([]), false);
        }
        position.required_only |= repeats > 0 || position.objects_above > self.optional_depth;
        self.best_attempt(ids, position)
    }

    /// Returns the first valid attempt or, if none is valid, the first attempt.
    fn best_attempt(&mut self, ids: &[Id], position: Position<'_>) -> Result<Candidate, TooLarge> {
        let size_before = self.size;
        let (mut first, mut attempts) = (None, 0);
        for attempt in 0.. {
            let merged = self.merge(ids, position, attempt);
            let candidate = self.attempt(ids, &merged, position)?;
            if candidate.valid {
                return Ok(candidate);
            }
            first.get_or_insert((candidate, self.size));
            self.size = size_before;
            let is_over_budget =
                self.validator.steps > MAX_STEPS / 4 || self.unsatisfiable.contains(ids);
            attempts = merged.attempts().max(attempts);
            if is_over_budget || attempt + 1 >= attempts {
                break;
            }
        }
        self.unsatisfiable.insert(ids.into());
        let (candidate, size) = first.ok_or(TooLarge)?;
        self.size = size;
        Ok(candidate)
    }

    fn attempt(
        &mut self,
        ids: &[Id],
        merged: &Merged<'_>,
        position: Position<'_>,
    ) -> Result<Candidate, TooLarge> {
        if let Some(value) = self.given_value(ids, merged, position) {
            return self.finished(value, true);
        }
        if merged.parts().any(|schema| schema.has_broken_reference)
            && merged.objects().next().is_none()
        {
            return self.finished(Json::object([]), false);
        }
        let kind = merged.kind();
        if !matches!(kind, Types::OBJECT | Types::ARRAY) {
            let value = self.scalar(kind, merged, position)?;
            let valid = self.accepts(ids, &value);
            return self.finished(value, valid);
        }
        self.ancestors.push(AllOf::from_slice(ids));
        let mut candidate = if kind == Types::OBJECT {
            self.object(merged, position)?
        } else {
            self.array(merged, position)?
        };
        self.ancestors.pop();
        if candidate.valid && merged.needs_check() && !self.accepts(ids, &candidate.value) {
            candidate.valid = merged.is_last_resort()
                && self.break_other_branches(ids, merged, &mut candidate.value);
        }
        Ok(candidate)
    }

    /// A valid value from the schemas' own examples, defaults or `enum`, in that order.
    fn given_value(
        &mut self,
        ids: &[Id],
        merged: &Merged<'_>,
        position: Position<'_>,
    ) -> Option<Json> {
        let takes_examples = !self.context.varied && !position.skip_examples;
        let examples =
            merged.parts().flat_map(|schema| &schema.examples).filter(|_| takes_examples);
        let defaults = merged.parts().map(|schema| &schema.default).filter(|default| {
            takes_examples && !default.is_container() && default.as_str() != Some("")
        });
        let allowed = merged.allowed().unwrap_or_default();
        // Starts at a random value of the `enum`, and wraps around.
        let (before, after) = allowed.split_at(self.rng.usize(..allowed.len().max(1)));
        let others = defaults.chain(after).chain(before).map(|offer| (offer, false));
        let offers = examples.map(|example| (example, true)).chain(others);
        offers.filter(|(offer, _)| !offer.is_null()).take(256).find_map(|(offer, is_example)| {
            let offer = if is_example { self.adapted(offer, ids, position) } else { offer.clone() };
            self.accepts(ids, &offer).then_some(offer)
        })
    }

    fn scalar(
        &mut self,
        kind: Types,
        merged: &Merged<'_>,
        position: Position<'_>,
    ) -> Result<Json, TooLarge> {
        if let Some([first, ..]) = merged.allowed() {
            return Ok(first.clone());
        }
        Ok(match kind {
            Types::STRING => self.text(merged, position)?.into(),
            Types::INTEGER | Types::FRACTION => {
                number::make(kind, merged, position.name, &mut self.rng)
            }
            Types::BOOLEAN => Json::Bool(words::flag(position.name, &mut self.rng)),
            _ => Json::Null,
        })
    }

    /// Counts a complete value towards the body's limits.
    fn finished(&mut self, value: Json, valid: bool) -> Result<Candidate, TooLarge> {
        self.grow(value.size())?;
        Ok(Candidate { value, valid })
    }

    fn grow(&mut self, size: usize) -> Result<(), TooLarge> {
        self.size = self.size.saturating_add(size);
        self.validator.steps += 1 + size.min(MAX_BODY_SIZE) / (4 * VALUE_OVERHEAD);
        self.check_limits(0)
    }

    /// Fails if the body would be past its limits with `size` more bytes.
    fn check_limits(&self, size: usize) -> Result<(), TooLarge> {
        let (max_size, max_steps) = match self.optional_depth {
            0 | 1 => (MAX_BODY_SIZE, MAX_STEPS),
            _ => (PREFERRED_BODY_SIZE, MAX_STEPS / 8),
        };
        let fits = self.size.saturating_add(size) <= max_size;
        if fits && self.validator.steps <= max_steps { Ok(()) } else { Err(TooLarge) }
    }

    fn accepts(&mut self, ids: &[Id], value: &Json) -> bool {
        ids.iter().all(|&id| self.validator.accepts(id, value))
    }

    fn is_write_only(&self, ids: &[Id]) -> bool {
        ids.iter().any(|&id| self.schemas.is_omitted(id, Direction::Response))
    }

    /// How many of the enclosing values have these same schemas.
    fn repeats(&self, ids: &[Id]) -> usize {
        self.ancestors.iter().filter(|ancestor| ***ancestor == *ids).count()
    }
}
