//! Whether a value satisfies a schema and, if not, why.

use std::cmp::Ordering;
use std::fmt::Write;

use super::{
    ArrayRules, Bound, Choice, Id, LengthRange, Logic, NumberRules, ObjectRules, Schema, Schemas,
    Types, format,
};
use crate::escape::excerpt;
use crate::json::{Json, Map, Number};

/// Past this, or past its limit of steps, the rest is taken as valid: a mock must answer.
const MAX_DEPTH: usize = 300;

const MAX_VIOLATIONS: usize = 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    Request,
    Response,
}

pub(crate) struct Violation {
    /// A JSON pointer into the value.
    pub(crate) pointer: String,
    pub(crate) message: String,
}

pub(crate) struct Validator<'a> {
    schemas: &'a Schemas,
    direction: Direction,
    /// The stack of schemas being checked, outermost first.
    active: Vec<Id>,
    /// Where in `active` the schemas of the current value start. Earlier ones are its parents'.
    value_start: usize,
    /// Present while violations are being explained, and not just detected.
    violations: Option<Vec<Violation>>,
    pointer: String,
    /// The work done so far: one for each schema checked, and more for large values.
    pub(crate) steps: usize,
    max_steps: usize,
}

/// There is no need to look further.
struct Stop;
type Checked = Result<(), Stop>;

impl<'a> Validator<'a> {
    pub(crate) fn new(schemas: &'a Schemas, direction: Direction, max_steps: usize) -> Self {
        let (active, pointer) = Default::default();
        Self {
            schemas,
            direction,
            active,
            value_start: 0,
            violations: None,
            pointer,
            steps: 0,
            max_steps,
        }
    }

    pub(crate) fn accepts(&mut self, id: Id, value: &Json) -> bool {
        let violations = self.violations.take();
        let accepted = self.check(id, value).is_ok();
        self.violations = violations;
        accepted
    }

    pub(crate) fn explain(&mut self, id: Id, value: &Json) -> Vec<Violation> {
        let steps_before = self.steps;
        if self.accepts(id, value) {
            return Vec::new();
        }
        self.steps = steps_before;
        self.violations = Some(Vec::new());
        _ = self.check(id, value);
        self.violations.take().unwrap_or_default()
    }

    fn require(&mut self, holds: bool, message: impl FnOnce() -> String) -> Checked {
        // Past the limit every schema accepts, which would count against `not` and `oneOf`.
        if holds || self.steps > self.max_steps {
            return Ok(());
        }
        let violations = self.violations.as_mut().ok_or(Stop)?;
        violations.push(Violation { pointer: excerpt(&self.pointer), message: message() });
        if violations.len() < MAX_VIOLATIONS { Ok(()) } else { Err(Stop) }
    }

    fn check(&mut self, id: Id, value: &Json) -> Checked {
        self.steps += 1;
        // A schema may lead back to itself on the same value: `Cat` extends `Pet`, which is `oneOf`
        // `Cat` and `Dog`. The outer check covers it.
        let is_cycle = self.active[self.value_start..].contains(&id);
        if is_cycle || self.is_past_limits() {
            return Ok(());
        }
        self.active.push(id);
        let checked = self.check_keywords(id, value);
        self.active.pop();
        checked
    }

    /// Checks an item or field of the current value. `segment` is its index or name.
    fn check_child(&mut self, segment: impl std::fmt::Display, id: Id, value: &Json) -> Checked {
        let outer = (self.value_start, self.pointer.len());
        self.value_start = self.active.len();
        if self.violations.is_some() {
            _ = write!(self.pointer, "/{segment}");
        }
        let checked = self.check(id, value);
        self.value_start = outer.0;
        self.pointer.truncate(outer.1);
        checked
    }

    fn accepts_child(&mut self, id: Id, value: &Json) -> bool {
        let outer = std::mem::replace(&mut self.value_start, self.active.len());
        let accepted = self.accepts(id, value);
        self.value_start = outer;
        accepted
    }

