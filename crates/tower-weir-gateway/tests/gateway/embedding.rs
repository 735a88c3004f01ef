//! The gateway inside a Rust program.

use axum::body::Body;
use http::{HeaderValue, Request};
use tower::ServiceBuilder;
use tower_weir::{Rate, RateLimitLayer, key};
use tower_weir_gateway::Gateway;

use crate::harness::{Client, echo};

#[tokio::test]
async fn layers_made_in_code_wrap_the_gateway() {
    let policy = format!("gateway.listen = 0\nroute = [{{ upstream = '{}' }}]", echo().await);
    let gateway = Gateway::new(&policy.parse().unwrap()).unwrap();
    let server = gateway.bind().unwrap();
    let app = ServiceBuilder::new()
        .layer(RateLimitLayer::builder(Rate::per_day(1)).key(key::client_ip()).build().unwrap())
        .buffer(1)
        .map_request(|mut request: Request<Body>| {
            request.headers_mut().insert("x-user", HeaderValue::from_static("7"));
            request
        })
        .service(gateway);
    let mut client = Client::connect(server.local_addr()).await;
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let serving = tokio::spawn(server.serve(app, stopped));

    assert_eq!(client.get("/").await.echoed("x-user"), Some("7"));
    assert_eq!(client.get("/").await.status, 429);
    drop(stop);
    serving.await.unwrap().unwrap();
}
