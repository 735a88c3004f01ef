//! The layer, its builder and its handle.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tower_weir_core::key::{self, Key};
use tower_weir_core::table::{DEFAULT_MAX_KEYS, check_max_keys};
use tower_weir_core::{BuildError, CommonSettings, LayerKind, common_settings, guard_layer};
#[cfg(feature = "shared")]
use tower_weir_rate::shared::Sharing;

use crate::keyed::Semaphores;
use crate::limits::Limits;
use crate::semaphore::Common;
#[cfg(feature = "shared")]
use crate::shared::SharedSlots;
use crate::{Caller, ConcurrencyGuard, ConcurrencyLimiter};

guard_layer! {
    /// Lets at most so many requests be in flight, each until its response body ends.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tower_weir_concurrency::ConcurrencyLayer;
    /// # use tower_weir_core::key;
    /// let for_each_client = ConcurrencyLayer::builder(256).key(key::client_ip()).build()?;
    /// let for_a_pool = ConcurrencyLayer::new(16);
    /// let queueing = ConcurrencyLayer::builder(64).queue(256).wait(Duration::from_secs(1)).build()?;
    /// # Ok::<(), tower_weir_core::BuildError>(())
    /// ```
    pub struct ConcurrencyLayer(ConcurrencyGuard);

    /// A service behind a [`ConcurrencyLayer`].
    pub struct Concurrency<S>;

    /// Reads a [`ConcurrencyLayer`]'s statistics and changes its settings as it runs.
    ///
    /// ```
    /// # use tower_weir_concurrency::ConcurrencyLayer;
    /// let handle = ConcurrencyLayer::new(16).handle();
    /// handle.set_max(32);
    /// assert_eq!(handle.stats().now.in_flight, Some(0));
    /// ```
    pub struct ConcurrencyHandle;
}

impl ConcurrencyLayer {
    /// One limit for all requests, with no queue. A `max` of 0 admits nothing.
    ///
    /// Above 128, the last slots are kept from a client address that holds most of the others. See
    /// [`tenant`](ConcurrencyBuilder::tenant).
    pub fn new(max: usize) -> Self {
        Self::builder(max).build().expect("the default settings are valid")
    }

    /// A layer with more settings.
    pub fn builder(max: usize) -> ConcurrencyBuilder {
        ConcurrencyBuilder {
            limits: Limits { max, queue: None, wait: None },
            key: None,
            max_keys: DEFAULT_MAX_KEYS,
            tenants: Tenants::Default,
            replaces: None,
            #[cfg(feature = "shared")]
            shared: None,
            settings: CommonSettings::default(),
        }
    }

    /// The same slots and queue, for work that does not go through tower.
    pub fn limiter(&self) -> ConcurrencyLimiter {
        ConcurrencyLimiter::of_layer(self.handle())
    }
}

#[derive(Clone, Debug)]
enum Tenants {
    /// Client addresses, unless the layer has a key.
    Default,
    By(Key),
    One,
}

/// The settings of a [`ConcurrencyLayer`].
///
/// ```
/// # use tower_weir_concurrency::ConcurrencyLayer;
/// # use tower_weir_core::key;
/// let reports = ConcurrencyLayer::builder(2).key(key::header("x-user")).queue(10).build()?;
/// # Ok::<(), tower_weir_core::BuildError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct ConcurrencyBuilder {
    limits: Limits,
    key: Option<Key>,
    max_keys: usize,
    tenants: Tenants,
    replaces: Option<ConcurrencyHandle>,
    #[cfg(feature = "shared")]
    shared: Option<(Sharing, String)>,
    settings: CommonSettings,
}

impl ConcurrencyBuilder {
    common_settings!();

    /// Lets this many requests wait for a slot, for 10 seconds unless [`wait`](Self::wait) is set.
    pub fn queue(mut self, queue: usize) -> Self {
        self.limits.queue = Some(queue);
        self
    }

