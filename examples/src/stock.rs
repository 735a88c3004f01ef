//! A small gRPC service, `shop.Stock`, as `stock.proto` describes it.

use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use tonic::{Request, Response, Status};

pub use self::generated::stock_client::StockClient;
pub use self::generated::stock_server::{Stock, StockServer};

#[allow(missing_docs, unreachable_pub, clippy::all)]
mod generated {
    use super::{Item, Level};
    include!(concat!(env!("OUT_DIR"), "/shop.Stock.rs"));
}

/// Something that the shop sells.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Item {
    /// Its name.
    #[prost(string, tag = "1")]
    pub name: String,
}

/// How many of an item are left.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Level {
    /// The count.
    #[prost(uint32, tag = "1")]
    pub left: u32,
}

/// The item that [`Warehouse`] cannot look up.
pub const BROKEN: &str = "broken";

/// Has 100 of everything and sells one a second. Asked about [`BROKEN`], it fails.
#[derive(Clone, Debug)]
pub struct Warehouse;

fn level(item: &Item, left: u32) -> Result<Level, Status> {
    if item.name == BROKEN {
        return Err(Status::unavailable("the database is down"));
    }
    Ok(Level { left })
}

#[tonic::async_trait]
impl Stock for Warehouse {
    async fn check(&self, request: Request<Item>) -> Result<Response<Level>, Status> {
        level(request.get_ref(), 100).map(Response::new)
    }

    type WatchStream = BoxStream<'static, Result<Level, Status>>;

    async fn watch(&self, request: Request<Item>) -> Result<Response<Self::WatchStream>, Status> {
        let item = request.into_inner();
        let levels = stream::iter(0..=100).then(move |sold| {
            let level = level(&item, 100 - sold);
            async move {
                tokio::time::sleep(Duration::from_secs(sold.min(1).into())).await;
                level
            }
        });
        Ok(Response::new(levels.boxed()))
    }
}
