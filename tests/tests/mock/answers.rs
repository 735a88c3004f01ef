//! Which answer a description gives, and what it looks like.

use serde_json::{Value, json};
use tower_weir::Mock;

use crate::support::{
    Folder, described, get, petstore, petstore_builder, returning, send, with_schemas,
};

#[tokio::test]
async fn an_example_is_served_as_written_and_a_literal_path_beats_a_template() {
    let reply = get(&petstore(), "/pets/mine").await;
    assert_eq!(reply.text, r#"{"name":"Rex","id":1,"status":"sold"}"#);
    assert_eq!(reply.headers["content-type"], "application/json");
}

#[tokio::test]
async fn a_generated_body_looks_real_and_repeats_the_path() {
    let mock = petstore();
    let pet = get(&mock, "/pets/42").await.json();
    assert_eq!(pet["id"], 42);
    assert!(pet["ownerEmail"].as_str().unwrap().ends_with("@example.com"));
    assert!(pet.get("pin").is_none(), "a write-only field was sent");

    let list = get(&mock, "/pets").await;
    assert_ne!(list.json()[0]["id"], list.json()[1]["id"]);
    list.headers["x-total-count"].to_str().unwrap().parse::<u32>().unwrap();
}

#[tokio::test]
async fn the_same_request_gets_the_same_body_unless_told_to_vary() {
    let first = get(&petstore(), "/pets").await.text;
    assert_eq!(get(&petstore(), "/pets").await.text, first);
    assert_ne!(get(&petstore(), "/pets?limit=5").await.text, first);
    assert_ne!(send(&petstore(), "GET /pets", &[("prefer", "dynamic=true")], "").await.text, first);

    let varied = petstore_builder().vary(true).build().unwrap();
    assert_ne!(get(&varied, "/pets/mine").await.text, get(&varied, "/pets/mine").await.text);
}

#[tokio::test]
async fn an_answer_stays_the_same_after_it_has_left_the_cache() {
    let mock = petstore();
    let first = get(&mock, "/pets/0").await.text;
    for id in 1..1100 {
        assert_eq!(get(&mock, &format!("/pets/{id}")).await.json()["id"], id);
    }
    assert_eq!(get(&mock, "/pets/0").await.text, first);
}

#[tokio::test]
async fn prefer_picks_the_status_and_the_example() {
    let mock = petstore();
    let prefer = async |line, preference| send(&mock, line, &[("prefer", preference)], "").await;
    let missing = prefer("GET /pets/1", "respond-async, Code = 404").await;
    assert_eq!((missing.status, missing.json()), (404, json!({"title": "No such luck"})));
    assert_eq!(prefer("GET /pets/mine", r#"code=200; example="cat""#).await.json()["name"], "Tom");
    prefer("GET /pets/mine", "example=fish").await.assert_problem(400, "it has dog, cat");
    prefer("GET /pets/1", "code=500").await.assert_problem(400, "it has 200, 404");
    prefer("GET /pets/1", "code=101").await.assert_problem(400, "no response `101`");

    let headers = [("prefer", "code=418"), ("content-type", "application/json")];
    assert_eq!(send(&mock, "POST /pets", &headers, r#"{"name": "Rex"}"#).await.status, 418);
}

#[tokio::test]
async fn accept_picks_the_media_type() {
    let mock = petstore();
    let accept = async |accept| send(&mock, "GET /pets/7", &[("accept", accept)], "").await;
    for (preference, expected) in [
        ("*/*", "application/json"),
        ("application/xml", "application/xml"),
        ("application/json;q=0.2, application/*", "application/xml"),
        ("*/*, application/json; q=0", "application/xml"),
        ("Application/JSON; charset=utf-8", "application/json"),
        ("application/vnd.pets+json", "application/json"),
    ] {
        assert_eq!(accept(preference).await.headers["content-type"], expected, "{preference}");
    }
    accept("text/csv").await.assert_problem(406, "application/json, application/xml");

    let xml = accept("application/xml").await.text;
    assert!(
        xml.contains(r#"<Pet id="7"><name>"#) && xml.contains("<tags><tag>a&amp;b</tag>"),
        "{xml}"
    );
}

#[tokio::test]
async fn head_and_no_content_have_no_body() {
    let mock = petstore();
    let head = send(&mock, "HEAD /pets/1", &[], "").await;
    assert_eq!(head.headers["content-length"], get(&mock, "/pets/1").await.text.len().to_string());
    let gone = send(&mock, "DELETE /pets/1", &[], "").await;
    assert_eq!((&*head.text, gone.status, &*gone.text), ("", 204, ""));
}

#[tokio::test]
async fn a_miss_is_told_the_nearest_operation() {
    let mock = petstore();
    get(&mock, "/v1/pet/3").await.assert_problem(404, "the nearest is GET /v1/pets/{petId}");
    let wrong = send(&mock, "PUT /pets/3", &[], "").await;
    assert_eq!((wrong.status, wrong.headers["allow"].to_str().unwrap()), (405, "DELETE, GET"));
}

#[tokio::test]
async fn a_page_on_another_port_can_read_answers_and_complaints() {
    let (mock, origin) = (petstore(), ("origin", "http://localhost:5173"));
    for uri in ["/pets", "/nothing"] {
        let asks = [
            origin,
            ("access-control-request-method", "GET"),
            ("access-control-request-headers", "prefer"),
        ];
        let preflight = send(&mock, &format!("OPTIONS {uri}"), &asks, "").await;
        assert_eq!(preflight.status, 204);
        assert_eq!(preflight.headers["access-control-allow-headers"], "prefer");
        let reply = send(&mock, &format!("GET {uri}"), &[origin], "").await;
        for headers in [preflight.headers, reply.headers] {
            assert_eq!(headers["access-control-allow-origin"], origin.1);
        }
    }
    let exposed =
        &send(&mock, "GET /pets", &[origin], "").await.headers["access-control-expose-headers"];
    assert!(exposed.to_str().unwrap().contains("x-total-count"));
}

#[tokio::test]
async fn the_discriminator_names_the_chosen_schema() {
    let to = |name: &str| json!({"$ref": format!("#/components/schemas/{name}")});
    let pet = json!({
        "required": ["kind"], "properties": {"kind": {"type": "string"}}, "oneOf": [to("Cat"), to("Dog")],
        "discriminator": {"propertyName": "kind", "mapping": {"dog": "#/components/schemas/Dog"}},
    });
    let child = |sound: &str| json!({"allOf": [to("Pet"), {"required": [sound]}]});
    let root = json!({"properties": {"any": to("Pet"), "dog": to("Dog")}});
    let mock = with_schemas(
        &json!({"Root": root, "Pet": pet, "Cat": child("meow"), "Dog": child("bark")}),
    );
    let expected = json!({"any": {"kind": "Cat", "meow": {}}, "dog": {"kind": "dog", "bark": {}}});
    assert_eq!(get(&mock, "/").await.json(), expected);
}

#[tokio::test]
async fn other_media_types_are_written_in_their_own_syntax() {
    let mock = described(
        r#"
openapi: 3.1.0
paths:
  /:
    get:
      responses:
        2XX:
          headers:
            Content-Length: { example: 1 }
            X-Note: { example: "one\r\nSet-Cookie: two" }
          content:
            text/plain: { example: hello }
            text/event-stream: { example: [{ n: 1 }] }
            application/x-ndjson: { example: [{ n: 1 }, { n: 2 }] }
            application/x-www-form-urlencoded: { example: { a: b c } }
            application/json: { example: '{"pasted": true}' }
"#,
    )
    .unwrap();
    for (media, expected) in [
        ("text/plain", "hello"),
        ("text/event-stream", "data: {\"n\":1}\n\n"),
        ("application/x-ndjson", "{\"n\":1}\n{\"n\":2}\n"),
        ("application/x-www-form-urlencoded", "a=b+c"),
        ("application/json", r#"{"pasted":true}"#),
    ] {
        let reply = send(&mock, "GET /", &[("accept", media)], "").await;
        assert_eq!((reply.status, &*reply.text), (200, expected));
        assert_eq!(reply.headers["x-note"], "one%0D%0ASet-Cookie: two");
        assert!(!reply.headers.contains_key("content-length"));
    }
}

#[tokio::test]
async fn a_query_is_not_taken_for_the_end_of_the_path() {
    let mock = petstore();
    assert_eq!(get(&mock, "/pets/7?1").await.json()["id"], 7);
    assert_eq!(get(&mock, "/pets/71").await.json()["id"], 71);
}

fn answering(path: &str, schema: &Value) -> Mock {
    let description = json!({"openapi": "3.0.3", "paths": {path: {"get": returning(schema)}}});
    described(description.to_string()).unwrap()
}

#[tokio::test]
async fn a_parameter_too_long_to_repeat_spoils_no_other_answer() {
    let item = json!({"required": ["owner"], "properties": {"owner": {"type": "string"}}});
    let mock = answering("/{owner}", &json!({"type": "array", "minItems": 200, "items": item}));
    assert_eq!(get(&mock, &format!("/{}", "a".repeat(50_000))).await.status, 200);
    assert_eq!(get(&mock, "/ada").await.json()[199]["owner"], "ada");
}

#[tokio::test]
async fn a_schemas_example_repeats_the_path_and_keeps_write_only_fields_back() {
    let secret = json!({"type": "string", "writeOnly": true});
    let keys = json!({"items": {"properties": {"secret": secret}}});
    let user = json!({
        "required": ["password"],
        "properties": {"id": {"type": "integer"}, "password": secret, "keys": keys},
        "example": {"id": 1, "name": "Ada", "password": "p", "keys": [{"id": 2, "secret": "s"}]},
    });
    let expected = json!({"id": 7, "name": "Ada", "keys": [{"id": 2}]});
    assert_eq!(get(&answering("/users/{id}", &user), "/users/7").await.json(), expected);
}

#[tokio::test]
async fn write_only_fields_are_kept_back_whichever_branch_an_example_is_of() {
    let secret = json!({"properties": {"pin": {"writeOnly": true}}});
    let kind = |name: &str| json!({"properties": {"kind": {"enum": [name]}}});
    let card = json!({"allOf": [kind("card"), secret]});
    let example = json!({"kind": "card", "pin": 1234});
    for mut schema in [
        json!({"oneOf": [kind("cash"), card]}),
        json!({"anyOf": [{"type": "object"}, card]}),
        json!({"if": kind("cash"), "else": secret}),
        json!({"dependentSchemas": {"kind": secret}}),
    ] {
        let nested =
            json!({"properties": {"all": {"items": schema}}, "example": {"all": [example]}});
        let reply = get(&answering("/", &nested), "/").await;
        assert_eq!(reply.json(), json!({"all": [{"kind": "card"}]}), "{schema}");
        schema["example"] = example.clone();
        assert_eq!(get(&answering("/", &schema), "/").await.text, r#"{"kind":"card"}"#, "{schema}");
    }
    // Another branch's secret is an ordinary field in this one.
    let map = json!({"oneOf": [card, kind("map")], "example": {"kind": "map", "pin": 7}});
    assert_eq!(get(&answering("/", &map), "/").await.json(), map["example"]);
}

#[tokio::test]
async fn numbers_keep_their_digits() {
    let example = r#"{"a\"1":[-1,"2.5\\",25000000000000000001,0.10,1e2,-0.12345678901234567890]}"#;
    let json = r#"{"openapi": "3.0.3", "x": 1.5, "paths": {"/": {"get": {"responses": {"200":
        {"content": {"application/json": {"example": EXAMPLE}}}}}}}}"#
        .replace("EXAMPLE", example);
    for text in [format!("# As YAML\n{json}"), json] {
        assert_eq!(get(&described(text).unwrap(), "/").await.text, example);
    }
}

#[tokio::test]
async fn examples_may_refer_to_examples_and_to_files() {
    let folder = Folder::new();
    folder.write("event.json", r#"{"type": "base", "by": {"$ref": "user.yaml"}}"#);
    folder.write("user.yaml", "name: Ada");
    folder.write("report.csv", "id,name\r\n1,Rex\r\n");
    let mock = Mock::open(folder.write("api.yaml", r##"
openapi: 3.0.3
paths:
  /named: { get: { responses: { 200: { content: { application/json: { example: { $ref: "#/components/examples/E" } } } } } } }
  /nested:
    get:
      responses:
        200:
          headers: { Set-Cookie: { example: [a=1, b=2] } }
          content:
            application/json:
              example: [{ $ref: event.json, type: own }, { $ref: "#/nowhere" }]
  /csv: { get: { responses: { 200: { content: { text/csv: { examples: { a: { externalValue: report.csv } } } } } } } }
  /outside: { get: { responses: { 200: { content: { text/csv: { examples: { a: { externalValue: ../x.csv } } } } } } } }
components:
  examples: { E: { summary: Two, value: [1, 2] } }
"##)).unwrap();
    assert_eq!(get(&mock, "/named").await.text, "[1,2]");
    let nested = get(&mock, "/nested").await;
    assert_eq!(
        nested.json(),
        json!([{"type": "own", "by": {"name": "Ada"}}, {"$ref": "#/nowhere"}])
    );
    assert_eq!(Vec::from_iter(nested.headers.get_all("set-cookie")), ["a=1", "b=2"]);
    assert_eq!(get(&mock, "/csv").await.text, "id,name\r\n1,Rex\r\n");
    assert!(mock.warnings()[0].contains("`../x.csv` leads outside"), "{:?}", mock.warnings());
}
