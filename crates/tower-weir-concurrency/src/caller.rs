//! What the queue knows about a request.

use std::hash::Hash;
use std::time::Duration;

use tower_weir_core::key::{Key, KeyId};
use tower_weir_core::{BuildError, Priority, RequestHead};

/// Who asks for a slot, for use without tower. The default is of normal priority and no tenant.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Caller {
    #[doc(hidden)]
    pub priority: Priority,
    #[doc(hidden)]
    pub tenant: KeyId,
    #[doc(hidden)]
    pub timeout: Option<Duration>,
}

impl Default for Caller {
    fn default() -> Self {
        Self { priority: Priority::Normal, tenant: KeyId::EVERYONE, timeout: None }
    }
}

impl Caller {
    /// Higher priorities leave the queue first.
    pub fn priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }

    /// Within a priority, tenants take turns.
    pub fn tenant(self, tenant: &(impl Hash + ?Sized)) -> Self {
        Self { tenant: KeyId::of(tenant), ..self }
    }

    /// Gives up after this long in the queue, if that is sooner than the queue's longest wait.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Passes a builder's `tenant` if it is a usable key.
    #[doc(hidden)]
    pub fn check_tenant(tenant: Option<&Key>) -> Result<(), BuildError> {
        let blame = |error: BuildError| BuildError::new("tenant", error.problem());
        tenant.map_or(Ok(()), Key::check).map_err(blame)
    }

    /// The caller of an HTTP or gRPC request.
    #[doc(hidden)]
    pub fn of(request: &RequestHead<'_>, priority: Priority, tenant: Option<&Key>) -> Self {
        // Without a peer address, requests share a turn: an overload is no time to start failing.
        let tenant = tenant.and_then(|key| key.caller_id(request));
        let tenant = tenant.unwrap_or(KeyId::EVERYONE);
        Self { priority, tenant, timeout: request.time_left() }
    }
}
