//! A service that is dead, flaky or now and then slow.

use std::time::Duration;

use http::StatusCode;
use tokio::time::Instant;

use crate::contender::Contender;
use crate::servers::{Counts, millis, open_loop, response, server, simulate};

/// The requests sent for each of 3,000 calls, and the share of the calls that succeed, when this
/// share of the answers is 503.
pub(crate) fn failing(contender: Contender, share: f64) -> (f64, f64) {
    const CALLS: u32 = 3_000;
    simulate(async {
        let (counts, server) = Counts::around(server(move || {
            let fails = fastrand::f64() < share;
            (
                response(if fails { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK }),
                millis(10),
            )
        }));
        let client = contender.client(server);
        let statuses = open_loop(CALLS, 100, |_| client()).await;
        let succeeded = statuses.iter().filter(|status| status.is_success()).count();
        (counts.received() / f64::from(CALLS), succeeded as f64 / f64::from(CALLS))
    })
}

/// The 99.9th percentile of latency, and the requests sent for each call, when answers take 10 to
/// 20 ms and 1% of them take 50 times longer.
pub(crate) fn slow_tail(contender: Contender) -> (Duration, f64) {
    const CALLS: u32 = 20_000;
    simulate(async {
        let (counts, server) = Counts::around(server(|| {
            let factor = if fastrand::f64() < 0.01 { 50 } else { 1 };
            (response(StatusCode::OK), millis(fastrand::u64(10..=20) * factor))
        }));
        let client = contender.client(server);
        let timed = |_| {
            let (start, call) = (Instant::now(), client());
            async move { if call.await.is_success() { start.elapsed() } else { Duration::MAX } }
        };
        let mut latencies = open_loop(CALLS, 500, timed).await;
        latencies.sort();
        (latencies[latencies.len() * 999 / 1_000], counts.received() / f64::from(CALLS))
    })
}
