//! Descriptions and requests that are out to exhaust the mock. Without its limits, these tests
//! would overflow the stack, run out of memory or never end.

use std::fmt::Write;

use serde_json::{Value, json};
use tower_weir::Mock;

use crate::support::{Folder, described, get, petstore, post, returning, send, with_schemas};

fn to(name: impl std::fmt::Display) -> Value {
    json!({"$ref": format!("#/components/schemas/{name}")})
}

/// Schemas from `Root` down to a string, each made by `link` from a reference to the next.
fn chain(length: usize, link: impl Fn(Value) -> Value) -> Value {
    let links = (0..length).map(|index| (index.to_string(), link(to(index + 1))));
    links.chain([("Root".into(), to(0)), (length.to_string(), json!({"type": "string"}))]).collect()
}

#[track_caller]
fn assert_refused(text: impl AsRef<[u8]>, cause: &str) {
    let error = described(text).unwrap_err().to_string();
    assert!(error.contains(cause), "{error}");
}

#[test]
fn aliases_may_not_multiply_without_end() {
    let mut laughs = "openapi: 3.0.0\na0: &a0 [ha]\n".to_owned();
    let mut tower = laughs.clone();
    for level in 1..200 {
        writeln!(laughs, "a{level}: &a{level} [{}]", format!("*a{},", level - 1).repeat(9))
            .unwrap();
        writeln!(tower, "a{level}: &a{level} [*a{}]", level - 1).unwrap();
    }
    assert_refused(laughs, "aliases expand past the limit of 64 MiB at line 9");
    assert_refused(tower, "deeper than the limit of 128");
    assert_refused(
        format!("a: &a {}\nb: [{}]", "x".repeat(1 << 16), "*a,".repeat(2000)),
        "aliases expand",
    );
    assert_refused("a: &a [*a]", "inside its own anchor");
}

#[test]
fn nesting_and_size_are_bounded() {
    assert_refused("[".repeat(100_000), "nesting limit of 128");
    assert_refused(format!("a: {}", "{a: ".repeat(100_000)), "limit");
    assert_refused("- ".repeat(100_000), "deeper than the limit of 128");

    let folder = Folder::new();
    let path = folder.write("api.yaml", "");
    std::fs::File::options().write(true).open(&path).unwrap().set_len(65 << 20).unwrap();
    assert!(Mock::open(path).unwrap_err().to_string().contains("larger than the limit of 64 MiB"));
}

#[test]
fn shared_parts_may_not_multiply_without_end() {
    let paths: Value = (0..3000).map(|n| (format!("/{n}"), json!({"$ref": "#/x-item"}))).collect();
    let item = json!({"get": {"parameters": vec![json!(null); 3000]}});
    assert_refused(
        json!({"openapi": "3.0.0", "paths": paths, "x-item": item}).to_string(),
        "more parts than the limit",
    );
}

#[tokio::test]
async fn a_body_that_must_be_huge_is_refused() {
    let wide = |next: Value| json!({"required": ["a", "b", "c"], "properties": {"a": next, "b": next, "c": next}});
    let schemas = [
        json!({"type": "array", "minItems": 1e12}),
        json!({"type": "object", "minProperties": 1e12}),
        json!({"type": "string", "minLength": 1e18}),
        json!({"type": "string", "pattern": "^((a{1000}){1000}){1000}$"}),
        json!({"minItems": 1000, "items": {"type": "string", "minLength": 100_000}}),
    ];
    for schemas in schemas.map(|root| json!({"Root": root})).into_iter().chain([chain(30, wide)]) {
        get(&with_schemas(&schemas), "/").await.assert_problem(500, "past the limit of 8 MiB");
    }
}

#[tokio::test]
async fn a_body_that_may_be_huge_is_kept_small() {
    let optional = |next: Value| json!({"properties": (0..30).map(|n| (format!("p{n}"), next.clone())).collect::<Value>()});
    for schemas in [
        chain(30, optional),
        json!({"Root": optional(to("Root"))}),
        chain(40, |next| json!({"items": next})),
    ] {
        let reply = get(&with_schemas(&schemas), "/").await;
        assert!(reply.status == 200 && reply.text.len() < 64 << 10, "{} bytes", reply.text.len());
    }
}

#[tokio::test]
async fn long_and_branching_chains_end() {
    assert!(get(&with_schemas(&chain(200, |next| next)), "/").await.json().is_string());
    assert_eq!(get(&with_schemas(&chain(20_000, |next| next)), "/").await.status, 200);
    let nested = chain(5_000, |next| json!({"required": ["a"], "properties": {"a": next}}));
    assert_eq!(get(&with_schemas(&nested), "/").await.status, 200);
    let reply = get(&with_schemas(&chain(24, |next| json!({"allOf": [next, next]}))), "/").await;
    reply.assert_problem(500, "1000000 steps");
}

