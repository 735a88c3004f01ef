//! Upstreams that are offered more than they can do, behind each proxy as it comes.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};
use tower_weir_bench::{Result, server, table};
use tower_weir_simulator::distribution::{log_normal, next_gap};

use crate::contenders::{self, Limit};
use crate::{Target, client, compare};

/// A fixed number of workers behind a queue.
#[derive(Clone, Copy)]
struct Service {
    workers: usize,
    mean_seconds: f64,
}

const DEADLINE: Duration = Duration::from_secs(1);
const CALM: Duration = Duration::from_secs(3);
const OVERLOAD: Duration = Duration::from_secs(12);

pub(crate) fn fourfold(weir: &Path) -> Result<bool> {
    let services = [Service { workers: 16, mean_seconds: 0.02 }];
    report(weir, "overload: share of the upstream's capacity answered in time", &services, 4.0)
}

pub(crate) fn unequal(weir: &Path) -> Result<bool> {
    let services = [50.0, 50.0, 15.0].map(|rate| Service { workers: 2, mean_seconds: 2.0 / rate });
    let case = "200 a second for upstreams that can do 50, 50 and 15: share answered in time";
    report(weir, case, &services, 200.0 / 115.0)
}

/// `load` is the offered rate over the services' capacity.
fn report(weir: &Path, case: &str, services: &[Service], load: f64) -> Result<bool> {
    let [first, second, third] = [0, 1, 2].map(|which| measure(weir, which, services, load));
    let shares = [first?, second?, third?];
    let beats_nginx = compare(case, shares, "%", Target::AtLeast(2.0));
    let is_full = shares[0] >= 90.0;
    println!(
        "| the same, weir alone | {:.1}% | | | | 90%, {} |",
        shares[0],
        table::verdict(is_full)
    );
    Ok(beats_nginx && is_full)
}

#[tokio::main(flavor = "current_thread")]
async fn measure(weir: &Path, which: usize, services: &[Service], load: f64) -> Result<f64> {
    let capacity: f64 = services.iter().map(|it| it.workers as f64 / it.mean_seconds).sum();
    let upstreams = services.iter().copied().map(start_upstream).collect::<Result<Vec<_>>>()?;
    let proxies = contenders::proxies(weir, &upstreams, Limit::Untuned)?;
    let (proxy, idle) = (proxies[which].address, Arc::default());
    let mut random = fastrand::Rng::with_seed(7);
    let mut calls = JoinSet::new();
    let mut next = Instant::now();
    let counted = next + CALM..next + CALM + OVERLOAD;
    while next < counted.end {
        let rate = capacity * if counted.contains(&next) { load } else { 0.5 };
        next += Duration::from_secs_f64(next_gap(&mut random, rate));
        sleep_until(next).await;
        let (call, counted) = (timeout(DEADLINE, call(proxy, Arc::clone(&idle))), counted.clone());
        calls.spawn(
            async move { call.await == Ok(Some(true)) && counted.contains(&Instant::now()) },
        );
    }
    let answered = calls.join_all().await.into_iter().filter(|&in_time| in_time).count();
    Ok(100.0 * answered as f64 / (capacity * OVERLOAD.as_secs_f64()))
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

/// Its service times are log-normal. Work goes on when its caller leaves.
fn start_upstream(Service { workers, mean_seconds }: Service) -> Result<SocketAddr> {
    let state = Arc::new(Mutex::new((vec![Instant::now(); workers], fastrand::Rng::with_seed(11))));
    let app = Router::new().fallback(move || {
        let (free_at, random) = &mut *state.lock().expect("no handler panics");
        let seconds = mean_seconds * log_normal(random, 0.5);
        free_at.sort_unstable();
        free_at[0] = free_at[0].max(Instant::now()) + Duration::from_secs_f64(seconds);
        sleep_until(free_at[0])
    });
    let listener = server::listen()?;
    let address = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, app).into_future());
    Ok(address)
}
