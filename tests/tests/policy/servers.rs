//! One file on an axum server and a tonic server, over sockets.

use std::net::SocketAddr;

use axum::Router;
use axum::body::Body;
use axum::routing::get;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tokio::net::TcpListener;
use tonic::Code;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server};
use tower_weir::PolicyLayer;
use tower_weir_examples::stock::{BROKEN, Item, StockClient, StockServer, Warehouse};

use crate::support::table;

async fn serve_grpc(policy: PolicyLayer) -> StockClient<Channel> {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let server = Server::builder().layer(policy).add_service(StockServer::new(Warehouse));
    tokio::spawn(server.serve_with_incoming(TcpIncoming::from(listener)));
    StockClient::connect(format!("http://{address}")).await.unwrap()
}

fn item(name: &str) -> Item {
    Item { name: name.into() }
}

#[test]
fn axum_and_tonic_share_the_counts_of_a_file_read_outside_a_runtime() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, table("rate_limit", "rate = '2/day'; key = 'client-ip'")).unwrap();
    let policy = PolicyLayer::watch(&file).unwrap();

    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url: http::Uri = format!("http://{}/", listener.local_addr().unwrap()).parse().unwrap();
        let app = Router::new().route("/", get("ok")).layer(policy.clone());
        let app = app.into_make_service_with_connect_info::<SocketAddr>();
        tokio::spawn(async { axum::serve(listener, app).await });
        let http = Client::builder(TokioExecutor::new()).build_http::<Body>();
        let mut grpc = serve_grpc(policy).await;

        assert_eq!(http.get(url.clone()).await.unwrap().status(), 200);
        grpc.check(item("tea")).await.unwrap();
        assert_eq!(http.get(url).await.unwrap().status(), 429);
        assert_eq!(grpc.check(item("tea")).await.unwrap_err().code(), Code::ResourceExhausted);
    });
}

#[tokio::test]
async fn a_status_in_the_trailers_is_judged_by_each_breaker() {
    let breaker = |keys| {
        table(
            "circuit_breaker",
            &format!("prefix = '/shop.Stock'; consecutive_failures = 1; {keys}"),
        )
    };
    let policy: PolicyLayer =
        (breaker("name = 'lenient'; classify = { success = ['2xx', 'UNAVAILABLE'] }")
            + &breaker("name = 'plain'; classify = { success = '2xx' }"))
            .parse()
            .unwrap();
    let mut grpc = serve_grpc(policy.clone()).await;
    grpc.watch(item(BROKEN)).await.unwrap().into_inner().message().await.unwrap_err();

    let states = policy.handle().rules().into_iter().map(|rule| rule.stats().now.state);
    assert!(states.eq([Some("closed"), Some("open")]));
    assert_eq!(grpc.watch(item("tea")).await.unwrap_err().code(), Code::Unavailable);
    grpc.check(item("tea")).await.unwrap();
}
