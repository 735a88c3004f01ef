//! One instance's part in one shared limit.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tower_weir_core::{EventKind, Reporter};

use super::{SharedLimiter, Sharing, Store};

/// A shared layer as its store sees it: one of the instances of a rule.
#[derive(Debug)]
pub struct Member {
    store: Weak<dyn Store>,
    rule: Box<str>,
    reporter: Arc<Reporter>,
    assumed: AtomicU64,
    /// Zero until the store has counted.
    counted: AtomicU64,
    up: AtomicBool,
    lessees: Mutex<Vec<Weak<SharedLimiter>>>,
}

impl Member {
    /// How often a store must call [`tend`](Self::tend).
    pub const TEND_EVERY: Duration = Duration::from_millis(50);

    /// `old`, if it is of the same store and rule, so that a reload adds no instance.
    pub(crate) fn replacing(
        old: Option<&Arc<Self>>,
        sharing: &Sharing,
        rule: &str,
        reporter: &Arc<Reporter>,
    ) -> Arc<Self> {
        let store = Arc::downgrade(&sharing.store);
        if let Some(old) = old.filter(|old| old.store.ptr_eq(&store) && *old.rule == *rule) {
            old.assumed.store(sharing.instances, Relaxed);
            return old.clone();
        }
        let member = Arc::new(Self {
            store,
            rule: rule.into(),
            reporter: reporter.clone(),
            assumed: sharing.instances.into(),
            counted: old.map_or(0, |old| old.counted.load(Relaxed)).into(),
            up: old.is_none_or(|old| old.is_up()).into(),
            lessees: Mutex::default(),
        });
        sharing.store.enrol(Arc::downgrade(&member));
        member
    }

    /// The name of the shared limit.
    pub fn rule(&self) -> &str {
        &self.rule
    }

    /// How many instances share the rule: as last counted, or else as assumed.
    #[inline]
    pub fn instances(&self) -> u64 {
        match self.counted.load(Relaxed) {
            0 => self.assumed.load(Relaxed).max(1),
            counted => counted,
        }
    }

    /// Notes how many instances the store has counted.
    pub fn set_instances(&self, counted: u64) {
        self.counted.store(counted, Relaxed);
    }

    /// Announces a change in the store's health, and gives back leases that have lapsed. `trouble`
    /// is why the store is down, and must hold no credentials.
    pub fn tend(&self, trouble: Option<&str>) {
        if self.up.swap(trouble.is_none(), Relaxed) != trouble.is_none() {
            let down = |cause: &str| EventKind::StoreDown { cause: cause.into() };
            self.reporter.emit(trouble.map_or(EventKind::StoreUp, down));
        }
        let lessees: Vec<_> = self.lessees.lock().iter().filter_map(Weak::upgrade).collect();
        lessees.iter().for_each(|lessee| lessee.give_back_lapsed());
    }

    pub(crate) fn is_up(&self) -> bool {
        self.up.load(Relaxed)
    }

    pub(super) fn reporter(&self) -> &Reporter {
        &self.reporter
    }

    pub(super) fn add_lessee(&self, lessee: &Arc<SharedLimiter>) {
        let mut lessees = self.lessees.lock();
        lessees.retain(|lessee| lessee.strong_count() > 0);
        lessees.push(Arc::downgrade(lessee));
    }
}
