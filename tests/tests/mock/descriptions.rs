//! Descriptions as teams publish them.

use serde_json::{Value, json};
use tower_weir::Mock;

use crate::support::{Folder, described, get, petstore, post, returning, send};

/// A description in which each of the paths answers with its own name.
fn naming(servers: &Value, paths: &[&str]) -> Mock {
    let paths: Value = paths
        .iter()
        .map(|path| (*path, json!({"get": returning(&json!({"const": path}))})))
        .collect();
    described(json!({"openapi": "3.1.0", "servers": servers, "paths": paths}).to_string()).unwrap()
}

#[test]
fn routes_are_listed_with_their_base_path() {
    let routes = [
        "GET /v1/pets",
        "POST /v1/pets",
        "GET /v1/pets/{petId}",
        "DELETE /v1/pets/{petId}",
        "GET /v1/pets/mine",
    ];
    assert_eq!(petstore().routes(), routes);
    assert_eq!(petstore().warnings(), [""; 0]);
}

#[tokio::test]
async fn any_base_path_may_be_used_or_left_out() {
    let variables = json!({"host": {"default": "example.com"}, "version": {"default": 2}});
    let servers = json!([{"url": "https://{host}/api/v{version}/", "variables": variables}, {"url": "/beta"}, {"url": "localhost:80/dev"}]);
    let mock = naming(&servers, &["/", "/pets"]);
    for uri in ["/api/v2/pets", "/beta/pets", "/dev/pets", "/pets", "/pets/"] {
        assert_eq!(get(&mock, uri).await.json(), "/pets", "{uri}");
    }
    assert_eq!(get(&mock, "/beta").await.json(), "/");
    assert_eq!(get(&mock, "/betapets").await.status, 404);
}

#[tokio::test]
async fn the_most_literal_path_wins() {
    let cases = [
        ("/{owner}/{name}", "/a/b"),
        ("/{owner}/files", "/pets/files"),
        ("/pets/{id}/x", "/pets/a%2Fb/x"),
        ("/{owner}/{name}.json", "/a/b.c.json"),
        ("/{owner}/{name}:cancel", "/a/b:cancel"),
        ("/{owner}/{base}...{head}", "/a/v1.0...v2"),
        ("/static/{proxy+}", "/static/a/b/c"),
        ("/caf\u{e9}", "/caf%C3%A9"),
        ("/items", "/items?other=1"),
        ("/items/", "/items/"),
        ("/items#folders", "/items?folders"),
        ("/items?beta=true", "/items?beta=true"),
    ];
    let mock = naming(&json!([]), &cases.map(|(path, _)| path));
    for (path, uri) in cases {
        assert_eq!(get(&mock, uri).await.json(), path);
    }
}

#[tokio::test]
async fn swagger_is_read_too() {
    let mock = described(
        r##"
swagger: 2.0
basePath: /api
consumes: [application/json]
produces: [application/xml, application/json]
paths:
  /pets:
    get:
      parameters:
        - { name: ids, in: query, type: array, items: { type: integer }, collectionFormat: pipes }
      responses:
        200: { schema: { type: array }, examples: { application/json: [1] } }
    post:
      parameters: [{ name: pet, in: body, required: true, schema: { $ref: "#/definitions/Pet" } }]
      responses:
        default: { schema: { $ref: "#/definitions/Pet" }, headers: { X-Left: { type: integer, enum: [3] } } }
        400: { description: Bad }
    put:
      parameters: [{ name: age, in: formData, type: integer, required: true }]
      responses: { 204: {} }
definitions:
  Pet: { required: [age], properties: { age: { type: integer, minimum: 2, exclusiveMinimum: true, maximum: 3 } } }
"##,
    )
    .unwrap();
    assert_eq!(get(&mock, "/api/pets?ids=1%7C2").await.text, "[1]");
    get(&mock, "/api/pets?ids=1,2").await.assert_problem(400, "`ids/0` must be an integer");
    let made = post(&mock, "/api/pets", &json!({"age": 3})).await;
    assert_eq!((made.status, made.json()), (200, json!({"age": 3})));
    assert_eq!(made.headers["x-left"], "3");
    post(&mock, "/pets", &json!({"age": 2})).await.assert_problem(422, "must be more than 2");
    let form = [("content-type", "application/x-www-form-urlencoded")];
    assert_eq!(send(&mock, "PUT /pets", &form, "age=4").await.status, 204);
    send(&mock, "PUT /pets", &form, "other=4").await.assert_problem(422, "the field `age`");
}

#[tokio::test]
async fn references_are_relative_to_their_own_file() {
    let folder = Folder::new();
    let main = "openapi: 3.1.0\npaths: {/: {$ref: 'paths/my%20root.yaml'}}\nx-tag: {$anchor: tag, const: 3}";
    folder.write(
        "paths/my root.yaml",
        json!({"get": returning(&json!({"$ref": "../pet.json#/a~1b"}))}).to_string(),
    );
    let properties = json!({"own": {"$ref": "#/c/0"}, "back": {"$ref": "./api.yaml#tag"}});
    folder.write(
        "pet.json",
        json!({"a/b": {"properties": properties}, "c": [{"const": 1}]}).to_string(),
    );
    let mock = Mock::open(folder.write("api.yaml", main)).unwrap();
    assert_eq!(get(&mock, "/").await.json(), json!({"own": 1, "back": 3}));
}

