//! Requests held against the description.

use serde_json::{Value, json};
use tower_weir::Mock;

use crate::support::{described, get, petstore, petstore_builder, post, send};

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
