//! What one request costs the queue, as the queue and the number of tenants grow.

use std::time::{Duration, Instant};

use tokio::sync::mpsc;
use tower_weir::{Caller, ConcurrencyLayer};
use tower_weir_bench::table;

const REQUESTS: usize = 300_000;

/// Prints the cost at each size, beside that of tokio's semaphore, which is a plain FIFO.
pub(crate) fn report() -> bool {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
    let runtime = runtime.expect("a runtime starts");
    table::start("waiters: | tenants: | tower-weir: | tokio's `Semaphore` with `timeout`:");
    for (waiters, tenants) in [(100, 10), (1_000, 100), (10_000, 1_000), (100_000, 10_000)] {
        let wait = Duration::from_secs(600);
        let layer = ConcurrencyLayer::builder(1).queue(waiters + 1).wait(wait).build();
        let limiter = layer.expect("the settings are valid").limiter();
        let ours = runtime.block_on(cost(waiters, |request| {
            let caller = Caller::default().tenant(&(request % tenants));
            let limiter = limiter.clone();
            async move { limiter.acquire_as(caller).await.ok() }
        }));
        let semaphore = std::sync::Arc::new(tokio::sync::Semaphore::new(1));
        let theirs = runtime.block_on(cost(waiters, |_| {
            let acquire = tokio::time::timeout(wait, semaphore.clone().acquire_owned());
            async move { acquire.await.ok() }
        }));
        println!("| {waiters} | {tenants} | {} ns | {} ns |", ours.as_nanos(), theirs.as_nanos());
    }
    true
}

/// The time to spawn, queue, admit and release one request while `waiters` stay queued.
async fn cost<P: Send + 'static, F>(waiters: usize, acquire: impl Fn(usize) -> F) -> Duration
where
    F: Future<Output = Option<P>> + Send + 'static,
{
    let (admitted, mut permits) = mpsc::unbounded_channel();
    let spawn = |request| {
        let (acquire, admitted) = (acquire(request), admitted.clone());
        tokio::spawn(async move { _ = admitted.send(acquire.await.expect("nobody is refused")) });
    };
    (0..waiters).for_each(spawn);
    let mut release = async || drop(permits.recv().await);
    let mut start = Instant::now();
    // The first turn through the queue only fills it.
    for request in 0..waiters + REQUESTS {
        if request == waiters {
            start = Instant::now();
        }
        spawn(waiters + request);
        release().await;
    }
    let cost = start.elapsed() / REQUESTS as u32;
    for _ in 0..waiters {
        release().await;
    }
    cost
}
