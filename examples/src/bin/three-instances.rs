//! Three servers share a limit of 60 requests a second while their Redis is stopped and started.
//!
//! `cargo run --bin three-instances` needs `redis-server` or `valkey-server` on the `PATH`.

use std::error::Error;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::routing::get;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tokio::net::TcpListener;
use tokio::time::{MissedTickBehavior, interval};
use tower_weir::rate_limit::RateLimitHandle;
use tower_weir::{Limit, Rate, RateLimitLayer, RedisStore};
use tower_weir_testkit::redis_server::RedisServer;

const LIMIT: Limit = Limit::sliding_window(Rate::per_second(60));
const OFFERED_EACH_SECOND: [u32; 3] = [200, 100, 50];

/// What each instance of a real app would do.
async fn serve(redis_url: &str) -> Result<(SocketAddr, RateLimitHandle), Box<dyn Error>> {
    let redis = RedisStore::new(redis_url)?;
    let limit = RateLimitLayer::builder(LIMIT).shared(&redis, "api").build()?;
    let app = Router::new().route("/", get("Hello")).layer(limit.clone());

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, app).into_future());
    Ok((address, limit.handle()))
}

/// Sends requests at a steady pace, and counts those that are served.
fn offer(address: SocketAddr, each_second: u32) -> Arc<AtomicU32> {
    let served = Arc::new(AtomicU32::new(0));
    let count = served.clone();
    tokio::spawn(async move {
        let client = Client::builder(TokioExecutor::new()).build_http::<Body>();
        let mut pace = interval(Duration::from_secs(1) / each_second);
        pace.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            pace.tick().await;
            let response = client.get(format!("http://{address}").parse().expect("a URL")).await;
            count.fetch_add(response.is_ok_and(|it| it.status().is_success()).into(), Relaxed);
        }
    });
    served
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut redis = RedisServer::start("");
    let mut instances = Vec::new();
    for each_second in OFFERED_EACH_SECOND {
        let (address, handle) = serve(&redis.url()).await?;
        instances.push((offer(address, each_second), handle));
    }

    println!("The limit is {}, and they are offered {OFFERED_EACH_SECOND:?}.", LIMIT.rate());
    println!("second  served by each  total  counted in");
    let mut seconds = interval(Duration::from_secs(1));
    seconds.tick().await;
    for second in 1..=15 {
        seconds.tick().await;
        let served: Vec<_> = instances.iter().map(|(served, _)| served.swap(0, Relaxed)).collect();
        let is_shared = instances.iter().all(|(_, it)| it.stats().now.store_up == Some(true));
        let place = if is_shared { "Redis" } else { "each instance" };
        println!("{second:6}  {served:2?}    {:5}  {place}", served.iter().sum::<u32>());
        match second {
            5 => {
                println!("Redis stops.");
                redis.kill();
            }
            10 => {
                println!("Redis starts, empty.");
                redis.restart();
            }
            _ => {}
        }
    }
    Ok(())
}
