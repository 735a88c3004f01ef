//! Schemas read from a description. A queue stands in for recursion, so no chain is too long.

use std::collections::HashMap;
use std::sync::Arc;

use super::pattern::Budget;
use super::scope::{Scope, Scopes};
use super::{
    ArrayRules, Bound, Choice, Direction, Discriminator, INFINITE_DEPTH, Id, LengthRange, Logic,
    NumberRules, ObjectRules, Pattern, Schema, Schemas, StringRules, Types,
};
use crate::document::{Documents, Node};
use crate::json::{Json, Number, Text};

const MAX_SCHEMAS: usize = 1_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Dialect {
    /// Swagger 2.0 and OpenAPI 3.0, where constraints beside a `$ref` do not count.
    Legacy,
    /// OpenAPI 3.1 and later, which use JSON Schema 2020-12.
    Draft2020,
}

pub(crate) struct Compiler {
    dialect: Dialect,
    schemas: Vec<Schema>,
    /// By the source's address and the dynamic scope. The source is kept so that its address is
    /// not reused.
    known: foldhash::HashMap<(usize, Scope), (Id, Json)>,
    queue: Vec<(Id, Node, Scope)>,
    scopes: Scopes,
    /// The dynamic scope of the schema being read.
    scope: Scope,
    patterns: HashMap<Text, Result<Arc<Pattern>, String>>,
    pattern_budget: Budget,
    /// Each schema, and one that uses it.
    uses: Vec<(Id, Id)>,
    current: Id,
}

