//! A shared layer as its store sees it.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use tower_weir_core::callers::{BlockStore, Callers};
use tower_weir_core::key::KeyRecord;
use tower_weir_core::{EventKind, Reporter};

use super::{Digest, Store};

/// One instance of a shared rule. Its store tells it of outages, and how many instances there are.
#[derive(Debug)]
pub struct Registration {
    store: Weak<dyn Store>,
    rule: Arc<str>,
    reporter: Arc<Reporter>,
    /// Zero until the store has counted.
    instances: AtomicU64,
    is_store_up: AtomicBool,
    is_active: AtomicBool,
    /// The one that it replaces, which a request in flight may keep alive for a long time.
    replaces: Weak<Self>,
}

impl Registration {
    /// `old` if that is of the same store and rule, or else one that starts from what `old` knew.
    /// It has no effect until it is [activated](Self::activate).
    pub fn replacing(
        old: Option<&Arc<Self>>,
        store: &Arc<dyn Store>,
        rule: &str,
        reporter: &Arc<Reporter>,
    ) -> Arc<Self> {
        let store = Arc::downgrade(store);
        if let Some(old) = old.filter(|old| old.store.ptr_eq(&store) && *old.rule == *rule) {
            return old.clone();
        }
        Arc::new(Self {
            store,
            rule: rule.into(),
            reporter: reporter.clone(),
            instances: old.and_then(|old| old.instances()).unwrap_or(0).into(),
            is_store_up: old.is_none_or(|old| old.is_store_up()).into(),
            is_active: false.into(),
            replaces: old.map(Arc::downgrade).unwrap_or_default(),
        })
    }

    /// Registers with the store, in place of the one that it replaces.
    pub fn activate(self: &Arc<Self>) {
        if self.is_active.swap(true, Relaxed) {
            return;
        }
        if let Some(old) = self.replaces.upgrade() {
            old.is_active.store(false, Relaxed);
        }
        let link = BlockLink { digest: Digest::new(&self.rule, None), store: self.store.clone() };
        self.callers().share(Arc::new(link));
        if let Some(store) = self.store.upgrade() {
            store.register(Arc::downgrade(self));
        }
    }

    /// Whether it has been activated, and not replaced since. The store counts no other.
    pub fn is_active(&self) -> bool {
        self.is_active.load(Relaxed)
    }

    /// The name of the shared limit.
    pub fn rule(&self) -> &Arc<str> {
        &self.rule
    }

    /// How many instances share the rule, once the store has counted them.
    #[inline]
    pub fn instances(&self) -> Option<u64> {
        Some(self.instances.load(Relaxed)).filter(|&instances| instances > 0)
    }

    /// Notes how many instances the store has counted.
    pub fn set_instances(&self, instances: u64) {
        if self.instances.swap(instances, Relaxed) != instances {
            tracing::debug!(
                rule = &*self.rule,
                instances,
                "counted the instances of a shared limit"
            );
        }
    }

    /// Whether the store was up when it last said.
    pub fn is_store_up(&self) -> bool {
        self.is_store_up.load(Relaxed)
    }

    /// Announces it if the store has gone down or come back. The cause must hold no credentials.
    pub fn set_outage(&self, cause: Option<&str>) {
        if self.is_store_up.swap(cause.is_none(), Relaxed) != cause.is_none() {
            let down = |cause: &str| EventKind::StoreDown { cause: cause.into() };
            self.reporter.emit(cause.map_or(EventKind::StoreUp, down));
        }
    }

    /// The layer's blocks, which the store keeps the same on every instance.
    pub fn callers(&self) -> Callers<'_> {
        self.reporter.callers()
    }

    pub(super) fn reporter(&self) -> &Reporter {
        &self.reporter
    }
}

struct BlockLink {
    digest: Digest,
    store: Weak<dyn Store>,
}

impl BlockStore for BlockLink {
    fn digest(&self, key: &KeyRecord) -> u64 {
        self.digest.of(key)
    }

    fn on_unsent(&self) {
        if let Some(store) = self.store.upgrade() {
            store.sync_blocks();
        }
    }
}
