//! The layers that are compared.

use std::time::Duration;

use futures_util::future::join_all;
use http::request::Parts;
use http::{Response, StatusCode};
use little_loadshedder::LoadShedResponse;
use tower::{Layer, ServiceExt, service_fn};
use tower_weir::{Clock, ConcurrencyLayer, LoadShedLayer, Priority, key};
use tower_weir_simulator::{Attempt, Instance, Server, Workload, instance, play, run, unprotected};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Contender {
    Weir,
    Nothing,
    Fixed(usize),
    /// Told to aim for three times the mean service time.
    LittleLoadshedder,
    /// tower-acc's, behind tower's `LoadShed`.
    Gradient2,
}

impl Contender {
    /// Runs a workload in virtual time.
    pub(crate) fn run(self, workload: &Workload) -> Vec<Attempt> {
        run(workload, |server| self.protect(server, workload))
    }

    /// Runs workloads side by side. The peers need this, as they read the system's clock.
    pub(crate) fn run_in_real_time(self, workloads: &[Workload]) -> Vec<Vec<Attempt>> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
        let runs = workloads.iter().map(|it| play(it, move |server| self.protect(server, it)));
        runtime.expect("a runtime starts").block_on(join_all(runs))
    }

    fn protect(self, server: Server, workload: &Workload) -> Instance {
        match self {
            Self::Weir => instance(weir(workload).layer(server)),
            Self::Nothing => unprotected(server),
            Self::Fixed(max) => instance(ConcurrencyLayer::new(max).layer(server)),
            Self::LittleLoadshedder => {
                let work: f64 = workload.calls.iter().map(|call| call.work).sum();
                let target = Duration::from_secs_f64(3.0 * work / workload.calls.len() as f64);
                let shed = little_loadshedder::LoadShed::new(server, 0.01, target);
                instance(shed.map_response(|response| match response {
                    LoadShedResponse::Inner(response) => response,
                    LoadShedResponse::Overload => refusal(),
                }))
            }
            Self::Gradient2 => {
                let limit =
                    tower_acc::ConcurrencyLimit::new(server, tower_acc::Gradient2::default());
                let shed = tower::load_shed::LoadShed::new(limit).map_err(drop);
                instance(service_fn(move |request| {
                    let response = shed.clone().oneshot(request);
                    futures_util::FutureExt::map(response, |it| {
                        Ok(it.unwrap_or_else(|()| refusal()))
                    })
                }))
            }
        }
    }
}

/// The shedder, told only who the callers are and whether the service streams.
fn weir(workload: &Workload) -> LoadShedLayer {
    let priority = |request: &Parts| match request.headers.get("x-priority") {
        Some(_) => Priority::Critical,
        None => Priority::Normal,
    };
    let builder = LoadShedLayer::builder().priority(priority).tenant(key::header("x-tenant"));
    let builder = builder.count_body(workload.streams()).clock(Clock::tokio());
    builder.build().expect("the settings are valid")
}

fn refusal<B: Default>() -> Response<B> {
    let mut response = Response::default();
    *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
    response
}
