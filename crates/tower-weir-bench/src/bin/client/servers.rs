//! Servers in memory, and ways to send them load.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use axum::body::Body;
use http::{Response, StatusCode};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use tower::{ServiceExt, service_fn};

use crate::contender::Server;

pub(crate) fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Runs a case in virtual time, with its random numbers seeded.
pub(crate) fn simulate<T>(case: impl Future<Output = T>) -> T {
    fastrand::seed(1);
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().expect("a runtime").block_on(case)
}

pub(crate) fn response(status: StatusCode) -> Response<Body> {
    let mut response = Response::default();
    *response.status_mut() = status;
    response
}

/// Answers each request as `answer` says, after the time that it says.
pub(crate) fn server(
    answer: impl Fn() -> (Response<Body>, Duration) + Send + Sync + 'static,
) -> Server {
    let answer = Arc::new(answer);
    Server::new(service_fn(move |_| {
        let (response, latency) = answer();
        async move {
            sleep(latency).await;
            Ok(response)
        }
    }))
}

/// What a server has been sent, and how much of it it has served.
#[derive(Default)]
pub(crate) struct Counts {
    received: AtomicU32,
    served: AtomicU32,
    over_quota: AtomicU32,
}

impl Counts {
    pub(crate) fn around(server: Server) -> (Arc<Self>, Server) {
        let counts = Arc::new(Self::default());
        let (before, after) = (counts.clone(), counts.clone());
        let counted = server
            .map_request(move |request| {
                before.received.fetch_add(1, Relaxed);
                request
            })
            .map_response(move |response: Response<Body>| {
                after.served.fetch_add(response.status().is_success().into(), Relaxed);
                after.over_quota.fetch_add((response.status() == 429).into(), Relaxed);
                response
            });
        (counts, Server::new(counted))
    }

    pub(crate) fn received(&self) -> f64 {
        self.received.load(Relaxed).into()
    }

    pub(crate) fn served(&self) -> f64 {
        self.served.load(Relaxed).into()
    }

    pub(crate) fn over_quota(&self) -> f64 {
        self.over_quota.load(Relaxed).into()
    }
}

/// Starts `count` calls at an even rate, whatever becomes of the earlier ones.
pub(crate) async fn open_loop<F>(
    count: u32,
    per_second: u32,
    call: impl Fn(u32) -> F,
) -> Vec<F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    let start = Instant::now();
    let mut calls = JoinSet::new();
    for number in 0..count {
        sleep_until(start + Duration::from_secs(number.into()) / per_second).await;
        calls.spawn(call(number));
    }
    calls.join_all().await
}
