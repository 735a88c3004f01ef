//! The layers that use the store: counting the instances that share each one's rule, telling them
//! of outages, and running their maintenance.
//!
//! One heartbeat covers all of an instance's rules. Instances with the same rules form a *group*.
//! Redis keeps a sorted set of each group's instances, and a directory of the groups with their
//! rules and sizes, which is the heartbeat's reply. A rule's instances are those of every group
//! that has the rule, so services that share a Redis but no rules do not count each other.

use std::collections::HashMap;
use std::convert::Infallible;
use std::hash::{BuildHasher, RandomState};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use tower_weir_rate::shared::{Digest, Maintenance, Registration};

use crate::blocks::{BlockSync, BlockUpdate};
use crate::router::Router;
use crate::script::{self, Heartbeat};
use crate::versions;

/// Heartbeats start this far apart and back off to [`BUSY_INTERVAL`], so that instances which
/// start together soon know of each other.
const FIRST_INTERVAL: Duration = Duration::from_millis(50);
const BUSY_INTERVAL: Duration = Duration::from_secs(1);
const IDLE_INTERVAL: Duration = Duration::from_secs(10);
/// An instance that has not been heard from for this long is gone. An idle one may miss a beat.
const INSTANCE_TTL: Duration = Duration::from_secs(25);

pub(crate) struct Registry {
    instance_id: u64,
    registrations: Mutex<Vec<Weak<Registration>>>,
    /// Whether a layer has registered that has not been told of the store's health.
    has_new_layers: AtomicBool,
    maintenance: Mutex<Vec<Maintenance>>,
    /// The rules of the group that this instance last reported in, as sorted digests.
    group: Mutex<Vec<u64>>,
    blocks: Mutex<BlockSync>,
    /// Brings the next heartbeat forward.
    pub(crate) has_unsent_blocks: Notify,
}

impl Registry {
    pub(crate) fn new() -> Self {
        Self {
            instance_id: RandomState::new().hash_one(0),
            registrations: Mutex::default(),
            has_new_layers: false.into(),
            maintenance: Mutex::default(),
            group: Mutex::default(),
            blocks: Mutex::default(),
            has_unsent_blocks: Notify::new(),
        }
    }

    pub(crate) fn register(&self, registration: Weak<Registration>) {
        let mut registrations = self.registrations.lock();
        // A store that never starts has no task to do this.
        if registrations.len() == registrations.capacity() {
            registrations.retain(|it| it.strong_count() > 0);
        }
        registrations.push(registration);
        self.has_new_layers.store(true, Relaxed);
        self.blocks.lock().start_over();
    }

    pub(crate) fn maintain(&self, task: Maintenance) {
        self.maintenance.lock().push(task);
    }

    fn live(&self) -> Vec<Arc<Registration>> {
        let registrations = self.registrations.lock();
        registrations.iter().filter_map(Weak::upgrade).filter(|it| it.is_active()).collect()
    }

    /// Takes this instance out of its group, so that the others need not wait for it to expire.
    pub(crate) async fn leave(&self, router: &Router) {
        let rules = std::mem::take(&mut *self.group.lock());
        if rules.is_empty() {
            return;
        }
        let heartbeat = Heartbeat {
            instance: self.instance_id,
            rules: &rules,
            ttl: INSTANCE_TTL,
            is_present: false,
            blocks: BlockUpdate::default(),
            version: String::new(),
        };
        _ = router.eval(script::heartbeat(&router.config.layout, heartbeat)).await;
    }

