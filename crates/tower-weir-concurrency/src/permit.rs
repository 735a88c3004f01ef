//! What an admitted request holds.

use std::sync::Arc;

use http::Extensions;
use tower_weir_core::Permit;

use crate::semaphore::Slot;
#[cfg(feature = "shared")]
use crate::shared::Lease;

/// A held slot. Dropping it frees the slot.
///
/// ```
/// # use tower_weir_concurrency::ConcurrencyLimiter;
/// let limiter = ConcurrencyLimiter::new(1);
/// drop(limiter.try_acquire()?);
/// assert!(limiter.try_acquire().is_ok());
/// # Ok::<(), tower_weir_core::Refusal>(())
/// ```
#[derive(Debug, Default)]
#[must_use = "the slot is free again as soon as this is dropped"]
pub struct ConcurrencyPermit(Held);

#[derive(Debug, Default)]
enum Held {
    /// The layer is off, or in shadow mode.
    #[default]
    Nothing,
    Local {
        _slot: Slot,
    },
    /// A slot in the store, and the local one. The lease goes first, so that the store hears of its
    /// release before the next waiter here asks.
    #[cfg(feature = "shared")]
    Shared {
        _held: Box<(Option<Lease>, ConcurrencyPermit)>,
    },
    /// A slot that the handler may keep after the response.
    Upgradable(Arc<ConcurrencyPermit>),
}

impl ConcurrencyPermit {
    #[inline]
    pub(crate) fn new(slot: Slot) -> Self {
        Self(Held::Local { _slot: slot })
    }

    #[cfg(feature = "shared")]
    pub(crate) fn with_lease(self, lease: Option<Lease>) -> Self {
        Self(Held::Shared { _held: Box::new((lease, self)) })
    }

    /// Shares the slot with the handler. That allocates, so only upgrade requests do it.
    #[inline]
    pub(crate) fn upgradable_if(self, is_upgrade: bool) -> Self {
        if is_upgrade { Self(Held::Upgradable(Arc::new(self))) } else { self }
    }
}

impl Permit for ConcurrencyPermit {
    #[inline]
    fn on_request(&mut self, extensions: &mut Extensions) {
        if let Held::Upgradable(permit) = &self.0 {
            extensions.get_or_insert_default::<UpgradePermit>().0.push(permit.clone());
        }
    }
}

/// The slots of a request that asks for a protocol upgrade, in every concurrency limit that it has
/// passed.
///
/// A WebSocket outlives its response, which is as far as a layer can see. Move this into the task
/// that serves the socket, and the slots stay taken until that ends. With axum it is also an
/// extractor, which never fails.
///
/// ```
/// # use tower_weir_concurrency::UpgradePermit;
/// # fn serve_socket(_: impl FnOnce()) {}
/// fn handler(request: http::Request<()>) {
///     let permit = UpgradePermit::of(request.extensions());
///     serve_socket(move || {
///         let _held_until_the_socket_closes = permit;
///     });
/// }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "move it into the task that serves the connection"]
pub struct UpgradePermit(Vec<Arc<ConcurrencyPermit>>);

impl UpgradePermit {
    /// The slots of the request with these extensions. It holds none if the request is no upgrade,
    /// or if no limit counted it.
    pub fn of(extensions: &Extensions) -> Self {
        extensions.get().cloned().unwrap_or_default()
    }
}

#[cfg(feature = "axum")]
impl<S: Sync> axum::extract::FromRequestParts<S> for UpgradePermit {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(
        request: &mut http::request::Parts,
        _: &S,
    ) -> Result<Self, Self::Rejection> {
        Ok(Self::of(&request.extensions))
    }
}
