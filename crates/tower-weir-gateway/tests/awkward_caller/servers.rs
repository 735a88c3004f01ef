//! One app, behind each thing that the README shows.

use std::convert::Infallible;
use std::future::pending;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use futures_util::stream::{self, StreamExt};
use http::StatusCode;
use http_body_util::BodyExt;
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinSet;
use tonic::transport::server::TcpIncoming;
use tower_weir::{
    BuildError, CircuitBreakerLayer, ConcurrencyLayer, LoadShedLayer, PolicyLayer, Rate,
    RateLimitLayer, key,
};
use tower_weir_gateway::Gateway;

const README: &str = include_str!("../../../../README.md");

/// Every caller uses this one path, which both axum and a breaker on tonic take for a route.
pub(crate) const PATH: &str = "/shop.Stock/Check";

type Layers = (RateLimitLayer, ConcurrencyLayer, LoadShedLayer, CircuitBreakerLayer);

/// Gives the expression's value, having checked that the README holds the same code.
macro_rules! as_in_readme {
    ($($code:tt)+) => {{
        let bare = |text: &str| text.split_whitespace().collect::<String>();
        assert!(bare(README).contains(&bare(stringify!($($code)+))), "the README has changed");
        $($code)+
    }};
}

fn readme_layers() -> Result<Layers, BuildError> {
    let client = as_in_readme!(key::client_ip());
    Ok(as_in_readme!((
        RateLimitLayer::builder(Rate::per_second(100)).key(client.clone()).build()?,
        ConcurrencyLayer::builder(256).key(client.clone()).build()?,
        LoadShedLayer::new(),
        CircuitBreakerLayer::builder().caller(client).build()?,
    )))
}

/// What the README of 0.1.0 showed, which people have pasted.
fn released_layers() -> Result<Layers, BuildError> {
    Ok((
        RateLimitLayer::builder(Rate::per_second(100)).key(key::client_ip()).build()?,
        ConcurrencyLayer::new(512),
        LoadShedLayer::new(),
        CircuitBreakerLayer::new(),
    ))
}

fn readme_policy() -> &'static str {
    README.split("```toml").nth(1).and_then(|rest| rest.split("```").next()).unwrap()
}

/// Does what the query says. By default it reads the body, and answers after 10 ms.
async fn handler(State(saw_awkward): State<Arc<AtomicBool>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    saw_awkward.fetch_or(head.headers.contains_key("x-awkward"), Relaxed);
    _ = body.collect().await;
    match head.uri.query() {
        Some("fail") => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        Some("events") => {
            let first = stream::iter([Ok::<_, Infallible>("data: hello\n\n")]);
            Body::from_stream(first.chain(stream::pending())).into_response()
        }
        Some("download") => {
            let chunk = Ok::<_, Infallible>(Bytes::from_static(&[0; 16_384]));
            Body::from_stream(stream::repeat(chunk)).into_response()
        }
        _ => {
            tokio::time::sleep(Duration::from_millis(10)).await;
            "ok".into_response()
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Setup {
    Axum,
    Tonic,
    Released,
    PolicyLayer,
    Gateway,
}

/// A running server, which stops when it is dropped.
pub(crate) struct Server {
    pub(crate) address: SocketAddr,
    saw_awkward: Arc<AtomicBool>,
    _tasks: JoinSet<()>,
}

impl Server {
    pub(crate) fn saw_the_awkward_caller(&self) -> bool {
        self.saw_awkward.load(Relaxed)
    }
}

impl Setup {
    pub(crate) const ALL: [Self; 5] =
        [Self::Axum, Self::Tonic, Self::Released, Self::PolicyLayer, Self::Gateway];

    pub(crate) async fn start(self) -> Server {
        let saw_awkward = Arc::default();
        let app = Router::new().route(PATH, any(handler)).with_state(Arc::clone(&saw_awkward));
        let listener = listen();
        let mut address = listener.local_addr().unwrap();
        let mut tasks = JoinSet::new();
        let serve = async |listener, app: Router| {
            let app = app.into_make_service_with_connect_info::<SocketAddr>();
            axum::serve::<TcpListener, _, _>(listener, app).await.unwrap();
        };
        match self {
            Self::Axum => tasks.spawn(serve(listener, app.layer(readme_layers().unwrap()))),
            Self::Released => tasks.spawn(serve(listener, app.layer(released_layers().unwrap()))),
            Self::PolicyLayer => {
                let policy: PolicyLayer = readme_policy().parse().unwrap();
                tasks.spawn(serve(listener, app.layer(policy)))
            }
            Self::Tonic => {
                let server = tonic::transport::Server::builder().accept_http1(true);
                let router = server.layer(readme_layers().unwrap()).add_routes(app.into());
                let serving = router.serve_with_incoming(TcpIncoming::from(listener));
                tasks.spawn(async { serving.await.unwrap() })
            }
            Self::Gateway => {
                let policy = readme_policy()
                    .replace("127.0.0.1:8080", "127.0.0.1:0")
                    .replace("127.0.0.1:9901", "127.0.0.2:0")
                    .replace("127.0.0.1:3000", &address.to_string());
                let gateway = Gateway::new(&policy.parse().unwrap()).unwrap();
                let server = gateway.bind().unwrap();
                address = server.local_addr();
                tasks.spawn(serve(listener, app));
                tasks.spawn(async { server.serve(gateway, pending::<()>()).await.unwrap() })
            }
        };
        Server { address, saw_awkward, _tasks: tasks }
    }
}

/// With small buffers, so that downloads which nobody reads take little memory.
fn listen() -> TcpListener {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_send_buffer_size(16_384).unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    socket.listen(1_024).unwrap()
}