    /// Reports this instance, and gives the number of instances of each rule by its digest.
    async fn send_heartbeat(
        &self,
        router: &Router,
        layers: &[Arc<Registration>],
    ) -> Option<HashMap<u64, u64>> {
        let mut rules: Vec<_> = layers.iter().map(|layer| digest_of(layer)).collect();
        rules.sort_unstable();
        if *self.group.lock() != rules {
            self.leave(router).await;
            // A new rule may have registered while the last heartbeat was being put together.
            self.blocks.lock().start_over();
        }
        if rules.is_empty() {
            return Some(HashMap::new());
        }
        let heartbeat = Heartbeat {
            instance: self.instance_id,
            rules: &rules,
            ttl: INSTANCE_TTL,
            is_present: true,
            blocks: self.blocks.lock().next_update(layers),
            version: versions::own_text(layers, &rules),
        };
        self.group.lock().clone_from(&rules);
        let reply = router.eval(script::heartbeat(&router.config.layout, heartbeat)).await.ok()?;
        let (directory, log, version_lines): (Vec<u8>, _, Vec<u8>) =
            redis::from_redis_value(reply).ok()?;
        self.blocks.lock().apply(layers, log);
        versions::apply(layers, &rules, &version_lines);
        script::instances_by_rule(&directory)
    }
}

/// What stands for a layer's rule in Redis.
pub(crate) fn digest_of(layer: &Registration) -> u64 {
    Digest::new(layer.rule(), None).of(&())
}

/// Announces outages and runs the layers' maintenance.
pub(crate) async fn supervise(router: &Router) -> Infallible {
    let registry = &router.config.registry;
    let mut was_down = None;
    loop {
        let outage = router.recent_outage();
        let has_changed = was_down.replace(outage.is_some()) != Some(outage.is_some());
        if registry.has_new_layers.swap(false, Relaxed) || has_changed {
            for registration in registry.live() {
                // The app's listeners run in here, and their panic must not end the store.
                _ = catch_unwind(AssertUnwindSafe(|| registration.set_outage(outage.as_deref())));
            }
        }
        let mut tasks = std::mem::take(&mut *registry.maintenance.lock());
        tasks.retain(Maintenance::run);
        registry.maintenance.lock().append(&mut tasks);
        sleep(Maintenance::INTERVAL).await;
    }
}

/// Keeps this instance registered, and every layer's count of instances fresh.
pub(crate) async fn send_heartbeats(router: &Router) -> Infallible {
    let registry = &router.config.registry;
    let mut interval = FIRST_INTERVAL;
    let mut last_counted: Option<Instant> = None;
    let mut last_failed: Option<Instant> = None;
    let mut registered = 0;
    loop {
        // However fast bans come, heartbeats stay this far apart.
        sleep(FIRST_INTERVAL).await;
        let woken = timeout(interval - FIRST_INTERVAL, registry.has_unsent_blocks.notified()).await;
        let is_starting = interval < BUSY_INTERVAL;
        interval = BUSY_INTERVAL.min(interval * 2);

        let layers = registry.live();
        let has_changed = layers.len() != std::mem::replace(&mut registered, layers.len())
            || layers.iter().any(|layer| layer.instances().is_none());
        let is_busy = router.is_in_use.swap(false, Relaxed);
        let is_due = last_counted.is_none_or(|at| at.elapsed() >= IDLE_INTERVAL);
        let is_down = router.recent_outage().is_some();
        let must_sync_blocks = woken.is_ok() || registry.blocks.lock().wants_heartbeat(&layers);
        if !(is_starting || has_changed || is_busy || is_due || is_down || must_sync_blocks) {
            continue;
        }
        // After a failover by hand, the old primary takes writes for some seconds and says nothing.
        if is_busy && router.config.sentinel.is_some() {
            router.refresh();
        }

        let counts = registry.send_heartbeat(router, &layers).await;
        last_counted = counts.is_some().then(Instant::now);
        if counts.is_none() || is_down {
            last_failed = Some(Instant::now());
        }
        let Some(counts) = counts else { continue };
        // After an outage, the other instances are missing until they too have come back.
        let may_fall = last_failed.is_none_or(|at| at.elapsed() >= INSTANCE_TTL);
        for layer in layers {
            let least = layer.instances().filter(|_| !may_fall).unwrap_or(1);
            layer.set_instances(counts.get(&digest_of(&layer)).map_or(least, |&it| it.max(least)));
        }
    }
}