    /// Lets requests wait this long for a slot, 1,024 of them unless [`queue`](Self::queue) is set.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.limits.wait = Some(wait);
        self
    }

    /// Gives each key its own slots and its own queue. A key that has used them is answered with
    /// 429 or `RESOURCE_EXHAUSTED`.
    pub fn key(mut self, key: impl Into<Key>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// The most keys kept in memory. Keys that hold a slot are never dropped.
    pub fn max_keys(mut self, max_keys: usize) -> Self {
        self.max_keys = max_keys;
        self
    }

    /// Says who shares the slots: client addresses by default, if the layer has no key.
    ///
    /// Within a priority, tenants' waiters take turns. With a `max` above 128, one tenant can also
    /// take only about nine tenths of the slots.
    pub fn tenant(mut self, tenant: impl Into<Key>) -> Self {
        self.tenants = Tenants::By(tenant.into());
        self
    }

    /// Does not tell callers apart, so that one of them can take every slot.
    pub fn one_tenant(mut self) -> Self {
        self.tenants = Tenants::One;
        self
    }

    /// Counts the slots in `store`, together with every instance that shares a concurrency limit of
    /// this `name` there. The layer takes the name too, unless it has one.
    ///
    /// ```
    /// # use tower_weir_concurrency::ConcurrencyLayer;
    /// # use tower_weir_core::key;
    /// # let redis = tower_weir_rate::shared::MemoryStore::new();
    /// let customer = key::header("x-customer");
    /// let exports = ConcurrencyLayer::builder(3).key(customer).shared(&redis, "exports").build()?;
    /// # Ok::<(), tower_weir_core::BuildError>(())
    /// ```
    #[cfg(feature = "shared")]
    pub fn shared(mut self, store: impl Into<Sharing>, name: impl Into<String>) -> Self {
        let name = name.into();
        self.settings.name.get_or_insert_with(|| name.clone());
        self.shared = Some((store.into(), name));
        self
    }

    /// Takes over the slots, waiters, name, clock and counts of a running layer, under these
    /// settings. Slots start afresh if only one of the two layers has a key.
    pub fn replacing(mut self, old: &ConcurrencyHandle) -> Self {
        self.settings.replaces = Some(old.reporter().clone());
        self.replaces = Some(old.clone());
        self
    }

    /// The layer, or an error that names the bad setting.
    pub fn build(self) -> Result<ConcurrencyLayer, BuildError> {
        self.prepare().inspect(|layer| layer.0.activate())
    }

    /// The layer, which leaves the one that it replaces alone until it is activated.
    #[doc(hidden)]
    pub fn prepare(self) -> Result<ConcurrencyLayer, BuildError> {
        let Self {
            limits,
            key,
            max_keys,
            tenants,
            replaces,
            #[cfg(feature = "shared")]
            shared,
            settings,
        } = self;
        check_max_keys(max_keys)?;
        if let Some(key) = &key {
            key.check()?;
        }
        let tenant = match tenants {
            Tenants::Default => key.is_none().then(|| key::client_ip().into()),
            Tenants::By(tenant) => Some(tenant),
            Tenants::One => None,
        };
        Caller::check_tenant(tenant.as_ref())?;
        let handle = settings.prepare(LayerKind::Concurrency, |reporter| {
            #[cfg(feature = "shared")]
            let shared = match shared {
                Some((sharing, name)) => {
                    let old = replaces.as_ref().and_then(|old| old.shared.as_deref());
                    Some(Arc::new(SharedSlots::new(sharing, name, reporter, old)?))
                }
                None => None,
            };
            let semaphores = match replaces {
                Some(old) if old.key.is_some() == key.is_some() => old.semaphores.clone(),
                _ => {
                    let common = Common { reporter: reporter.clone(), limits: limits.into() };
                    Arc::new(Semaphores::new(common, key.is_some().then_some(max_keys)))
                }
            };
            let updating = Mutex::new(());
            Ok(ConcurrencyGuard {
                key,
                tenant,
                max_keys,
                limits: limits.into(),
                slots: limits.slots().into(),
                updating,
                semaphores,
                #[cfg(feature = "shared")]
                shared,
            })
        });
        handle.map(ConcurrencyLayer)
    }
}

impl ConcurrencyHandle {
    /// The most requests in flight, for each key if there are keys.
    pub fn max(&self) -> usize {
        self.limits.load().max
    }

    /// Changes the limit. Requests beyond a lower one finish, and a higher one admits waiters.
    pub fn set_max(&self, max: usize) {
        self.update_limits(|limits| limits.max = max);
    }

    /// Changes how many requests may wait. Those already waiting keep their places.
    pub fn set_queue(&self, queue: usize) {
        self.update_limits(|limits| limits.queue = Some(queue));
    }

    /// Changes the longest wait.
    pub fn set_wait(&self, wait: Duration) {
        self.update_limits(|limits| limits.wait = Some(wait));
    }
}
