//! Files that change while the mock runs.

use std::io;
use std::sync::Once;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;
use tower_weir::Mock;

use crate::support::{Folder, get, petstore_builder, post, returning};

/// The errors that the mocks of this process have logged. Their watchers have threads of their own,
/// so only the global subscriber hears them.
static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());

struct LogWriter;

impl io::Write for LogWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes a bad file, and waits until a mock has logged that it keeps its last good version.
async fn write_until_refused(folder: &Folder, name: &str, content: &str) {
    static SUBSCRIBE: Once = Once::new();
    SUBSCRIBE.call_once(|| tracing_subscriber::fmt().with_writer(|| LogWriter).init());
    let refusals = || {
        let log = String::from_utf8_lossy(&LOG.lock()).into_owned();
        log.lines().filter(|line| line.contains("last good") && line.contains(name)).count()
    };
    let before = refusals();
    folder.write(name, content);
    until(name, async || refusals() > before).await;
}

async fn until_it_says(mock: &Mock, expected: &str) {
    until(expected, async || get(mock, "/").await.text == expected).await;
}

/// The timeout only turns a hang into a failure.
async fn until(what: &str, has_happened: impl AsyncFn() -> bool) {
    let event = async {
        while !has_happened().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), event).await.expect(what);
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
        write_until_refused(&folder, "rules.toml", bad).await;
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
        write_until_refused(&folder, "a.yaml", bad).await;
        assert_eq!(get(&mock, "/").await.text, "1");
    }
    folder.write("a.yaml", "const: 2");
    until_it_says(&mock, "2").await;
}

#[tokio::test]
async fn what_was_created_outlasts_a_reload() {
    let folder = Folder::new();
    let rules = folder.write("one.toml", "[[mock]]\npath = '/'\nrespond.body = 'one'");
    let mock = petstore_builder().rules_file(rules).stateful(true).build().unwrap();
    post(&mock, "/pets", &json!({"name": "Rex"})).await;
    folder.write("one.toml", "[[mock]]\npath = '/'\nrespond.body = 'two'");
    until_it_says(&mock, "two").await;
    assert_eq!(get(&mock, "/pets/1").await.json()["name"], "Rex");
}
