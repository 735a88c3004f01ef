//! Keeping one task running for each primary, and sending stray errands to the right one.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::hub::{Hub, Routes};
use crate::inbox::Load;
use crate::layout::Group;
use crate::node::{Node, retry_pause};
use crate::topology::{Scout, Topology};

/// After a failover by hand, the old primary takes writes for some seconds and says nothing.
const ASK_SENTINEL_EVERY: Duration = Duration::from_secs(1);
const LEAST_PAUSE: Duration = Duration::from_millis(10);

pub(crate) async fn keep_routes(hub: &Arc<Hub>) -> Infallible {
    let (mut scout, mut crew) =
        (Scout::new(&hub.setup.seeds, &hub.setup.connector), Crew::default());
    let mut settled = hub.settled.subscribe();
    loop {
        let pause = match scout.discover().await {
            Ok(topology) => {
                crew.assign(hub, &topology);
                hub.lobby.open();
                if hub.setup.seeds.sentinel.is_some() { ASK_SENTINEL_EVERY } else { Duration::MAX }
            }
            Err(cause) => {
                *hub.lost.lock() = Some(cause);
                hub.lobby.close();
                retry_pause()
            }
        };
        hub.settled.send_replace(true);
        sleep(LEAST_PAUSE).await;
        timeout(pause, settled.wait_for(|settled| !settled)).await.ok();
        if hub.trouble().is_some() {
            scout.move_on();
        }
    }
}

#[derive(Default)]
struct Crew {
    nodes: Vec<(Arc<Node>, AbortHandle)>,
    tasks: JoinSet<Infallible>,
}

impl Crew {
    fn assign(&mut self, hub: &Arc<Hub>, Topology { primaries, is_cluster }: &Topology) {
        let (mut nodes, mut by_group) = (Vec::<Arc<Node>>::new(), Vec::new());
        for (group, address) in (0..=Group::MAX).zip(primaries) {
            let fits =
                |node: &&Arc<Node>| node.address == *address && node.in_cluster == *is_cluster;
            let node = nodes.iter().find(fits).cloned().unwrap_or_else(|| {
                let running = self.nodes.iter().map(|(node, _)| node).find(fits).cloned();
                let node = running.unwrap_or_else(|| {
                    self.start(
                        hub,
                        Node::new(address.clone(), *is_cluster, group, hub.setup.max_pending),
                    )
                });
                node.probe_in(group);
                nodes.push(node.clone());
                node
            });
            by_group.push(node);
        }
        let routes = Arc::new(Routes { by_group, nodes });
        hub.routes.store(Some(routes.clone()));
        let is_idle = |node: &Arc<Node>| !routes.nodes.iter().any(|used| Arc::ptr_eq(used, node));
        self.nodes.extract_if(.., |(node, _)| is_idle(node)).for_each(|(_, task)| task.abort());
        while self.tasks.try_join_next().is_some() {}
    }

    fn start(&mut self, hub: &Arc<Hub>, node: Node) -> Arc<Node> {
        let node = Arc::new(node);
        self.nodes.push((node.clone(), self.tasks.spawn(node.clone().run(hub.clone()))));
        node
    }
}

/// Holds errands while their node is looked up: at the start, and when a Cluster moves a slot.
pub(crate) async fn mind_lobby(hub: &Hub) -> Infallible {
    let mut settled = hub.settled.subscribe();
    loop {
        hub.lobby.rung().await;
        let due = hub.lobby.set_due(Instant::now() + hub.setup.timeout);
        let in_time = timeout_at(due, settled.wait_for(|&settled| settled)).await.is_ok();
        let Some(routes) = hub.routes.load_full() else {
            hub.lobby.close();
            continue;
        };
        for Load { mut errands, due } in hub.lobby.take(Instant::now() + hub.setup.timeout) {
            if !in_time || due <= Instant::now() {
                hub.note_failure("the Cluster took too long to say where a key has moved".into());
                continue;
            }
            for node in &routes.nodes {
                let holds = |key| std::ptr::eq(routes.inbox_of(key), &node.inbox);
                let errands: Vec<_> =
                    errands.extract_if(.., |errand| holds(errand.key())).collect();
                if !errands.is_empty() {
                    node.inbox.forward(Load { errands, due });
                }
            }
        }
    }
}
