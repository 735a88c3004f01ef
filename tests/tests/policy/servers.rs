//! One file on an axum server and a tonic server, over sockets.

use axum::Router;
use axum::routing::get;
use tonic::Code;
use tonic::transport::{Channel, Server};
use tower_weir::PolicyLayer;
use tower_weir_examples::stock::{BROKEN, Item, StockClient, StockServer, Warehouse};
use tower_weir_tests::{fetch, grpc_ends, serve};

use crate::support::table;

async fn serve_grpc(policy: PolicyLayer) -> StockClient<Channel> {
    let (incoming, channel) = grpc_ends().await;
    let server = Server::builder().layer(policy).add_service(StockServer::new(Warehouse));
    tokio::spawn(server.serve_with_incoming(incoming));
    StockClient::new(channel)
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
        let url = serve(Router::new().route("/", get("ok")).layer(policy.clone())).await;
        let mut grpc = serve_grpc(policy).await;

        assert_eq!(fetch(&url).await.status(), 200);
        grpc.check(item("tea")).await.unwrap();
        assert_eq!(fetch(&url).await.status(), 429);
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
