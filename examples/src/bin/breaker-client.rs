//! A hyper client behind a circuit breaker, calling a service that dies and comes back.

use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Body;
use axum::http::{Request, StatusCode};
use axum::routing::get;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tower::{ServiceBuilder, ServiceExt};
use tower_weir::{CircuitBreakerLayer, Error, EventKind};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let start = Instant::now();
    let flaky = move || async move {
        match start.elapsed().as_secs() {
            1..5 => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::OK,
        }
    };
    let listener = tower_weir_examples::listen("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, Router::new().route("/", get(flaky))).into_future());
    println!("Calling {url}, which fails from 1 s to 5 s.");

    let breaker = CircuitBreakerLayer::builder()
        .consecutive_failures(3)
        .open_for(Duration::from_secs(2))
        .on_event(|event| {
            if let EventKind::BreakerChanged { .. } = event.kind {
                println!("       {}", event.kind);
            }
        })
        .build()?;
    let client = ServiceBuilder::new()
        .layer(breaker.http_errors())
        .service(Client::builder(TokioExecutor::new()).build_http());

    while start.elapsed() < Duration::from_secs(8) {
        let answer = match client.clone().oneshot(Request::get(&url).body(Body::empty())?).await {
            Ok(response) => response.status().to_string(),
            Err(Error::Refused(refusal)) => format!("not sent ({refusal})"),
            Err(Error::Inner(error)) => error.to_string(),
        };
        println!("{:.1} s  {answer}", start.elapsed().as_secs_f64());
        tokio::time::sleep(Duration::from_millis(330)).await;
    }
    Ok(())
}
