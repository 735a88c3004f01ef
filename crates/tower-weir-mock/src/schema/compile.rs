//! Schemas read from a description. A queue stands in for recursion, so no chain is too long.

use std::collections::HashMap;
use std::sync::Arc;

use super::pattern::Budget;
use super::{
    ArrayRules, Bound, Choice, Count, Direction, Discriminator, ENDLESS, Id, Logic, NumberRules,
    ObjectRules, Pattern, Schema, Schemas, StringRules, Types,
};
use crate::document::{Documents, Node};
use crate::json::{Json, Map, Text};

const MOST_SCHEMAS: usize = 1_000_000;

pub(crate) struct Compiler {
    /// Before OpenAPI 3.1, constraints beside a `$ref` do not count.
    reference_stands_alone: bool,
    schemas: Vec<Schema>,
    /// By the address of the source. The source is kept so that its address is not used again.
    known: foldhash::HashMap<*const Map, (Id, Json)>,
    queue: Vec<(Id, Node)>,
    patterns: HashMap<Text, Result<Arc<Pattern>, String>>,
    pattern_budget: Budget,
    /// Each schema, and one that uses it.
    uses: Vec<(Id, Id)>,
    current: Id,
}

impl Compiler {
    pub(crate) fn new(reference_stands_alone: bool) -> Self {
        let nothing = Schema { types: Some(Types::NONE), ..Schema::default() };
        Self {
            reference_stands_alone,
            schemas: vec![Schema::default(), nothing],
            known: HashMap::default(),
            queue: Vec::new(),
            patterns: HashMap::new(),
            pattern_budget: Budget::FULL,
            uses: Vec::new(),
            current: Id::ANYTHING,
        }
    }

    /// The id that the schema will have after [`finish`](Self::finish).
    pub(crate) fn add(&mut self, node: Node) -> Id {
        let fields = match &node.value {
            Json::Object(fields) if !fields.is_empty() => Arc::as_ptr(fields),
            Json::Bool(false) => return Id::NOTHING,
            _ => return Id::ANYTHING,
        };
        let known = self.known.entry(fields).or_insert_with(|| {
            let id = Id(self.schemas.len() as u32);
            let source = node.value.clone();
            self.schemas.push(Schema::default());
            self.queue.push((id, node));
            (id, source)
        });
        known.0
    }

    pub(crate) fn finish(mut self, documents: &mut Documents) -> Result<Schemas, String> {
        while let Some((id, node)) = self.queue.pop() {
            if self.schemas.len() > MOST_SCHEMAS {
                return Err(format!("it has more schemas than the limit of {MOST_SCHEMAS}"));
            }
            self.current = id;
            let schema = self.read(&node, documents);
            let slot = &mut self.schemas[id.0 as usize];
            *slot = Schema { name: slot.name.take(), flaw: slot.flaw.take(), ..schema };
        }
        self.spread_flaws();
        let mut schemas = Schemas(self.schemas);
        schemas.measure_heights();
        Ok(schemas)
    }

    fn read(&mut self, node: &Node, documents: &mut Documents) -> Schema {
        let source = &node.value;
        let reference = source.get("$ref").as_str().or(source.get("$dynamicRef").as_str());
        let mut examples = source.get("examples").items().to_vec();
        examples.extend(node.field("example").or(node.field("x-example")).map(|node| node.value));
        let mut schema = Schema {
            all_of: Vec::from_iter(reference.and_then(|to| self.reference(node, to, documents))),
            nullable: source.get("nullable").is_true() || source.get("x-nullable").is_true(),
            withheld_from: [("readOnly", Direction::Request), ("writeOnly", Direction::Response)]
                .into_iter()
                .find_map(|(flag, direction)| source.get(flag).is_true().then_some(direction)),
            examples,
            default: source.get("default").clone(),
            xml: source.get("xml").clone(),
            ..Schema::default()
        };
        schema.is_lost = reference.is_some() && schema.all_of.is_empty();
        if reference.is_some() && self.reference_stands_alone {
            return schema;
        }
        schema.types = self.types(source.get("type"));
        schema.allowed = allowed(source, schema.types);
        schema.format = source.get("format").as_str().map(Text::from);
        schema.all_of.extend(self.list(node, "allOf"));
        for (keyword, exclusive) in [("oneOf", true), ("anyOf", false)] {
            let branches = self.list(node, keyword);
            schema.choices.extend((!branches.is_empty()).then_some(Choice { branches, exclusive }));
        }
        for (keyword, _) in source.fields() {
            self.read_group(keyword, node, &mut schema);
        }
        schema.discriminator = self.discriminator(node, documents).map(Box::new);
        schema
    }

