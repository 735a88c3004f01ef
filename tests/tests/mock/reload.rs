//! Files that change while the mock runs.

use std::time::Duration;

use serde_json::json;
use tower_weir::Mock;

use crate::support::{Folder, get, returning};

async fn until_it_says(mock: &Mock, expected: &str) {
    let change = async {
        while get(mock, "/").await.text != expected {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), change).await.expect(expected);
}

#[tokio::test]
async fn a_description_and_its_referenced_files_are_reloaded() {
    let folder = Folder::new();
    let describe = |file: &str| {
        let paths = json!({"/": {"get": returning(&json!({"$ref": file}))}});
        folder.write("api.json", json!({"openapi": "3.1.0", "paths": paths}).to_string())
    };
    folder.write("a.yaml", "const: 1");
    let mock = Mock::open(describe("a.yaml")).unwrap();
    folder.write("a.yaml", "const: 2");
    until_it_says(&mock, "2").await;
    describe("not-yet.yaml");
    until_it_says(&mock, "{}").await;
    folder.write("not-yet.yaml", "const: 3");
    until_it_says(&mock, "3").await;
}

#[tokio::test]
async fn bad_rules_leave_the_last_good_ones_serving() {
    let folder = Folder::new();
    let mock =
        Mock::open(folder.write("rules.toml", "[[mock]]\nrespond = { body = 'one' }")).unwrap();
    for bad in ["", "[[mock]]\nrespond = { file = 'body.txt' }"] {
        folder.write("rules.toml", bad);
        tokio::time::sleep(Duration::from_millis(800)).await;
        assert_eq!(get(&mock, "/").await.text, "one");
    }
    for body in ["two", "three"] {
        folder.write("body.txt", body);
        until_it_says(&mock, body).await;
    }
}

#[tokio::test]
async fn a_broken_referenced_file_leaves_the_last_good_one_serving() {
    let folder = Folder::new();
    folder.write("a.yaml", "const: 1");
    let paths = json!({"/": {"get": returning(&json!({"$ref": "a.yaml"}))}});
    let description = json!({"openapi": "3.1.0", "paths": paths}).to_string();
    let mock = Mock::open(folder.write("api.json", description)).unwrap();
    for bad in ["const: [", ""] {
        folder.write("a.yaml", bad);
        tokio::time::sleep(Duration::from_millis(1200)).await;
        assert_eq!(get(&mock, "/").await.text, "1");
    }
    folder.write("a.yaml", "const: 2");
    until_it_says(&mock, "2").await;
}
