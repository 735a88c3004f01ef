//! Real servers on loopback, each on a runtime of its own.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use axum::Router;
use axum::routing::get;
use axum::serve::ListenerExt;
use futures_util::stream::BoxStream;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};
use tower_weir::LoadShedLayer;
use tower_weir_bench::server::listen;
use tower_weir_examples::stock::{Item, Level, Stock, StockServer};

/// How long a CPU-bound handler computes.
const BURN: Duration = Duration::from_millis(2);

/// It stops when dropped.
#[derive(Debug)]
pub(super) struct Server {
    pub(super) address: SocketAddr,
    _runtime: Runtime,
}

impl Server {
    /// Serves `/empty`, `/burn`, and `/sleep`, which waits 10 ms.
    pub(super) fn axum(threads: usize, protected: bool) -> Self {
        let mut app = Router::new()
            .route("/empty", get(async || ()))
            .route("/burn", get(async || burn()))
            .route("/sleep", get(async || tokio::time::sleep(Duration::from_millis(10)).await));
        if protected {
            app = app.layer(LoadShedLayer::new());
        }
        Self::start(threads, |listener| async {
            let listener = listener.tap_io(|stream| _ = stream.set_nodelay(true));
            axum::serve(listener, app).await.expect("the server runs");
        })
    }

    /// Serves `shop.Stock/Check`, which burns.
    pub(super) fn tonic(threads: usize, protected: bool) -> Self {
        let layer =
            LoadShedLayer::builder().enabled(protected).build().expect("the settings are valid");
        Self::start(threads, |listener| async {
            let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
            let server = tonic::transport::Server::builder()
                .layer(layer)
                .add_service(StockServer::new(Burner));
            server.serve_with_incoming(incoming).await.expect("the server runs");
        })
    }

    fn start<F: Future<Output = ()> + Send + 'static>(
        threads: usize,
        serve: impl FnOnce(TcpListener) -> F,
    ) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(threads)
            .enable_all()
            .build();
        let runtime = runtime.expect("a runtime starts");
        let listener = runtime.block_on(async { listen() }).expect("a loopback port is free");
        let address = listener.local_addr().expect("the listener is bound");
        runtime.spawn(serve(listener));
        Self { address, _runtime: runtime }
    }
}

fn burn() {
    let start = Instant::now();
    while start.elapsed() < BURN {}
}

#[derive(Debug)]
struct Burner;

#[tonic::async_trait]
impl Stock for Burner {
    async fn check(&self, _: Request<Item>) -> Result<Response<Level>, Status> {
        burn();
        Ok(Response::new(Level::default()))
    }

    type WatchStream = BoxStream<'static, Result<Level, Status>>;

    async fn watch(&self, _: Request<Item>) -> Result<Response<Self::WatchStream>, Status> {
        Err(Status::unimplemented("only Check is measured"))
    }
}
