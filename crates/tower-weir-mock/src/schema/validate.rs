//! Whether a value satisfies a schema and, if not, why.

use std::fmt::Write;

use super::{
    ArrayRules, Choice, Count, Id, NumberRules, ObjectRules, Schema, Schemas, Types, format,
};
use crate::escape::excerpt;
use crate::json::{Json, Map};

/// Past this, or past its allowance of steps, the rest is taken as valid: a mock must answer.
const DEEPEST: usize = 300;

const MOST_VIOLATIONS: usize = 10;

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
    /// The schemas being checked. Those from `same_value` on are all looking at the current value.
    active: Vec<Id>,
    same_value: usize,
    /// Present while violations are being explained, and not just detected.
    violations: Option<Vec<Violation>>,
    pointer: String,
    pub(crate) steps: usize,
    allowance: usize,
}

/// There is no need to look further.
struct Stop;
type Checked = Result<(), Stop>;

impl<'a> Validator<'a> {
    pub(crate) fn new(schemas: &'a Schemas, direction: Direction, allowance: usize) -> Self {
        let (active, pointer) = Default::default();
        Self {
            schemas,
            direction,
            active,
            same_value: 0,
            violations: None,
            pointer,
            steps: 0,
            allowance,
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
        // Past the allowance every schema accepts, which would count against `not` and `oneOf`.
        if holds || self.steps > self.allowance {
            return Ok(());
        }
        let violations = self.violations.as_mut().ok_or(Stop)?;
        violations.push(Violation { pointer: excerpt(&self.pointer), message: message() });
        if violations.len() < MOST_VIOLATIONS { Ok(()) } else { Err(Stop) }
    }

    fn check(&mut self, id: Id, value: &Json) -> Checked {
        self.steps += 1;
        // A child that extends its parent, where the parent lists its children, is such a circle.
        let circles = self.active[self.same_value..].contains(&id);
        if circles || self.active.len() > DEEPEST || self.steps > self.allowance {
            return Ok(());
        }
        self.active.push(id);
        let checked = self.check_keywords(id, value);
        self.active.pop();
        checked
    }

    fn check_inside(&mut self, step: impl std::fmt::Display, id: Id, value: &Json) -> Checked {
        let outer = (self.same_value, self.pointer.len());
        self.same_value = self.active.len();
        if self.violations.is_some() {
            _ = write!(self.pointer, "/{step}");
        }
        let checked = self.check(id, value);
        self.same_value = outer.0;
        self.pointer.truncate(outer.1);
        checked
    }

    fn accepts_inside(&mut self, id: Id, value: &Json) -> bool {
        let outer = std::mem::replace(&mut self.same_value, self.active.len());
        let accepted = self.accepts(id, value);
        self.same_value = outer;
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
                self.check_object(id, rules, fields, value)?;
            }
            _ => self.check_scalar(schema, value)?,
        }
        schema.all_of.iter().try_for_each(|&part| self.check(part, value))?;
        schema.choices.iter().try_for_each(|choice| self.check_choice(schema, choice, value))?;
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
        if let Some(format) = &schema.format {
            let fits = value.as_str().is_none_or(|text| format::fits_text(format, text))
                && value.as_f64().is_none_or(|number| format::fits_number(format, number));
            self.require(fits, || format!("must be a valid {format}, not {}", value.excerpt()))?;
        }
        if let (Some(number), Some(rules)) = (value.as_f64(), &schema.number) {
            self.check_number(rules, number)?;
        }
        let (Some(text), Some(rules)) = (value.as_str(), &schema.string) else { return Ok(()) };
        self.steps += text.len() / 16;
        self.check_count(rules.length, text.chars().count(), "characters")?;
        let Some(pattern) = &rules.pattern else { return Ok(()) };
        self.require(pattern.matches(text), || format!("must match `{}`", pattern.source()))
    }

    fn check_number(&mut self, rules: &NumberRules, number: f64) -> Checked {
        let sides = [
            (rules.minimum, 1.0, ["at least", "more than"]),
            (rules.maximum, -1.0, ["at most", "less than"]),
        ];
        for (bound, inward, words) in sides {
            let Some(bound) = bound else { continue };
            let margin = (number - bound.value) * inward;
            self.require(margin > 0.0 || margin == 0.0 && !bound.exclusive, || {
                format!(
                    "must be {} {}, not {number}",
                    words[usize::from(bound.exclusive)],
                    bound.value
                )
            })?;
        }
        let Some(step) = rules.multiple_of else { return Ok(()) };
        let steps = number / step;
        let whole = (steps - steps.round()).abs() <= steps.abs() * 4.0 * f64::EPSILON;
        self.require(whole, || format!("must be a multiple of {step}, not {number}"))
    }

    fn check_count(&mut self, allowed: Count, count: usize, unit: &str) -> Checked {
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
            self.check_inside(index, id, item)?;
        }
        let Some((wanted, allowed)) = rules.contains else { return Ok(()) };
        let found = items.iter().filter(|item| self.accepts_inside(wanted, item)).count();
        self.check_count(allowed, found, "items that match `contains`")
    }

    fn check_object(
        &mut self,
        id: Id,
        rules: &ObjectRules,
        fields: &Map,
        object: &Json,
    ) -> Checked {
        let schemas = self.schemas;
        self.steps += rules.required.len() + fields.len() * (1 + rules.patterns.len());
        self.check_count(rules.size, fields.len(), "fields")?;
        for name in rules.required.iter().filter(|name| !fields.contains_key(*name)) {
            // The property may be declared beside this part of an `allOf`.
            let mut declared =
                self.active[self.same_value..].iter().filter_map(|&id| schemas.property(id, name));
            let excused = declared.any(|property| schemas.is_withheld(property, self.direction));
            self.require(excused, || format!("must have the field `{}`", excerpt(name)))?;
        }
        for (name, value) in fields {
            rules.field(name).try_for_each(|field| self.check_inside(name, field, value))?;
            if let Some(names) = rules.names {
                self.check_inside(name, names, &Json::String(name.clone()))?;
            }
            if let Some(&dependent) = rules.dependents.get(name) {
                self.check(dependent, object)?;
            }
            let Some(unevaluated) = rules.unevaluated else { continue };
            if schemas.objects(id).all(|rules| rules.field(name).next().is_none()) {
                self.check_inside(name, unevaluated, value)?;
            }
        }
        Ok(())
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
        let alike = |branch: &&Id| self.schemas.named_types(**branch).has(Types::of(value));
        choice.branches.iter().find(alike).map_or(Ok(()), |&branch| self.check(branch, value))
    }

    fn tagged_branch(&self, schema: &Schema, choice: &Choice, value: &Json) -> Option<Id> {
        let discriminator = schema.discriminator.as_ref()?;
        let tag = value.get(&discriminator.property).as_str()?;
        let mut targets = choice.branches.iter().flat_map(|&branch| &self.schemas[branch].all_of);
        let named = || targets.find(|&&target| self.schemas[target].name.as_deref() == Some(tag));
        discriminator.mapping.get(tag).or_else(named).copied()
    }
}
