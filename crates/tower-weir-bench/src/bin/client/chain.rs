//! Three services in a chain, each retrying, with the last at three times its capacity.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use http::{Request, Response, StatusCode};
use tokio::sync::Semaphore;
use tokio::time::sleep;
use tower::{ServiceBuilder, ServiceExt, service_fn};
use tower_weir::key::PeerAddr;
use tower_weir::{Clock, DeadlineLayer, LoadShedLayer, Priority};

use crate::contender::{Contender, Server};
use crate::servers::{Counts, millis, open_loop, response, simulate};

const WORKERS: u32 = 10;
const WORK: Duration = Duration::from_millis(50);
const CAPACITY: u32 = WORKERS * 1_000 / WORK.as_millis() as u32;
const DEADLINE: Duration = Duration::from_secs(2);

pub(crate) struct Chain {
    /// Requests answered in time from end to end, as a share of what the last service can do.
    pub(crate) goodput: f64,
    /// The share of critical requests, which are one in ten, that are answered in time.
    pub(crate) critical: f64,
    /// What reaches the last service for each request to the first.
    pub(crate) amplification: f64,
}

/// The servers are the same for every contender. Only the clients between them differ.
pub(crate) fn run(contender: Contender, seconds: u32) -> Chain {
    simulate(async {
        let (counts, last) = Counts::around(with_deadline(last_service()));
        let first = calling(contender, calling(contender, last));
        let request = |number: u32| {
            let priority =
                if number.is_multiple_of(10) { Priority::Critical } else { Priority::Normal };
            let mut request = Request::new(Body::empty());
            request.extensions_mut().insert(priority);
            let call = first.clone().oneshot(request);
            async move { (priority, call.await.is_ok_and(|it| it.status().is_success())) }
        };
        // Five seconds at half the capacity come first.
        open_loop(5 * CAPACITY / 2, CAPACITY / 2, request).await;
        let before = counts.received();
        let offered = 3 * CAPACITY * seconds;
        let results = open_loop(offered, 3 * CAPACITY, request).await;
        let served =
            |least| results.iter().filter(|&&(priority, ok)| ok && priority >= least).count();
        Chain {
            goodput: served(Priority::Normal) as f64 / f64::from(CAPACITY * seconds),
            critical: served(Priority::Critical) as f64 / f64::from(offered / 10),
            amplification: (counts.received() - before) / f64::from(offered),
        }
    })
}

fn last_service() -> Server {
    let workers = Arc::new(Semaphore::new(WORKERS as usize));
    let app = service_fn(move |_| {
        let workers = workers.clone();
        async move {
            let worker = workers.acquire_owned().await;
            // Work that has begun goes on even if its caller leaves.
            let work = tokio::spawn(async move {
                sleep(WORK).await;
                drop(worker);
            });
            work.await.expect("the work does not panic");
            Ok(response(StatusCode::OK))
        }
    });
    let shedder = LoadShedLayer::builder().clock(Clock::tokio()).build().expect("valid settings");
    let shedding = ServiceBuilder::new().layer(shedder).service(app);
    Server::new(shedding.map_response(|response| response.map(Body::new)))
}

/// A service that calls `next`, and answers 502 if that fails.
fn calling(contender: Contender, next: Server) -> Server {
    let client = contender.client(next);
    with_deadline(Server::new(service_fn(move |_| {
        let call = client();
        async move {
            sleep(millis(1)).await;
            let is_served = call.await.is_success();
            Ok(response(if is_served { StatusCode::OK } else { StatusCode::BAD_GATEWAY }))
        }
    })))
}

fn with_deadline(server: Server) -> Server {
    let peer = PeerAddr(SocketAddr::from(([10, 0, 0, 1], 4000)));
    let layer = DeadlineLayer::builder(DEADLINE).trust_priority_from(["10.0.0.0/8"]);
    let stack = ServiceBuilder::new()
        .map_request(move |mut request: Request<Body>| {
            request.extensions_mut().insert(peer);
            request
        })
        .map_response(|response: Response<_>| response.map(Body::new))
        .layer(layer.build().expect("valid settings"));
    Server::new(stack.service(server))
}
