//! `weir mock`.

use tempfile::TempDir;

use crate::harness::{Weir, command};

const API: &str = "
openapi: 3.0.3
paths:
  /pets/{id}:
    get:
      parameters: [{ name: id, in: path, schema: { type: integer } }]
      responses: { 200: { content: { text/plain: { example: rex } } } }
  /broken:
    get: { responses: { 200: { $ref: '#/nowhere' } } }
";

const RULES: &str = "
[[mock]]
path = '/pets/13'
respond.status = 410

[[mock]]
path = '/drop'
drop_share = 1
";

async fn mock(arguments: &[&str]) -> Weir {
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("api.yaml"), API).unwrap();
    std::fs::write(folder.path().join("rules.toml"), RULES).unwrap();
    let mut weir = command();
    weir.args(["mock", "--listen", "127.0.0.1:0"]).args(arguments).current_dir(&folder);
    Weir::start(folder, weir).await
}

#[tokio::test]
async fn it_lists_its_routes_warns_of_flaws_and_serves() {
    let mut weir = mock(&["api.yaml"]).await;
    weir.says("GET /pets/{id}").await;
    weir.says("GET /broken: the reference `#/nowhere`").await;
    assert_eq!(weir.get("/pets/1").await.body, "rex");
    assert_eq!(weir.get("/pets/one").await.status, 400);
    weir.signal("TERM");
    assert!(weir.exit_status().await.success());
}

#[tokio::test]
async fn it_takes_rules_and_can_skip_the_checks() {
    let weir = mock(&["api.yaml", "--rules", "rules.toml", "--no-validate"]).await;
    assert_eq!(weir.get("/pets/13").await.status, 410);
    assert_eq!(weir.get("/pets/one").await.body, "rex");
}

#[tokio::test]
async fn a_dropped_connection_gets_no_bytes() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let weir = mock(&["rules.toml"]).await;
    let mut stream = tokio::net::TcpStream::connect(weir.address).await.unwrap();
    stream.write_all(b"GET /drop HTTP/1.1\r\nhost: a\r\n\r\n").await.unwrap();
    assert_eq!(stream.read(&mut [0; 64]).await.unwrap_or(0), 0);
}

#[test]
fn a_missing_file_is_named() {
    let output = command().args(["mock", "no-such.yaml"]).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8(output.stderr).unwrap().contains("no-such.yaml"));
}

#[tokio::test]
async fn it_logs_each_request_and_lists_the_calls() {
    let weir = mock(&["api.yaml"]).await;
    weir.get("/pets/one").await;
    weir.says("mismatch=\"the path parameter `id` must be an integer").await;
    assert!(weir.get("/__weir/requests").await.body.contains(r#""path":"/pets/one""#));
}
