//! The handle that apps hold.

use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{fmt, io};

use parking_lot::Mutex;
use tokio::task::AbortHandle;
use tower_weir_core::BuildError;
use tower_weir_rate::shared::{Member, Question, Store, Unasked};

use crate::hub::Hub;
use crate::{OnOutage, RedisStoreBuilder, Sharing, members, routing};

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
#[derive(Clone, Debug)]
pub struct RedisStore {
    client: Arc<Client>,
    on_outage: OnOutage,
    instances: u64,
}

/// Dropping it ends the tasks.
struct Client {
    hub: Arc<Hub>,
    task: Mutex<Option<AbortHandle>>,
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

    pub(crate) fn around(hub: Hub, on_outage: OnOutage, instances: u64) -> Self {
        let client = Arc::new(Client { hub: Arc::new(hub), task: Mutex::new(None) });
        Self { client, on_outage, instances }
    }

    /// Redis decides each request. This is what `&store` stands for.
    pub fn exact(&self) -> Sharing {
        Sharing::exact(self.client.clone(), self.instances).on_outage(self.on_outage)
    }

    /// Each instance pays for a small batch ahead, and decides from that.
    pub fn leased(&self) -> Sharing {
        self.exact().leased()
    }

    /// Begins to connect without waiting for a request, so that an idle instance is counted too.
    /// Outside a tokio runtime it does nothing.
    pub fn start(&self) {
        self.client.start();
    }

    /// Starts, and waits until every primary has answered or one has failed. After a failure the
    /// store goes on trying, so an app may log the error and serve.
    pub async fn connect(&self) -> io::Result<()> {
        let hub = &self.client.hub;
        loop {
            self.start();
            if let Some(cause) = hub.trouble() {
                return Err(io::Error::other(cause));
            }
            let routes = hub.routes.load_full();
            if routes.is_some_and(|it| it.nodes.iter().all(|node| node.connection().is_some())) {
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

impl Client {
    /// Says whether the tasks are running. They start again if their runtime has shut down.
    fn start(&self) -> bool {
        let mut task = self.task.lock();
        if task.as_ref().is_some_and(|task| !task.is_finished()) {
            return true;
        }
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return false };
        self.hub.lobby.open();
        let running = Running(self.hub.clone());
        let work = async move {
            let Running(hub) = &running;
            tokio::select! {
                never = routing::keep_routes(hub) => never,
                never = routing::mind_lobby(hub) => never,
                never = members::tend(hub) => never,
                never = members::keep_count(hub) => never,
            }
        };
        *task = Some(runtime.spawn(work).abort_handle());
        true
    }
}

/// When the tasks end, the hub is as it was before they began.
struct Running(Arc<Hub>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.lobby.close();
        self.0.routes.store(None);
        self.0.doubt_routes();
        *self.0.lost.lock() = None;
    }
}

impl Store for Client {
    fn ask(&self, question: Question<'_>) -> Result<(), Unasked> {
        match &*self.hub.routes.load() {
            Some(routes) => routes.inbox_of(question.key()).ask(question),
            None if self.start() => self.hub.lobby.ask(question),
            None => Err(Unasked::Down),
        }
    }

    fn reaches(&self, key: u64) -> bool {
        match &*self.hub.routes.load() {
            Some(routes) => routes.inbox_of(key).is_open(),
            None => self.start() && self.hub.lobby.is_open(),
        }
    }

    fn enrol(&self, member: Weak<Member>) {
        self.hub.roll.enrol(member);
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.task.get_mut().iter().for_each(AbortHandle::abort);
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.hub.seeds.addresses.iter().map(ToString::to_string)).finish()
    }
}