impl Compiler {
    pub(crate) fn new(dialect: Dialect) -> Self {
        let nothing = Schema { types: Some(Types::NONE), ..Schema::default() };
        Self {
            dialect,
            scopes: Scopes::default(),
            scope: Scope::default(),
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
        let address = match (&node.value, node.value.address()) {
            (Json::Object(fields), Some(address)) if !fields.is_empty() => address,
            (Json::Bool(false), _) => return Id::NOTHING,
            _ => return Id::ANYTHING,
        };
        let known = self.known.entry((address, self.scope)).or_insert_with(|| {
            let id = Id(self.schemas.len() as u32);
            let source = node.value.clone();
            self.schemas.push(Schema::default());
            self.queue.push((id, node, self.scope));
            (id, source)
        });
        known.0
    }

    pub(crate) fn finish(mut self, documents: &mut Documents) -> Result<Schemas, String> {
        while let Some((id, node, scope)) = self.queue.pop() {
            if self.schemas.len() > MAX_SCHEMAS {
                return Err(format!("it has more schemas than the limit of {MAX_SCHEMAS}"));
            }
            self.current = id;
            let node = documents.enter(node);
            self.scope = self.scopes.enter(scope, &node, documents)?;
            let schema = self.read(&node, documents);
            let slot = &mut self.schemas[id.0 as usize];
            *slot = Schema { name: slot.name.take(), flaw: slot.flaw.take(), ..schema };
        }
        self.propagate_flaws();
        let mut schemas = Schemas(self.schemas);
        schemas.compute_min_depths();
        Ok(schemas)
    }

    fn read(&mut self, node: &Node, documents: &mut Documents) -> Schema {
        let source = &node.value;
        let examples =
            node.items("examples").chain(node.field("example").or(node.field("x-example")));
        let examples = examples.map(|example| documents.example(&example)).collect();
        let references: Vec<_> = ["$ref", "$dynamicRef"]
            .into_iter()
            .filter_map(|keyword| Some((keyword, source.get(keyword).as_str()?)))
            .map(|(keyword, to)| self.reference(node, keyword, to, documents))
            .collect();
        let mut schema = Schema {
            all_of: references.iter().flatten().copied().collect(),
            has_broken_reference: references.contains(&None),
            nullable: source.get("nullable").is_true() || source.get("x-nullable").is_true(),
            omitted_from: [("readOnly", Direction::Request), ("writeOnly", Direction::Response)]
                .into_iter()
                .find_map(|(flag, direction)| source.get(flag).is_true().then_some(direction)),
            examples,
            default: source.get("default").clone(),
            xml: source.get("xml").clone(),
            ..Schema::default()
        };
        if !references.is_empty() && self.dialect == Dialect::Legacy {
            return schema;
        }
        schema.types = self.types(source.get("type"));
        schema.allowed = allowed(source, schema.types, self.dialect);
        schema.format = source.get("format").as_str().map(Text::from);
        // JSON Schema 2020-12 makes `format` a mere hint, while OpenAPI's data types pair it with `type`.
        schema.format_binds_requests = self.dialect == Dialect::Legacy || schema.types.is_some();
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
            "items" | "prefixItems" | "minItems" | "maxItems" | "uniqueItems" | "contains"
            | "unevaluatedItems" => {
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

    fn reference(
        &mut self,
        from: &Node,
        keyword: &str,
        reference: &str,
        documents: &mut Documents,
    ) -> Option<Id> {
        let mut target = self.unless_flawed(documents.follow(from, reference))?;
        if keyword == "$dynamicRef" {
            target = self.scopes.rebind(self.scope, reference, target);
        }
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
            unevaluated: self.one(node, "unevaluatedItems"),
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

    fn propagate_flaws(&mut self) {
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
    /// A fixed-point iteration: raises every `min_depth` from 0 until none changes. Only a schema
    /// that requires itself keeps rising, up to [`INFINITE_DEPTH`].
    fn compute_min_depths(&mut self) {
        for _ in 0..2 * INFINITE_DEPTH {
            let mut moved = false;
            for index in (0..self.0.len()).rev() {
                let min_depth = self.min_depth(&self.0[index]).min(INFINITE_DEPTH);
                moved |= std::mem::replace(&mut self.0[index].min_depth, min_depth) != min_depth;
            }
            if !moved {
                return;
            }
        }
    }

    fn min_depth(&self, schema: &Schema) -> u8 {
        if schema.is_nullable() {
            return 0;
        }
        let min_depth = |id: &Id| self[*id].min_depth;
        let choices =
            schema.choices.iter().filter_map(|of| of.branches.iter().map(min_depth).min());
        let fields = schema.object.iter().flat_map(|object| {
            object.required.iter().filter_map(|name| object.properties.get(name))
        });
        let items = schema.array.iter().filter(|array| array.length.min > 0);
        let nested = fields.chain(items.flat_map(|array| array.prefix.iter().chain(&array.items)));
        let parts = schema.all_of.iter().map(min_depth).chain(choices);
        parts.chain(nested.map(|id| min_depth(id) + 1)).max().unwrap_or(0)
    }
}

/// `Pet`, in `#/components/schemas/Pet` and in `models/Pet.yaml`.
fn name_in(reference: &str) -> &str {
    let last = reference.rsplit(['/', '#']).next().unwrap_or(reference);
    [".yaml", ".yml", ".json"].iter().find_map(|end| last.strip_suffix(end)).unwrap_or(last)
}

fn allowed(source: &Json, types: Option<Types>, dialect: Dialect) -> Option<Arc<[Json]>> {
    let constant = source.child("const").map(std::slice::from_ref);
    // The older dialects forbid an empty `enum`, so there it is a slip and not a ban on everything.
    let listed = match source.get("enum") {
        Json::Array(items) if !items.is_empty() || dialect == Dialect::Draft2020 => Some(&**items),
        _ => None,
    };
    let values = constant.or(listed)?;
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
fn number(value: &Json) -> Option<Number> {
    match value {
        Json::Number(number) => Some(number.clone()),
        _ => Number::parse(value.as_str()?),
    }
}

fn count(source: &Json, min: &str, max: &str) -> LengthRange {
    let read = |keyword| number(source.get(keyword)).map(|count| count.as_f64() as usize);
    LengthRange { min: read(min).unwrap_or(0), max: read(max).unwrap_or(usize::MAX) }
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
            .max_by(|a, b| (a.value.as_f64() * inward).total_cmp(&(b.value.as_f64() * inward)))
    };
    NumberRules {
        minimum: bound("minimum", "exclusiveMinimum", 1.0),
        maximum: bound("maximum", "exclusiveMaximum", -1.0),
        multiple_of: number(source.get("multipleOf"))
            .map(|step| step.as_f64())
            .filter(|step| *step > 0.0),
    }
}
