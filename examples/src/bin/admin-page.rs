//! The admin page of a small shop that has an incident every minute.
//!
//! Run `cargo run --bin admin-page`, and open <http://127.0.0.1:3000/weir>. An argument gives
//! another address. Alerts are printed as they fire and resolve.

use std::time::Duration;

use axum::body::Body;
use axum::http::{Request, StatusCode};
use axum::routing::get;
use axum::{BoxError, Router};
use tokio::time::{Instant, interval, sleep};
use tower::ServiceExt;
use tower_weir::{
    CircuitBreakerLayer, ConcurrencyLayer, LoadShedLayer, Monitor, Rate, RateLimitLayer, key,
};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let per_user = RateLimitLayer::builder(Rate::per_second(40))
        .name("per-user")
        .key(key::header("x-user"))
        .build()?;
    let server = LoadShedLayer::builder().name("server").build()?;
    let reports = ConcurrencyLayer::builder(8).name("reports").queue(8).build()?;
    let payments =
        CircuitBreakerLayer::builder().name("payments").open_for(Duration::from_secs(8)).build()?;

    let monitor = Monitor::new();
    monitor.watch(&per_user).watch(&server).watch(&reports).watch(&payments);
    monitor.on_alert(|alert| println!("{alert}"));

    let day = Day(Instant::now());
    let app = Router::new()
        .route("/search", get(|| work(12)).layer(server))
        .route("/report", get(|| work(300)).layer(reports))
        .route("/pay", get(move || pay(day)).layer(payments))
        .layer(per_user)
        .layer(monitor.layer())
        // After the layers, so that the page still answers while they refuse.
        .nest_service("/weir", monitor.router());

    let listener = tower_weir_examples::listen("127.0.0.1:3000").await?;
    println!("The admin page is at http://{}/weir", listener.local_addr()?);
    tokio::spawn(send_traffic(app.clone(), day));
    Ok(axum::serve(listener, app).await?)
}

/// The shop's timetable, which repeats each minute.
#[derive(Clone, Copy)]
struct Day(Instant);

impl Day {
    fn is_between(self, from: u64, until: u64) -> bool {
        (from..until).contains(&(self.0.elapsed().as_secs() % 60))
    }
}

async fn work(typical_millis: u64) {
    sleep(Duration::from_millis(fastrand::u64(typical_millis / 2..typical_millis * 3 / 2))).await;
}

async fn pay(day: Day) -> StatusCode {
    let is_down = day.is_between(30, 50);
    work(if is_down { 400 } else { 60 }).await;
    if is_down { StatusCode::BAD_GATEWAY } else { StatusCode::OK }
}

/// Steady shoppers, a rush on reports, and a bot. It calls the router without a socket.
async fn send_traffic(app: Router, day: Day) {
    const TICKS_A_SECOND: u32 = 100;
    let mut ticks = interval(Duration::from_secs(1) / TICKS_A_SECOND);
    loop {
        ticks.tick().await;
        for (path, per_second, is_bot) in [
            ("/search", 220, false),
            ("/pay", 30, false),
            ("/report", if day.is_between(8, 20) { 45 } else { 12 }, false),
            ("/search", if day.is_between(35, 58) { 260 } else { 0 }, true),
        ] {
            for _ in 0..(per_second + fastrand::u32(..TICKS_A_SECOND)) / TICKS_A_SECOND {
                let user = if is_bot { 0 } else { fastrand::u32(1..400) };
                let request = Request::get(path).header("x-user", user).body(Body::empty());
                tokio::spawn(app.clone().oneshot(request.expect("the request is well formed")));
            }
        }
    }
}
