//! The handle that apps hold.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tower_weir_core::BuildError;

use crate::builder::Config;
use crate::client::Client;
use crate::{OnOutage, RedisStoreBuilder, Sharing};

/// A Redis or Valkey in which rate limits are shared. Clones use the same connections.
///
/// ```
/// # use tower_weir_rate::{Rate, RateLimitLayer};
/// # use tower_weir_redis::RedisStore;
/// let redis = RedisStore::new("redis://127.0.0.1:6379")?;
/// let layer = RateLimitLayer::builder(Rate::per_second(100)).shared(&redis, "api").build()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// It connects at the first request, on that request's tokio runtime, and again whenever it must.
/// If requests come from more than one runtime, it moves to a thread of its own.
#[derive(Clone, Debug)]
pub struct RedisStore {
    client: Arc<Client>,
    on_outage: OnOutage,
    instances: u64,
}

impl RedisStore {
    /// A store with the default settings, at a URL such as `redis://user:password@host:6379/0`.
    ///
    /// `rediss://` is TLS, and `unix://` a socket file. It may name any node of a Cluster.
    pub fn new(url: impl Into<String>) -> Result<Self, BuildError> {
        Self::builder(url).build()
    }

    /// A builder, for Sentinel, certificates, the timeout and the rest.
    pub fn builder(url: impl Into<String>) -> RedisStoreBuilder {
        RedisStoreBuilder::new(url.into())
    }

    pub(crate) fn with_config(config: Config, on_outage: OnOutage, instances: u64) -> Self {
        Self { client: Arc::new(Client::new(config)), on_outage, instances }
    }

    /// Redis decides each request. This is what `&store` stands for.
    pub fn exact(&self) -> Sharing {
        Sharing::exact(self.client.clone(), self.instances).on_outage(self.on_outage)
    }

    /// Each instance prefetches a few tokens, and decides from those.
    pub fn leased(&self) -> Sharing {
        self.exact().leased()
    }

    /// Begins to connect without waiting for a request, so that an idle instance is counted too.
    /// Outside a tokio runtime it does so on a thread of its own.
    pub fn start(&self) {
        // If no thread can be had, the first request tries again.
        _ = self.client.router_to_wait_for();
    }

    /// Starts, and waits until every primary has answered or one has failed. After a failure the
    /// store goes on trying, so an app may log the error and serve.
    pub async fn connect(&self) -> io::Result<()> {
        loop {
            let router = self.client.router_to_wait_for()?;
            if let Some(cause) = router.outage() {
                return Err(io::Error::other(cause));
            }
            if router.is_connected() {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }
}

impl From<&RedisStore> for Sharing {
    fn from(store: &RedisStore) -> Self {
        store.exact()
    }
}

impl From<RedisStore> for Sharing {
    fn from(store: RedisStore) -> Self {
        store.exact()
    }
}
