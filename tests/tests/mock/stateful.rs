//! A mock that remembers what is created.

use serde_json::{Value, json};
use tower_weir::Mock;

use crate::support::{Folder, Reply, get, petstore_builder, post, send};

fn tracker() -> Mock {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mock/tracker.yaml");
    Mock::builder().description(file).stateful(true).build().unwrap()
}

async fn write(mock: &Mock, method: &str, path: &str, body: &Value) -> Reply {
    let headers = [("content-type", "application/json")];
    send(mock, &format!("{method} {path}"), &headers, &body.to_string()).await
}

/// Returns the new project's path.
async fn create_project(mock: &Mock, name: &str) -> String {
    let created = post(mock, "/api/projects", &json!({"data": {"name": name}})).await;
    created.headers["location"].to_str().unwrap().to_owned()
}

#[tokio::test]
async fn an_item_is_created_read_listed_replaced_patched_and_deleted() {
    let mock = tracker();
    assert_eq!(get(&mock, "/projects").await.json()["projects"], json!([]));
    let sent = json!({"data": {"name": "Weir", "note": "n", "password": "hush"}});
    let created = post(&mock, "/api/projects", &sent).await;
    let Value::Object(made) = &created.json()["data"] else { panic!("{created:?}") };
    let with = |mut fields: Value| {
        fields["id"] = made["id"].clone();
        fields["created_at"] = made["created_at"].clone();
        fields
    };
    let path = format!("/api/projects/{}", made["id"].as_str().unwrap());
    assert_eq!((created.status, created.headers["location"].to_str().unwrap()), (201, &*path));
    let project = with(json!({"name": "Weir", "note": "n"}));
    assert_eq!(created.json()["data"], project);
    assert_eq!(get(&mock, &path).await.json()["data"], project);
    assert_eq!(get(&mock, "/projects").await.json()["projects"], json!([project]));

    let changes = [
        (
            "PUT",
            json!({"data": {"name": "Dam", "tags": ["a"]}}),
            json!({"name": "Dam", "tags": ["a"]}),
        ),
        (
            "PATCH",
            json!({"data": {"note": "m"}}),
            json!({"name": "Dam", "tags": ["a"], "note": "m"}),
        ),
        ("PATCH", json!({"note": null}), json!({"name": "Dam", "tags": ["a"]})),
        (
            "PATCH",
            json!([{"op": "add", "path": "/tags/-", "value": "b"}, {"op": "copy", "from": "/tags/0", "path": "/name"}]),
            json!({"name": "a", "tags": ["a", "b"]}),
        ),
    ];
    for (method, change, expected) in changes {
        assert_eq!(
            write(&mock, method, &path, &change).await.json()["data"],
            with(expected.clone())
        );
        assert_eq!(get(&mock, &path).await.json()["data"], with(expected));
    }
    let failing =
        json!([{"op": "remove", "path": "/tags"}, {"op": "test", "path": "/name", "value": 1}]);
    write(&mock, "PATCH", &path, &failing).await.assert_problem(409, "operation 1");
    assert_eq!(get(&mock, &path).await.json()["data"]["tags"], json!(["a", "b"]));

    assert_eq!(send(&mock, &format!("DELETE {path}"), &[], "").await.status, 204);
    let gone = get(&mock, &path).await;
    assert_eq!((gone.status, gone.json()), (404, json!({"error": "gone"})));
    assert_eq!(write(&mock, "PUT", &path, &sent).await.status, 404);
    assert_eq!(get(&mock, "/projects").await.json()["projects"], json!([]));
}

