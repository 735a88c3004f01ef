//! Looking after the layers that use the store: their events, leases and count of instances.

use std::convert::Infallible;
use std::hash::{BuildHasher, RandomState};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tower_weir_rate::shared::Member;

use crate::hub::Hub;
use crate::script;

/// Counts come quickly at first, so that instances which start together soon know of each other.
const COUNT_EVERY: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(1));
/// An instance that has not been heard from for this long is gone.
const LAPSE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Roll(Mutex<Vec<Entry>>);

struct Entry {
    member: Weak<Member>,
    id: u64,
    counted: bool,
}

impl Roll {
    pub(crate) fn enrol(&self, member: Weak<Member>) {
        let mut entries = self.0.lock();
        entries.retain(|entry| entry.member.strong_count() > 0);
        entries.push(Entry { member, id: RandomState::new().hash_one(0), counted: false });
    }

    fn living(&self) -> Vec<(Arc<Member>, u64, bool)> {
        let living = |entry: &Entry| Some((entry.member.upgrade()?, entry.id, entry.counted));
        self.0.lock().iter().filter_map(living).collect()
    }

    fn mark_counted(&self, id: u64) {
        self.0.lock().iter_mut().filter(|entry| entry.id == id).for_each(|it| it.counted = true);
    }
}

pub(crate) async fn tend(hub: &Hub) -> Infallible {
    loop {
        let trouble = hub.trouble_lately();
        for (member, ..) in hub.setup.roll.living() {
            // The app's listeners run in here, and their panic must not end the store.
            _ = catch_unwind(AssertUnwindSafe(|| member.tend(trouble.as_deref())));
        }
        sleep(Member::TEND_EVERY).await;
    }
}

pub(crate) async fn keep_count(hub: &Hub) -> Infallible {
    let (mut pause, longest) = COUNT_EVERY;
    loop {
        sleep(pause).await;
        let counts =
            hub.setup.roll.living().into_iter().map(|(member, id, was_counted)| async move {
                let (count, connected) = timeout(longest, count(hub, &member, id)).await.ok()??;
                // After an outage, the others are missing until they too have come back.
                let least =
                    if was_counted && connected.elapsed() < LAPSE { member.instances() } else { 1 };
                member.set_instances(count.max(least));
                if !was_counted {
                    hub.setup.roll.mark_counted(id);
                }
                Some(())
            });
        join_all(counts).await;
        pause = longest.min(pause * 3 / 2);
    }
}

/// The instances of the member's rule, and since when the server that says so has been connected.
async fn count(hub: &Hub, member: &Member, id: u64) -> Option<(u64, Instant)> {
    let (group, key) = hub.setup.layout.census_key(member.rule());
    let node = hub.routes.load().as_ref()?.by_group[usize::from(group)].clone();
    let (mut connection, since) = node.connection()?;
    Some((script::census(&key, id, LAPSE).query_async(&mut connection).await.ok()?, since))
}
