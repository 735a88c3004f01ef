//! What the store's handle and its tasks share.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::connector::Connector;
use crate::inbox::Inbox;
use crate::layout::{Layout, group_of};
use crate::members::Roll;
use crate::node::Node;
use crate::topology::Seeds;

/// A failure counts as an outage for at least this long, so that a flapping server makes few events.
const SHORTEST_OUTAGE: Duration = Duration::from_secs(1);

/// What stays the same wherever the tasks run.
pub(crate) struct Setup {
    pub(crate) seeds: Seeds,
    pub(crate) connector: Connector,
    pub(crate) layout: Layout,
    pub(crate) timeout: Duration,
    pub(crate) max_pending: usize,
    pub(crate) roll: Roll,
}

pub(crate) struct Hub {
    pub(crate) setup: Arc<Setup>,
    pub(crate) routes: ArcSwapOption<Routes>,
    /// Whether the routes are thought to be right. Anyone may clear it to have them looked up.
    pub(crate) settled: watch::Sender<bool>,
    /// For questions whose node is not known yet.
    pub(crate) lobby: Inbox,
    /// Why there are no routes.
    pub(crate) lost: Mutex<Option<String>>,
    last_failure: Mutex<Option<(Instant, String)>>,
}

pub(crate) struct Routes {
    pub(crate) by_group: Vec<Arc<Node>>,
    pub(crate) nodes: Vec<Arc<Node>>,
}

impl Routes {
    pub(crate) fn inbox_of(&self, key: u64) -> &Inbox {
        &self.by_group[usize::from(group_of(key))].inbox
    }
}

impl Hub {
    pub(crate) fn new(setup: Arc<Setup>) -> Self {
        let (routes, settled, lost, last_failure) = Default::default();
        Self { lobby: Inbox::new(setup.max_pending), setup, routes, settled, lost, last_failure }
    }

    /// Runs `act` on the inbox that takes the key's questions.
    #[inline]
    pub(crate) fn with_inbox<T>(&self, key: u64, act: impl FnOnce(&Inbox) -> T) -> T {
        act(self.routes.load().as_ref().map_or(&self.lobby, |routes| routes.inbox_of(key)))
    }

    pub(crate) fn doubt_routes(&self) {
        self.settled.send_replace(false);
    }

    /// Notes that requests had to do without Redis.
    pub(crate) fn note_failure(&self, cause: String) {
        *self.last_failure.lock() = Some((Instant::now(), cause));
    }

    /// Why some keys cannot be reached right now.
    pub(crate) fn trouble(&self) -> Option<String> {
        match &*self.routes.load() {
            Some(routes) => routes.nodes.iter().find_map(|node| node.trouble()),
            None => self.lost.lock().clone(),
        }
    }

    /// The same, or why some could not a moment ago.
    pub(crate) fn trouble_lately(&self) -> Option<String> {
        let last = self.last_failure.lock().clone();
        last.filter(|(at, _)| at.elapsed() < SHORTEST_OUTAGE)
            .map(|(_, cause)| cause)
            .or_else(|| self.trouble())
    }
}