    fn check_keywords(&mut self, id: Id, value: &Json) -> Checked {
        let schema = &self.schemas[id];
        if schema.nullable && value.is_null() {
            return Ok(());
        }
        if let Some(types) = schema.types.filter(|types| !types.has(Types::of(value))) {
            return self.require(false, || match types {
                Types::NONE => "is not allowed".to_owned(),
                _ => format!("must be {}, not {}", types.describe(), value.excerpt()),
            });
        }
        if let Some(allowed) = &schema.allowed {
            self.steps += allowed.len() / 16;
            self.require(allowed.contains(value), || {
                let listed: Vec<_> = allowed.iter().take(20).map(Json::excerpt).collect();
                let more = if allowed.len() > listed.len() { ", ..." } else { "" };
                format!("must be one of {}{more}, not {}", listed.join(", "), value.excerpt())
            })?;
        }
        match (value, &schema.array, &schema.object) {
            (Json::Array(items), Some(rules), _) => self.check_array(rules, items)?,
            (Json::Object(fields), _, Some(rules)) => {
                self.check_object(rules, fields, value)?;
            }
            _ => self.check_scalar(schema, value)?,
        }
        schema.all_of.iter().try_for_each(|&part| self.check(part, value))?;
        schema.choices.iter().try_for_each(|choice| self.check_choice(schema, choice, value))?;
        self.check_unevaluated(schema, value)?;
        let Some(logic) = &schema.logic else { return Ok(()) };
        let forbidden = logic.not.is_some_and(|not| self.accepts(not, value));
        self.require(!forbidden, || "matches what `not` forbids".to_owned())?;
        let applies =
            |condition| if self.accepts(condition, value) { logic.then } else { logic.otherwise };
        logic
            .condition
            .and_then(applies)
            .map_or(Ok(()), |consequence| self.check(consequence, value))
    }

    fn check_scalar(&mut self, schema: &Schema, value: &Json) -> Checked {
        let checks_format = schema.format_binds_requests || self.direction == Direction::Response;
        if let Some(format) = schema.format.as_ref().filter(|_| checks_format) {
            let fits = value.as_str().is_none_or(|text| format::fits_text(format, text))
                && value.as_f64().is_none_or(|number| format::fits_number(format, number));
            self.require(fits, || format!("must be a valid {format}, not {}", value.excerpt()))?;
        }
        if let (Json::Number(number), Some(rules)) = (value, &schema.number) {
            self.check_number(rules, number)?;
        }
        let (Some(text), Some(rules)) = (value.as_str(), &schema.string) else { return Ok(()) };
        self.steps += text.len() / 16;
        self.check_count(rules.length, text.chars().count(), "characters")?;
        let Some(pattern) = &rules.pattern else { return Ok(()) };
        self.require(pattern.matches(text), || format!("must match `{}`", pattern.source()))
    }

    fn check_number(&mut self, rules: &NumberRules, number: &Number) -> Checked {
        let shown = || excerpt(&number.to_string());
        let sides = [
            (&rules.minimum, Ordering::Greater, ["at least", "more than"]),
            (&rules.maximum, Ordering::Less, ["at most", "less than"]),
        ];
        for (bound, inside, words) in sides {
            let Some(Bound { value: limit, exclusive }) = bound else { continue };
            let order = number.cmp(limit);
            self.require(order == inside || order.is_eq() && !exclusive, || {
                format!("must be {} {limit}, not {}", words[usize::from(*exclusive)], shown())
            })?;
        }
        let Some(divisor) = rules.multiple_of else { return Ok(()) };
        let quotient = number.as_f64() / divisor;
        let whole = (quotient - quotient.round()).abs() <= quotient.abs() * 4.0 * f64::EPSILON;
        self.require(whole, || format!("must be a multiple of {divisor}, not {}", shown()))
    }

    fn check_count(&mut self, allowed: LengthRange, count: usize, unit: &str) -> Checked {
        self.require(allowed.contains(count), || {
            let side = if count < allowed.min { "least" } else { "most" };
            format!("must have at {side} {} {unit}, not {count}", allowed.nearest(count))
        })
    }

    fn check_array(&mut self, rules: &ArrayRules, items: &[Json]) -> Checked {
        self.check_count(rules.length, items.len(), "items")?;
        if rules.unique {
            self.steps += items.len();
            let distinct: foldhash::HashSet<&Json> = items.iter().collect();
            self.require(distinct.len() == items.len(), || "must not repeat an item".to_owned())?;
        }
        for (index, item) in items.iter().enumerate() {
            let Some(id) = rules.item(index) else { break };
            self.check_child(index, id, item)?;
        }
        let Some((wanted, allowed)) = rules.contains else { return Ok(()) };
        let found = items.iter().filter(|item| self.accepts_child(wanted, item)).count();
        self.check_count(allowed, found, "items that match `contains`")
    }

    fn check_object(&mut self, rules: &ObjectRules, fields: &Map, object: &Json) -> Checked {
        let schemas = self.schemas;
        self.steps += rules.required.len() + fields.len() * (1 + rules.patterns.len());
        self.check_count(rules.size, fields.len(), "fields")?;
        for name in rules.required.iter().filter(|name| !fields.contains_key(*name)) {
            // The property may be declared beside this part of an `allOf`.
            let mut declared =
                self.active[self.value_start..].iter().filter_map(|&id| schemas.property(id, name));
            let excused = declared.any(|property| schemas.is_omitted(property, self.direction));
            self.require(excused, || format!("must have the field `{}`", excerpt(name)))?;
        }
        for (name, value) in fields {
            rules.field(name).try_for_each(|field| self.check_child(name, field, value))?;
            if let Some(names) = rules.names {
                self.check_child(name, names, &Json::String(name.clone()))?;
            }
            if let Some(&dependent) = rules.dependents.get(name) {
                self.check(dependent, object)?;
            }
        }
        Ok(())
    }

