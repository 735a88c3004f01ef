//! Unary gRPC calls from `h2load` to a tonic server, through each proxy.

use std::path::Path;

use tonic::transport::server::TcpIncoming;
use tower_weir_bench::server::{self, Server};
use tower_weir_bench::{Result, h2load};
use tower_weir_examples::stock::{StockServer, Warehouse};

use crate::contenders::{self, Limit};
use crate::{Target, compare};

pub(crate) fn unary(weir: &Path) -> Result<bool> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let listener = runtime.block_on(async { server::listen() })?;
    let upstream = listener.local_addr()?;
    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
    let tonic = tonic::transport::Server::builder();
    runtime.spawn(tonic.serve_with_incoming(StockServer::new(Warehouse), incoming));

    let proxies = contenders::grpc_proxies(weir, &[upstream], Limit::NeverReached)?;
    let calls = |proxy: &Server| Ok((h2load::run(proxy.address, 8, 8)?, 0.0));
    let (rates, _) = server::alternate(&proxies, 7, calls)?;
    Ok(compare("unary gRPC, calls per CPU-second", rates, "", Target::None))
}
