//! Real tonic servers and channels.

use tonic::Code;
use tonic::transport::Server;
use tower::Layer;
use tower_weir::*;
use tower_weir_examples::stock::{BROKEN, Item, StockClient, StockServer, Warehouse};
use tower_weir_tests::*;

macro_rules! server_behind {
    ($layer:expr) => {{
        let (incoming, channel) = grpc_ends().await;
        let server = Server::builder().layer($layer).add_service(StockServer::new(Warehouse));
        tokio::spawn(server.serve_with_incoming(incoming));
        channel
    }};
}

fn broken() -> Item {
    Item { name: BROKEN.into() }
}

#[tokio::test]
async fn refusals_have_the_right_code_and_pushback() {
    let by_address = RateLimitLayer::builder(Rate::per_hour(1)).key(key::client_ip());
    let mut stock = StockClient::new(server_behind!(by_address.build().unwrap()));
    stock.check(Item::default()).await.unwrap();
    let refused = stock.check(Item::default()).await.unwrap_err();
    assert_eq!(
        (refused.code(), refused.message()),
        (Code::ResourceExhausted, "rate limit exceeded")
    );
    let pushback = refused.metadata().get("grpc-retry-pushback-ms").unwrap();
    assert!((3_500_000..=3_600_000).contains(&pushback.to_str().unwrap().parse().unwrap()));

    let mut stock = StockClient::new(server_behind!(ConcurrencyLayer::new(0)));
    assert_eq!(stock.check(Item::default()).await.unwrap_err().code(), Code::Unavailable);
    assert_eq!(stock.watch(Item::default()).await.unwrap_err().code(), Code::Unavailable);
}

#[tokio::test]
async fn server_streams_hold_their_slots() {
    let slots = ConcurrencyLayer::new(50);
    let mut stock = StockClient::new(server_behind!(slots.clone()));
    let mut streams = Vec::new();
    for _ in 0..80 {
        streams.extend(stock.watch(Item::default()).await.ok());
    }
    assert_eq!(streams.len(), 50);
    drop(streams);
    until("the slots are free", || slots.handle().stats().now.in_flight == Some(0)).await;
}

#[tokio::test]
async fn refusals_in_front_of_a_channel_give_its_buffer_back() {
    let limit = RateLimitLayer::new(Rate::per_day(0));
    let stock = StockClient::new(limit.layer(server_behind!(())));
    let mut clones = vec![stock; 2_001];
    for clone in &mut clones[1..] {
        assert_eq!(clone.check(Item::default()).await.unwrap_err().code(), Code::ResourceExhausted);
    }
    limit.handle().set_limit(Rate::per_day(1)).unwrap();
    assert!(clones[0].check(Item::default()).await.is_ok());
}

#[tokio::test]
async fn failures_in_trailers_open_that_methods_breaker_on_server_and_client() {
    let (on_server, on_client) = (CircuitBreakerLayer::new(), CircuitBreakerLayer::new());
    let mut stock = StockClient::new(on_client.layer(server_behind!(on_server.clone())));
    for _ in 0..20 {
        if let Ok(stream) = stock.watch(broken()).await {
            assert_eq!(stream.into_inner().message().await.unwrap_err().code(), Code::Unavailable);
        }
    }
    for layer in [on_server, on_client] {
        assert_eq!(layer.handle().breaker("/shop.Stock/Watch").state(), BreakerState::Open);
    }
    assert!(stock.check(Item::default()).await.is_ok());
}

#[tokio::test]
async fn a_client_breaker_opens_on_a_dead_server_but_not_on_one_that_sheds() {
    let breaker = CircuitBreakerLayer::new();
    let mut stock = StockClient::new(breaker.layer(server_behind!(ConcurrencyLayer::new(0))));
    for _ in 0..30 {
        stock.check(Item::default()).await.unwrap_err();
    }
    assert_eq!(breaker.handle().state(), BreakerState::Closed);

    let (_, dead) = grpc_ends().await;
    let mut stock = StockClient::new(breaker.layer(dead));
    for _ in 0..5 {
        stock.check(Item::default()).await.unwrap_err();
    }
    let refused = stock.check(Item::default()).await.unwrap_err();
    assert_eq!(
        (refused.code(), refused.message()),
        (Code::Unavailable, "the circuit breaker is open")
    );
}

#[tokio::test]
async fn unary_calls_close_a_breaker_on_server_and_client() {
    let layer = || {
        let rules = CircuitBreakerLayer::builder().consecutive_failures(1);
        rules.open_for(std::time::Duration::from_nanos(1)).build().unwrap()
    };
    let (on_server, on_client) = (layer(), layer());
    let channel = on_client.layer(server_behind!(on_server.clone()));
    let mut stock = StockClient::new(channel);
    stock.check(broken()).await.unwrap_err();
    assert_eq!(on_client.handle().state(), BreakerState::Open);
    for _ in 0..3 {
        stock.check(Item::default()).await.unwrap();
    }
    assert_eq!(
        [on_server, on_client].map(|layer| layer.handle().state()),
        [BreakerState::Closed; 2]
    );
}

#[tokio::test]
async fn each_method_can_have_its_own_rate() {
    for key in [key::grpc_method(), key::route()] {
        let limit = RateLimitLayer::builder(Rate::per_day(1)).key(key).build().unwrap();
        let routes = tonic::service::Routes::new(StockServer::new(Warehouse)).into_axum_router();
        let url = serve(routes.layer(limit)).await;
        let mut stock = StockClient::connect(url).await.unwrap();
        assert!(stock.check(Item::default()).await.is_ok());
        assert!(stock.watch(Item::default()).await.is_ok());
        assert!(stock.check(Item::default()).await.is_err());
    }
}
