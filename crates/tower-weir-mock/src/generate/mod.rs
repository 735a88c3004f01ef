//! Values made up to satisfy a schema.
//!
//! The schemas that apply to a value are blended into one set of constraints, with one branch of
//! each choice, and a value is built to meet them. What cannot be built in, such as `not` or the
//! "only one" of `oneOf`, is checked afterwards and tried again another way.

mod blend;
mod container;
mod example;
mod number;
#[cfg(test)]
mod tests;
mod text;
mod words;

use std::fmt;

use fastrand::Rng;
use smallvec::SmallVec;

use self::blend::Blend;
use crate::json::{Json, VALUE_WEIGHT};
use crate::schema::{Direction, ENDLESS, Id, Schema, Schemas, Types, Validator};

/// Optional parts go this many objects deep, or less if the body would be crowded.
const RICH_LEVELS: [usize; 5] = [8, 4, 2, 1, 0];
const CROWDED_WEIGHT: usize = 48 << 10;
const MOST_WEIGHT: usize = 8 << 20;
const MOST_STEPS: usize = 1_000_000;
const DEEPEST: usize = 48;

/// Schemas that all apply to one value.
type Conjunction = SmallVec<[Id; 2]>;

/// What is asked of a generated value.
pub(crate) struct Wish<'a> {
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
        let mebibytes = MOST_WEIGHT >> 20;
        write!(f, "its schema needs a body past the limit of {mebibytes} MiB or {MOST_STEPS} steps")
    }
}

/// A valid value or, if none is found, the nearest to one.
pub(crate) fn generate(schemas: &Schemas, id: Id, wish: &Wish<'_>) -> Result<Json, TooLarge> {
    let attempt = |rich_levels, wish: &Wish<'_>| {
        let mut generator = Generator {
            schemas,
            wish,
            rng: Rng::with_seed(wish.seed),
            validator: Validator::new(schemas, Direction::Response, MOST_STEPS),
            ancestors: Vec::with_capacity(8),
            hopeless: foldhash::HashSet::default(),
            rich_levels,
            weight: 0,
        };
        generator.value(&[id], Place { name: wish.name, ..Place::default() }).ok()
    };
    // `TooLarge` is remembered for every request, so one request's parameters must not cause it.
    let without_parameters = || {
        let wish = (!wish.parameters.is_empty()).then_some(Wish { parameters: &[], ..*wish })?;
        attempt(0, &wish)
    };
    let draft = RICH_LEVELS.into_iter().find_map(|rich_levels| attempt(rich_levels, wish));
    draft.or_else(without_parameters).map(|draft| draft.value).ok_or(TooLarge)
}

struct Generator<'a> {
    schemas: &'a Schemas,
    wish: &'a Wish<'a>,
    rng: Rng,
    /// Its count of steps is also the generator's.
    validator: Validator<'a>,
    ancestors: Vec<Conjunction>,
    /// What has failed every attempt already, and gets only one from now on.
    hopeless: foldhash::HashSet<Conjunction>,
    rich_levels: usize,
    /// The size of the body so far.
    weight: usize,
}

/// Where in the body a value goes.
#[derive(Clone, Copy, Default)]
struct Place<'a> {
    /// The field that holds it, or holds its array.
    name: &'a str,
    /// What the object with that field is called.
    owner: &'a str,
    objects_above: usize,
    /// Those inside the nearest object.
    arrays_above: usize,
    /// Only what is required.
    lean: bool,
    /// Not the schema's example, which has been used already.
    fresh: bool,
    /// Unlike the other items of its list, even at the cost of looking real.
    distinct: bool,
}

struct Draft {
    value: Json,
    valid: bool,
}

