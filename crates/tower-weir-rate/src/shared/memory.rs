//! A store in this process, for testing shared limits without Redis.

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tower_weir_core::callers::BlockEntry;
use tower_weir_core::{Clock, Nanos};

use super::counts::Counts;
use super::limit_set::LimitSet;
use super::slots::SlotLeases;
use super::{
    Batch, BatchReply, Batcher, Maintenance, Op, Registration, Sharing, SlotGrant, SlotReport,
    Store, StoreRequest, SubmitError, TakeResult,
};

/// Stands in for Redis in tests. Each layer that shares a name in it is one instance.
///
/// ```
/// # use tower_weir_rate::shared::MemoryStore;
/// # use tower_weir_rate::{Limit, RateLimitLayer};
/// # tokio::runtime::Builder::new_current_thread().build()?.block_on(async {
/// let store = MemoryStore::new();
/// let instance = || RateLimitLayer::builder(Limit::calendar_month(50)).shared(&store, "api").build();
/// let (first, second) = (instance()?.handle(), instance()?.handle());
///
/// first.charge(&(), 40);
/// assert_eq!(second.fetch(&()).await.unwrap().remaining, 10);
///
/// store.set_reachable(false);
/// assert_eq!(second.peek(&()).remaining, 5);
/// # Ok::<(), Box<dyn std::error::Error>>(()) })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// It answers at once and needs no runtime. Clones are the same store.
#[derive(Clone, Debug)]
pub struct MemoryStore(Arc<Memory>);

struct Memory {
    clock: Clock,
    is_reachable: AtomicBool,
    /// Each key's counts, and the limits that they were last changed under.
    keys: Mutex<HashMap<u64, (Arc<LimitSet>, Counts)>>,
    slots: Mutex<SlotLeases>,
    /// Every change to the blocks of each rule.
    blocks: Mutex<HashMap<Arc<str>, Vec<BlockEntry>>>,
    registrations: Mutex<Vec<Weak<Registration>>>,
    maintenance: Mutex<Vec<Maintenance>>,
}

impl MemoryStore {
    /// An empty store on the system's clock.
    pub fn new() -> Self {
        Self::with_clock(Clock::system())
    }

    /// An empty store on another clock, such as [`Clock::tokio`]. Give the layers the same one.
    pub fn with_clock(clock: Clock) -> Self {
        Self(Arc::new(Memory {
            clock,
            is_reachable: true.into(),
            keys: Mutex::default(),
            slots: Mutex::default(),
            blocks: Mutex::default(),
            registrations: Mutex::default(),
            maintenance: Mutex::default(),
        }))
    }

    /// The store decides each request. This is what `&store` stands for.
    pub fn exact(&self) -> Sharing {
        Sharing::exact(self.0.clone(), 1)
    }

    /// Each instance prefetches a few tokens, and decides from those.
    pub fn leased(&self) -> Sharing {
        self.exact().leased()
    }

    /// Begins an outage with `false`, and ends it with `true`. The store keeps its counts.
    pub fn set_reachable(&self, is_reachable: bool) {
        self.0.is_reachable.store(is_reachable, Relaxed);
        self.0.update_registrations();
        self.0.run_maintenance();
    }
}

impl Memory {
    fn update_registrations(&self) {
        let live: Vec<_> = self.registrations.lock().iter().filter_map(Weak::upgrade).collect();
        let active = || live.iter().filter(|it| it.is_active());
        let mut instances = HashMap::<&str, u64>::new();
        active().for_each(|it| *instances.entry(it.rule()).or_default() += 1);
        let outage = (!self.is_reachable.load(Relaxed)).then_some("the store was set unreachable");
        for registration in active() {
            registration.set_instances(instances[&**registration.rule()]);
            registration.set_outage(outage);
        }
        self.sync_blocks();
    }

    fn run_maintenance(&self) {
        let mut tasks = std::mem::take(&mut *self.maintenance.lock());
        tasks.retain(Maintenance::run);
        self.maintenance.lock().append(&mut tasks);
    }