    /// Reads the group of keywords that `keyword` is in, unless that has been done.
    fn read_group(&mut self, keyword: &str, node: &Node, schema: &mut Schema) {
        match keyword {
            "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" | "multipleOf" => {
                schema.number.get_or_insert_with(|| number_rules(&node.value).into());
            }
            "minLength" | "maxLength" | "pattern" => {
                schema.string.get_or_insert_with(|| self.string_rules(&node.value).into());
            }
            "items" | "prefixItems" | "minItems" | "maxItems" | "uniqueItems" | "contains" => {
                schema.array.get_or_insert_with(|| self.array_rules(node).into());
            }
            "required" if node.value.get(keyword).items().is_empty() => {}
            "properties"
            | "required"
            | "additionalProperties"
            | "patternProperties"
            | "unevaluatedProperties"
            | "propertyNames"
            | "minProperties"
            | "maxProperties"
            | "dependencies"
            | "dependentRequired"
            | "dependentSchemas" => {
                schema.object.get_or_insert_with(|| self.object_rules(node).into());
            }
            "not" | "if" => {
                let [not, condition, then, otherwise] =
                    ["not", "if", "then", "else"].map(|keyword| self.one(node, keyword));
                schema.logic = Some(Box::new(Logic { not, condition, then, otherwise }));
            }
            _ => {}
        }
    }

    fn child(&mut self, node: Node) -> Id {
        let id = self.add(node);
        self.uses.push((id, self.current));
        id
    }

    fn one(&mut self, node: &Node, keyword: &str) -> Option<Id> {
        node.field(keyword).map(|child| self.child(child))
    }

    fn list(&mut self, node: &Node, keyword: &str) -> Vec<Id> {
        node.items(keyword).map(|child| self.child(child)).collect()
    }

    fn reference(&mut self, from: &Node, reference: &str, documents: &mut Documents) -> Option<Id> {
        let target = self.unless_flawed(documents.follow(from, reference))?;
        let id = self.child(target);
        if id != Id::ANYTHING && id != Id::NOTHING {
            self.schemas[id.0 as usize].name.get_or_insert_with(|| name_in(reference).into());
        }
        Some(id)
    }

    fn unless_flawed<T>(&mut self, result: Result<T, String>) -> Option<T> {
        result.map_err(|flaw| self.schemas[self.current.0 as usize].flaw = Some(flaw.into())).ok()
    }

    fn types(&mut self, names: &Json) -> Option<Types> {
        let names =
            if names.as_str().is_some() { std::slice::from_ref(names) } else { names.items() };
        let types = names.iter().map(|name| {
            Types::named(&name.to_text()).ok_or_else(|| format!("{} is not a type", name.excerpt()))
        });
        let types = self.unless_flawed(types.collect::<Result<Vec<_>, _>>())?;
        types.into_iter().reduce(|a, b| a | b)
    }

    fn pattern(&mut self, source: &str) -> Option<Arc<Pattern>> {
        let known = self.patterns.entry(source.into());
        let pattern = known
            .or_insert_with(|| Pattern::new(source, &mut self.pattern_budget).map(Arc::new))
            .clone();
        self.unless_flawed(pattern)
    }

    fn string_rules(&mut self, source: &Json) -> StringRules {
        StringRules {
            length: count(source, "minLength", "maxLength"),
            pattern: source.get("pattern").as_str().and_then(|pattern| self.pattern(pattern)),
        }
    }

    fn array_rules(&mut self, node: &Node) -> ArrayRules {
        let source = &node.value;
        let is_tuple = matches!(source.get("items"), Json::Array(_));
        let mut contained = count(source, "minContains", "maxContains");
        if source.get("minContains").is_null() {
            contained.min = 1;
        }
        ArrayRules {
            length: count(source, "minItems", "maxItems"),
            prefix: self.list(node, if is_tuple { "items" } else { "prefixItems" }),
            items: self.one(node, if is_tuple { "additionalItems" } else { "items" }),
            unique: source.get("uniqueItems").is_true(),
            contains: self.one(node, "contains").map(|id| (id, contained)),
        }
    }

    fn object_rules(&mut self, node: &Node) -> ObjectRules {
        let properties = node.entries("properties");
        let properties =
            properties.map(|(name, child)| (name.clone(), self.child(child))).collect();
        let patterns = node.entries("patternProperties");
        let patterns = patterns
            .filter_map(|(name, child)| Some((self.pattern(name)?, self.child(child))))
            .collect();
        let dependents = ["dependencies", "dependentRequired", "dependentSchemas"]
            .into_iter()
            .flat_map(|keyword| node.entries(keyword))
            .map(|(name, mut child)| {
                if let Json::Array(_) = child.value {
                    child.value = Json::object([("required", child.value)]);
                }
                (name.clone(), self.child(child))
            })
            .collect();
        ObjectRules {
            size: count(&node.value, "minProperties", "maxProperties"),
            properties,
            required: node.value.get("required").items().iter().map(Json::to_text).collect(),
            patterns,
            additional: self.one(node, "additionalProperties"),
            unevaluated: self.one(node, "unevaluatedProperties"),
            names: self.one(node, "propertyNames"),
            dependents,
        }
    }