#[tokio::test]
async fn nested_collections_are_apart_and_go_with_their_parent() {
    let mock = tracker();
    let first = create_project(&mock, "a").await;
    let second = create_project(&mock, "b").await;
    let label = json!({"name": "to do", "color": "blue"});
    let created = post(&mock, &format!("{first}/labels"), &label).await;
    assert_eq!(created.headers["location"], format!("{first}/labels/to%20do"));
    assert_eq!(post(&mock, &format!("{first}/labels"), &label).await.status, 409);
    assert_eq!(get(&mock, &format!("{first}/labels/to%20do")).await.json(), label);
    assert_eq!(get(&mock, &format!("{second}/labels")).await.json(), json!([]));

    let created = post(&mock, &format!("{first}/tasks"), &json!({"title": "t"})).await;
    let task = created.headers["location"].to_str().unwrap();
    assert!(task.starts_with("/api/tasks/"));
    assert_eq!(get(&mock, task).await.json()["title"], "t");
    assert_eq!(get(&mock, &format!("{first}/tasks")).await.json()[0]["title"], "t");
    assert_eq!(get(&mock, &format!("{second}/tasks")).await.json(), json!([]));

    send(&mock, &format!("DELETE {first}"), &[], "").await;
    for path in [&format!("{first}/labels"), &format!("{first}/labels/to%20do"), task] {
        assert_eq!(get(&mock, path).await.status, 404, "{path}");
    }
}

#[tokio::test]
async fn lists_are_paged_inside_their_envelope() {
    let mock = tracker();
    let mut paths = Vec::new();
    for name in ["a", "b", "c", "d", "e"] {
        paths.push(create_project(&mock, name).await);
    }
    let names = async |url: &str| {
        let page = get(&mock, url).await.json();
        page["projects"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["name"].as_str().unwrap())
            .collect::<String>()
    };
    let first = get(&mock, "/projects").await;
    let meta = &first.json()["meta"];
    assert_eq!((&meta["total"], &meta["has_more"]), (&json!(5), &json!(true)));
    assert_eq!(first.headers["x-total-count"], "5");
    assert!(first.headers["link"].to_str().unwrap().contains("/projects?page=2>; rel=\"next\""));
    assert_eq!(names(meta["next"].as_str().unwrap()).await, "de");
    let pages = [
        ("", "abc"),
        ("page=2&per_page=2", "cd"),
        ("page=9", ""),
        ("offset=4", "e"),
        ("limit=1", "a"),
    ];
    for (query, expected) in pages {
        assert_eq!(names(&format!("/projects?{query}")).await, expected, "{query}");
    }
    let last = get(&mock, "/projects?page=2").await.json();
    assert_eq!(last["meta"], json!({"total": 5, "has_more": false, "next": null}));

    // A cursor keeps its place even when its item is deleted.
    send(&mock, &format!("DELETE {}", paths[2]), &[], "").await;
    assert_eq!(
        names(&format!("/projects?cursor={}", meta["next_cursor"].as_str().unwrap())).await,
        "de"
    );
}

#[tokio::test]
async fn links_lead_through_a_list_too_large_for_a_page_with_each_item_once() {
    let folder = Folder::new();
    let file = folder.write(
        "api.yaml",
        "
swagger: '2.0'
paths:
  /notes:
    get:
      parameters: [{ name: page, in: query, type: integer }]
      responses:
        200:
          headers: { Link: { type: string } }
          schema: { type: array, items: { $ref: '#/definitions/Note' } }
    post:
      parameters: [{ name: note, in: body, schema: { $ref: '#/definitions/Note' } }]
      responses: { 201: {} }
  /notes/{id}:
    get: { responses: { 200: { schema: { $ref: '#/definitions/Note' } } } }
definitions:
  Note: { properties: { number: { type: integer }, text: { type: string } } }
",
    );
    for (notes, bytes) in [(1_030, 1), (25, 500_000)] {
        let mock = Mock::builder().description(&file).stateful(true).build().unwrap();
        for number in 0..notes {
            post(&mock, "/notes", &json!({"number": number, "text": "a".repeat(bytes)})).await;
        }
        let mut numbers = Vec::new();
        let mut next = Some("/notes".to_owned());
        while let Some(url) = next {
            let page = get(&mock, &url).await;
            let items = page.json();
            assert!(items.as_array().unwrap().len() < notes);
            numbers.extend(items.as_array().unwrap().iter().map(|note| note["number"].clone()));
            let link = page.headers["link"].to_str().unwrap().split_once(">; rel=\"next\"");
            next = link.map(|(url, _)| url[1..].to_owned());
        }
        assert_eq!(numbers, Vec::from_iter(0..notes));
    }
}

