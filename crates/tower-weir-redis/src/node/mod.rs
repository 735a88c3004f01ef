//! One primary: connecting to it, again and again, and whether it is up.

mod driver;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use redis::{ConnectionAddr, Value};
use tokio::time::{Instant, sleep_until};

use self::driver::Driver;
use crate::builder::Config;
use crate::connector::{BoxError, CLOSED, Connection};
use crate::layout::HashTag;
use crate::queue::Queue;
use crate::router::Router;
use crate::script;

/// The time between attempts, with jitter so that instances do not all come back at once.
pub(crate) fn retry_delay() -> Duration {
    Duration::from_millis(fastrand::u64(200..400))
}

pub(crate) struct Node {
    pub(crate) address: ConnectionAddr,
    pub(crate) in_cluster: bool,
    pub(crate) queue: Queue,
    /// A hash tag that it holds, for the probe to write to.
    pub(crate) probed_tag: AtomicU8,
    health: Mutex<Health>,
}

enum Health {
    Connecting,
    Up,
    Down { cause: String },
}

/// However the node's task ends, no request is left waiting for it.
struct CloseOnDrop(Arc<Node>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.queue.close();
    }
}

impl Node {
    pub(crate) fn new(
        address: ConnectionAddr,
        in_cluster: bool,
        hash_tag: HashTag,
        config: &Config,
    ) -> Self {
        Self {
            address,
            in_cluster,
            queue: Queue::new(config.max_pending, config.timeout),
            probed_tag: hash_tag.into(),
            health: Mutex::new(Health::Connecting),
        }
    }

    pub(crate) fn is_up(&self) -> bool {
        matches!(*self.health.lock(), Health::Up)
    }

    /// Why it is down, if it is.
    pub(crate) fn outage(&self) -> Option<String> {
        match &*self.health.lock() {
            Health::Down { cause } => Some(cause.clone()),
            Health::Connecting | Health::Up => None,
        }
    }

    pub(crate) fn run(self: Arc<Self>, router: Arc<Router>) -> impl Future<Output = Infallible> {
        let guard = CloseOnDrop(self);
        async move {
            let CloseOnDrop(node) = &guard;
            loop {
                let next_attempt = Instant::now() + retry_delay();
                match node.serve(&router).await {
                    // Servers and balancers close idle connections, which is no outage.
                    Ok(()) if next_attempt <= Instant::now() => router.refresh(),
                    Ok(()) => node.set_down(&router, &CLOSED.into()),
                    Err(error) => node.set_down(&router, &error),
                }
                sleep_until(next_attempt).await;
            }
        }
    }

    fn set_down(&self, router: &Router, error: &BoxError) {
        let cause = router.config.connector.describe(&self.address, error);
        tracing::debug!(cause, "a Redis server is down");
        self.queue.close();
        let down = Health::Down { cause: cause.clone() };
        let before = std::mem::replace(&mut *self.health.lock(), down);
        if !matches!(before, Health::Down { .. }) {
            router.note_failure(cause);
        }
        router.refresh();
    }

    /// Connects, and serves until that fails or the server closes the connection while it is idle.
    async fn serve(&self, router: &Arc<Router>) -> Result<(), BoxError> {
        let Connection { commands, io } =
            self.queue.hold_during(self.connect(&router.config)).await?;
        tracing::debug!(server = %self.address, "connected to Redis");
        *self.health.lock() = Health::Up;
        self.queue.open();
        let mut driver = Driver::new(self, router, commands);
        // In one task, a reply that has arrived is always read before its timeout is looked at.
        tokio::select! {
            biased;
            () = io => {}
            Err(error) = driver.run() => return Err(error),
        }
        if !driver.is_idle() {
            return Err(CLOSED.into());
        }
        *self.health.lock() = Health::Connecting;
        Ok(())
    }

    async fn connect(&self, config: &Config) -> Result<Connection, BoxError> {
        let mut connection = config.connector.connect(&self.address).await?;
        let probe = script::probe(&config.layout, self.probed_tag.load(Relaxed));
        // The first probe outwaits a stall, so that all instances are back the moment that it
        // ends. The second shows that the server is quick enough to be used.
        for timeout in [config.connector.timeout, config.timeout] {
            match connection.call(&probe, timeout).await? {
                // The probed slot is migrating, and calls will be redirected like the probe.
                Value::ServerError(error) if self.in_cluster && is_redirect(error.code()) => {}
                reply => _ = reply.extract_error()?,
            }
        }
        Ok(connection)
    }
}

fn is_redirect(code: &str) -> bool {
    matches!(code, "MOVED" | "ASK")
}