    fn discriminator(&mut self, node: &Node, documents: &mut Documents) -> Option<Discriminator> {
        let source = node.field("discriminator")?;
        let property = source.value.as_str().or(source.value.get("propertyName").as_str())?.into();
        let mapping = source.entries("mapping").filter_map(|(tag, target)| {
            let target = target.value.as_str()?;
            let by_name = format!("#/components/schemas/{target}");
            let found =
                documents.follow(node, &by_name).or_else(|_| documents.follow(node, target));
            Some((tag.clone(), self.add(found.ok()?)))
        });
        Some(Discriminator { property, mapping: mapping.collect() })
    }

    fn spread_flaws(&mut self) {
        let flawed = self.schemas.iter().enumerate().filter(|(_, schema)| schema.flaw.is_some());
        let mut flawed: Vec<u32> = flawed.map(|(index, _)| index as u32).collect();
        if !flawed.is_empty() {
            self.uses.sort_unstable_by_key(|(used, _)| used.0);
        }
        while let Some(index) = flawed.pop() {
            let flaw = self.schemas[index as usize].flaw.clone();
            let first = self.uses.partition_point(|(used, _)| used.0 < index);
            for (_, user) in self.uses[first..].iter().take_while(|(used, _)| used.0 == index) {
                let slot = &mut self.schemas[user.0 as usize].flaw;
                if slot.is_none() {
                    slot.clone_from(&flaw);
                    flawed.push(user.0);
                }
            }
        }
    }
}

impl Schemas {
    /// Raises every height from 0 until none moves. Only a circle that nests keeps climbing.
    fn measure_heights(&mut self) {
        for _ in 0..2 * ENDLESS {
            let mut moved = false;
            for index in (0..self.0.len()).rev() {
                let height = self.least_height(&self.0[index]).min(ENDLESS);
                moved |= std::mem::replace(&mut self.0[index].height, height) != height;
            }
            if !moved {
                return;
            }
        }
    }

    fn least_height(&self, schema: &Schema) -> u8 {
        if schema.names_null() {
            return 0;
        }
        let height = |id: &Id| self[*id].height;
        let choices = schema.choices.iter().filter_map(|of| of.branches.iter().map(height).min());
        let fields = schema.object.iter().flat_map(|object| {
            object.required.iter().filter_map(|name| object.properties.get(name))
        });
        let items = schema.array.iter().filter(|array| array.length.min > 0);
        let nested = fields.chain(items.flat_map(|array| array.prefix.iter().chain(&array.items)));
        let parts = schema.all_of.iter().map(height).chain(choices);
        parts.chain(nested.map(|id| height(id) + 1)).max().unwrap_or(0)
    }
}

/// `Pet`, in `#/components/schemas/Pet` and in `models/Pet.yaml`.
fn name_in(reference: &str) -> &str {
    let last = reference.rsplit(['/', '#']).next().unwrap_or(reference);
    [".yaml", ".yml", ".json"].iter().find_map(|end| last.strip_suffix(end)).unwrap_or(last)
}

fn allowed(source: &Json, types: Option<Types>) -> Option<Arc<[Json]>> {
    let constant = source.child("const").map(std::slice::from_ref);
    let values = constant.or(Some(source.get("enum").items()).filter(|items| !items.is_empty()))?;
    // In YAML it is easy to forget the quotes of `enum: [1, 2]` on a string.
    let as_meant = |value: &Json| match value {
        Json::Number(_) | Json::Bool(_) if types == Some(Types::STRING) => {
            Json::String(value.to_text())
        }
        _ => value.clone(),
    };
    Some(values.iter().map(as_meant).collect())
}

/// A number, even if it was put in quotes.
fn number(value: &Json) -> Option<f64> {
    value
        .as_f64()
        .or_else(|| value.as_str()?.parse().ok().filter(|number: &f64| number.is_finite()))
}

fn count(source: &Json, min: &str, max: &str) -> Count {
    let read = |keyword| number(source.get(keyword)).map(|count| count as usize);
    Count { min: read(min).unwrap_or(0), max: read(max).unwrap_or(usize::MAX) }
}

fn number_rules(source: &Json) -> NumberRules {
    // `exclusiveMinimum` is a flag on `minimum` up to 3.0, and a bound of its own in 3.1.
    let bound = |plain, strict, inward: f64| {
        let strict = source.get(strict);
        let plain =
            number(source.get(plain)).map(|value| Bound { value, exclusive: strict.is_true() });
        let strict = number(strict).map(|value| Bound { value, exclusive: true });
        plain
            .into_iter()
            .chain(strict)
            .max_by(|a, b| (a.value * inward).total_cmp(&(b.value * inward)))
    };
    NumberRules {
        minimum: bound("minimum", "exclusiveMinimum", 1.0),
        maximum: bound("maximum", "exclusiveMaximum", -1.0),
        multiple_of: number(source.get("multipleOf")).filter(|step| *step > 0.0),
    }
}