#[tokio::test]
async fn put_creates_where_nothing_else_does_and_the_rest_stays_generated() {
    let mock = tracker();
    assert_eq!(get(&mock, "/settings/theme").await.status, 404);
    assert_eq!(write(&mock, "PUT", "/settings/theme", &json!({"dark": true})).await.status, 201);
    assert_eq!(write(&mock, "PUT", "/settings/theme", &json!({"dark": false})).await.status, 204);
    assert_eq!(get(&mock, "/settings/theme").await.json(), json!({"dark": false}));
    assert_eq!(get(&mock, "/countries/PT").await.status, 200);
}

#[tokio::test]
async fn what_is_refused_or_rehearsed_is_not_stored() {
    let mock = petstore_builder().stateful(true).build().unwrap();
    assert_eq!(post(&mock, "/pets", &json!({})).await.status, 422);
    assert_eq!(
        send(&mock, "POST /pets", &[("prefer", "code=503")], r#"{"name": "a"}"#).await.status,
        503
    );
    assert_eq!(get(&mock, "/pets").await.text, "[]");
    let created = post(&mock, "/pets", &json!({"id": 9, "name": "Rex", "pin": "1234"})).await;
    assert_eq!(created.json(), json!({"id": 1, "name": "Rex"}));
}

#[tokio::test]
async fn past_its_limit_the_store_forgets_the_oldest() {
    let mock = petstore_builder().stateful(true).build().unwrap();
    for _ in 0..9 {
        post(&mock, "/pets", &json!({"name": "a".repeat(4 << 20)})).await;
    }
    assert_eq!(get(&mock, "/pets/1").await.status, 404);
    assert_eq!(get(&mock, "/pets/9").await.status, 200);
}

#[tokio::test]
async fn the_fields_of_forms_are_stored() {
    let folder = Folder::new();
    let file = folder.write(
        "api.yaml",
        "
swagger: '2.0'
paths:
  /pets:
    post: { parameters: [{ name: age, in: formData, type: integer }], responses: { 201: {} } }
  /pets/{id}:
    get: { responses: { 200: { schema: { properties: { age: { type: integer } } } } } }
",
    );
    let mock = Mock::builder().description(file).stateful(true).build().unwrap();
    let part = "--b\r\nContent-Disposition: form-data; name=\"age\"\r\n\r\n3\r\n--b--\r\n";
    let forms =
        [("application/x-www-form-urlencoded", "age=3"), ("multipart/form-data; boundary=b", part)];
    for (media_type, body) in forms {
        let created = send(&mock, "POST /pets", &[("content-type", media_type)], body).await;
        assert_eq!(
            get(&mock, created.headers["location"].to_str().unwrap()).await.text,
            r#"{"age":3}"#
        );
    }
}

#[tokio::test]
async fn a_list_creates_each_item_and_one_item_may_come_as_a_list() {
    let folder = Folder::new();
    let file = folder.write("api.yaml", "
openapi: 3.0.3
x-body: &body { content: { application/json: { example: { Accounts: [{ AccountID: 7, Name: Bank }] } } } }
paths:
  /Accounts: { post: { requestBody: *body, responses: { 200: *body } } }
  /Accounts/{AccountID}: { get: { responses: { 200: *body } } }
");
    let mock = Mock::builder().description(file).stateful(true).build().unwrap();
    let created =
        post(&mock, "/Accounts", &json!({"Accounts": [{"Name": "a"}, {"Name": "b"}]})).await;
    assert_eq!(created.json()["Accounts"][0], json!({"AccountID": 1, "Name": "a"}));
    assert_eq!(
        get(&mock, "/Accounts/2").await.json(),
        json!({"Accounts": [{"AccountID": 2, "Name": "b"}]})
    );
}

#[tokio::test]
async fn a_renamed_item_moves_with_all_that_is_under_it() {
    let mock = tracker();
    let labels = create_project(&mock, "a").await + "/labels";
    post(&mock, &labels, &json!({"name": "old"})).await;
    write(&mock, "PUT", &format!("{labels}/old/notes/1"), &json!({})).await;
    write(&mock, "PATCH", &format!("{labels}/old"), &json!({"name": "new"})).await;
    for (path, status) in [("new", 200), ("new/notes/1", 204), ("old", 404), ("old/notes/1", 404)] {
        assert_eq!(get(&mock, &format!("{labels}/{path}")).await.status, status, "{path}");
    }
}
