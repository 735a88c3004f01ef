//! What the examples share with each other, and with the tests and benchmarks.

pub mod stock;

/// Listens on the address given on the command line, or else on `default`.
pub async fn listen(default: &str) -> Result<tokio::net::TcpListener, String> {
    let address = std::env::args().nth(1).unwrap_or_else(|| default.into());
    let listener = tokio::net::TcpListener::bind(&address).await;
    listener.map_err(|error| format!("cannot listen on {address}: {error}; give another address"))
}