    fn run(&self, batch: Batch) {
        let set = &batch.set;
        let mut keys = self.keys.lock();
        let unix_time = self.clock.unix_start().saturating_add(self.clock.now());
        let now = set.meter_time(unix_time);
        if keys.len() == keys.capacity() {
            keys.retain(|_, (set, counts)| !counts.is_idle(set, now));
        }

        let mut reply = BatchReply { now: unix_time, ..BatchReply::default() };
        let mut counts = Counts::unused(set);
        if let Some((last, stored)) = keys.get(&batch.key) {
            counts = stored.convert(last, set);
            reply.own_limits.extend(last.params.iter().filter(|_| last.is_own));
        }
        for &op in batch.ops() {
            match op {
                Op::Take { cost, count, max_wait } => {
                    reply.takes.push(take(&mut counts, set, now, cost, count, max_wait));
                }
                Op::Prefetch { units, .. } => {
                    reply.takes.push(take(&mut counts, set, now, 1, units, 0));
                }
                other => counts.apply(set, now, other),
            }
        }
        if batch.ops().iter().any(|op| !matches!(op, Op::Peek | Op::ReadLimits)) {
            keys.insert(batch.key, (set.clone(), counts.clone()));
        }
        drop(keys);
        batch.complete_with(&reply, Some(counts));
    }
}

fn take(
    counts: &mut Counts,
    set: &LimitSet,
    now: Nanos,
    cost: u64,
    count: u64,
    max_wait: Nanos,
) -> TakeResult {
    let mut result = TakeResult::default();
    for _ in 0..count {
        let wait = counts.wait_for(set, now, cost).unwrap_or(Nanos::MAX);
        match wait {
            0 => result.at_once += 1,
            _ if wait <= max_wait => result.delays.push(wait),
            _ => return TakeResult { retry_after: wait, ..result },
        }
        counts.charge(set, now.saturating_add(wait), cost);
    }
    result
}

impl Store for Memory {
    fn submit(&self, request: StoreRequest<'_>) -> Result<(), SubmitError> {
        if !self.is_reachable.load(Relaxed) {
            return Err(SubmitError::Down);
        }
        // There is no task to do it, and only a request could notice.
        self.run_maintenance();
        let mut batcher = Batcher::default();
        batcher.push(request);
        batcher.take().into_iter().for_each(|batch| self.run(batch));
        Ok(())
    }

    fn report_slots(&self, report: SlotReport<'_>) -> SlotGrant {
        let grant = || self.slots.lock().report(report, self.clock.now());
        Box::pin(std::future::ready(self.is_reachable.load(Relaxed).then(grant)))
    }

    fn is_reachable(&self, _: u64) -> bool {
        self.is_reachable.load(Relaxed)
    }

    fn clock(&self) -> Clock {
        self.clock.clone()
    }

    fn register(&self, registration: Weak<Registration>) {
        let mut registrations = self.registrations.lock();
        registrations.retain(|it| it.strong_count() > 0);
        registrations.push(registration);
        drop(registrations);
        self.update_registrations();
    }

    fn sync_blocks(&self) {
        let mut live: Vec<_> = self.registrations.lock().iter().filter_map(Weak::upgrade).collect();
        live.retain(|layer| layer.is_active() && self.is_reachable.load(Relaxed));
        let mut blocks = self.blocks.lock();
        for layer in &live {
            for entry in layer.callers().unsent_blocks() {
                blocks.entry(layer.rule().clone()).or_default().push(entry);
            }
        }
        for layer in &live {
            if let Some(entries) = blocks.get(layer.rule()) {
                layer.callers().merge_blocks(entries);
            }
        }
    }

    fn maintain(&self, task: Maintenance) {
        self.maintenance.lock().push(task);
    }
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::new()
    }
}

impl From<&MemoryStore> for Sharing {
    fn from(store: &MemoryStore) -> Self {
        store.exact()
    }
}

impl From<MemoryStore> for Sharing {
    fn from(store: MemoryStore) -> Self {
        store.exact()
    }
}

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Memory").field("is_reachable", &self.is_reachable).finish_non_exhaustive()
    }
}
