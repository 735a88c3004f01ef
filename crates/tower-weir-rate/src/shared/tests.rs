//! What a reload does to the work that a shared limit has under way.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use super::*;
use crate::{Limit, Rate, RateLimitHandle, RateLimitLayer};

/// Keeps requests and tasks until the test runs them.
#[derive(Debug, Default)]
struct ManualStore {
    is_down: AtomicBool,
    batcher: Mutex<Batcher>,
    tasks: Mutex<Vec<Maintenance>>,
    clock: Clock,
}

impl ManualStore {
    fn down() -> Arc<Self> {
        Arc::new(Self { is_down: true.into(), ..Self::default() })
    }

    /// Runs each task once, and returns how many go on.
    fn run_tasks(&self) -> usize {
        let mut tasks = std::mem::take(&mut *self.tasks.lock());
        tasks.retain(Maintenance::run);
        let mut waiting = self.tasks.lock();
        waiting.append(&mut tasks);
        waiting.len()
    }

    /// Ends the outage, and returns the units that the store is then told to count.
    fn recover(&self) -> u64 {
        self.is_down.store(false, Relaxed);
        self.run_tasks();
        let batches = self.batcher.lock().take();
        let units = batches.iter().flat_map(Batch::ops).map(|op| match *op {
            Op::Charge { cost: units } | Op::Import { units, .. } => units,
            other => panic!("{other:?} pays no debt"),
        });
        units.sum()
    }
}

impl Store for ManualStore {
    fn submit(&self, request: StoreRequest<'_>) -> Result<(), SubmitError> {
        if self.is_down.load(Relaxed) {
            return Err(SubmitError::Down);
        }
        self.batcher.lock().push(request);
        Ok(())
    }

    fn report_slots(&self, _: SlotReport<'_>) -> SlotGrant {
        unreachable!("these tests have no concurrency limit")
    }

    fn is_reachable(&self, _: u64) -> bool {
        !self.is_down.load(Relaxed)
    }

    fn clock(&self) -> Clock {
        self.clock.clone()
    }

    fn register(&self, _: Weak<Registration>) {}

    fn maintain(&self, task: Maintenance) {
        self.tasks.lock().push(task);
    }

    fn sync_blocks(&self) {}
}

fn layer(store: &Arc<ManualStore>, replaces: Option<&RateLimitHandle>) -> RateLimitHandle {
    let mut builder = RateLimitLayer::builder(Limit::sliding_window(Rate::per_day(100)))
        .shared(Sharing::exact(store.clone(), 1), "rule");
    if let Some(old) = replaces {
        builder = builder.replacing(old);
    }
    builder.build().unwrap().handle()
}

#[test]
fn reloads_do_not_add_maintenance_tasks() {
    let store = ManualStore::down();
    let mut handle = layer(&store, None);
    handle.charge(&(), 40);
    for _ in 0..20 {
        handle = layer(&store, Some(&handle));
    }
    assert_eq!(store.run_tasks(), 1);
    assert_eq!(store.recover(), 40);
    assert_eq!(store.run_tasks(), 0);
}

#[test]
fn a_debt_that_a_replaced_layer_runs_up_is_paid_to_the_new_store() {
    let old = layer(&ManualStore::down(), None);
    let store = ManualStore::down();
    let _new = layer(&store, Some(&old));
    old.charge(&(), 40);
    drop(old);
    assert_eq!(store.recover(), 40);
}

#[test]
fn a_charge_that_fails_after_its_layer_was_replaced_is_sent_again() {
    let store = Arc::new(ManualStore::default());
    let old = layer(&store, None);
    old.charge(&(), 40);
    let _new = layer(&store, Some(&old));
    drop(old);
    let batches = store.batcher.lock().take();
    batches.into_iter().for_each(Batch::not_run);
    assert_eq!(store.recover(), 40);
}

#[test]
fn a_debt_outlives_a_reload_after_the_date_was_set() {
    static UNIX_SECONDS: AtomicU64 = AtomicU64::new(1_800_000_000);
    let clock = Clock::from_fn(|| Duration::from_secs(UNIX_SECONDS.load(Relaxed)));
    let store = Arc::new(ManualStore { is_down: true.into(), clock, ..ManualStore::default() });
    let old = layer(&store, None);
    old.charge(&(), 40);

    UNIX_SECONDS.fetch_sub(5, Relaxed);
    store.clock.now();
    let _new = layer(&store, Some(&old));
    drop(old);
    assert_eq!(store.recover(), 40);
}
