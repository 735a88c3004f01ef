//! A generated body satisfies its schema, and a request is judged as an independent validator
//! judges it. Each schema is built around a value that it accepts, so it can be satisfied.

#![no_main]

use http::Request;
use libfuzzer_sys::arbitrary::{self, Arbitrary};
use libfuzzer_sys::fuzz_target;
use serde_json::{Map, Value, json};
use tower_weir_fuzz::{ask, describe};

/// A value, and how much room its schema leaves around it.
#[derive(Arbitrary, Debug)]
enum Shape {
    Boolean(bool),
    Integer {
        times: i32,
        step: u8,
        below: Option<u8>,
        above: Option<u8>,
    },
    Number {
        sixteenths: i32,
        below: Option<u8>,
        above: Option<u8>,
    },
    Text {
        length: u8,
        shorter: Option<u8>,
        longer: Option<u8>,
        pattern: Option<u8>,
    },
    List {
        item: Box<Shape>,
        length: u8,
        fewer: Option<u8>,
        more: Option<u8>,
    },
    Object {
        fields: Vec<(Shape, bool)>,
        is_closed: bool,
    },
    AnyOf(Box<Shape>, Box<Shape>),
    /// Its keywords are dealt to the two halves of an `allOf`.
    Split(Box<Shape>, u8),
}

const NAMES: [&str; 5] = ["id", "email", "price", "createdAt", "ü/~"];
const PATTERNS: [&str; 4] = ["^[a-z]*$", "^(a|b|cd)*$", r"^\S*$", "^[^b-y]*$"];

impl Shape {
    /// The schema and the value.
    fn build(&self) -> (Value, Value) {
        let less = |of: u8, by: &Option<u8>| by.map(|by| of.saturating_sub(by));
        let plus = |of: u8, by: &Option<u8>| by.map(|by| u32::from(of) + u32::from(by));
        let (mut schema, value) = match self {
            Self::Boolean(value) => (json!({"type": "boolean"}), json!(value)),
            Self::Integer { times, step, below, above } => {
                let value = i64::from(*times) * i64::from(*step.max(&1));
                let schema = json!({"type": "integer", "multipleOf": step.max(&1),
                    "minimum": below.map(|by| value - i64::from(by)),
                    "exclusiveMaximum": above.map(|by| value + 1 + i64::from(by))});
                (schema, json!(value))
            }
            Self::Number { sixteenths, below, above } => {
                let at = |by: f64| (f64::from(*sixteenths) + by) / 16.0;
                let schema = json!({"type": "number",
                    "exclusiveMinimum": below.map(|by| at(-1.0 - f64::from(by))),
                    "maximum": above.map(|by| at(by.into()))});
                (schema, json!(at(0.0)))
            }
            Self::Text { length, shorter, longer, pattern } => {
                let schema = json!({"type": "string",
                    "minLength": less(*length, shorter), "maxLength": plus(*length, longer),
                    "pattern": pattern.map(|at| PATTERNS[usize::from(at) % PATTERNS.len()])});
                (schema, json!("a".repeat((*length).into())))
            }
            Self::List { item, length, fewer, more } => {
                let ((items, item), length) = (item.build(), length % 3);
                let schema = json!({"type": "array", "items": items,
                    "minItems": less(length, fewer), "maxItems": plus(length, more)});
                (schema, json!(vec![item; length.into()]))
            }
            Self::Object { fields, is_closed } => {
                let (mut properties, mut required, mut value) = (Map::new(), Vec::new(), json!({}));
                for (name, (field, is_required)) in NAMES.into_iter().zip(fields) {
                    let (schema, field) = field.build();
                    properties.insert(name.into(), schema);
                    required.extend(is_required.then_some(name));
                    value[name] = field;
                }
                let schema = json!({"type": "object", "properties": properties,
                    "required": required, "additionalProperties": is_closed.then_some(false)});
                (schema, value)
            }
            Self::AnyOf(other, own) => {
                let (schema, value) = own.build();
                (json!({"anyOf": [other.build().0, schema]}), value)
            }
            Self::Split(whole, deal) => {
                let ((whole, value), mut halves) = (whole.build(), [json!({}), json!({})]);
                for (at, (keyword, rule)) in whole.as_object().unwrap().iter().enumerate() {
                    halves[usize::from(deal >> at & 1)][keyword] = rule.clone();
                }
                (json!({"allOf": halves}), value)
            }
        };
        schema.as_object_mut().unwrap().retain(|_, rule| !rule.is_null());
        (schema, value)
    }
}

fuzz_target!(|shapes: (Shape, Shape)| {
    let ((schema, witness), (_, stranger)) = (shapes.0.build(), shapes.1.build());
    let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
    compiler.add_resource("urn:subject", schema.clone()).unwrap();
    let index = compiler.compile("urn:subject", &mut schemas).unwrap();
    let is_valid = |value: &Value| schemas.validate(value, index).is_ok();

    let body = json!({"content": {"application/json": {"schema": schema}}});
    let operation = json!({"requestBody": body, "responses": {"200": body}});
    let description = json!({"openapi": "3.1.0", "paths": {"/": {"post": operation}}});
    let Ok(mock) = describe(description.to_string().as_bytes()) else { return };
    for sent in [&witness, &stranger] {
        let request = Request::post("/").header("content-type", "application/json");
        let answer = ask(&mock, request.body(sent.to_string().into()).unwrap());
        assert_eq!(answer.status() != 422, is_valid(sent), "{sent} against {schema}");
        if answer.status() == 200 {
            let made = serde_json::from_slice(answer.body()).unwrap();
            assert!(is_valid(&made), "{made} does not satisfy {schema}");
        }
    }
});
