//! The services that the shop depends on.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::routing::post;
use tokio::sync::Semaphore;
use tokio::time::sleep;
use tonic::{Request, Response, Status};
use tower_weir_examples::stock::{Item, Level, Stock, Warehouse};

const CONNECTIONS: u32 = 6;
const QUERY_MILLIS: u32 = 60;
/// Queries a second.
pub(crate) const CAPACITY: u32 = CONNECTIONS * 1_000 / QUERY_MILLIS;

/// The bottleneck: a stock service with a small pool of database connections.
pub(crate) struct Database {
    pool: Arc<Semaphore>,
}

impl Database {
    pub(crate) fn new() -> Self {
        Self { pool: Arc::new(Semaphore::new(CONNECTIONS as usize)) }
    }
}

#[tonic::async_trait]
impl Stock for Database {
    /// A caller who leaves gives up their place in line, but a query that has begun runs on.
    async fn check(&self, request: Request<Item>) -> Result<Response<Level>, Status> {
        let connection = self.pool.clone().acquire_owned().await;
        let query = tokio::spawn(async {
            let millis = fastrand::u32(QUERY_MILLIS * 4 / 5..QUERY_MILLIS * 6 / 5);
            sleep(Duration::from_millis(millis.into())).await;
            drop(connection);
        });
        query.await.map_err(|error| Status::from_error(error.into()))?;
        Warehouse.check(request).await
    }

    type WatchStream = <Warehouse as Stock>::WatchStream;

    async fn watch(&self, request: Request<Item>) -> Result<Response<Self::WatchStream>, Status> {
        Warehouse.watch(request).await
    }
}

/// A payment service that dies in the worst way: it takes calls and never answers them.
pub(crate) fn payments(is_alive: Arc<AtomicBool>) -> Router {
    let charge = move || match is_alive.load(Relaxed) {
        true => sleep(Duration::from_millis(10)),
        false => sleep(Duration::MAX),
    };
    Router::new().route("/charge", post(charge))
}