#[tokio::test]
async fn hostile_requests_are_answered() {
    let mock = petstore();
    send(&mock, "POST /pets", &[], &"[".repeat(100_000)).await.assert_problem(400, "not JSON");
    send(&mock, "POST /pets", &[], &" ".repeat(9 << 20)).await.assert_problem(413, "8 MiB");
    assert_eq!(get(&mock, &"/a".repeat(30_000)).await.status, 404);
    assert_eq!(get(&mock, &format!("/pets?limit{}=1", "%5B".repeat(20_000))).await.status, 400);
    let many = post(&mock, "/pets", &json!({"name": "Rex", "tags": vec![0; 100_000]})).await;
    assert_eq!(many.json()["errors"].as_array().unwrap().len(), 10);

    let mut operation = returning(&json!({}));
    operation["parameters"] =
        json!([{"name": "a", "in": "query", "schema": {"pattern": r"^(?=(a+)+\1$)(a*)*$"}}]);
    let mock =
        described(json!({"openapi": "3.1.0", "paths": {"/": {"get": operation}}}).to_string())
            .unwrap();
    assert_eq!(get(&mock, &format!("/?a={}b", "a".repeat(200))).await.status, 200);
}

#[tokio::test]
async fn what_is_too_costly_to_check_is_taken_as_valid() {
    let mut branches = vec![json!({"type": "string"}); 200];
    branches.push(json!({"type": "integer"}));
    let schema = json!({"items": {"anyOf": branches, "not": {"const": 13}}});
    let mut operation = returning(&json!({}));
    operation["requestBody"] = json!({"content": {"application/json": {"schema": schema}}});
    let description = json!({"openapi": "3.1.0", "paths": {"/": {"post": operation}}});
    let mock = described(description.to_string()).unwrap();
    assert_eq!(post(&mock, "/", &json!([1, 13])).await.status, 422);
    assert_eq!(post(&mock, "/", &json!(vec![1; 2000])).await.status, 200);
}

/// Replaces one value anywhere in `value`, or adds a keyword beside it.
fn damage(value: &mut Value, rng: &mut fastrand::Rng) {
    const KEYWORDS: &str = "$ref type items required properties allOf oneOf not enum pattern format \
        minItems maxLength multipleOf minimum example examples content schema in style servers url";
    let junk = json!([
        null, true, -1, 0, 1e308, 1e-320, "", "é{", "#", "#/paths", "array", "[\\", "*/*", "path",
        [], [[]], [null], {}, {"$ref": "#/components/schemas/Root"}, [{"$ref": "#"}], {"é": {}},
    ]);
    let junk = rng.choice(junk.as_array().unwrap()).unwrap().clone();
    let goes_deeper = rng.u8(..12) > 0;
    match value {
        Value::Object(fields) if goes_deeper && !fields.is_empty() => {
            damage(rng.choice(fields.values_mut()).unwrap(), rng);
        }
        Value::Array(items) if goes_deeper && !items.is_empty() => {
            damage(rng.choice(items).unwrap(), rng);
        }
        Value::Object(fields) => {
            let keywords: Vec<_> = KEYWORDS.split_whitespace().collect();
            fields.insert(rng.choice(keywords).unwrap().into(), junk);
        }
        _ => *value = junk,
    }
}

#[tokio::test]
async fn a_damaged_description_is_refused_or_served() {
    let text =
        json!({"type": "string", "pattern": "^[a-z]+\\d{2}$", "maxLength": 9, "format": "email"});
    let number = json!({"type": "number", "minimum": 1, "maximum": 2, "multipleOf": 0.5});
    let list = json!({"type": "array", "items": {"oneOf": [text, number, to("Root")]}, "uniqueItems": true});
    let content = json!({"application/json": {"schema": to("Root")}, "text/xml": {"schema": list}});
    let operation = json!({
        "parameters": [{"name": "id", "in": "path", "schema": number}, {"name": "q", "in": "query", "schema": list}],
        "requestBody": {"content": content},
        "responses": {"200": {"content": content, "headers": {"x": {"schema": text}}}},
    });
    let root = json!({"required": ["a"], "properties": {"a": list, "b": text, "c": number}});
    let mut rng = fastrand::Rng::with_seed(8);
    let mut served = 0;
    for _ in 0..300 {
        let mut parts = json!([operation, root]);
        (0..4).for_each(|_| damage(&mut parts, &mut rng));
        let description = json!({
            "openapi": "3.1.0", "paths": {"/{id}": {"post": parts[0]}}, "components": {"schemas": {"Root": parts[1]}},
        });
        let Ok(mock) = described(description.to_string()) else { continue };
        for accept in ["*/*", "text/xml"] {
            let reply = send(&mock, "POST /1?q=1.5", &[("accept", accept)], r#"{"a": [1]}"#).await;
            served += usize::from(reply.status == 200);
        }
    }
    assert!(served > 200, "only {served} requests got as far as an answer");
}
