//! Generated values, and our validator's verdicts, held against an independent validator.

use fastrand::Rng;
use serde_json::{Value, json};

use super::{GenerationContext, generate};
use crate::document::Documents;
use crate::json::Json;
use crate::schema::{Compiler, Dialect, Direction, Id, Schemas, Validator};

struct Subject {
    source: Value,
    schemas: Schemas,
    id: Id,
}

impl Subject {
    fn new(source: Value) -> Self {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, source.to_string()).unwrap();
        let mut documents = Documents::open(file.path(), None).unwrap();
        let mut compiler = Compiler::new(Dialect::Draft2020);
        let id = compiler.add(documents.main());
        Self { source, schemas: compiler.finish(&mut documents).unwrap(), id }
    }

    fn generate(&self, seed: u64) -> Value {
        let context = GenerationContext {
            seed,
            varied: seed % 2 == 1,
            name: "",
            parameters: &[],
            ends_in_parameter: false,
        };
        serde_json::from_slice(&generate(&self.schemas, self.id, &context).unwrap().to_vec())
            .unwrap()
    }

    fn accepts(&self, value: &Value) -> bool {
        let value = Json::parse(value.to_string().as_bytes()).unwrap();
        Validator::new(&self.schemas, Direction::Response, usize::MAX).accepts(self.id, &value)
    }

    fn referee(&self) -> impl Fn(&Value) -> bool + use<> {
        let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
        compiler.enable_format_assertions();
        compiler.add_resource("urn:subject", self.source.clone()).unwrap();
        let index = compiler.compile("urn:subject", &mut schemas).unwrap();
        move |value| schemas.validate(value, index).is_ok()
    }
}

#[track_caller]
fn assert_satisfied(schemas: impl IntoIterator<Item = Value>) {
    let mut misses = Vec::new();
    for subject in schemas.into_iter().map(Subject::new) {
        let is_valid = subject.referee();
        let invalid = (0..12).map(|seed| subject.generate(seed)).find(|value| !is_valid(value));
        misses.extend(invalid.map(|value| format!("{value} does not satisfy {}", subject.source)));
    }
    assert!(misses.is_empty(), "{}", misses.join("\n"));
}