    /// `unevaluatedItems` and `unevaluatedProperties` apply to what no other keyword has.
    fn check_unevaluated(&mut self, schema: &Schema, value: &Json) -> Checked {
        let Some(id) = schema.unevaluated(value) else { return Ok(()) };
        let mut evaluated = vec![false; value.fields().count() + value.items().len()];
        self.mark_evaluated(schema, value, &mut evaluated);
        for (index, item) in value.items().iter().enumerate().filter(|(at, _)| !evaluated[*at]) {
            self.check_child(index, id, item)?;
        }
        for (_, (name, field)) in value.fields().enumerate().filter(|(at, _)| !evaluated[*at]) {
            self.check_child(name, id, field)?;
        }
        Ok(())
    }

    /// Marks the items or fields, by their index, that `schema` or a subschema which the value
    /// satisfies has a keyword for (JSON Schema 2020-12 Core, section 11).
    fn mark_evaluated(&mut self, schema: &Schema, value: &Json, evaluated: &mut [bool]) {
        self.steps += 1 + evaluated.len();
        if let Some(rules) = &schema.array {
            for (index, item) in value.items().iter().enumerate() {
                evaluated[index] |= rules.item(index).is_some()
                    || rules.contains.is_some_and(|(id, _)| self.accepts_child(id, item));
            }
        }
        let mut applied = schema.all_of.clone();
        if let Some(rules) = &schema.object {
            for (index, (name, _)) in value.fields().enumerate() {
                evaluated[index] |= rules.field(name).next().is_some();
                applied.extend(rules.dependents.get(name));
            }
        }
        let branches = schema.choices.iter().flat_map(|choice| &choice.branches);
        applied.extend(branches.filter(|&&branch| self.accepts(branch, value)));
        if let Some(Logic { condition: Some(condition), then, otherwise, .. }) =
            schema.logic.as_deref()
        {
            if self.accepts(*condition, value) {
                applied.push(*condition);
                applied.extend(then);
            } else {
                applied.extend(otherwise);
            }
        }
        for id in applied {
            let part = &self.schemas[id];
            if part.unevaluated(value).is_some()
                || part.has_broken_reference
                || self.is_past_limits()
            {
                return evaluated.fill(true);
            }
            if !self.active[self.value_start..].contains(&id) {
                self.active.push(id);
                self.mark_evaluated(part, value, evaluated);
                self.active.pop();
            }
        }
    }

    pub(crate) fn is_past_limits(&self) -> bool {
        self.active.len() > MAX_DEPTH || self.steps > self.max_steps
    }

    fn check_choice(&mut self, schema: &Schema, choice: &Choice, value: &Json) -> Checked {
        // Requests may rely on the discriminator. Our own answers must pass without it.
        let tagged = self.tagged_branch(schema, choice, value);
        if let Some(branch) = tagged.filter(|_| self.direction == Direction::Request) {
            return self.check(branch, value);
        }
        let enough = if choice.exclusive { 2 } else { 1 };
        let matching = choice.branches.iter().filter(|&&branch| self.accepts(branch, value));
        let matching = matching.take(enough).count();
        self.require(matching < 2, || "matches more than one schema of `oneOf`".to_owned())?;
        if matching > 0 {
            return Ok(());
        }
        self.require(false, || "matches none of its alternatives".to_owned())?;
        // The first branch of the right type is probably the one meant, so its violations are added.
        let alike = |branch: &&Id| self.schemas.named_types(**branch).has(Types::of(value));
        choice.branches.iter().find(alike).map_or(Ok(()), |&branch| self.check(branch, value))
    }

    /// The schema that the value's discriminator property names.
    fn tagged_branch(&self, schema: &Schema, choice: &Choice, value: &Json) -> Option<Id> {
        let discriminator = schema.discriminator.as_ref()?;
        let tag = value.get(&discriminator.property).as_str()?;
        // A `$ref` is compiled into `all_of`, so that is where a branch's named schema is.
        let mut matches = choice.branches.iter().flat_map(|&branch| &self.schemas[branch].all_of);
        let named = || matches.find(|&&target| self.schemas[target].name.as_deref() == Some(tag));
        discriminator.mapping.get(tag).or_else(named).copied()
    }
}
