//! What the four layers cost a real axum and a real tonic server with an empty handler, beside what
//! their four peers cost. Needs Linux, two cores, `wrk`, `h2load` and `taskset`.
//!
//! Each server is a process of its own, and only its own processor time counts. It shares a core
//! with the load: on separate cores a server also pays to wake the load, more often the slower it
//! is, and in a virtual machine that costs more than the layers do.

use std::net::{IpAddr, SocketAddr};
use std::process::ExitCode;
use std::time::Duration;

use axum::Router;
use axum::error_handling::HandleErrorLayer;
use axum::routing::get;
use http::{Request, Response, StatusCode};
use little_loadshedder::LoadShedResponse;
use tonic::transport::server::{TcpConnectInfo, TcpIncoming};
use tower::{BoxError, ServiceBuilder};
use tower_governor::governor::GovernorConfigBuilder;
use tower_governor::key_extractor::{KeyExtractor, PeerIpKeyExtractor};
use tower_governor::{GovernorError, GovernorLayer};
use tower_resilience_circuitbreaker as resilience;
use tower_weir::{CircuitBreakerLayer, ConcurrencyLayer, LoadShedLayer, Rate, RateLimitLayer, key};
use tower_weir_bench::server::{self, LOAD_CORE, Server};
use tower_weir_bench::{Result, h2load, table, wrk};
use tower_weir_examples::stock::{StockServer, Warehouse};

const CONNECTIONS: u32 = 256;
const ROUNDS: usize = 15;
/// A limit that the load never reaches.
const GENEROUS: u32 = 100_000_000;
const MIN_KEPT: f64 = 0.97;
const STACKS: [&str; 3] = ["bare", "ours", "peers"];

fn main() -> Result<ExitCode> {
    if let [_, framework, stack, address] = &*Vec::from_iter(std::env::args()) {
        serve(framework, stack, address.parse()?)?;
    }
    server::move_to_load_core()?;
    table::start("requests per CPU-second | bare: | with ours: | with the peers: | target");
    let axum = compare("axum", |address| {
        let run = wrk::run(&format!("http://{address}/items/7"), CONNECTIONS, 1, "")?;
        Ok(run.expect(run.refused == 0.0)?.responses)
    })?;
    let tonic = compare("tonic", |address| h2load::run(address, CONNECTIONS, 1))?;
    Ok(if axum && tonic { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Prints one framework's row, and says whether its target is met.
fn compare(framework: &str, load: impl Fn(SocketAddr) -> Result<f64>) -> Result<bool> {
    let program = std::env::current_exe()?;
    let [bare, ours, peers] = STACKS.map(|stack| {
        Server::start(LOAD_CORE, |command, _, address| {
            command.arg(&program).args([framework, stack, &address.to_string()]);
            Ok(())
        })
    });
    let servers = [bare?, ours?, peers?];
    let ([bare, ours, peers], _) =
        server::alternate(&servers, ROUNDS, |server| Ok((load(server.address)?, 0.0)))?;
    let is_met = ours / bare >= MIN_KEPT && bare - ours <= (bare - peers) / 2.0;
    println!(
        "| {framework} | {} | {:.1}% | {:.1}% | {MIN_KEPT} of bare, and half the peers' loss, {} |",
        table::rough(bare),
        100.0 * ours / bare,
        100.0 * peers / bare,
        table::verdict(is_met),
    );
    Ok(is_met)
}

/// The peers of the `layers` benchmark. tower_governor goes innermost, as it needs a plain response.
macro_rules! peers {
    ($builder:expr, $key:expr, $body:ty) => {{
        let mut config = GovernorConfigBuilder::default().key_extractor($key);
        let config = config.per_nanosecond(10).burst_size(GENEROUS).finish().ok_or("no config")?;
        $builder
            .load_shed()
            .concurrency_limit(GENEROUS as usize)
            .map_response(or_unavailable::<$body>)
            .layer(little_loadshedder::LoadShedLayer::new(0.1, Duration::from_millis(100)))
            .layer(resilience::CircuitBreakerLayer::builder().build()?)
            .layer(GovernorLayer::<_, _, $body>::new(config))
    }};
}

#[tokio::main(worker_threads = 1)]
async fn serve(framework: &str, stack: &str, address: SocketAddr) -> Result<()> {
    let socket = tokio::net::TcpSocket::new_v4()?;
    socket.set_nodelay(true)?;
    socket.bind(address)?;
    let listener = socket.listen(4096)?;
    if framework == "axum" {
        let app = Router::new().route("/items/{id}", get(async || "ok"));
        let app = match stack {
            "ours" => app.layer(ours()?),
            "peers" => {
                let on_error = HandleErrorLayer::new(async |_: BoxError| StatusCode::BAD_GATEWAY);
                let builder = ServiceBuilder::new().layer(on_error);
                app.layer(peers!(builder, PeerIpKeyExtractor, axum::body::Body))
            }
            _ => app,
        };
        let app = app.into_make_service_with_connect_info::<SocketAddr>();
        return Ok(axum::serve(listener, app).await?);
    }
    let tonic = tonic::transport::Server::builder();
    let (stock, incoming) = (StockServer::new(Warehouse), TcpIncoming::from(listener));
    match stack {
        "ours" => tonic.layer(ours()?).serve_with_incoming(stock, incoming).await?,
        "peers" => {
            let peers = peers!(ServiceBuilder::new(), TonicPeer, tonic::body::Body);
            tonic.layer(peers).serve_with_incoming(stock, incoming).await?;
        }
        _ => tonic.serve_with_incoming(stock, incoming).await?,
    }
    Ok(())
}

/// The four layers as the README has them.
fn ours() -> Result<(RateLimitLayer, ConcurrencyLayer, LoadShedLayer, CircuitBreakerLayer)> {
    let client = key::client_ip();
    Ok((
        RateLimitLayer::builder(Rate::per_second(GENEROUS.into())).key(client.clone()).build()?,
        ConcurrencyLayer::builder(GENEROUS as usize).key(client.clone()).build()?,
        LoadShedLayer::new(),
        CircuitBreakerLayer::builder().caller(client).build()?,
    ))
}

fn or_unavailable<B: Default>(response: LoadShedResponse<Response<B>>) -> Response<B> {
    match response {
        LoadShedResponse::Inner(response) => response,
        LoadShedResponse::Overload => {
            let unavailable = Response::builder().status(StatusCode::SERVICE_UNAVAILABLE);
            unavailable.body(B::default()).expect("a valid response")
        }
    }
}

/// tower_governor's own key knows only axum's addresses.
#[derive(Clone)]
struct TonicPeer;

impl KeyExtractor for TonicPeer {
    type Key = IpAddr;

    fn extract<T>(&self, request: &Request<T>) -> std::result::Result<IpAddr, GovernorError> {
        let peer = request.extensions().get().and_then(TcpConnectInfo::remote_addr);
        peer.map(|peer| peer.ip()).ok_or(GovernorError::UnableToExtractKey)
    }
}
