//! Which node takes which key, and whether the nodes are up. The store and its tasks share this.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use redis::{ConnectionAddr, Value};
use tokio::sync::{Notify, oneshot};
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep};

use crate::builder::Config;
use crate::call::{Call, EvalError, Work};
use crate::discovery::{Discovery, Topology};
use crate::layout::{HashTag, hash_tag_of};
use crate::node::{Node, retry_delay};
use crate::queue::Queue;
use crate::script::Invocation;

/// A failure counts as an outage for at least this long, so that a flapping server makes few events.
const MIN_OUTAGE: Duration = Duration::from_secs(1);
const MIN_REFRESH_INTERVAL: Duration = Duration::from_millis(10);

pub(crate) struct Router {
    pub(crate) config: Arc<Config>,
    /// The node of each hash tag, once discovery has succeeded.
    routes: ArcSwapOption<Vec<Arc<Node>>>,
    /// The nodes in `routes`, and any that a Cluster has redirected a call to since.
    nodes: Mutex<Vec<(Arc<Node>, AbortHandle)>>,
    /// For requests that come before there are routes.
    unrouted: Queue,
    refresh: Notify,
    /// Why there are no routes.
    discovery_error: Mutex<Option<String>>,
    last_failure: Mutex<Option<(Instant, String)>>,
    /// Whether a layer has used Redis since the last heartbeat.
    pub(crate) is_in_use: AtomicBool,
}

impl Router {
    pub(crate) fn new(config: Arc<Config>) -> Self {
        Self {
            unrouted: Queue::new(config.max_pending, config.timeout),
            config,
            routes: ArcSwapOption::empty(),
            nodes: Mutex::default(),
            refresh: Notify::new(),
            discovery_error: Mutex::default(),
            last_failure: Mutex::default(),
            is_in_use: false.into(),
        }
    }

    /// Runs `act` on the queue that takes keys with this hash tag.
    #[inline]
    pub(crate) fn with_queue<T>(&self, hash_tag: HashTag, act: impl FnOnce(&Queue) -> T) -> T {
        match &*self.routes.load() {
            Some(routes) => act(&routes[usize::from(hash_tag)].queue),
            None => act(&self.unrouted),
        }
    }

    /// Queues a script at once. The future gives its reply within the timeout.
    pub(crate) fn eval(
        &self,
        invocation: Invocation,
    ) -> impl Future<Output = Result<Value, EvalError>> + use<> {
        let (caller, reply) = oneshot::channel();
        let deadline = Instant::now() + self.config.timeout;
        let call = Call::new(Work::Script(invocation, caller), deadline);
        self.with_queue(call.hash_tag(), |queue| queue.push(call));
        async { reply.await.unwrap_or(Err(EvalError::NoReply)) }
    }

    /// The node at `address`, whose task is started if it is new. It holds keys with `hash_tag`.
    pub(crate) fn node_at(
        self: &Arc<Self>,
        address: &ConnectionAddr,
        in_cluster: bool,
        hash_tag: HashTag,
    ) -> Arc<Node> {
        let mut nodes = self.nodes.lock();
        let mut known = nodes.iter().map(|(node, _)| node);
        if let Some(node) = known.find(|it| it.address == *address && it.in_cluster == in_cluster) {
            node.probed_tag.store(hash_tag, Relaxed);
            return node.clone();
        }
        let node = Arc::new(Node::new(address.clone(), in_cluster, hash_tag, &self.config));
        let task = tokio::spawn(node.clone().run(self.clone()));
        nodes.push((node.clone(), task.abort_handle()));
        node
    }

    /// Has the routes looked up again.
    pub(crate) fn refresh(&self) {
        self.refresh.notify_one();
    }

    /// Finds the routes, and again whenever they are in doubt.
    pub(crate) async fn keep_routes(self: &Arc<Self>) -> Infallible {
        let mut discovery = Discovery::new(&self.config);
        self.unrouted.hold_during(self.discover(&mut discovery)).await;
        self.unrouted.open();
        let refresh = async {
            loop {
                sleep(MIN_REFRESH_INTERVAL).await;
                self.refresh.notified().await;
                if self.outage().is_some() {
                    discovery.try_another_source();
                }
                self.discover(&mut discovery).await;
            }
        };
        // A request that saw no routes may reach the queue at any time after they were stored.
        let forward = async {
            loop {
                self.unrouted.arrival().await;
                for call in self.unrouted.take().into_iter().flat_map(|it| it.split(hash_tag_of)) {
                    self.with_queue(call.hash_tag(), |queue| queue.push(call));
                }
            }
        };
        tokio::select! {
            never = refresh => never,
            never = forward => never,
        }
    }

    /// Tries until it has routes. Meanwhile any earlier ones stay in use.
    async fn discover(self: &Arc<Self>, discovery: &mut Discovery<'_>) {
        loop {
            match discovery.topology().await {
                Ok(topology) => return self.set_routes(&topology),
                Err(cause) => {
                    tracing::debug!(cause, "cannot find out which Redis server holds the keys");
                    if self.routes.load().is_none() {
                        *self.discovery_error.lock() = Some(cause);
                        self.unrouted.close();
                    }
                }
            }
            sleep(retry_delay()).await;
        }
    }

    fn set_routes(self: &Arc<Self>, Topology { primaries, is_cluster }: &Topology) {
        let node_of = |(hash_tag, address)| self.node_at(address, *is_cluster, hash_tag);
        let routes: Arc<Vec<_>> =
            Arc::new((0..=HashTag::MAX).zip(primaries).map(node_of).collect());
        self.routes.store(Some(routes.clone()));
        let is_unused = |node: &Arc<Node>| !routes.iter().any(|used| Arc::ptr_eq(used, node));
        for (node, task) in self.nodes.lock().extract_if(.., |(node, _)| is_unused(node)) {
            tracing::debug!(server = %node.address, "this Redis server holds no keys any more");
            // Calls that it has taken still get their replies, or their redirects.
            let timeout = self.config.timeout;
            tokio::spawn(async move {
                sleep(timeout).await;
                task.abort();
            });
        }
    }

    /// Ends the nodes' tasks, and fails all that is queued.
    pub(crate) fn shut_down(&self) {
        self.unrouted.close();
        let nodes = std::mem::take(&mut *self.nodes.lock());
        nodes.iter().for_each(|(_, task)| task.abort());
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.routes.load().is_some() && self.nodes.lock().iter().all(|(node, _)| node.is_up())
    }

    /// Notes that requests had to do without Redis.
    pub(crate) fn note_failure(&self, cause: String) {
        *self.last_failure.lock() = Some((Instant::now(), cause));
    }

    /// Why some keys cannot be reached right now.
    pub(crate) fn outage(&self) -> Option<String> {
        if self.routes.load().is_none() {
            return self.discovery_error.lock().clone();
        }
        self.nodes.lock().iter().find_map(|(node, _)| node.outage())
    }

    /// Why some keys cannot be reached, or could not within [`MIN_OUTAGE`].
    pub(crate) fn recent_outage(&self) -> Option<String> {
        let last = self.last_failure.lock().clone();
        let recent = last.filter(|(at, _)| at.elapsed() < MIN_OUTAGE);
        recent.map(|(_, cause)| cause).or_else(|| self.outage())
    }
}
