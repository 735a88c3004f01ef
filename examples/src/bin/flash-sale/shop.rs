//! The shop: an ordinary axum app, with no protection of its own.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{Request, StatusCode};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{BoxError, Router};
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};
use tonic::transport::{Channel, Server, server::TcpIncoming};
use tower_weir::BuildError;
use tower_weir_examples::stock::{Item, StockClient, StockServer};

use crate::backends::{Database, payments};
use crate::cache::Cache;

const PAYMENT_TIMEOUT: Duration = Duration::from_millis(300);
const PARCEL_LOOKUP: Duration = Duration::from_millis(30);

#[derive(Clone)]
struct Backends {
    stock: StockClient<Channel>,
    cache: Cache,
    http: Client<HttpConnector, Body>,
    charge_url: String,
}

impl Backends {
    async fn stock_of(&mut self, item: u32) -> Result<u32, StatusCode> {
        let level = self.stock.check(Item { name: item.to_string() }).await;
        Ok(level.or(Err(StatusCode::BAD_GATEWAY))?.get_ref().left)
    }
}

async fn item(
    State(mut backends): State<Backends>,
    Path(item): Path<u32>,
) -> Result<impl IntoResponse, StatusCode> {
    if let Some(left) = backends.cache.get(item) {
        return Ok(([("x-cache", "hit")], format!("{left} left")));
    }
    let left = backends.stock_of(item).await?;
    backends.cache.insert(item, left);
    Ok(([("x-cache", "miss")], format!("{left} left")))
}

/// A sale needs the true level, so this never uses the cache.
async fn checkout(
    State(mut backends): State<Backends>,
    Path(item): Path<u32>,
) -> Result<&'static str, StatusCode> {
    backends.stock_of(item).await?;
    let charge = Request::post(backends.charge_url).body(Body::empty()).expect("the URL is valid");
    match timeout(PAYMENT_TIMEOUT, backends.http.request(charge)).await {
        Ok(Ok(paid)) if paid.status().is_success() => Ok("Thank you"),
        Ok(_) => Err(StatusCode::BAD_GATEWAY),
        Err(_) => Err(StatusCode::GATEWAY_TIMEOUT),
    }
}

/// It needs neither the stock service nor payments, so the sale is no reason to refuse it.
async fn parcel() -> &'static str {
    sleep(PARCEL_LOOKUP).await;
    "On its way"
}

/// A shop and its backends, each on a loopback port.
pub(crate) struct Shop {
    pub(crate) url: String,
    pub(crate) payments_work: Arc<AtomicBool>,
}

impl Shop {
    pub(crate) async fn open(
        protect: fn(Router) -> Result<Router, BuildError>,
    ) -> Result<Self, BoxError> {
        let calls = TcpIncoming::bind("127.0.0.1:0".parse()?)?.with_nodelay(Some(true));
        let stock_url = format!("http://{}", calls.local_addr()?);
        tokio::spawn(
            Server::builder().serve_with_incoming(StockServer::new(Database::new()), calls),
        );

        let payments_work = Arc::new(AtomicBool::new(true));
        let backends = Backends {
            stock: StockClient::connect(stock_url).await?,
            cache: Cache::default(),
            http: Client::builder(TokioExecutor::new()).build_http(),
            charge_url: serve(payments(payments_work.clone())).await? + "/charge",
        };
        let routes = Router::new()
            .route("/items/{item}", get(item))
            .route("/checkout/{item}", post(checkout))
            .route("/parcels/{parcel}", get(parcel));
        Ok(Self { url: serve(protect(routes.with_state(backends))?).await?, payments_work })
    }
}

async fn serve(app: Router) -> Result<String, BoxError> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    let listener = listener.tap_io(|socket| _ = socket.set_nodelay(true));
    let app = app.into_make_service_with_connect_info::<SocketAddr>();
    tokio::spawn(axum::serve(listener, app).into_future());
    Ok(url)
}