#[tokio::test]
async fn references_stay_in_the_folder_and_off_the_network() {
    let folder = Folder::new();
    let outside = folder.write("outside.json", r#"{"const": "secret"}"#);
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let url = format!("http://{}/pet.json", server.local_addr().unwrap());
    let with = |reference: &str| {
        let paths = json!({"/": {"get": returning(&json!({"$ref": reference}))}});
        folder.write("api/api.json", json!({"openapi": "3.1.0", "paths": paths}).to_string())
    };
    let mut references = vec![
        ("../outside.json", "leads outside"),
        ("%2e%2e/outside.json", "leads outside"),
        (&url, "nothing is fetched"),
        (".", "not a regular file"),
    ];
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(&outside, with("").with_file_name("link.json")).unwrap();
        references
            .extend([("link.json", "leads outside"), (outside.to_str().unwrap(), "leads outside")]);
    }
    for (reference, cause) in references {
        let mock = Mock::open(with(reference)).unwrap();
        assert!(mock.warnings()[0].contains(cause), "{:?}", mock.warnings());
        assert!(!get(&mock, "/").await.text.contains("secret"));
    }
    assert!(server.accept().is_err());

    let widened =
        Mock::builder().description(with("../outside.json")).root(outside.parent().unwrap());
    assert_eq!(get(&widened.build().unwrap(), "/").await.json(), "secret");
}

#[tokio::test]
async fn a_flaw_is_a_warning_that_names_its_operation() {
    let mock = described(
        r##"
openapi: 3.0.0
paths:
  x-vendor: [1]
  /good: { x-note: 1, get: { responses: { 200: { content: { "*/*": { example: 1 } } }, x-a: 1 } } }
  /deep: { get: { responses: { 200: { content: { application/json: { schema: { $ref: "#/x-a" } } } } } } }
  /loop: { get: { responses: { 200: { $ref: "#/paths/~1loop/get/responses/200" } } } }
  /text: { get: oops }
  /open/{id: { get: { responses: { 200: {} } } }
  /parameter: { get: { parameters: [{ in: query }], responses: { 200: {} } } }
  /pattern: { get: { parameters: [{ name: a, in: query, schema: { pattern: "(" } }], responses: { 200: {} } } }
  /silent: { get: {} }
x-a: { properties: { fine: { enum: [1] }, lost: { $ref: "#/nowhere" } } }
"##
        .replace("/open/{id:", "'/open/{id':"),
    )
    .unwrap();
    let mut warnings = mock.warnings();
    warnings.sort();
    let expected = [
        "GET /deep: the reference `#/nowhere` points at nothing",
        "GET /loop: its references go round in a circle",
        "GET /open/{id: its path has a `{` with no `}`",
        "GET /parameter: a parameter has no `name`, or no `in` that is known",
        "GET /pattern: the pattern `(` is not a regular expression",
        "GET /silent: it has no responses",
        "GET /text: the operation is \"oops\", not an object",
    ];
    assert_eq!(warnings, expected);
    assert_eq!(get(&mock, "/good").await.json(), 1);
    assert_eq!(get(&mock, "/deep").await.json(), json!({"fine": 1}));
    get(&mock, "/loop").await.assert_problem(500, "go round in a circle");
}

#[tokio::test]
async fn yaml_is_read_as_its_author_meant() {
    let text = "\u{feff}---
openapi: 3.0.0
x-base: &base { a: 1, b: 2 }
paths:
  /:
    GET:
      responses:
        200:
          content:
            application/json:
              example: { <<: *base, b: no, 1.10: 2001-02-03, zip: 01234, n: -1.5e3, s: !!str 5, z: ~ }
...
";
    let reply = get(&described(text.replace('\n', "\r\n")).unwrap(), "/").await;
    let expected =
        r#"{"a":1,"b":"no","1.10":"2001-02-03","zip":"01234","n":-1.5e3,"s":"5","z":null}"#;
    assert_eq!(reply.text, expected);
}

#[test]
fn what_is_no_description_is_refused_with_the_cause() {
    let cases: [(&[u8], &str); 7] = [
        (b"", "no `openapi` or `swagger` field"),
        (b"openapi:\xc2\xa03.0.0", r#"it starts with "openapi:\u{a0}3.0.0""#),
        (b"swagger: '1.2'", "version 1.2"),
        (b"openapi: 3.0.0", "no operation to serve"),
        (b"openapi: 3.0.0\npaths: [\n", "line"),
        (b"{\n\"openapi\": \"3.0.0\",\n\"paths\": {", "line 3"),
        (b"openapi: 3.0.0\ninfo: caf\xe9", "line 2 is not UTF-8"),
    ];
    for (text, cause) in cases {
        let error = described(text).unwrap_err().to_string();
        assert!(error.contains("api.yaml: ") && error.contains(cause), "{error}");
    }
}