impl Generator<'_> {
    fn value(&mut self, ids: &[Id], mut place: Place<'_>) -> Result<Draft, TooLarge> {
        let repeats = self.repeats(ids);
        let too_deep = place.objects_above > self.rich_levels + 3;
        let is_nullable = |&id| self.schemas.family(id).any(Schema::names_null);
        if (repeats > 0 || too_deep)
            && ids.iter().any(is_nullable)
            && self.accepts(ids, &Json::Null)
        {
            return self.finished(Json::Null, true);
        }
        let endless = ids.iter().any(|&id| self.schemas[id].height == ENDLESS);
        if repeats > usize::from(!endless) || self.ancestors.len() > DEEPEST {
            return self.finished(Json::object([]), false);
        }
        place.lean |= repeats > 0 || place.objects_above > self.rich_levels;
        self.best_attempt(ids, place)
    }

    fn best_attempt(&mut self, ids: &[Id], place: Place<'_>) -> Result<Draft, TooLarge> {
        let weight_before = self.weight;
        let (mut first, mut attempts) = (None, 0);
        for attempt in 0.. {
            let blend = self.blend(ids, place, attempt);
            let draft = self.attempt(ids, &blend, place)?;
            if draft.valid {
                return Ok(draft);
            }
            first.get_or_insert((draft, self.weight));
            self.weight = weight_before;
            let tired = self.validator.steps > MOST_STEPS / 4 || self.hopeless.contains(ids);
            attempts = blend.attempts().max(attempts);
            if tired || attempt + 1 >= attempts {
                break;
            }
        }
        self.hopeless.insert(ids.into());
        let (draft, weight) = first.ok_or(TooLarge)?;
        self.weight = weight;
        Ok(draft)
    }

    fn attempt(
        &mut self,
        ids: &[Id],
        blend: &Blend<'_>,
        place: Place<'_>,
    ) -> Result<Draft, TooLarge> {
        if let Some(value) = self.given_value(ids, blend, place) {
            return self.finished(value, true);
        }
        if blend.parts().any(|schema| schema.is_lost) && blend.objects().next().is_none() {
            return self.finished(Json::object([]), false);
        }
        let kind = blend.kind();
        if !matches!(kind, Types::OBJECT | Types::ARRAY) {
            let value = self.scalar(kind, blend, place)?;
            let valid = self.accepts(ids, &value);
            return self.finished(value, valid);
        }
        self.ancestors.push(Conjunction::from_slice(ids));
        let mut draft = if kind == Types::OBJECT {
            self.object(blend, place)?
        } else {
            self.array(blend, place)?
        };
        self.ancestors.pop();
        if draft.valid && blend.needs_check() && !self.accepts(ids, &draft.value) {
            draft.valid = blend.is_last_resort() && self.set_apart(ids, blend, &mut draft.value);
        }
        Ok(draft)
    }

    /// A valid value that the description itself offers.
    fn given_value(&mut self, ids: &[Id], blend: &Blend<'_>, place: Place<'_>) -> Option<Json> {
        let takes_examples = !self.wish.varied && !place.fresh;
        let examples = blend.parts().flat_map(|schema| &schema.examples).filter(|_| takes_examples);
        let defaults = blend.parts().map(|schema| &schema.default).filter(|default| {
            takes_examples && !default.is_container() && default.as_str() != Some("")
        });
        let allowed = blend.allowed().unwrap_or_default();
        let (before, after) = allowed.split_at(self.rng.usize(..allowed.len().max(1)));
        let others = defaults.chain(after).chain(before).map(|offer| (offer, false));
        let offers = examples.map(|example| (example, true)).chain(others);
        offers.filter(|(offer, _)| !offer.is_null()).take(256).find_map(|(offer, is_example)| {
            let offer = if is_example { self.adapted(offer, ids, place) } else { offer.clone() };
            self.accepts(ids, &offer).then_some(offer)
        })
    }

    fn scalar(
        &mut self,
        kind: Types,
        blend: &Blend<'_>,
        place: Place<'_>,
    ) -> Result<Json, TooLarge> {
        if let Some([first, ..]) = blend.allowed() {
            return Ok(first.clone());
        }
        Ok(match kind {
            Types::STRING => self.text(blend, place)?.into(),
            Types::INTEGER | Types::FRACTION => {
                number::make(kind, blend, place.name, &mut self.rng)
            }
            Types::BOOLEAN => Json::Bool(words::flag(place.name, &mut self.rng)),
            _ => Json::Null,
        })
    }

    fn finished(&mut self, value: Json, valid: bool) -> Result<Draft, TooLarge> {
        self.grow(value.weight())?;
        Ok(Draft { value, valid })
    }

    fn grow(&mut self, weight: usize) -> Result<(), TooLarge> {
        self.weight = self.weight.saturating_add(weight);
        self.validator.steps += 1 + weight.min(MOST_WEIGHT) / (4 * VALUE_WEIGHT);
        self.make_room(0)
    }

    /// Refuses ahead of time what could not fit.
    fn make_room(&self, weight: usize) -> Result<(), TooLarge> {
        let (most_weight, most_steps) = match self.rich_levels {
            0 | 1 => (MOST_WEIGHT, MOST_STEPS),
            _ => (CROWDED_WEIGHT, MOST_STEPS / 8),
        };
        let fits = self.weight.saturating_add(weight) <= most_weight;
        if fits && self.validator.steps <= most_steps { Ok(()) } else { Err(TooLarge) }
    }

    fn accepts(&mut self, ids: &[Id], value: &Json) -> bool {
        ids.iter().all(|&id| self.validator.accepts(id, value))
    }

    fn is_write_only(&self, ids: &[Id]) -> bool {
        ids.iter().any(|&id| self.schemas.is_withheld(id, Direction::Response))
    }

    /// How many of the enclosing values have these same schemas.
    fn repeats(&self, ids: &[Id]) -> usize {
        self.ancestors.iter().filter(|ancestor| ***ancestor == *ids).count()
    }
}
