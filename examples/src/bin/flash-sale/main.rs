//! A flash sale at a small shop, first unprotected and then behind three layers.
//!
//! Run `cargo run --release -p tower-weir-examples --bin flash-sale`. With `-- --keep-running` the
//! sale then repeats until Ctrl-C, so that you can watch it on the admin page.

mod backends;
mod crowd;
mod results;
mod script;
mod shop;

use std::time::Duration;

use axum::{BoxError, Router};
use tower_weir::{
    BuildError, CircuitBreakerLayer, LoadShedLayer, Monitor, Priority, Rate, RateLimitLayer, key,
};

use crate::shop::Shop;

/// All that differs between the two runs. Nothing here knows the shop's capacity.
fn protect(shop: Router) -> Result<Router, BuildError> {
    // The crowd arrives through a load balancer on this host.
    let per_address = RateLimitLayer::builder(Rate::per_second(2))
        .name("per-address")
        .key(key::client_ip().behind(["127.0.0.1"]))
        .build()?;
    let overload = LoadShedLayer::builder()
        .name("overload")
        .priority(|request| match request.uri.path() {
            "/checkout" => Priority::Critical,
            _ => Priority::Normal,
        })
        .build()?;
    // One breaker for each route: browsing goes on while checkouts fail.
    let failing_routes = CircuitBreakerLayer::builder()
        .name("failing-routes")
        .consecutive_failures(5)
        .open_for(Duration::from_secs(1))
        .build()?;

    let monitor = Monitor::new();
    monitor.watch(&per_address).watch(&overload).watch(&failing_routes);
    Ok(shop
        .layer((per_address, overload, failing_routes))
        // After the layers, so that the page still answers while they refuse.
        .nest_service("/weir", monitor.router()))
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let keep_running = match std::env::args().nth(1).as_deref() {
        None => false,
        Some("--keep-running") => true,
        Some(_) => return Err("the only option is --keep-running".into()),
    };
    script::introduce();

    println!("\nUnprotected");
    let unprotected = crowd::visit(&Shop::open(Ok).await?).await?;

    let shop = Shop::open(protect).await?;
    println!("\nProtected (admin page: {}/weir)", shop.url);
    let protected = crowd::visit(&shop).await?;

    results::compare(&unprotected, &protected);
    if !keep_running {
        return Ok(());
    }
    loop {
        println!("\nOnce more, until Ctrl-C (admin page: {}/weir)", shop.url);
        crowd::visit(&shop).await?;
    }
}
