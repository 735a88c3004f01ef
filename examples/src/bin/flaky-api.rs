//! Thirty tasks call an API that allows 50 requests a second and fails one in ten: first with plain
//! reqwest, and then with one more line.

use std::time::Instant;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use futures_util::future::join_all;
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware};
use tokio::net::TcpListener;
use tower_weir::{ClientLayer, Rate, RateLimitLayer};

const TASKS: usize = 30;
const CALLS_EACH: usize = 10;
const ALLOWED_A_SECOND: u64 = 50;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[tokio::main]
async fn main() -> Result<()> {
    println!("An API allows {ALLOWED_A_SECOND} requests a second, and fails one in ten.");
    println!("{TASKS} tasks make {CALLS_EACH} calls each, as fast as their client lets them.\n");
    let builder = || ClientBuilder::new(reqwest::Client::new());
    run("plain reqwest", &builder().build()).await?;
    run("with ClientLayer", &builder().with(ClientLayer::new()).build()).await
}

async fn run(name: &str, client: &ClientWithMiddleware) -> Result<()> {
    let flaky = async || match fastrand::u8(..10) {
        0 => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::OK,
    };
    let quota =
        RateLimitLayer::builder(Rate::per_second(ALLOWED_A_SECOND)).headers(true).build()?;
    let api = Router::new().route("/", get(flaky)).layer(quota.clone());
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, api).into_future());

    let task = async |_| {
        let mut succeeded = 0;
        for _ in 0..CALLS_EACH {
            let response = client.get(&url).send().await;
            succeeded += usize::from(response.is_ok_and(|it| it.status().is_success()));
        }
        succeeded
    };
    let start = Instant::now();
    let succeeded: usize = join_all((0..TASKS).map(task)).await.into_iter().sum();
    println!(
        "{name:16}  {succeeded:3} of {} calls succeeded in {:.1?}, and the API answered 429 {} times",
        TASKS * CALLS_EACH,
        start.elapsed(),
        quota.handle().stats().refused,
    );
    Ok(())
}
