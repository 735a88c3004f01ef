//! One primary: connecting to it, again and again, and whether it is up.

mod eager;
mod pump;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{Cmd, ConnectionAddr};
use tokio::time::{Instant, sleep, timeout_at};

use self::eager::eagerly;
use self::pump::Pump;
use crate::connector::{CLOSED, Failure, Link};
use crate::hub::Hub;
use crate::inbox::Inbox;
use crate::layout::Group;
use crate::script;

/// The time between attempts, which varies so that instances do not all come back at once.
pub(crate) fn retry_pause() -> Duration {
    Duration::from_millis(fastrand::u64(200..400))
}

pub(crate) struct Node {
    pub(crate) address: ConnectionAddr,
    pub(crate) in_cluster: bool,
    pub(crate) inbox: Inbox,
    /// A group that it holds.
    probed: AtomicU8,
    health: Mutex<Health>,
}

enum Health {
    Unknown,
    Up { connection: MultiplexedConnection, since: Instant },
    Down { cause: String },
}

/// However the node's task ends, no question is left waiting for it.
struct CloseOnDrop(Arc<Node>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.inbox.close();
    }
}

impl Node {
    pub(crate) fn new(
        address: ConnectionAddr,
        in_cluster: bool,
        group: Group,
        max_pending: usize,
    ) -> Self {
        let (inbox, health) = (Inbox::new(max_pending), Mutex::new(Health::Unknown));
        Self { address, in_cluster, inbox, probed: group.into(), health }
    }

    pub(crate) fn probe_in(&self, group: Group) {
        self.probed.store(group, Relaxed);
    }

    pub(crate) fn trouble(&self) -> Option<String> {
        if let Health::Down { cause } = &*self.health.lock() { Some(cause.clone()) } else { None }
    }

    /// Its connection, and since when that has worked.
    pub(crate) fn connection(&self) -> Option<(MultiplexedConnection, Instant)> {
        match &*self.health.lock() {
            Health::Up { connection, since } => Some((connection.clone(), *since)),
            _ => None,
        }
    }

    pub(crate) fn run(self: Arc<Self>, hub: Arc<Hub>) -> impl Future<Output = Infallible> {
        let guard = CloseOnDrop(self);
        async move {
            let CloseOnDrop(node) = &guard;
            loop {
                let began = Instant::now();
                let Err(failure) = eagerly(node.serve(&hub)).await;
                let cause = hub.setup.connector.describe(&node.address, failure);
                node.inbox.close();
                let before = std::mem::replace(
                    &mut *node.health.lock(),
                    Health::Down { cause: cause.clone() },
                );
                if let Health::Up { .. } = before {
                    hub.note_failure(cause);
                }
                hub.doubt_routes();
                sleep(retry_pause().saturating_sub(began.elapsed())).await;
            }
        }
    }

    async fn serve(&self, hub: &Hub) -> Result<Infallible, Failure> {
        let Link { connection, driver } = tokio::select! {
            biased;
            link = self.connect(hub) => link?,
            never = self.give_up_on_inbox(hub) => match never {},
        };
        *self.health.lock() = Health::Up { connection: connection.clone(), since: Instant::now() };
        self.inbox.open();
        // In one task, a reply that has arrived is always read before its timeout is looked at.
        tokio::select! {
            biased;
            () = driver => Err(CLOSED.into()),
            failure = Pump::new(self, hub, connection).run() => failure,
        }
    }

    async fn connect(&self, hub: &Hub) -> Result<Link, Failure> {
        let mut link = hub.setup.connector.connect(&self.address).await?;
        link.call(&self.probe(hub), hub.setup.timeout).await?.extract_error()?;
        Ok(link)
    }

    /// Questions wait for the first connection, but no longer than for an answer.
    async fn give_up_on_inbox(&self, hub: &Hub) -> Infallible {
        let mut due = Instant::now() + hub.setup.timeout;
        while timeout_at(due, self.inbox.rung()).await.is_ok() {
            due = self.inbox.set_due(due);
        }
        self.inbox.close();
        std::future::pending().await
    }

    fn probe(&self, hub: &Hub) -> Cmd {
        script::probe(&hub.setup.layout, self.probed.load(Relaxed))
    }
}
