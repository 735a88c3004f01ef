//! A flash sale at a small shop, three times over: unprotected, behind three layers, and with a
//! `ClientLayer` in place of its storefront's retry loop.
//!
//! Run `cargo run --release -p tower-weir-examples --bin flash-sale`. With `-- --keep-running` the
//! sale then repeats until Ctrl-C, so that you can watch it on the admin page.

mod backends;
mod cache;
mod crowd;
mod results;
mod script;
mod shop;
mod storefront;

use std::time::Duration;

use axum::{BoxError, Router};
use tower_weir::{
    BuildError, CircuitBreakerLayer, LoadShedLayer, Monitor, Priority, Rate, RateLimitLayer, key,
};

use crate::shop::Shop;
use crate::storefront::Storefront;

/// All that protects the shop. Nothing here knows the shop's capacity.
fn protect(shop: Router) -> Result<Router, BuildError> {
    // The crowd arrives through a load balancer on this host.
    let per_address = RateLimitLayer::builder(Rate::per_second(2))
        .name("per-address")
        .key(key::client_ip().behind(["127.0.0.1"]))
        .build()?;
    let overload = LoadShedLayer::builder()
        .name("overload")
        .priority(|request| match request.uri.path().starts_with("/checkout/") {
            true => Priority::Critical,
            false => Priority::Normal,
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

    println!("\nUnprotected, and the storefront retries in a loop");
    let unprotected = crowd::visit(&Shop::open(Ok).await?, &Storefront::RetryLoop).await?;

    let shop = Shop::open(protect).await?;
    println!("\nProtected, with the same loop (admin page: {}/weir)", shop.url);
    let protected = crowd::visit(&shop, &Storefront::RetryLoop).await?;

    let shop = Shop::open(protect).await?;
    let storefront = Storefront::layered()?;
    println!("\nProtected, with a ClientLayer instead (admin page: {}/weir)", shop.url);
    let layered = crowd::visit(&shop, &storefront).await?;

    results::compare(&[
        ("unprotected", unprotected),
        ("protected", protected),
        ("+ ClientLayer", layered),
    ]);
    if !keep_running {
        return Ok(());
    }
    loop {
        println!("\nOnce more, until Ctrl-C (admin page: {}/weir)", shop.url);
        crowd::visit(&shop, &storefront).await?;
    }
}
