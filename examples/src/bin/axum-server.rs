//! An axum app behind the four layers.

use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use tower_weir::{CircuitBreakerLayer, ConcurrencyLayer, LoadShedLayer, Rate, RateLimitLayer, key};

async fn slow() -> &'static str {
    tokio::time::sleep(Duration::from_secs(2)).await;
    "done\n"
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::fmt().init();

    // The limits are low, so that they are easy to reach by hand.
    let client = key::client_ip(); // behind a load balancer, add .behind(["10.0.0.0/8"])
    let app = Router::new()
        .route("/", get(|| async { "hello\n" }))
        .route("/slow", get(slow))
        .route("/broken", get(|| async { StatusCode::INTERNAL_SERVER_ERROR }))
        .layer((
            RateLimitLayer::builder(Rate::per_second(10))
                .key(client.clone())
                .headers(true)
                .build()?,
            ConcurrencyLayer::builder(4).key(client.clone()).build()?,
            LoadShedLayer::new(),
            CircuitBreakerLayer::builder().caller(client).build()?,
        ))
        .route("/healthz", get(|| async { "ok\n" }));

    let listener = tower_weir_examples::listen("127.0.0.1:3000").await?;
    let url = format!("http://{}", listener.local_addr()?);
    let statuses = r"curl -s -o /dev/null -w '%{http_code} '";
    println!(
        "Listening on {url}. Try:

  curl -i {url}/
      says how many requests you have left
  {statuses} '{url}/?[1-15]'
      the rate limit admits ten, and answers the rest with 429
  {statuses} -Z --parallel-immediate '{url}/slow?[1-6]'
      four run at once, and two get 429
  {statuses} '{url}/broken?[1-8]'
      five failures open this route's breaker for you, while other routes and callers are served
"
    );
    axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?;
    Ok(())
}
