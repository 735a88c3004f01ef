//! Making mocks from text, and calling them.

use std::path::PathBuf;

use axum::body::Body;
use http::{HeaderMap, Request, Response};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tempfile::TempDir;
use tower::ServiceExt;
use tower_weir::Mock;
use tower_weir::mock::{MockBuilder, MockError};

pub(crate) struct Folder(TempDir);

impl Folder {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.0.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        path
    }
}

pub(crate) fn petstore_builder() -> MockBuilder {
    Mock::builder().description(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mock/petstore.yaml"))
}

pub(crate) fn petstore() -> Mock {
    petstore_builder().build().unwrap()
}

pub(crate) fn described(text: impl AsRef<[u8]>) -> Result<Mock, MockError> {
    Mock::builder().description(Folder::new().write("api.yaml", text)).watch(false).build()
}

/// An operation whose one answer has this schema.
pub(crate) fn returning(schema: &Value) -> Value {
    json!({"responses": {"200": {"content": {"application/json": {"schema": schema}}}}})
}

/// A mock of `GET /`, whose answer is the schema `Root` of these.
pub(crate) fn with_schemas(schemas: &Value) -> Mock {
    let paths = json!({"/": {"get": returning(&json!({"$ref": "#/components/schemas/Root"}))}});
    let description =
        json!({"openapi": "3.0.3", "paths": paths, "components": {"schemas": schemas}});
    described(description.to_string()).unwrap()
}

/// A request such as `GET /pets`.
pub(crate) fn request(
    line: &str,
    headers: &[(&str, &str)],
    body: impl Into<Body>,
) -> Request<Body> {
    let (method, uri) = line.split_once(' ').unwrap();
    let builder = Request::builder().method(method).uri(uri);
    let builder =
        headers.iter().fold(builder, |builder, (name, value)| builder.header(*name, *value));
    builder.body(body.into()).unwrap()
}

pub(crate) async fn send(mock: &Mock, line: &str, headers: &[(&str, &str)], body: &str) -> Reply {
    let request = request(line, headers, body.to_owned());
    Reply::read(mock.clone().oneshot(request).await.unwrap()).await
}

pub(crate) async fn get(mock: &Mock, uri: &str) -> Reply {
    send(mock, &format!("GET {uri}"), &[], "").await
}

pub(crate) async fn post(mock: &Mock, uri: &str, body: &Value) -> Reply {
    let headers = [("content-type", "application/json")];
    send(mock, &format!("POST {uri}"), &headers, &body.to_string()).await
}

#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) text: String,
}

impl Reply {
    pub(crate) async fn read(
        response: Response<impl http_body::Body<Error: std::fmt::Debug>>,
    ) -> Self {
        let (head, body) = response.into_parts();
        let text = String::from_utf8_lossy(&body.collect().await.unwrap().to_bytes()).into_owned();
        Self { status: head.status.as_u16(), headers: head.headers, text }
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    #[track_caller]
    pub(crate) fn assert_problem(&self, status: u16, words: &str) {
        assert_eq!(self.status, status, "{}", self.text);
        let detail = self.json()["detail"].as_str().unwrap().to_owned();
        assert!(detail.contains(words), "{detail:?} does not say {words:?}");
    }
}
