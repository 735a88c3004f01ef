//! A handle whose guard's type has been erased.

use std::fmt;
use std::sync::Arc;

use crossbeam_utils::CachePadded;

use crate::callers::Operable;
use crate::handle::Inner;
use crate::key::Key;
use crate::{Gauges, Guard, Handle, Reporter};

/// A handle on a layer of any kind, with the methods that all handles have.
///
/// Every handle converts into one, and so does a reference to a layer.
#[derive(Clone)]
pub struct AnyHandle {
    reporter: Arc<Reporter>,
    guard: Arc<dyn AnyGuard>,
    companions: Vec<AnyHandle>,
}

/// What can be asked of a handle's guard without knowing its type.
trait AnyGuard: Send + Sync {
    fn gauges(&self) -> Gauges;
    fn key(&self) -> Option<&Key>;
    fn operable(&self) -> &dyn Operable;
    fn reveals_keys(&self) -> bool;
}

impl<G: Guard> AnyGuard for CachePadded<Inner<G>> {
    fn gauges(&self) -> Gauges {
        self.guard.gauges()
    }

    fn key(&self) -> Option<&Key> {
        self.guard.key()
    }

    fn operable(&self) -> &dyn Operable {
        self.guard.operable()
    }

    fn reveals_keys(&self) -> bool {
        self.controls.reveal
    }
}

impl AnyHandle {
    crate::__handle_methods!();

    /// Adds the other parts of a layer that is made of several, for a monitor to watch too.
    #[doc(hidden)]
    pub fn with_companions(self, companions: impl IntoIterator<Item = Self>) -> Self {
        Self { companions: companions.into_iter().collect(), ..self }
    }

    /// This handle and its companions.
    #[doc(hidden)]
    pub fn into_parts(mut self) -> impl Iterator<Item = Self> {
        let companions = std::mem::take(&mut self.companions);
        std::iter::once(self).chain(companions)
    }

    #[doc(hidden)]
    pub fn reporter(&self) -> &Arc<Reporter> {
        &self.reporter
    }

    /// Whether both lead to one version of a layer, rather than to a layer and its replacement.
    #[doc(hidden)]
    pub fn is_same_version(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.guard, &other.guard)
    }

    fn gauges(&self) -> Gauges {
        self.guard.gauges()
    }

    #[doc(hidden)]
    pub fn key(&self) -> Option<&Key> {
        self.guard.key()
    }

    #[doc(hidden)]
    pub fn operable(&self) -> &dyn Operable {
        self.guard.operable()
    }

    #[doc(hidden)]
    pub fn reveals_keys(&self) -> bool {
        self.guard.reveals_keys()
    }
}

impl<G: Guard> From<Handle<G>> for AnyHandle {
    fn from(handle: Handle<G>) -> Self {
        Self { reporter: handle.reporter().clone(), guard: handle.0, companions: Vec::new() }
    }
}

impl fmt::Debug for AnyHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AnyHandle").field(&self.name()).finish()
    }
}
