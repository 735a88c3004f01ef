//! A tonic server behind the four layers. It calls itself first, to show what clients see.

use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tower_weir::{CircuitBreakerLayer, ConcurrencyLayer, LoadShedLayer, Rate, RateLimitLayer, key};
use tower_weir_examples::stock::{Item, StockClient, StockServer, Warehouse};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let listener = tower_weir_examples::listen("127.0.0.1:50051").await?;
    let address = listener.local_addr()?;
    // The limits are low, so that they are easy to reach by hand.
    let client = key::client_ip(); // behind a load balancer, add .behind(["10.0.0.0/8"])
    let server = Server::builder()
        .layer((
            RateLimitLayer::builder(Rate::per_second(5)).key(client.clone()).build()?,
            ConcurrencyLayer::builder(2).key(client.clone()).build()?,
            LoadShedLayer::new(),
            CircuitBreakerLayer::builder().caller(client).build()?,
        ))
        .add_service(StockServer::new(Warehouse))
        .serve_with_incoming(TcpIncoming::from(listener).with_nodelay(Some(true)));
    let server = tokio::spawn(server);

    show_refusals(StockClient::connect(format!("http://{address}")).await?).await;
    let grpcurl = "grpcurl -plaintext -proto examples/stock.proto";
    println!(
        r#"
Listening on {address}. Try:

  {grpcurl} {address} shop.Stock/Watch
      in three terminals: the third stream is refused
  {grpcurl} -d '{{"name": "broken"}}' {address} shop.Stock/Check
      six times: five failures open this method's breaker for you"#
    );
    Ok(server.await??)
}

async fn show_refusals(mut stock: StockClient<tonic::transport::Channel>) {
    fn show<T>(call: &str, result: &tonic::Result<T>) {
        match result {
            Ok(_) => println!("  {call}: ok"),
            Err(status) => println!("  {call}: {:?}, {}", status.code(), status.message()),
        }
    }

    println!("A stream holds one of its client's two slots for as long as it is open:");
    let mut streams = Vec::new();
    for _ in 0..3 {
        let stream = stock.watch(Item::default()).await;
        show("Watch", &stream);
        streams.push(stream);
    }
    drop(streams);

    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    println!("Each client may make five calls a second:");
    for _ in 0..7 {
        show("Check", &stock.check(Item::default()).await);
    }
}
