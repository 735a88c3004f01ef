//! The scheduler behind its lock, with the clock and the tasks that it does without.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tower_weir_core::{BuildError, EventKind, Gauges, Reporter};

use crate::limits::Limits;
use crate::sampling::Sampling;
use crate::scheduler::Scheduler;

/// How often to look whether shedding has ended, for when no request comes to find out.
const RECOVERY_CHECK: Duration = Duration::from_millis(100);

/// The state of a shedder. A layer shares it with the one that replaces it.
#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) reporter: Arc<Reporter>,
    pub(crate) sampling: Sampling,
    scheduler: Mutex<Scheduler>,
    is_watched: AtomicBool,
}

impl Shared {
    pub(crate) fn new(reporter: &Arc<Reporter>, limits: Limits) -> Arc<Self> {
        let mut scheduler = Scheduler::default();
        scheduler.set_limits(0.0, limits);
        Arc::new(Self {
            reporter: reporter.clone(),
            sampling: Sampling::new(),
            scheduler: Mutex::new(scheduler),
            is_watched: AtomicBool::new(false),
        })
    }

    /// Calls the scheduler with the present time, and then carries out what it has decided.
    pub(crate) fn schedule<T>(self: &Arc<Self>, act: impl FnOnce(&mut Scheduler, f64) -> T) -> T {
        let now = self.now();
        let mut scheduler = self.scheduler.lock();
        scheduler.is_shadow = self.reporter.is_shadow();
        let now = scheduler.monotonic(now);
        let result = act(&mut scheduler, now);
        let effects = std::mem::take(&mut scheduler.effects);
        drop(scheduler);
        for waker in effects.wakers {
            waker.wake();
        }
        for event in effects.events {
            if let EventKind::SheddingStarted { .. } = event {
                self.watch_for_recovery();
            }
            self.reporter.emit(event);
        }
        result
    }

    pub(crate) fn gauges(&self) -> Gauges {
        let now = self.now();
        self.scheduler.lock().gauges(now)
    }

    pub(crate) fn change_limits(
        self: &Arc<Self>,
        change: impl FnOnce(&mut Limits),
    ) -> Result<(), BuildError> {
        self.schedule(|scheduler, now| {
            let mut limits = scheduler.limits();
            change(&mut limits);
            limits.check()?;
            scheduler.set_limits(now, limits);
            self.sampling.clear();
            Ok(())
        })
    }

    /// Unix time in seconds, so that instances probe at the same moments.
    fn now(&self) -> f64 {
        let clock = self.reporter.clock();
        clock.unix_start().saturating_add(clock.now()) as f64 / 1e9
    }

    fn watch_for_recovery(self: &Arc<Self>) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current()
            && !self.is_watched.swap(true, SeqCst)
        {
            runtime.spawn(watch(Arc::downgrade(self)));
        }
    }
}

async fn watch(shared: Weak<Shared>) {
    loop {
        tokio::time::sleep(RECOVERY_CHECK).await;
        let Some(shared) = shared.upgrade() else { return };
        let is_shedding = shared.schedule(|scheduler, now| {
            let is_shedding = scheduler.announce_recoveries(now);
            // Under the lock, so that a route that starts shedding next finds no watcher.
            shared.is_watched.store(is_shedding, SeqCst);
            is_shedding
        });
        if !is_shedding {
            return;
        }
    }
}
