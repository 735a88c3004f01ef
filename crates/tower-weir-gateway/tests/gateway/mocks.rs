//! Routes that a mock answers.

use tempfile::TempDir;

use crate::harness::{Dead, Scripted, Weir, command};

pub(crate) const PETS: &str = "
openapi: 3.0.3
info: { title: Pets, version: '1' }
paths:
  /pets:
    get:
      responses:
        '200': { description: All, content: { application/json: { example: [rex] } } }
    post:
      responses:
        '201': { description: Added }
";

async fn with_pets(policy: &str) -> Weir {
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("pets.yaml"), PETS).unwrap();
    Weir::run_in(folder, command(), policy).await
}

#[tokio::test]
async fn a_header_picks_a_mock_or_a_simulator_over_the_real_service() {
    let (simulator, real) =
        (Scripted::answering(200, "simulated").await, Scripted::answering(200, "real").await);
    let weir = with_pets(&format!(
        "route = [
            {{ prefix = '/v1', headers.x-mock = 'on', strip_prefix = true, mock = 'pets.yaml' }},
            {{ headers.x-mock = 'outside', upstream = '{}' }},
            {{ upstream = '{}' }},
        ]",
        simulator.url, real.url
    ))
    .await;
    for (header, body) in [("on", "rex"), ("outside", "simulated"), ("off", "real")] {
        let answer = weir.ask("GET /v1/pets", &format!("X-Mock: {header}\r\n"), "").await;
        assert!(answer.body.contains(body), "{answer:?}");
    }
}

#[tokio::test]
async fn a_mock_can_be_the_fallback_for_reads() {
    let dead = Dead::new();
    let route = format!("[[route]]\nupstream = '{}'\nfallback.mock = 'pets.yaml'", dead.url);
    let weir = with_pets(&route).await;
    assert!(weir.get("/pets").await.body.contains("rex"));
    assert_eq!(weir.ask("POST /pets", "", "").await.status, 502);

    let weir = with_pets(&format!("{route}\nfallback.method = 'POST'")).await;
    assert_eq!(weir.ask("POST /pets", "", "").await.status, 201);
}

#[tokio::test]
async fn mock_rules_need_no_route() {
    let weir = Weir::run("[[mock]]\npath = '/hello'\nrespond.body = 'hi'").await;
    assert_eq!(weir.get("/hello").await.body, "hi");
}

#[tokio::test]
async fn a_routes_respond_means_what_a_rules_does() {
    let weir = Weir::run(
        r#"route = [
        { path = '/a/{id}', respond = [{ body = '{{url}} {{path.id}}' }, { json = [1] }] },
        { path = '/old', respond.body = 'Hello, {{name}}' },
    ]"#,
    )
    .await;
    assert_eq!(weir.get("/a/7?b").await.body, "/a/7?b 7");
    assert_eq!(weir.get("/a/7").await.body, "[1]");
    assert_eq!(weir.get("/old").await.body, "Hello, {{name}}");
}

#[tokio::test]
async fn a_gateways_mock_has_no_control_paths() {
    let weir = Weir::run("[[mock]]\npath = '/hello'\nrespond.body = 'hi'").await;
    assert_eq!(weir.get("/__weir/requests").await.status, 404);
}