#[test]
fn numbers_keep_their_bounds() {
    assert_satisfied([
        json!({"type": "integer", "exclusiveMinimum": 4, "exclusiveMaximum": 6}),
        json!({"type": "integer", "maximum": -7000}),
        json!({"type": "integer", "minimum": 0.5, "maximum": 1.5}),
        json!({"type": "integer", "minimum": 9_007_199_254_740_993_u64}),
        json!({"type": "integer", "minimum": i64::MIN, "maximum": i64::MAX}),
        json!({"type": "integer", "multipleOf": 2.5, "minimum": 11, "maximum": 19}),
        json!({"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 0.001}),
        json!({"type": "number", "minimum": 0.123_456, "maximum": 0.123_456}),
        json!({"type": "number", "multipleOf": 0.01, "minimum": 0, "maximum": 1}),
        json!({"type": "number", "minimum": -1.7e308, "maximum": 1.7e308}),
        json!({"type": "number", "minimum": 1e300}),
        json!({"type": "integer", "allOf": [{"multipleOf": 4}, {"multipleOf": 6}], "minimum": 1, "maximum": 13}),
        json!({"type": "integer", "minimum": 1, "maximum": 3, "not": {"enum": [1, 2]}}),
    ]);
}

#[test]
fn strings_keep_their_formats_and_lengths() {
    let formats = "date time date-time duration email hostname ipv4 ipv6 uri uri-reference iri \
                   uuid json-pointer relative-json-pointer uri-template regex";
    assert_satisfied(formats.split(' ').map(|format| json!({"type": "string", "format": format})));
    assert_satisfied([
        json!({"type": "string", "maxLength": 0}),
        json!({"type": "string", "minLength": 300, "maxLength": 300}),
        json!({"type": "string", "format": "email", "maxLength": 12}),
        json!({"type": "string", "format": "email", "minLength": 50}),
        json!({"type": "string", "format": "uri", "minLength": 80}),
        json!({"type": "string", "format": "date-time", "minLength": 24}),
        json!({"type": "string", "format": "email", "pattern": "@corp\\.test$"}),
    ]);
}

#[test]
fn strings_match_their_patterns() {
    let patterns = [
        r"^[A-Z]{3}-\d{4}$",
        r"^\+[1-9]\d{1,14}$",
        r"^(AC|SK)[0-9a-fA-F]{32}$",
        r"^([a-z]+\.)+[a-z]{2,}$",
        r"^[^\s@]+@[^\s@]+$",
        r"^\p{Greek}+$",
        r"^\/v\d\/\S*$",
        r"\d{3}",
    ];
    assert_satisfied(patterns.map(|pattern| json!({"type": "string", "pattern": pattern})));
    assert_satisfied([
        json!({"type": "string", "pattern": "^[a-f]+$", "minLength": 64, "maxLength": 64}),
        json!({"type": "string", "pattern": "^[A-Z]+-[0-9]+$", "maxLength": 3}),
        json!({"type": "string", "pattern": "^id_", "minLength": 20}),
        json!({"type": "string", "pattern": r"^\p{Lu}{1,60}$"}),
        json!({"type": "string", "pattern": "_id$", "minLength": 20}),
        json!({"allOf": [{"pattern": "^[a-c]{2}$"}, {"pattern": "c$"}], "type": "string"}),
    ]);
}

#[test]
fn a_pattern_is_met_at_any_length_that_it_allows() {
    let patterns = [
        "^(a|b|cd)*$",
        "^(a|bcdefg)+$",
        "^(ab|cde)+$",
        r"^([a-z]{1,3}\.){2,}[a-z]{2}$",
        r"^\p{Greek}+-\d{1,3}$",
        r"^(\d{3}|[a-z]{9,})(-x)?$",
    ];
    assert_satisfied(patterns.into_iter().flat_map(|pattern| {
        [10, 61, 255].map(|n| json!({"pattern": pattern, "minLength": n, "maxLength": n}))
    }));
    let any_branch = json!({"pattern": "^(cat|mouse|elephant)$"});
    assert_satisfied([json!({"items": any_branch, "minItems": 3, "uniqueItems": true})]);
}

/// The referee's regular expressions do not have these.
#[test]
fn patterns_are_read_as_ecmascript() {
    let cases = [
        (r"^(?=.*[A-Z])(?=.*\d)(?!.*\s).{8,}$", "Passw0rds", "password"),
        (r"^[\w-.]+$", "a-b.c", "é"),
        (r"^[[\]]+$", "[]", "a"),
        (r"^{\d}$", "{1}", "1"),
        (r"^[a&&b]\_\:$", "&_:", "c_:"),
        (r"^[\u0020-\uD7FF\uD800-\uDBFF]$", "é", "\t"),
        (r"^[\u{3b1}-\u{3c9}]$", "λ", "u"),
        (r"/^a+$/", "aa", "/a/"),
    ];
    for (pattern, matching, other) in cases {
        let subject = Subject::new(json!({"type": "string", "pattern": pattern}));
        assert!(subject.accepts(&json!(matching)) && !subject.accepts(&json!(other)), "{pattern}");
        assert!((0..8).all(|seed| subject.accepts(&subject.generate(seed))), "{pattern}");
    }
}

#[test]
fn arrays_and_objects_keep_their_shape() {
    assert_satisfied([
        json!({"type": "array", "minItems": 2, "uniqueItems": true, "items": {"type": "boolean"}}),
        json!({"minItems": 60, "uniqueItems": true, "items": {"type": "string", "examples": ["a"]}}),
        json!({"minItems": 20, "uniqueItems": true, "items": {"type": "integer", "minimum": 1, "maximum": 20}}),
        json!({"minItems": 3, "uniqueItems": true}),
        json!({"prefixItems": [{"const": 1}, {"const": 1}], "items": false, "minItems": 2}),
        json!({"items": {"type": "integer"}, "contains": {"const": 7}, "minContains": 2}),
        json!({"type": "object", "minProperties": 30, "additionalProperties": {"type": "integer"}}),
        json!({"type": "object", "maxProperties": 1, "required": ["b"], "properties": {"a": {}, "b": {}}}),
        json!({"patternProperties": {"^x-[a-z]$": {"const": 1}}, "additionalProperties": false, "minProperties": 3}),
        json!({"propertyNames": {"enum": ["en", "de"]}, "minProperties": 2}),
        json!({"required": ["a"], "dependentRequired": {"a": ["b"]}}),
        json!({"required": ["a"], "dependentSchemas": {"a": {"required": ["b"], "properties": {"b": {"const": 2}}}}}),
        json!({"required": ["undeclared"], "additionalProperties": {"type": "boolean"}}),
    ]);
}

#[test]
fn combinations_are_satisfied_as_a_whole() {
    let pet = |sound: &str| json!({"type": "object", "properties": {sound: {"type": "string"}}});
    assert_satisfied([
        json!({"oneOf": [pet("meow"), pet("bark"), pet("tweet")]}),
        json!({"oneOf": [{"type": "integer"}, {"type": "number"}]}),
        json!({"oneOf": [{"multipleOf": 3}, {"multipleOf": 5}], "type": "integer"}),
        json!({"properties": {"a": {}, "b": {}}, "oneOf": [{"required": ["a"]}, {"required": ["b"]}]}),
        json!({"properties": {"a": {}, "b": {}}, "not": {"required": ["a", "b"]}}),
        json!({"allOf": [pet("a"), {"properties": {"b": {}}, "additionalProperties": false}]}),
        json!({"allOf": [pet("a"), pet("b")], "unevaluatedProperties": false, "required": ["b"]}),
        json!({"allOf": [{"enum": [1, 2, 3]}, {"enum": [3, 4]}]}),
        json!({"anyOf": [{"type": "string"}, {"type": "integer"}], "type": "integer"}),
        json!({"not": {"type": ["object", "array"]}}),
        json!({"enum": [null]}),
        json!({"type": "integer", "examples": ["wrong"], "default": "also wrong"}),
        json!({
            "required": ["kind"], "properties": {"kind": {"enum": ["a", "b"]}},
            "if": {"properties": {"kind": {"const": "a"}}},
            "then": {"required": ["x"]}, "else": {"required": ["y"]},
        }),
        // The wider branch differs from the narrower only in a value that it also allows.
        json!({"oneOf": [
            {"required": ["type"], "properties": {"type": {"type": "string"}}},
            {"required": ["type"], "properties": {"type": {"const": "user"}}},
        ]}),
    ]);
}

#[test]
fn recursion_ends_in_a_valid_value() {
    let this = json!({"$ref": "#"});
    let pair =
        |name: &str| json!({"required": [name, "l", "r"], "properties": {"l": this, "r": this}});
    assert_satisfied([
        json!({"type": "object", "properties": {"next": this}}),
        json!({"required": ["children"], "properties": {"children": {"type": "array", "items": this}}}),
        json!({"type": ["object", "null"], "required": ["next"], "properties": {"next": this}}),
        json!({"type": "object", "required": ["next"], "properties": {"next": {"anyOf": [this, {"type": "null"}]}}}),
        json!({"anyOf": [pair("add"), pair("multiply"), pair("subtract"), {"type": "integer"}]}),
        json!({"type": "array", "items": this}),
        json!({"type": "object", "additionalProperties": this}),
    ]);
}

#[test]
fn a_schema_that_nothing_satisfies_still_ends() {
    let requires_itself =
        json!({"required": ["a", "b"], "properties": {"a": {"$ref": "#"}, "b": {"$ref": "#"}}});
    assert!(Subject::new(requires_itself).generate(0)["a"].is_object());
    assert!(Subject::new(json!({"anyOf": [{"$ref": "#"}, {"$ref": "#"}]})).generate(0).is_object());
    assert_eq!(Subject::new(json!({"type": "integer", "minimum": 5, "maximum": 4})).generate(0), 5);
}

fn random_value(depth: u8, rng: &mut Rng) -> Value {
    let size = rng.usize(..4);
    match rng.u8(..if depth == 0 { 5 } else { 9 }) {
        0 => Value::Null,
        1 => json!(rng.bool()),
        2 => json!(rng.i32(-50..50)),
        3 => json!(f64::from(rng.i32(-50..50)) / 4.0 + 0.125),
        4 => json!("x".repeat(size)),
        5 => (0..size).map(|_| random_value(depth - 1, rng)).collect(),
        _ => (0..size)
            .map(|_| (rng.char('a'..='e').to_string(), random_value(depth - 1, rng)))
            .collect(),
    }
}

/// A random schema that `witness` satisfies.
fn schema_for(witness: &Value, rng: &mut Rng) -> Value {
    let keywords = match witness {
        _ if rng.u8(..8) == 0 => {
            json!({"allOf": [schema_for(witness, rng), schema_for(witness, rng)]})
        }
        _ if rng.u8(..8) == 0 => {
            json!({"anyOf": [schema_for(&random_value(1, rng), rng), schema_for(witness, rng)]})
        }
        Value::Null => json!({"type": "null"}),
        Value::Bool(_) => json!({"type": "boolean", "enum": ["other", witness]}),
        Value::Number(number) => {
            let (kind, step) = if number.is_f64() { ("number", 0.125) } else { ("integer", 1.0) };
            let number = number.as_f64().unwrap();
            json!({"type": kind, "minimum": number, "exclusiveMaximum": number + 0.5, "multipleOf": step})
        }
        Value::String(text) => {
            json!({"type": "string", "minLength": text.len(), "maxLength": text.len(), "pattern": "^[w-z]*$"})
        }
        Value::Array(items) => {
            let prefix: Vec<_> =
                items.iter().map(|item| schema_for(item, rng)).chain([json!({})]).collect();
            json!({"type": "array", "prefixItems": prefix, "minItems": items.len(), "maxItems": items.len()})
        }
        Value::Object(fields) => {
            let properties: Value =
                fields.iter().map(|(name, value)| (name, schema_for(value, rng))).collect();
            let (names, size) = (Vec::from_iter(fields.keys()), fields.len());
            let closed = json!({"properties": properties, "additionalProperties": false});
            json!({"type": "object", "allOf": [closed], "required": names, "minProperties": size})
        }
    };
    keywords.as_object().unwrap().clone().into_iter().filter(|_| rng.u8(..4) > 0).collect()
}

#[test]
fn random_schemas_are_satisfied_and_judged_alike() {
    let mut rng = Rng::with_seed(8);
    for _ in 0..300 {
        let subject = Subject::new(schema_for(&random_value(3, &mut rng), &mut rng));
        let is_valid = subject.referee();
        let value = subject.generate(rng.u64(..));
        assert!(is_valid(&value), "{value} does not satisfy {}", subject.source);
        for other in (0..20).map(|_| random_value(2, &mut rng)).chain([value]) {
            assert_eq!(subject.accepts(&other), is_valid(&other), "{other} in {}", subject.source);
        }
    }
}
