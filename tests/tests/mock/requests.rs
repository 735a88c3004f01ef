//! Requests held against the description.

use serde_json::{Value, json};
use tower_weir::Mock;

use crate::support::{Folder, described, get, petstore, petstore_builder, post, send};

fn taking(path: &str, operation: &Value) -> Mock {
    let mut operation = operation.clone();
    operation["responses"] = json!({"204": {}});
    described(json!({"openapi": "3.0.3", "paths": {path: {"post": operation}}}).to_string())
        .unwrap()
}

fn body_of(media: &str, schema: &Value) -> Mock {
    taking("/", &json!({"requestBody": {"required": true, "content": {media: {"schema": schema}}}}))
}

#[tokio::test]
async fn a_breach_is_told_where_and_how() {
    let mock = petstore();
    get(&mock, "/pets/rex")
        .await
        .assert_problem(400, r#"path parameter `petId` must be an integer, not "rex""#);
    get(&mock, "/pets?limit=101").await.assert_problem(400, "`limit` must be at most 100");
    send(&mock, "POST /pets", &[], "").await.assert_problem(400, "a body is required");
    send(&mock, "POST /pets", &[], "{").await.assert_problem(400, "not JSON");
    send(&mock, "POST /pets", &[("content-type", "text/plain")], "a")
        .await
        .assert_problem(415, "application/json");

    let reply = post(&mock, "/pets", &json!({"born": "2023-02-29", "tags": ["a", 1]})).await;
    assert_eq!(
        (reply.status, &reply.json()["errors"]),
        (
            422,
            &json!([
                {"in": "body", "name": "", "message": "must have the field `name`"},
                {"in": "body", "name": "/born", "message": "must be a valid date, not \"2023-02-29\""},
                {"in": "body", "name": "/tags/1", "message": "must be a string, not 1"},
            ])
        )
    );
}

#[tokio::test]
async fn a_read_only_field_is_not_required_and_a_nullable_one_may_be_null() {
    assert_eq!(post(&petstore(), "/pets", &json!({"name": "Rex", "born": null})).await.status, 201);
}

#[tokio::test]
async fn checking_can_be_turned_off() {
    let mock = petstore_builder().validate(false).build().unwrap();
    assert_eq!(get(&mock, "/pets/rex").await.status, 200);
    assert_eq!(send(&mock, "POST /pets", &[("accept", "text/csv")], "{").await.status, 201);
}

#[tokio::test]
async fn query_parameters_are_read_in_their_styles() {
    let list = json!({"type": "array", "items": {"type": "integer"}, "minItems": 2});
    let object =
        json!({"type": "object", "required": ["n"], "properties": {"n": {"type": "integer"}}});
    let cases = [
        (json!({"schema": list}), "a=1&a=2", "a=1,2"),
        (json!({"schema": list}), "a%5B%5D=1&a%5B%5D=2", "a=1"),
        (json!({"schema": list, "explode": false}), "a=1,2", "a=1,x"),
        (json!({"schema": list, "style": "spaceDelimited"}), "a=1%202", "a=1,2"),
        (json!({"schema": object, "style": "deepObject"}), "a%5Bn%5D=1", "a%5Bn%5D=x"),
        (json!({"schema": object}), "n=1", "n=x"),
        (json!({"schema": object, "explode": false}), "a=n,1", "a=m,1"),
        (
            json!({"content": {"application/json": {"schema": object}}}),
            "a=%7B%22n%22:1%7D",
            "a=%7B%7D",
        ),
        (json!({"schema": {"type": "boolean"}}), "a=true", "a=1"),
        (json!({"schema": {"type": "number"}}), "a=-1.5", "a=NaN"),
        (json!({"schema": {"type": "string", "enum": [1]}}), "a=1", "a=2"),
        (json!({"schema": {"enum": [1]}}), "a=1", "b=1"),
        (json!({"schema": {"oneOf": [{"type": "integer"}, {"enum": ["all"]}]}}), "a=all", "a=some"),
    ];
    for (mut parameter, good, bad) in cases {
        (parameter["name"], parameter["in"], parameter["required"]) =
            (json!("a"), json!("query"), json!(true));
        let mock = taking("/", &json!({"parameters": [parameter]}));
        for (query, status) in [(good, 204), (bad, 400)] {
            let reply = send(&mock, &format!("POST /?{query}"), &[], "").await;
            assert_eq!(reply.status, status, "{query} for {parameter}: {}", reply.text);
        }
    }
}

#[tokio::test]
async fn headers_cookies_and_matrix_parameters_are_checked() {
    let list = json!({"type": "array", "items": {"type": "integer"}});
    let mock = taking(
        "/{ids}",
        &json!({"parameters": [
            {"name": "ids", "in": "path", "style": "matrix", "schema": list},
            {"name": "X-Ids", "in": "header", "required": true, "schema": list},
            {"name": "session", "in": "cookie", "required": true, "schema": {"type": "string", "format": "uuid"}},
        ]}),
    );
    let good = [("x-ids", "1, 2"), ("cookie", "a=b; session=6f1c2a34-0000-4000-a000-0123456789ab")];
    assert_eq!(send(&mock, "POST /;ids=1,2", &good, "").await.status, 204);
    let bad = send(&mock, "POST /;ids=x", &[("cookie", "session=1")], "").await;
    for words in
        ["`ids/0` must be an integer", "`X-Ids` is required", "`session` must be a valid uuid"]
    {
        bad.assert_problem(400, words);
    }
}

#[tokio::test]
async fn forms_are_checked() {
    let card = json!({"type": "object", "properties": {"cvc": {"type": "integer"}}});
    let schema =
        json!({"required": ["cards"], "properties": {"cards": {"type": "array", "items": card}}});
    let media = "application/x-www-form-urlencoded";
    let (mock, form) = (body_of(media, &schema), [("content-type", media)]);
    assert_eq!(send(&mock, "POST /", &form, "cards[0][cvc]=123").await.status, 204);
    send(&mock, "POST /", &form, "cards[0][cvc]=x").await.assert_problem(422, "`/cards/0/cvc`");

    let mock = body_of("multipart/form-data", &schema);
    let multipart = [("content-type", "multipart/form-data; boundary=b")];
    let part = |name| {
        format!("--b\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n1\r\n--b--\r\n")
    };
    assert_eq!(send(&mock, "POST /", &multipart, &part("cards")).await.status, 204);
    send(&mock, "POST /", &multipart, &part("other")).await.assert_problem(422, "the part `cards`");
}

#[tokio::test]
async fn one_kind_of_json_does_not_pass_for_another() {
    let patch = body_of("application/merge-patch+json", &json!({}));
    assert_eq!(post(&patch, "/", &json!({})).await.status, 415);
    let any = body_of("*/*", &json!({}));
    assert_eq!(post(&any, "/", &json!({})).await.status, 204);
    assert_eq!(send(&any, "POST /", &[], "{}").await.status, 204);
}

#[tokio::test]
async fn a_failed_choice_says_what_the_likeliest_branch_lacks() {
    let mock = body_of(
        "application/json",
        &json!({"oneOf": [{"type": "string"}, {"type": "object", "required": ["a"]}]}),
    );
    post(&mock, "/", &json!({}))
        .await
        .assert_problem(422, "none of its alternatives; the body must have the field `a`");
}

/// Each case is a parameter `a`, the requests that it must accept, and one that it must refuse.
#[tokio::test]
async fn every_style_of_the_specification_is_accepted() {
    let list = json!({"type": "array", "items": {"type": "integer"}, "minItems": 2});
    let words = json!({"type": "array", "items": {"enum": ["x,y", "z"]}});
    let object = json!({"type": "object", "required": ["r", "g"], "additionalProperties": false,
        "properties": {"r": {"type": "integer"}, "g": {"type": "string"}}});
    let free = json!({"type": "object", "additionalProperties": {"type": "integer"}});
    let one = json!({"type": "integer"});
    let text = json!({"enum": ["a b+c"]});
    let cases: [(_, _, _, _, &[&str], _); 24] = [
        ("path", "simple", false, &list, &["/1,2", "/1%2C2"], "/1,x"),
        ("path", "simple", false, &words, &["/x%2Cy,z"], "/x,y"),
        ("path", "simple", false, &object, &["/r,1,g,a=b"], "/r,1"),
        ("path", "simple", true, &object, &["/r=1,g=a"], "/r=x,g=a"),
        ("path", "label", false, &one, &["/.5"], "/.x"),
        ("path", "label", false, &list, &["/.1,2", "/.1.2"], "/.1"),
        ("path", "label", true, &object, &["/.r=1.g=a"], "/.r=1"),
        ("path", "matrix", false, &one, &["/;a=5", "/%3Ba%3D5"], "/;b=5"),
        ("path", "matrix", true, &list, &["/;a=1;a=2"], "/;a=1"),
        ("path", "matrix", false, &object, &["/;a=r,1,g,a"], "/;a=r,1"),
        ("path", "matrix", true, &object, &["/;r=1;g=a"], "/;r=1"),
        ("query", "form", false, &words, &["a=x%2Cy,z"], "a=x,y"),
        ("query", "form", true, &free, &["x=1&y=2"], "x=no"),
        ("query", "form", true, &object, &["r=1&g=a&other=1"], "r=1"),
        ("query", "form", true, &text, &["a=a+b%2Bc", "a=a%20b+c"], "a=a"),
        ("query", "spaceDelimited", false, &object, &["a=r%201%20g%20a", "a=r+1+g+a"], "a=r"),
        ("query", "pipeDelimited", false, &object, &["a=r%7C1%7Cg%7Ca"], "a=r%7C1"),
        ("query", "deepObject", true, &free, &["a%5Bx%5D=1"], "x=1"),
        ("header", "simple", true, &object, &["r=1,g=a", "r=1, g=a"], "r=1"),
        ("cookie", "form", true, &text, &["a=a%20b%2Bc", "a=\"a%20b+c\""], "a=a"),
        ("cookie", "form", false, &list, &["a=1,2", "b=0; a=1%2C2"], "a=1"),
        ("cookie", "form", true, &list, &["a=1; a=2", "a=1&a=2"], "a=1"),
        ("cookie", "form", true, &object, &["r=1; g=a", "r=1&g=a"], "r=1"),
        ("cookie", "form", true, &json!({"const": "x&y"}), &["a=x&y"], "a=x"),
    ];
    for (location, style, explode, schema, good, bad) in cases {
        let parameter = json!({"name": "a", "in": location, "required": true, "style": style,
            "explode": explode, "schema": schema});
        let mock = taking(
            if location == "path" { "/{a}" } else { "/" },
            &json!({"parameters": [parameter]}),
        );
        for (text, status) in good.iter().map(|text| (*text, 204)).chain([(bad, 400)]) {
            let reply = match location {
                "path" => send(&mock, &format!("POST {text}"), &[], "").await,
                "query" => send(&mock, &format!("POST /?{text}"), &[], "").await,
                "header" => send(&mock, "POST /", &[("a", text)], "").await,
                _ => send(&mock, "POST /", &[("cookie", text)], "").await,
            };
            assert_eq!(reply.status, status, "{text} for {parameter}: {}", reply.text);
        }
    }
}

#[tokio::test]
async fn an_empty_value_needs_allow_empty_value() {
    for (allowed, status) in [(true, 204), (false, 400)] {
        let limit = json!({"name": "limit", "in": "query", "allowEmptyValue": allowed, "schema": {"type": "integer"}});
        let mock = taking("/", &json!({"parameters": [limit]}));
        assert_eq!(send(&mock, "POST /?limit=", &[], "").await.status, status);
        assert_eq!(send(&mock, "POST /?limit=x", &[], "").await.status, 400);
    }
}

#[tokio::test]
async fn the_fields_of_a_form_have_styles_too() {
    let media = "application/x-www-form-urlencoded";
    let list = json!({"type": "array", "items": {"type": "integer"}});
    let point =
        json!({"type": "object", "required": ["x"], "properties": {"x": {"type": "integer"}}});
    let schema = json!({"required": ["ids", "at"], "additionalProperties": false, "properties": {"ids": list, "at": point}});
    let content = json!({media: {"schema": schema, "encoding": {"ids": {"explode": false}}}});
    let openapi = taking("/", &json!({"requestBody": {"content": content}}));
    let swagger = described(
        "
swagger: '2.0'
paths:
  /:
    post:
      parameters:
        - { name: ids, in: formData, type: array, items: { type: integer } }
        - { name: x, in: formData, type: integer, allowEmptyValue: true }
        - name: grid
          in: formData
          type: array
          collectionFormat: pipes
          items: { type: array, items: { type: integer } }
      responses: { 204: {} }
",
    )
    .unwrap();
    let form = [("content-type", media)];
    for mock in [&openapi, &swagger] {
        assert_eq!(send(mock, "POST /", &form, "ids=1,2&x=3").await.status, 204);
        assert_eq!(send(mock, "POST /", &form, "ids=1,a&x=3").await.status, 422);
    }
    assert_eq!(send(&swagger, "POST /", &form, "grid=1,2|3,4&x=").await.status, 204);
}

#[tokio::test]
async fn a_server_variable_takes_each_of_its_values() {
    let mock = described(
        "
openapi: 3.0.3
servers:
  - url: https://example.com/{version}/t-{tenant}
    variables: { version: { default: v1, enum: [v1, v2] }, tenant: { default: demo } }
paths: { /a: { get: { responses: { 204: {} } } } }
",
    )
    .unwrap();
    for (path, status) in [
        ("/v1/t-demo/a", 204),
        ("/v2/t-acme/a", 204),
        ("/a", 204),
        ("/v3/t-demo/a", 404),
        ("/v1/demo/a", 404),
    ] {
        assert_eq!(get(&mock, path).await.status, status, "{path}");
    }
}

#[tokio::test]
async fn schemas_of_2020_12_are_checked_with_their_annotations_and_scopes() {
    let page = json!({"$id": "page", "items": {"$dynamicRef": "#entry"}, "$defs": {"any": {"$dynamicAnchor": "entry"}}});
    let cases = [
        (
            json!({"unevaluatedProperties": false, "if": {"properties": {"paid": {"const": true}}},
                "then": {"properties": {"receipt": {}}}, "else": {"properties": {"paid": {}}}}),
            json!({"paid": true, "receipt": 1}),
            json!({"paid": false, "receipt": 1}),
        ),
        (
            json!({"unevaluatedItems": {"type": "null"}, "allOf": [{"prefixItems": [{}]}], "contains": {"const": 7}}),
            json!(["head", 7, null]),
            json!(["head", 7, 8]),
        ),
        (
            json!({"$id": "https://example.com/api/names", "$ref": "page",
                "$defs": {"page": page, "name": {"$dynamicAnchor": "entry", "type": "string"}}}),
            json!(["Rex"]),
            json!([1]),
        ),
        (json!({"anyOf": [{"format": "email"}], "maxLength": 3}), json!("no"), json!("long")),
        (json!({"type": "string", "format": "email"}), json!("a@b.test"), json!("no")),
    ];
    for (schema, good, bad) in cases {
        let body = json!({"content": {"application/json": {"schema": schema}}});
        let paths = json!({"/": {"post": {"requestBody": body, "responses": {"204": {}}}}});
        let mock = described(json!({"openapi": "3.1.0", "paths": paths}).to_string()).unwrap();
        assert_eq!(post(&mock, "/", &good).await.status, 204, "{good} for {schema}");
        assert_eq!(post(&mock, "/", &bad).await.status, 422, "{bad} for {schema}");
    }
}

#[tokio::test]
async fn security_is_checked_when_asked() {
    let folder = Folder::new();
    let file = folder.write("api.yaml", "
openapi: 3.0.3
security: [{ oauth: [] }, { key: [], tenant: [] }]
paths:
  /a:
    get: { responses: { 204: {}, 401: { content: { application/json: { example: { error: who } } } } } }
    put: { responses: { 204: {} } }
    post: { security: [], responses: { 204: {} } }
    patch: { security: [{ oauth: [] }, {}], responses: { 204: {} } }
components:
  securitySchemes:
    oauth: { type: oauth2 }
    key: { type: apiKey, in: query, name: k }
    tenant: { type: apiKey, in: header, name: X-Tenant }
");
    assert_eq!(get(&Mock::open(&file).unwrap(), "/a").await.status, 204);
    let mock = Mock::builder().description(file).check_security(true).build().unwrap();
    let refused = get(&mock, "/a?k=1").await;
    assert_eq!((refused.status, refused.json()), (401, json!({"error": "who"})));
    assert_eq!(refused.headers["www-authenticate"], "Bearer realm=\"mock\"");
    let basic = send(&mock, "PUT /a", &[("authorization", "Basic YTpi")], "").await;
    basic.assert_problem(
        401,
        "`Authorization: Bearer ...`, or the query parameter `k` and the header `X-Tenant`",
    );
    let allowed = [
        ("GET /a", ("authorization", "bearer x")),
        ("GET /a?k=hush", ("x-tenant", "hush")),
        ("POST /a", ("x-other", "")),
        ("PATCH /a", ("x-other", "")),
    ];
    for (line, header) in allowed {
        assert_eq!(send(&mock, line, &[header], "").await.status, 204, "{line}");
    }
    assert!(!format!("{:?}", mock.calls()).contains("hush"));
}
