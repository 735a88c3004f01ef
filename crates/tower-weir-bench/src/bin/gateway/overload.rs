//! An upstream that is offered four times what it can do, behind each proxy as it comes.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};
use tower_weir_bench::random::{log_normal, next_gap};
use tower_weir_bench::{Result, server, table};

use crate::contenders::{self, Limit};
use crate::{Target, client, compare};

const WORKERS: usize = 16;
const MEAN_SERVICE_SECONDS: f64 = 0.02;
const CAPACITY: f64 = WORKERS as f64 / MEAN_SERVICE_SECONDS;
const DEADLINE: Duration = Duration::from_secs(1);
const CALM: Duration = Duration::from_secs(3);
const OVERLOAD: Duration = Duration::from_secs(12);

pub(crate) fn fourfold(weir: &Path) -> Result<bool> {
    let shares = [measure(weir, 0)?, measure(weir, 1)?];
    let case = "overload: share of the upstream's capacity answered in time";
    let (beats_nginx, is_full) =
        (compare(case, shares, "%", Target::AtLeast(2.0)), shares[0] >= 90.0);
    println!("| the same, weir alone | {:.1}% | | | 90%, {} |", shares[0], table::verdict(is_full));
    Ok(beats_nginx && is_full)
}

#[tokio::main(flavor = "current_thread")]
async fn measure(weir: &Path, which: usize) -> Result<f64> {
    let proxies = contenders::proxies(weir, start_upstream()?, Limit::Untuned)?;
    let (proxy, idle) = (proxies[which].address, Arc::default());
    let mut random = fastrand::Rng::with_seed(7);
    let mut calls = JoinSet::new();
    let mut next = Instant::now();
    let counted = next + CALM..next + CALM + OVERLOAD;
    while next < counted.end {
        let rate = CAPACITY * if counted.contains(&next) { 4.0 } else { 0.5 };
        next += Duration::from_secs_f64(next_gap(&mut random, rate));
        sleep_until(next).await;
        let (call, counted) = (timeout(DEADLINE, call(proxy, Arc::clone(&idle))), counted.clone());
        calls.spawn(
            async move { call.await == Ok(Some(true)) && counted.contains(&Instant::now()) },
        );
    }
    let answered = calls.join_all().await.into_iter().filter(|&in_time| in_time).count();
    Ok(100.0 * answered as f64 / (CAPACITY * OVERLOAD.as_secs_f64()))
}

/// Keeps its connection for later calls, unless it is given up.
async fn call(proxy: SocketAddr, idle: Arc<Mutex<Vec<TcpStream>>>) -> Option<bool> {
    let kept = idle.lock().ok()?.pop();
    let mut connection = match kept {
        Some(connection) => connection,
        None => TcpStream::connect(proxy).await.ok()?,
    };
    let is_success = client::get(&mut connection).await.ok()?;
    idle.lock().ok()?.push(connection);
    Some(is_success)
}

/// Workers behind a queue, with log-normal service times. Work goes on when its caller leaves.
fn start_upstream() -> Result<SocketAddr> {
    let state = Arc::new(Mutex::new(([Instant::now(); WORKERS], fastrand::Rng::with_seed(11))));
    let app = Router::new().fallback(move || {
        let (free_at, random) = &mut *state.lock().expect("no handler panics");
        let seconds = MEAN_SERVICE_SECONDS * log_normal(random, 0.5);
        free_at.sort_unstable();
        free_at[0] = free_at[0].max(Instant::now()) + Duration::from_secs_f64(seconds);
        sleep_until(free_at[0])
    });
    let listener = server::listen()?;
    let address = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, app).into_future());
    Ok(address)
}
